"""Fragments and local buffers that single threads, roles or other iterations use."""

import numpy as np
import pytest
import tilelang.language as T
from numpy.testing import assert_array_equal
from tilelang.errors import CompileError


def ints(*shape):
    return T.Tensor(shape, "int32")


@T.macro
def by_thread_zero(f, tx, X, n):
    if tx == 0:
        f[5] = 100


@T.macro
def by_a_chosen_thread(f, tx, X, n):
    if tx == n:
        f[5] += 94 + tx - n


@T.macro
def by_the_thread_that_finds_it(f, tx, X, n):
    if X[tx] == 6:
        f[tx] = 100


@T.macro
def by_one_warp(f, tx, X, n):
    if tx >= 32:
        f[5] = 100


@T.macro
def before_an_update_by_all(f, tx, X, n):
    if tx == 63:
        f[5] = 60
    f[5] += n


@T.macro
def by_each_thread(f, tx, X, n):
    f[63 - tx] += T.if_then_else(tx == 58, 94, 0)


@pytest.mark.parametrize(
    "store",
    [
        by_thread_zero,
        by_a_chosen_thread,
        by_the_thread_that_finds_it,
        by_one_warp,
        before_an_update_by_all,
        by_each_thread,
    ],
)
def test_a_store_by_some_threads_reaches_the_tile(on, store):
    @T.prim_func
    def main(X: ints(64), n: T.int32, Out: ints(64)):
        with T.Kernel(1, threads=64):
            f = T.alloc_fragment(64, "int32")
            T.copy(X, f)
            store(f, T.get_thread_binding(), X, n)
            T.copy(f, Out)

    x = np.arange(1, 65, dtype="int32")
    assert_array_equal(on.run(on.compile(main, out_idx=2), x, 40), np.where(x == 6, 100, x))


def test_every_thread_sees_what_one_thread_stored(on, rng):
    @T.prim_func
    def main(X: ints(4, 64), Out: ints(64)):
        with T.Kernel(1, threads=64):
            tx, pick, row = T.get_thread_binding(), T.alloc_fragment(1, "int32"), T.alloc_fragment(64, "int32")
            pick[0] = 0
            if tx == 33:
                pick[0] = 2
            T.copy(X[pick[0], :], row)
            Out[tx] = row[63 - tx] + pick[0]

    x = rng.integers(-9, 9, (4, 64), "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), x[2, ::-1] + 2)


@pytest.mark.parametrize("size", [4, 300])
def test_a_fragment_may_serve_as_each_threads_array(on, rng, size):
    @T.prim_func
    def main(X: ints(32, size), Out: ints(32)):
        with T.Kernel(1, threads=32):
            tx, own = T.get_thread_binding(), T.alloc_fragment(size, "int32")
            T.fill(own, 1)
            for k in T.serial(size):
                own[k] += X[tx, k]
            Out[tx] = own[1] * own[size - 1]

    x = rng.integers(-9, 9, (32, size), "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), (x[:, 1] + 1) * (x[:, -1] + 1))


@pytest.mark.parametrize("starts_together", [False, True])
def test_roles_that_share_a_name_have_a_fragment_each(on, rng, starts_together):
    @T.prim_func
    def main(X: ints(3, 2, 128), Out: ints(2, 128)):
        with T.Kernel(1, threads=256):
            total = T.alloc_fragment(128, "int32")
            if starts_together:
                T.fill(total, 1)
            for role in [0, 1]:
                if not starts_together:
                    with T.ws(role):
                        T.fill(total, 1)
            for k in T.serial(3):
                for role in [0, 1]:
                    with T.ws(role):
                        for i in T.Parallel(128):
                            total[i] += X[k, role, i]
            for role in [0, 1]:
                with T.ws(role):
                    T.copy(total, Out[role, :])

    x = rng.integers(-9, 9, (3, 2, 128), "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), x.sum(0) + 1)


def test_one_role_hands_a_fragment_to_another(on, rng):
    @T.prim_func
    def main(X: ints(2, 128), Out: ints(128)):
        with T.Kernel(1, threads=256):
            total = T.alloc_fragment(128, "int32")
            T.clear(total)
            for role in [0, 1]:
                with T.ws(role):
                    for i in T.Parallel(128):
                        total[i] += X[role, i]
                T.sync_threads()
            with T.ws(1):
                T.copy(total, Out)

    x = rng.integers(-9, 9, (2, 128), "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), x.sum(0))


READS = {
    "first column": (lambda f, i, j, n: f[i, 0], lambda x: x[:, :1]),
    "chosen row": (lambda f, i, j, n: f[n, j], lambda x: x[3]),
    "transposed": (lambda f, i, j, n: f[j, i], lambda x: x.T),
    "one element": (lambda f, i, j, n: f[15, 15], lambda x: x[15, 15]),
    "neighbour": (
        lambda f, i, j, n: T.if_then_else(j > 0, f[i, j - 1], 0),
        lambda x: np.pad(x[:, :-1], ((0, 0), (1, 0))),
    ),
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_shared], ids=["fragment", "shared"])
def test_a_parallel_loop_reads_the_values_from_before_it(on, rng, allocate, read):
    element, expected = READS[read]

    @T.prim_func
    def main(X: ints(16, 16), n: T.int32, Out: ints(16, 16)):
        with T.Kernel(1, threads=64):
            f = allocate((16, 16), "int32")
            T.copy(X, f)
            for i, j in T.Parallel(16, 16):
                f[i, j] -= element(f, i, j, n)
            T.copy(f, Out)

    x = rng.integers(1, 99, (16, 16), "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=2), x, 3), x - expected(x))


def test_a_parallel_loop_reads_the_old_values_of_a_tensor(on, rng):
    @T.prim_func
    def main(X: ints(8, 128)):
        with T.Kernel(2, threads=128) as b:
            for i, j in T.Parallel(4, 128):
                X[b * 4 + i, j] -= X[b * 4 + i, 0]

    x = rng.integers(1, 99, (8, 128), "int32")
    expected = x - x[:, :1]
    on.run(on.compile(main), x)
    assert_array_equal(x, expected)


def test_an_iteration_sees_its_own_earlier_stores(on, rng):
    @T.prim_func
    def main(X: ints(32, 8), Out: ints(32, 8)):
        with T.Kernel(1, threads=32):
            f = T.alloc_fragment((32, 8), "int32")
            T.copy(X, f)
            for i in T.Parallel(32):
                for j in T.serial(1, 8):
                    f[i, j] += f[i, j - 1]
            T.copy(f, Out)

    x = rng.integers(-9, 9, (32, 8), "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), x.cumsum(1))


def summed_in_a_variable(use):
    @T.prim_func
    def main(X: ints(64), Out: ints(64)):
        with T.Kernel(1, threads=32):
            t, total = T.get_thread_binding(), T.alloc_var("int32")
            for i in T.Parallel(64):
                total += X[i]
            if use == "shuffled":
                total = T.warp_reduce_sum(total)
            if use == "by one thread":
                if t == 0:
                    Out[0] = total
            else:
                for i in T.Parallel(64):
                    Out[i] = X[i] - total

    return main


@pytest.mark.parametrize("use", ["by one thread", "in a loop"])
def test_one_threads_part_of_a_sum_is_not_taken_for_the_whole(on_gpu, use):
    with pytest.raises(CompileError, match="seen only its own iterations"):
        on_gpu.compile(summed_in_a_variable(use))


def test_parts_of_a_sum_may_be_combined_by_hand(on_gpu, rng):
    x = rng.integers(-9, 9, 64, "int32")
    assert_array_equal(on_gpu.run(on_gpu.compile(summed_in_a_variable("shuffled"), out_idx=1), x), x - x.sum())


def test_an_iteration_cannot_read_what_another_has_just_stored(on):
    @T.prim_func
    def main(X: ints(8, 8), Out: ints(8, 8)):
        with T.Kernel(1, threads=32):
            f = T.alloc_fragment((8, 8), "int32")
            for i, j in T.Parallel(8, 8):
                f[i, j] = X[i, j]
                Out[i, j] = f[i, 0]

    with pytest.raises(CompileError, match="(?s)element of f that another one writes.*test_fragment_owners.py"):
        on.compile(main)


@pytest.mark.parametrize("source", ["tensor", "shared"])
def test_a_loop_that_only_stores_to_local_arrays_runs_whole_in_each_thread(on, rng, source):
    @T.prim_func
    def main(X: ints(10, 20), Out: ints(64)):
        with T.Kernel(1, threads=64):
            tx, state, tile = T.get_thread_binding(), T.alloc_local(2, "int32"), T.alloc_shared((10, 20), "int32")
            T.copy(X, tile)
            state[0], state[1] = tx, 0
            for i, j in T.Parallel(10, 20):
                value = (X if source == "tensor" else tile)[i, j]
                state[0] += value
                if value > 0:
                    state[1] += 1
            Out[tx] = state[0] * state[1]

    x = rng.integers(-9, 9, (10, 20), "int32")
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), (np.arange(64) + x.sum()) * (x > 0).sum())


@pytest.mark.parametrize("form", ["variable", "from a fragment", "beside a store"])
def test_any_other_loop_leaves_each_thread_its_own_part(on, rng, form):
    @T.prim_func
    def main(X: ints(256), Copy: ints(256), Total: ints(1)):
        with T.Kernel(1, threads=64):
            array, variable, f = T.alloc_local(1, "int32"), T.alloc_var("int32"), T.alloc_fragment(256, "int32")
            array[0] = 0
            T.copy(X, f)
            for i in T.Parallel(256):
                if form == "variable":
                    variable += X[i]
                else:
                    array[0] += (f if form == "from a fragment" else X)[i]
                if form == "beside a store":
                    Copy[i] = X[i]
            T.atomic_add(Total[0], array[0] + variable)

    x, total = rng.integers(1, 9, 256, "int32"), np.zeros(1, "int32")
    on.run(on.compile(main), x, x.copy(), total)
    assert total[0] == x.sum()


@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_shared], ids=["fragment", "shared"])
def test_a_gather_in_place_reads_the_old_values(on, rng, allocate):
    @T.prim_func
    def main(X: ints(64), Order: ints(64), Out: ints(64)):
        with T.Kernel(1, threads=32):
            tile = allocate(64, "int32")
            T.copy(X, tile)
            for i in T.Parallel(64):
                source = Order[i]
                tile[i] = tile[source]
            T.copy(tile, Out)

    x, order = rng.integers(-99, 99, 64, "int32"), rng.permutation(64).astype("int32")
    assert_array_equal(on.run(on.compile(main, out_idx=2), x, order), x[order])


def test_iterations_that_update_one_element_of_memory_take_turns(on, rng):
    @T.prim_func
    def main(X: ints(4, 64), Rows: ints(4), Pairs: ints(32)):
        with T.Kernel(1, threads=128):
            sums = T.alloc_shared(4, "int32")
            T.clear(sums)
            T.clear(Pairs)
            for i, j in T.Parallel(4, 64):
                sums[i] += X[i, j]
            for i, j in T.Parallel(4, 64):
                Pairs[j // 2] += X[i, j]
            T.copy(sums, Rows)

    x = rng.integers(-9, 9, (4, 64), "int32")
    rows, pairs = on.run(on.compile(main, out_idx=[1, 2]), x)
    assert_array_equal(rows, x.sum(1))
    assert_array_equal(pairs, x.reshape(4, 32, 2).sum((0, 2)))


def test_rows_of_threads_swap_elements_of_one_fragment_in_step(on, rng):
    @T.prim_func
    def main(X: ints(64, 16), Out: ints(64, 16)):
        with T.Kernel(1, threads=(32, 4)):
            f = T.alloc_fragment((64, 16), "int32")
            T.copy(X, f)
            for k in T.serial(8):
                if f[k, 2] < 0:
                    break
                f[k, 1], f[9, 0] = f[9, 0], f[k, 1]
            T.copy(f, Out)

    x = rng.integers(0, 99, (64, 16), "int32")
    x[5, 2] = -1
    want = x.copy()
    want[[0, 1, 2, 3, 4, 9], [1, 1, 1, 1, 1, 0]] = x[[9, 0, 1, 2, 3, 4], [0, 1, 1, 1, 1, 1]]
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), want)


def test_short_tile_operations_of_a_role_are_ordered(on_hopper, rng):
    """Both run in a few of the role's threads, and those of the second include those of the first."""

    @T.prim_func
    def main(X: ints(17, 8), Out: ints(8)):
        with T.Kernel(1, threads=64):
            done, tile, least = T.alloc_barrier([32]), T.alloc_shared((17, 8), "int32"), T.alloc_shared((8,), "int32")
            if T.get_thread_binding() >= 32:
                T.mbarrier_arrive(done[0])
                T.copy(X, tile)
                T.reduce_min(tile, least, dim=0)
                for i in T.Parallel(8):
                    T.atomic_add(Out[i], least[i])

    x, out = rng.integers(-99, 99, (17, 8), "int32"), np.zeros(8, "int32")
    on_hopper.run(on_hopper.compile(main), x, out)
    assert_array_equal(out, x.min(0))


@pytest.mark.parametrize("jump", ["break", "continue", "return"])
def test_scalar_code_may_write_a_spread_fragment_and_then_jump(on, jump):
    @T.prim_func
    def main(X: ints(1024), Y: ints(1024)):
        with T.Kernel(1, threads=128):
            f = T.alloc_fragment((1024,), "int32")
            T.copy(X, f)
            for step in T.serial(6):
                T.copy(f, Y)
                if f[step * 100] == 300:
                    f[999] = -step
                    if jump == "break":
                        break
                    elif jump == "continue":
                        continue
                    else:
                        T.thread_return()
                for i in T.Parallel(1024):
                    f[i] += i % 2
            T.copy(f, Y)

    x = np.arange(1024, dtype="int32")
    y, expected = np.zeros_like(x), x + x % 2 * (5 if jump == "continue" else 3)
    expected[999] = {"break": -3, "continue": -1, "return": 1002}[jump]
    on.run(on.compile(main), x, y)
    assert_array_equal(y, expected)
