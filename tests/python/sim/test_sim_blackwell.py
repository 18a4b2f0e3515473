"""Blackwell's instructions other than tcgen05. Narrow floats are compared with ml_dtypes."""

import functools

import ml_dtypes
import numpy as np
import pytest
from bare_cuda import Map, aligned, fault_of, run, zeros
from tensor_memory import TYPES, in_bytes, packed, small_numbers

fault = functools.partial(fault_of, run)

# ---- instructions on registers ----

MMA = "mma.sync.aligned.m16n8k{}.row.col.kind::{} {{%0,%1,%2,%3}}, {{%4,%5,%6,%7}}, {{%8,%9}}, {{%0,%1,%2,%3}}{};"
PRODUCTS = {  # the types of A, B and the scales; the scales of a row; their byte; their threads for A and for B
    MMA.format(32, "f8f6f4.f32.e2m1.e3m2.f32", ""): ("e2m1", "e3m2", None, 0, 0, 0, 0),
    MMA.format(32, "mxf8f6f4.block_scale.f32.e4m3.e2m3.f32.ue8m0", ", %10, {3, 1}, %11, {3, 2}"): (
        "e4m3",
        "e2m3",
        "ue8m0",
        1,
        3,
        1,
        2,
    ),
    MMA.format(64, "mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0", ", %10, {2, 0}, %11, {2, 3}"): (
        "e2m1",
        "e2m1",
        "ue8m0",
        2,
        2,
        0,
        3,
    ),
    MMA.format(64, "mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3", ", %10, {0, 1}, %11, {0, 0}"): (
        "e2m1",
        "e2m1",
        "ue4m3",
        4,
        0,
        1,
        0,
    ),
}
NARROW = ["e2m1", "e2m3", "e3m2"]
ROUND_TRIP = "cvt.rn.satfinite.{0}x2.f32 %0, %4, %5; cvt.rn.f16x2.{0}x2 %1, %0;"
SCALES = (
    "cvt.rz.satfinite.ue8m0x2.f32 %0, %4, %5; cvt.rp.satfinite.ue8m0x2.f32 %1, %4, %5; cvt.rn.bf16x2.ue8m0x2 %2, %1;"
)
PAIRS = (
    "{ .reg .b64 a, b, c; mov.b64 a, {%4, %5}; mov.b64 b, {%6, %7}; fma.rn.f32x2 c, a, b, a; mov.b64 {%0, %1}, c;"
    " mul.f32x2 c, a, b; sub.f32x2 c, c, b; mov.b64 {%2, %3}, c; }"
)
EXTREMA = (
    "max.f32 %0, %4, %5, %6; min.NaN.abs.f32 %1, %4, %5, %6;"
    " redux.sync.max.abs.f32 %2, %4, -1; add.f32.bf16 %3, %7, %4;"
)
MATRICES = {
    "ldmatrix.sync.aligned.m8n16.x2.shared.b8x16.b4x16_p64 {%0, %1}, [%12];": 4,
    "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8x16.b6x16_p32 {%0, %1}, [%12];": 6,
}
TRANSPOSE = (
    "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%12], {%4}; bar.sync 0; ld.shared.v4.b32 {%0, %1, %2, %3}, [%12];"
)
STATEMENTS = [*PRODUCTS, *map(ROUND_TRIP.format, NARROW), SCALES, PAIRS, EXTREMA, *MATRICES, TRANSPOSE]
OPERANDS = ", ".join(f'"+r"(r[{i}])' for i in range(12))
CASES = "\n".join(f'if (which == {i}) asm("{text}" : {OPERANDS} : "r"(at(row)));' for i, text in enumerate(STATEMENTS))
REGISTERS = f"""KERNEL(u32* Registers, int which) {{
  u32* r = Registers + (blockIdx.x * 32 + threadIdx.x) * 12;
  uint4* row = (uint4*)smem + threadIdx.x;
  *row = *(uint4*)(r + 4);
  __syncthreads();
  {CASES}
}}"""


def evaluate(text, *inputs, arch="sm_120a"):
    """Each input is a register of every thread, from %4 on. Returns %0 to %3, one row for each thread."""
    registers = zeros(len(inputs[0]), 12, dtype=np.uint32)
    registers[:, 4 : 4 + len(inputs)] = np.stack([np.asarray(x).view(np.uint32) for x in inputs], axis=1)
    run(
        REGISTERS,
        dict(Registers=registers, which=STATEMENTS.index(text)),
        arch=arch,
        grid=len(registers) // 32,
        shared=512,
    )
    return np.ascontiguousarray(registers[:, :4])


@pytest.mark.parametrize("text", PRODUCTS)
def test_products_of_narrow_floats(text):
    a, b, scale_type, count, byte, a_thread, b_thread = PRODUCTS[text]
    rng, k, g, t = np.random.default_rng(0), 64 if "k64" in text else 32, np.arange(32) // 4, np.arange(32) % 4
    left, right = small_numbers(rng, a, 16, k), small_numbers(rng, b, 8, k)
    a_words, b_words = (
        (packed if k == 64 else in_bytes)(x, TYPES[name][1]).view(np.uint32) for x, name in [(left, a), (right, b)]
    )
    registers = [a_words[g + r % 2 * 8, t + r // 2 * 4] for r in range(4)] + [b_words[g, t + 4 * r] for r in range(2)]
    left, right = left.astype(float), right.astype(float)
    if scale_type:
        dtype, choices = (
            (ml_dtypes.float8_e8m0fnu, [0.5, 1, 4]) if scale_type == "ue8m0" else (TYPES["e4m3"][0], [0.75, 1, 5])
        )
        a_scales, b_scales = rng.choice(choices, (2, 8, 4, 4))  # by group, thread and byte
        registers += [scales.astype(dtype).view(np.uint32).ravel() for scales in (a_scales, b_scales)]
        left *= np.vstack([a_scales[:, 2 * a_thread], a_scales[:, 2 * a_thread + 1]])[:, byte : byte + count].repeat(
            k // count, 1
        )
        right *= b_scales[:, b_thread, byte : byte + count].repeat(k // count, 1)
    expected = np.stack([(left @ right.T)[g + i // 2 * 8, 2 * t + i % 2] for i in range(4)], axis=1)
    np.testing.assert_array_equal(evaluate(text, *registers).view(np.float32), expected)
    message = fault_of(lambda *_: evaluate(text, *registers, arch="sm_100a"), "", {})
    assert "needs sm_120a, and the kernel is for sm_100a" in message


@pytest.mark.parametrize("name", NARROW)
def test_conversions_of_narrow_floats(name):
    """Every multiple of 1/32 up to 32, which includes each tie."""
    dtype, bits, _ = TYPES[name]
    x = np.r_[np.arange(1022) / 32, np.inf, np.nan].astype(np.float32)
    results, largest = evaluate(ROUND_TRIP.format(name), x, -x), float(ml_dtypes.finfo(dtype).max)
    high, low = (np.nan_to_num(side, nan=largest).clip(-largest, largest).astype(dtype) for side in (x, -x))
    np.testing.assert_array_equal(
        results[:, 0], high.view(np.uint8).astype(int) << (4 if bits == 4 else 8) | low.view(np.uint8)
    )
    np.testing.assert_array_equal(results.view(np.float16)[:, 2:4], np.stack([low, high], axis=1).astype(np.float16))


def test_conversions_of_scales():
    x = np.resize(np.float32([0, 2.0**-130, 2.0**-127, 0.75, 1, 1.01, 3e38, np.inf, np.nan]), 32)
    results = evaluate(SCALES, x, np.ones(32, np.float32))[:9]
    assert (results[:, 0] >> 8).tolist() == [0, 0, 0, 126, 127, 127, 254, 254, 255]
    assert (results[:, 1] >> 8).tolist() == [0, 0, 0, 127, 127, 128, 254, 254, 255]
    widened = (results[:, 2] & 0xFFFF0000).view(np.float32)
    np.testing.assert_array_equal(widened, [*[2.0**-127] * 3, 1, 1, 2, 2.0**127, 2.0**127, np.nan])


def test_arithmetic_on_pairs_and_triples():
    a, b, c, d = values = np.random.default_rng(0).standard_normal((4, 32), np.float32)
    fused = (values[:2].astype(float) * values[2:] + values[:2]).astype(np.float32)
    np.testing.assert_array_equal(evaluate(PAIRS, *values).view(np.float32).T, [*fused, a * c - c, b * d - d])

    c[0] = np.nan
    narrow = (d.view(np.uint32) << 16).view(np.float32)
    expected = [np.nanmax(values[:3], axis=0), abs(values[:3]).min(axis=0), np.full(32, abs(a).max()), narrow + a]
    np.testing.assert_array_equal(evaluate(EXTREMA, *values, arch="sm_100a").view(np.float32).T, expected)


@pytest.mark.parametrize("text", MATRICES)
def test_loads_of_narrow_matrices(text):
    rows = np.random.default_rng(0).integers(0, 1 << MATRICES[text], (32, 16), np.uint8)
    loaded = evaluate(text, *packed(rows, MATRICES[text], padded=True).view(np.uint32).T).view(np.uint8)
    matrix = rows[:16].T if "trans" in text else rows[:16]
    np.testing.assert_array_equal(np.vstack([loaded[:, :4].reshape(8, 16), loaded[:, 4:8].reshape(8, 16)]), matrix)


def test_a_store_of_a_matrix_of_bytes():
    """The registers are laid out as an accumulator of 16 x 8."""
    matrix = np.arange(128, dtype=np.uint8).reshape(16, 8)
    registers = np.hstack([matrix[:8].reshape(32, 2), matrix[8:].reshape(32, 2)])
    np.testing.assert_array_equal(evaluate(TRANSPOSE, registers.ravel().view(np.uint32)).view(np.uint8)[:8], matrix.T)


WIDE = """KERNEL(const char* A, char* B, int offset) {
  asm volatile("{ .reg .b32 r<8>; ld.v8.b32 {r0, r1, r2, r3, r4, r5, r6, r7}, [%0];"
               "st.global.v8.b32 [%1], {r7, r6, r5, r4, r3, r2, r1, r0}; }"
               :: "l"(offset < 0 ? (char*)smem : A + offset), "l"(B));
}"""


def test_accesses_of_256_bits():
    arguments, how = dict(A=aligned(np.arange(16, dtype=np.int32)), B=zeros(8), offset=32), dict(block=1, shared=32)
    run(WIDE, arguments, arch="sm_100a", **how)
    assert arguments["B"].tolist() == list(range(15, 7, -1))
    assert fault(WIDE, arguments | dict(offset=16), arch="sm_100a", **how).startswith("misaligned access: 32 bytes")
    run(WIDE, arguments | dict(A=arguments["A"][4:], offset=0), arch="sm_100a", **how)  # as NumPy may allocate it
    assert "global memory only" in fault(WIDE, arguments | dict(offset=-1), arch="sm_100a", **how)
    assert "needs sm_100" in fault(WIDE, arguments, **how)


# ---- TMA ----

COPIES = r"""
#define LOAD(form, rest, ...) \
  asm volatile("cp.async.bulk.tensor.2d." form ".global.mbarrier::complete_tx::bytes [%0], " rest \
               :: "r"(at(smem)), "l"(&map), "r"(signal), ##__VA_ARGS__)
KERNEL(MAP map, uint4* Out, int how, int bytes) {
  __shared__ u64 bar;
  const int rank = blockIdx.x;
  u32 signal = at(&bar);
  for (int i = 0; i < 32; ++i) ((uint4*)smem)[i] = Out[rank * 32 + i];
  init(&bar, 1), proxy_fence(), cluster_sync();
  if (how == 0) LOAD("shared::cta", "[%1, {128, 1}], [%2];");
  if (how == 1) LOAD("tile::gather4.shared::cta", "[%1, {128, 5, 0, 99, 5}], [%2];");
  if (how == 2)
    asm volatile("cp.async.bulk.tensor.2d.tile::scatter4.global.shared::cta.bulk_group [%0, {128, 5, 0, 99, 2}], [%1];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" :: "l"(&map), "r"(at(smem)));
  if (how >= 3) signal &= how == 5 ? 0xFFFFFF : 0xFEFFFFFF;
  if (how == 3 || how == 5) LOAD("cta_group::2.shared::cluster", "[%1, {0, %3}], [%2];", "r"(rank));
  if (how == 4 && rank < 2)
    LOAD("cta_group::2.multicast::cluster.shared::cluster", "[%1, {0, %3}], [%2], %4;", "r"(rank), "h"(5 << rank));
  if (how == 6) LOAD("shared::cluster", "[%1, {0, 0}], [%2];");
  if (rank % 2 == 0) expect(&bar, bytes), wait(&bar, 0);
  cluster_sync();
  for (int i = 0; i < 32; ++i) Out[rank * 32 + i] = ((uint4*)smem)[i];
}"""


def copy(tensor_map, how, count, blocks=1, arch="sm_100a", filling=255):
    """The first 512 bytes of each block's shared memory."""
    out = aligned(np.broadcast_to(np.uint8(filling), (blocks, 4, 128)))
    run(
        COPIES,
        dict(map=tensor_map, Out=out, how=how, bytes=count),
        arch=arch,
        grid=blocks,
        cluster=blocks,
        block=1,
        shared=512,
    )
    return out


def random_bytes(*shape, bits=8):
    return aligned(np.random.default_rng(0).integers(0, 1 << bits, shape, np.uint8))


def test_gather_and_scatter():
    table = random_bytes(8, 256)
    gathered = copy(Map(table, (128, 1)), 1, 512)[0]
    np.testing.assert_array_equal(gathered, table[[5, 0, 0, 5], 128:] * np.uint8([[1], [1], [0], [1]]))

    rows, expected = random_bytes(4, 128), table.copy()
    copy(Map(table, (128, 1)), 2, 0, filling=rows)
    expected[[5, 0, 2], 128:] = rows[[0, 1, 3]]
    np.testing.assert_array_equal(table, expected)
    assert "the box of its tensor map has 4" in fault_of(lambda *_: copy(Map(table, (128, 4)), 1, 512), "", {})


@pytest.mark.parametrize("element, bits", [("u4", 4), ("u4_padded", 4), ("u6_padded", 6)])
def test_loads_of_packed_elements(element, bits):
    """The mbarrier counts no padding, and the load leaves the padding as it was."""
    codes = random_bytes(8, 256, bits=bits)
    loaded = copy(Map(aligned(packed(codes, bits)), (128, 4), width=256, element=element), 0, 64 * bits)
    expected = packed(codes[1:5, 128:], bits, padded="padded" in element).ravel()
    np.testing.assert_array_equal(loaded.ravel()[: expected.size], expected)


def test_the_loads_of_a_pair_signal_its_first_block():
    rows = Map(table := random_bytes(4, 128), (128, 1))
    np.testing.assert_array_equal(copy(rows, 3, 256, blocks=4)[:, 0], table)
    np.testing.assert_array_equal(copy(rows, 4, 256, blocks=4)[:, 0], table[[0, 1, 0, 1]])
    assert "must be in the same pair of blocks" in fault_of(lambda *_: copy(rows, 5, 256, blocks=4), "", {})
    assert "must be in the same block" in fault_of(lambda *_: copy(rows, 6, 256, blocks=4), "", {})
    assert "needs sm_100a or sm_110a" in fault_of(lambda *_: copy(rows, 3, 256, blocks=4, arch="sm_120a"), "", {})


# ---- cluster launch control ----

STEALING = r"""KERNEL(int* Owners, int fault) {
  __shared__ __align__(16) u64 response[2];
  __shared__ u64 bar;
  const int rank = blockIdx.x % 2;
  int x = blockIdx.x - rank, y = blockIdx.y, more = 1;
  init(&bar, 1);
  for (int round = 0; more || fault == 3; ++round) {
    if (more) Owners[y * gridDim.x + x + rank] += 1 + blockIdx.y * gridDim.x + blockIdx.x;
    if (fault != 1) asm volatile("fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster;");
    expect(&bar, 16), cluster_sync();
    if (rank == 0)
      asm volatile("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes"
                   ".multicast::cluster::all.b128 [%0], [%1];" :: "r"(at(response)), "r"(at(&bar)));
    if (fault != 2) wait(&bar, round % 2);
    asm volatile("{ .reg .b128 r; .reg .pred p; ld.shared.b128 r, [%3];"
                 "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, r; selp.b32 %0, 1, 0, p;"
                 "clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {%1, _, _, _}, r;"
                 "clusterlaunchcontrol.query_cancel.get_first_ctaid::y.b32.b128 %2, r; }"
                 : "=r"(more), "=r"(x), "=r"(y) : "r"(at(response)));
  }
  cluster_sync();
}"""
GRID = dict(arch="sm_100a", grid=(8, 4), cluster=2, block=1)


@pytest.mark.parametrize("seed", range(2))
def test_each_cluster_runs_or_is_cancelled(seed):
    runs = [zeros(32) for _ in range(2)]
    for owners in runs:
        run(STEALING, dict(Owners=owners, fault=0), seed=seed, **GRID)
    owners = runs[0] - 1
    assert (owners[owners] == owners).all() and (owners % 2 == np.arange(32) % 2).all()
    assert 2 < len(set(owners)) < 16 and (runs[0] == runs[1]).all()


@pytest.mark.parametrize(
    "number, problem",
    [(1, "missing proxy fence"), (2, "response"), (3, "a try_cancel after the block has seen one fail")],
)
def test_faults_of_launch_control(number, problem):
    message = fault(STEALING, dict(Owners=zeros(32), fault=number), **GRID)
    assert problem in message or (number == 2 and "no try_cancel wrote" in message), message
