"""Tile operations on unusual operands: a thread's own, ones that overlap, and ones that cannot be right."""

import numpy as np
import pytest
import tilelang.language as T
from tilelang.errors import CompileError


def ints(*shape):
    return T.Tensor(shape, "int32")


def test_a_thread_works_on_its_own_tiles_under_any_condition(on, rng):
    @T.prim_func
    def main(A: ints(64, 4), Trips: ints(64), Out: ints(64, 4), Moved: ints(64, 4), n: T.int32):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            row, sums, total = T.alloc_local(4, "int32"), T.alloc_local(4, "int32"), T.alloc_var("int32")
            T.clear(sums)
            for _ in range(Trips[t]):
                T.copy(A[t, :], row)
                T.atomic_add(sums, row)
            if t % 3 == 0:
                T.cumsum(sums, reverse=True)
            if t < n:
                T.reduce_max(sums, total, clear=False)
                sums[3] = total
            T.copy(sums, Out[t, :])
            if Trips[t] > 0:
                T.copy(A[63 - t, :], Moved[t, :])
            else:
                T.fill(Moved[t, 1], 7)

    a, trips = rng.integers(-9, 9, (64, 4), np.int32), rng.integers(0, 3, 64, np.int32)
    out, moved = np.zeros((2, 64, 4), np.int32)
    on.run(on.compile(main), a, trips, out, moved, 50)
    want = a * trips[:, None]
    want[::3] = want[::3, ::-1].cumsum(1)[:, ::-1]
    want[:50, 3] = want[:50].max(1, initial=0)
    np.testing.assert_array_equal(out, want)
    np.testing.assert_array_equal(moved, np.where(trips[:, None] > 0, a[::-1], [0, 7, 0, 0]))


@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_shared])
def test_results_in_registers_are_whole(on, rng, allocate):
    @T.prim_func
    def main(A: ints(12), Out: ints(64, 13), Added: ints(12)):
        with T.Kernel(1, threads=64):
            tile, sums, total = allocate(12, "int32"), T.alloc_local(12, "int32"), T.alloc_var("int32")
            added = T.alloc_fragment(12, "int32")
            T.copy(A, tile)
            T.cumsum(tile, sums)
            T.reduce_sum(tile, total)
            T.copy(sums, Out[T.get_thread_binding(), :12])
            Out[T.get_thread_binding(), 12] = total
            T.fill(added, 1)
            T.atomic_add(added, tile)
            T.copy(added, Added)

    a, out, added = rng.integers(-9, 9, 12, np.int32), np.zeros((64, 13), np.int32), np.zeros(12, np.int32)
    on.run(on.compile(main), a, out, added)
    assert (out == [*a.cumsum(), a.sum()]).all() and (added == a + 1).all()


@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_shared])
def test_an_operation_reads_its_source_before_it_writes(on, rng, allocate):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float32"), n: T.int32):
        with T.Kernel(1, threads=64):
            tile = allocate((16, 16), "float32")
            T.copy(A, tile)
            T.copy(tile[:12, :], tile[n : n + 12, :])
            T.transpose(tile, tile)
            T.cumsum(tile[:15, :], tile[1:, :])
            T.gemm(tile, tile, tile)
            T.copy(tile, A)

    a = rng.integers(-2, 3, (16, 16)).astype(np.float32)
    want = a.copy()
    want[3:15] = a[:12]
    want = want.T
    want[1:] = want[:15].cumsum(0)
    on.run(on.compile(main), a, 3)
    np.testing.assert_array_equal(a, want + want @ want)


def test_the_threads_that_have_not_returned_share_a_tile(on, rng):
    @T.prim_func
    def main(A: ints(16, 16), Out: ints(16, 16)):
        with T.Kernel(1, threads=192):
            tile = T.alloc_shared((16, 16), "int32")
            if T.get_thread_binding() // 64 == 2:
                T.thread_return()
            T.copy(A, tile)
            for i, j in T.Parallel(16, 16):
                Out[i, j] = tile[j, i]

    a, out = rng.integers(-9, 9, (2, 16, 16), np.int32)
    on.run(on.compile(main), a, out)
    np.testing.assert_array_equal(out, a.T)


def test_rows_of_threads_do_not_repeat_a_loop(on, rng):
    @T.prim_func
    def main(A: ints(3, 64), Sums: ints(64), Out: ints(4, 16)):
        with T.Kernel(1, threads=(16, 4)):
            x, y, _ = T.get_thread_bindings()
            tile = T.alloc_shared(64, "int32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[k, :], tile)
                for i in T.Parallel(64):
                    tile[i] += 1
                T.atomic_add(Sums, tile)
                Out[y, x] += tile[x * 4 + y]

    a, sums, out = rng.integers(-9, 9, (3, 64), np.int32), np.zeros(64, np.int32), np.zeros((4, 16), np.int32)
    on.run(on.compile(main), a, sums, out)
    assert (sums == a.sum(0) + 3).all() and (out.T.ravel() == sums).all()


def test_a_reducer_starts_and_ends_on_both_sides_of_a_branch(on):
    @T.prim_func
    def main(Out: ints(2)):
        with T.Kernel(2) as b:
            partial, total = T.alloc_reducer(1, "int32"), T.alloc_fragment(1, "int32")
            if b == 0:
                T.reducer_init(partial, 5)
            else:
                T.reducer_init(partial)
            for i in T.Parallel(200):
                T.reducer_update(partial[0], i)
            if b == 0:
                T.finalize_reducer(partial, total)
            else:
                T.finalize_reducer(partial, total)
                total[0] = -total[0]
            Out[b] = total[0]

    assert on.run(on.compile(main, out_idx=0)).tolist() == [19905, -19900]


def test_small_tiles_of_bools_and_nibbles(on, rng):
    @T.prim_func
    def main(A: T.Tensor((6, 5), "bool"), Any: T.Tensor((6,), "bool"), Counts: ints(6)):
        with T.Kernel(1, threads=64):
            counts = T.alloc_shared(6, "int4")
            T.reduce_max(A, Any)
            T.reduce_sum(A, counts)
            T.copy(counts, Counts)

    a = rng.random((6, 5)) < 0.2
    found, counts = on.run(on.compile(main, out_idx=[1, 2]), a)
    assert (found == a.any(1)).all() and (counts == a.sum(1)).all()


MISUSES = {
    "its part of tile differs": lambda t, tile, part, own: T.copy(tile[t // 16 * 8, 0], part),
    "clear_accum differs": lambda t, tile, part, own: T.gemm(tile[:8, :], tile, part, clear_accum=t < 5),
    "must be a scalar, not float32x4": lambda t, tile, part, own: T.fill(tile, own[0:4]),
    "must be a scalar, not boolx2": lambda t, tile, part, own: T.device_assert(own[0:2] > 0),
    "ldmatrix reads shared memory": lambda t, tile, part, own: T.ptx_ldmatrix(False, 1, own[0], own[0]),
    "own is in registers": lambda t, tile, part, own: T.atomic_add(own[0], 1),
}


@pytest.mark.parametrize("message", MISUSES)
def test_operands_that_cannot_be_right(places, message):
    @T.prim_func
    def main(A: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=32):
            tile, part = T.alloc_shared((16, 16), "float32"), T.alloc_fragment((8, 16), "float32")
            own = T.alloc_local(4, "float32")
            T.copy(A, tile)
            T.clear(part)
            T.clear(own)
            MISUSES[message](T.get_thread_binding(), tile, part, own)

    with pytest.raises(CompileError, match=message) as caught:
        places["sim"].compile(main)
    assert caught.value.file == __file__


def test_a_shared_loop_needs_the_same_trips_in_all_threads(places):
    @T.prim_func
    def main(A: ints(64)):
        with T.Kernel(1):
            for _ in range(T.get_thread_binding() % 2):
                T.clear(A)

    with pytest.raises(CompileError, match="splits its threads unevenly"):
        places["sim"].compile(main)


def test_a_constant_index_outside_a_tile_draws_a_warning(places, caplog):
    @T.prim_func
    def main(A: ints(1)):
        with T.Kernel(1):
            own = T.alloc_local(4, "int32")
            T.clear(own)
            A[0] = own[4]

    places["cpu"].compile(main)
    assert "own has 4 elements, so the index 4 lies outside it" in caplog.text


def test_every_copy_of_a_fragment_is_loaded_before_its_tensor_changes(on, rng):
    @T.prim_func
    def main(Scales: ints(64), Out: ints(8, 64)):
        with T.Kernel(1):
            scales, tile = T.alloc_fragment(64, "int32"), T.alloc_fragment((8, 64), "int32")
            T.copy(Scales, scales)
            for j in T.Parallel(64):
                scales[j] += 1
            for i, j in T.Parallel(8, 64):
                tile[i, j] = scales[j] * i
            T.copy(scales, Scales)
            T.copy(tile, Out)

    scales = rng.integers(-9, 9, 64, np.int32)
    want = scales + 1
    out = on.run(on.compile(main, out_idx=1), scales)
    assert (scales == want).all() and (out == np.outer(range(8), want)).all()


def test_the_iterations_of_a_parallel_loop_shuffle(on):
    @T.prim_func
    def main(Out: ints(2, 32)):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(2, 32):
                Out[i, j] = T.shfl_xor(j, 1) + T.warp_reduce_sum(i)
            for i, j in T.Persistent([0, 4], 1, 0):
                Out[i, j] = -1

    assert (on.run(on.compile(main, out_idx=0)) == (np.arange(32) ^ 1) + np.array([[0], [32]])).all()


def test_a_reducer_that_is_only_started_needs_no_end(on):
    @T.prim_func
    def main(A: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            unused = T.alloc_reducer((1,), "int64", "sum", replication="all")
            T.fill(unused, 0)
            T.fill(A, 3)

    assert (on.run(on.compile(main, out_idx=0)) == 3).all()
