"""Compiles candidates on threads, and hands them to the search as they become ready."""

from __future__ import annotations

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from tilelang.autotuner.budget import Budget
from tilelang.autotuner.candidates import Candidate, Space, cause
from tilelang.autotuner.model import predicted_cost
from tilelang.autotuner.order import Order
from tilelang.autotuner.trial import config_text
from tilelang.engine.examples import Example
from tilelang.engine.instrumented import compile_if_instrumented

_FIRST_SCORES = 64
_FIRST_SCORES_SHARE = 0.1  # of the budget, at most
_SCORES_PER_BUILD = 4
_BUILDS_SHARE = 0.8  # of the budget; the rest is for timing the best again


def build(candidate: Candidate, by_code: dict[str, Candidate]) -> None:
    """Compiles a traced candidate, unless `by_code` has one with the same code, which becomes its twin."""
    compile_if_instrumented(candidate.traced)
    first = by_code.setdefault(candidate.code_identity(), candidate)
    if first is not candidate:
        candidate.twin = first
    else:
        candidate.package()
        candidate.note_resources()


class Builds:
    """An iterator over the candidates that have no result yet, each after its compile, which may have failed.

    With no budget, all are traced and submitted at once. With one, `Order` chooses a few at a time, so that its choices
    use the latest results. Without `overlap`, no compiler runs while a candidate is out for timing.
    """

    def __init__(
        self,
        space: Space,
        pool: ThreadPoolExecutor,
        threads: int,
        overlap: bool,
        budget: Budget,
        example: Callable[[], Example],
        log: logging.Logger,
    ) -> None:
        self._space, self._pool, self._overlap, self._budget, self._log = space, pool, overlap, budget, log
        self._indices = {candidate: index for index, candidate in enumerate(space.candidates)}
        self._window = threads + 2 * overlap
        self._ready: queue.SimpleQueue[Candidate] = queue.SimpleQueue()
        self._jobs: list[Future[Any]] = []
        self._pending = 0  # submitted, and not yet handed out
        self._closed = threading.Event()
        self._order = Order([each.config for each in space.candidates]) if budget.is_limited else None
        self._example = example() if self._order else Example()

    def start(self) -> None:
        if self._order is None:
            for candidate in self._space.candidates:
                if not candidate.is_settled:
                    self._submit(candidate)
            return
        for candidate in self._space.candidates:
            if candidate.is_settled:
                self._order.drop(self._indices[candidate])
                self.note(candidate)
        self._score(_FIRST_SCORES, _FIRST_SCORES_SHARE)
        wait(self._jobs)
        self._top_up()

    def close(self) -> None:
        """Compiles that have not begun are left out, and the failure of one that is cut off does not count."""
        self._closed.set()

    def note(self, candidate: Candidate) -> None:
        """Tells the order what the candidate's first round gave."""
        result = candidate.original
        if self._order and result.timing and not result.failure:
            self._order.note_time(self._indices[candidate], result.timing.least)

    def __iter__(self) -> Iterator[Candidate]:
        while self._pending and (seconds := self._seconds_left()) != 0:
            if not self._overlap and wait(self._jobs, seconds).not_done:
                return
            try:
                candidate = self._ready.get(timeout=seconds)
            except queue.Empty:
                return
            self._pending -= 1
            yield candidate
            if self._overlap or not self._pending:
                self._top_up()

    def _seconds_left(self) -> float | None:
        """`None` if there is no limit, as there is none until some candidate works."""
        if self._order and any(each.timing and not each.failure for each in self._space.candidates):
            return min(self._budget.left(_BUILDS_SHARE), threading.TIMEOUT_MAX)
        return None

    def _top_up(self) -> None:
        self._jobs = [job for job in self._jobs if not job.done()]
        while self._order and self._pending < self._window and self._seconds_left() != 0:
            if (index := self._order.to_measure()) is None:
                return
            self._submit(self._space.candidates[index])
            self._score(_SCORES_PER_BUILD, _BUILDS_SHARE)

    def _submit(self, candidate: Candidate) -> None:
        self._space.trace(candidate)
        self._pending += 1
        self._jobs.append(self._pool.submit(self._build, candidate))

    def _build(self, candidate: Candidate) -> None:
        try:
            if not candidate.failure and not self._closed.is_set():
                build(candidate, self._space.by_code)
        except Exception as error:
            if not self._closed.is_set():
                candidate.failure = f"does not compile: {cause(error)}"
                self._log.debug("%s: does not compile: %s", config_text(candidate.config), error)
        finally:
            self._ready.put(candidate)

    def _score(self, count: int, share: float) -> None:
        assert self._order is not None
        for _ in range(count):
            if not self._budget.left(share) or (index := self._order.to_score()) is None:
                return
            if self._space.trace(self._space.candidates[index]):
                self._jobs.append(self._pool.submit(self._predict, self._order, index))

    def _predict(self, order: Order, index: int) -> None:
        candidate = self._space.candidates[index]
        try:
            if not self._closed.is_set():
                order.note_score(index, predicted_cost(candidate.traced, self._example))
        except Exception as error:
            self._log.debug("%s has no score: %s", config_text(candidate.config), cause(error))
