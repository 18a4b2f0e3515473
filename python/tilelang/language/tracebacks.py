"""Takes Tilewright's own frames out of the traceback of a mistake in a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

from tilelang.env import env
from tilelang.errors import CompileError

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Besides our own: we trace in context managers, and compile in a thread pool behind a progress bar.
_HIDDEN = ("tilelang", "contextlib", "concurrent", "tqdm")


def _is_hidden(entry: TracebackType) -> bool:
    return str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0] in _HIDDEN


def _shortened(error: Exception) -> TracebackType | None:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    # Any other exception that our own code raised may be our bug, and a report of it needs every frame.
    if (_is_hidden(entries[-1]) and not isinstance(error, CompileError)) or env.get_default_verbose():
        return error.__traceback__
    for each in reversed(entries):
        if not _is_hidden(each):
            entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return entry


def showing_user_frames(function: _Function) -> _Function:
    """A decorator for the functions through which users trace or compile a kernel."""

    @functools.wraps(function)
    def entry_point(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            error.__traceback__ = _shortened(error)
            raise error  # TILELANG_VERBOSE=1 shows Tilewright's frames too

    return cast(_Function, entry_point)
