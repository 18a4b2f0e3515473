"""Lists, dicts, instances and iterators that a run-time loop or branch changes."""

import collections
import dataclasses
import itertools
import random
import types

import numpy as np
import tilelang.language as T
import torch
from python_meaning import gives, refused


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


@refused
def test_sum_in_a_list(X, Y):
    acc = [0, 0]
    for k in range(4):
        acc[0] += X[k]  # refused
        Y[k] = acc[0]


@refused
def test_sum_in_a_list_of_variables(X, Y):
    acc = [T.alloc_var("int32") for _ in range(2)]
    for k in range(4):
        acc[0] += X[k]
    Y[0] = acc[0]  # refused


@refused
def test_sum_in_a_nested_list_under_another_name(X, Y):
    acc = [[0], [0]]
    for k in range(4):
        row = acc[1]
        row[0] = row[0] + X[k]  # refused
        Y[k] = acc[1][0]


@refused
def test_sum_in_a_dict(X, Y):
    state = {"total": 0}
    for k in range(4):
        state["total"] += X[k]  # refused
        Y[k] = state["total"]


@refused
def test_sum_in_an_attribute(X, Y):
    state = types.SimpleNamespace(total=0)
    for k in range(4):
        state.total += X[k]  # refused
        Y[k] = state.total


@refused
def test_counter_in_an_array(X, Y):
    count = np.zeros(1, np.int32)
    for k in range(4):
        count[0] += 1  # refused
        Y[k] = count[0]


@refused
def test_list_that_grows_in_a_loop(X, Y):
    terms = []
    for k in range(4):
        terms.append(X[k])  # refused
        Y[k] = sum(terms)


@refused
def test_list_that_grew_in_a_loop(X, Y):
    terms = []
    for _ in range(4):
        terms += [1]
    Y[0] = len(terms)  # refused


@refused
def test_list_that_grew_in_a_branch(X, Y):
    terms = [X[0]]
    if X[1] > 0:
        terms.append(X[1])
    Y[0] = sum(terms)  # refused


@refused
def test_item_set_in_the_other_side(X, Y):
    scale = [1]
    if X[1] > 0:
        scale[0] = 2
    else:
        Y[0] = scale[0]  # refused


@refused
def test_key_added_in_a_branch(X, Y):
    options = {}
    if X[1] > 0:
        options["scale"] = 2
    Y[0] = options.get("scale", 1)  # refused


@refused
def test_member_added_in_a_branch(X, Y):
    seen = set()
    if X[1] > 0:
        seen.add(1)
    Y[0] = 1 in seen  # refused


@refused
def test_queue_rotated_in_a_loop(X, Y):
    slots = collections.deque([0, 1])
    for k in range(4):
        Y[k] = slots[0]
        slots.rotate()  # refused


@refused
def test_attribute_that_a_method_advances(X, Y):
    ring = Ring()
    for k in range(4):
        Y[k] = ring.stage
        ring.advance()  # refused


@refused
def test_list_that_a_method_fills(X, Y):
    ring = Ring()
    if X[1] > 0:
        ring.push(X[0])
    Y[0] = ring.total()  # refused


@refused
def test_slot_set_by_a_macro(X, Y):
    @T.macro
    def move(point, x):
        if x > 0:
            point.x = 1

    point = Point(0)
    move(point, X[1])
    Y[0] = point.x  # refused


@refused
def test_iterator_consumed_in_a_loop(X, Y):
    weights = iter([1, 2, 3, 4])
    for k in range(4):
        Y[k] = next(weights)  # refused


@refused
def test_generator_consumed_in_a_loop(X, Y):
    weights = (weight for weight in [1, 2, 3, 4])
    for k in range(4):
        Y[k] = next(weights)  # refused


@refused
def test_cycle_consumed_in_a_branch(X, Y):
    weights = itertools.cycle([1, 2])
    if X[1] > 0:
        Y[0] = next(weights)
    Y[1] = next(weights)  # refused


def noise():
    return random.randrange(100)


def numpy_noise():
    return int(np.random.randint(100))


@refused
def test_random_number_in_a_loop(X, Y):
    for k in range(4):
        Y[k] = random.random() * 100  # refused


@refused
def test_random_number_from_a_helper(X, Y):
    for k in range(4):
        Y[k] = noise()  # refused


@refused
def test_numpys_random_number_in_a_loop(X, Y):
    for k in range(4):
        Y[k] = np.random.randint(100)  # refused


@refused
def test_numpys_random_number_from_a_helper(X, Y):
    for k in range(4):
        Y[k] = numpy_noise()  # refused


@refused
def test_numpys_generator_in_a_loop(X, Y):
    generator = np.random.default_rng(0)
    for k in range(4):
        Y[k] = int(generator.integers(100))  # refused


def torch_noise():
    return int(torch.randint(100, ()))


@refused
def test_torchs_random_number_in_a_loop(X, Y):
    for k in range(4):
        Y[k] = int(torch.rand(()) * 100)  # refused


@refused
def test_torchs_random_number_from_a_helper(X, Y):
    for k in range(4):
        Y[k] = torch_noise()  # refused


@refused
def test_torchs_generator_in_a_loop(X, Y):
    generator = torch.Generator()
    for k in range(4):
        Y[k] = int(torch.randint(100, (), generator=generator))  # refused


@gives(9, 9, 9, 9)
def test_torch_in_a_loop_that_draws_nothing(X, Y):
    drawn = int(torch.randint(1, 2, ()))
    for k in range(4):
        Y[k] = drawn + torch.iinfo(torch.int8).bits


@gives(5, 5, 5, 5)
def test_random_numbers_drawn_before_the_loop(X, Y):
    first, second = random.randint(2, 2), int(np.random.randint(3, 4))
    for k in range(4):
        Y[k] = first + second


@refused
def test_counter_with_a_default(X, Y):
    counts = collections.Counter()
    for k in range(4):
        counts["trips"] += 1  # refused
        Y[k] = counts["trips"]


@refused
def test_attribute_added_in_a_branch(X, Y):
    options = types.SimpleNamespace()
    if X[1] > 0:
        options.scale = 2
    Y[0] = getattr(options, "scale", 1)  # refused


@refused
def test_attribute_of_a_class(X, Y):
    class Tickets:
        issued = 0

        @classmethod
        def take(cls):
            cls.issued += 1
            return cls.issued

    for k in range(4):
        Y[k] = Tickets.take()  # refused


@refused
def test_previous_value_that_a_method_keeps(X, Y):
    class Delay:
        last = None

        def step(self, x):
            result, self.last = 0 if self.last is None else self.last, x
            return result

    delay = Delay()
    for k in range(4):
        Y[k] = delay.step(X[k])  # refused


@gives(7, -1, 9, -9)
def test_objects_that_each_iteration_fills_anew(X, Y):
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
def test_attribute_that_a_setter_fills_anew(X, Y):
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
def test_registry_that_a_helper_fills(X, Y):
    ring = Ring()
    for k in range(4):
        if X[k] > 0:
            Y[k] = ring.number_of("load")
        Y[k] = ring.number_of("store")
