"""Tracing a fixed list of passes, with no session."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from tilelang_devkit.lower_trace.recorder import Recorder, say, text_of
from tilelang_devkit.lower_trace.records import STATUS_COMPLETED, LowerRecord
from tilelang_devkit.lower_trace.settings import MODES


def _is_pair(step: Any) -> bool:
    return isinstance(step, (tuple, list)) and len(step) == 2 and isinstance(step[0], str)


def _named(step: Any) -> tuple[str, Any]:
    if _is_pair(step):
        return step[0], step[1]
    name = step.info.name if hasattr(step, "info") else getattr(step, "__name__", type(step).__name__)
    return str(name).rpartition(".")[2], step


def trace_chain(
    mod: Any, passes: Any, mode: str, context: int, html_path: str | os.PathLike[str]
) -> list[dict[str, Any]]:
    """See `lower_trace`."""
    from tilelang.language.module import IRModule

    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    steps = [_named(step) for step in ([passes] if callable(passes) or _is_pair(passes) else passes)]
    if not isinstance(mod, IRModule):
        mod = IRModule({"main": mod})
    report = None if mode == "terminal" else Path(html_path)
    recorder = Recorder("selected passes", directory=None, report=report, diffs=mode != "html", context=context)
    results = []
    try:
        for name, step in steps:
            record = recorder.start(LowerRecord("lower_trace", name, recorder.next_index(), text_of(mod), "", False))
            try:
                mod = step(mod)
            except BaseException as error:
                recorder.fail(record, error)
                raise
            diff = recorder.complete(record, text_of(mod), STATUS_COMPLETED)
            results.append(
                {
                    "name": name,
                    "before_script": record.before_text,
                    "after_script": record.after_text,
                    "diff_lines": diff,
                    "insertions": record.add_lines,
                    "deletions": record.del_lines,
                    "changed": record.changed,
                }
            )
    finally:
        if recorder.report and recorder.report.exists:
            say(f"report: {report}")
    return results
