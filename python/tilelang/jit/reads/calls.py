"""Tells which functions a trace runs, each just before it first starts."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

# The file and the name of a function. These are the same for the code that the tracer makes of a kernel or a macro.
Label = tuple[str, str]
EVERY: Label = ("", "")  # stands for all functions, when there is no telling which ran
Listener = Callable[[Label], None]


def label_of(code: CodeType) -> Label:
    return code.co_filename, code.co_name


class _Thread(threading.local):
    def __init__(self) -> None:
        self.listeners: list[Listener] = []  # a trace may start another
        self.seen: dict[int, CodeType] = {}


_thread = _Thread()


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Uses Python's tracing hook or, if a debugger or a coverage tool has that, its profiling hook."""
    listeners, seen = _thread.listeners, _thread.seen

    def hook(frame: FrameType, event: str, argument: Any) -> None:
        if id(frame.f_code) not in seen:
            seen[id(frame.f_code)] = frame.f_code
            for each in listeners:
                each(label_of(frame.f_code))

    hooks: Any = ((sys.gettrace, sys.settrace), (sys.getprofile, sys.setprofile))
    installed, install = next((pair for pair in hooks if pair[0]() is None), (None, None))
    # A nested trace has the outer one's hook already, unless there was none to be had.
    is_outermost = not listeners
    if install is None and not any(getattr(get(), "__code__", None) is hook.__code__ for get, _ in hooks):
        listener(EVERY)
    listeners.append(listener)
    seen.clear()
    if install and is_outermost:
        install(hook)
    try:
        yield
    finally:
        if install and is_outermost:
            install(None) if installed and installed() is hook else listener(EVERY)  # a breakpoint took it over
            seen.clear()
        listeners.pop()
