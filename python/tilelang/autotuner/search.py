"""Finds the fastest candidate that is right.

Threads lower and compile all candidates, while workers give each finished one a first, short timing. A second round
gives more calls to those within `margin` of the best. The few still close to it are then timed in turns on one device,
so that a drift in clock speed treats all alike. A candidate sets the pace for others, or wins, only once it has agreed
with the reference.
"""

from __future__ import annotations

import contextlib
import contextvars
import logging
import math
import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tilelang.autotuner.candidates import Candidate
from tilelang.autotuner.inputs import SMALL_BYTES, Inputs
from tilelang.autotuner.journal import Journal
from tilelang.autotuner.param import ProfileArgs
from tilelang.autotuner.report import config_text
from tilelang.autotuner.timeouts import time_limit
from tilelang.autotuner.workers import Failure, Worker
from tilelang.engine.instrumented import compile_if_instrumented
from tilelang.errors import CompileError, ToolchainError
from tilelang.jit.compiling import compile_threads
from tilelang.log import progress_bars

_FIRST_CALLS = 3
_FINAL_MARGIN = 1.08
_FINALISTS = 6
_TURNS = 5


def cause(error: BaseException) -> str:
    """One line on a failure. The log has the rest."""
    text = error.message if isinstance(error, CompileError) else str(error)
    lines = text.strip().splitlines() or [type(error).__name__]
    return (
        next((line for line in lines if "error" in line), lines[0]) if isinstance(error, ToolchainError) else lines[0]
    )


def _speed(candidate: Candidate) -> float:
    """In the early rounds, the best call is the estimate that noise harms least."""
    return min(candidate.times)


class Search:
    def __init__(
        self,
        candidates: Sequence[Candidate],
        profile: ProfileArgs,
        inputs: Inputs,
        journal: Journal,
        log: logging.Logger,
        margin: float,
    ) -> None:
        self._candidates = candidates
        self._profile = profile
        self._timeout = time_limit(profile.timeout)
        self._inputs = inputs
        self._journal = journal
        self._log = log
        self._margin = margin
        self._checks = profile.ref_prog is not None and not profile.skip_check
        self._kept = {index for each in candidates if self._checks for index in each.read_only_inputs()}
        self._by_code: dict[str, Candidate] = {}
        self._reference_lock = threading.Lock()
        self._progress: Any = None
        self._stopping = False

    def run(self, workers: Sequence[Worker], threads: int, overlap: bool) -> Candidate | None:
        """The winner, if any candidate works. Without `overlap`, timing waits for the compilers to finish."""
        with contextlib.ExitStack() as cleanup:
            compilers = cleanup.enter_context(compile_threads(threads))
            bar = progress_bars()(desc="Tuning", total=len(self._candidates), unit="config")
            self._progress = cleanup.enter_context(bar)
            cleanup.callback(setattr, self, "_stopping", True)  # compiles not yet begun then return at once
            compiled: queue.SimpleQueue[Candidate] = queue.SimpleQueue()

            def compile_one(candidate: Candidate) -> None:
                try:
                    self._compile(candidate)
                finally:
                    compiled.put(candidate)

            for candidate in self._candidates:
                compilers.submit(compile_one, candidate)
            workers = self._comparable(workers)
            compilers.shutdown(wait=not overlap)
            self._spread(workers, (compiled.get() for _ in self._candidates), self._first_round)
            self._spread(workers, self._close_to_best(workers[0], self._margin), self._second_round)
            return self._final(workers[0])

    def first_that_works(self, worker: Worker) -> Candidate | None:
        """For the simulator, whose times mean nothing."""
        for candidate in self._candidates:
            self._compile(candidate)
            if self._is_live(candidate) and self._time(worker, candidate, 0, 1, 1) and self.check(worker, candidate):
                return candidate
        return None

    def check(self, worker: Worker, candidate: Candidate) -> bool:
        """Whether the candidate may be trusted. A reference that raises ends the search."""
        if not self._checks or candidate.checked or candidate.failure:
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
                candidate.inputs.check(candidate.params(), candidate.params(outputs=True), self._kept, run)
                candidate.checked = True
            except Exception as error:
                self._fail(candidate, "wrong result: ", error)
        return candidate.checked

    # ---- Compiling ----

    def _compile(self, candidate: Candidate) -> None:
        if candidate.failure or self._stopping:
            return
        try:
            assert candidate.program is not None
            compile_if_instrumented(candidate.program)
            first = self._by_code.setdefault(candidate.code_identity(), candidate)
            if first is not candidate:
                candidate.twin = first
            elif not candidate.times:
                candidate.package()
        except Exception as error:
            self._fail(candidate, "does not compile: ", error)

    # ---- Rounds ----

    def _comparable(self, workers: Sequence[Worker]) -> list[Worker]:
        with ThreadPoolExecutor(len(workers)) as pool:
            kinds = list(pool.map(Worker.start, workers))
        if others := set(kinds) - {kinds[0]}:
            self._log.warning("Timing on %s alone: times from %s would not compare", kinds[0], ", ".join(others))
        return [worker for worker, kind in zip(workers, kinds, strict=True) if kind == kinds[0]]

    def _spread(
        self, workers: Sequence[Worker], todo: Iterable[Candidate], step: Callable[[Worker, Candidate], None]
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
                self._journal.note_progress()

        pool = ThreadPoolExecutor(len(workers))
        others = [pool.submit(contextvars.copy_context().run, serve, worker) for worker in workers[1:]]
        pool.shutdown(wait=False)
        serve(workers[0])
        for other in others:
            other.result()

    def _first_round(self, worker: Worker, candidate: Candidate) -> None:
        if self._is_live(candidate):
            # Large outputs are slow to bring here, so they are checked only if they come to matter.
            if (not self._has_small_outputs(candidate) or self.check(worker, candidate)) and not candidate.times:
                self._time(worker, candidate, 1, min(_FIRST_CALLS, self._profile.rep), 1)
        if candidate.inputs and candidate.inputs.is_small:
            candidate.inputs = None  # there may be a set for each of thousands of candidates
        self._show_best()
        self._progress.update()

    def _second_round(self, worker: Worker, candidate: Candidate) -> None:
        if candidate.round < 2 and self._profile.rep > _FIRST_CALLS:
            self._time(
                worker, candidate, min(self._profile.warmup, 2), max(self._profile.rep // 10, _FIRST_CALLS + 1), 2
            )
            self._show_best()

    def _final(self, worker: Worker) -> Candidate | None:
        while close := self._close_to_best(worker, min(_FINAL_MARGIN, self._margin))[:_FINALISTS]:
            finalists = {candidate: list[float]() for candidate in close}
            turns = min(_TURNS, max(self._profile.rep, 1))
            for turn in range(turns):
                for candidate in close[::-1] if turn % 2 else close:
                    calls = max(self._profile.rep, 1) // turns + (turn < self._profile.rep % turns)
                    warmup = self._profile.warmup if turn == 0 else 0
                    finalists[candidate] += self._request(worker, candidate, "time", warmup, calls) or []
            for candidate, times in finalists.items():
                candidate.times, candidate.round = times, 3
            ranked = sorted(filter(self._is_live, close), key=lambda candidate: candidate.latency)
            if ranked and self.check(worker, ranked[0]):
                self._show_best(ranked[0])
                return ranked[0]
        return None

    def _close_to_best(self, worker: Worker, margin: float) -> list[Candidate]:
        ranked = sorted((each for each in self._candidates if self._is_live(each) and each.times), key=_speed)
        best = next((_speed(each) for each in ranked if self.check(worker, each)), 0)
        return [each for each in ranked if self._is_live(each) and _speed(each) <= best * margin]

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
            candidate.times, candidate.round = times, round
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
                method, candidate.identity, package, inputs.number, inputs.arrays, *args, timeout=self._timeout
            )
        except Failure as error:
            if not self._stopping:
                self._fail(candidate, "", error)
            return None

    def _fail(self, candidate: Candidate, stage: str, error: Exception) -> None:
        candidate.failure = stage + cause(error)
        self._log.debug("%s: %s%s", config_text(candidate.config), stage, error)

    def _show_best(self, best: Candidate | None = None) -> None:
        timed = [each for each in self._candidates if self._is_live(each) and each.times]
        if best := best or min(timed, key=lambda each: each.latency, default=None):
            self._progress.set_postfix_str(f"best {best.latency:.4g} ms: {config_text(best.config)}", refresh=False)
