"""Python's own functions and comparisons, on run-time values."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from tilelang import _core
from tilelang.errors import CompileError, KernelTypeError
from tilelang.language import mathematics
from tilelang.language.buffer import Buffer
from tilelang.language.context import current
from tilelang.language.expr import PrimExpr, apply, is_static, is_value, shared_value, to_ir, wrap

_CACHED = type(functools.cache(len))
_MATHEMATICS = frozenset((*mathematics.__all__, "pow", "fabs"))  # `T` has these under the same names as `math`


def is_known(value: Any) -> bool:
    """Whether `value`, and all that it holds if it is a tuple or a list, is known while tracing."""
    return all(map(is_known, value)) if isinstance(value, (tuple, list)) else is_static(value)


def truth(value: Any) -> bool | PrimExpr:
    """`bool(value)`."""
    if isinstance(value, Buffer):
        raise KernelTypeError(f"the buffer {value.name} is not a condition", hint="test one of its elements")
    return bool(value) if is_static(value) else wrap(_core.truth(value.ir))


def _combined(op: str, values: Any) -> Any:
    """`any` or `all`, which stop at the first value that is known to decide."""
    decisive, result = op == "logical_or", None
    builder = current().builder
    changes = builder.changes()
    for value in map(truth, values):
        if result is not None and changes != builder.changes():
            raise CompileError(
                "whether this item of `any` or `all` is computed depends on a run-time value, and it has effects",
                hint="write the items out with `or` or `and`",
            )
        changes = builder.changes()
        if value is decisive:
            return decisive if result is None else apply(op, result, decisive)
        if not isinstance(value, bool):
            result = value if result is None else apply(op, result, value)
    return not decisive if result is None else result


def equal(left: Any, right: Any) -> Any:
    """`left == right`, which for two tuples or two lists compares their items."""
    if not any(isinstance(left, kind) and isinstance(right, kind) for kind in (tuple, list)):
        return left == right
    if is_known(left) and is_known(right):
        return left == right
    return len(left) == len(right) and _combined("logical_and", map(_same_item, left, right))


def _same_item(left: Any, right: Any) -> Any:
    return (
        left is right
        or (isinstance(left, PrimExpr) and left.same_as(right) and left.is_formula())
        or equal(left, right)
    )


def ordered(op: str, left: Any, right: Any) -> Any:
    """`left < right` and the like for tuples or lists, where the first items that differ decide."""
    compare = getattr(operator, op)
    if is_known(left) and is_known(right):
        return compare(left, right)
    result = compare(len(left), len(right))
    for a, b in reversed(list(zip(left, right, strict=False))):
        decided = ordered(op, a, b) if isinstance(a, (tuple, list)) else compare(a, b)
        result = apply("select", _same_item(a, b), result, decided)
    return result


def contains(items: Any, item: Any) -> Any:
    """`item in items`."""
    if is_known(item) and (not isinstance(items, (tuple, list)) or is_known(items)):
        return item in items
    if isinstance(item, PrimExpr):
        item = shared_value(item)
        if isinstance(items, range) and items.step == 1 and item.dtype.startswith("int"):
            return apply("logical_and", item >= items.start, item < items.stop)
    return _combined("logical_or", (equal(item, each) for each in items))


def _extreme(builtin: Callable[..., Any]) -> Callable[..., Any]:
    def pick(best: Any, other: Any) -> Any:
        if is_static(best) and is_static(other):
            return builtin(best, other)
        if "float" not in to_ir(best).type + to_ir(other).type:
            return apply(builtin.__name__, best, other)
        # Unlike T.max, Python keeps its first operand if either is NaN.
        best, other = (value if is_static(value) else shared_value(value) for value in (best, other))
        return apply("select", other > best if builtin is max else other < best, other, best)

    def function(*args: Any, **kwargs: Any) -> Any:
        values = list(args[0]) if len(args) == 1 else args
        if kwargs.get("key") is None and not is_known(values) and all(map(is_value, values)):
            return functools.reduce(pick, values)
        return builtin(values, **kwargs)

    return function


def _bool(*value: Any) -> Any:
    return bool(*value) if all(map(is_static, value)) else truth(*value)


def _uncached(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A cache cannot tell whether two run-time values are equal, so they go past it."""
    return (function if is_known([*args, *kwargs.values()]) else function.__wrapped__)(*args, **kwargs)


def _on_known_values(module: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not is_known(args):
        name, value = function.__name__, next(arg for arg in args if not is_known(arg))
        raise KernelTypeError(
            f"{module}.{name} runs in Python, but {value} is known only when the kernel runs", hint=f"write T.{name}"
        )
    return function(*args, **kwargs)


_STAND_INS: dict[int, Callable[..., Any]] = {
    **{
        id(function): functools.partial(_on_known_values, "math", function)
        for name, function in vars(math).items()
        if name in _MATHEMATICS
    },
    id(builtins.max): _extreme(max),
    id(builtins.min): _extreme(min),
    id(builtins.any): functools.partial(_combined, "logical_or"),
    id(builtins.all): functools.partial(_combined, "logical_and"),
    id(builtins.bool): _bool,
}


def stand_in(function: Any) -> Any:
    """What a kernel calls in place of `function`."""
    if type(function) is _CACHED:
        return functools.partial(_uncached, function)
    if type(function).__name__ == "ufunc" and function.__name__ in _MATHEMATICS:
        return functools.partial(_on_known_values, "numpy", function)
    return _STAND_INS.get(id(function), function)
