"""One step of a trace."""

from __future__ import annotations

from dataclasses import dataclass

STATUS_COMPLETED = "completed"
STATUS_FAILED = "failed"
STATUS_SKIPPED = "skipped"
STATUS_CODEGEN = "codegen"


@dataclass
class LowerRecord:
    """A pass, or the making of source. `index` counts from 0 in the order of starting.

    `seconds` is the time of a pass that has ended, without the time taken to record it.
    """

    phase: str
    name: str
    index: int
    before_text: str
    after_text: str
    changed: bool
    add_lines: int = 0
    del_lines: int = 0
    status: str = STATUS_COMPLETED
    error_msg: str = ""
    depth: int = 0
    parent_index: int | None = None
    seconds: float | None = None
