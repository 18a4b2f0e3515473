"""The names of TVM that TileLang programs use, over Tilewright's own types.

After `import tilelang`, `import tvm` gives this package, unless a real TVM is installed.
"""

from __future__ import annotations

import importlib
from typing import Any

from tilelang.errors import Error as TVMError
from tilelang.language.dtypes import dtype as DataType
from tilelang.tvm import aliases, arith, error, ir, runtime, script, te, tirx
from tilelang.tvm.ir import IRModule

tir = tirx
aliases.install()

# Modules that are imported on first use.
_LATER = {
    "target": "tilelang.backend.target",
    "testing": "tilelang.testing",
    "transform": "tilelang.transform",
    "instrument": "tilelang.instrumentation",
}

__all__ = ["DataType", "IRModule", "TVMError", "arith", "error", "ir", "script", "te", "tir", "tirx"]


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"tilelang.tvm has no attribute {name!r}: it has only what TileLang kernels need of TVM")
    return importlib.import_module(_LATER[name])
