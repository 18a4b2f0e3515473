"""Barriers and storage under branches on the thread index, above all where the threads are not whole warps."""

import numpy as np
import pytest
import tilelang.language as T

CONDITIONS = {
    "the first 48": lambda tx, n, both: tx < 48,
    "the last 36": lambda tx, n, both: tx >= 64,
    "a middle range": lambda tx, n, both: both(tx >= 20, tx < 70),
    "48 and a scalar": lambda tx, n, both: both(tx < 48, n > 0),
    "two warps and a scalar": lambda tx, n, both: both(tx < 64, n > 0),
}


@T.macro
def turn(A, k, tile, total):
    T.copy(A[k, :, :], tile)
    for i, j in T.Parallel(16, 16):
        total[i, j] += tile[j, i]


@pytest.mark.parametrize("loop", ["counted", "while", "break"])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_tile_operations_in_a_loop_of_unknown_length(on_gpu, rng, condition, loop):
    @T.prim_func
    def main(A: T.Tensor((4, 16, 16), "int32"), n: T.int32, B: T.Tensor((16, 16), "int32"), C: T.Tensor(100, "int32")):
        with T.Kernel(1, threads=100):
            tx = T.get_thread_binding()
            tile, total = T.alloc_shared((16, 16), "int32"), T.alloc_fragment((16, 16), "int32")
            C[tx] = 0
            if CONDITIONS[condition](tx, n, T.And):
                T.clear(total)
                if loop == "counted":
                    for k in T.serial(n):
                        turn(A, k, tile, total)
                elif loop == "while":
                    at = T.alloc_var("int32", 0)
                    while at < n:
                        turn(A, at, tile, total)
                        at += 1
                else:
                    for k in T.serial(4):
                        if k == n:
                            break
                        turn(A, k, tile, total)
                T.copy(total, B)
            else:
                C[tx] = 1

    a = rng.integers(-9, 9, (4, 16, 16), "int32")
    b, c = on_gpu.run(on_gpu.compile(main, out_idx=[2, 3]), a, 3)
    np.testing.assert_array_equal(b, a[:3].sum(0).T)
    np.testing.assert_array_equal(c, ~CONDITIONS[condition](np.arange(100), 3, np.logical_and))


def test_a_plain_barrier_is_for_the_threads_that_reach_it(on_gpu, rng):
    @T.prim_func
    def main(A: T.Tensor((4, 48), "int32"), n: T.int32, B: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            tx, row, total = T.get_thread_binding(), T.alloc_shared((48,), "int32"), T.alloc_var("int32", 0)
            if tx < 48:
                for k in T.serial(n):
                    row[tx] = A[k, tx]
                    T.sync_threads()
                    total += row[47 - tx]
            B[tx] = total + row[0]

    a = rng.integers(-9, 9, (4, 48), "int32")
    expected = np.pad(a[:3].sum(0)[::-1], (0, 80)) + a[2, 0]
    np.testing.assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=2), a, 3), expected)


def test_a_role_holds_the_barriers_of_some_of_its_threads(on_hopper, rng):
    @T.prim_func
    def main(A: T.Tensor((4, 16, 16), "int32"), n: T.int32, B: T.Tensor((16, 16), "int32")):
        with T.Kernel(1, threads=256):
            tile, total = T.alloc_shared((16, 16), "int32"), T.alloc_fragment((16, 16), "int32")
            done = T.alloc_barrier(128)
            with T.ws(1):
                T.mbarrier_wait_parity(done, 0)
            with T.ws(0):
                if T.get_thread_binding() < 48:
                    T.clear(total)
                    for k in T.serial(n):
                        turn(A, k, tile, total)
                    T.copy(total, B)
                T.mbarrier_arrive(done)

    a = rng.integers(-9, 9, (4, 16, 16), "int32")
    np.testing.assert_array_equal(on_hopper.run(on_hopper.compile(main, out_idx=2), a, 3), a[:3].sum(0).T)


@pytest.mark.parametrize("count", [32, 48, 64])
def test_a_barrier_among_some_threads_tells_the_others_nothing(on_gpu, rng, count):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "int32"), B: T.Tensor((16, 16), "int32"), C: T.Tensor((16, 16), "int32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((16, 16), "int32")
            if T.get_thread_binding() < count:
                T.copy(A, tile)
                for i, j in T.Parallel(16, 16):
                    B[i, j] = tile[j, i]
            T.copy(tile, C)

    a = rng.integers(-9, 9, (16, 16), "int32")
    np.testing.assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=[1, 2]), a), [a.T, a])


@pytest.mark.parametrize("by_tiles", [False, True])
def test_the_two_sides_of_a_branch_do_not_share_storage(on_gpu, rng, by_tiles):
    @T.macro
    def through(tile, A, B, side, tx):
        if by_tiles:
            T.copy(A[side, :], tile)
            T.copy(tile, B[side, :])
        else:
            for i in T.serial(64):
                tile[i * 64 + tx % 64] = A[side, i * 64 + tx % 64]
            for i in T.serial(64):
                B[side, i * 64 + tx % 64] = tile[i * 64 + tx % 64]

    @T.prim_func
    def main(A: T.Tensor((2, 4096), "int32"), Sides: T.Tensor((128,), "int32"), B: T.Tensor((2, 4096), "int32")):
        with T.Kernel(1, threads=128):
            tx, first, second = T.get_thread_binding(), T.alloc_shared(4096, "int32"), T.alloc_shared(4096, "int32")
            if tx < 64 if by_tiles else Sides[tx] == 0:
                through(first, A, B, 0, tx)
            else:
                through(second, A, B, 1, tx)

    a = rng.integers(-9, 9, (2, 4096), "int32")
    kernel = on_gpu.compile(main, out_idx=2)
    np.testing.assert_array_equal(on_gpu.run(kernel, a, np.arange(128, dtype="int32") // 64), a)
