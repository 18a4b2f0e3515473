"""The forerunner of the lower trace, kept for the programs and scripts that name it."""

from __future__ import annotations

from typing import Any

from tilelang.tools.lower_trace import lower_trace


def pass_diff(
    func_or_mod: Any, passes: Any, *, mode: str = "terminal", context: int = 3, html_path: Any = "pass_diff_report.html"
) -> list[dict[str, Any]]:
    """The same as `tilelang.tools.lower_trace.lower_trace`."""
    return lower_trace(func_or_mod, passes, mode=mode, context=context, html_path=html_path)
