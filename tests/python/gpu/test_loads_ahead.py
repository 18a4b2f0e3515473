"""A loop with barriers starts its loads together, at the top of the trip or of the one before."""

import re

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_load_order import kernel_body
from test_load_spellings import waits
from test_schedules import small


def mix(tile, values):
    """Four barriers."""
    for _ in T.serial(2):
        T.copy(values, tile)
        for j in T.Parallel(256):
            values[j] = tile[255 - j]


def recurrence(blocks=1, threads=64):
    @T.prim_func
    def main(
        X: T.Tensor((1200,), "float32"), Y: T.Tensor((1200,), "float16"), S: T.Tensor((256,), "float32"), n: T.int32
    ):
        with T.Kernel(blocks, threads=threads):
            tile, state = T.alloc_shared((256,), "float32"), T.alloc_fragment((256,), "float32")
            limit = T.alloc_var("int32")
            T.clear(state)
            for step in T.serial(n):
                limit = T.if_then_else(step == 1, 100, 256)
                for j in T.Parallel(256):
                    state[j] = state[j] * 2 + X[step * 256 + j]
                T.macro(mix)(tile, state)
                T.macro(mix)(tile, state)
                for j in T.Parallel(256):
                    if j < limit:
                        state[j] -= Y[step * 256 + j + 1]
            T.copy(state, S)

    return main


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_loads_into_registers(on_gpu, rng, trips):
    x, y = small(rng, 1200, dtype="float32"), small(rng, 1200)
    state = np.zeros(256)
    for step in range(trips):
        state = state * 2 + np.pad(x, (0, 81))[step * 256 :][:256]
        state -= np.pad(y, (0, 81))[step * 256 + 1 :][:256] * (np.arange(256) < (100 if step == 1 else 256))
    assert_array_equal(on_gpu.run(on_gpu.compile(recurrence(), out_idx=2), x, y, trips), state)


def test_no_load_is_left_between_the_barriers_unless_other_warps_hide_it():
    def after_first_barrier(program):
        return re.findall(r"\b[XY]\[", kernel_body(program).split("__syncthreads", 1)[1])

    assert "X_next" in kernel_body(recurrence()) and "Y_next" not in kernel_body(recurrence())
    assert not after_first_barrier(recurrence())
    assert after_first_barrier(recurrence(blocks=4096, threads=256))


@pytest.mark.parametrize("through", ["registers", "a tile"])
def test_a_barrier_in_the_loop_orders_a_store_before_it(on_gpu, rng, through):
    @T.prim_func
    def main(X: T.Tensor((4, 256), "float32"), Scratch: T.Tensor((4, 256), "float32"), S: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=64):
            tile, total = T.alloc_shared((256,), "float32"), T.alloc_fragment((256,), "float32")
            T.clear(total)
            for i, j in T.Parallel(4, 256):
                Scratch[i, 255 - j] = X[i, j]
            for step in T.serial(4):
                T.sync_threads()
                if through == "a tile":
                    T.copy(Scratch[step, :], tile)
                for j in T.Parallel(256):
                    total[j] += tile[j] if through == "a tile" else Scratch[step, j]
            T.copy(total, S)

    x = small(rng, 4, 256, dtype="float32")
    assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=[1, 2]), x)[1], x.sum(0)[::-1])


@pytest.mark.parametrize("same_tile", [False, True])
def test_the_copies_of_a_trip_start_together(on_gpu, rng, same_tile):
    @T.prim_func
    def main(X: T.Tensor((3, 256), "float32"), Y: T.Tensor((3, 256), "float32"), S: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=64):
            x, total = T.alloc_shared((256,), "float32"), T.alloc_fragment((256,), "float32")
            T.clear(total)
            for step in T.Pipelined(3, num_stages=0):
                T.copy(X[step, :], x)
                for j in T.Parallel(256):
                    total[j] += x[255 - j]
                y = x if same_tile else T.alloc_shared((256,), "float32")
                T.copy(Y[step, :], y)
                for j in T.Parallel(256):
                    total[j] -= y[255 - j]
            T.copy(total, S)

    x, y = (small(rng, 3, 256, dtype="float32") for _ in range(2))
    assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=2), x, y), (x - y).sum(0)[::-1])
    assert waits(main) == ([0, 0] if same_tile else [1, 0])
    assert kernel_body(main).count("tw_prefetch_l2(") == 2


def test_im2col_is_pipelined_although_cp_async_is_off():
    @T.prim_func
    def main(
        X: T.Tensor((1, 8, 8, 64), "float16"), W: T.Tensor((576, 64), "float16"), Y: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            x, w = (T.alloc_shared((64, 64), "float16") for _ in range(2))
            y = T.alloc_fragment((64, 64), "float32")
            T.clear(y)
            for k in T.Pipelined(9, num_stages=3):
                T.im2col(X, x, 0, k, 3, 1, 1, 1)
                T.copy(W[k * 64, 0], w)
                T.gemm(x, w, y)
            T.copy(y, Y)

    assert waits(main, **{"tl.enable_async_copy": False}) == [1]
    assert waits(main, **{"tl.enable_async_copy": False, "tl.disable_tma_lower": True}) == []


@pytest.mark.parametrize("blocks", [132, 4096])
def test_small_tiles_leave_a_producers_registers_to_other_blocks(blocks):
    @T.prim_func
    def main(
        Q: T.Tensor((256, 16), "float16"), K: T.Tensor((512, 16), "float16"), S: T.Tensor((blocks, 64), "float32")
    ):
        with T.Kernel(blocks, threads=128) as block:
            q, k = T.alloc_shared((256, 16), "float16"), T.alloc_shared((64, 16), "float16")
            scores, best = T.alloc_fragment((64, 256), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(Q, q)
            T.clear(best)
            for step in T.Pipelined(8, num_stages=2):
                T.copy(K[step * 64, 0], k)
                T.gemm(k, q, scores, transpose_B=True, clear_accum=True)
                T.reduce_max(scores, best, dim=1, clear=False)
            T.copy(best, S[block, :])

    assert ("tw_tma_load" in tilelang.lower(main, "cuda -arch=sm_90a").kernel_source) == (blocks == 132)


@pytest.mark.needs_cuda_source
def test_other_names_of_a_tile_and_a_tensor(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((3, 256), "float32"), S: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=64):
            tile, total = T.alloc_shared((256,), "float32"), T.alloc_fragment((256,), "float32")
            alias = T.make_tensor_from_addr(T.address_of(tile[0]), (256,), "float32", storage_scope="shared")
            T.clear(total)
            for step in T.serial(3):
                flat = T.view(X, (768,))
                T.copy(X[step, :], tile)
                for j in T.Parallel(256):
                    total[j] += alias[j] * 2
                T.sync_threads()
                for j in T.Parallel(256):
                    total[j] += flat[step * 256 + 255 - j]
            T.copy(total, S)

    x = small(rng, 3, 256, dtype="float32")
    assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=1), x), (x * 2 + x[:, ::-1]).sum(0))


@pytest.mark.parametrize("registers", [32, 120])
def test_a_role_with_few_registers_holds_no_batch_of_loads(registers):
    @T.prim_func
    def main(X: T.Tensor((64, 128), "float16"), Y: T.Tensor((64, 128), "float16"), rows: T.int32):
        with T.Kernel(1, threads=384):
            x, full = T.alloc_shared((64, 128), "float16"), T.alloc_barrier(128)
            if T.get_thread_binding() < 128:
                T.dec_max_nreg(registers)
                for i, j in T.Parallel(64, 128):
                    if i < rows:
                        x[i, j] = X[i, j]
                T.mbarrier_arrive(full)
            else:
                T.mbarrier_wait_parity(full, 0)
                T.copy(x, Y)

    assert ("X_batch" in kernel_body(main)) == (registers > 32)


@pytest.mark.parametrize(("blocks", "is_own", "prefetches"), [(64, True, True), (64, False, False), (512, True, False)])
def test_only_a_small_grid_prefetches_and_only_what_blocks_do_not_share(blocks, is_own, prefetches):
    @T.prim_func
    def main(X: T.Tensor((blocks, 8, 256), "float32"), S: T.Tensor((blocks, 256), "float32")):
        with T.Kernel(blocks, threads=64) as block:
            x, total = T.alloc_shared((256,), "float32"), T.alloc_fragment((256,), "float32")
            T.clear(total)
            for step in T.Pipelined(8, num_stages=0):
                T.copy(X[block if is_own else 0, step, :], x)
                for j in T.Parallel(256):
                    total[j] += x[255 - j]
            T.copy(total, S[block, :])

    assert ("tw_prefetch_l2" in kernel_body(main)) == prefetches


@pytest.mark.parametrize("mask", ["fixed", "keeps it in bounds"])
def test_a_fixed_mask_does_not_narrow_a_load(on_gpu, rng, mask):
    width = 64 if mask == "fixed" else 32

    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), X: T.Tensor((64, width), "float32"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                c[i, j] = T.if_then_else(j < i * width // 64, c[i, j] * X[i, j], -1)
            T.copy(c, C)

    a, x = small(rng, 64, 64), small(rng, 64, width, dtype="float32")
    i, j = np.indices((64, 64))
    expected = np.where(j < i * width // 64, a.astype("f") @ a * np.pad(x, ((0, 0), (0, 64 - width))), -1)
    assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=2), a, x), expected)
    assert kernel_body(main).count("X[") == (1 if mask == "fixed" else 2)
