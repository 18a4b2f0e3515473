"""Keeps a search's results in its record as they come, so that it can resume."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilelang.autotuner.candidates import Candidate
from tilelang.autotuner.records import Record, Row
from tilelang.autotuner.trial import Timing
from tilelang.log import logger

_SAVE_EVERY_SECONDS = 0.5


def resume(record: Record, candidates: Sequence[Candidate]) -> None:
    """Gives the candidates their recorded times, as those of a first round, and their timeouts and crashes.

    Whether a candidate compiles, or agrees with the reference, may have changed since.
    """
    for candidate, (trial, _, identity) in zip(candidates, record.rows, strict=True):
        if not identity:
            continue
        if trial.latency is not None:
            candidate.timing = Timing(trial.latency, trial.latency, trial.noise, trial.calls, 1)
            candidate.registers, candidate.shared_bytes = trial.registers, trial.shared_bytes
        elif (trial.failure or "").startswith(("timed out", "crashed")):
            candidate.failure = trial.failure


def _row(candidate: Candidate) -> Row:
    trial, timing = candidate.trial(), candidate.original.timing
    return Row(trial, timing.round if timing else 0, candidate.identity if timing or trial.failure else None)


def store(record: Record) -> bool:
    """Whether it could be written. A failure is not worth the result of a search."""
    try:
        record.write()
    except OSError as error:
        logger.warning("Tuning results are not saved: %s", error)
        return False
    return True


class Journal:
    """Writes the candidates into `record`; with no record, nothing is written."""

    def __init__(self, record: Record | None, candidates: Sequence[Candidate]) -> None:
        self._record = record
        self._candidates = candidates
        self._saved_at = time.monotonic()
        self._lock = threading.Lock()

    def note_progress(self) -> None:
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self.save()

    def save(self, winner: Candidate | None = None, **fields: Any) -> None:
        """Only another winner replaces a finished record, which may have been shipped."""
        with self._lock:
            if self._record is None or (self._record.winner is not None and winner is None):
                return
            rows, index = tuple(map(_row, self._candidates)), self._candidates.index(winner) if winner else None
            if not any(row.identity for row in rows):  # nothing would tell which search it is
                return
            self._record = replace(self._record, rows=rows, winner=index, **fields)
            if not store(self._record):
                self._record = None
            self._saved_at = time.monotonic()

    def discard(self) -> None:
        if self._record is not None and self._record.winner is None:
            with contextlib.suppress(OSError):
                self._record.path.unlink()
