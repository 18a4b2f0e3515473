"""Run-time blocks in undecorated functions, and what may iterate a run-time loop."""

import contextlib
import runpy

import pytest
import tilelang.language as T
from python_meaning import gives, program, refused
from tilelang.errors import CompileError


def running_sum(X, Y):
    total = 0
    for k in T.serial(4):  # refused
        total += X[k]
        Y[k] = total


def signed(X, Y):
    sign = 1
    with T.If(X[0] < 0), T.Then():
        sign = -1
    Y[0] = sign  # refused


def first_only(X, Y):
    for k in T.serial(4):
        Y[k] = 1
        break


@refused
def test_sum_in_an_undecorated_loop(X, Y):
    running_sum(X, Y)


@refused
def test_number_set_in_an_undecorated_branch(X, Y):
    signed(X, Y)


@refused
def test_undecorated_loop_left_early(X, Y):
    if X[0] > 0:
        first_only(X, Y)  # refused


@refused
def test_run_time_loop_under_zip(X, Y):
    for k, weight in zip(T.serial(4), [1, 2, 3, 4], strict=False):  # refused
        Y[k] = weight


@gives(7, -1, 9, -9)
def test_plain_loops_that_reuse_names(X, Y):
    for k in T.serial(4):
        x = X[k] * 2
        Y[k] = x
    with T.serial(4) as k:
        x = Y[k] + 1
        Y[k] = x


def doubled(X):
    for k in T.serial(4):
        yield k, X[k] * 2


def last_of(values):
    total = 0
    for k, value in values:  # refused
        total += value
        last = k, total
    return last


CONSUMERS = [
    "sum(1 for _ in T.serial(4))",
    "sum(X[k] for k in T.serial(X[0]))",
    "sum(X[k] * j for j in range(2) for k in T.unroll(4))",
    "len([k for k in T.serial(4)])",
    "len([j for k in T.Parallel(4) for j in range(2) if j])",
    "len([k for j in range(2) for k in T.serial(4)])",
    "len({1 for k in T.serial(4)})",
    "len({1: k for k in T.serial(4)})",
    "len([*T.serial(4)])",
    "len(list(T.grid(2, 2)))",
    "any(X[k] > 3 for k in T.serial(4))",
    "max(X[k] for k in T.serial(4))",
    "next(k for k in T.serial(4))",
    "len(list(doubled(X)))",
    "len([pair for pair in doubled(X)])",
]


@pytest.mark.parametrize("name", ["macro", "test_plain"])
@pytest.mark.parametrize("expression", CONSUMERS)
def test_only_a_for_statement_iterates_a_run_time_loop(expression, name, tmp_path):
    path = tmp_path / "consumer.py"
    path.write_text(f"def {name}(X, Y):\n    Y[0] = {expression}\n")
    body = runpy.run_path(str(path), {"T": T, "doubled": doubled})[name]
    with pytest.raises(CompileError) as refusal:
        program(body)
    if name == "macro":
        assert (refusal.value.file, refusal.value.line) == (str(path), 2)
        assert "would see one iteration" in str(refusal.value) and "range(...)" in refusal.value.hint


@refused
def test_generator_of_a_run_time_loop_under_enumerate(X, Y):
    for position, (k, _) in enumerate(doubled(X)):  # refused
        Y[k] = position


@refused
def test_sum_of_a_generator_in_an_undecorated_loop(X, Y):
    last_of(doubled(X))


@gives(7, -1, 9, -9)
def test_generators_that_a_for_statement_iterates(X, Y):
    def passed_on():
        yield from doubled(X)

    for k, value in passed_on():
        Y[k] = value
    for k in (3 - j for j in T.serial(4)):
        Y[k] += 1


@gives(7, -1, 9, -9)
def test_plain_loops_around_comprehensions(X, Y):
    for k, value in doubled(X):
        Y[k] = value
    for k in T.serial(4):
        [T.atomic_add(Y[k], step) for step in (-1, 2)]


@gives(3, -1, 4, -5)
def test_loop_in_a_context_manager(X, Y):
    @contextlib.contextmanager
    def each_index():
        yield from T.serial(4)

    with each_index() as k:
        Y[k] = X[k]


@gives(1, 4, 0, 0)
def test_comprehension_over_a_range_is_unrolled(X, Y):
    Y[0], Y[1] = sum(X[k] for k in range(4)), sum(1 for _ in range(4))
