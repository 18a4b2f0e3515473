"""The trace in progress on this thread, which the functions of the language add to."""

from __future__ import annotations

import dis
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING, Any

from tilelang.errors import CompileError

if TYPE_CHECKING:
    from tilelang.language.tracer import Tracer

NAMESPACE = "_tilelang_"  # the variable through which rewritten code calls the tracer
_LIBRARIES = {"tilelang", "torch", "numpy", *sys.stdlib_module_names}


class NotTracingError(CompileError):
    """Something that only a kernel can do was called from ordinary Python."""


class _Active(threading.local):
    tracer: Tracer | None = None


active = _Active()


def current() -> Tracer:
    """The tracer of the function that is being traced."""
    if active.tracer is None:
        raise NotTracingError(
            "this can only be used while a kernel is traced",
            hint="call it from a function decorated with @T.prim_func or @tilelang.jit",
        )
    return active.tracer


def is_library(module: Any) -> bool:
    """Whether the module of this name is ours, or otherwise keeps no state for a kernel."""
    return str(module).partition(".")[0] in _LIBRARIES


def is_ours(frame: FrameType) -> bool:
    """Whether `frame` runs a function of this package, other than one that evaluates the user's operators."""
    module = str(frame.f_globals.get("__name__"))
    return module.startswith("tilelang.") and not module.endswith((".namespace", ".python_calls"))


def instruction_at(frame: FrameType) -> dis.Instruction:
    """The instruction that `frame` is executing."""
    return [each for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti][-1]
