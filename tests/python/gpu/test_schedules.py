"""Each scheduling step on kernels that it was not written for. Inputs are small whole numbers, so results are exact."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from attention import attention

HOPPER = {"kind": "cuda", "arch": "sm_90a"}
NO_TMA = {"tl.disable_warp_specialized": True}


def small(rng, *shape, dtype="float16"):
    return rng.integers(-2, 3, shape).astype(dtype)


def source_for_hopper(program, **configs):
    with tilelang.transform.PassContext(config=configs):
        return tilelang.lower(program, HOPPER).kernel_source


def two_products(rows=64, threads=128, stages=2):
    """Y = sum over the first Trips[block] steps of relu(X A) B, with later columns of each step masked off."""

    @T.prim_func
    def chain(
        X: T.Tensor((4, rows, 64), "float16"),
        A: T.Tensor((5, 64, 128), "float16"),
        B: T.Tensor((5, 128, 128), "float16"),
        Trips: T.Tensor((4,), "int32"),
        Y: T.Tensor((4, rows, 128), "float32"),
    ):
        with T.Kernel(4, threads=threads) as block:
            x, a = T.alloc_shared((rows, 64), "float16"), T.alloc_shared((64, 128), "float16")
            b = T.alloc_shared((128, 128), "float16")
            hidden, active = T.alloc_fragment((rows, 128), "float32"), T.alloc_fragment((rows, 128), "float16")
            y = T.alloc_fragment((rows, 128), "float32")
            T.copy(X[block, :, :], x)
            T.clear(y)
            for step in T.Pipelined(Trips[block], num_stages=stages):
                T.copy(A[step, :, :], a)
                for i, j in T.Parallel(rows, 128):
                    hidden[i, j] = T.if_then_else(step * 128 + j < 300 + i, 0, -1000)
                T.gemm(x, a, hidden)
                for i, j in T.Parallel(rows, 128):
                    hidden[i, j] = T.max(hidden[i, j], 0)
                T.copy(hidden, active)
                T.copy(B[step, :, :], b)
                T.gemm(active, b, y)
            T.copy(y, Y[block, :, :])

    return chain


@pytest.mark.parametrize(
    ("rows", "stages", "configs"),
    [
        (64, 2, {}),
        (64, 1, {}),
        (128, 2, {}),
        (64, 3, NO_TMA),
        (64, 1, NO_TMA),
        (64, 2, {"tw.disable_loop_rotation": True}),
    ],
)
def test_chained_products_with_a_mask_for_any_trip_count(on_gpu, rng, rows, stages, configs):
    x, a, b = small(rng, 4, rows, 64), small(rng, 5, 64, 128), small(rng, 5, 128, 128)
    trips, y = np.array([0, 1, 2, 5], np.int32), np.full((4, rows, 128), 7, np.float32)
    on_gpu.run(on_gpu.compile(two_products(rows, stages=stages), pass_configs=configs), x, a, b, trips, y)
    visible = np.arange(5 * 128).reshape(5, 1, 128) < 300 + np.arange(rows)[:, None]
    terms = np.maximum(x[:, None].astype(np.float32) @ a, 0) * visible @ b
    np.testing.assert_array_equal(y, [terms[block, :count].sum(0) for block, count in enumerate(trips)])


def test_rotation_leaves_a_product_in_flight():
    program = attention.get_tir(1, 2, 1024, 128)
    assert "wgmma_wait<1>" in source_for_hopper(program)
    assert "wgmma_wait<1>" not in source_for_hopper(program, **{"tw.disable_loop_rotation": True})


def test_fragments_that_would_spill_get_more_threads_unless_that_is_forbidden():
    assert "__launch_bounds__(384" in source_for_hopper(two_products(rows=128))
    assert "__launch_bounds__(256" in source_for_hopper(two_products(rows=128), **{"tw.disable_extra_threads": True})
    assert "__launch_bounds__(128" in source_for_hopper(two_products(rows=128), **NO_TMA)


@pytest.mark.parametrize("through_shared", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_persistent_blocks_add_ragged_tiles(on_gpu, rng, through_shared, dtype):
    m, n, k = 300, 520, 256

    @T.prim_func
    def split(A: T.Tensor((m, k), "float16"), B: T.Tensor((k, n), "float16"), C: T.Tensor((m, n), dtype)):
        with T.Kernel(T.ceildiv(n, 128), T.ceildiv(m, 128), 2, threads=256) as (column, row, half):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 128), "float16")
            c, staged = T.alloc_fragment((128, 128), "float32"), T.alloc_shared((128, 128), dtype)
            T.clear(c)
            for step in T.Pipelined(2, num_stages=4):
                T.copy(A[row * 128, half * 128 + step * 64], a)
                T.copy(B[half * 128 + step * 64, column * 128], b)
                T.gemm(a, b, c)
            if through_shared:
                T.copy(c, staged)
            T.atomic_add(C[row * 128, column * 128], staged if through_shared else c)

    a, b, c = small(rng, m, k), small(rng, k, n), small(rng, m, n, dtype=dtype)
    expected = c + a.astype(np.float32) @ b
    on_gpu.run(on_gpu.compile(split), a, b, c)
    np.testing.assert_array_equal(c, expected)
    source = source_for_hopper(split)
    assert "cp.reduce.async.bulk.tensor" in source and "multiprocessors" in source


def with_imported(source):
    @T.prim_func
    def scaled(A: T.Tensor((3, 64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            T.import_source(source)
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(A[step, :, :], a)
                T.gemm(a, a, c)
            for i, j in T.Parallel(64, 64):
                C[i, j] = T.call_extern("float32", "scale", c[i, j])

    return scaled


@pytest.mark.parametrize(("factor", "threads"), [("128 /* no sync here */", 256), ("blockDim.x", 128)])
@pytest.mark.needs_cuda_source
def test_imported_code_that_could_see_a_producer_gets_none(on_gpu, rng, factor, threads):
    program = with_imported(f"__device__ float scale(float x) {{ return x * {factor}; }}")
    a, c = small(rng, 3, 64, 64), np.zeros((64, 64), np.float32)
    on_gpu.run(on_gpu.compile(program), a, c)
    np.testing.assert_array_equal(c, (a.astype(np.float32) @ a).sum(0) * 128)
    assert f"__launch_bounds__({threads}" in source_for_hopper(program)


@pytest.mark.parametrize("shift", [0, 1])
def test_loop_over_own_shared_elements_needs_no_barrier(on_gpu, rng, shift):
    @T.prim_func
    def running_sum(X: T.Tensor((8, 64), "int32"), Y: T.Tensor((8, 64), "int32")):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            sums = T.alloc_shared((9, 64), "int32")
            sums[0, t] = 0
            for i in T.serial(8):
                sums[i + 1, t] = X[i, t]
                sums[i + 1, t] += sums[i, (t + shift) % 64]
            T.copy(sums[1:9, :], Y)

    x, y = small(rng, 8, 64, dtype="int32"), np.zeros((8, 64), np.int32)
    on_gpu.run(on_gpu.compile(running_sum), x, y)
    for i in range(1, 8):
        x[i] += np.roll(x[i - 1], -shift)
    np.testing.assert_array_equal(y, x)
    loop = source_for_hopper(running_sum).split("i < 8")[1].split("\n  }")[0]
    assert ("__syncthreads" in loop) == (shift != 0)


def test_branch_on_a_neighbours_element_reads_it_before_it_changes(on_gpu, rng):
    @T.prim_func
    def erase(X: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            line = T.alloc_shared((64,), "int32")
            T.copy(X, line)
            if line[(t + 1) % 64] > 0:
                line[t] = 0
            T.copy(line, X)

    x = small(rng, 64, dtype="int32")
    expected = np.where(np.roll(x, -1) > 0, 0, x)
    on_gpu.run(on_gpu.compile(erase), x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float16", "bfloat16"])
def test_narrow_arithmetic_in_packed_registers(on, rng, dtype):
    import ml_dtypes

    @T.prim_func
    def blend(X: T.Tensor((2048,), dtype), Y: T.Tensor((2048,), dtype)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(2048):
                Y[i] = X[i] * Y[i] + X[i]

    x, y = (rng.integers(-9, 10, 2048).astype(getattr(ml_dtypes, dtype, dtype)) for _ in range(2))
    expected = x * y + x
    on.run(on.compile(blend), x, y)
    np.testing.assert_array_equal(y, expected)


def overrunning(copied_whole):
    @T.prim_func
    def shifted(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=32):
            short = T.alloc_fragment((4,), "float32")
            for i in T.Parallel(64):
                short[i] = X[i] + 1
            for i in T.Parallel(64):
                Y[i] = short[i]
            if copied_whole:
                T.copy(short, X[0:4])

    return shifted


def test_fragment_grows_to_fit_its_loops(on, rng):
    x, y = small(rng, 64, dtype="float32"), np.zeros(64, np.float32)
    on.run(on.compile(overrunning(False)), x, y)
    np.testing.assert_array_equal(y, x + 1)
    with pytest.raises(tilelang.errors.CompileError, match="past the end of short"):
        on.compile(overrunning(True))
