"""Sums up a run of the census, and compares it with another."""

from __future__ import annotations

import html
import json
import math
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

# project, test, outcome, compiles (seconds), kernels as [name, shapes, microseconds], and a predicted time for each
Test = dict[str, Any]
LEAST_MICROSECONDS = 10  # below this on both sides, the timing's own overhead decides the ratio
SLOW = 0.95
NEAR = 0.3


def summarize(folder: Path) -> None:
    """Gathers the records of each process into summary.jsonl, a line for each test."""
    tests: dict[tuple[str, str], Test] = {}
    for file in sorted(folder.glob("*/*.jsonl")):
        for row in map(json.loads, file.read_text().splitlines()):
            new = {"project": file.parent.name, "test": row["test"], "outcome": None, "kernels": [], "compiles": []}
            test = tests.setdefault((file.parent.name, row["test"]), new)
            test["outcome"] = row.get("outcome", test["outcome"])
            if "us" in row:
                test["kernels"].append([row["kernel"], row["shapes"], round(row["us"], 1)])
                test.setdefault("predicted", []).append(row.get("predicted_us") and round(row["predicted_us"], 1))
            if "compile_seconds" in row:
                test["compiles"].append(round(row["compile_seconds"], 3))
    (folder / "summary.jsonl").write_text("".join(json.dumps(test) + "\n" for test in tests.values()))


def read(path: Path) -> list[Test]:
    """The tests of a run's folder, or of its summary."""
    file = path / "summary.jsonl" if path.is_dir() else path
    return [json.loads(line) for line in file.read_text().splitlines()]


def ratios(ours: list[Test], theirs: list[Test]) -> list[tuple[float, float, str, str, str]]:
    """Their time over ours, our time, the project, the test and the name of each kernel that both timed, slowest first.

    A kernel counts once for each test function and set of shapes.
    """
    our_times, their_times = (
        {(test["project"], test["test"], name, shapes): us for test in run for name, shapes, us in test["kernels"]}
        for run in (ours, theirs)
    )
    rows = {}
    for key in sorted(our_times.keys() & their_times.keys()):
        project, test, name, shapes = key
        if max(our_times[key], their_times[key]) >= LEAST_MICROSECONDS:
            row = (their_times[key] / our_times[key], our_times[key], project, test, name)
            rows[project, test.partition("[")[0], name, shapes] = row
    return sorted(rows.values())


def describe(values: list[float]) -> str:
    slow = sum(value < SLOW for value in values)
    return f"{len(values)} kernels, mean {geometric_mean(values):.3f}x, lowest {min(values):.2f}x, {slow} under {SLOW}x"


def accuracy(times: list[tuple[float, float]]) -> str:
    """Of pairs of a predicted and a measured time."""
    near = sum(abs(predicted / measured - 1) <= NEAR for predicted, measured in times)
    return f"{near} of {len(times)} predictions within {NEAR:.0%} ({near / len(times):.0%})"


def predictions(ours: list[Test]) -> list[tuple[float, float]]:
    """The predicted and the measured time of each kernel, once for each test function and set of shapes."""
    found = {
        (test["project"], test["test"].partition("[")[0], name, shapes): (predicted, us)
        for test in ours
        for (name, shapes, us), predicted in zip(test["kernels"], test.get("predicted", ()), strict=False)
        if predicted is not None
    }
    return list(found.values())


def chart(ours: list[Test], theirs: list[Test]) -> str:
    """An SVG with a bar for each kernel, by project and slowest first, on a logarithmic scale."""
    rows, axis, per_doubling, left = ratios(ours, theirs), 230, 90, 50
    parts, x = [], left
    for number, project in enumerate(sorted({row[2] for row in rows})):
        members = [row for row in rows if row[2] == project]
        title = f"{html.escape(project)} {geometric_mean(row[0] for row in members):.2f}x"
        parts.append(f'<text x="{x}" y="{350 + number % 2 * 16}">{title}</text>')
        for ratio, microseconds, _, _, name in members:
            height = max(min(math.log2(ratio), 2.2), -1.1) * per_doubling
            parts.append(
                f'<rect x="{x}" y="{axis - max(height, 0):.0f}" width="2" height="{max(abs(height), 1):.0f}" '
                f'fill="{"#2a7f62" if ratio >= 1 else "#c0532f"}">'
                f"<title>{html.escape(name)}: {ratio:.2f}x, {microseconds:.0f} us</title></rect>"
            )
            x += 2
        x += 24
    for level in (0.5, 0.8, 1, 1.5, 2, 4):
        y = round(axis - math.log2(level) * per_doubling)
        parts.insert(0, f'<path d="M{left - 6} {y}H{x}" stroke="#ccc"/><text x="8" y="{y + 4}">{level}x</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{x + 40}" height="380" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
        '<text x="8" y="20" font-size="15">The speed of each kernel, relative to its rival</text>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def report(ours: list[Test], theirs: list[Test]) -> bool:
    """Prints the losses, the failures and the means. Returns whether every test that failed also failed for them."""
    rows = ratios(ours, theirs)
    for row in rows:
        if row[0] < SLOW:
            print("{:.2f}x {:7.1f} us  {} {} {}".format(*row))
    fails_there = {(test["project"], test["test"]) for test in theirs if test["outcome"] == "failed"}
    # A test has no outcome if its process died.
    failed = [(test["project"], test["test"]) for test in ours if test["outcome"] in ("failed", None) and test["test"]]
    for key in failed:
        print("fails on both sides:" if key in fails_there else "fails:", *key)
    for project in sorted({row[2] for row in rows}):
        print(f"{project}: {describe([row[0] for row in rows if row[2] == project])}")
    if rows:
        print(f"all: {describe([row[0] for row in rows])}")
    for least in (0, LEAST_MICROSECONDS):
        if times := [pair for pair in predictions(ours) if pair[1] >= least]:
            print(f"kernels of {least} us or more:" if least else "all kernels:", accuracy(times))
    if compiles := [seconds for test in ours for seconds in test.get("compiles", ())]:
        print(f"{len(compiles)} compiles, median {median(compiles):.2f} s, slowest {max(compiles):.1f} s")
    outcomes = [test["outcome"] for test in ours]
    print(f"{outcomes.count('passed')} passed, {len(failed)} failed, {outcomes.count('skipped')} skipped")
    return fails_there.issuperset(failed)
