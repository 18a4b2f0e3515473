"""A profile as a table, in a notebook, and as a timeline."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from tilelang.engine.listings import statement_at
from tilelang.profiler.lines.record import Launch, Role

# For each activity, its column, its words in a sentence, and its colour.
_LOOKS = {
    "work": ("work", "work", "#3f9d5a"),
    "mixed": ("work+load", "work with loads", "#2aa5a0"),
    "load": ("load", "waiting for a load", "#e0742b"),
    "mma": ("MMA", "waiting for an MMA", "#4a7fe0"),
    "barrier": ("barrier", "waiting at a barrier", "#d6455d"),
    "slot": ("slot", "waiting for a free slot", "#98a0ab"),
    "store": ("store", "waiting for a store", "#a267d8"),
}
_SOURCE_WIDTH = 72
_WARPGROUP = 4


def _heading(launch: Launch) -> str:
    recorded = f"{launch.recorded_blocks} of {launch.blocks} blocks recorded"
    text = f"{launch.kernel}: {recorded}, {launch.block_microseconds:,.1f} µs a block"
    if launch.coverage < 1:
        text += f"; the record was full after {int(launch.coverage * 100)}% of that, so pass fewer blocks to see more"
    return text


def _place(role: Role, file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}" if len({each.file for each in role.lines}) > 1 else str(line)


def _cells(role: Role) -> list[list[str]]:
    """The headings, a row for each line, and the sums."""
    sums = role.cycles
    total = sum(sums.values())

    def row(place: str, cycles: dict[str, float], source: str) -> list[str]:
        shares = [f"{cycles[name] / total:.1%}" if name in cycles else "" for name in sums]
        shown = source if len(source) <= _SOURCE_WIDTH else source[: _SOURCE_WIDTH - 3] + "..."
        return [place, f"{sum(cycles.values()):,.0f}", *shares, shown]

    rows = [row(_place(role, line.file, line.line), line.cycles, line.source) for line in role.lines]
    return [["line", "cycles", *(_LOOKS[name][0] for name in sums), ""], *rows, row("all", sums, "")]


def _parts(role: Role, cycles: dict[str, float]) -> list[dict[str, Any]]:
    total = sum(role.cycles.values())
    return [
        {"share": cycles[name] / total, "words": words, "colour": colour}
        for name, (_, words, colour) in _LOOKS.items()
        if name in cycles
    ]


def _html_table(role: Role) -> str:
    def bar(cycles: dict[str, float]) -> str:
        style = "display:inline-block;height:0.9em;width:{:.1f}px;background:{colour}"
        parts = _parts(role, cycles)
        return "".join(
            f'<span title="{p["words"]}" style="{style.format(p["share"] * 200, **p)}"></span>' for p in parts
        )

    headings, *rows = _cells(role)
    colours = ["inherit", "inherit", *(_LOOKS[name][2] for name in role.cycles), "inherit"]
    page = ["<table><tr>", *(f'<th style="color:{c}">{text}</th>' for c, text in zip(colours, headings, strict=True))]
    for (*figures, source), cycles in zip(rows, [*(line.cycles for line in role.lines), role.cycles], strict=True):
        page += ["</tr><tr>", *(f'<td style="text-align:right">{escape(text)}</td>' for text in figures)]
        for cell in (bar(cycles), f"<code>{escape(source)}</code>" if source else ""):
            page.append(f'<td style="text-align:left;white-space:nowrap">{cell}</td>')
    return "".join(page) + "</tr></table>"


def _events(launch: Launch, first_process: int, origin_ns: int) -> Iterator[dict[str, Any]]:
    """A process for each block, and a thread for each role's first warp in each warpgroup."""
    shown: dict[tuple[str, int], int] = {}
    for role in launch.roles:
        for warp in role.warps:
            shown.setdefault((role.name, warp // _WARPGROUP), warp)
    names = {warp: name for (name, _), warp in shown.items()}
    sources = [statement_at(site.file, site.line) for site in launch.sites]
    ns_per_cycle = sum(track.ns for track in launch.tracks) / max(sum(track.all_cycles for track in launch.tracks), 1)
    processes: dict[int, int] = {}
    for track in (track for track in launch.tracks if track.warp in names):
        ids = {"pid": processes.setdefault(track.block, first_process + len(processes)), "tid": track.warp + 1}
        block = f"{launch.kernel}, block {track.block} on multiprocessor {track.multiprocessor}"
        yield {"ph": "M", "name": "process_name", **ids, "args": {"name": block}}
        yield {"ph": "M", "name": "thread_name", **ids, "args": {"name": f"warp {track.warp} ({names[track.warp]})"}}
        # In whole nanoseconds, as Perfetto keeps them, so that rounding makes no two slices overlap.
        edges = np.round(np.cumsum([0, *track.cycles]) * ns_per_cycle) + (track.start_ns - origin_ns) % 2**32
        for site, start, length in zip(track.sites.tolist(), edges.tolist(), np.diff(edges).tolist(), strict=False):
            file, line, activity, _, is_gap = launch.sites[site]
            name, activity = (
                (f"{line}: unmarked trips", "loop") if is_gap else (f"{line}: {_LOOKS[activity][1]}", activity)
            )
            details = {"source": sources[site], "file": file}
            yield {
                "ph": "X",
                "name": name,
                "cat": activity,
                "ts": start / 1e3,
                "dur": length / 1e3,
                **ids,
                "args": details,
            }


@dataclass(frozen=True, repr=False)
class Profile:
    """Where the time of one call went. Print it, or leave it as the value of a notebook's cell.

    `result` is what the call returned, and `launches` has the figures. `notes` say what may have distorted them.
    """

    result: Any
    launches: list[Launch]
    notes: list[str]

    def __repr__(self) -> str:
        parts = []
        for launch in self.launches:
            parts.append(_heading(launch))
            for role in launch.roles:
                rows = _cells(role)
                widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
                lines = ("  ".join(["", *map(str.rjust, row, widths), row[-1]]).rstrip() for row in rows)
                parts.append("\n".join([role.name, *lines]))
        return "\n\n".join([*(parts or ["The call launched no block that records."]), *self.notes])

    def _repr_html_(self) -> str:
        page = []
        for launch in self.launches:
            page.append(f"<p><b>{escape(_heading(launch))}</b></p>")
            page += [f"<p>{escape(role.name)}</p>{_html_table(role)}" for role in launch.roles]
        return "".join([*page, *(f"<p>{escape(note)}</p>" for note in self.notes)]) if page else escape(repr(self))

    def to_dict(self) -> dict[str, Any]:
        """Plain data for a page: for each role of each launch, the parts of each line's time."""
        roles = [
            {
                "name": f"{launch.kernel}, {role.name}" if len(self.launches) > 1 else role.name,
                "parts": _parts(role, role.cycles),
                "lines": [{"file": at.file, "line": at.line, "parts": _parts(role, at.cycles)} for at in role.lines],
            }
            for launch in self.launches
            for role in launch.roles
        ]
        return {"headings": [*map(_heading, self.launches), *self.notes], "roles": roles}

    def save_timeline(self, path: str | os.PathLike[str]) -> None:
        """Write what the warps did over time, as a JSON trace that Perfetto and `chrome://tracing` open."""
        starts = [track.start_ns for launch in self.launches for track in launch.tracks]
        origin = min(starts, key=lambda start: (start - starts[0] + 2**31) % 2**32, default=0)  # the timer wraps
        with open(path, "w", encoding="utf-8") as file:
            file.write('{"displayTimeUnit":"ns","traceEvents":[')
            processes, separator = 1, "\n"
            for launch in self.launches:
                for event in _events(launch, processes, origin):
                    file.write(separator + json.dumps(event, separators=(",", ":")))
                    separator = ",\n"
                processes += launch.recorded_blocks
            file.write("\n]}\n")
