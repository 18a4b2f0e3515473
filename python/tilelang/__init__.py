"""Tilewright: an independent implementation of the TileLang kernel language."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

# First, since it warns of another package's files in this folder, on which the next import may fail.
from tilelang import installation

# isort: split
from tilelang import _core, cache, engine, errors, instrumentation, language, layout, math, moved, transform, tvm, utils
from tilelang.cache import clear_cache
from tilelang.engine import lower, register_c_postproc, register_cuda_postproc, register_hip_postproc
from tilelang.env import disable_cache, enable_cache, env, is_cache_enabled
from tilelang.forks import forks_held_off as _forks_held_off
from tilelang.instrumentation.plugins import load_instrumentation_plugins
from tilelang.jit import JITKernel, compile, jit, par_compile
from tilelang.language import dtypes
from tilelang.language.dtypes import dtype as DataType
from tilelang.layout import Fragment, Layout
from tilelang.log import logger, set_log_level
from tilelang.math import cdiv, next_power_of_2
from tilelang.transform import PassConfigKey
from tilelang.utils import deprecated
from tilelang.utils.tensor import TensorSupplyType

if TYPE_CHECKING:  # `__getattr__` imports these on first use
    from tilelang import analysis as analysis
    from tilelang import autotuner as autotuner
    from tilelang import backend as backend
    from tilelang import carver as carver
    from tilelang import contrib as contrib
    from tilelang import cuda as cuda
    from tilelang import intrinsics as intrinsics
    from tilelang import ir as ir
    from tilelang import profiler as profiler
    from tilelang import quantize as quantize
    from tilelang import simulator as simulator
    from tilelang import testing as testing
    from tilelang import tools as tools
    from tilelang.autotuner import autotune
    from tilelang.installation import build_date as build_date
    from tilelang.profiler import Profiler

__version__ = "0.1.16+tilewright"  # the release of the language, which programs test for
lazy_jit = jit

# Names that are imported on first use, and their modules.
_LATER = {"Profiler": "profiler", "autotune": "autotuner", "build_date": "installation"}

__all__ = [
    "DataType",
    "Fragment",
    "JITKernel",
    "Layout",
    "PassConfigKey",
    "Profiler",
    "TensorSupplyType",
    "_core",
    "autotune",
    "cache",
    "cdiv",
    "clear_cache",
    "compile",
    "deprecated",
    "disable_cache",
    "dtypes",
    "enable_cache",
    "engine",
    "env",
    "errors",
    "instrumentation",
    "is_cache_enabled",
    "jit",
    "language",
    "layout",
    "lazy_jit",
    "logger",
    "lower",
    "math",
    "next_power_of_2",
    "par_compile",
    "register_c_postproc",
    "register_cuda_postproc",
    "register_hip_postproc",
    "set_log_level",
    "transform",
    "tvm",
    "utils",
]


def _import_later(name: str) -> Any:
    """The rest of the public names, and the subpackages."""
    module = f"{__name__}.{_LATER.get(name, name)}"
    try:
        if not name.startswith("_"):
            with _forks_held_off:
                found = importlib.import_module(module)
            return getattr(found, name) if name in _LATER else found
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    import pkgutil

    return sorted({*globals(), *_LATER, *(module.name for module in pkgutil.iter_modules(__path__))})


if not TYPE_CHECKING:  # a type checker that saw it would accept any name
    __getattr__ = _import_later

moved.install()
load_instrumentation_plugins()
if env.TILELANG_SIMULATE_TORCH == "1":  # a process that a simulated program started
    _import_later("simulator").stand_in_for_gpu()
