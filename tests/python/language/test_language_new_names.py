"""What TileLang 0.1.16 added, and forms of TVM's that programs use."""

import copy
import functools
import pickle
import re

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from tilelang.errors import ArgumentError, CompileError

Row = T.Tensor((32,), "int32")


def ints(rng, *shape):
    return rng.integers(-50, 50, shape, dtype=np.int32)


def test_the_version_and_its_pass_configs(rng):
    @T.prim_func
    def main(X: Row, Y: Row):
        with T.Kernel(1):
            T.copy(X, Y)

    configs = {"arith.z3_rlimit": 9, "tl.cuda_compiler": "nvcc", "tl.cpu_parallel": True, "tl.cpu_parallel_min_trip": 4}
    x = ints(rng, 32)
    assert_array_equal(tilelang.compile(main, 1, target="cpu", pass_configs=configs)(x), x)
    assert tilelang.__version__.startswith("0.1.16+")


def test_prefetches_change_no_result(on, rng):
    @T.prim_func
    def main(X: T.Tensor((4, 32), "int32"), Y: Row):
        with T.Kernel(1, threads=32):
            t, total = T.get_thread_binding(), T.alloc_var("int32")
            for k in range(4):
                T.prefetch_l1(X[k + 1, t])
                T.prefetchu_l1(X[k + 1, 0])
                T.prefetch_l2(X[k + 2, t])
                T.prefetch_l2(X[k + 3, t], "evict_last")
                T.prefetch_l2(Y[t], eviction_policy="evict_normal")
                T.prefetch_l1(total)
                total += X[k, t]
            for i in T.Parallel(32):
                T.prefetch_l2(X[0, i])
            Y[t] = total

    kernel, x = on.compile(main, out_idx=1), ints(rng, 4, 32)
    assert_array_equal(on.run(kernel, x), x.sum(0))
    wanted = {"prefetch.L1", "prefetchu.L1", "prefetch.L2", "prefetch.global.L2::evict_last"}
    wanted = {*wanted, "prefetch.global.L2::evict_normal"} if on.kind == "cuda" else set()
    assert set(re.findall(r'"(prefetch\S+)', kernel.get_kernel_source())) == wanted


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_clamp_symmetric(on, dtype):
    @T.prim_func
    def main(X: T.Tensor((8,), dtype), Y: T.Tensor((3, 8), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(8):
                Y[0, i], Y[1, i] = T.clamp_symmetric(X[i], 2), T.clamp_symmetric(X[i], X[7])
            for i in T.Parallel(4):
                Y[2, 2 * i : 2 * i + 2] = T.clamp_symmetric(X[2 * i : 2 * i + 2], 2.0)

    x = np.array([1.5, -1.5, 3, -3, -0.0, np.inf, -np.inf, np.nan], getattr(ml_dtypes, dtype, dtype))
    y = on.run(on.compile(main, out_idx=1), x).astype(np.float32)
    want = [1.5, -1.5, 2, -2, 0, 2, -2, np.nan]
    assert_array_equal(y, [want, [np.nan] * 8, want])
    assert np.signbit(y[::2, 4]).all()


def test_kernels_with_names_of_their_own(on, rng):
    names = ["stage", "stage", "exp", "main", "float", "dim3", "X"]

    @T.prim_func
    def main(X: Row):
        for name in names:
            with T.Kernel(1, threads=32, name=name):
                for i in T.Parallel(32):
                    X[i] += 1

    kernel, x = on.compile(main), np.zeros(32, np.int32)
    on.run(kernel, x)
    assert_array_equal(x, len(names))
    assert all(re.search(rf"\b{name}\(", kernel.get_kernel_source()) for name in ("stage", "stage_1"))


@pytest.mark.parametrize("name", ["", "a b", "f(){}", "1st", "é", 3])
def test_a_name_is_an_identifier(name):
    with pytest.raises(CompileError, match="ASCII identifier"):

        @T.prim_func
        def main(X: Row):
            with T.Kernel(1, name=name):
                T.clear(X)


def doubled_into_host_memory():
    @T.prim_func
    def main(X: Row, Y: Row):
        T.annotate_host_mapped_buffers(Y)
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                Y[i] = X[i] * 2

    return main


def test_host_mapped_tensors_in_the_simulator(places, rng):
    x, y = ints(rng, 32), ints(rng, 32)
    places["sim"].compile(doubled_into_host_memory())(x, y)
    assert_array_equal(y, x * 2)


def test_host_mapped_tensors_must_be_pinned(gpu):
    import torch

    kernel, x = gpu.compile(doubled_into_host_memory()), torch.arange(32, dtype=torch.int32, device="cuda")
    y = torch.zeros(32, dtype=torch.int32).pin_memory()
    kernel(x, y)
    torch.cuda.synchronize()
    assert torch.equal(y, x.cpu() * 2)
    with pytest.raises(ArgumentError, match="pin"):
        kernel(x, torch.zeros(32, dtype=torch.int32))


def test_tiles_declared_above_the_launches(on, rng):
    @T.prim_func
    def main(X: T.Tensor((3, 32), "int32"), Y: T.Tensor((2, 3, 32), "int32")):
        S, F, own = T.alloc_shared(32, "int32"), T.alloc_fragment(32, "int32"), T.alloc_local(1, "int32")
        halves = T.reshape(S, (2, 16))
        for step in [0, 1]:
            with T.Kernel(3, threads=32) as b:
                T.copy(X[b, :], F)
                T.copy(F, S)
                t = T.get_thread_binding()
                own[0] = halves[1 - t // 16, t % 16] + T.reshape(S, (4, 8))[0, step]
                Y[step, b, t] = own[0]

    x = ints(rng, 3, 32)
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), [np.roll(x, 16, 1) + x[:, [step]] for step in (0, 1)])


def test_a_tile_above_the_launches_carries_nothing_between_them():
    with pytest.raises(CompileError, match="keeps nothing from the kernel before"):

        @T.prim_func
        def main(X: Row, Y: Row):
            S = T.alloc_shared(32, "int32")
            with T.Kernel(1):
                T.copy(X, S)
            with T.Kernel(1):
                T.copy(S, Y)


def test_a_tile_above_the_launch_is_not_the_hosts():
    with pytest.raises(CompileError, match="cannot be used outside T.Kernel"):

        @T.prim_func
        def main(X: Row):
            S = T.alloc_shared(32, "int32")
            S[0] = 1
            with T.Kernel(1):
                T.copy(S, X)


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("is_coupled", [False, True])
def test_allreduce_of_several_values(on, rng, axes, is_coupled):
    def combine(value, index, other, other_index):
        if not is_coupled:
            return T.max(value, other), T.min(index, other_index)
        return T.max(value, other), T.if_then_else(value > other, index, other_index)

    @T.prim_func
    def main(X: T.Tensor((2, 32), "float32"), Y: T.Tensor((2, 2, 32), "float32")):
        with T.Kernel(1, threads=(32, 2)):
            x, y, _ = threads = T.get_thread_bindings()
            top, where = T.alloc_local(1, "float32"), T.alloc_local(1, "int32")
            with T.attr(T.comm_reducer(combine, [T.float32(-1), T.int32(99)]), "reduce_scope", 0):
                over = [threads[axis] for axis in axes]
                T.tvm_thread_allreduce(2, X[y, x], y * 32 + x, X[y, x] != 63, top[0], where[0], *over)
            Y[0, y, x], Y[1, y, x] = top[0], where[0]

    x = rng.permutation(64).reshape(2, 32).astype(np.float32)
    values, indices = np.where(x != 63, x, -1), np.where(x != 63, np.arange(64).reshape(2, 32), 99)
    over = tuple(1 - axis for axis in axes)
    top = values.max(over, keepdims=True)
    where = np.where((values == top) | (not is_coupled), indices, 99).min(over, keepdims=True)
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), np.broadcast_arrays(top, where, x)[:2])


def test_functions_under_decorators(rng):
    calls = []

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            calls.append(function.__name__)
            return function(*args, **kwargs)

        return wrapper

    def in_first_thread(function):
        @functools.wraps(function)
        def wrapper(*args):
            if T.get_thread_binding() == 0:
                function(*args)

        return wrapper

    class Counted:
        def __init__(self, function):
            functools.update_wrapper(self, function)
            self.function = function

        def __call__(self, *args):
            calls.append("counted")
            return self.function(*args)

    @T.macro
    @in_first_thread
    @logged
    def add(target: T.Ref, value):
        if value > 0:
            target += value

    @T.prim_func
    @Counted
    @logged
    def lazy(X: Row, Y: Row):
        with T.Kernel(1, threads=32):
            for k in range(32):
                add(Y[0], X[k])

    @tilelang.jit(target="cpu")
    @logged
    def eager(X, scale=3):
        n = T.const("n")
        X: T.Tensor((n,), "int32")
        Y = T.empty((n,), "int32")
        with T.Kernel(1):
            for i in T.Parallel(n):
                Y[i] = X[i] * scale
        return Y

    x, y = ints(rng, 32), np.zeros(32, np.int32)
    tilelang.compile(lazy, target="cpu")(x, y)
    assert (lazy.name, calls, y[0]) == ("lazy", ["counted", "lazy", "add"], x.clip(0).sum())
    assert_array_equal(eager(x), x * 3)
    assert "eager" in calls


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_symbol_is_that_symbol(rng, duplicate):
    n = tilelang.tvm.te.var("n")
    twice, annotation = duplicate(n * 2), duplicate(T.Tensor((n,), "int32"))

    @T.prim_func
    def main(X: annotation, Y: T.Tensor((twice,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(duplicate(n)):
                source, value, layout = duplicate((X, X[i] + 1, T.Layout((4,), lambda j: 3 - j)))
                Y[2 * i], Y[2 * i + 1] = source[i], value + layout(3)[0]

    x = ints(rng, 5)
    assert_array_equal(tilelang.compile(duplicate(main), 1, target="cpu")(x), np.stack([x, x + 1], 1).ravel())


def test_symbols_and_constants_can_be_pickled():
    n = T.dynamic("n", "int64")
    first, second, half = pickle.loads(pickle.dumps([n, n, T.float16(0.5)]))
    assert first.same_as(second) and (first.name, first.dtype, half.dtype, half.value) == ("n", "int64", "float16", 0.5)
