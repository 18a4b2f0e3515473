"""Keeps the records of one trace, and shows each as it comes."""

from __future__ import annotations

import difflib
import itertools
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilelang.tools.lower_trace.files import file_name
from tilelang.tools.lower_trace.records import STATUS_CODEGEN, STATUS_COMPLETED, STATUS_FAILED, LowerRecord
from tilelang.tools.lower_trace.report import Report

_COLOURS = {"+": "32", "-": "31", "@": "36"}


def say(text: str) -> None:
    """Prints in one write, so that compiles in other threads do not cut in."""
    sys.stdout.write(f"[lower_trace] {text}\n")


def text_of(mod: Any) -> str:
    """A module's IR."""
    return str(mod.script() if hasattr(mod, "script") else mod)


def _coloured(line: str) -> str:
    colour = None if os.environ.get("NO_COLOR") or not sys.stdout.isatty() else _COLOURS.get(line[:1])
    return f"\033[{colour}m{line}\033[0m" if colour else line


class Recorder:
    """Raw files go under `directory` and the report to `report`, where these are given."""

    def __init__(
        self, title: str, *, directory: Path | None, report: Path | None, diffs: bool, context: int = 3
    ) -> None:
        self.records: list[LowerRecord] = []
        self.report = Report(report, title) if report else None
        self._directory, self._diffs, self._context = directory, diffs, context
        self._numbers = itertools.count()
        self._has_warned = False
        self._own_seconds = 0.0
        self._starts: dict[int, float] = {}

    def next_index(self) -> int:
        """The number of the step that starts now."""
        return next(self._numbers)

    def clear(self) -> None:
        """Forgets all records."""
        self.records.clear()
        self._numbers = itertools.count()
        if self.report:
            self.report = Report(self.report.path, self.report.title)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A trace that cannot be written must not fail the compile."""
        try:
            yield
        except OSError as error:
            if not self._has_warned:
                warnings.warn(f"[lower_trace] cannot write the trace: {error}", RuntimeWarning, stacklevel=3)
            self._has_warned = True

    @contextmanager
    def off_the_clock(self) -> Iterator[float]:
        """Gives the time on a clock that stands still while steps are recorded, so that no pass is charged for that."""
        entered = time.perf_counter()
        yield entered - self._own_seconds
        self._own_seconds += time.perf_counter() - entered

    def start(self, phase: str, name: str, index: int, mod: Any, **nesting: Any) -> LowerRecord:
        """Until a step ends it stands as failed, which is what the report should say if the process dies in it."""
        with self.off_the_clock() as now:
            self._starts[index] = now
            record = LowerRecord(phase, name, index, text_of(mod), "", False, **nesting)
            record.status, record.error_msg = STATUS_FAILED, "This step did not finish."
            self._save(record, "before.tir", record.before_text, mod)
        return record

    def complete(self, record: LowerRecord, mod: Any) -> list[str]:
        """Ends a pass, and gives its unified diff."""
        with self.off_the_clock() as now:
            record.seconds = now - self._starts[record.index]
            record.after_text, record.status, record.error_msg = text_of(mod), STATUS_COMPLETED, ""
            record.changed = record.after_text != record.before_text
            sides = (record.before_text.splitlines(), record.after_text.splitlines(), "before", "after")
            diff = list(difflib.unified_diff(*sides, n=self._context, lineterm="")) if record.changed else []
            record.add_lines = sum(line.startswith("+") for line in diff[2:])
            record.del_lines = sum(line.startswith("-") for line in diff[2:])
            verdict = f"CHANGED (+{record.add_lines} -{record.del_lines})" if record.changed else "NO-OP"
            self._end(record, "after.tir", verdict, diff, mod)
        return diff

    def complete_codegen(self, record: LowerRecord, source: str) -> None:
        """Ends the making of a source."""
        record.after_text, record.status, record.error_msg = source, STATUS_CODEGEN, ""
        record.changed, record.add_lines = source != record.before_text, len(source.splitlines())
        self._end(record, "after.cpp", "CODEGEN", [])

    def fail(self, record: LowerRecord, error: BaseException | None) -> None:
        """Ends a step that raised."""
        if error is not None:
            record.error_msg = str(error) or type(error).__name__
        self._end(record, "after.tir", f"FAILED: {record.error_msg}", [])

    def _end(self, record: LowerRecord, suffix: str, verdict: str, diff: list[str], mod: Any = None) -> None:
        self.records.append(record)
        self.records.sort(key=lambda each: each.index)
        self._save(record, suffix, record.after_text, mod)
        lines = [f"{record.phase}/{record.index:02d}_{record.name}: {verdict}"]
        say("\n".join(lines + [_coloured(line) for line in diff if self._diffs]))

    def _save(self, record: LowerRecord, suffix: str, text: str, mod: Any) -> None:
        with self.writing():
            if self._directory:
                folder = self._directory / file_name(record.phase)
                folder.mkdir(parents=True, exist_ok=True)
                path = folder / f"{record.index:02d}_{file_name(record.name)}_{suffix}"
                path.write_text(text, encoding="utf-8", errors="backslashreplace")
        with self.writing():
            if self.report:
                self.report.add_record(record, mod)
