"""`IRModule`: functions by name."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from tilelang.language import PrimExpr, PrimFunc
from tilelang.language.buffer import Range

__path__: list[str] = []  # so that modules among its attributes can be imported
__all__ = ["GlobalVar", "IRModule", "PrimExpr", "Range", "assert_structural_equal", "structural_equal"]


def __getattr__(name: str) -> Any:
    if name not in ("transform", "instrument"):
        raise AttributeError(f"tilelang.tvm.ir has no attribute {name!r}")
    return getattr(sys.modules["tilelang.tvm"], name)


class GlobalVar(str):
    """The name of a function in a module."""

    @property
    def name_hint(self) -> str:
        """The name."""
        return str(self)


class IRModule:
    """A set of `PrimFunc`s."""

    def __init__(self, functions: Mapping[str, PrimFunc] | None = None, attrs: Mapping[str, Any] | None = None) -> None:
        self.functions = {GlobalVar(name): function for name, function in (functions or {}).items()}
        self.attrs = dict(attrs or {})

    @classmethod
    def from_expr(cls, expr: PrimFunc) -> IRModule:
        """A module of one function, under that function's name."""
        return cls({expr.name: expr})

    def __getitem__(self, name: str) -> PrimFunc:
        return self.functions[GlobalVar(name)]

    def __setitem__(self, name: str, function: PrimFunc) -> None:
        self.functions[GlobalVar(name)] = function

    def __iter__(self) -> Iterator[GlobalVar]:
        return iter(self.functions)

    def get_global_vars(self) -> list[GlobalVar]:
        """The functions' names."""
        return list(self.functions)

    def functions_items(self) -> list[tuple[GlobalVar, PrimFunc]]:
        """The functions with their names."""
        return list(self.functions.items())

    def script(self, **printer_options: Any) -> str:
        """The functions as text."""
        return "\n".join(function.script() for function in self.functions.values())

    __str__ = __repr__ = script

    def show(self, **printer_options: Any) -> None:
        """Prints the functions."""
        print(self.script())


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Whether two expressions are the same, or two functions or modules print the same."""
    if isinstance(lhs, (list, tuple)):
        return len(lhs) == len(rhs) and all(map(structural_equal, lhs, rhs))
    return str(lhs) == str(rhs) if isinstance(lhs, (PrimFunc, IRModule)) else bool(lhs == rhs)


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raises `ValueError` unless `structural_equal` holds."""
    if not structural_equal(lhs, rhs):
        raise ValueError(f"these differ:\n{lhs}\n{rhs}")
