"""Finds the fastest candidate that is right.

Threads compile the candidates, while workers give each finished one a first, short timing. A second round gives more
calls to those within `margin` of the best. The few still close to it are then timed in turns on one device, so that a
drift in clock speed treats all alike; and so is any other whose earlier time is lower than theirs. A candidate sets the
pace for others, or wins, only once it has agreed with the reference.
"""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tilelang.autotuner.budget import Budget
from tilelang.autotuner.builds import Builds, build
from tilelang.autotuner.candidates import Candidate, Space, cause
from tilelang.autotuner.inputs import SMALL_BYTES, Inputs, can_be_made_up
from tilelang.autotuner.journal import Journal
from tilelang.autotuner.param import ProfileArgs
from tilelang.autotuner.timeouts import time_limit
from tilelang.autotuner.trial import Timing, config_text
from tilelang.autotuner.workers import Failure, Worker
from tilelang.engine.examples import Example
from tilelang.errors import ArgumentError
from tilelang.jit.compiling import compile_threads
from tilelang.log import progress_bars

_FIRST_CALLS = 3
_SECOND_ROUND_SHARE = 0.88  # of the budget, by which that round ends
_FINAL_SHARE = 0.96
_FINAL_ROUND = 3
_FINAL_MARGIN = 1.08
_FINALISTS = 6
_TURNS = 5
_FLUSH_MS = 0.1  # about what clearing a GPU's cache adds to each timed call


def _timing(candidate: Candidate) -> Timing:
    assert candidate.timing is not None
    return candidate.timing


def _speed(candidate: Candidate) -> float:
    """In the early rounds, the best call is the estimate that noise harms least."""
    return _timing(candidate).least


class Search:
    def __init__(
        self, space: Space, profile: ProfileArgs, inputs: Inputs, budget: Budget, log: logging.Logger, margin: float
    ) -> None:
        self._space = space
        self._candidates = space.candidates
        self._profile = profile
        self._timeout = time_limit(profile.timeout)
        self._inputs = inputs
        self._budget = budget
        self._log = log
        self._margin = margin
        self.checks = profile.ref_prog is not None and not profile.skip_check
        self._reference_lock = threading.Lock()
        self._progress: Any = None
        self._stopping = False

    def run(self, workers: Sequence[Worker], threads: int, overlap: bool, journal: Journal) -> Candidate | None:
        """The winner, if any candidate works. Without `overlap`, timing waits for the compilers to finish."""
        with contextlib.ExitStack() as cleanup:
            settled = sum(each.is_settled for each in self._candidates)
            bar = progress_bars()(desc="Tuning", total=len(self._candidates), initial=settled, unit="config")
            self._progress = cleanup.enter_context(bar)
            cleanup.callback(setattr, self, "_stopping", True)
            while True:  # past the budget, for as long as all that were tried fail
                workers = self._first_round(workers, threads, overlap, journal)
                self._spread(workers, self._close_to_best(workers[0], self._margin), self._time_again, journal)
                if (winner := self._final(workers[0])) or all(each.is_settled for each in self._candidates):
                    return winner

    def first_that_works(self, worker: Worker) -> Candidate | None:
        """For the simulator, whose times mean nothing."""
        for candidate in self._candidates:
            if self.compiles(candidate) and self._time(worker, candidate, 0, 1, 1) and self.check(worker, candidate):
                return candidate
        return None

    def compiles(self, candidate: Candidate) -> bool:
        if self._space.trace(candidate) and not candidate.failure:
            try:
                build(candidate, {})
            except Exception as error:
                self._fail(candidate, "does not compile: ", error)
        return not candidate.failure

    def best_call(self, worker: Worker, candidate: Candidate) -> float | None:
        """The least time of a few calls, which the candidate does not keep; `None` if it fails."""
        times = self.compiles(candidate) and self._request(worker, candidate, "time", 2, 10)
        return min(times) if times else None

    def check(self, worker: Worker, candidate: Candidate) -> bool:
        """Whether the candidate may be trusted. A reference that raises ends the search."""
        if not self.checks or candidate.checked or candidate.failure:
            return not candidate.failure
        first = self._request(worker, candidate, "run", False)
        if first is None:
            return False
        assert candidate.inputs is not None

        def run(zeros: bool) -> Any:
            if (answer := self._request(worker, candidate, "run", True) if zeros else first) is None:
                raise Failure(candidate.failure)
            return answer

        with self._reference_lock:
            _ = candidate.inputs.expected
            try:
                candidate.inputs.check(candidate.params(), candidate.params(True), self._space.kept_inputs, run)
                candidate.checked = True
            except Exception as error:
                self._fail(candidate, "wrong result: ", error)
        return candidate.checked

    # ---- Rounds ----

    def _first_round(self, workers: Sequence[Worker], threads: int, overlap: bool, journal: Journal) -> list[Worker]:
        """Gives the workers whose times compare."""
        with compile_threads(threads) as compilers, contextlib.ExitStack() as cleanup:
            builds = Builds(self._space, compilers, threads, overlap, self._budget, self._example, self._log)
            cleanup.callback(builds.close)
            with ThreadPoolExecutor(len(workers)) as pool:
                starting = pool.map(Worker.start, workers)
                builds.start()
                kinds = list(starting)
            if others := set(kinds) - {kinds[0]}:
                self._log.warning("Timing on %s alone: times from %s would not compare", kinds[0], ", ".join(others))
            workers = [worker for worker, kind in zip(workers, kinds, strict=True) if kind == kinds[0]]

            def step(worker: Worker, candidate: Candidate) -> None:
                self._time_first(worker, candidate)
                builds.note(candidate)

            self._spread(workers, builds, step, journal)
            return workers

    def _example(self) -> Example:
        """What the inputs tell the model."""
        first = self._space.first()
        if first is None or (can_be_made_up(params := first.params()) and self._inputs.given is None):
            return Example()
        with contextlib.suppress(ArgumentError):  # inputs that do not fit, as running will tell
            return Example.of(first.traced.func, first.outputs, self._inputs.for_params(params).values)
        return Example()

    def _spread(
        self,
        workers: Sequence[Worker],
        todo: Iterable[Candidate],
        step: Callable[[Worker, Candidate], None],
        journal: Journal,
    ) -> None:
        """Each worker takes the next candidate when it is free. The first is served by this thread."""
        remaining, lock = iter(todo), threading.Lock()

        def serve(worker: Worker) -> None:
            while not self._stopping:
                with lock:
                    candidate = next(remaining, None)
                if candidate is None:
                    return
                step(worker, candidate)
                journal.note_progress()

        pool = ThreadPoolExecutor(len(workers))
        others = [pool.submit(contextvars.copy_context().run, serve, worker) for worker in workers[1:]]
        pool.shutdown(wait=False)
        serve(workers[0])
        for other in others:
            other.result()

    def _time_first(self, worker: Worker, candidate: Candidate) -> None:
        if self._is_live(candidate):
            # Large outputs are slow to bring here, so they are checked only if they come to matter.
            if not self._has_small_outputs(candidate) or self.check(worker, candidate):
                self._time(worker, candidate, 1, min(_FIRST_CALLS, self._profile.rep), 1)
        if candidate.inputs and candidate.inputs.is_small:
            candidate.inputs = None  # there may be a set for each of thousands of candidates
        self._show_best()
        self._progress.update()

    def _time_again(self, worker: Worker, candidate: Candidate) -> None:
        warmup, rep = self._profile.warmup, self._profile.rep
        if _timing(candidate).round < 2 and rep > _FIRST_CALLS and self._budget.left(_SECOND_ROUND_SHARE):
            self._time(worker, candidate, min(warmup, 2), max(rep // 10, _FIRST_CALLS + 1), 2)
            self._show_best()

    def _final(self, worker: Worker) -> Candidate | None:
        """Ends when the lowest time of all is one of the final round, so that no loser shows a better time."""

        def is_early(candidate: Candidate) -> bool:
            return _timing(candidate).round < _FINAL_ROUND

        while ranked := sorted(self._timed(), key=lambda each: (each.latency, is_early(each))):
            if all(map(is_early, ranked)):
                self._time_in_turns(worker, self._close_to_best(worker, min(_FINAL_MARGIN, self._margin))[:_FINALISTS])
            elif is_early(ranked[0]):
                self._time_in_turns(worker, list(itertools.takewhile(is_early, ranked))[:_FINALISTS])
            elif self.check(worker, ranked[0]):
                self._show_best()
                return ranked[0]
        return None

    def _time_in_turns(self, worker: Worker, finalists: Sequence[Candidate]) -> None:
        """With fewer calls than the profile asks for, if those would take more than half of the time left."""
        warmup, rep = self._profile.warmup, max(self._profile.rep, 1)
        wanted_ms = (warmup + rep) * sum(each.latency + _FLUSH_MS for each in finalists)
        if (allowed_ms := self._budget.left(_FINAL_SHARE) * 1e3 / 2) < wanted_ms:
            share = allowed_ms / wanted_ms
            warmup, rep = math.ceil(warmup * share), max(int(rep * share), min(rep, _FIRST_CALLS))
        times = {candidate: list[float]() for candidate in finalists}
        turns = min(_TURNS, rep)
        for turn in range(turns):
            for candidate in finalists[::-1] if turn % 2 else finalists:
                calls = rep // turns + (turn < rep % turns)
                times[candidate] += self._request(worker, candidate, "time", 0 if turn else warmup, calls) or []
        for candidate in filter(times.get, finalists):
            candidate.timing = Timing.of(times[candidate], _FINAL_ROUND)

    def _close_to_best(self, worker: Worker, margin: float) -> list[Candidate]:
        ranked = sorted(self._timed(), key=_speed)
        best = next((_speed(each) for each in ranked if self.check(worker, each)), 0)
        return [each for each in ranked if self._is_live(each) and _speed(each) <= best * margin]

    def _timed(self) -> Iterator[Candidate]:
        return (each for each in self._candidates if self._is_live(each) and each.timing)

    # ---- One candidate ----

    @staticmethod
    def _is_live(candidate: Candidate) -> bool:
        return not candidate.failure and not candidate.twin

    def _has_small_outputs(self, candidate: Candidate) -> bool:
        shapes = [param.shape for param in candidate.written_params()]
        if all(isinstance(size, int) for shape in shapes for size in shape):
            return sum(map(math.prod, shapes)) <= SMALL_BYTES // 4
        candidate.inputs = candidate.inputs or self._inputs.for_params(candidate.params())
        return candidate.inputs.is_small

    def _time(self, worker: Worker, candidate: Candidate, warmup: int, calls: int, round: int) -> bool:
        times = self._request(worker, candidate, "time", warmup, max(calls, 1))
        if times:
            candidate.timing = Timing.of(times, round)
            self._log.debug("%.5f ms in round %d: %s", candidate.latency, round, config_text(candidate.config))
        return bool(times)

    def _request(self, worker: Worker, candidate: Candidate, method: str, *args: Any) -> Any:
        """The bench's answer; `None` if the candidate fails."""
        if candidate.failure:
            return None
        inputs = candidate.inputs = candidate.inputs or self._inputs.for_params(candidate.params())

        def package(variant: int) -> Any:
            try:
                return candidate.package(variant)
            except Exception as error:
                raise Failure(f"does not compile: {cause(error)}") from error

        try:
            return worker.request(
                method, candidate.identity or "", package, inputs.number, inputs.arrays, *args, timeout=self._timeout
            )
        except Failure as error:
            if not self._stopping:
                self._fail(candidate, "", error)
            return None

    def _fail(self, candidate: Candidate, stage: str, error: Exception) -> None:
        candidate.failure = stage + cause(error)
        self._log.debug("%s: %s%s", config_text(candidate.config), stage, error)

    def _show_best(self) -> None:
        if best := min(self._timed(), key=lambda each: each.latency, default=None):
            self._progress.set_postfix_str(f"best {best.latency:.4g} ms: {config_text(best.config)}", refresh=False)
