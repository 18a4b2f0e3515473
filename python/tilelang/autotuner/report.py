"""A search's trials as a table and as a page."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tilelang.autotuner.trial import Trial, plain

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _PAD = 380, 240, 56, 28, 12
_STYLE = """
:root { color-scheme: light dark; font: 14px system-ui, sans-serif }
body { margin: 2em auto; max-width: 1240px; padding: 0 1em }
figure { display: inline-block; margin: 0 1em 1em 0 } figcaption { font-weight: 600; text-align: center }
svg text { font-size: 11px; fill: currentColor } svg line { stroke: #8884 }
circle { fill: #3b82f6; fill-opacity: .55 } circle.best { fill: #f97316; fill-opacity: 1 }
table { border-collapse: collapse } td, th { padding: .2em .8em; text-align: left; border-bottom: 1px solid #8884 }
"""


def config_text(config: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in plain(config).items())


def _rows(trials: Sequence[Trial]) -> list[list[str]]:
    rows = [["rank", "ms", "vs best", "calls", "config", "note"]]
    for rank, trial in enumerate(trials, 1):
        figures = ["-", "-", "-", "-"]
        if trial.latency is not None:
            ratio = trial.latency / (trials[0].latency or math.inf)
            figures = [str(rank), f"{trial.latency:.4g}", f"{ratio:.2f}x", str(trial.calls)]
        note = trial.failure or ("not tried" if trial.latency is None else "checked" if trial.checked else "")
        rows.append([*figures, config_text(trial.config), note])
    return rows


def table(trials: Sequence[Trial], limit: int | None = None) -> str:
    header, *rows = _rows(trials)
    working = [row for row, trial in zip(rows, trials, strict=True) if not trial.failure]
    shown = [header, *working[:limit], *(row for row, trial in zip(rows, trials, strict=True) if trial.failure)]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    if limit is not None and len(working) > limit:
        lines.insert(1 + limit, f"... and {len(working) - limit} more")
    return "\n".join(lines)


def _plot(parameter: str, trials: Sequence[Trial]) -> str:
    """One column for each value of the parameter; latency rises on a logarithmic scale."""
    values = [plain(trial.config.get(parameter)) for trial in trials]
    are_numbers = all(isinstance(value, int | float) for value in values)
    labels = list(dict.fromkeys(map(str, sorted(values, key=float if are_numbers else str))))  # type: ignore[arg-type]
    logs = [math.log(trial.latency or 1e-9) for trial in trials]
    low, spread = min(logs), max(max(logs) - min(logs), 0.05)

    def x(label: str) -> float:
        return _LEFT + (labels.index(label) + 0.5) * (_WIDTH - _LEFT) / len(labels)

    def y(log: float) -> float:
        return _HEIGHT - _BOTTOM - (log - low) / spread * (_HEIGHT - _BOTTOM - _PAD)

    parts = []
    for level in (low + spread * step / 4 for step in range(5)):
        parts.append(f'<line x1="{_LEFT}" x2="{_WIDTH}" y1="{y(level):.1f}" y2="{y(level):.1f}"/>')
        parts.append(f'<text x="{_LEFT - 4}" y="{y(level) + 4:.1f}" text-anchor="end">{math.exp(level):.3g}</text>')
    for label in labels:
        parts.append(
            f'<text x="{x(label):.1f}" y="{_HEIGHT - 8}" text-anchor="middle">{html.escape(label[:24])}</text>'
        )
    for rank in reversed(range(len(trials))):
        tip = html.escape(f"{trials[rank].latency:.4g} ms: {config_text(trials[rank].config)}")
        place = f'cx="{x(str(values[rank])):.1f}" cy="{y(logs[rank]):.1f}"'
        parts.append(f'<circle class="{"other" if rank else "best"}" {place} r="4"><title>{tip}</title></circle>')
    caption = f"<figcaption>ms by {html.escape(parameter)}</figcaption>"
    return f'<figure>{caption}<svg width="{_WIDTH}" height="{_HEIGHT}" role="img">{"".join(parts)}</svg></figure>'


def page(name: str, trials: Sequence[Trial]) -> str:
    timed = [trial for trial in trials if trial.latency is not None]
    plots = "\n".join(
        _plot(parameter, timed) for parameter in dict.fromkeys(key for trial in timed for key in trial.config)
    )
    rows = "\n".join(
        "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(["th", *["td"] * len(trials)], _rows(trials), strict=True)
    )
    title = f"Tuning of {html.escape(name)}"
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>\n'
        f"<h1>{title}</h1>\n{plots}\n<table>\n{rows}\n</table></html>\n"
    )
