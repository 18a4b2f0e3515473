"""Descriptions of devices."""

from __future__ import annotations

from typing import Any

from tilelang import _core
from tilelang.carver.arch import driver
from tilelang.errors import ToolchainError
from tilelang.utils import cuda_attributes as attributes
from tilelang.utils import device


class CUDA:
    """GPU 0; a `RuntimeError` if there is none."""

    platform = "CUDA"
    warp_size = 32

    def __init__(self, target: Any = "cuda") -> None:
        ask = attributes.get_device_attribute
        self.target = target
        self.sm_version = ask(attributes.MAJOR) * 10 + ask(attributes.MINOR)
        self.compute_capability = str(self.sm_version)
        self.compute_max_core = ask(attributes.MULTIPROCESSORS)
        self.smem_cap = ask(attributes.SHARED_BYTES_PER_BLOCK)
        self.max_smem_usage = ask(attributes.SHARED_BYTES_OPT_IN)
        self.reg_cap = ask(attributes.REGISTERS_PER_BLOCK)
        self.l2_cache_size_bytes = ask(attributes.L2_BYTES)
        per_cycle = _core.cuda_target(f"sm_{self.sm_version}").matrix_flops_per_cycle if self.sm_version >= 80 else 0
        self.peak_tflops = per_cycle * self.compute_max_core * ask(attributes.CLOCK_KHZ) / 1e9 if per_cycle else None
        self.peak_bandwidth_GBps = 2 * ask(attributes.MEMORY_CLOCK_KHZ) * ask(attributes.MEMORY_BUS_BITS) / 8e6

    @property
    def name(self) -> str:
        """The product's name."""
        return driver.get_device_name() or f"simulated sm_{self.sm_version}"


class CDNA:
    """AMD GPU 0; a `RuntimeError` if there is none."""

    platform = "CDNA"
    warp_size = 64

    def __init__(self, target: Any = "hip") -> None:
        if problem := device.hip_problem():
            raise ToolchainError(problem)
        self.target = target
        self.name = device.Gpu("hip", 0).name()
        self.compute_capability = device.hip_arch(0).removeprefix("gfx")
        self.compute_max_core = _core.hip_attribute(_core.HIP_MULTIPROCESSORS, 0)
        self.smem_cap = self.max_smem_usage = _core.hip_attribute(_core.HIP_SHARED_BYTES, 0)
        self.l2_cache_size_bytes = _core.hip_attribute(_core.HIP_L2_BYTES, 0)


def auto_infer_current_arch() -> CUDA | CDNA:
    """The description of the GPU in use."""
    return CDNA() if not device.is_simulated() and device.first_kind() == "hip" else CUDA()
