"""The NVIDIA cards that the simulator can stand in for. They decide what device queries answer."""

from __future__ import annotations

from typing import NamedTuple

from tilelang.env import env


class Card(NamedTuple):
    """One product, as its driver describes it."""

    name: str
    version: tuple[int, int]
    multiprocessors: int
    resident_threads: int  # of a multiprocessor
    shared_kib: int  # of a multiprocessor; a block can have all but one
    l2_mib: int
    memory_gib: int
    clock_mhz: int
    memory_clock_mhz: int
    memory_bus_bits: int


CARDS = {
    "sm_90a": Card("NVIDIA H100 80GB HBM3", (9, 0), 132, 2048, 228, 50, 80, 1980, 2619, 5120),
    "sm_100a": Card("NVIDIA B200", (10, 0), 148, 2048, 228, 126, 178, 1965, 3996, 7680),
    "sm_120a": Card("NVIDIA GeForce RTX 5090", (12, 0), 170, 1536, 100, 96, 32, 2407, 14001, 512),
}


def card_with_arch(arch: str) -> Card:
    """A `ValueError` if there is none."""
    if arch not in CARDS:
        raise ValueError(
            f"the simulator has no card with the architecture {arch!r}; the choices are {', '.join(CARDS)}"
        )
    return CARDS[arch]


def simulated_card() -> Card:
    """The card that the environment names."""
    return card_with_arch(env.TILELANG_SIMULATOR_ARCH)
