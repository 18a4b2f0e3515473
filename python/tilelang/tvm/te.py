"""Symbolic sizes under the names of TVM's tensor expressions."""

from __future__ import annotations

from typing import Any

from tilelang.language.expr import Var


def var(name: str = "tindex", dtype: Any = "int32", span: Any = None) -> Var:
    """A size that is read from the arguments on every call, as `T.dynamic` makes."""
    return Var(name, dtype)


size_var = var
