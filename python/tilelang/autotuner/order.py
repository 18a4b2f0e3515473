"""Which configuration a search with a time budget takes next.

Scoring a configuration by the model costs a lowering, and measuring it costs the device compiler too, which is some
twenty times as much. So several are scored for each that is measured. Measurements take turns between three sources:

    the best score that is not yet measured        finds the winner at once if the model is good
    the neighbours of the fastest measurements     correct a model that is somewhat off
    a random pick                                  gives them a start where the model is blind
"""

from __future__ import annotations

import itertools
import math
import random
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilelang.autotuner.trial import plain

_TURNS = ("score", "neighbour", "neighbour", "score", "neighbour", "random")
_RANDOM_SCORES = 48  # after which only every fourth is random, and the others are neighbours of good scores
_CHANGE_COST = 0.06  # a neighbour that differs in one parameter is expected to be this much slower
_STEP_COST = 0.018  # and this much more for each value between the two, up to three


def _coordinates(configs: Sequence[Mapping[str, Any]]) -> Any:
    """A row for each configuration, with the rank of its value of each parameter."""
    columns = []
    for name in dict.fromkeys(key for config in configs for key in config):
        values = [plain(config.get(name)) for config in configs]
        keys = [(0, value) if isinstance(value, int | float) else (1, str(value)) for value in values]
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        columns.append([ranks[key] for key in keys])
    return np.array(columns, int).reshape(-1, len(configs)).T


class Order:
    """Hands out each index at most once for scoring, and once for measuring. Any thread may note results."""

    def __init__(self, configs: Sequence[Mapping[str, Any]]) -> None:
        count = len(configs)
        self._places = _coordinates(configs)
        self._shuffled = np.array(random.Random(0).sample(range(count), count))  # breaks every tie
        self._unscored, self._unmeasured = np.ones((2, count), bool)
        self._scores, self._near_scores, self._near_times = np.full((3, count), math.inf)
        self._scoring_turns = itertools.count(1)
        self._turns = itertools.cycle(_TURNS)
        self._lock = threading.Lock()

    def to_score(self) -> int | None:
        turn = next(self._scoring_turns)
        is_random = turn <= _RANDOM_SCORES or turn % 4 == 0
        return self._take(self._unscored, [] if is_random else [self._near_scores])

    def to_measure(self) -> int | None:
        by = {"score": [self._scores], "neighbour": [self._near_times, self._scores], "random": []}[next(self._turns)]
        if (index := self._take(self._unmeasured, by)) is not None:
            self.drop(index)
        return index

    def drop(self, index: int) -> None:
        """The configuration needs nothing more."""
        self._unscored[index] = self._unmeasured[index] = False

    def note_score(self, index: int, score: float) -> None:
        self._scores[index] = score
        self._spread(self._near_scores, index, score)

    def note_time(self, index: int, latency: float) -> None:
        self._spread(self._near_times, index, latency)

    def _spread(self, expected: Any, index: int, cost: float) -> None:
        steps = abs(self._places - self._places[index])
        distance = (_CHANGE_COST * (steps > 0) + _STEP_COST * np.clip(steps - 1, 0, 3)).sum(1)
        with self._lock:
            np.minimum(expected, math.log(max(cost, 1e-9)) + distance, out=expected)

    def _take(self, is_open: Any, by: Sequence[Any]) -> int | None:
        """The open index that is least by the first array, then by the second."""
        indices = self._shuffled[is_open[self._shuffled]]
        if not len(indices):
            return None
        for costs in by:
            own = costs[indices]
            indices = indices[own == own.min()]
        is_open[indices[0]] = False
        return int(indices[0])
