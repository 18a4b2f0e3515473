"""Chooses the stored result that serves a call."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

from tilelang.autotuner.candidates import Candidate, Space
from tilelang.autotuner.problem import Problem
from tilelang.autotuner.records import Record, Row, file_name, read_folder
from tilelang.autotuner.trial import digest

_SAME_TIME_RATIO = 1.5
_LAUNCH_MS = 0.02  # is added to both times, since the shortest ones vary by more than any ratio

Stopwatch = Callable[[Candidate], float | None]


class Shelf:
    """The records in a folder, as seen from one problem on one device. With no folder, there are none."""

    def __init__(
        self,
        folder: Path | None,
        kernel: str,
        device: str,
        problem: Problem,
        space: Space,
        format_1_keys: Callable[[], Collection[str]],
    ) -> None:
        self.folder, self.device, self.problem = folder, device, problem
        self._kernel, self._space, self._format_1_keys = kernel, space, format_1_keys
        self._records, self.unreadable = read_folder(folder, kernel) if folder else ([], {})

    def same_code(self) -> Record | None:
        """The record of this very search, finished or not: every candidate that it tried has the same IR today."""
        return next((each for each in self._same_searches() if self._has_same_code(each)), None)

    def same_definition(self) -> Record | None:
        """A finished record whose IR differs only because of an upgrade, or of values that share a search."""
        finished = (each for each in self._same_searches() if each.winner is not None)
        return next((each for each in finished if each.problem and each.problem.stands_for(self.problem)), None)

    def unlabelled(self, stopwatch: Stopwatch) -> list[tuple[bool, Record]]:
        """The results of format 1 for these configurations, the likeliest first, each with whether it fits this call.

        Such a file has only a hash of its call and its IR. If none has this call's, perhaps since the IR has changed,
        one fits if its winner takes about the time that it recorded and no newer record has taken it over.
        """
        finished = [each for each in self._records if each.winner is not None and each.device == self.device]
        older = [each for each in finished if not each.problem and self._has_same_configs(each)]
        keys = self._format_1_keys() if older else ()
        if own := [(True, each) for each in older if each.key in keys]:
            return own
        taken = {each.best.trial.latency for each in finished if each.problem}
        found, timed = [], functools.cache(stopwatch)
        for record in older:
            if (recorded := record.best.trial.latency or 0) not in taken:
                now = timed(self._space.candidates[record.winner or 0])
                ratio = math.inf if now is None else (now + _LAUNCH_MS) / (recorded + _LAUNCH_MS)
                found.append((max(ratio, 1 / ratio), record))
        return [(ratio <= _SAME_TIME_RATIO, record) for ratio, record in sorted(found, key=lambda pair: pair[0])]

    def labelled(self, old: Record) -> Record:
        """A record of format 1 as a new one for this problem."""

        def row(saved: Row, candidate: Candidate) -> Row:
            self._space.trace(candidate)
            return saved._replace(identity=candidate.identity)

        rows = tuple(map(row, old.rows, self._space.candidates))
        return replace(old, path=self._free_path(), problem=self.problem, rows=rows)

    def fresh(self) -> Record | None:
        """An empty record for this problem, under a name that no other file has."""
        return Record(self._free_path(), self._kernel, self.device, self.problem, ()) if self.folder else None

    def nearest(self, stopwatch: Stopwatch) -> Iterator[Record]:
        """The finished records of this function whose winner is among its configurations, the nearest first."""
        records = sorted(filter(self._may_serve, self._records), key=self._distance)
        if records and self.is_for_this_call(records[0]):
            yield records.pop(0)
        older = self.unlabelled(stopwatch)
        yield from (record for fits, record in older if fits)
        yield from records
        yield from (record for fits, record in older if not fits)

    def is_for_this_call(self, record: Record) -> bool:
        if record.problem is None or record.device != self.device:
            return False
        unlike, is_other_bucket, doublings = record.problem.distance(self.problem)
        return not unlike and not is_other_bucket and (not doublings or bool(self.problem.bucket))

    def _may_serve(self, record: Record) -> bool:
        """Many kernels share a name such as `main`, so the function's name or the winner's IR must agree too."""
        if record.problem is None or record.winner is None or record.problem.target != self.problem.target:
            return False
        winner = self._space.find(record.best.trial.config)
        is_namesake = record.problem.function == self.problem.function
        return winner is not None and (is_namesake or self._is_same(winner, record.best))

    def _distance(self, record: Record) -> tuple[float, ...]:
        theirs, winner = record.problem, self._space.find(record.best.trial.config)
        assert theirs is not None and winner is not None
        has_same_code = self.is_for_this_call(record) and self._is_same(winner, record.best)
        ties = not has_same_code, theirs.definition != self.problem.definition, theirs.settings != self.problem.settings
        return record.device != self.device, *theirs.distance(self.problem), *ties

    def _same_searches(self) -> Iterator[Record]:
        for record in self._records:
            if record.problem and record.device == self.device and record.problem.is_same_search(self.problem):
                if self._has_same_configs(record):
                    yield record

    def _has_same_configs(self, record: Record) -> bool:
        return digest([row.trial.config for row in record.rows]) == self._space.configs_hash

    def _has_same_code(self, record: Record) -> bool:
        tried = [pair for pair in zip(self._space.candidates, record.rows, strict=True) if pair[1].identity is not None]
        return any(row.identity for _, row in tried) and all(itertools.starmap(self._is_same, tried))

    def _is_same(self, candidate: Candidate, row: Row) -> bool:
        self._space.trace(candidate)
        return candidate.identity == row.identity

    def _free_path(self) -> Path:
        assert self.folder is not None
        first, used = self._space.first(), {*self.unreadable, *(each.path for each in self._records)}
        keys = (digest([self.device, vars(self.problem), first and first.identity, n]) for n in itertools.count())
        return next(path for key in keys if (path := self.folder / file_name(self._kernel, key)) not in used)
