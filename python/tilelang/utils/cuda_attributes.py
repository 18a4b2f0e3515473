"""The CUDA driver's attributes of a GPU. Where the simulator stands in for one, they describe an H100."""

from tilelang import _core
from tilelang.errors import ToolchainError
from tilelang.utils import device

# CUdevice_attribute
SHARED_BYTES_PER_BLOCK, REGISTERS_PER_BLOCK, CLOCK_KHZ, MULTIPROCESSORS = 8, 12, 13, 16
MEMORY_CLOCK_KHZ, MEMORY_BUS_BITS, L2_BYTES, MAJOR, MINOR = 36, 37, 38, 75, 76
SHARED_BYTES_PER_MULTIPROCESSOR, SHARED_BYTES_OPT_IN, PERSISTING_L2_BYTES = 81, 97, 108

_SIMULATED = {
    SHARED_BYTES_PER_BLOCK: 48 << 10,
    REGISTERS_PER_BLOCK: 65536,
    CLOCK_KHZ: 1_980_000,
    MULTIPROCESSORS: 132,
    MEMORY_CLOCK_KHZ: 2_619_000,
    MEMORY_BUS_BITS: 5120,
    L2_BYTES: 50 << 20,
    MAJOR: device.SIMULATED_VERSION[0],
    MINOR: device.SIMULATED_VERSION[1],
    SHARED_BYTES_PER_MULTIPROCESSOR: 228 << 10,
    SHARED_BYTES_OPT_IN: 227 << 10,
    PERSISTING_L2_BYTES: 30 << 20,
}


def get_device_attribute(attr: int, device_id: int = 0) -> int:
    """The value of a `CUdevice_attribute`; a `RuntimeError` without a GPU."""
    if device.is_simulated() and attr in _SIMULATED:
        return _SIMULATED[attr]
    if problem := _core.cuda_problem():
        raise ToolchainError(problem)
    return _core.cuda_attribute(attr, device_id)
