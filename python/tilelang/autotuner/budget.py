"""The time that a search may take."""

from __future__ import annotations

import math
import time

from tilelang.env import env


class Budget:
    """Counts from its creation. `None` defers to the environment, and 0 means no limit."""

    def __init__(self, seconds: float | None) -> None:
        if seconds is None:
            seconds = env.get_number("TILELANG_AUTO_TUNING_TIME_BUDGET", float)
        if not isinstance(seconds, int | float) or not seconds >= 0:
            raise ValueError(f"time_budget must be a number of seconds, or 0 for no limit, not {seconds!r}")
        self.seconds = seconds or math.inf
        self.is_limited = self.seconds < math.inf
        self._start = time.monotonic()

    def left(self, share: float = 1) -> float:
        """The seconds until this share of the budget is spent; 0 afterwards."""
        return max(self._start + share * self.seconds - time.monotonic(), 0)
