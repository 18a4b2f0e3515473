"""Loads start early and are awaited late, on kernels of other shapes than those that showed the need."""

import numpy as np
import pytest
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_schedules import small, source_for_hopper


def kernel_body(program):
    return source_for_hopper(program).split("__global__")[1]


@pytest.mark.parametrize("depends", [False, True])
def test_a_copy_starts_before_a_plain_load_unless_that_reads_its_tile(on_gpu, rng, depends):
    @T.prim_func
    def main(X: T.Tensor((32, 32), "float32"), Z: T.Tensor((32, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1, threads=64):
            doubled, tile = (T.alloc_shared((32, 32), "float32") for _ in range(2))
            T.fill(tile, 1)
            for i, j in T.Parallel(32, 32):
                doubled[i, j] = X[i, j] * 2 + (tile[j, i] if depends else 1)
            T.copy(Z, tile)
            for i, j in T.Parallel(32, 32):
                Y[i, j] = doubled[j, i] + tile[j, i]

    x, z, y = (small(rng, 32, 32, dtype="float32") for _ in range(3))
    on_gpu.run(on_gpu.compile(main), x, z, y)
    assert_array_equal(y, (x * 2 + 1 + z).T)
    body = kernel_body(main)
    assert (body.index("&Z[") < body.index("X[")) != depends


def scaled_product(gathers):
    @T.prim_func
    def main(
        A: T.Tensor((4, 64, 32), "float16"), B: T.Tensor((4, 32, 64), "float16"), C: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
            raw, b = (T.alloc_shared((32, 64), "float16") for _ in range(2))
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[k, :, :], a)
                if not gathers:
                    T.copy(B[k, :, :], raw)
                for i, j in T.Parallel(32, 64):
                    b[i, j] = B[k, 31 - i, j] if gathers else raw[31 - i, j]
                T.gemm(a, b, c)
            T.copy(c, C)

    return main


@pytest.mark.parametrize("gathers", [False, True])
def test_an_operand_that_the_threads_prepare(on_gpu, rng, gathers):
    a, b, c = small(rng, 4, 64, 32), small(rng, 4, 32, 64), np.zeros((64, 64), np.float32)
    on_gpu.run(on_gpu.compile(scaled_product(gathers)), a, b, c)
    assert_array_equal(c, (a.astype(np.float32) @ b[:, ::-1]).sum(0))
    body = kernel_body(scaled_product(gathers))
    if gathers:  # a producer for the other operand alone would take more room than it saves
        assert "tma_load" not in body
    else:
        assert body.rindex("&raw[") < body.rindex("tw_mbarrier_wait")


def decayed_products(blocks, rows, **stages):
    @T.prim_func
    def main(
        X: T.Tensor((blocks, rows, 32), "float16"),
        Gate: T.Tensor((rows, 3, 32), "float32"),
        Y: T.Tensor((blocks, 32, 32), "float32"),
    ):
        with T.Kernel(blocks, threads=64) as block:
            x, gated = (T.alloc_shared((16, 32), "float16") for _ in range(2))
            y = T.alloc_fragment((32, 32), "float32")
            T.clear(y)
            for k in T.Pipelined(T.ceildiv(rows, 16), **stages):
                T.copy(X[block, k * 16, 0], x)
                for i, j in T.Parallel(16, 32):
                    gated[i, j] = x[i, j] * Gate[k * 16 + i, block % 3, j] + Gate[0, 0, j]
                T.gemm(x, gated, y, transpose_A=True)
            T.copy(y, Y[block, :, :])

    return main


@pytest.mark.parametrize("rows", [80, 71])
def test_a_small_grid_gets_stages_for_all_its_loads(on_gpu, rng, rows):
    x, gate = small(rng, 4, rows, 32), small(rng, rows, 3, 32, dtype="float32")
    kernel = on_gpu.compile(decayed_products(4, rows), out_idx=2)
    gated = x * gate[:, np.arange(4) % 3].transpose(1, 0, 2) + gate[0, 0]
    assert_array_equal(on_gpu.run(kernel, x, gate), x.transpose(0, 2, 1) @ gated)
    assert "Gate_tile" in kernel_body(decayed_products(4, rows))


def test_no_stages_are_chosen_for_a_large_grid_or_against_the_source():
    for program in decayed_products(500, 80), decayed_products(4, 80, num_stages=0):
        assert "Gate_tile" not in kernel_body(program)


@pytest.mark.parametrize(("trips", "factor"), [(3, 3), (36, 36), (1000, 64)])
def test_a_long_gathering_loop_keeps_several_loads_in_flight(on_gpu, rng, trips, factor):
    @T.prim_func
    def main(X: T.Tensor((trips, 64), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            t, total = T.get_thread_binding(), T.alloc_var("int32", 0)
            for k in T.serial(trips):
                total = total * 3 + X[k, t]
            Y[t] = total

    x, y = small(rng, trips, 64, dtype="int32"), np.zeros(64, np.int32)
    on_gpu.run(on_gpu.compile(main), x, y)
    assert_array_equal(y, (3 ** np.arange(trips)[::-1] @ x).astype(np.int32))
    assert f"#pragma unroll {factor}" in kernel_body(main)


@pytest.mark.parametrize("use_tma", [False, True])
def test_a_loop_adds_its_tiles_without_waiting_unless_it_asks_for_tma(on_gpu, rng, use_tma):
    @T.prim_func
    def main(X: T.Tensor((3, 32, 64), "float32"), Y: T.Tensor((32, 64), "float32")):
        with T.Kernel(2, threads=128):
            tile = T.alloc_shared((32, 64), "float32")
            for k in T.serial(3):
                T.copy(X[k, :, :], tile)
                T.atomic_add(Y, tile, use_tma=use_tma)

    x, y = small(rng, 3, 32, 64, dtype="float32"), np.ones((32, 64), np.float32)
    on_gpu.run(on_gpu.compile(main), x, y)
    assert_array_equal(y, 1 + 2 * x.sum(0))
    assert ("tw_bulk_wait" in kernel_body(main)) == use_tma


@pytest.mark.needs_cuda_source
def test_no_load_passes_a_store_through_the_tensors_address(on_gpu, rng):
    @T.prim_func
    def main(A: T.Tensor((4, 32, 32), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((32, 32), "float32")
            rows = T.make_tensor_from_addr(T.reinterpret(T.address_of(A[0, 0, 0]), "int64"), (128, 32), "float32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[k, 0, 0], tile)
                for i, j in T.Parallel(32, 32):
                    rows[k * 32 + 32 + i, j] = tile[j, i]
                T.sync_threads()

    a = rng.standard_normal((4, 32, 32), np.float32)
    first = a[0].copy()
    on_gpu.run(on_gpu.compile(main), a)
    np.testing.assert_array_equal(a[3], first.T)
