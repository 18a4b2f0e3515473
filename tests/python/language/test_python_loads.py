"""Loads that are used later than they are written."""

import dataclasses

import numpy as np
import tilelang.language as T
from numpy.testing import assert_array_equal
from python_meaning import gives, refused


@dataclasses.dataclass(slots=True)
class Point:
    x: object
    y: object = 0


@gives(2, 4, 0, 0)
def test_butterfly_through_a_list(X, Y):
    old = [X[0], X[1]]
    X[0] = old[0] + old[1]
    X[1] = old[0] - old[1]
    Y[0], Y[1] = X[0], X[1]


@gives(6, 6, 6, 6)
def test_loads_in_objects_across_a_loop(X, Y):
    kept = {"first": Point(X[0] * 2)}
    for k in range(4):
        Y[k] = kept["first"].x
        X[0] += 1


@gives(3, 0, 0, 9)
def test_loads_across_a_tile_operation(X, Y):
    old, places = (X[0],), [Y[X[0]], Y[X[0] : 4]]
    T.clear(X)
    Y[0] = old[0]
    T.fill(places[1], 8)
    T.atomic_add(places[0], 1)


@gives(-1, 3, 0, 0)
def test_plain_swap(X, Y):
    first = X[0]
    X[0] = X[1]
    X[1] = first
    Y[0], Y[1] = X[0], X[1]


@gives(3, 7, 9, 3)
def test_operands_are_read_from_left_to_right(X, Y):
    @T.macro
    def bump(target: T.Ref):
        target += 1
        return target

    v = T.alloc_var("int32", 1)
    Y[0] = v + bump(v)
    Y[1] = X[0] + bump(X[0])
    X[2] += bump(X[2])
    Y[2] = X[2]
    Y[3] = T.min(v, bump(v)) + ((v > 0) is True)


@refused
def test_effects_that_all_would_skip(X, Y):
    @T.macro
    def visit(k):
        Y[k] = 1
        return X[k] > 0

    Y[3] = all(visit(k) for k in range(3))  # refused


@gives(3, 3, 4, 0)
def test_atomic_in_a_list_happens_once(X, Y):
    old = [T.atomic_add(X[0], 1, return_prev=True)]
    Y[0] = old[0]
    Y[1] = old[0]
    Y[2] = X[0]


def twice(Y, value):
    Y[0] = value
    Y[1] = value


@refused
def test_atomic_that_a_helper_uses_twice(X, Y):
    twice(Y, T.atomic_add(X[0], 1, return_prev=True))  # refused


@refused
def test_variable_assigned_since_a_list_took_it(X, Y):
    a, b = T.alloc_var("int32", 1), T.alloc_var("int32", 2)
    old = [a, b]
    a = old[1]
    b = old[0]  # refused


@gives(1, 2, 3, 4)
def test_variables_in_a_list_are_references(X, Y):
    a = T.alloc_var("int32")
    for k in range(4):
        held = [a]
        held[0][0] += 1
        Y[k] = held[0]
        a = a + 0


def test_a_row_is_read_before_its_threads_change_it(on, rng):
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            S, t = T.alloc_shared(64, "int32"), T.get_thread_binding()
            T.copy(X, S)
            neighbours = [S[(t + step) % 64] for step in (1, 33)]
            T.fill(S, 1)
            Y[t] = neighbours[0] - neighbours[1] + S[63 - t]

    x = rng.integers(-50, 50, 64, np.int32)
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), np.roll(x, -1) - np.roll(x, -33) + 1)


def test_a_load_written_above_the_launch_comes_before_the_kernels_stores(on):
    @T.prim_func
    def main(X: T.Tensor((1,), "int32"), Y: T.Tensor((1,), "int32")):
        old = [X[0]]
        with T.Kernel(1, threads=1):
            X[0] = 9
            Y[0] = old[0]

    assert on.run(on.compile(main, out_idx=1), np.int32([3]))[0] == 3
