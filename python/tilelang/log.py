"""The `tilelang` logger, and progress bars."""

from __future__ import annotations

import functools
import logging
import sys
import threading
from typing import Any

from tilelang.forks import forks_held_off


class _BarLock:
    """The lock of our progress bars. Its holder also holds forks off, so a child never inherits it locked."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def acquire(self) -> bool:
        forks_held_off.__enter__()
        try:
            return self._lock.acquire()
        except BaseException:
            forks_held_off.__exit__(None, None, None)
            raise

    def release(self, *_error: Any) -> None:
        self._lock.release()
        forks_held_off.__exit__(None, None, None)

    __enter__, __exit__ = acquire, release


@functools.cache
def progress_bars() -> Any:
    """A subclass of tqdm with a lock of its own. tqdm's default lock is not safe across a fork."""
    with forks_held_off:
        from tqdm import tqdm

    bars: Any = type("tqdm", (tqdm,), {"monitor_interval": 0})
    bars.__init__ = functools.partialmethod(tqdm.__init__, disable=None)  # drawn only on a terminal
    bars.set_lock(_BarLock())
    return bars


class _StandardOutput(logging.Handler):
    """Writes to whatever `sys.stdout` is at the time, and around a progress bar if there is one."""

    def handle(self, record: logging.LogRecord) -> bool:
        with forks_held_off:
            return bool(super().handle(record))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            has_bars = hasattr(sys.modules.get("tqdm"), "tqdm")
            (progress_bars().write if has_bars else print)(self.format(record), file=sys.stdout)
        except (OSError, ValueError):
            self.handleError(record)


def set_log_level(level: str | int) -> None:
    """Set the level of the `tilelang` logger, by name (an unknown one means INFO) or number."""
    number = logging.getLevelName(level.upper()) if isinstance(level, str) else level
    logger.setLevel(number if isinstance(number, int) else logging.INFO)


logger = logging.getLogger("tilelang")
_handler = _StandardOutput()
_handler.setFormatter(logging.Formatter("%(asctime)s [tilelang:%(levelname)s] %(message)s", "%H:%M:%S"))
logger.addHandler(_handler)
logger.propagate = False
set_log_level("INFO")
