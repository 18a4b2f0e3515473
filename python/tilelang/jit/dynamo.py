"""Notices that `torch.compile` is tracing a call, without importing torch.

Dynamo interprets the functions here symbolically, except those marked as constant, which it really runs. One of those
loads `torch_compile`, whose functions Dynamo then puts in the graph whole.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

torch_compile: Any = None


def _constant(function: Any) -> Any:
    function._dynamo_marked_constant = True  # all that torch.compiler.assume_constant_result does
    return function


@_constant
def _load() -> bool:
    global torch_compile
    torch_compile = importlib.import_module("tilelang.jit.torch_compile")
    return True


def is_tracing() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def trace_kernel(handle: str, args: tuple[Any, ...], stream: int | None) -> Any:
    if stream not in (None, -1):
        raise ValueError("inside torch.compile, a kernel runs on the current stream; leave out stream=")
    _load()
    return torch_compile.call_kernel(handle, *args)


def trace_jit(handle: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _load()
    return torch_compile.call_jit(handle, args, kwargs)
