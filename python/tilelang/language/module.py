"""`IRModule`: functions by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tilelang.language.function import PrimFunc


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
        print(self.script(**printer_options))
