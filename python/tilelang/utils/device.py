"""The GPU that kernels run on. Asking starts the driver, so nothing here is asked at import.

`kind` is that of a target: "cuda", "hip" or "metal".
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from typing import Any, NamedTuple

from tilelang import _core
from tilelang.env import env, rocm_wheel_roots
from tilelang.utils import frameworks
from tilelang.utils.simulated_cards import simulated_card

GPU_KINDS = ("cuda", "hip", "metal")  # in the order that the target "auto" tries them
HIP_ARCHS = ("gfx90a", "gfx942")
_MAJOR, _MINOR = 75, 76  # CUdevice_attribute


class Gpu(NamedTuple):
    """One real GPU."""

    kind: str
    number: int

    def name(self) -> str:
        """The product's name."""
        if self.kind == "metal":
            return getattr(importlib.import_module("torch").backends.mps, "get_name", lambda: "Apple GPU")()
        if self.kind == "cuda":
            return _core.cuda_device_name(self.number)
        hip_problem()
        return _core.hip_device_name(self.number) or hip_arch(self.number)


def is_simulated() -> bool:
    """Whether the environment puts the simulator in the GPU's place."""
    return env.get_default_execution_backend() == "simulator"


def has_gpu(kind: str = "cuda") -> bool:
    """Whether there is a real GPU of this kind that our kernels can run on."""
    if kind == "cuda":
        return not _core.cuda_problem() and compute_version() >= (8, 0)
    if kind == "hip":
        return not hip_problem() and hip_arch() in HIP_ARCHS
    if "tilelang.simulator.torch_cuda" in sys.modules:  # torch then answers for a simulated GPU
        return False
    if "torch" not in sys.modules and not (sys.platform == "darwin" and frameworks.has_torch()):
        return False
    return importlib.import_module("torch").backends.mps.is_available()


def first_kind() -> str | None:
    """The kind of GPU that this machine has; `None` if none is usable."""
    return next(filter(has_gpu, GPU_KINDS), None)


@functools.cache
def hip_problem() -> str:
    """Why there is no AMD GPU; empty if there is one. Ask this before any other question to HIP."""
    # Torch brings its own HIP runtime, and its streams mean nothing to another copy, even if it is imported later.
    if any(map(os.path.exists, ("/dev/kfd", "/dev/dxg"))):
        import ctypes
        import glob

        folders = [os.path.join(glob.escape(root), "lib") for root in rocm_wheel_roots()]
        for path in [path for folder in folders for path in glob.glob(f"{folder}/libamdhip64.so*")][:1]:
            with contextlib.suppress(OSError):
                ctypes.CDLL(path)
    return _core.hip_problem()


def device_count(kind: str = "cuda") -> int:
    if kind == "hip":
        return 0 if hip_problem() else _core.hip_device_count()
    return _core.cuda_device_count() if kind == "cuda" else int(has_gpu(kind))


def current_device(kind: str = "cuda") -> int:
    if kind == "metal":
        return 0
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and bool(torch.version.hip) == (kind == "hip"):
        return torch.cuda.current_device()
    if kind == "cuda":
        return _core.cuda_current_device()
    hip_problem()
    return _core.hip_current_device()


def compute_version(index: int | None = None) -> tuple[int, int]:
    """The compute capability of a real NVIDIA GPU, by default the current one."""
    return _compute_version(current_device() if index is None else index)


@functools.cache  # so that a forked child, which the driver refuses, can still compile
def _compute_version(index: int) -> tuple[int, int]:
    return _core.cuda_attribute(_MAJOR, index), _core.cuda_attribute(_MINOR, index)


def hip_arch(index: int | None = None) -> str:
    """The architecture of a real AMD GPU, such as "gfx942"; by default of the current one."""
    return _hip_arch(current_device("hip") if index is None else index)


_hip_arch = functools.cache(_core.hip_device_arch)


def usable_version() -> tuple[int, int] | None:
    """The compute capability that CUDA kernels meet, really or in the simulator; `None` if they cannot run."""
    return simulated_card().version if is_simulated() else compute_version() if has_gpu() else None


def arch_name(version: tuple[int, int]) -> str:
    """`sm_80`; from 9.0 on, `sm_90a`."""
    return f"sm_{version[0]}{version[1]}{'a' if version[0] >= 9 else ''}"


def get_current_device() -> Any:
    """The torch device that tensors for kernels go on: the current GPU, or without one the CPU."""
    import torch

    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
