"""Names that a run-time loop or branch changes."""

import pytest
import tilelang.language as T
from python_meaning import gives, program, refused
from tilelang.errors import CompileError

stage = 0


def advance_stage():
    global stage
    stage += 1


@refused
def test_sum_in_a_name(X, Y):
    total = 0
    for k in range(4):
        total += X[k]  # refused
        Y[k] = total


@refused
def test_counter_read_before_it_changes(X, Y):
    at = 0
    for k in T.Pipelined(4):
        Y[at] = X[k]
        at = at + 1  # refused


@refused
def test_counter_read_after_its_loop(X, Y):
    count = 0
    for _ in range(4):
        count += 1
    Y[0] = count  # refused


@refused
def test_previous_element(X, Y):
    previous = 0
    for k in range(4):
        Y[k] = previous
        previous = X[k]  # refused


@refused
def test_flag_of_the_first_iteration(X, Y):
    is_first = True
    for k in T.unroll(4):
        if is_first:
            Y[k] = 1
        is_first = False  # refused


@refused
def test_maximum_read_only_by_its_condition(X, Y):
    best = X[0]
    for k in range(4):
        if X[k] > best:
            best = X[k]  # refused
            Y[0] = k


@refused
def test_value_filled_forward(X, Y):
    last = X[0]
    for k in range(4):
        if k % 2 == 1:
            Y[k] = last
        else:
            last = X[k]  # refused
            Y[k] = last


@refused
def test_value_of_the_first_iterations_used_by_the_last(X, Y):
    last = X[0]
    for k in range(4):
        if k > 1:
            Y[k] = last
        else:
            last = X[k]  # refused


@gives(3, 3, 4, -5)
def test_name_reused_once_its_old_value_is_done_with(X, Y):
    anchor = X[0]
    for k in range(4):
        if k < 2:
            Y[k] = anchor
        else:
            anchor = X[k]
            Y[k] = anchor


@gives(6, -2, 8, -10)
def test_name_of_a_buffer_reused_for_a_scalar(X, Y):
    for k in range(4):
        Y[k] = X[k]
        if k < 4:
            X = Y[k] * 2
            Y[k] = X


@refused
def test_buffers_swapped_in_a_loop(X, Y):
    for _ in range(2):
        Y[0] = X[0] + 1
        X, Y = Y, X  # refused


@refused
def test_state_left_by_continue(X, Y):
    weight = 1
    for k in range(4):
        Y[k] = weight
        weight = 2  # refused
        if X[k] < 0:
            continue
        weight = 1


@refused
def test_flag_set_before_break(X, Y):
    found = False
    for k in range(4):
        if X[k] < 0:
            found = True
            break
    Y[0] = found  # refused


@refused
def test_flag_set_in_a_loop_that_may_not_run(X, Y):
    ran = 0
    for _ in range(X[1]):
        ran = 1
    Y[0] = ran  # refused


@refused
def test_number_set_in_a_branch(X, Y):
    sign = 1
    if X[0] < 0:
        sign = -1
    Y[0] = sign  # refused


@refused
def test_tuples_set_in_both_sides(X, Y):
    if X[0] < 0:
        step = (0, 1)
    else:
        step = (1, 0)
    Y[0] = step[0]  # refused


@refused
def test_string_set_in_a_branch(X, Y):
    mode = "copy"
    if X[0] < 0:
        mode = "negate"
    Y[0] = X[0] if mode == "copy" else -X[0]  # refused


@refused
def test_function_defined_in_a_branch(X, Y):
    scale = abs
    if X[0] < 0:

        def scale(x):
            return x * 2

    Y[0] = scale(X[1])  # refused


@refused
def test_number_that_an_inner_function_reads(X, Y):
    sign = 1

    def signed(x):
        return x * sign

    if X[0] < 0:
        sign = -1
    Y[0] = signed(X[0])  # refused


@refused
def test_sum_of_an_inner_function(X, Y):
    total = 0

    def add(x):
        nonlocal total
        total += x

    for k in range(4):
        add(X[k])  # refused
        Y[k] = total


@refused
def test_global_that_a_helper_advances(X, Y):
    for k in range(4):
        Y[k] = stage
        advance_stage()  # refused


@gives(2, 1, 2, 1)
def test_the_other_side_starts_from_the_old_value(X, Y):
    for k in range(4):
        weight = 1
        if X[k] > 0:
            weight = 2
            Y[k] = weight
        else:
            Y[k] = weight


@gives(8, 7, 5, 2)
def test_names_that_every_path_agrees_on(X, Y):
    depth, ran, calls, once = 0, 0, 0, 1
    for _ in range(4):
        depth += 1
        Y[0] += depth * 2
        depth -= 1
        ran = 7
        calls += 2
    if X[0] > 0:
        size, only_here = 2, 3
    else:
        size = 2
    for _ in range(1):
        once += 1
    Y[1], Y[2], Y[3] = ran + depth, size + only_here, once


@gives(3, 2, 6, 1)
def test_sum_in_an_unrolled_loop(X, Y):
    total = 0
    for k in list(range(4)):
        total += X[k]
        Y[k] = total


def test_the_error_spells_out_the_fix():
    def running(X, Y):
        total = 0
        for k in range(4):
            total += X[k]
            Y[k] = total

    with pytest.raises(CompileError, match=r"(?s)`total` changes in a run-time loop.*`total = T.alloc_var\(dtype"):
        program(running)
