"""`index.html`, which lists every compile of a script. It is made from a summary in each compile's folder."""

from __future__ import annotations

import datetime
import fcntl
import itertools
import json
import os
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path
from urllib.parse import quote

from tilelang.tools.lower_trace.files import write_whole
from tilelang.tools.lower_trace.report import viewer_file

RUNS = ".run_records"
_STARTED = f"{datetime.datetime.now():%Y-%m-%d %H:%M:%S}"
_HEADINGS = ("Kernel", "Defined at", "Target", "Resources", "Passes", "Result")


@dataclass
class Summary:
    """One row of the index."""

    process: str
    kernel: str = ""
    parameters: str = ""
    place: str = ""
    target: str = ""
    resources: str = ""
    passes: str = ""
    result: str = "did not finish"


def this_process() -> str:
    """Sorts by time, and tells apart the runs of a script that have the same process id, as in containers."""
    return f"{_STARTED}, process {os.getpid()}"


def _summaries(runs: Path) -> list[tuple[str, Summary]]:
    found = []
    for path in sorted(runs.glob("*/summary.json")):
        try:
            summary = Summary(**{key: str(value) for key, value in json.loads(path.read_bytes()).items()})
        except (OSError, ValueError, TypeError, AttributeError, RecursionError):
            summary = Summary("Unknown runs", kernel=path.parent.name, result="its summary cannot be read")
        found.append((path.parent.name, summary))
    return found


def _row(run: str, summary: Summary) -> str:
    link = f'<a href="{RUNS}/{quote(os.fsencode(run))}/report.html">{escape(summary.kernel)}</a>'
    cells = "".join(
        f"<td>{escape(each)}" for each in (summary.place, summary.target, summary.resources, summary.passes)
    )
    result = f'<td class="{"plus" if summary.result == "compiled" else "minus"}">{escape(summary.result)}'
    return f"<tr><td>{link}<code>{escape(summary.parameters)}</code>{cells}{result}\n"


def _page(script: Path) -> str:
    rows = sorted(_summaries(script / RUNS), key=lambda row: row[1].process, reverse=True)
    parts = []
    for process, group in itertools.groupby(rows, lambda row: row[1].process):
        body = [_row(*row) for row in group]
        count = f"{len(body)} {'kernel' if len(body) == 1 else 'kernels'}"
        parts.append(
            f"<details{' open' if process == this_process() else ''}><summary>{escape(process)}: {count}</summary>\n"
            f"<table><tr><th>{'<th>'.join(_HEADINGS)}\n{''.join(body)}</table></details>\n"
        )
    before, after = viewer_file("index.html").replace("/* style */", viewer_file("style.css")).split("<!-- runs -->")
    return before.replace("<!-- script -->", escape(script.name)) + "".join(parts) + after


def update_index(run: Path, summary: Summary) -> None:
    """Stores the summary of the compile whose folder is `run`, and writes its script's index again."""
    script = run.parent.parent
    write_whole(run / "summary.json", json.dumps(asdict(summary)))
    with (script / ".index.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        write_whole(script / "index.html", _page(script))
