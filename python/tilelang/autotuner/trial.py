"""The outcome of one configuration, and its form in reports and files."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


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


@dataclass(frozen=True)
class Trial:
    """What became of one configuration: a latency in milliseconds, or why it failed."""

    config: dict[str, Any]
    latency: float | None = None
    calls: int = 0  # how many timed calls the latency is the mean of
    checked: bool = False  # it agreed with the reference
    failure: str | None = None
