"""Python's lookups, comparisons and builtins on run-time values."""

import collections
import dataclasses
import functools

import numpy as np
import tilelang.language as T
from numpy.testing import assert_array_equal
from python_meaning import gives, refused


@dataclasses.dataclass(slots=True)
class Point:
    x: object
    y: object = 0


def looked_up(key):
    return {0: 5, 1: 7}.get(key, 1)  # refused


def weight_of(index):
    return 2 if index == 0 else 1  # refused


@refused
def test_dict_get(X, Y):
    for k in range(4):
        Y[k] = {0: 5}.get(k, 1)  # refused


@refused
def test_dict_item(X, Y):
    table = collections.defaultdict(int)
    Y[0] = table[X[0] + 1]  # refused


@refused
def test_dict_item_assigned(X, Y):
    table = {3: 0}
    table[X[0]] = 1  # refused


@refused
def test_dict_get_in_a_helper(X, Y):
    Y[0] = looked_up(X[0])  # refused


@refused
def test_set_of_values(X, Y):
    Y[0] = len({X[0], X[1]})  # refused


@refused
def test_position_in_a_list(X, Y):
    Y[0] = [3, 4].count(X[0])  # refused


@refused
def test_equality_in_a_helper(X, Y):
    for k in range(4):
        Y[k] = weight_of(k)  # refused


@refused
def test_equality_in_a_comprehension(X, Y):
    Y[0] = sum(weight for key, weight in [(3, 1), (4, 2)] if key == X[0])  # refused


@refused
def test_equality_of_records(X, Y):
    Y[0] = Point(X[0]) == Point(3)  # refused


@gives(0b010101, 0b100010, 0b000110, 0b101010)
def test_comparisons_of_tuples(X, Y):
    for k in range(4):
        pair = (k, X[k])
        tests = [pair == (0, 3), pair != (0, 3), 4 in [k + 4, X[k]], pair in [(3, -5), (9, 9)], pair < (1, -1)]
        Y[k] = sum(T.int32(test) << bit for bit, test in enumerate([*tests, k in {1: 0, 3: 0}]))


@gives(4, -5, 0b0110, 7)
def test_builtins_on_run_time_values(X, Y):
    @functools.cache
    def doubled(x):
        return x * 2

    Y[0], Y[1] = max(X[0], 1, X[2]), min(X[k] for k in range(4))
    Y[2] = T.int32(all(X[k] > 0 for k in range(4))) + 2 * any([X[1] == 0, X[2] == 4]) + 4 * bool(X[3])
    Y[3] = doubled(X[0]) + max([], default=1)


@gives(3, 7, -1, 0)
def test_and_and_or_give_an_operand(X, Y):
    Y[0], Y[1], Y[2], Y[3] = X[0] or 7, (X[0] - 3) or 7, X[0] and X[1], X[1] > 0 and X[2]


@gives(4, 0, 0, 0)
def test_table_of_symbols(X, Y):
    for i, j in T.grid(1, 1):
        Y[0] = {i: 3, j: 4}[j]


def test_builtin_max_treats_nan_as_python_does(on):
    @T.prim_func
    def main(X: T.Tensor((2,), "float32"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=1):
            Y[0], Y[1], Y[2], Y[3] = max(X[0], 0.0), max(0.0, X[0]), min(X[1], 0.0), min(X[1], X[0])

    assert_array_equal(on.run(on.compile(main, out_idx=1), np.float32([np.nan, 2])), [np.nan, 0, 0, 2])
