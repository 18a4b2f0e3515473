"""The name of `tvm.runtime` with which a tool hands an edited source back to the compiler."""

from __future__ import annotations

import sys
from typing import Any

from tilelang.engine.instrumented import GeneratedSource

__path__: list[str] = []  # so that modules among its attributes can be imported
_ffi_api = sys.modules[__name__]


def CSourceModuleCreate(code: str, fmt: str = "c", func_names: Any = (), const_vars: Any = None) -> GeneratedSource:
    """What a tool's `run_codegen` returns to have `code` compiled. The other arguments have no effect."""
    return GeneratedSource(code)
