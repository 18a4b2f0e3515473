"""Looks into Python objects without running their code."""

from __future__ import annotations

import array
import collections
import contextvars
import functools
import threading
import weakref
from collections.abc import Iterable, Mapping
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from tilelang.jit.reads.guard import CONTENTS, RESULT
from tilelang.jit.reads.libraries import is_library
from tilelang.jit.reads.places import Places

_COLLECTIONS = (set, collections.deque, bytearray, array.array)
_ONLY_WRITE = frozenset({"append", "appendleft", "extend", "insert", "add", "update", "discard", "clear"})


def is_users(value: FunctionType | ModuleType | type) -> bool:
    if isinstance(value, FunctionType):
        return not is_library(value.__globals__.get("__name__"))
    return not is_library(value.__name__ if isinstance(value, ModuleType) else value.__module__)


def own_dict(value: Any) -> Any:
    base = threading.local if issubclass(type(value), threading.local) else object
    try:
        return base.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}


def definitions(classes: Iterable[type], name: str) -> list[tuple[type, Any]]:
    return [(cls, vars(cls)[name]) for cls in classes if name in vars(cls)]


def only_writes(owner: Any, method: str) -> bool:
    return method in _ONLY_WRITE and type(owner) in (list, dict, *_COLLECTIONS)


def getters(owner: Any, name: str, found: list[tuple[type, Any]]) -> list[Any]:
    """What Python may call with `owner` to get an attribute, of which its classes have the definitions `found`."""
    is_own, descriptor = name in own_dict(owner), found[0][1] if found else None
    hooks = ["__getattribute__"] if found or is_own else ["__getattribute__", "__getattr__"]
    result = [hook for each in hooks for _, hook in definitions(type(owner).__mro__, each)]
    if isinstance(descriptor, property):
        result.append(descriptor.fget)
    elif isinstance(descriptor, functools.cached_property) and not is_own:  # noqa: TID251
        result.append(descriptor.func)
    return result


def _items(mapping: Mapping[Any, Any]) -> tuple[Any, ...]:
    return tuple(mapping.items())


def _referent(reference: weakref.ref[Any]) -> int:
    return id(reference())


def elements(places: Places, value: Any) -> Iterable[Any]:
    """Guards all that a container holds, and gives it."""
    if isinstance(value, tuple | frozenset):
        return value
    if isinstance(value, list | dict):
        return places.guard(CONTENTS, value)
    if isinstance(value, _COLLECTIONS):
        return places.guard(RESULT, tuple, value)
    if isinstance(value, MappingProxyType):
        return places.guard(RESULT, _items, value)
    if isinstance(value, contextvars.ContextVar):
        return [places.guard(RESULT, value.get)]
    if isinstance(value, weakref.ref):
        places.guard(RESULT, _referent, value)
        return [value()]
    return ()
