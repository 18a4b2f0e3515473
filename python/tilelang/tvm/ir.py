"""The names of `tvm.ir`."""

from __future__ import annotations

from typing import Any

from tilelang import instrumentation as instrument
from tilelang import transform
from tilelang.language import PrimExpr, PrimFunc
from tilelang.language.buffer import Range
from tilelang.language.module import GlobalVar, IRModule

__path__: list[str] = []  # so that modules among its attributes can be imported
__all__ = [
    "GlobalVar",
    "IRModule",
    "PrimExpr",
    "Range",
    "assert_structural_equal",
    "instrument",
    "structural_equal",
    "transform",
]


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Whether two expressions are the same, or two functions or modules print the same."""
    if isinstance(lhs, (list, tuple)):
        return len(lhs) == len(rhs) and all(map(structural_equal, lhs, rhs))
    return str(lhs) == str(rhs) if isinstance(lhs, (PrimFunc, IRModule)) else bool(lhs == rhs)


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raises `ValueError` unless `structural_equal` holds."""
    if not structural_equal(lhs, rhs):
        raise ValueError(f"these differ:\n{lhs}\n{rhs}")
