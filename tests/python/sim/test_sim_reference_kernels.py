"""The hand-written Hopper kernels in `hopper/` run clean, and give the right numbers."""

from pathlib import Path

import numpy as np
import pytest
from bare_cuda import Map, aligned, build, launch

HOPPER = Path(__file__).parent / "hopper"


def wgmma_wrappers(n):
    """wgmma<A is MN-major, B is MN-major>(d, a_desc, b_desc, add) and wgmma<B is MN-major>(d, a_regs, b_desc, add)."""
    count = n // 2
    outputs = ", ".join(f'"+f"(d[{i}])' for i in range(count))

    def slots(first, length):
        return ", ".join(f"%{first + i}" for i in range(length))

    def wrapper(flags, a_type, a_inputs):
        a, b = slots(count, len(a_inputs)), count + len(a_inputs)
        inputs = ", ".join([*a_inputs, '"l"(b)', '"r"((u32)add)', *(f'"n"({flag})' for flag in flags)])
        return (
            f"template <{', '.join('int ' + flag for flag in flags)}>\n"
            f"DEV void wgmma(float (&d)[{count}], {a_type} a, u64 b, bool add) {{\n"
            f'  asm volatile("{{.reg .pred p; setp.ne.u32 p, %{b + 1}, 0;"\n'
            f'    "wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16 {{{slots(0, count)}}}, "\n'
            f'    "{a if len(a_inputs) == 1 else "{" + a + "}"}, %{b}, p, 1, 1, {slots(b + 2, len(flags))};}}"\n'
            f"    : {outputs} : {inputs});\n}}\n"
        )

    return wrapper(["TA", "TB"], "u64", ['"l"(a)']) + wrapper(["TB"], "const u32*", [f'"r"(a[{i}])' for i in range(4)])


def build_reference(name, switches, width):
    source = (HOPPER / "prelude.cu").read_text() + wgmma_wrappers(width) + (HOPPER / f"{name}.cu").read_text()
    return build(source, name, flags=tuple(f"-D{key}={value}" for key, value in switches.items()))


def draw(*shape):
    return aligned(np.random.default_rng(shape).standard_normal(shape).astype(np.float16))


GEMM = dict(BM=128, BN=256, STAGES=3, CONSUMERS=2, BLOCKS=1, B_KN=1, PRODUCER=1, IN_FLIGHT=1, STORE_BUFS=4)
GEMM |= dict(PERSIST=1, BAND=8, CLUSTER=2, UNIFORM=1, PRINTF=0)


@pytest.mark.parametrize(
    "change", [{}, dict(PERSIST=0, CLUSTER=1, PRODUCER=0, STORE_BUFS=0, B_KN=0)], ids=["all", "plain"]
)
def test_gemm(change):
    c, (m, n, k) = GEMM | change, (333, 520, 328)
    a, b, out = draw(m, k), draw(k, n), draw(m, n)
    b_map = Map(b, (64, 64), 128) if c["B_KN"] else Map(aligned(b.T), (64, c["BN"]), 128)
    launch(
        build_reference("gemm", c, c["BN"]),
        dict(a=Map(a, (64, 128), 128), b=b_map, c_map=Map(out, (64, 16), 128), c=out, m=m, n=n, k=k),
        grid=4 if c["PERSIST"] else 9,
        block=128 * (2 + c["PRODUCER"]),
        shared=3 * 384 * 128 + 2 * c["STORE_BUFS"] * 8192 + 256,
    )
    np.testing.assert_allclose(out, a.astype(np.float32) @ b.astype(np.float32), rtol=2e-3, atol=2e-3)


ATTENTION = dict(BN=128, STAGES=2, PRODUCER=1, OVERLAP=2, HOLD_WAIT=1, PINGPONG=1, PERSIST=1, CLUSTER=1, HEAD_BAND=4)
ATTENTION |= dict(Q_REGS=0, STORE_BUFS=2, MASK_ALL=0, SUM_EACH=0, EXP_DENORM=0, CAUSAL=1)
ATTENTION_VARIANTS = {
    "all": {},
    "cluster": dict(CLUSTER=2, Q_REGS=1, CAUSAL=0),
    "two score buffers": dict(OVERLAP=1, PERSIST=0),
    "no producer": dict(OVERLAP=0, PINGPONG=0, PERSIST=0, PRODUCER=0, STORE_BUFS=0),
}


@pytest.mark.parametrize("variant", ATTENTION_VARIANTS)
def test_attention(variant):
    c, heads, seq = ATTENTION | ATTENTION_VARIANTS[variant], 2, 400
    q, k, v, out = draw(4, heads, seq, 128)
    maps = {name: Map(x, (64, 128, 1), 128) for name, x in dict(q=q, k=k, v=v).items()}
    launch(
        build_reference("attention", c, 128),
        maps | dict(o=Map(out, (64, 16, 1), 128), counter=np.zeros(1, np.uint32), heads=heads, seq=seq),
        grid=4 if c["PERSIST"] else 8,
        block=256 + 128 * c["PRODUCER"],
        shared=5 * 128 * 256 + c["STORE_BUFS"] * 16384 + 256,
    )
    scores = q.astype(np.float32) @ k.astype(np.float32).transpose(0, 2, 1) / 128**0.5
    weights = np.exp(scores) * (np.tri(seq) if c["CAUSAL"] else 1)
    np.testing.assert_allclose(out, weights / weights.sum(-1, keepdims=True) @ v, atol=3e-3)
