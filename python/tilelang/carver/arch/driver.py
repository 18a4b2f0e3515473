"""What the CUDA driver says of a GPU. Where the simulator stands in for one, these describe the simulated card."""

from __future__ import annotations

from typing import Any

from tilelang import _core
from tilelang.utils import device
from tilelang.utils.cuda_attributes import (
    MULTIPROCESSORS,
    PERSISTING_L2_BYTES,
    REGISTERS_PER_BLOCK,
    SHARED_BYTES_OPT_IN,
    SHARED_BYTES_PER_BLOCK,
    get_device_attribute,
)

_UNITS = {"bytes": 1, "kb": 1 << 10, "mb": 1 << 20}


def get_num_sms(device_id: int = 0) -> int:
    """The number of multiprocessors."""
    return get_device_attribute(MULTIPROCESSORS, device_id)


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    """The shared memory that a block gets without asking for more, in "bytes", "kb" or "mb"."""
    return get_device_attribute(SHARED_BYTES_PER_BLOCK, device_id) // _UNITS[format]


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    """The most shared memory that a block can have, in "bytes", "kb" or "mb"."""
    return get_device_attribute(SHARED_BYTES_OPT_IN, device_id) // _UNITS[format]


def get_registers_per_block(device_id: int = 0) -> int:
    """The most 32-bit registers that a block can have."""
    return get_device_attribute(REGISTERS_PER_BLOCK, device_id)


def get_persisting_l2_cache_max_size(device_id: int = 0) -> int:
    """The most bytes of the L2 cache that can be set aside."""
    return get_device_attribute(PERSISTING_L2_BYTES, device_id)


def get_cuda_device_properties(device_id: int = 0) -> Any:
    """torch's record of the device, or None without a GPU."""
    if not device.has_gpu():
        return None
    import torch

    return torch.cuda.get_device_properties(device_id)


def get_device_name(device_id: int = 0) -> str | None:
    """The GPU's name, or None without one."""
    return _core.cuda_device_name(device_id) if device.has_gpu() else None
