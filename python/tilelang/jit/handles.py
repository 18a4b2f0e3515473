"""Strings that stand for our objects in the graphs of `torch.compile`."""

from __future__ import annotations

import os
import weakref
from typing import Any

# Handles are random, so a handle from another process never names an object of this one.
handled: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def handle_for(value: Any) -> str:
    """A new handle, which lasts as long as `value` does."""
    handle = "h" + os.urandom(12).hex()
    handled[handle] = value
    return handle
