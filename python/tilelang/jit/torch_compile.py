"""Kernels and jitted functions inside `torch.compile`. Imported when Dynamo first meets one."""

from __future__ import annotations

import functools
import operator
import threading
import types
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tilelang.jit import torch_ops
from tilelang.jit.handles import handle_for, handled
from tilelang.jit.torch_selection import select
from tilelang.language.dtypes import dtype

_DTYPE_MARK = "tilelang.dtype:"
_latest = threading.local()  # `version` is that of the kernel selected last


def _is_current(handle: str) -> bool:
    if handle.startswith("__"):
        raise AttributeError(handle)
    version = handled.get(handle)
    return version is not None and version.hold()


# Dynamo guards a graph on each attribute of a module that its function read. This one has an attribute for each version
# of a jitted function, so a graph is used only while the values that its kernels were traced from are unchanged.
_versions = types.ModuleType(f"{__name__}.versions")
_versions.__getattr__ = _is_current  # type: ignore[assignment]


@torch.compiler.allow_in_graph
def call_kernel(handle: str, *args: Any) -> Any:
    return torch_ops.call(handled[handle], args, True)


def _select(handle: str, args: Any, kwargs: Any) -> tuple[Any, list[Any]]:
    key, kernel, values = select(handled[handle], _decoded(args), _decoded(kwargs))
    _latest.version = key.version
    return kernel.adapter.entry, values


@torch.compiler.assume_constant_result
def _latest_version() -> str:
    return handle_for(_latest.version)


@torch.compiler.allow_in_graph
def _call_eager(handle: str, /, *args: Any, **kwargs: Any) -> Any:
    entry, values = _select(handle, args, kwargs)
    return torch_ops.call(entry, values, True)


@torch.compiler.assume_constant_result
def _lazy_kernel(handle: str, /, *args: Any, **kwargs: Any) -> str:
    """The handle of the kernel that a lazy function gives; "" if the function is eager."""
    entry = _select(handle, args, kwargs)[0]
    return entry.handle if handled[handle].mode == "lazy" else ""


def _fits_a_graph(value: Any) -> bool:
    if isinstance(value, (list, tuple, dict)):
        return all([_fits_a_graph(item) for item in (value.values() if isinstance(value, dict) else value)])
    return value is None or isinstance(value, (int, float, str, torch.Tensor, torch.dtype))


def _encoded(value: Any, specialize: bool) -> Any:
    """An argument as a graph can hold it. Dynamo guards on what is read here, so a change of it traces anew."""
    if isinstance(value, dtype):
        return _DTYPE_MARK + (value._scalar if value.lanes == 1 else f"{value._scalar}x{value.lanes}")
    if isinstance(value, (list, tuple)):
        items = [_encoded(item, specialize) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: _encoded(item, specialize) for key, item in value.items()}
    if not specialize or isinstance(value, bool) or not isinstance(value, (int, float)):
        return value
    return operator.index(value) if isinstance(value, int) else guard_scalar(value)


def _decoded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_decoded, value))
    if isinstance(value, dict):
        return {key: _decoded(item) for key, item in value.items()}
    return dtype(value.removeprefix(_DTYPE_MARK)) if isinstance(value, str) and value.startswith(_DTYPE_MARK) else value


@torch.compiler.disable
def _call_outside_graph(handle: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For arguments other than tensors, numbers, strings, dtypes, and lists and dicts of them."""
    return handled[handle](*args, **kwargs)


def call_jit(handle: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not _fits_a_graph([args, kwargs]):
        return _call_outside_graph(handle, args, kwargs)
    has_tensors = any([isinstance(value, torch.Tensor) for value in (*args, *kwargs.values())])
    kernel = "" if has_tensors else _lazy_kernel(handle, *_encoded(args, True), **_encoded(kwargs, True))
    if kernel:
        result = functools.partial(call_kernel, kernel)
    else:
        result = _call_eager(handle, *_encoded(args, False), **_encoded(kwargs, False))
    if not getattr(_versions, _latest_version()):
        raise RuntimeError("a value that a @tilelang.jit function reads changed while it was traced")
    return result
