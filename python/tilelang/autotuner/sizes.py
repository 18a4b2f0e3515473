"""The sizes that tensors give to a function's symbolic extents."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from tilelang.engine.param import KernelParam
from tilelang.language.expr import Var


def is_symbolic(value: Any) -> bool:
    """Whether it is one of torch's symbolic numbers."""
    return type(value).__name__ in ("SymInt", "SymFloat", "SymBool")


def concrete(number: Any) -> Any:
    """The value that one of torch's symbolic numbers has in this call, without making it a constant of the graph."""
    return number.node.hint if is_symbolic(number) else getattr(number, "value", number)


def guarded(value: Any) -> Any:
    """With plain numbers for torch's symbolic ones, on whose values the graph is then guarded."""
    if type(value) is dict:
        return {name: guarded(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(guarded, value))
    return value.node.pytype(value) if is_symbolic(value) else value


def symbolic_axes(params: Mapping[str, KernelParam]) -> dict[tuple[str, int], str]:
    """A name for each (parameter, axis) that tells a size. Beside `n` itself, an extent such as `n + 1` tells none."""
    sizes = {(name, axis): size for name, param in params.items() for axis, size in enumerate(param.shape)}
    symbols = {size.name: 1 for size in sizes.values() if isinstance(size, Var)}

    def tells(size: Any) -> bool:
        with contextlib.suppress(ValueError):
            KernelParam("int32", [size]).with_sizes(symbols)
            return isinstance(size, Var)
        return True

    return {place: getattr(size, "name", str(size)) for place, size in sizes.items() if tells(size)}


def bucket_of(size: Any) -> int:
    """The least power of two that is at least `size`. A graph of torch's is guarded on the bucket, not on the size."""
    number = concrete(size)
    top = number and 1 << (number - 1).bit_length()
    if is_symbolic(size):
        bool(size <= top), bool(size > top // 2)
    return top
