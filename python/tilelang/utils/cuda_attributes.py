"""The CUDA driver's attributes of a GPU. Where the simulator stands in for one, they describe the simulated card."""

from tilelang import _core
from tilelang.errors import ToolchainError
from tilelang.utils import device
from tilelang.utils.simulated_cards import Card, simulated_card

# CUdevice_attribute
SHARED_BYTES_PER_BLOCK, REGISTERS_PER_BLOCK, CLOCK_KHZ, MULTIPROCESSORS = 8, 12, 13, 16
MEMORY_CLOCK_KHZ, MEMORY_BUS_BITS, L2_BYTES, MAJOR, MINOR = 36, 37, 38, 75, 76
SHARED_BYTES_PER_MULTIPROCESSOR, SHARED_BYTES_OPT_IN, PERSISTING_L2_BYTES = 81, 97, 108


def _attributes_of(card: Card) -> dict[int, int]:
    return {
        SHARED_BYTES_PER_BLOCK: 48 << 10,
        REGISTERS_PER_BLOCK: 65536,
        CLOCK_KHZ: card.clock_mhz * 1000,
        MULTIPROCESSORS: card.multiprocessors,
        MEMORY_CLOCK_KHZ: card.memory_clock_mhz * 1000,
        MEMORY_BUS_BITS: card.memory_bus_bits,
        L2_BYTES: card.l2_mib << 20,
        MAJOR: card.version[0],
        MINOR: card.version[1],
        SHARED_BYTES_PER_MULTIPROCESSOR: card.shared_kib << 10,
        SHARED_BYTES_OPT_IN: card.shared_kib - 1 << 10,
        PERSISTING_L2_BYTES: card.l2_mib * 3 // 5 << 20,
    }


def get_device_attribute(attr: int, device_id: int = 0) -> int:
    """The value of a `CUdevice_attribute`; a `RuntimeError` without a GPU."""
    if device.is_simulated() and attr in (simulated := _attributes_of(simulated_card())):
        return simulated[attr]
    if problem := _core.cuda_problem():
        raise ToolchainError(problem)
    return _core.cuda_attribute(attr, device_id)
