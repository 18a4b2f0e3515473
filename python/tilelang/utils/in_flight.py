"""Keeps tensors alive while a kernel uses them, where their library would not wait for the kernel's stream."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from typing import Any

from tilelang import _core

_POLL_SECONDS = 0.002
_IDLE_POLLS = 250

_held: deque[tuple[Any, _core.StreamEvent]] = deque()
_lock = threading.Lock()
_is_watched = False


def hold(objects: Any, event: _core.StreamEvent) -> None:
    """Keep `objects` until the event has passed. A thread lets go of them, and ends when it has nothing to do."""
    global _is_watched
    with _lock:
        _held.append((objects, event))
        if _is_watched:
            return
        _is_watched = True
    threading.Thread(target=_watch, name="tilewright-in-flight", daemon=True).start()


def _watch() -> None:
    # It polls, since a daemon thread must not be inside native code when the interpreter exits.
    global _is_watched
    idle = 0
    while True:
        for _ in range(len(_held)):
            _release_or_requeue()
            idle = 0
        time.sleep(_POLL_SECONDS)
        idle += 1
        with _lock:
            if idle > _IDLE_POLLS and not _held:
                _is_watched = False
                return


def _release_or_requeue() -> None:
    objects, event = _held.popleft()
    event.leave_captures_alone()
    if not event.has_passed():
        _held.append((objects, event))


def _forget_parent() -> None:
    global _lock, _is_watched
    _lock, _is_watched = threading.Lock(), False


os.register_at_fork(after_in_child=_forget_parent)
