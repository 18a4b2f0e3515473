"""Ordinary statements on the elements of a tile. Every thread runs them, and they take effect once."""

import numpy as np
import pytest
import tilelang.language as T

SHAPE = (8, 32)


def update(tile):
    tile[3, 5] += 1


def scan(tile):
    for j in T.serial(1, 32):
        tile[2, j] += tile[2, j - 1]


def sort(tile):
    for i in T.serial(1, 6):
        for j in T.serial(i):
            if tile[1, i - j] < tile[1, i - j - 1]:
                tile[1, i - j], tile[1, i - j - 1] = tile[1, i - j - 1], tile[1, i - j]


def count(tile):
    for j in T.serial(32):
        tile[0, tile[7, j] % 4] += 1


def index_itself(tile):
    tile[0, tile[0, 0] % 2] = 7


def meet_on_one_trip(tile):
    for j in T.serial(tile[7, 0] % 4 + 5):
        tile[0, 4] = tile[0, j] - 1


def stop_at_a_value(tile):
    for j in T.serial(32):
        if tile[6, j] > 7:
            break
        tile[0, 0] += tile[6, j]


def expected_after(statements, tile):
    """The same statements, as plain Python on an array."""
    tile = tile.copy()
    python = type("T", (), {"serial": range})
    type(statements)(statements.__code__, {"T": python})(tile)
    return tile


@pytest.mark.parametrize("kind", ["fragment", "shared", "viewed fragment"])
@pytest.mark.parametrize("statements", [update, scan, sort, count, index_itself, meet_on_one_trip, stop_at_a_value])
def test_statements_take_effect_once(on, rng, statements, kind):
    traced = T.macro(statements)

    @T.prim_func
    def main(A: T.Tensor(SHAPE, "int32")):
        with T.Kernel(1, threads=128):
            tile = (T.alloc_shared if kind == "shared" else T.alloc_fragment)(SHAPE, "int32")
            if kind == "viewed fragment":  # which moves it to shared memory
                T.clear(T.view(tile, (8, 64), "int16"))
            T.copy(A, tile)
            traced(tile)
            T.copy(tile, A)

    a = rng.integers(0, 9, SHAPE, "int32")
    a[0, 0], a[6, 0] = 4, 3
    expected = expected_after(statements, a)
    assert (expected != a).any()
    on.run(on.compile(main), a)
    np.testing.assert_array_equal(a, expected)


def test_a_fragment_ends_a_loop_that_updates_shared_memory(on, rng):
    @T.prim_func
    def main(A: T.Tensor(SHAPE, "int32"), B: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=128):
            limits, sums = T.alloc_fragment((4,), "int32"), T.alloc_shared(SHAPE, "int32")
            T.copy(A, sums)
            for j in T.serial(4):
                limits[j] = B[j]
            for j in T.serial(4):
                sums[0, 0] += sums[1, j]
                if limits[j] > 0:
                    break
            T.copy(sums, A)

    a = rng.integers(1, 9, SHAPE, "int32")
    expected = a.copy()
    expected[0, 0] += a[1, :3].sum()
    on.run(on.compile(main), a, np.array([0, 0, 1, 0], "int32"))
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_shared])
def test_the_last_of_a_loops_stores_to_one_element_stays(on, rng, allocate):
    @T.prim_func
    def main(A: T.Tensor(SHAPE, "int32"), Steps: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=128):
            tile, steps = allocate(SHAPE, "int32"), T.alloc_fragment((8,), "int32")
            T.copy(A, tile)
            T.copy(Steps, steps)
            at = T.alloc_var("int32", 0)
            while at < 5:
                at += steps[at]
                tile[0, 0] = at
            T.copy(tile, A)

    a = rng.integers(1, 9, SHAPE, "int32")
    expected = a.copy()
    expected[0, 0] = 6
    on.run(on.compile(main), a, np.array([1, 2, 9, 3, 9, 9, 9, 9], "int32"))
    np.testing.assert_array_equal(a, expected)


def test_a_scalar_read_of_sums_leaves_their_large_source_spread(on, rng):
    @T.prim_func
    def main(A: T.Tensor((96, 64), "int16"), B: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=128):
            tile, sums = T.alloc_fragment((96, 64), "int16"), T.alloc_fragment((64,), "int32")
            T.copy(A, tile)
            for j in T.Parallel(64):
                sums[j] = 0
                for i in T.serial(96):
                    sums[j] += tile[i, j]
            B[0] = sums[5]

    a = rng.integers(-9, 9, (96, 64), "int16")
    assert on.run(on.compile(main, out_idx=1), a)[0] == a[:, 5].sum()


@pytest.mark.parametrize("count", [80, 128])
def test_an_update_acts_once_in_a_kernel_that_names_its_threads(on, rng, count):
    @T.prim_func
    def main(A: T.Tensor((8,), "int32"), Threads: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            tx, row = T.get_thread_binding(), T.alloc_shared((8,), "int32")
            Threads[tx] = tx
            if tx < count:
                T.copy(A, row)
                at = T.alloc_var("int32", row[0])
                row[at] += at
                row[row[1]] = at + 2
                T.copy(row, A)

    a = np.array([3, 1, 0, 4, 0, 0, 0, 0], "int32")
    threads = on.run(on.compile(main, out_idx=1), a)
    assert a.tolist() == [3, 5, 0, 7, 0, 0, 0, 0] and threads.tolist() == list(range(128))


def test_the_statements_of_one_iteration_keep_their_order(on, rng):
    @T.prim_func
    def main(A: T.Tensor((2, 64, 2), "int32")):
        with T.Kernel(2, threads=64) as b:
            pairs = T.alloc_shared((64, 2), "int32")
            T.copy(A[b, :, :], pairs)
            for r in T.Parallel(64):
                pairs[r, b % 2] += pairs[r, 0] % 4
                pairs[r, 0] = pairs[r, pairs[r, 1] % 2] - 1
            T.copy(pairs, A[b, :, :])

    a = rng.integers(0, 9, (2, 64, 2), "int32")
    expected = a.copy()
    for b, r in np.ndindex(2, 64):
        pair = expected[b, r]
        pair[b] += pair[0] % 4
        pair[0] = pair[pair[1] % 2] - 1
    on.run(on.compile(main), a)
    np.testing.assert_array_equal(a, expected)


def test_a_short_array_that_each_lane_reads_elsewhere_stays_in_registers(on_gpu):
    @T.prim_func
    def choose(X: T.Tensor((6, 32), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            best = T.alloc_local((6,), "int32")
            for k in T.unroll(6):
                best[k] = X[k, tx] * 3
            Y[tx] = best[tx % 6]

    x, y = np.arange(192, dtype=np.int32).reshape(6, 32), np.zeros(32, np.int32)
    kernel = on_gpu.compile(choose)
    on_gpu.run(kernel, x, y)
    assert y.tolist() == [x[lane % 6, lane] * 3 for lane in range(32)]
    assert "best[5]" in kernel.get_kernel_source()
