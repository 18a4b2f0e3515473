"""Records the IR before and after each pass, as terminal diffs, raw files and an HTML report.

Set `TL_LOWER_TRACE` to `terminal`, `html` or `both`, or call `enable`.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tilelang.instrumentation import pass_phase
from tilelang.tools.lower_trace import adapter
from tilelang.tools.lower_trace.chain import lower_trace
from tilelang.tools.lower_trace.records import (
    STATUS_CODEGEN,
    STATUS_COMPLETED,
    STATUS_FAILED,
    STATUS_SKIPPED,
    LowerRecord,
)
from tilelang.tools.lower_trace.settings import KEEP, Settings, environment_mode, parse_mode

__all__ = [
    "STATUS_CODEGEN",
    "STATUS_COMPLETED",
    "STATUS_FAILED",
    "STATUS_SKIPPED",
    "LowerRecord",
    "activate",
    "create_pass_instrument",
    "disable",
    "enable",
    "lower_trace",
    "phase",
    "reset",
    "trace",
]


def activate() -> None:
    """The plug-in's entry point: enables tracing if `TL_LOWER_TRACE` asks for it."""
    if environment_mode() is not None:
        enable()


def enable(*, mode: Any = KEEP, trace_dir: Any = KEEP, codegen_output: Any = KEEP) -> None:
    """Traces each compile that starts from now on. What is left out keeps its value, or comes from the environment.

    `mode` is "terminal", "html", "both", or None for no tracing. `codegen_output` is where to keep the generated source
    for editing, or None for nowhere.
    """
    adapter.configure(mode=mode, trace_dir=trace_dir, codegen_output=codegen_output)


def disable() -> None:
    """Stops tracing new compiles, and forgets what was given to `enable`."""
    adapter.forget_settings()


def reset() -> None:
    """Clears the records of the active session, and starts their numbering again."""
    adapter.reset_active_session()


@contextmanager
def trace(trace_dir: str | os.PathLike[str] | None = None) -> Iterator[None]:
    """Traces to the terminal inside `with`."""
    enable(mode="terminal", trace_dir=KEEP if trace_dir is None else trace_dir)
    try:
        yield
    finally:
        disable()


def phase(name: str) -> AbstractContextManager[None]:
    """Labels the records of the passes that run inside `with`."""
    return pass_phase(name)


def create_pass_instrument(
    *, mode: str | None = None, trace_dir: str | os.PathLike[str] | None = None, context: int = 3
) -> adapter.TraceInstrument:
    """An instrument for a `PassContext` of your own. It writes under `<trace_dir>/tvm`, and has `records`."""
    chosen = parse_mode(mode) or environment_mode() or "html"
    return adapter.standalone_instrument(Settings(chosen, trace_dir), context)
