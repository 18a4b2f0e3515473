"""Tracing a fixed list of passes, with no session."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from tilelang.language.module import IRModule
from tilelang.tools.lower_trace.recorder import Recorder, say
from tilelang.tools.lower_trace.settings import MODES


def _is_pair(step: Any) -> bool:
    return isinstance(step, (tuple, list)) and len(step) == 2 and isinstance(step[0], str)


def _named(step: Any) -> tuple[str, Any]:
    if _is_pair(step):
        return step[0], step[1]
    name = step.info.name if hasattr(step, "info") else getattr(step, "__name__", type(step).__name__)
    return str(name).rpartition(".")[2], step


def lower_trace(
    func_or_mod: Any,
    passes: Any,
    *,
    mode: str = "terminal",
    context: int = 3,
    html_path: str | os.PathLike[str] = "lower_trace_report.html",
) -> list[dict[str, Any]]:
    """Applies a pass, a `(name, pass)` pair or a list of either, and shows what each step changed.

    Each step gives a dict of `name`, `before_script`, `after_script`, `diff_lines`, `insertions`, `deletions` and
    `changed`. If a pass raises, the report is written before the error is passed on.
    """
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    steps = [_named(step) for step in ([passes] if callable(passes) or _is_pair(passes) else passes)]
    mod = func_or_mod if isinstance(func_or_mod, IRModule) else IRModule({"main": func_or_mod})
    report = None if mode == "terminal" else Path(html_path)
    recorder = Recorder("selected passes", directory=None, report=report, diffs=mode != "html", context=context)
    results = []
    try:
        for name, step in steps:
            record = recorder.start("lower_trace", name, recorder.next_index(), mod)
            try:
                mod = step(mod)
            except BaseException as error:
                recorder.fail(record, error)
                raise
            diff = recorder.complete(record, mod)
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
