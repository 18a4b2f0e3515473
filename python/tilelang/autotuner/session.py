"""One run of a tuner: a stored result if one serves, and otherwise a search, whose result is stored."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilelang.autotuner import report
from tilelang.autotuner.budget import Budget
from tilelang.autotuner.candidates import Candidate, Space
from tilelang.autotuner.inputs import Inputs, InputSet
from tilelang.autotuner.journal import Journal, resume, store
from tilelang.autotuner.problem import shapes_of
from tilelang.autotuner.recall import Shelf
from tilelang.autotuner.records import Record
from tilelang.autotuner.search import Search
from tilelang.autotuner.trial import Trial, config_text
from tilelang.autotuner.workers import RayWorker, Worker

_FAILURES_SHOWN = 20


class Outcome(NamedTuple):
    """`trials` begins with the winner's. The times were measured on `device`, with inputs of these `shapes`."""

    winner: Candidate
    trials: tuple[Trial, ...]
    ref_latency: float | None
    device: str
    shapes: Mapping[str, Any] | None


def _winner_first(trials: Sequence[Trial], winner: int) -> tuple[Trial, ...]:
    return trials[winner], *report.by_time([*trials[:winner], *trials[winner + 1 :]])


def all_failed(candidates: Sequence[Candidate]) -> RuntimeError:
    causes = report.table([each.trial() for each in candidates], None, _FAILURES_SHOWN)
    return RuntimeError(f"Auto-tuning failed: no configuration works. autotuner.log has the details.\n{causes}")


@dataclass
class Session:
    space: Space
    inputs: Inputs
    search: Search
    shelf: Shelf
    workers: Sequence[Worker]
    budget: Budget
    log: logging.Logger
    _record: Record | None = None  # the one that a search is to go on with, or to replace

    def recall(self) -> Outcome | None:
        """The stored result of this search, if its winner still works. If there is none, `measure` is next."""
        record = self._record = self.shelf.same_code()
        if record and (record.winner is None or self.budget.seconds > (record.time_budget or math.inf)):
            resume(record, self.space.candidates)
            return None
        record = record or self.shelf.same_definition()
        older = [] if record else [each for fits, each in self.shelf.unlabelled(self._best_call) if fits]
        if older:
            record = self.shelf.labelled(older[0])
        outcome = self._kept(record) if record else None
        if outcome is None:
            self._record = None if older else record
            for candidate in self.space.candidates:
                candidate.forget_results()
        elif record and older:
            self.log.info("The result in %s is kept, and is written to %s", older[0].path, record.path.name)
            store(record)
        return outcome

    def nearest(self) -> Outcome:
        """The nearest stored result whose winner works for this call."""
        shelf, refused = self.shelf, list[str]()
        for record in shelf.nearest(self._best_call):
            if outcome := self._kept(record):
                if not shelf.is_for_this_call(record):
                    level = logging.INFO if record.device == shelf.device else logging.WARNING
                    where = f"for {report.shapes_text(outcome.shapes or {}) or 'unknown inputs'} on {record.device}"
                    self.log.log(level, "`%s` takes the configuration that was tuned %s", record.kernel, where)
                return outcome
            refused.append(f"{record.path}: its winner fails for this call")
        reasons = [*refused, *(f"{path} cannot be read: {reason}" for path, reason in shelf.unreadable.items())]
        place = f"in {shelf.folder}" if shelf.folder else "with the tuning cache switched off"
        head = f"Searching is switched off, and `{shelf.problem.function}` has no stored result {place}"
        hint = "hint: tune it once, and set TILELANG_AUTO_TUNING_DIR to the same folder there and here"
        raise RuntimeError("\n".join([head, *reasons, hint]))

    def measure(self, threads: int, reference_inputs: InputSet | None) -> Outcome:
        candidates, gpu = self.space.candidates, self.workers[0].gpu
        journal = Journal(self._record or self.shelf.fresh(), candidates)
        try:
            if self.shelf.device == "simulator":
                self.log.warning("Simulated times are meaningless, so the first configuration that works is taken")
                winner = self.search.first_that_works(self.workers[0])
            else:
                overlap = gpu is not None or isinstance(self.workers[0], RayWorker)
                winner = self.search.run(self.workers, threads, overlap, journal)
        except BaseException:
            journal.save()
            raise
        if winner is None:
            journal.discard()
            raise all_failed(candidates)
        assert winner.inputs is not None
        shapes = shapes_of(winner.named_inputs(), winner.inputs.values)
        is_cut_short = self.budget.is_limited and not all(each.is_settled for each in candidates)
        journal.save(
            winner,
            problem=replace(self.shelf.problem, inputs=shapes),
            time_budget=self.budget.seconds if is_cut_short else None,
            ref_latency=None,
        )
        timed_on = reference_inputs or winner.inputs
        ref_latency = timed_on.time_reference(None if gpu else "cpu", self.budget.left() * 1e3 / 2)
        if ref_latency is not None:
            journal.save(winner, ref_latency=ref_latency)
        trials = _winner_first([each.trial() for each in candidates], candidates.index(winner))
        return Outcome(winner, trials, ref_latency, self.shelf.device, shapes)

    def _can_run(self, candidate: Candidate) -> bool:
        return self.space.trace(candidate) and self.inputs.are_possible(candidate.params())

    def _best_call(self, candidate: Candidate) -> float | None:
        return self.search.best_call(self.workers[0], candidate) if self._can_run(candidate) else None

    def _kept(self, record: Record) -> Outcome | None:
        """The record's result, if its winner compiles for this call and agrees with today's reference."""
        winner = self.space.find(record.best.trial.config)
        assert winner is not None and record.winner is not None
        name = config_text(winner.config)
        if self.search.compiles(winner) and self.search.checks:
            if self._can_run(winner):
                self.search.check(self.workers[0], winner)
            else:
                self.log.warning("The stored winner %s is not checked, since there are no inputs for it", name)
        if winner.failure:
            self.log.warning("The winner in %s, %s, is not kept: %s", record.path, name, winner.failure)
            return None
        trials = [
            replace(row.trial, config=(self.space.find(row.trial.config) or row.trial).config) for row in record.rows
        ]
        shapes = record.problem.inputs if record.problem else None
        return Outcome(winner, _winner_first(trials, record.winner), record.ref_latency, record.device, shapes)
