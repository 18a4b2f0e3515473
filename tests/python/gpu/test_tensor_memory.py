"""Kernels that do not name tensor memory use it on sm_100a."""

import re

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from attention import attention, reference
from attention_backward import attention_backward, problem
from blackwell import product, remarks_of, simulated, small, source_of, target
from fp8_gemm import fp8_gemm
from quickstart import matmul
from test_schedules import two_products
from tilelang.transform.opt import run_passes

slow = pytest.mark.slow
ROLE = "a warp of its own issues the MMAs"


def gemm(m, n, k, dtype="float16", sums="float32", turn_a=False, turn_b=False, threads=128, steps=3):
    a_tile, b_tile = (k, m) if turn_a else (m, k), (n, k) if turn_b else (k, n)

    @T.prim_func
    def main(A: T.Tensor((steps, *a_tile), dtype), B: T.Tensor((steps, *b_tile), dtype), C: T.Tensor((m, n), sums)):
        with T.Kernel(1, threads=threads):
            a, b, c = T.alloc_shared(a_tile, dtype), T.alloc_shared(b_tile, dtype), T.alloc_fragment((m, n), sums)
            T.clear(c)
            for step in T.Pipelined(steps, num_stages=2):
                T.copy(A[step, :, :], a)
                T.copy(B[step, :, :], b)
                T.gemm(a, b, c, transpose_A=turn_a, transpose_B=turn_b)
            T.copy(c, C)

    return main


def run_gemm(rng, kernel, m, n, k, dtype="float16", sums="float32", turn_a=False, turn_b=False, threads=128):
    a, b = small(rng, 3, m, k, dtype=dtype), small(rng, 3, k, n, dtype=dtype)
    stored = [np.ascontiguousarray(x.swapaxes(1, 2)) if turn else x for x, turn in ((a, turn_a), (b, turn_b))]
    np.testing.assert_array_equal(kernel(*stored), product(a, b).sum(0))


@pytest.mark.parametrize(
    "form",
    [
        (128, 64, 64),
        (64, 48, 32, "float8_e4m3fn", "float16", True, False, 256),
        pytest.param((128, 128, 32, "bfloat16", "float32", True, True, 256), marks=slow),
        pytest.param((256, 32, 16, "float16", "float16", False, True, 256), marks=slow),
        pytest.param((192, 64, 64, "float16", "float32", True, False, 384), marks=slow),
        pytest.param((64, 512, 16, "float16", "float32", False, False, 256), marks=slow),
        pytest.param((128, 16, 128, "float16", "float32", False, False, 512), marks=slow),
        pytest.param((128, 80, 32, "float32", "float32", False, True), marks=slow),
        pytest.param((128, 64, 64, "int8", "int32", False, False), marks=slow),
        pytest.param((64, 32, 128, "uint8", "int32", True, True), marks=slow),
        pytest.param((128, 128, 96, "float8_e5m2", "float32", False, True), marks=slow),
    ],
    ids=str,
)
def test_a_gemm_adds_into_tensor_memory(rng, form):
    kernel = simulated(gemm(*form))
    assert "tcgen05.mma" in kernel.get_kernel_source() and "mma.sync" not in kernel.get_kernel_source()
    assert ROLE in remarks_of(kernel)
    run_gemm(rng, kernel, *form)


@pytest.mark.parametrize(
    ("m", "threads"), [(256, 256), pytest.param(128, 128, marks=slow), pytest.param(128, 512, marks=slow)]
)
def test_each_warp_stores_its_lanes_by_tma(rng, m, threads):
    form = (m, 64, 32, "float16", "float32", False, False, threads)
    kernel = simulated(gemm(*form))
    assert "each warp stores its rows" in remarks_of(kernel) and "tcgen05.ld" in kernel.get_kernel_source()
    run_gemm(rng, kernel, *form)


@pytest.mark.parametrize(
    ("form", "arch", "reason"),
    [
        ((32, 64, 64), "sm_100a", "M and K are not multiples of 64 and 16"),
        ((64, 24, 64), "sm_100a", "N is no multiple of 16"),
        ((64, 64, 64, "float16", "float32", False, False, 64), "sm_100a", "the threads are not whole groups"),
        ((64, 64, 32, "float32"), "sm_100a", "K must be the last axis of b"),
        ((64, 64, 64, "int8", "int32"), "sm_103a", "it does not take these types"),
        ((64, 1024, 16, "float16", "float32", False, True, 512), "sm_100a", "c does not fit in tensor memory"),
    ],
)
def test_a_gemm_that_tcgen05_cannot_take_says_why(form, arch, reason):
    _, remarks = run_passes(str(gemm(*form)), ["..PlanGemms"], arch, False)
    assert f"not tcgen05: {reason}" in "\n".join(remarks) and "mma.sync on" in "\n".join(remarks)


@pytest.mark.parametrize(
    ("arch", "configs"), [("sm_100", {}), ("sm_120a", {}), ("sm_100a", {"tw.disable_tcgen05": True})]
)
def test_without_tcgen05_tma_still_loads_only_into_its_own_block(arch, configs):
    source = source_of(gemm(128, 64, 64), arch, **configs)
    assert "tcgen05" not in source and "cp.async.bulk.tensor.3d.shared::cta.global" in source


@pytest.mark.parametrize(
    ("rows", "threads", "configs"),
    [
        (128, 256, {}),
        (64, 128, {"tl.disable_warp_specialized": True}),
        pytest.param(64, 256, {}, marks=slow),
        pytest.param(128, 128, {"tl.disable_tma_lower": True}, marks=slow),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_one_product_feeds_another_in_loops_that_may_not_run(rng, rows, threads, configs):
    program = two_products(rows, threads)
    kernel = simulated(program, **configs)
    assert "from_tensor" in kernel.get_kernel_source() and (ROLE in remarks_of(kernel)) == (not configs)
    arguments = small(rng, 4, rows, 64), small(rng, 5, 64, 128), small(rng, 5, 128, 128), np.int32([0, 1, 2, 5])
    np.testing.assert_array_equal(kernel(*arguments), tilelang.compile(program, -1, target="cpu")(*arguments))


@pytest.mark.parametrize(("stages", "is_ahead"), [(2, True), pytest.param(1, False, marks=slow)])
def test_fresh_sums_run_ahead_where_their_loads_can(rng, stages, is_ahead):
    @T.prim_func
    def main(
        X: T.Tensor((5, 2, 128, 128), "float16"), Trips: T.Tensor((4,), "int32"), Y: T.Tensor((4, 128, 128), "float32")
    ):
        with T.Kernel(4, threads=256) as block:
            a, b, active = (T.alloc_shared((128, 128), "float16") for _ in range(3))
            hidden, y = T.alloc_fragment((128, 128), "float32"), T.alloc_fragment((128, 128), "float32")
            T.clear(y)
            for step in T.Pipelined(Trips[block], num_stages=stages):
                T.copy(X[step, 0, :, :], a)
                T.gemm(a, a, hidden, clear_accum=True)
                for i, j in T.Parallel(128, 128):
                    active[i, j] = T.max(hidden[i, j], 0)
                T.copy(X[step, 1, :, :], b)
                T.gemm(active, b, y)
            T.copy(y, Y[block, :, :])

    kernel, x, trips = simulated(main), small(rng, 5, 2, 128, 128), np.int32([0, 1, 2, 5])
    assert ("runs one iteration ahead" in remarks_of(kernel)) == is_ahead
    steps = product(product(x[:, 0], x[:, 0]).clip(0), x[:, 1])
    np.testing.assert_array_equal(kernel(x, trips), [steps[:count].sum(0) for count in trips])


@slow
def test_persistent_blocks_keep_two_accumulators(rng):
    kernel = simulated(matmul.get_tir(128 * 140, 128, 64, tile_n=128, tile_k=32, stages=12, out_dtype="float32"))
    assert "blocks are persistent" in remarks_of(kernel) and re.search(r"alloc\(.*, 256\)", kernel.get_kernel_source())
    a, b = small(rng, 128 * 140, 64), small(rng, 64, 128)
    np.testing.assert_array_equal(kernel(a, b), product(a, b))


@slow
def test_attention_and_its_gradients(rng):
    q, k, v, d_out = (rng.standard_normal((1, 1, 300, 128)).astype("float16") for _ in range(4))
    forward = simulated(attention.get_tir(1, 1, 300, 128, causal=True))
    np.testing.assert_allclose(forward(q, k, v), reference(q, k, v, True), atol=2e-2)
    inputs, gradients = problem(q, k, v, d_out, causal=True)
    program = attention_backward.get_tir(1, 1, 300, 128, causal=True)
    backward = tilelang.compile(program, [-3, -2, -1], target=target(), execution_backend="simulator")
    for result, expected in zip(backward(*inputs), gradients, strict=True):
        np.testing.assert_allclose(result, expected, atol=2e-2, rtol=2e-2)


@slow
@pytest.mark.parametrize("arch", ["sm_100a", "sm_103a"])
@pytest.mark.parametrize(
    ("example", "sizes"),
    [
        (matmul, (4096, 4096, 4096)),
        (fp8_gemm, (4096, 4096)),
        (attention, (4, 16, 4096, 128, True)),
        (attention_backward, (4, 16, 4096, 128, True)),
    ],
    ids=["gemm", "fp8", "attention", "backward"],
)
def test_the_examples_compile_without_spills(example, sizes, arch):
    kernel = tilelang.compile(example.get_tir(*sizes), target=target(arch), pass_configs=example.pass_configs)
    assert "mma.sync" not in kernel.get_kernel_source() and ROLE in remarks_of(kernel)
    assert set(re.findall(r"(\d+) bytes spill", kernel.compile_log)) == {"0"}
