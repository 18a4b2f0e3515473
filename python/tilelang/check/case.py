"""What `check` runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Case:
    """`func` takes the inputs, then its one output. It passes if no element is further off than `tolerance` times the
    largest expected magnitude."""

    func: Any
    inputs: list[Any]
    expected: np.ndarray
    tolerance: float = 0


Maker = Callable[[np.random.Generator], Case]
