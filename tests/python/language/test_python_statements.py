"""`match`, `try` and the `else` of a loop in a kernel."""

import dataclasses

import tilelang.language as T
from python_meaning import gives, refused


@dataclasses.dataclass(slots=True)
class Point:
    x: object
    y: object = 0


@gives(10, 21, 8, 30)
def test_match_on_run_time_values(X, Y):
    for k in range(4):
        match k, X[k] > 0:
            case 0, True:
                Y[k] = 10
            case (1 | 5, _) | (7, False):
                Y[k] = 21
            case index, _ if X[index] > 0:
                Y[k] = X[index] * 2
            case _:
                Y[k] = 30


@gives(1, 5, 7, 2)
def test_match_on_python_values(X, Y):
    for k, subject in enumerate(["relu", Point(2, 3), {"bias": 7, "other": 0}, None]):
        match subject:
            case "relu" | "gelu":
                result = 1
            case Point(x=2, y=y):
                result = y + 2
            case {"bias": int() as bias, **rest} if len(rest) == 1:
                result = bias
            case None:
                result = 2
        Y[k] = result


@refused
def test_number_set_by_a_run_time_match(X, Y):
    match X[0]:
        case 3:
            scale = 1
        case _:
            scale = 2
    Y[0] = scale  # refused


@gives(5, 1, 2, 3)
def test_try_on_python_values(X, Y):
    try:
        scale = {}["scale"]
    except (KeyError, IndexError) as error:
        scale = len(error.args[0])
    else:
        scale = 0
    finally:
        Y[1] = 1
    try:
        Y[0], Y[2] = scale, 2
    except ValueError:
        Y[0] = -1
    else:
        Y[3] = 3


@refused
def test_handler_that_would_hide_a_run_time_index(X, Y):
    try:
        Y[0] = [1, 2][X[0]]  # refused
    except (IndexError, TypeError):
        Y[0] = 0


@refused
def test_exception_under_a_run_time_condition(X, Y):
    try:
        if X[0] < 0:
            raise ValueError  # refused
    except ValueError:
        Y[0] = 1


@refused
def test_jump_past_finally(X, Y):
    for k in range(4):
        try:
            if X[k] < 0:
                continue  # refused
        finally:
            Y[k] = 1


@gives(0, 1, 1, 5)
def test_else_of_loops(X, Y):
    for at, limit in enumerate([0, -9]):
        for k in range(4):
            if X[k] < limit:
                break
        else:
            Y[at] = 1
    for _ in [1, 2]:
        pass
    else:
        Y[2] = 1
    count = T.alloc_var("int32")
    while (next_count := count + 1) < 5:
        count = next_count
    else:
        Y[3] = count + 1
