"""Tile operations, exchanges and updates where threads may take different ways."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from tilelang.errors import CompileError


def ints(*shape):
    return T.Tensor(shape, "int32")


@T.macro
def add_row(X, k, tile, Out):
    T.copy(X[k, :], tile)
    for i in T.Parallel(128):
        Out[i] += tile[127 - i]


@T.macro
def under_a_branch(count, X, tile, Out, Seen):
    if count > 0:
        for k in T.serial(3):
            add_row(X, k, tile, Out)
        Seen[T.get_thread_binding()] = count


@T.macro
def in_a_counted_loop(count, X, tile, Out, Seen):
    for k in T.serial(count):
        add_row(X, k, tile, Out)
        Seen[T.get_thread_binding()] += 1


@T.macro
def before_a_break(count, X, tile, Out, Seen):
    for k in T.serial(3):
        if k >= count:
            break
        add_row(X, k, tile, Out)
        Seen[T.get_thread_binding()] += 1


@T.macro
def after_a_return(count, X, tile, Out, Seen):
    if count == 0:
        T.thread_return()
    for k in T.serial(3):
        add_row(X, k, tile, Out)
    Seen[T.get_thread_binding()] = count


@pytest.mark.parametrize("form", [under_a_branch, in_a_counted_loop, before_a_break, after_a_return])
def test_a_tile_operation_takes_effect_if_any_thread_reaches_it(on, rng, form):
    @T.prim_func
    def main(Counts: ints(64), X: ints(3, 128), Out: ints(128), Seen: ints(64)):
        with T.Kernel(1, threads=64):
            form(Counts[T.get_thread_binding()], X, T.alloc_shared(128, "int32"), Out, Seen)

    kernel, x = on.compile(main), rng.integers(-9, 9, (3, 128), "int32")
    for counts in np.zeros(64, "int32"), np.bincount([40, 40, 40, 7], minlength=64).astype("int32"):
        out, seen = np.zeros(128, "int32"), np.zeros(64, "int32")
        on.run(kernel, counts, x, out, seen)
        assert_array_equal(out, x[: counts.max()].sum(0)[::-1])
        assert_array_equal(seen, counts)


@pytest.mark.parametrize("place", ["sim", "simhip"])
def test_threads_must_agree_where_a_tile_needs_their_own_values(places, rng, place):
    @T.prim_func
    def main(Counts: ints(64), X: ints(3, 128), Out: ints(128)):
        with T.Kernel(1, threads=64):
            count, k, row = Counts[T.get_thread_binding()], T.alloc_var("int32"), T.alloc_fragment(128, "int32")
            while k < count:
                T.copy(X[k, :], row)
                T.atomic_add(Out, row)
                k += 1

    on, x, out = places[place], rng.integers(-9, 9, (3, 128), "int32"), np.zeros(128, "int32")
    kernel = on.compile(main)
    on.run(kernel, np.full(64, 2, "int32"), x, out)
    assert_array_equal(out, x[:2].sum(0))
    with pytest.raises(RuntimeError, match="disagree on the condition"):
        on.run(kernel, np.arange(64, dtype="int32") // 32, x, out)


def test_conditions_that_are_proved_uniform_cost_nothing():
    @T.prim_func
    def main(Counts: ints(2), X: ints(8, 128), Out: ints(2, 128)):
        with T.Kernel(1, threads=256):
            tx, k, row = T.get_thread_binding(), T.alloc_var("int32"), T.alloc_fragment(128, "int32")
            count = Counts[T.shfl_sync(tx // 128, 0)]
            k = X[0, tx % 128]
            Out[tx // 128, tx % 128] = k
            for role in [0, 1]:
                with T.ws(role):
                    k = role
            for role in [0, 1]:
                with T.ws(role):
                    while k < count:
                        T.copy(X[k, :], row)
                        T.atomic_add(Out[role, :], row)
                        k += 2

    source = tilelang.lower(main, "cuda -arch=sm_80").kernel_source
    assert "__shared__" not in source.partition("main_kernel")[2]


@T.macro
def copy_if(found, X, Out):
    if found > 0:
        T.copy(X, Out)


@T.macro
def store(found, X, Out):
    Out[0] = found


@pytest.mark.parametrize("use", [copy_if, store])
def test_a_variable_set_in_a_parallel_loop_is_not_the_blocks(on_gpu, use):
    @T.prim_func
    def main(X: ints(64), Out: ints(64)):
        with T.Kernel(1, threads=64):
            found = T.alloc_var("int32")
            for i in T.Parallel(64):
                found += X[i]
            use(found, X, Out)

    with pytest.raises(CompileError, match="(?s)set inside T.Parallel.*test_divergent_conditions.py"):
        on_gpu.compile(main)


PARTNERS = {
    "late": lambda t, k, step: (t + k // 70 * 32) % 64,
    "by an argument": lambda t, k, step: (t + step // 3 * 32) % 64,
    "on one trip": lambda t, k, step: t ^ (k == 70) * 32,
}


@pytest.mark.parametrize("partner", PARTNERS)
def test_an_exchange_is_found_on_any_trip(on, partner):
    @T.prim_func
    def main(Trips: ints(64), step: T.int32, Out: ints(64)):
        with T.Kernel(1, threads=64):
            t, tile = T.get_thread_binding(), T.alloc_shared(64, "int32")
            tile[t] = t
            for k in T.serial(Trips[t]):
                tile[t] = tile[PARTNERS[partner](t, k, step)] + 1
            Out[t] = tile[t]

    t, trips = np.arange(64), np.where(np.arange(64) % 5, 71, 3).astype("int32")
    expected = t
    for k in range(71):
        expected = np.where(k < trips, expected[PARTNERS[partner](t, k, 3)] + 1, expected)
    assert_array_equal(on.run(on.compile(main, out_idx=2), trips, 3), expected)


def test_an_exchange_under_a_late_condition(on):
    @T.prim_func
    def main(Trips: ints(64), Out: ints(64)):
        with T.Kernel(1, threads=64):
            t, tile = T.get_thread_binding(), T.alloc_shared(64, "int32")
            for k in T.serial(Trips[t]):
                tile[t] = k + t
                if k >= 66:
                    Out[t] = tile[63 - t]

    assert_array_equal(on.run(on.compile(main, out_idx=1), np.full(64, 68, "int32")), 67 + 63 - np.arange(64))


def test_an_exchange_through_a_variable_index_before_a_return(on):
    @T.prim_func
    def main(Trips: ints(64), Out: ints(64)):
        with T.Kernel(1, threads=64):
            t, tile = T.get_thread_binding(), T.alloc_shared(64, "int32")
            at = T.alloc_var("int32", t)
            tile[t] = 0
            for k in T.serial(Trips[t]):
                at = (at + 32) % 64
                tile[at] += t
                if k == 2:
                    Out[t] = tile[t]
                    T.thread_return()

    t = np.arange(64)
    assert_array_equal(on.run(on.compile(main, out_idx=1), np.full(64, 5, "int32")), 2 * (t ^ 32) + t)


def test_a_loop_that_keeps_to_its_own_elements_gets_no_barriers():
    @T.prim_func
    def main(n: T.int32, base: T.int32, Out: ints(128)):
        with T.Kernel(1, threads=128):
            t, tile = T.get_thread_binding(), T.alloc_shared((40, 100), "int32")
            at = T.alloc_var("int32", t)
            T.clear(tile)
            for i in T.serial(t, n, 128):
                tile[(base + i) // 100, (base + i) % 100] += i
            while at < n:
                tile[at // 100, at % 100] *= 2
                at += 128
            Out[t] = tile[0, 0]

    assert tilelang.lower(main, "cuda -arch=sm_80").kernel_source.count("__syncthreads") == 3


@pytest.mark.parametrize("threads", [(128,), (32, 4)], ids=str)
def test_an_update_of_a_tensor_by_every_thread_takes_effect_once(on, threads):
    @T.prim_func
    def main(A: ints(2, 4), Seen: ints(2, 128), n: T.int32):
        with T.Kernel(2, threads=threads) as b:
            t, step = T.get_thread_binding() + T.get_thread_binding(1) * threads[0], T.alloc_var("int32", 3)
            A[b, 0] = 1
            for k in T.serial(n):
                A[b, 0] += step * k
                Seen[b, t] += A[b, 0]
            old = A[b, 1]
            A[b, 1] = 7
            A[b, 2] = old
            if T.get_thread_binding() < 32:
                A[b, 3] += 1

    a, seen = np.full((2, 4), 5, "int32"), np.zeros((2, 128), "int32")
    on.run(on.compile(main), a, seen, 3)
    assert_array_equal(a, [[10, 7, 5, 6]] * 2)
    assert_array_equal(seen, 1 + 4 + 10)


def test_a_warp_adds_its_sum_once(on, rng):
    @T.prim_func
    def main(X: ints(128), Sums: ints(4)):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            Sums[t // 32] += T.warp_reduce_sum(X[t])

    x, sums = rng.integers(-9, 9, 128, "int32"), np.ones(4, "int32")
    on.run(on.compile(main), x, sums)
    assert_array_equal(sums, x.reshape(4, 32).sum(1) + 1)


@pytest.mark.parametrize("in_shared", [False, True])
def test_threads_cannot_add_values_of_their_own_to_one_element(on_gpu, in_shared):
    @T.prim_func
    def main(X: ints(64), Total: ints(1)):
        with T.Kernel(1, threads=64):
            total = T.alloc_shared(1, "int32") if in_shared else Total
            total[0] += X[T.get_thread_binding()]

    with pytest.raises(CompileError, match="(?s)a value of its own.*test_divergent_conditions.py.*T.atomic_add"):
        on_gpu.compile(main)


@T.macro
def store_then_load(X, G, f, n):
    T.copy(X, G)
    T.copy(G[n, 0], f[:, 0:32])
    T.copy(G[n, 32], f[:, 32:64])


@T.macro
def load_then_clear(X, G, f, n):
    for i, j in T.Parallel(64, 8):
        f[j, i] = G[n + j, i] + X[n + j, i]
    T.clear(G)


@T.macro
def clear_then_store(X, G, f, n):
    T.copy(X[n, 0], f)
    T.fill(G, 0)
    T.copy(f, G[n, 0])


@pytest.mark.parametrize("form", [store_then_load, load_then_clear, clear_then_store])
def test_the_tile_operations_of_a_block_are_ordered_in_a_tensor(on, rng, form):
    @T.prim_func
    def main(X: ints(16, 64), G: ints(16, 64), n: T.int32, Out: ints(8, 64)):
        with T.Kernel(1, threads=128):
            f = T.alloc_fragment((8, 64), "int32")
            form(X, G, f, n)
            T.copy(f, Out)

    x, g = rng.integers(1, 99, (16, 64), "int32"), np.zeros((16, 64), "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=3), x, g, 3), x[3:11])
    kept = {store_then_load: slice(None), load_then_clear: slice(0), clear_then_store: slice(3, 11)}[form]
    assert_array_equal(g[kept], x[kept])
    assert g.sum() == x[kept].sum()


def test_an_update_in_place_needs_no_barrier():
    @T.prim_func
    def main(X: ints(1024, 64), n: T.int32):
        with T.Kernel(128, threads=128) as b:
            f = T.alloc_fragment((8, 64), "int32")
            for _ in T.serial(n):
                T.copy(X[b * 8, 0], f)
                for i, j in T.Parallel(8, 64):
                    X[b * 8 + i, j] = f[i, j] * 3

    assert "__syncthreads" not in tilelang.lower(main, "cuda -arch=sm_80").kernel_source


def test_threads_exchange_in_a_vectorized_loop(on):
    @T.prim_func
    def main(Out: ints(256)):
        with T.Kernel(1, threads=64):
            t, tile = T.get_thread_binding(), T.alloc_shared(256, "int32")
            for v in T.vectorized(4):
                tile[t * 4 + v] = t * 4 + v
            for v in T.vectorized(4):
                tile[t * 4 + v] = tile[(63 - t) * 4 + v]
            T.copy(tile, Out)

    assert_array_equal(on.run(on.compile(main, out_idx=0)), np.arange(256).reshape(64, 4)[::-1].ravel())


def test_a_barrier_id_from_an_argument_may_not_be_one_of_ours(places):
    @T.prim_func
    def main(X: ints(64), barrier: T.int32, Out: ints(64)):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared(64, "int32")
            if T.get_thread_binding() < 64:
                T.copy(X, tile)
                for i in T.Parallel(64):
                    Out[i] = tile[63 - i]
            else:
                T.sync_threads(barrier, 64)

    on, x = places["sim"], np.arange(64, dtype="int32")
    kernel = on.compile(main, out_idx=2)
    assert_array_equal(on.run(kernel, x, 14), x[::-1])
    with pytest.raises(RuntimeError, match="barrier ids from 15 on"):
        on.run(kernel, x, 15)


def test_scalar_code_exchanges_through_a_tensor(on):
    @T.prim_func
    def main(Scratch: ints(128), Out: ints(128)):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            Scratch[t] = t
            Out[t] = Scratch[127 - t]

    assert_array_equal(on.run(on.compile(main, out_idx=1), np.zeros(128, "int32")), np.arange(128)[::-1])
