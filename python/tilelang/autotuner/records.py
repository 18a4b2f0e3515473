"""The files `<kernel>-<hash>.tuning.json`, each of which holds one search.

Format 2 says what the search was for. Format 1 has only a hash of that, which holds Tilewright's version and IR; it
is read as a record with no `problem`.
"""

from __future__ import annotations

import functools
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilelang.autotuner.param import write_json
from tilelang.autotuner.problem import Problem
from tilelang.autotuner.trial import Trial
from tilelang.log import logger

FORMAT = 2
_MOST_CALLS = 10**8


class Row(NamedTuple):
    """One configuration. `identity` is that of its candidate, if that was tried."""

    trial: Trial
    round: int
    identity: str | None


@dataclass(frozen=True)
class Record:
    """A search, which is finished if it has a winner. `time_budget` is set if that cut it short."""

    path: Path
    kernel: str
    device: str
    problem: Problem | None
    rows: tuple[Row, ...]
    winner: int | None = None
    ref_latency: float | None = None
    time_budget: float | None = None
    key: str | None = None  # of format 1

    @property
    def best(self) -> Row:
        assert self.winner is not None
        return self.rows[self.winner]

    def write(self) -> None:
        assert self.problem is not None
        head = {"format": FORMAT, "kernel": self.kernel, "device": self.device, "problem": vars(self.problem)}
        result = {"winner": self.winner, "ref_latency": self.ref_latency, "time_budget": self.time_budget}
        rows = [{**vars(row.trial), "round": row.round, "identity": row.identity} for row in self.rows]
        write_json(self.path, {**head, **result, "candidates": rows})


def file_name(kernel: str, key: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', kernel)[:80]}-{key[:20]}.tuning.json"


def read_folder(folder: Path, kernel: str) -> tuple[list[Record], dict[Path, str]]:
    """The records of kernels of this name; and the files that cannot be read, with the reasons, which are logged."""
    records, unreadable = [], {}
    start, end = file_name(kernel, "/").split("/")
    try:
        names = sorted(name for name in os.listdir(folder) if name.startswith(start) and name.endswith(end))
    except FileNotFoundError:
        names = []
    except OSError as error:
        names, unreadable[folder] = [], error.strerror or str(error)
    for path in (folder / name for name in names):
        try:
            status = path.stat()
            records.append(_read(path, status.st_ino, status.st_mtime_ns, status.st_size))
        except OSError as error:
            unreadable[path] = error.strerror or str(error)
        except KeyError as error:
            unreadable[path] = f"it lacks the field {error}"
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            unreadable[path] = str(error)
    for path, reason in unreadable.items():
        _report(path, reason)
    return [record for record in records if record.kernel == kernel], unreadable


@functools.cache  # so that it is said once
def _report(path: Path, reason: str) -> None:
    logger.warning("The tuning results in %s cannot be read, and are left as they are: %s", path, reason)


@functools.lru_cache(1024)
def _read(path: Path, *_status: int) -> Record:
    saved = _typed(json.loads(path.read_bytes()), dict)
    if saved["format"] not in (1, FORMAT):
        raise ValueError(f"its format is {saved['format']!r}, and this version of Tilewright reads 1 and {FORMAT}")
    rows, winner = tuple(map(_row, _typed(saved["candidates"], list))), _typed(saved["winner"], int | None)
    if winner is not None and not (0 <= winner < len(rows) and rows[winner].trial.latency is not None):
        raise ValueError(f"its winner, {winner}, is not among the candidates that were timed")
    problem = None if saved["format"] == 1 else _problem(saved["problem"])
    names = _typed(saved["kernel"], str), _typed(saved["device"], str)
    figures = _amount(saved["ref_latency"]), _amount(saved.get("time_budget"))
    return Record(path, *names, problem, rows, winner, *figures, _typed(saved.get("key"), str | None))


def _problem(saved: Any) -> Problem:
    problem = Problem(**_typed(saved, dict))
    for name, kind in Problem.__annotations__.items():
        _typed(getattr(problem, name), str if kind == "str" else dict)
    for dtype, shape in problem.inputs.values():
        _typed(dtype, str)
        for size in _typed(shape, list | None) or ():
            _amount(size)
    return problem


def _row(saved: Any) -> Row:
    latency, calls = _amount(_typed(saved, dict)["latency"]), _amount(_typed(saved["calls"], int), _MOST_CALLS)
    outcome = _typed(saved["checked"], bool), _typed(saved["failure"], str | None)
    figures = (_amount(saved.get(name)) for name in ("noise", "registers", "shared_bytes"))
    trial = Trial(_typed(saved["config"], dict), latency, calls, *outcome, *figures)
    if latency is not None and trial.failure:
        raise ValueError(f"the candidate {trial.config} has both a time and a failure")
    return Row(trial, _typed(saved["round"], int), _typed(saved.get("identity"), str | None))


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(
            f"it has {json.dumps(value)[:40]} in place of a value of type {getattr(kind, '__name__', kind)}"
        )
    return value


def _amount(value: Any, most: float = 1e18) -> Any:
    if _typed(value, int | float | None) is not None and not 0 <= value < most:
        raise ValueError(f"it has the figure {value}, which no search can have measured")
    return value
