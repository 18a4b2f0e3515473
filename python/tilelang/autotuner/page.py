"""A search's result as HTML, for a page of its own or a notebook's cell. It loads nothing from elsewhere."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from tilelang.autotuner import report
from tilelang.autotuner.report import Cell
from tilelang.autotuner.trial import Trial, config_text, plain

if TYPE_CHECKING:
    from tilelang.autotuner.param import AutotuneResult

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _BOTTOM, _PAD = 380, 220, 56, 356, 28, 12
_LETTER_WIDTH = 7
_PAGE_STYLE = ":root { color-scheme: light dark } body { margin: 2em auto; max-width: 1240px; padding: 0 1em }"
# Every rule is under `.tw-tuning`, so that a notebook's own styles stay as they are.
_STYLE = """
.tw-tuning { font: 14px system-ui, sans-serif; margin-bottom: 2.5em }
.tw-tuning dl { display: grid; grid-template-columns: max-content 1fr; gap: .25em 1.2em; margin: 0 0 1.2em }
.tw-tuning dt, .tw-tuning dd { float: none; width: auto; margin: 0; padding: 0; overflow-wrap: anywhere }
.tw-tuning dt { font-weight: 400; opacity: .7 } .tw-tuning dd.loses { color: #dc2626; font-weight: 600 }
.tw-tuning figure { display: inline-block; margin: 0 1em 1em 0; max-width: 100% }
.tw-tuning figcaption { font-weight: 600; text-align: center } .tw-tuning svg { max-width: 100%; height: auto }
.tw-tuning svg text { font-size: 11px; fill: currentColor } .tw-tuning line { stroke: #8884 }
.tw-tuning line.reference { stroke: #16a34a; stroke-dasharray: 5 3 } .tw-tuning svg text.reference { fill: #16a34a }
.tw-tuning circle { fill: #3b82f6; fill-opacity: .45 } .tw-tuning circle.winner { fill: #f97316; fill-opacity: 1 }
.tw-tuning .rows { max-height: 24em; overflow: auto; margin-bottom: 1.5em }
.tw-tuning table { border-collapse: collapse; table-layout: auto; margin: 0; font-variant-numeric: tabular-nums }
.tw-tuning td, .tw-tuning th { padding: .2em .7em; text-align: right; border-bottom: 1px solid #8884 }
.tw-tuning td:last-child, .tw-tuning th:last-child { text-align: left; min-width: 16em }
.tw-tuning th { position: sticky; top: 0; white-space: nowrap; background: var(--jp-layout-color1, Canvas) }
.tw-tuning th button { all: unset; cursor: pointer } .tw-tuning th button:focus-visible { outline: auto }
.tw-tuning [aria-sort=ascending] button::after { content: " \\25b2" }
.tw-tuning [aria-sort=descending] button::after { content: " \\25bc" }
.tw-tuning tr.winner td { background: #f9731626; font-weight: 600 }
"""
# One listener serves every table of a notebook. Cells with no value sort last in either direction.
_SCRIPT = """
window.twSortsTuning ||= (document.addEventListener("click", event => {
  const head = event.target.closest?.(".tw-tuning th");
  if (!head) return;
  const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1, body = head.closest("table").tBodies[0];
  for (const each of head.parentNode.cells) each.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  body.append(...[...body.rows].sort((...rows) => {
    const [a, b] = rows.map(row => row.cells[head.cellIndex]);
    const order = a.dataset.number - b.dataset.number;
    return (a.textContent === "-") - (b.textContent === "-") ||
      sign * (isNaN(order) ? a.textContent.localeCompare(b.textContent) : order);
  }));
}), true);
"""


def _value(trial: Trial, parameter: str) -> Cell:
    if parameter not in trial.config:
        return Cell("-")
    value = plain(trial.config[parameter])
    return Cell(str(value), value if type(value) in (int, float) else None)


def _plot(parameter: str, trials: Sequence[Trial], winner: Trial, reference: float | None) -> str:
    """One column for each value of the parameter; latency rises on a logarithmic scale."""
    cells = sorted({_value(trial, parameter) for trial in trials}, key=lambda cell: (cell.number or 0, cell.text))
    if len(cells) < 2:
        return ""
    times = [trial.latency or 1e-9 for trial in trials]
    if reference and not min(times) / 3 < reference < max(times) * 3:
        reference = None  # it would squeeze the points together
    logs = [math.log(time) for time in (*times, reference) if time]
    low, spread, width = min(logs), max(max(logs) - min(logs), 0.05), (_RIGHT - _LEFT) / len(cells)
    columns = {cell: f"{_LEFT + (index + 0.5) * width:.1f}" for index, cell in enumerate(cells)}

    def y(time: float) -> float:
        return round(_HEIGHT - _BOTTOM - (math.log(time) - low) / spread * (_HEIGHT - _BOTTOM - _PAD), 1)

    def rule(time: float, kind: str, label: str, x: int) -> str:
        line = f'<line class="{kind}" x1="{_LEFT}" x2="{_RIGHT}" y1="{y(time)}" y2="{y(time)}"/>'
        return f'{line}<text class="{kind}" x="{x}" y="{y(time) + 4}" text-anchor="end">{label}</text>'

    levels = [math.exp(low + spread * step / 4) for step in range(5)]
    parts = [rule(level, "grid", f"{level:.3g}", _LEFT - 4) for level in levels]
    parts += [rule(reference, "reference", "ref", _WIDTH - 4)] if reference else []
    letters = max(int(width / _LETTER_WIDTH), 4)
    for cell in cells[:: math.ceil(min(max(len(cell.text) for cell in cells), letters) * _LETTER_WIDTH / width) or 1]:
        label = cell.text if len(cell.text) <= letters else cell.text[: letters - 1] + "\u2026"
        parts.append(f'<text x="{columns[cell]}" y="{_HEIGHT - 8}" text-anchor="middle">{escape(label)}</text>')
    for trial, time in sorted(zip(trials, times, strict=True), key=lambda pair: pair[0] is winner):
        tip = escape(f"{time:.4g} ms: {config_text(trial.config)}")
        place = f'cx="{columns[_value(trial, parameter)]}" cy="{y(time)}" r="4"'
        parts.append(
            f'<circle class="{"winner" if trial is winner else "other"}" {place}><title>{tip}</title></circle>'
        )
    size = f'width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    return f"<figure><figcaption>ms by {escape(parameter)}</figcaption><svg {size}>{''.join(parts)}</svg></figure>"


def _table(trials: Sequence[Trial], parameters: Sequence[str], winner: Trial) -> str:
    columns = [
        *report.figures(trials).items(),
        *((name, [_value(trial, name) for trial in trials]) for name in parameters),
        ("note", [Cell(report.note(trial, winner)) for trial in trials]),
    ]

    def cell(each: Cell) -> str:
        number = "" if each.number is None else f' data-number="{each.number}"'
        return f"<td{number}>{escape(each.text)}</td>"

    head = "".join(f"<th><button>{escape(str(name))}</button></th>" for name, _ in columns)
    rows = "\n".join(
        ('<tr class="winner">' if trial is winner else "<tr>")
        + "".join(cell(cells[at]) for _, cells in columns)
        + "</tr>"
        for at, trial in enumerate(trials)
    )
    head = head.replace("<th>", '<th aria-sort="ascending">', 1)
    return f'<div class="rows"><table><thead><tr>{head}</tr></thead><tbody>\n{rows}\n</tbody></table></div>'


def _section(result: AutotuneResult) -> str:
    loses = {"reference": ' class="loses"'} if report.reference_wins(result) else {}
    facts = (
        f"<dt>{name}</dt><dd{loses.get(name, '')}>{escape(text)}</dd>" for name, text in report.facts(result).items()
    )
    parts = [f"<h2>Tuning of {escape(result.name)}</h2>", f"<dl>{''.join(facts)}</dl>"]
    if trials := [each for each in report.by_time(result.trials) if each.latency is not None or each.failure]:
        parameters = list(dict.fromkeys(key for trial in trials for key in trial.config))
        timed = [trial for trial in trials if trial.latency is not None]
        parts.append(_table(trials, parameters, result.trials[0]))
        parts += [_plot(name, timed, result.trials[0], result.ref_latency) for name in parameters]
    # The two other classes keep a notebook from reading dollar signs as mathematics.
    return '<section class="tw-tuning tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</section>"


def fragment(results: Sequence[AutotuneResult]) -> str:
    return "\n".join([f"<style>{_STYLE}</style>", *map(_section, results), f"<script>{_SCRIPT}</script>"])


def page(results: Sequence[AutotuneResult]) -> str:
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        f"<title>Tuning of {escape(results[0].name)}</title>\n"
        f"<style>{_PAGE_STYLE}</style>\n"
        f"{fragment(results)}\n</html>\n"
    )
