"""The kernel cache: kernel objects in memory, and the results of lowering and of the device compiler on disk."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tilelang import _core
from tilelang.env import env


class _Cached(Protocol):
    def _is_current(self) -> bool: ...


_Kernel = TypeVar("_Kernel", bound=_Cached)
_MEMORY_ENTRIES = 1024

# The least recently used comes first. Only single operations touch it, so it needs no lock that a fork could strand.
_kernels: dict[Hashable, Any] = {}


def disk_cache() -> _core.Cache:
    """The store in TILELANG_CACHE_DIR."""
    return _core.Cache(os.path.abspath(os.path.expanduser(env.TILELANG_CACHE_DIR)), env.get_cache_limit_bytes())


def tuning_folder() -> Path:
    """Where tuning results are kept, unless TILELANG_AUTO_TUNING_DIR names a place outside the cache."""
    return Path(env.TILELANG_CACHE_DIR).expanduser() / "autotuner"


def remembered(key: Hashable, make: Callable[[], _Kernel]) -> tuple[_Kernel, bool]:
    """The kernel for a key, and whether it was made before. A change of callback, header or compiler remakes it."""
    key = (key, os.fspath(env.TILELANG_CACHE_DIR))
    kernel = _kernels.pop(key, None)
    is_old = kernel is not None and kernel._is_current()
    kernel = _kernels.setdefault(key, kernel if kernel and is_old else make())
    for oldest in list(_kernels)[:-_MEMORY_ENTRIES]:
        _kernels.pop(oldest, None)
    return kernel, is_old


def clear_memory_cache() -> None:
    """Forget the kernel objects. The disk keeps its entries."""
    _kernels.clear()


def clear_cache() -> None:
    """Remove every cached kernel and tuning result, from memory and from disk. Other files in the folder stay."""
    clear_memory_cache()
    disk_cache().shrink_to(0)
    for result in tuning_folder().glob("*.tuning.json"):
        result.unlink(missing_ok=True)
