"""Kernels under their users' own decorators, which `functools.wraps` links to the function that they wrap."""

from __future__ import annotations

import copy
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from tilelang.language.source import closure_values


def _held(wrapper: Any) -> list[Any]:
    if isinstance(wrapper, FunctionType):
        defaults = (*(wrapper.__defaults__ or ()), *(wrapper.__kwdefaults__ or {}).values())
        return [*closure_values(wrapper).values(), *defaults]
    return [value for name, value in vars(wrapper).items() if name != "__wrapped__"]


def layers_of(function: Any) -> list[Any]:
    """`function`, and in turn each function that the one before wraps and calls. The last is the kernel's body."""
    layers = [function]
    while (inner := getattr(layers[-1], "__wrapped__", None)) is not None and inner not in layers:
        if not any(value is inner for value in _held(layers[-1])):
            break  # it took only the name and the docstring
        layers.append(inner)
    return layers if isinstance(layers[-1], FunctionType) and not any(map(_traces_itself, layers[1:])) else [function]


def _traces_itself(function: Any) -> bool:
    return type(function).__module__.startswith("tilelang.")


def rewrapped(wrapper: Any, old: Any, new: Callable[..., Any]) -> Any:
    """A copy of `wrapper` that calls `new` in place of `old`. It shares all its other variables."""

    def swap(value: Any) -> Any:
        return new if value is old else value

    if not isinstance(wrapper, FunctionType):
        result = copy.copy(wrapper)
        vars(result).update({name: swap(value) for name, value in vars(wrapper).items()})
        return result
    values = closure_values(wrapper)
    named = zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True)
    cells = tuple(CellType(new) if values.get(name) is old else cell for name, cell in named)
    defaults = tuple(map(swap, wrapper.__defaults__ or ()))
    result = FunctionType(wrapper.__code__, wrapper.__globals__, wrapper.__name__, defaults, cells)
    result.__kwdefaults__ = {name: swap(value) for name, value in (wrapper.__kwdefaults__ or {}).items()}
    return result
