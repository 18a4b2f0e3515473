"""The outcome of one configuration, and its form in reports and files."""

from __future__ import annotations

import enum
import hashlib
import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


def plain(value: Any) -> Any:
    """A value as JSON can hold it. What JSON lacks becomes its text."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    if value is None or type(value) in (bool, int, float):
        return value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return plain(value.item())
    return getattr(value, "__qualname__", None) or str(value)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()


def config_text(config: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in plain(config).items())


class Timing(NamedTuple):
    """A candidate's calls in one round of a search, in milliseconds. Rounds count from 1."""

    mean: float
    least: float
    noise: float | None
    calls: int
    round: int

    @classmethod
    def of(cls, times: Sequence[float], round: int) -> Timing:
        mean = statistics.fmean(times)
        noise = statistics.stdev(times) / mean if len(times) > 1 and mean else None
        return cls(mean, min(times), noise, len(times), round)


@dataclass(frozen=True)
class Trial:
    """What became of one configuration: a latency in milliseconds, or why it failed."""

    config: dict[str, Any]
    latency: float | None = None
    calls: int = 0  # how many timed calls the latency is the mean of
    checked: bool = False  # it agreed with the reference
    failure: str | None = None
    noise: float | None = None  # the standard deviation of the calls, as a share of their mean
    registers: int | None = None  # of a thread, in the GPU kernel that takes most
    shared_bytes: int | None = None  # likewise, of a block
