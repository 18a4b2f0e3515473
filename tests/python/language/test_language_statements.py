"""Python's statements in a kernel: names, branches, loops and macros."""

import types

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal


def ints(rng, *shape):
    return rng.integers(-50, 50, shape, dtype=np.int32)


def test_assignments(on, rng):
    @T.prim_func
    def main(X: T.Tensor((2, 32), "int32"), Y: T.Tensor((10, 32), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                before = X[0, i]
                X[0, i], X[1, i] = X[1, i], X[0, i]
                Y[0, i] = before
                Y[1, i] = Y[2, i] = X[0, i] + 1
                Y[2, i] *= 3
                v = T.alloc_var("int32", before)
                seen = v
                v += 2.75
                Y[3, i], (Y[4, i], other) = seen, (v, 7)
                Y[5, i] = other
                hidden: T.float32 = before
                hidden = hidden // 2
                Y[6, i] = hidden
                fresh = T.alloc_var("int32")
                a, b = T.alloc_var("int32", init=1), T.alloc_var("int32", 2, "local.var")
                a, b = b, a
                Y[7, i] = fresh + a * 10 + b
                alias = Y
                alias[-2, i] = X[-1, i]
                Y[9, i] = (twice := before * 2) + twice

    x, y = ints(rng, 2, 32), ints(rng, 10, 32)
    p, q = x.copy()
    want = [p, q + 1, (q + 1) * 3, p, (p + 2.75).astype(np.int32), p * 0 + 7, p // 2, p * 0 + 21, p, p * 4]
    on.run(on.compile(main), x, y)
    assert_array_equal(y, want)
    assert_array_equal(x, [q, p])


def test_conditions(on, rng):
    table = {"scale": None}

    @T.macro
    def counted(count, value):
        count[0] += 1
        return value

    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((9, 64), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                x = X[i]
                if x < -20:
                    Y[0, i] = 1
                elif x < 0 or not x % 3:
                    Y[0, i] = 2
                else:
                    Y[0, i] = 3
                if table["scale"] is not None and table["scale"] > 1:
                    scale = table["missing"]
                else:
                    scale = table["scale"] or 5
                Y[1, i] = x * scale if x > 0 else -x
                Y[2, i] = -10 < x <= 10 != i
                Y[3, i] = x != 0 and 100 // x > 3
                Y[4, i] = x in (1, 2, 3, -4) or x not in [each * 2 for each in range(-25, 25)]
                count = T.alloc_local(1, "int32")
                count[0] = 0
                Y[5, i] = counted(count, x) if x > 0 and counted(count, x) % 2 == 0 else 9
                Y[6, i] = count[0]
                with T.If(T.And(x > 0, T.Not(T.Or(x == 4, x > 30)))):
                    with T.Then():
                        Y[7, i] = T.Select(x > 9, 1, 2)
                    with T.Else():
                        Y[7, i] = T.if_then_else(x < -9, 3, 4)
                Y[8, i] = (lambda x: 1 if x > 0 else 2)(-x)

    x, y = ints(rng, 64), ints(rng, 9, 64)
    x[:3] = 0, 2, -4
    even = (x > 0) & (x % 2 == 0)
    want = [
        np.where(x < -20, 1, np.where((x < 0) | (x % 3 == 0), 2, 3)),
        np.where(x > 0, x * 5, -x),
        (x > -10) & (x <= 10) & (np.arange(64) != 10),
        (x != 0) & (100 // np.where(x, x, 1) > 3),
        np.isin(x, (2, -4)) | (x % 2 == 1),
        np.where(even, x, 9),
        (x > 0) * 1 + even,
        np.where((x > 0) & (x != 4) & (x <= 30), np.where(x > 9, 1, 2), np.where(x < -9, 3, 4)),
        np.where(x < 0, 1, 2),
    ]
    on.run(on.compile(main), x, y)
    assert_array_equal(y, want)


def test_loops(on):
    @T.macro
    def note(log: T.Ref, value):
        log = log * 31 + value

    @T.prim_func
    def main(Y: T.Tensor((9,), "uint32"), n: T.int32, step: T.int32):
        with T.Kernel(1, threads=1):
            T.clear(Y)
            for i in range(n):
                note(Y[0], i)
            for i in T.serial(n, -3, -4):
                note(Y[1], i)
            for i in T.unroll(2, 11, 3):
                note(Y[2], i)
            for i in T.Serial(1, n, step):
                note(Y[3], i)
            for i, j in T.grid(2, 3):
                note(Y[4], i * 10 + j)
            k = T.alloc_var("int32")
            while k < n:
                k += 1
                if k % 2 == 0:
                    continue
                if k > 6:
                    T.loop_break()
                note(Y[5], k)
            while True:
                k -= 2
                note(Y[6], k)
                if k < 0:
                    break
            for position, weight in enumerate([3, 5, 7, 9]):
                if weight == 9:
                    break
                note(Y[7], position * weight)
            k = 3
            for i in T.serial(k, k + 3):
                k = 100
                note(Y[8], i)

    def logged(values):
        total = 0
        for value in values:
            total = (total * 31 + value) % 2**32
        return total

    kernel = on.compile(main)
    for n, step in ((9, 3), (0, 1)):
        y = np.ones(9, np.uint32)
        on.run(kernel, y, n, step)
        visits = [range(n), range(n, -3, -4), (2, 5, 8), range(1, n, step), (0, 1, 2, 10, 11, 12)]
        visits += [(1, 3, 5) if n else (), (5, 3, 1, -1) if n else (-2,), (0, 5, 14), (3, 4, 5)]
        assert y.tolist() == list(map(logged, visits))


def test_macros(on, rng):
    @T.macro()
    def overwrite_then_return(A, i, value, *more, scale=2):
        A[i] = 0
        return value * scale, more[0]

    @T.macro
    def bump(target: T.Ref, index: T.Ref):
        index += 1
        target += 100

    @T.macro
    def power(x, n):
        if n == 0:
            return 1
        return x * power(x, n - 1)

    @T.meta_class
    class Counter:
        def __init__(self, start):
            self.value = T.alloc_var("int32", start)

        def add(self, amount):
            if amount > 0:
                self.value[0] += amount

        @T.inline
        def doubled(self):
            return self.value[0] * 2

    @T.macro
    def launch(X, Y):
        with T.Kernel(1, threads=1) as (block,):
            Y[0], Y[1] = overwrite_then_return(X, block, X[0], X[0])
            at = T.alloc_var("int32", 1)
            bump(X[at], at)
            Y[2] = at
            Y[3] = power(X[2], 3)
            counter = Counter(10)
            for i in T.serial(2, 8):
                counter.add(X[i])
            Y[4] = counter.doubled()

    @T.prim_func
    def main(X: T.Tensor((8,), "int32"), Y: T.Tensor((5,), "int32")):
        launch(X, Y)

    x, y = ints(rng, 8), ints(rng, 5)
    want = [x[0] * 2, x[0], 2, x[2] ** 3, 2 * (10 + x[2:].clip(0).sum())], [0, x[1] + 100, *x[2:]]
    on.run(on.compile(main), x, y)
    assert (y.tolist(), x.tolist()) == want


def test_closures_are_captured_at_decoration():
    offset = 1

    @T.macro
    def shifted(x):
        return x + offset

    offset = 2

    @T.prim_func
    def main(Y: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            Y[0] = shifted(0) * 10 + offset

    y = np.zeros(1, np.int32)
    tilelang.compile(main, target="cpu")(y)
    assert y[0] == 12


def test_language_reached_through_a_proxy(rng):
    class Proxy:
        def __getattr__(self, name):
            return getattr(T, name)

    lang, tools = Proxy(), types.SimpleNamespace(compiled=tilelang.jit(target="cpu"))
    launch, trace = lang.Kernel, lang.prim_func

    @tools.compiled
    def eager(X):
        n = lang.const("n")
        X: lang.Tensor[(n,), lang.int32]
        Y = lang.empty((n,), lang.int32)
        with launch(1):
            for i in lang.Parallel(n):
                Y[i] = X[i] + 1
        return Y

    @tools.compiled
    def lazy(n):
        @trace
        def main(X: lang.Tensor((n,), "int32")):
            with launch(1):
                lang.fill(X, 4)

        return main

    x = ints(rng, 5)
    assert_array_equal(eager(x), x + 1)
    lazy(5)(x)
    assert_array_equal(x, 4)


def test_several_kernels_share_scratch(on, rng):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), "int32"), Y: T.Tensor((n,), "int32"), flip: T.bool):
        scratch = T.alloc_global((n,), "int32")
        blocks = T.ceildiv(n, 32)
        with T.Kernel(blocks, threads=32) as b:
            for i in T.Parallel(32):
                scratch[b * 32 + i] = X[b * 32 + i] * 2
        if flip:
            for b in T.thread_binding(n, thread="blockIdx.x"):
                for t in T.thread_binding(2, thread="threadIdx.y"):
                    if t == 1:
                        Y[b] = scratch[n - 1 - b]

    kernel = on.compile(main)
    for flip in (True, False):
        x, y = ints(rng, 45), ints(rng, 45)
        want = x[::-1] * 2 if flip else y.copy()
        on.run(kernel, x, y, flip)
        assert_array_equal(y, want)


def test_block_and_thread_indices(on):
    @T.prim_func
    def main(Y: T.Tensor((2, 3, 2, 2, 32), "int32")):
        with T.Kernel(2, 3, 2, threads=(32, 2)) as (bx, by, bz):
            assert (T.get_block_extents(), T.get_thread_extents()) == ([2, 3, 2], [32, 2, 1])
            tx, ty, tz = T.get_thread_bindings()
            lane = T.thread_binding(0, 32, thread="threadIdx.x")
            Y[bx, T.get_block_binding(1), bz, ty, lane] = (
                (((bx * 3 + by) * 2 + bz) * 2 + T.get_warp_idx(32)) * 32 + tx + tz
            )

    y = np.zeros((2, 3, 2, 2, 32), np.int32)
    on.run(on.compile(main), y)
    assert_array_equal(y.ravel(), np.arange(y.size))


@pytest.mark.parametrize("column_major", [True, False])
def test_persistent_workers_take_tiles_in_order(on, column_major):
    @T.prim_func
    def main(ByLoop: T.Tensor((3, 5), "int32"), ByScheduler: T.Tensor((3, 5), "int32")):
        with T.Kernel(4, threads=1) as worker:
            step = T.alloc_var("int32")
            for i, j in T.Persistent([3, 5], 4, worker, group_size=2):
                ByLoop[i, j] += 100 * worker + step + 1
                step += 1
            tiles = T.PersistentTileScheduler(3, 5, num_workers=4, swizzle_size=2, column_major=column_major)
            tiles.init(worker)
            while tiles.valid():
                ByScheduler[tiles.m_idx, tiles.n_idx] += tiles.current_iter * 4 + worker + 1
                tiles.next_tile()

    by_loop, by_scheduler = np.zeros((2, 3, 5), np.int32)
    on.run(on.compile(main), by_loop, by_scheduler)
    items = [(i, group * 2 + j) for group in range(3) for i in range(3) for j in range(2)]
    for worker in range(4):
        taken = [item for item in items[worker::4] if item[1] < 5]
        assert [by_loop[item] for item in taken] == [100 * worker + step + 1 for step in range(len(taken))]
    order = sorted(np.ndindex(3, 5), key=lambda t: (t[1] // 2, *t) if column_major else (t[0] // 2, *t[::-1]))
    assert [by_scheduler[tile] for tile in order] == list(range(1, 16))


@pytest.mark.parametrize("step", [7, 8])
def test_a_loop_that_starts_past_its_end_has_no_trip(on, rng, step):
    @T.prim_func
    def main(X: T.Tensor((3, 2, 32), "int32"), Y: T.Tensor((4, step, 32), "int32")):
        with T.Kernel(step, threads=32) as b:
            t, S = T.get_thread_binding(), T.alloc_shared(32, "int32")
            for i in T.serial(t, 5, step):
                Y[0, b, t] += i + 1
            for i in T.serial(9 - t, 0, -step):
                Y[1, b, t] += i
            for i in T.Persistent([3], step, b):
                for k in T.Pipelined(2, num_stages=2):
                    T.copy(X[i, k, :], S)
                    Y[2, b, t] += S[31 - t]
            for k in T.Pipelined((8 - 3 * b) // step, num_stages=2):
                T.copy(X[b, k, :], S)
                Y[3, b, t] += S[31 - t]

    x, y = ints(rng, 3, 2, 32), np.zeros((4, step, 32), np.int32)
    want = y.copy()
    want[0] = [sum(i + 1 for i in range(t, 5, step)) for t in range(32)]
    want[1] = [sum(range(9 - t, 0, -step)) for t in range(32)]
    want[2, :3], want[3, 0] = x.sum(1)[:, ::-1], x[0, 0, ::-1]
    on.run(on.compile(main), x, y)
    assert_array_equal(y, want)
