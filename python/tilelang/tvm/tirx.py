"""Expressions and statements under TVM's names. Whatever is not here is looked up in `tilelang.language`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from tilelang import _core, language
from tilelang import transform as transform
from tilelang.errors import UnsupportedError
from tilelang.language.buffer import Buffer
from tilelang.language.expr import PrimExpr, Var, as_tuple, irs, to_ir, typed, wrap
from tilelang.language.statements import (
    AllocBuffer,
    Bind,
    BufferStore,
    Evaluate,
    For,
    ForKind,
    IfThenElse,
    SBlock,
    SeqStmt,
    Stmt,
    StringImm,
    While,
)
from tilelang.tvm import stmt_functor

__path__: list[str] = []  # so that modules among its attributes can be imported
__all__ = [
    "AllocBuffer",
    "Bind",
    "Buffer",
    "BufferStore",
    "Evaluate",
    "For",
    "ForKind",
    "IfThenElse",
    "IndexMap",
    "PrimExpr",
    "SBlock",
    "SeqStmt",
    "SizeVar",
    "Stmt",
    "StringImm",
    "Var",
    "While",
    "const",
    "convert",
    "decl_buffer",
    "stmt_functor",
]

expr = op = sys.modules[__name__]
SizeVar = Var
indexdiv, indexmod = language.floordiv, language.floormod


def const(value: Any, dtype: Any = None, span: Any = None) -> PrimExpr:
    """A typed constant."""
    return wrap(to_ir(value) if dtype is None else typed(value, dtype))


convert = const


def decl_buffer(shape: Any, dtype: Any = "float32", name: str = "buffer", scope: str = "global") -> Buffer:
    """A contiguous tensor, for a parameter that a rewrite adds to a `PrimFunc`."""
    if scope not in ("", "global"):
        raise UnsupportedError(f"decl_buffer makes parameters, which cannot have the scope {scope!r}")
    dtype = language.dtype(dtype)
    return Buffer(_core.make_tensor(name, dtype, irs(shape)), dtype, "global")


class IndexMap:
    """A function from indices to indices."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @classmethod
    def from_func(
        cls, mapping_function: Callable[..., Any], ndim: int | None = None, *, index_dtype: Any = None
    ) -> IndexMap:
        """The map that a Python function computes. It takes as many indices as it is given, and keeps their type."""
        return cls(mapping_function)

    def map_indices(self, indices: Sequence[Any]) -> list[PrimExpr]:
        """The image of `indices`."""
        return [const(index) for index in as_tuple(self._function(*map(const, indices)))]


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name.endswith("__"):
        raise AttributeError(name)
    return getattr(language, name)
