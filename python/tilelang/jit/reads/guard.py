"""A place that tracing may read, with the value that it had. src/bindings/lookup.cc tests these."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from tilelang import _core
from tilelang.jit.reads.tensors import TensorState

# The kinds of place, with the owner and the key of each.
GLOBAL = 0  # a module's dict, a name
ITEM = 1  # a dict, a key
CELL = 2  # a closure's cell, its name
ATTRIBUTE = 3  # an object, a name
CONTENTS = 4  # a list or a dict, None
RESULT = 5  # a function, its one argument or None

MISSING: Any = object()


class Guard(list[Any]):
    """`[kind, owner, key, expected]`. A tensor is expected as its `TensorState`, and `MISSING` stands for no value."""

    __slots__ = ("__weakref__",)

    def holds(self) -> bool:
        return _core.unchanged([self], MISSING, TensorState)

    def __str__(self) -> str:
        kind, owner, key, _ = self
        if kind in (GLOBAL, CELL):
            return f"the variable {key}"
        if kind == RESULT:
            return f"{owner.__name__}()" if key is None else f"a {type(key).__name__}"
        part = {ITEM: f"the item {key!r}", ATTRIBUTE: f"the attribute {key}", CONTENTS: "the contents"}[kind]
        return f"{part} of a {type(owner).__name__}"


# The guards of places that tracing itself changes, such as a counter or a cache, by address. All whose traces change a
# place share one guard, which follows those changes; so they do not outdate each other, but a change from outside does.
followed: weakref.WeakValueDictionary[Hashable, Guard] = weakref.WeakValueDictionary()


def never(what: str) -> Guard:
    """A guard that does not hold, for a value of which nothing can be said."""
    return Guard([GLOBAL, {}, what, None])


def address(kind: int, owner: Any, key: Any) -> Hashable:
    """Equal for guards of one place, while they keep its owner alive."""
    if kind == RESULT:
        return kind, id(getattr(owner, "__self__", None)), owner.__name__, id(key)
    return kind, id(owner), key
