"""Threads in y and z: each row has fragments of its own, and what does not depend on the row updates memory once."""

import numpy as np
import pytest
import tilelang.language as T
from numpy.testing import assert_array_equal
from tilelang.errors import CompileError

SHAPES = [(16, 4), (32, 2, 2), (64, 4)]


def ints(*shape):
    return T.Tensor(shape, "int32")


def row_index():
    return T.get_thread_binding(1) + T.get_thread_binding(2) * T.get_thread_extent(1)


@pytest.mark.parametrize("threads", SHAPES, ids=str)
def test_each_row_works_on_its_own_tile_under_a_guard(on, rng, threads):
    @T.prim_func
    def main(X: ints(7, 96), Out: ints(8, 96), Sums: ints(8), n: T.int32):
        with T.Kernel(2, threads=threads) as b:
            row = b * 4 + row_index()
            x, mirrored, total = (T.alloc_fragment(size, "int32") for size in (96, 96, 1))
            if row < n:
                T.copy(X[row, :], x)
                T.cumsum(x)
                for i in T.Parallel(96):
                    mirrored[i] = x[95 - i]
                T.reduce_sum(mirrored, total, dim=0)
                T.copy(mirrored, Out[row, :])
                Sums[row] += total[0]

    x, out, sums = rng.integers(-9, 9, (7, 96), "int32"), np.zeros((8, 96), "int32"), np.ones(8, "int32")
    on.run(on.compile(main), x, out, sums, 7)
    assert_array_equal(out, [*x.cumsum(1)[:, ::-1], [0] * 96])
    assert_array_equal(sums, [*x.cumsum(1).sum(1) + 1, 1])


GUARDS = {
    "all rows": lambda row, n: True,
    "later rows": lambda row, n: row >= 2,
    "run-time rows": lambda row, n: row >= n,
}


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("threads", SHAPES[::2], ids=str)
def test_what_ignores_the_row_updates_once(on, rng, threads, guard):
    @T.prim_func
    def main(X: ints(8, 64), Tile: ints(8, 64), Sums: ints(8), Counts: ints(64), n: T.int32):
        with T.Kernel(1, threads=threads):
            tile, sums = T.alloc_shared((8, 64), "int32"), T.alloc_shared(8, "int32")
            ones, step = T.alloc_fragment(64, "int32"), T.alloc_var("int32", 2)
            T.copy(X, tile)
            T.fill(sums, 1)
            if GUARDS[guard](row_index(), n):
                T.reduce_sum(tile, sums, dim=1, clear=False)
                T.cumsum(tile, dim=1)
                for i in T.Parallel(64):
                    ones[i] = 1
                    tile[0, i] += step
                T.atomic_add(Counts, ones)
            T.copy(tile, Tile)
            T.copy(sums, Sums)

    x, tile = rng.integers(-9, 9, (2, 8, 64), "int32")
    sums, counts = np.zeros(8, "int32"), np.zeros(64, "int32")
    on.run(on.compile(main), x, tile, sums, counts, 1)
    assert_array_equal(tile, x.cumsum(1) + 2 * (np.arange(8) == 0)[:, None])
    assert_array_equal(sums, x.sum(1) + 1)
    assert_array_equal(counts, 1)


def test_rows_reduce_different_numbers_of_tiles(on, rng):
    @T.prim_func
    def main(X: ints(3, 128), Trips: ints(4), Out: ints(4)):
        with T.Kernel(1, threads=(64, 4)):
            x, total = T.alloc_fragment(128, "int32"), T.alloc_fragment(1, "int32")
            T.clear(total)
            for k in T.serial(Trips[row_index()]):
                T.copy(X[k, :], x)
                T.reduce_sum(x, total, dim=0, clear=False)
            Out[row_index()] = total[0]

    x, trips = rng.integers(-9, 9, (3, 128), "int32"), np.array([2, 0, 3, 1], "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=2), x, trips), [x[:n].sum() for n in trips])


def test_each_row_multiplies_its_own_matrices(on, rng):
    @T.prim_func
    def main(A: T.Tensor((2, 32, 32), "float16"), B: T.Tensor((32, 32), "float16"), C: T.Tensor((2, 32, 32))):
        with T.Kernel(1, threads=(64, 2)):
            c = T.alloc_fragment((32, 32), "float32")
            T.clear(c)
            T.gemm(A[row_index(), :, :], B, c)
            T.copy(c, C[row_index(), :, :])

    a, b = rng.integers(-3, 4, (2, 32, 32)).astype("float16"), rng.integers(-3, 4, (32, 32)).astype("float16")
    assert_array_equal(on.run(on.compile(main, out_idx=2), a, b), a.astype("float32") @ b.astype("float32"))


@pytest.mark.parametrize(
    ("threads", "groups"), [((128, 2), [1]), ((32, 4, 2), [1]), ((256, 2), [3]), ((16, 24), [0, 2]), ((96, 4), [1])]
)
def test_warp_groups_count_threads_along_all_axes(on, threads, groups):
    count = int(np.prod(threads))

    @T.prim_func
    def main(Out: ints(count)):
        with T.Kernel(1, threads=threads), T.ws(*groups):
            Out[row_index() * threads[0] + T.get_thread_binding()] = 1

    out = np.zeros(count, "int32")
    on.run(on.compile(main), out)
    assert_array_equal(out, np.isin(np.arange(count) // 128, groups))


@pytest.mark.parametrize("threads", [(128, 2), (64, 4)], ids=str)
def test_roles_in_rows_hand_over_a_tile(on_hopper, rng, threads):
    @T.prim_func
    def main(X: ints(16, 32), Out: ints(32, 16)):
        with T.Kernel(1, threads=threads):
            tile, turned = T.alloc_shared((16, 32), "int32"), T.alloc_shared((32, 16), "int32")
            ready = T.alloc_barrier(128)
            with T.ws(1):
                T.tma_copy(X, tile, barrier=ready)
                T.mbarrier_arrive(ready)
            with T.ws(0):
                T.mbarrier_wait_parity(ready, 0)
                T.cumsum(tile, dim=1)
                T.transpose(tile, turned)
                T.copy(turned, Out)

    x = rng.integers(-9, 9, (16, 32), "int32")
    assert_array_equal(on_hopper.run(on_hopper.compile(main, out_idx=1), x), x.cumsum(1).T)


def test_an_all_reduce_along_x_under_a_guard_on_y(on, rng):
    @T.prim_func
    def main(X: ints(4, 16), Out: ints(4), n: T.int32):
        with T.Kernel(1, threads=(16, 4)):
            x, y = T.get_thread_binding(0), T.get_thread_binding(1)
            total = T.alloc_local(1, "int32")
            if y < n:
                with T.attr(T.comm_reducer(lambda a, b: a + b, [T.int32(0)]), "reduce_scope", 0):
                    T.evaluate(T.tvm_thread_allreduce(T.uint32(1), X[y, x], True, total[0], x, dtype="handle"))
                Out[y] = total[0]

    x, out = rng.integers(-9, 9, (4, 16), "int32"), np.zeros(4, "int32")
    on.run(on.compile(main), x, out, 3)
    assert_array_equal(out, [*x[:3].sum(1), 0])


def test_rows_cannot_all_read_what_one_of_them_updates(on):
    @T.prim_func
    def main(Out: ints(2, 64)):
        with T.Kernel(1, threads=(32, 2)):
            tile, old = T.alloc_shared(64, "int32"), T.alloc_fragment(64, "int32")
            T.clear(tile)
            for i in T.Parallel(64):
                old[i] = tile[i]
                tile[i] += 1
            T.copy(old, Out[row_index(), :])

    with pytest.raises(CompileError, match="(?s)old values of tile.*test_rows_of_threads.py"):
        on.compile(main)


def update_and_read(allocate, first):
    """Each row of a tile gets an update at a column from data, between reads of four columns from `first` on."""

    @T.prim_func
    def main(X: ints(32, 8), Out: ints(2, 32)):
        with T.Kernel(1, threads=(32, 2)):
            tile, sums = allocate((32, 8), "int32"), T.alloc_fragment(32, "int32")
            T.copy(X, tile)
            T.clear(sums)
            for i in T.Parallel(32):
                for t in T.serial(4):
                    tile[i, X[i, 7] % 3 if first == 0 else t] += 100
                    sums[i] += tile[i, first + t]
            T.copy(sums, Out[row_index(), :])

    return main


@pytest.mark.parametrize("allocate, first", [(T.alloc_fragment, 0), (T.alloc_shared, 4)], ids=["fragment", "disjoint"])
def test_rows_read_beside_an_update(on, rng, allocate, first):
    x, out = rng.integers(0, 9, (32, 8), "int32"), np.zeros((2, 32), "int32")
    on.run(on.compile(update_and_read(allocate, first)), x, out)
    assert_array_equal(out, [x[:, first : first + 4].sum(1) + (first == 0) * 100 * (x[:, 7] % 3 + 1)] * 2)


@pytest.mark.parametrize("first", [0, 1])
def test_rows_cannot_read_what_one_of_them_may_update_under_another_index(on, first):
    with pytest.raises(CompileError, match="old values of tile"):
        on.compile(update_and_read(T.alloc_shared, first))


@pytest.mark.parametrize("is_static", [False, True])
def test_the_rows_that_have_not_returned_reduce(on, rng, is_static):
    @T.prim_func
    def main(X: ints(4, 64), n: T.int32, Out: ints(4)):
        with T.Kernel(1, threads=(64, 4)):
            y, x, total = row_index(), T.alloc_fragment(64, "int32"), T.alloc_fragment(1, "int32")
            Out[y] = 0
            if y == (2 if is_static else n):
                T.thread_return()
            T.copy(X[y, :], x)
            T.reduce_sum(x, total, dim=0)
            if T.get_thread_binding() == 0:
                Out[y] = total[0]

    x = rng.integers(1, 9, (4, 64), "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=2), x, 2), x.sum(1) * [1, 1, 0, 1])


def test_rows_on_two_sides_of_a_branch_keep_their_tiles_apart(on, rng):
    @T.macro
    def scan(X, Out, row):
        tile = T.alloc_shared(64, "int32")
        T.copy(X[row, :], tile)
        T.cumsum(tile)
        T.copy(tile, Out[row, :])

    @T.prim_func
    def main(X: ints(2, 64), Out: ints(2, 64)):
        with T.Kernel(1, threads=(48, 2)):
            if row_index() == 0:
                scan(X, Out, 0)
            else:
                scan(X, Out, 1)

    x = rng.integers(-9, 9, (2, 64), "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), x.cumsum(1))
