"""What Python's statements mean in a kernel. The code that `rewrite` makes calls these methods."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from tilelang import _core
from tilelang.errors import CompileError, KernelTypeError, KernelValueError
from tilelang.language.buffer import Buffer, BufferLoad, BufferRegion, Pointer, Variable
from tilelang.language.expr import (
    IntImm,
    Operators,
    PrimExpr,
    Var,
    apply,
    is_static,
    shared_value,
    to_ir,
    wrap,
)
from tilelang.language.loops import Loop, serial
from tilelang.language.tracer import Scope, Tracer

_MOST_WATCHED = 128


def _expressions_in(collection: Any, depth: int = 3) -> Iterator[PrimExpr]:
    """But for variables, which are meant to be read late."""
    for item in collection.values() if isinstance(collection, dict) else collection:
        if isinstance(item, (list, tuple, dict)) and depth > 1:
            yield from _expressions_in(item, depth - 1)
        elif isinstance(item, PrimExpr) and not isinstance(item, Variable):
            yield item


class Namespace:
    """The names of one call of a traced function or macro."""

    def __init__(self, tracer: Tracer, file: str, references: frozenset[str] | None) -> None:
        """`references` are a macro's by-reference parameters; None for the function itself."""
        self.tracer, self.builder, self.file = tracer, tracer.builder, file
        self.references = references
        self.depth, self.earlier_stores = len(tracer.scopes), len(tracer.stored)
        self.scopes: dict[str, Scope] = {}  # where each name was last bound
        self.mortal: set[str] = set()  # names whose value ends with its scope
        self.numbers: dict[str, float] = {}  # names of Python numbers
        self.overwritten: set[str] = set()  # those that a run-time branch changed
        self.places: dict[str, Variable | BufferRegion] = {}  # names that store when assigned
        self.collections: dict[str, int] = {}  # names of lists and the like, and how many stores they have seen
        self.loops: list[int | None] = []  # for a loop over Python values, the depth of scopes at its start

    def at(self, line: int, column: int, names: tuple[str, ...]) -> None:
        self.tracer.move_to((self.file, line, column), names)

    def __getitem__(self, key: Any) -> Any:
        """The subscript itself, as only this syntax can write slices."""
        return key

    # ---- Names ----

    def _warn(self, problem: str, name: str, advice: str = "use T.alloc_var") -> None:
        self.tracer.warn(f"`{name}` {problem}; {advice}")

    def _warn_if_stale(self, name: str, collection: Any) -> None:
        """Only a name takes a snapshot. An element in a list is loaded wherever it is used."""
        first, self.collections[name] = self.collections[name], len(self.tracer.stored)
        stored = {id(buffer): buffer for buffer in self.tracer.stored[first:]}
        # A long one would be searched at each use, and is more likely a table of numbers.
        for buffer in stored.values() if len(collection) <= _MOST_WATCHED else ():
            if any(buffer.handle.is_read_by(item.ir) for item in _expressions_in(collection)):
                del self.collections[name]
                problem = f"holds loads of {buffer.name}, not their values, and {buffer.name} has been stored to since"
                return self._warn(problem, name, "give each value a name, or keep them in a T.alloc_local")

    def _warn_if_not_carried(self, name: str) -> None:
        scope = self.scopes.get(name)
        if name not in self.places and scope in self.tracer.scopes:
            inner = self.tracer.scopes[self.tracer.scopes.index(scope) + 1 :]
            if any(each.kind == "loop" for each in inner):
                self._warn("is immutable, so this update is not carried round the loop", name)

    def use(self, name: str, value: Any) -> Any:
        if name in self.overwritten and not self.scopes[name].is_open:
            self.overwritten.discard(name)
            self._warn(f"is a Python number, so it is {value} whichever way the run-time branch went", name)
        if name in self.collections:
            self._warn_if_stale(name, value)
        if name in self.mortal and not self.scopes[name].is_open:
            raise CompileError(
                f"{name} is used after the end of the {self.scopes[name].kind} that gave it its value",
                hint=f"to carry a value out, write `{name} = T.alloc_var(dtype)` before that block",
            )
        return value

    def snapshot(self, pattern: Any, value: Any) -> Any:
        """`value` as it is now, whatever is stored later. `pattern` is its name, or a tuple of patterns."""
        if isinstance(pattern, tuple):
            items = (value,) if isinstance(value, PrimExpr) else tuple(value)
            if len(pattern) != len(items) and "*" not in pattern:
                raise KernelValueError(f"the left side has {len(pattern)} names, but is given {len(items)} values")
            names = pattern if len(pattern) == len(items) else ("value",) * len(items)
            return tuple(map(self.snapshot, names, items))
        if not isinstance(value, Operators) or isinstance(value, Var):
            return value
        if isinstance(value, Variable) and value.is_new:
            return value
        if isinstance(value, BufferRegion):
            return BufferRegion(value.buffer, self.builder.fix_indices(value.bounds))
        if isinstance(value, Pointer):
            return Pointer(self.snapshot(pattern, value.target), value.access)
        if not isinstance(value, BufferLoad):
            return wrap(self.builder.let(pattern, value.ir))
        element = BufferLoad.of(value.buffer, self.builder.fix_indices(value.ir))
        result: Any = wrap(self.builder.let(pattern, element.ir))
        result.source = element
        return result

    def bind(self, name: str, value: Any) -> Any:
        place = self.places.get(name)
        is_storage = isinstance(value, Buffer) or (isinstance(value, Variable) and value.is_new)
        if place is not None and not is_storage and self.scopes[name].is_open:
            place.assign(value)
            return place
        return self.bind_index(name, value)

    def rebind(self, name: str, value: Any) -> Any:
        """Binds a name whose old value has been read in this loop."""
        self._warn_if_not_carried(name)
        return self.bind(name, value)

    def bind_index(self, name: str, value: Any) -> Any:
        """Binds `name` afresh, even if it names a variable."""
        value = self.snapshot(name, value)
        if type(value) is IntImm and value.ir.type == "int32":
            value = value.value
        self._record(name, value)
        if isinstance(value, Variable):
            value.is_new = False
            self.places[name] = value
        return value

    def _record(self, name: str, value: Any) -> None:
        scope, before = self.tracer.scopes[-1], self.numbers.pop(name, None)
        self.overwritten.discard(name)
        if isinstance(value, (int, float)):
            self.numbers[name] = value
            if scope.kind == "branch" and self.scopes.get(name, scope) is not scope and before != value:
                self.overwritten.add(name)
        self.scopes[name] = scope
        self.places.pop(name, None)
        self.collections.pop(name, None)
        if isinstance(value, (list, tuple, dict)):
            self.collections[name] = len(self.tracer.stored)
        if isinstance(value, (Operators, Buffer)):
            self.mortal.add(name)
        else:
            self.mortal.discard(name)

    def argument(self, name: str, value: Any) -> Any:
        if self.references is None:
            self._record(name, value)
            return value
        if name not in self.references:
            return self.snapshot((name,) * len(value), value) if type(value) is tuple else self.bind_index(name, value)
        if isinstance(value, BufferLoad):
            value = Variable.of(value.buffer, self.builder.fix_indices(value.ir))
            value.is_new = False
        elif isinstance(value, BufferRegion):
            value = self.snapshot(name, value)
        else:
            raise KernelValueError(
                f"{name} is a T.Ref, so it takes a T.alloc_var, an element or a region, not {value!r}"
            )
        self._record(name, value)
        self.places[name] = value
        return value

    def is_parameter(self, name: str) -> bool:
        return self.references is None and name in self.tracer.undeclared

    def annotate(self, name: str, annotation: Any) -> Any:
        return self.bind_index(name, self.tracer.declare(name, annotation))

    def augment(self, name: str, op: str, old: Any, value: Any) -> Any:
        if not isinstance(old, list):
            self._warn_if_not_carried(name)
        return self.bind(name, getattr(operator, op)(old, value))

    def augment_item(self, container: Any, key: Any, op: str, value: Any) -> None:
        if isinstance(container, (Buffer, Variable)):
            once = [shared_value(k) if isinstance(k, PrimExpr) else k for k in (key if type(key) is tuple else (key,))]
            key = tuple(once)
        container[key] = getattr(operator, op)(container[key], value)

    def evaluate(self, value: Any) -> None:
        if isinstance(value, PrimExpr):
            self.builder.evaluate(value.ir)

    def result(self, value: Any) -> Any:
        if any(scope.kind != "kernel" for scope in self.tracer.scopes[self.depth :]):
            raise CompileError(
                "`return` cannot depend on a run-time condition or stand in a loop",
                hint="put the rest of the function in an `else`, or stop the thread with T.thread_return()",
            )
        if self.references is None:
            return value
        if type(value) is tuple:
            return tuple(map(self.result, value))
        value = BufferLoad.of(value.buffer, value.ir) if isinstance(value, Variable) else value
        # A macro that stores may be called again before its result is used, as in `draw(state) - draw(state)`.
        has_stored = len(self.tracer.stored) != self.earlier_stores and len(self.tracer.scopes) == self.depth
        return (
            self.snapshot("result", value)
            if has_stored and isinstance(value, PrimExpr) and value.ir.type != "void"
            else value
        )

    def check(self, condition: Any, message: Callable[[], Any] | None) -> None:
        condition = self.condition(condition)
        if condition is False:
            raise AssertionError(*([message()] if message else []))
        if condition is not True:
            text = str(message()) if message else f"assert {condition}"
            self.tracer.call("check", condition, message=text)

    # ---- Conditions ----

    def condition(self, value: Any) -> bool | PrimExpr:
        if isinstance(value, Buffer):
            raise KernelTypeError(f"the buffer {value.name} is not a condition", hint="test one of its elements")
        return bool(value) if is_static(value) else wrap(_core.truth(value.ir))

    def enter_then(self, condition: Any) -> bool:
        if isinstance(condition, bool):
            return condition
        self.tracer.open_if(condition)
        return True

    def enter_else(self, condition: Any) -> bool:
        if isinstance(condition, bool):
            return not condition
        self.tracer.open_else()
        return True

    def leave_if(self, condition: Any) -> None:
        if not isinstance(condition, bool):
            self.tracer.close()

    def choose(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        condition = self.condition(condition)
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        return self.tracer.choose(condition, then, otherwise)

    def logical(self, is_and: bool, left: Any, right: Callable[[], Any]) -> Any:
        test = self.condition(left)
        if isinstance(test, bool):
            return right() if test == is_and else left
        arms = (lambda: self.condition(right()), lambda: not is_and)
        choice = self.tracer.choose(test, *(arms if is_and else reversed(arms)))
        if choice.ir.op != "select":
            return choice
        return apply("logical_and" if is_and else "logical_or", test, choice.ir.args[1 if is_and else 2])

    def negate(self, value: Any) -> Any:
        return not value if is_static(value) else apply("logical_not", to_ir(value))

    def compare(self, ops: tuple[str, ...], left: Any, *rest: Callable[[], Any]) -> Any:
        right = rest[0]()
        if len(ops) > 1 and not is_static(right):
            right = shared_value(right)
        if ops[0] in ("in", "not in"):
            found = self._contains(right, left)
            outcome = found if ops[0] == "in" else self.negate(found)
        else:
            outcome = getattr(operator, ops[0])(left, right)
        return (
            outcome if len(ops) == 1 else self.logical(True, outcome, lambda: self.compare(ops[1:], right, *rest[1:]))
        )

    def _contains(self, items: Any, item: Any) -> Any:
        if not isinstance(item, PrimExpr) or is_static(item):
            return item in items
        item = shared_value(item)
        found: Any = False
        for each in items:
            found = apply("logical_or", found, item == each)
        return found

    # ---- Loops ----

    def loop_function(self, function: Any) -> Any:
        return serial if function is range else function

    def iterate(self, items: Any, names: tuple[str, ...]) -> Iterator[Any]:
        if isinstance(items, range):
            items = serial(items.start, items.stop, items.step)
        is_traced = isinstance(items, Loop)
        self.loops.append(None if is_traced else len(self.tracer.scopes))
        try:
            yield from items.trace(self.tracer, names) if is_traced else items
        finally:
            self.loops.pop()

    def repeat_while(self, test: Callable[[], Any], has_exit: bool) -> Iterator[None]:
        self.builder.open_while()
        self.tracer.enter("loop")
        condition = self.condition(test())
        if condition is True and not has_exit:
            raise CompileError(
                "the condition of this `while` is always true, so the loop would never end",
                hint="a counter that changes in the loop must be a T.alloc_var",
            )
        self.builder.test_while(to_ir(condition))
        if condition is not False:
            self.loops.append(None)
            yield
            self.loops.pop()
        self.tracer.close()

    def jump(self, op: str) -> bool:
        """Whether Python itself should break or continue."""
        if self.loops[-1] is None:
            self.tracer.call(op)
            return False
        if self.loops[-1] != len(self.tracer.scopes):
            raise CompileError("a loop over Python values is unrolled, so it cannot be left on a run-time condition")
        return True
