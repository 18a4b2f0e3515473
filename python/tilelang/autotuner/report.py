"""A search's result as text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tilelang.autotuner.trial import Trial, config_text

if TYPE_CHECKING:
    from tilelang.autotuner.param import AutotuneResult

_LONGEST_CONFIG = 120  # characters, in a one-line summary


class Cell(NamedTuple):
    """What a table shows, and the number that it sorts by."""

    text: str
    number: float | None = None


def _figure(number: float | None, form: str) -> Cell:
    return Cell("-") if number is None else Cell(form.format(number), number)


def by_time(trials: Sequence[Trial]) -> list[Trial]:
    """The fastest first; then those that failed, and last those that were not tried."""
    return sorted(trials, key=lambda trial: (trial.latency is None, trial.latency or 0, not trial.failure))


def figures(trials: Sequence[Trial]) -> dict[str, list[Cell]]:
    """The columns of numbers for trials in the order of `by_time`. One that no trial has a value for is left out."""
    best = trials[0].latency if trials else None
    ranks = [None if each.latency is None else rank for rank, each in enumerate(trials, 1)]
    columns = {
        "rank": [_figure(rank, "{}") for rank in ranks],
        "ms": [_figure(each.latency, "{:.4g}") for each in trials],
        "vs best": [_figure(each.latency / best if each.latency and best else None, "{:.2f}x") for each in trials],
        "noise": [_figure(each.noise, "{:.1%}") for each in trials],
        "calls": [_figure(each.calls or None, "{}") for each in trials],
        "registers": [_figure(each.registers, "{}") for each in trials],
        "shared KiB": [_figure(each.shared_bytes and each.shared_bytes / 1024, "{:.4g}") for each in trials],
    }
    return {name: cells for name, cells in columns.items() if any(cell.number is not None for cell in cells)}


def note(trial: Trial, winner: Trial | None) -> str:
    if trial.latency is None:
        return trial.failure or "not tried"
    return ", ".join(["winner"] * (trial is winner) + ["checked"] * trial.checked)


def shapes_text(shapes: Mapping[str, Any]) -> str:
    def text(dtype: str, shape: Sequence[int | None] | None) -> str:
        return dtype if shape is None else f"{dtype}[{', '.join('?' if n is None else str(n) for n in shape)}]"

    return ", ".join(f"{name}: {text(*each)}" for name, each in shapes.items())


def reference_wins(result: AutotuneResult) -> bool:
    return result.device != "simulator" and 0 < (result.ref_latency or 0) < (result.latency or 0)


def facts(result: AutotuneResult) -> dict[str, str]:
    """What a report says above its table."""
    found = {"device": result.device or "", "inputs": shapes_text(result.shapes or {})}
    if result.latency is not None:
        found["winner"] = f"{result.latency:.4g} ms with {config_text(result.config or {}) or 'the defaults'}"
    if result.device == "simulator":
        found["device"] += ", whose times mean nothing"
    elif result.ref_latency and result.latency:
        ratio = result.ref_latency / result.latency
        verdict = f"the reference is {1 / ratio:.2f}x as fast as the winner"
        verdict = verdict if reference_wins(result) else f"the winner is {ratio:.2f}x as fast"
        found["reference"] = f"{result.ref_latency:.4g} ms; {verdict}"
    if trials := result.trials:
        timed, failed = sum(each.latency is not None for each in trials), sum(bool(each.failure) for each in trials)
        counts = {"timed": timed, "failed": failed, "not tried": len(trials) - timed - failed}
        found["configurations"] = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return {name: text for name, text in found.items() if text}


def table(trials: Sequence[Trial], winner: Trial | None, limit: int | None = None) -> str:
    """The `limit` fastest trials, and as many of those that failed."""
    tried = [each for each in by_time(trials) if each.latency is not None or each.failure]
    columns = {name: [cell.text for cell in cells] for name, cells in figures(tried).items()}
    columns["config"] = [config_text(each.config) for each in tried]
    columns["note"] = [note(each, winner) for each in tried]
    rows, timed = list(zip(*columns.values(), strict=True)), sum(each.latency is not None for each in tried)
    shown = [tuple(columns), *rows[:timed][:limit], *rows[timed:][:limit]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    if limit is not None and timed > limit:
        lines.insert(1 + limit, f"... and {timed - limit} more")
    if limit is not None and len(rows) - timed > limit:
        lines.append(f"... and {len(rows) - timed - limit} more that failed")
    return "\n".join(lines)


def text(result: AutotuneResult, limit: int | None) -> str:
    lines = [f"{name + ':':<16}{value}" for name, value in facts(result).items()]
    return "\n".join([*lines, table(result.trials, result.trials[0], limit)] if result.trials else lines)


def summary(result: AutotuneResult) -> str:
    """One line."""
    if result.latency is None:
        return "<AutotuneResult with no winner>"
    config = " ".join(config_text(result.config or {}).split()) or "the defaults"
    config = config if len(config) <= _LONGEST_CONFIG else config[: _LONGEST_CONFIG - 3] + "..."
    reference = f"; the reference takes {result.ref_latency:.4g} ms" if result.ref_latency else ""
    return f"<AutotuneResult of {result.name}: {result.latency:.4g} ms with {config}{reference}>"
