"""Code that is not searched for what it reads, and what is known of it instead."""

from __future__ import annotations

import functools
import gc
import os
import sys
from types import BuiltinFunctionType, FunctionType
from typing import Any

_PACKAGES = frozenset({"tilelang", "tilelang_devkit", "torch", "numpy", "ml_dtypes", "triton", "jax", "cupy", "sympy"})
_STANDARD_FOLDER = os.path.dirname(os.__file__)

# Where the methods of a library's class find the user's values.
HELD_IN = {
    "_Environ": ("_data",),
    "UserDict": ("data",),
    "UserList": ("data",),
    "WeakKeyDictionary": ("data",),
    "WeakValueDictionary": ("data",),
    "ChainMap": ("maps",),
    "RawConfigParser": ("_sections", "_defaults"),
    "partial": ("func", "args", "keywords"),
    "partialmethod": ("func", "args", "keywords"),
    "defaultdict": ("default_factory",),
    "ModuleList": ("_modules",),
    "ModuleDict": ("_modules",),
    "Sequential": ("_modules",),
    "ParameterList": ("_parameters",),
    "ParameterDict": ("_parameters",),
}
# The attributes of a torch.nn.Module that are not in its own dict.
MODULE_TABLES = ("_parameters", "_buffers", "_modules")

CACHED_FUNCTION = type(functools.cache(len))

# Functions of no arguments that tell a setting of the process or the thread.
_TORCH_SETTINGS = frozenset(
    {
        *("get_default_dtype", "get_float32_matmul_precision", "are_deterministic_algorithms_enabled"),
        *("is_grad_enabled", "is_inference_mode_enabled", "is_autocast_enabled", "get_num_threads"),
    }
)


@functools.cache
def _is_library_package(name: str) -> bool:
    if name not in sys.stdlib_module_names:
        return name in _PACKAGES
    path = getattr(sys.modules.get(name), "__file__", None) or _STANDARD_FOLDER  # a user's module may have such a name
    return path.startswith(_STANDARD_FOLDER) or not path.endswith(".py")


def is_library(module: Any) -> bool:
    """Whether the module of this name belongs to Python, Tilewright or a tensor library."""
    return isinstance(module, str) and _is_library_package(module.partition(".")[0])


def is_opaque(cls: type) -> bool:
    """Whether its instances hold nothing of the user's that a kernel could depend on."""
    return str(cls.__module__).partition(".")[0] in ("tilelang", "logging")


def remembered_by(cached: Any) -> tuple[dict[Any, Any], list[Any]]:
    """The table of a function under `functools.lru_cache`, and the results in it. Only the collector is shown these."""
    parts = [part for part in gc.get_referents(cached) if part is not vars(cached) and part is not cached.__wrapped__]
    table = next(part for part in reversed(parts) if type(part) is dict)
    return table, [*table.values(), *(part for part in parts if part is not table and not isinstance(part, type))]


def is_setting(function: Any) -> bool:
    name = function.__name__ if type(function) in (FunctionType, BuiltinFunctionType) else ""
    return name in _TORCH_SETTINGS and function is getattr(sys.modules.get("torch"), name, None)
