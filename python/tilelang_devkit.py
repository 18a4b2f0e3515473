"""`tilelang_devkit.lower_trace` for those who have not installed tilelang-devkit: it is `tilelang.tools.lower_trace`.

This is one file so that it shares no path with that distribution, whose folder Python prefers for as long as it is
installed. Importing it does not import `tilelang`.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

__version__ = "0.2.0"  # the release of tilelang-devkit whose interface this has
__path__: list[str] = []


def _activate() -> None:
    """The plug-in's entry point. Every `import tilelang` calls it, so it imports nothing unless the trace is wanted."""
    if os.environ.get("TL_LOWER_TRACE", "").strip().lower() not in ("", "0", "false", "no", "off"):
        _forward("activate")()


def _forward(name: str) -> Any:
    if name.startswith("_") and name != "__all__":
        raise AttributeError(f"module {lower_trace.__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("tilelang.tools.lower_trace"), name)


lower_trace = sys.modules[f"{__name__}.lower_trace"] = module_from_spec(ModuleSpec(f"{__name__}.lower_trace", None))
vars(lower_trace).update(
    __version__=__version__, __getattr__=_forward, __dir__=lambda: _forward("__all__"), activate=_activate
)
