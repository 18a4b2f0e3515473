"""Python's values under run-time control flow: a kernel has Python's meaning, or is refused at the marked line."""

import collections
import dataclasses
import functools
import itertools
import linecache
import types

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from tilelang.errors import CompileError

REFUSED, RIGHT = [], []
X_VALUES = [3, -1, 4, -5]
stage = 0


def refused(body):
    REFUSED.append(pytest.param(body, id=body.__name__))


def gives(*values):
    return lambda body: RIGHT.append(pytest.param(body, values, id=body.__name__))


def program(body):
    """`body(X, Y)` in one thread. X holds X_VALUES, and Y four zeros."""
    macro = body if body.__name__.startswith("plain") else T.macro(body)

    @T.prim_func
    def main(X: T.Tensor((4,), "int32"), Y: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=1):
            macro(X, Y)

    return main


class Ring:
    def __init__(self):
        self.stage, self.terms, self.names, self.table = 0, [], [], None

    def advance(self):
        self.stage = (self.stage + 1) % 2

    def push(self, term):
        self.terms.append(term)

    def total(self):
        return sum(self.terms)

    def number_of(self, name):
        if self.table is None:
            self.table = {}
        if name not in self.table:
            self.table[name] = len(self.names)
            self.names.append(name)
        return self.table[name]


@dataclasses.dataclass(slots=True)
class Point:
    x: object
    y: object = 0


def advance_stage():
    global stage
    stage += 1


# ---- Names ----


@refused
def sum_in_a_name(X, Y):
    total = 0
    for k in range(4):
        total += X[k]  # refused
        Y[k] = total


@refused
def counter_read_before_it_changes(X, Y):
    at = 0
    for k in T.Pipelined(4):
        Y[at] = X[k]
        at = at + 1  # refused


@refused
def counter_read_after_its_loop(X, Y):
    count = 0
    for _ in range(4):
        count += 1
    Y[0] = count  # refused


@refused
def previous_element(X, Y):
    previous = 0
    for k in range(4):
        Y[k] = previous
        previous = X[k]  # refused


@refused
def flag_of_the_first_iteration(X, Y):
    is_first = True
    for k in T.unroll(4):
        if is_first:
            Y[k] = 1
        is_first = False  # refused


@refused
def maximum_read_only_by_its_condition(X, Y):
    best = X[0]
    for k in range(4):
        if X[k] > best:
            best = X[k]  # refused
            Y[0] = k


@refused
def value_filled_forward(X, Y):
    last = X[0]
    for k in range(4):
        if k % 2 == 1:
            Y[k] = last
        else:
            last = X[k]  # refused
            Y[k] = last


@refused
def value_of_the_first_iterations_used_by_the_last(X, Y):
    last = X[0]
    for k in range(4):
        if k > 1:
            Y[k] = last
        else:
            last = X[k]  # refused


@gives(3, 3, 4, -5)
def name_reused_once_its_old_value_is_done_with(X, Y):
    anchor = X[0]
    for k in range(4):
        if k < 2:
            Y[k] = anchor
        else:
            anchor = X[k]
            Y[k] = anchor


@gives(6, -2, 8, -10)
def name_of_a_buffer_reused_for_a_scalar(X, Y):
    for k in range(4):
        Y[k] = X[k]
        if k < 4:
            X = Y[k] * 2
            Y[k] = X


@refused
def buffers_swapped_in_a_loop(X, Y):
    for _ in range(2):
        Y[0] = X[0] + 1
        X, Y = Y, X  # refused


@refused
def state_left_by_continue(X, Y):
    weight = 1
    for k in range(4):
        Y[k] = weight
        weight = 2  # refused
        if X[k] < 0:
            continue
        weight = 1


@refused
def flag_set_before_break(X, Y):
    found = False
    for k in range(4):
        if X[k] < 0:
            found = True
            break
    Y[0] = found  # refused


@refused
def flag_set_in_a_loop_that_may_not_run(X, Y):
    ran = 0
    for _ in range(X[1]):
        ran = 1
    Y[0] = ran  # refused


@refused
def number_set_in_a_branch(X, Y):
    sign = 1
    if X[0] < 0:
        sign = -1
    Y[0] = sign  # refused


@refused
def tuples_set_in_both_sides(X, Y):
    if X[0] < 0:
        step = (0, 1)
    else:
        step = (1, 0)
    Y[0] = step[0]  # refused


@refused
def string_set_in_a_branch(X, Y):
    mode = "copy"
    if X[0] < 0:
        mode = "negate"
    Y[0] = X[0] if mode == "copy" else -X[0]  # refused


@refused
def function_defined_in_a_branch(X, Y):
    scale = abs
    if X[0] < 0:

        def scale(x):
            return x * 2

    Y[0] = scale(X[1])  # refused


@refused
def number_that_an_inner_function_reads(X, Y):
    sign = 1

    def signed(x):
        return x * sign

    if X[0] < 0:
        sign = -1
    Y[0] = signed(X[0])  # refused


@refused
def sum_of_an_inner_function(X, Y):
    total = 0

    def add(x):
        nonlocal total
        total += x

    for k in range(4):
        add(X[k])  # refused
        Y[k] = total


@refused
def global_that_a_helper_advances(X, Y):
    for k in range(4):
        Y[k] = stage
        advance_stage()  # refused


@gives(2, 1, 2, 1)
def the_other_side_starts_from_the_old_value(X, Y):
    for k in range(4):
        weight = 1
        if X[k] > 0:
            weight = 2
            Y[k] = weight
        else:
            Y[k] = weight


@gives(8, 7, 5, 2)
def names_that_every_path_agrees_on(X, Y):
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
def sum_in_an_unrolled_loop(X, Y):
    total = 0
    for k in list(range(4)):
        total += X[k]
        Y[k] = total


# ---- Objects ----


@refused
def sum_in_a_list(X, Y):
    acc = [0, 0]
    for k in range(4):
        acc[0] += X[k]  # refused
        Y[k] = acc[0]


@refused
def sum_in_a_list_of_variables(X, Y):
    acc = [T.alloc_var("int32") for _ in range(2)]
    for k in range(4):
        acc[0] += X[k]
    Y[0] = acc[0]  # refused


@refused
def sum_in_a_nested_list_under_another_name(X, Y):
    acc = [[0], [0]]
    for k in range(4):
        row = acc[1]
        row[0] = row[0] + X[k]  # refused
        Y[k] = acc[1][0]


@refused
def sum_in_a_dict(X, Y):
    state = {"total": 0}
    for k in range(4):
        state["total"] += X[k]  # refused
        Y[k] = state["total"]


@refused
def sum_in_an_attribute(X, Y):
    state = types.SimpleNamespace(total=0)
    for k in range(4):
        state.total += X[k]  # refused
        Y[k] = state.total


@refused
def counter_in_an_array(X, Y):
    count = np.zeros(1, np.int32)
    for k in range(4):
        count[0] += 1  # refused
        Y[k] = count[0]


@refused
def list_that_grows_in_a_loop(X, Y):
    terms = []
    for k in range(4):
        terms.append(X[k])  # refused
        Y[k] = sum(terms)


@refused
def list_that_grew_in_a_loop(X, Y):
    terms = []
    for _ in range(4):
        terms += [1]
    Y[0] = len(terms)  # refused


@refused
def list_that_grew_in_a_branch(X, Y):
    terms = [X[0]]
    if X[1] > 0:
        terms.append(X[1])
    Y[0] = sum(terms)  # refused


@refused
def item_set_in_the_other_side(X, Y):
    scale = [1]
    if X[1] > 0:
        scale[0] = 2
    else:
        Y[0] = scale[0]  # refused


@refused
def key_added_in_a_branch(X, Y):
    options = {}
    if X[1] > 0:
        options["scale"] = 2
    Y[0] = options.get("scale", 1)  # refused


@refused
def member_added_in_a_branch(X, Y):
    seen = set()
    if X[1] > 0:
        seen.add(1)
    Y[0] = 1 in seen  # refused


@refused
def queue_rotated_in_a_loop(X, Y):
    slots = collections.deque([0, 1])
    for k in range(4):
        Y[k] = slots[0]
        slots.rotate()  # refused


@refused
def attribute_that_a_method_advances(X, Y):
    ring = Ring()
    for k in range(4):
        Y[k] = ring.stage
        ring.advance()  # refused


@refused
def list_that_a_method_fills(X, Y):
    ring = Ring()
    if X[1] > 0:
        ring.push(X[0])
    Y[0] = ring.total()  # refused


@refused
def slot_set_by_a_macro(X, Y):
    @T.macro
    def move(point, x):
        if x > 0:
            point.x = 1

    point = Point(0)
    move(point, X[1])
    Y[0] = point.x  # refused


@refused
def iterator_consumed_in_a_loop(X, Y):
    weights = iter([1, 2, 3, 4])
    for k in range(4):
        Y[k] = next(weights)  # refused


@refused
def generator_consumed_in_a_loop(X, Y):
    weights = (weight for weight in [1, 2, 3, 4])
    for k in range(4):
        Y[k] = next(weights)  # refused


@refused
def cycle_consumed_in_a_branch(X, Y):
    weights = itertools.cycle([1, 2])
    if X[1] > 0:
        Y[0] = next(weights)
    Y[1] = next(weights)  # refused


@refused
def counter_with_a_default(X, Y):
    counts = collections.Counter()
    for k in range(4):
        counts["trips"] += 1  # refused
        Y[k] = counts["trips"]


@refused
def attribute_added_in_a_branch(X, Y):
    options = types.SimpleNamespace()
    if X[1] > 0:
        options.scale = 2
    Y[0] = getattr(options, "scale", 1)  # refused


@refused
def attribute_of_a_class(X, Y):
    class Tickets:
        issued = 0

        @classmethod
        def take(cls):
            cls.issued += 1
            return cls.issued

    for k in range(4):
        Y[k] = Tickets.take()  # refused


@refused
def previous_value_that_a_method_keeps(X, Y):
    class Delay:
        last = None

        def step(self, x):
            result, self.last = 0 if self.last is None else self.last, x
            return result

    delay = Delay()
    for k in range(4):
        Y[k] = delay.step(X[k])  # refused


@gives(7, -1, 9, -9)
def objects_that_each_iteration_fills_anew(X, Y):
    @T.macro
    def double(state, x):
        state["x"] = x * 2

    state, point, log = {"x": None, "bias": 1}, Point(0), []
    for k in range(4):
        bias = state["bias"]
        double(state, X[k])
        point.x = state["x"]
        terms, weights = [], iter([1, 1])
        for term in (point.x, bias):
            terms.append(term * next(weights))
        Y[k] = sum(terms)
        log.append(k)


@gives(6, -2, 8, -10)
def attribute_that_a_setter_fills_anew(X, Y):
    class Cursor:
        def __init__(self):
            self.value, self.scale = 0, 2

        def move_to(self, value):
            self.value = value * self.scale

    cursor = Cursor()
    for k in range(4):
        cursor.move_to(X[k])
        Y[k] = cursor.value


@gives(1, 1, 1, 1)
def registry_that_a_helper_fills(X, Y):
    ring = Ring()
    for k in range(4):
        if X[k] > 0:
            Y[k] = ring.number_of("load")
        Y[k] = ring.number_of("store")


# ---- Lookups and comparisons ----


def looked_up(key):
    return {0: 5, 1: 7}.get(key, 1)  # refused


def weight_of(index):
    return 2 if index == 0 else 1  # refused


@refused
def dict_get(X, Y):
    for k in range(4):
        Y[k] = {0: 5}.get(k, 1)  # refused


@refused
def dict_item(X, Y):
    table = collections.defaultdict(int)
    Y[0] = table[X[0] + 1]  # refused


@refused
def dict_item_assigned(X, Y):
    table = {3: 0}
    table[X[0]] = 1  # refused


@refused
def dict_get_in_a_helper(X, Y):
    Y[0] = looked_up(X[0])  # refused


@refused
def set_of_values(X, Y):
    Y[0] = len({X[0], X[1]})  # refused


@refused
def position_in_a_list(X, Y):
    Y[0] = [3, 4].count(X[0])  # refused


@refused
def equality_in_a_helper(X, Y):
    for k in range(4):
        Y[k] = weight_of(k)  # refused


@refused
def equality_in_a_comprehension(X, Y):
    Y[0] = sum(weight for key, weight in [(3, 1), (4, 2)] if key == X[0])  # refused


@refused
def equality_of_records(X, Y):
    Y[0] = Point(X[0]) == Point(3)  # refused


@gives(0b010101, 0b100010, 0b000110, 0b101010)
def comparisons_of_tuples(X, Y):
    for k in range(4):
        pair = (k, X[k])
        tests = [pair == (0, 3), pair != (0, 3), 4 in [k + 4, X[k]], pair in [(3, -5), (9, 9)], pair < (1, -1)]
        Y[k] = sum(T.int32(test) << bit for bit, test in enumerate([*tests, k in {1: 0, 3: 0}]))


@gives(4, -5, 0b0110, 7)
def builtins_on_run_time_values(X, Y):
    @functools.cache
    def doubled(x):
        return x * 2

    Y[0], Y[1] = max(X[0], 1, X[2]), min(X[k] for k in range(4))
    Y[2] = T.int32(all(X[k] > 0 for k in range(4))) + 2 * any([X[1] == 0, X[2] == 4]) + 4 * bool(X[3])
    Y[3] = doubled(X[0]) + max([], default=1)


@gives(3, 7, -1, 0)
def and_and_or_give_an_operand(X, Y):
    Y[0], Y[1], Y[2], Y[3] = X[0] or 7, (X[0] - 3) or 7, X[0] and X[1], X[1] > 0 and X[2]


@gives(4, 0, 0, 0)
def table_of_symbols(X, Y):
    for i, j in T.grid(1, 1):
        Y[0] = {i: 3, j: 4}[j]


# ---- Loads that are used later ----


@gives(2, 4, 0, 0)
def butterfly_through_a_list(X, Y):
    old = [X[0], X[1]]
    X[0] = old[0] + old[1]
    X[1] = old[0] - old[1]
    Y[0], Y[1] = X[0], X[1]


@gives(6, 6, 6, 6)
def loads_in_objects_across_a_loop(X, Y):
    kept = {"first": Point(X[0] * 2)}
    for k in range(4):
        Y[k] = kept["first"].x
        X[0] += 1


@gives(3, 0, 0, 9)
def loads_across_a_tile_operation(X, Y):
    old, places = (X[0],), [Y[X[0]], Y[X[0] : 4]]
    T.clear(X)
    Y[0] = old[0]
    T.fill(places[1], 8)
    T.atomic_add(places[0], 1)


@gives(-1, 3, 0, 0)
def plain_swap(X, Y):
    first = X[0]
    X[0] = X[1]
    X[1] = first
    Y[0], Y[1] = X[0], X[1]


@gives(3, 7, 9, 3)
def operands_are_read_from_left_to_right(X, Y):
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
def effects_that_all_would_skip(X, Y):
    @T.macro
    def visit(k):
        Y[k] = 1
        return X[k] > 0

    Y[3] = all(visit(k) for k in range(3))  # refused


@gives(3, 3, 4, 0)
def atomic_in_a_list_happens_once(X, Y):
    old = [T.atomic_add(X[0], 1, return_prev=True)]
    Y[0] = old[0]
    Y[1] = old[0]
    Y[2] = X[0]


def twice(Y, value):
    Y[0] = value
    Y[1] = value


@refused
def atomic_that_a_helper_uses_twice(X, Y):
    twice(Y, T.atomic_add(X[0], 1, return_prev=True))  # refused


@refused
def variable_assigned_since_a_list_took_it(X, Y):
    a, b = T.alloc_var("int32", 1), T.alloc_var("int32", 2)
    old = [a, b]
    a = old[1]
    b = old[0]  # refused


@gives(1, 2, 3, 4)
def variables_in_a_list_are_references(X, Y):
    a = T.alloc_var("int32")
    for k in range(4):
        held = [a]
        held[0][0] += 1
        Y[k] = held[0]
        a = a + 0


# ---- Run-time blocks in undecorated functions ----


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
def sum_in_an_undecorated_loop(X, Y):
    running_sum(X, Y)


@refused
def number_set_in_an_undecorated_branch(X, Y):
    signed(X, Y)


@refused
def undecorated_loop_left_early(X, Y):
    if X[0] > 0:
        first_only(X, Y)  # refused


@refused
def run_time_loop_under_zip(X, Y):
    for k, weight in zip(T.serial(4), [1, 2, 3, 4], strict=False):  # refused
        Y[k] = weight


@gives(7, -1, 9, -9)
def plain_loops_that_reuse_names(X, Y):
    for k in T.serial(4):
        x = X[k] * 2
        Y[k] = x
    with T.serial(4) as k:
        x = Y[k] + 1
        Y[k] = x


# ---- Other statements ----


@gives(10, 21, 8, 30)
def match_on_run_time_values(X, Y):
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
def match_on_python_values(X, Y):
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
def number_set_by_a_run_time_match(X, Y):
    match X[0]:
        case 3:
            scale = 1
        case _:
            scale = 2
    Y[0] = scale  # refused


@gives(5, 1, 2, 3)
def try_on_python_values(X, Y):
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
def handler_that_would_hide_a_run_time_index(X, Y):
    try:
        Y[0] = [1, 2][X[0]]  # refused
    except (IndexError, TypeError):
        Y[0] = 0


@refused
def exception_under_a_run_time_condition(X, Y):
    try:
        if X[0] < 0:
            raise ValueError  # refused
    except ValueError:
        Y[0] = 1


@refused
def jump_past_finally(X, Y):
    for k in range(4):
        try:
            if X[k] < 0:
                continue  # refused
        finally:
            Y[k] = 1


@gives(0, 1, 1, 5)
def else_of_loops(X, Y):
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


@pytest.mark.parametrize("body", REFUSED)
def test_refused_at_the_line(body):
    with pytest.raises(CompileError) as refusal:
        program(body)
    error = refusal.value
    assert "# refused" in linecache.getline(error.file, error.line) and error.hint, str(error)


@pytest.mark.parametrize(("body", "values"), RIGHT)
def test_has_pythons_meaning(body, values):
    y = np.zeros(4, np.int32)
    tilelang.compile(program(body), target="cpu")(np.int32(X_VALUES), y)
    assert y.tolist() == list(values)


def test_the_error_spells_out_the_fix():
    def running(X, Y):
        total = 0
        for k in range(4):
            total += X[k]
            Y[k] = total

    with pytest.raises(CompileError, match=r"(?s)`total` changes in a run-time loop.*`total = T.alloc_var\(dtype"):
        program(running)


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


def test_builtin_max_treats_nan_as_python_does(on):
    @T.prim_func
    def main(X: T.Tensor((2,), "float32"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=1):
            Y[0], Y[1], Y[2], Y[3] = max(X[0], 0.0), max(0.0, X[0]), min(X[1], 0.0), min(X[1], X[0])

    assert_array_equal(on.run(on.compile(main, out_idx=1), np.float32([np.nan, 2])), [np.nan, 0, 0, 2])


def test_a_load_written_above_the_launch_comes_before_the_kernels_stores(on):
    @T.prim_func
    def main(X: T.Tensor((1,), "int32"), Y: T.Tensor((1,), "int32")):
        old = [X[0]]
        with T.Kernel(1, threads=1):
            X[0] = 9
            Y[0] = old[0]

    assert on.run(on.compile(main, out_idx=1), np.int32([3]))[0] == 3
