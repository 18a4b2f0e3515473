"""The older home of `tilelang.backend.target`."""

from __future__ import annotations

from tilelang.backend.target import (
    AVALIABLE_TARGETS,
    Target,
    check_hip_availability,
    determine_target,
    target_is_cuda,
    target_is_hip,
    target_is_metal,
)
from tilelang.contrib.nvcc import is_hopper
from tilelang.language.fp8 import determine_fp8_type, determine_torch_fp8_type
from tilelang.utils import device

__all__ = [
    "AVALIABLE_TARGETS",
    "Target",
    "check_cuda_availability",
    "check_hip_availability",
    "determine_fp8_type",
    "determine_target",
    "determine_torch_fp8_type",
    "target_is_cuda",
    "target_is_hip",
    "target_is_hopper",
    "target_is_metal",
]


def check_cuda_availability() -> bool:
    """Whether CUDA kernels can run here."""
    return device.usable_version() is not None


target_is_hopper = is_hopper
