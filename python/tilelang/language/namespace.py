"""What Python's statements mean in a kernel. The code that `rewrite` makes calls these methods."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tilelang.errors import CompileError, UnsupportedError
from tilelang.language.allocate import alloc_var
from tilelang.language.buffer import Variable
from tilelang.language.expr import PrimExpr, apply, is_static, is_value, shared_value, to_ir, wrap
from tilelang.language.flow import Scope
from tilelang.language.loop_consumers import TRANSPARENT_ITERATORS, refuse_consumer
from tilelang.language.loops import Loop, serial
from tilelang.language.names import Names
from tilelang.language.python_calls import contains, equal, ordered, stand_in, truth
from tilelang.language.tracer import Tracer


class Namespace(Names):
    """The statements of one call of a traced function or macro."""

    def __init__(self, tracer: Tracer, file: str, references: frozenset[str] | None) -> None:
        super().__init__(tracer, file, references)
        self.loops: list[int | None] = []  # for a loop over Python values, the depth of scopes at its start
        self.has_completed: bool | Variable = True  # whether the last loop ended without a `break`
        self.progress, self.function, self.condition = self.builder.progress, stand_in, truth

    def evaluate(self, progress: int, value: Any) -> None:
        if isinstance(value, PrimExpr):
            self.builder.evaluate(value.written)
        self.end_statement(has_effect=progress != self.builder.progress())

    def result(self, value: Any) -> Any:
        if any(scope.kind != "kernel" for scope in self.tracer.scopes[self.home.depth + 1 :]):
            raise CompileError(
                "`return` cannot depend on a run-time condition or stand in a loop",
                hint="put the rest of the function in an `else`, or stop the thread with T.thread_return()",
            )
        if self.references is None:
            return value
        if type(value) is tuple:
            return tuple(map(self.result, value))
        return self.now(value)

    def check(self, condition: Any, message: Callable[[], Any] | None) -> None:
        condition = self.condition(condition)
        if condition is False:
            raise AssertionError(*([message()] if message else []))
        if condition is not True:
            text = str(message()) if message else f"assert {condition}"
            self.tracer.call("check", condition, message=text)

    # ---- Conditions ----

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
        return _as_logic(is_and, test, self.tracer.choose(test, *(arms if is_and else reversed(arms))))

    def either(self, is_and: bool, left: Any, right: Callable[[], Any]) -> Any:
        """`and` or `or` whose value is used. As in Python, that is one of the operands."""
        if is_static(left):
            return self.logical(is_and, left, right)
        left = shared_value(left)
        test, is_bool, arms = wrap(to_ir(self.condition(left))), left.dtype == "bool", []

        def second() -> Any:
            value = right()
            arms.append(value if is_value(value) else self.condition(value))
            return arms[0]

        def first() -> Any:
            is_false = is_and and (isinstance(arms[0], bool) or getattr(arms[0], "dtype", None) == "bool")
            return not is_and if is_bool or is_false else left

        return _as_logic(is_and, test, self.tracer.choose(test, *((second, first) if is_and else (first, second))))

    def matches(self, subject: Any, singletons: tuple[Any, ...], *values: Any) -> Any:
        """Whether `subject` matches one of the values of a `case`."""
        if isinstance(subject, PrimExpr) and subject.dtype == "bool":
            values += tuple(each for each in singletons if each is not None)
        return any(subject is each for each in singletons) or contains(values, subject)

    def negate(self, value: Any) -> Any:
        return not value if is_static(value) else apply("logical_not", to_ir(value))

    def relate(self, op: str, left: Any, right: Any) -> Any:
        if op in ("in", "not in"):
            return contains(right, left) if op == "in" else self.negate(contains(right, left))
        if op in ("is_", "is_not") and isinstance(right, bool) and isinstance(left, PrimExpr) and left.dtype == "bool":
            op = "eq" if op == "is_" else "ne"
        if op in ("eq", "ne") and isinstance(left, (tuple, list)) and isinstance(right, (tuple, list)):
            return equal(left, right) if op == "eq" else self.negate(equal(left, right))
        if isinstance(left, (tuple, list)) and isinstance(right, (tuple, list)) and not op.startswith("is"):
            return ordered(op, left, right)
        return getattr(operator, op)(left, right)

    def compare(self, ops: tuple[str, ...], left: Any, *rest: Callable[[], Any]) -> Any:
        right = rest[0]()
        if len(ops) == 1:
            return self.relate(ops[0], left, right)
        right = right if is_static(right) else shared_value(right)
        return self.logical(True, self.relate(ops[0], left, right), lambda: self.compare(ops[1:], right, *rest[1:]))

    # ---- Loops ----

    def loop_function(self, function: Any) -> Any:
        return serial if function is range else function

    def _flag(self) -> Variable:
        names, self.tracer.names = self.tracer.names, ("completed",)
        flag = alloc_var("bool", True)
        self.tracer.names = names
        return flag

    def _body(self, loop: Scope, flag: Variable | None, indices: Any) -> Iterator[Any]:
        """Yields once, for the body of a run-time loop."""
        loop.completed = flag
        self.loops.append(None)
        try:
            yield indices
        finally:
            self.loops.pop()
        self.end_statement()
        self.has_completed = flag if flag is not None and any(op == "break_loop" for op, _ in loop.jumps) else True

    def iterate(self, items: Any, names: tuple[str, ...], is_negative: bool, has_else: bool) -> Iterator[Any]:
        """`is_negative` says that the bounds are written so that every index is, as in `range(-3, 0)`."""
        if isinstance(items, range):
            items = serial(items.start, items.stop, items.step)
        if isinstance(items, Loop):
            flag = self._flag() if has_else else None
            for indices in items.trace(self.tracer, names):
                loop = next((scope for scope in self.tracer.scopes[-1].outwards() if scope.kind == "loop"), self.home)
                yield from self._body(loop, flag, apply("min", indices, -1) if is_negative else indices)
            return
        depth = len(self.tracer.scopes)
        self.loops.append(depth)
        try:
            for item in (iterator := iter(items)):
                if len(self.tracer.scopes) > depth and not isinstance(iterator, TRANSPARENT_ITERATORS):
                    raise refuse_consumer()  # as `enumerate` does, it wraps a generator that has opened a run-time loop
                yield item
        finally:
            self.loops.pop()
        self.has_completed = True

    def repeat_while(self, test: Callable[[], Any], has_exit: bool, has_else: bool) -> Iterator[None]:
        flag = self._flag() if has_else else None
        self.builder.open_while()
        loop = self.tracer.enter("loop")
        condition = self.condition(test())
        if condition is True and not has_exit:
            raise CompileError(
                "the condition of this `while` is always true, so the loop would never end",
                hint="a counter that changes in the loop must be a T.alloc_var",
            )
        self.builder.test_while(to_ir(condition))
        loop.may_skip, self.has_completed = condition is not True, True
        if condition is not False:
            yield from self._body(loop, flag, None)
        self.tracer.close()

    def completed(self) -> bool | Variable:
        return self.has_completed

    def jump(self, op: str) -> bool:
        """Whether Python itself should break or continue."""
        if self.loops[-1] is None:
            self.tracer.jump(op)
            return False
        if self.loops[-1] != len(self.tracer.scopes):
            raise CompileError("a loop over Python values is unrolled, so it cannot be left on a run-time condition")
        return True

    # ---- Exceptions, which are Python's alone ----

    def depth(self) -> tuple[Scope, int]:
        """Where a `try` or a `with` starts: its scope, and the jumps so far out of the loop around it."""
        scope = self.tracer.scopes[-1]
        return scope, next((len(each.jumps) for each in scope.outwards() if each.kind == "loop"), 0)

    def check_depth(self, start: tuple[Scope, int]) -> None:
        if start[0].depth != self.tracer.scopes[-1].depth:
            raise CompileError(
                "an exception left a run-time branch, loop or kernel, but only Python can catch one, while it traces",
                hint="test the run-time condition with `if` and `else`",
            )

    def caught(self, start: tuple[Scope, int]) -> None:
        """Starts a handler. It must not hide a mistake in the kernel, such as a run-time index into a Python list."""
        error = sys.exc_info()[1]
        if error is not None and not isinstance(error, Exception):
            raise error
        if isinstance(error, CompileError) and not isinstance(error, UnsupportedError):
            raise error
        self.check_depth(start)

    def enter_finally(self, start: tuple[Scope, int]) -> None:
        if sys.exc_info()[1] is None and self.depth() != start:
            raise CompileError(
                "a run-time `break` or `continue` in this `try` would skip its `finally`",
                hint="repeat those statements before the jump",
            )


def _as_logic(is_and: bool, test: PrimExpr, choice: PrimExpr) -> PrimExpr:
    """`choice` between bools as `and` or `or`, which analyses know."""
    if choice.written.op != "select" or choice.dtype != "bool":
        return choice
    return apply("logical_and" if is_and else "logical_or", test, choice.ir.args[1 if is_and else 2])
