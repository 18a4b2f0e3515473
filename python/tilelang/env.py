"""Settings from the environment. Each is read when it is needed; assigning to `tilelang.env.NAME` overrides it."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import sys
from typing import Any, TypeVar

from tilelang import _core

_Number = TypeVar("_Number", int, float)
_DEFAULTS: dict[str, str | None] = {
    "TILELANG_CACHE_DIR": os.path.expanduser("~/.tilelang/cache"),
    "TILELANG_CACHE_LIMIT": "2G",
    "TILELANG_DISABLE_CACHE": "0",
    "TILELANG_AUTO_TUNING_DISABLE_CACHE": "0",
    "TILELANG_KERNEL_CACHE_USE_LIB_STAMP": "0",
    "TILELANG_DEFAULT_TARGET": "auto",
    "TILELANG_EXECUTION_BACKEND": "auto",
    "TILELANG_VERBOSE": "0",
    "TILELANG_PRINT_ON_COMPILATION": "1",
    "TILELANG_JIT_DIAGNOSTICS": "0",
    "TILELANG_COMPILE_TIMEOUT_SECONDS": "",
    "TILELANG_CLEANUP_TEMP_FILES": "1",
    "TILELANG_HIP_SAVE_TEMP_FILES": "0",
    "TILELANG_ENABLE_IR_SPAN": "1",
    "TILELANG_SIMULATOR_ARCH": "sm_90a",
    "TILELANG_SIMULATOR_SEED": "0",
    "TILELANG_SIMULATE_TORCH": "0",
    "TILELANG_PASS_PROFILE": "0",
    "TILELANG_PASS_PROFILE_THRESHOLD_MS": "0",
    "TILELANG_LAYOUT_COST_MODEL": "register-count",
    "TILELANG_AUTO_TUNING_CPU_UTILITIES": "0.9",
    "TILELANG_AUTO_TUNING_CPU_COUNTS": "-1",
    "TILELANG_AUTO_TUNING_MAX_CPU_COUNT": "-1",
    "TILELANG_AUTO_TUNING_DIR": None,
    "TILELANG_AUTO_TUNING_DISABLE_SEARCH": "0",
    "TILELANG_AUTO_TUNING_TIME_BUDGET": "0",
    "TILELANG_AUTO_TUNING_RAY_WORKERS": "0",
    "TILELANG_PASS_DIFF": "0",
    "TILELANG_PASS_DIFF_OUTPUT": "tmp/pass_diff_output",
    "TL_LOWER_TRACE": "0",
    "TL_LOWER_TRACE_DIR": None,
    "TILELANG_TMP_DIR": None,
}
_ALIASES = {
    "TILELANG_DEFAULT_EXECUTION_BACKEND": "TILELANG_EXECUTION_BACKEND",
    "TILELANG_DEFAULT_VERBOSE": "TILELANG_VERBOSE",
}
# The native library reads these for itself, so an override has to reach the real environment.
_NATIVE = ("TILELANG_TMP_DIR", "TILELANG_CLEANUP_TEMP_FILES")


def is_truthy(value: object) -> bool:
    """Whether a setting is `1`, `true`, `yes` or `on`, in any case."""
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def cuda_wheel_roots() -> list[str]:
    """The folders of NVIDIA's wheels that hold NVRTC, nvcc or headers."""
    parts = ("cu13", "cuda_nvrtc", "cuda_runtime", "cuda_nvcc", "cuda_cccl")
    sites = [site for entry in sys.path if os.path.isdir(site := os.path.join(entry, "nvidia"))]
    return [root for site in sites for part in parts if os.path.isdir(root := os.path.join(site, part))]


def rocm_wheel_roots() -> list[str]:
    """The folders of wheels whose `lib` holds ROCm's runtime or hiprtc: torch's own, or those it depends on."""
    roots = [os.path.join(entry, package) for entry in sys.path for package in ("_rocm_sdk_core", "torch")]
    names = ("libamdhip64.so", "libamdhip64.so.7")
    return [root for root in roots if any(os.path.exists(os.path.join(root, "lib", name)) for name in names)]


class Environment:
    """The type of `tilelang.env`."""

    def __init__(self) -> None:
        self.__dict__.update(_overrides={}, _cache_enabled=True)

    def __getattr__(self, name: str) -> Any:
        name = _ALIASES.get(name, name)
        if name not in _DEFAULTS:
            raise AttributeError(f"tilelang.env has no setting {name}")
        if name in self._overrides:
            return self._overrides[name]
        return self._from_environment(name)

    def _from_environment(self, name: str) -> str | None:
        value = os.environ.get(name, _DEFAULTS[name])
        if name in ("TILELANG_CACHE_DIR", "TILELANG_TMP_DIR") and not value:
            value = _DEFAULTS[name] or os.path.join(self.TILELANG_CACHE_DIR, "tmp")
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        name = _ALIASES.get(name, name)
        if name not in _DEFAULTS:
            self.__dict__[name] = value
        elif value is None or value == self._from_environment(name):  # putting back what was read undoes the override
            self._overrides.pop(name, None)
        elif name in _NATIVE:
            os.environ[name] = str(int(value) if isinstance(value, bool) else value)
        else:
            self._overrides[name] = value

    def __delattr__(self, name: str) -> None:
        setattr(self, name, None)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_DEFAULTS, *_ALIASES]

    @property
    def env(self) -> Environment:
        """This object, so that `tilelang.env.env` means the same whether `tilelang.env` is it or the module."""
        return self

    @property
    def CUDA_HOME(self) -> str:
        """The CUDA toolkit's folder, or "" if there is none."""
        named = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
        return named or os.path.dirname(os.path.dirname(_core.find_cuda_toolkit(cuda_wheel_roots()).nvcc))

    @property
    def ROCM_HOME(self) -> str:
        """The ROCm folder, or "" if there is none."""
        named = os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME")
        return named or ("/opt/rocm" if os.path.isdir("/opt/rocm") else "")

    def is_cache_enabled(self) -> bool:
        return self._cache_enabled and not is_truthy(self.TILELANG_DISABLE_CACHE)

    def enable_cache(self) -> None:
        self._cache_enabled = True

    def disable_cache(self) -> None:
        self._cache_enabled = False

    def is_autotune_cache_disabled(self) -> bool:
        return not self.is_cache_enabled() or is_truthy(self.TILELANG_AUTO_TUNING_DISABLE_CACHE)

    def is_print_on_compilation_enabled(self) -> bool:
        return is_truthy(self.TILELANG_PRINT_ON_COMPILATION)

    def get_default_target(self) -> str | dict[str, Any]:
        value = self.TILELANG_DEFAULT_TARGET or "auto"
        if not isinstance(value, str) or not value.lstrip().startswith("{"):
            return value
        try:
            return json.loads(value)
        except json.JSONDecodeError as error:
            raise ValueError(f"TILELANG_DEFAULT_TARGET is not a valid JSON object: {error}") from None

    def get_default_execution_backend(self) -> str:
        return (self.TILELANG_EXECUTION_BACKEND or "auto").lower()

    def get_default_verbose(self) -> bool:
        return is_truthy(self.TILELANG_VERBOSE)

    def get_compile_timeout_seconds(self) -> float:
        """0 means no limit."""
        return self._amount("TILELANG_COMPILE_TIMEOUT_SECONDS")

    def get_pass_profile_threshold_ms(self) -> float:
        return self._amount("TILELANG_PASS_PROFILE_THRESHOLD_MS")

    def get_cache_limit_bytes(self) -> int:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) *([KMGT]?)(?:I?B)?", self._text("TILELANG_CACHE_LIMIT").upper())
        if match is None:
            raise ValueError(f"TILELANG_CACHE_LIMIT must be a size such as 500M, not {self.TILELANG_CACHE_LIMIT!r}")
        return min(int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")), 2**62)

    def get_number(self, name: str, kind: type[_Number]) -> _Number:
        """A setting as an `int` or a finite `float`. An empty one has its default."""
        with contextlib.suppress(ValueError):
            if -math.inf < (value := kind(self._text(name) or 0)) < math.inf:
                return value
        raise ValueError(f"{name} must be a {'whole' if kind is int else 'finite'} number, not {self._text(name)!r}")

    def _amount(self, name: str) -> float:
        if (value := self.get_number(name, float)) < 0:
            raise ValueError(f"{name} must be a non-negative number, not {self._text(name)!r}")
        return value

    def _text(self, name: str) -> str:
        return str(getattr(self, name)).strip() or _DEFAULTS[name] or ""


env = Environment()


def enable_cache() -> None:
    """Switch the kernel and tuning caches on, unless TILELANG_DISABLE_CACHE is set."""
    env.enable_cache()


def disable_cache() -> None:
    """Switch the kernel and tuning caches off for this process."""
    env.disable_cache()


def is_cache_enabled() -> bool:
    """Whether compiled kernels are looked up and stored."""
    return env.is_cache_enabled()


def __getattr__(name: str) -> Any:
    if name.isupper():
        return getattr(env, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
