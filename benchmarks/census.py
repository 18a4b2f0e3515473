"""Runs a sample of five public projects' own tests on a GPU, and records each outcome, compile time and kernel time.

    python benchmarks/census.py CHECKOUTS --out ours
    python benchmarks/census.py CHECKOUTS --out theirs --site ~/tilelang-site
    python benchmarks/census.py --out ours --against theirs

CHECKOUTS is a folder with a checkout of each project. Without it, the run in OUT is only reported.
docs/performance.md has the commits and the method.
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import census_report


@dataclass(frozen=True)
class Project:
    """Its tests, how many cases of each test function are kept, and its share of 16 processes."""

    tests: tuple[str, ...]
    cases: int
    workers: int
    source: str = "."


PROJECTS = {
    "TileOPs": Project(("tests/ops", "tests/kernels"), cases=1, workers=8, source="src"),
    "TileKernels": Project(("tests",), cases=4, workers=3),
    "FlashQLA": Project(("tests/test_gdr_unit.py",), cases=2, workers=2),
    "miles": Project(("--noconftest", "tests/manual/models/deepseek_v4"), cases=3, workers=1),
    "mamba": Project(("tests/ops/tilelang", "-k", "not chunk_ref"), cases=1, workers=2),
}


def start(name: str, options: argparse.Namespace, cache: str) -> subprocess.Popen[bytes]:
    project, records, checkout = PROJECTS[name], options.out / name, options.checkouts / name
    records.mkdir(parents=True)
    paths = [
        options.site,
        Path(__file__).resolve().parent,
        checkout / project.source,
        checkout,
        os.getenv("PYTHONPATH"),
    ]
    environment = {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "TILELANG_CACHE_DIR": cache,
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "census_plugin"]
    command += [
        "-p",
        "no:cacheprovider",
        "-p",
        "no:benchmark",
        f"--timeout={options.seconds}",
        "--timeout-method=thread",
    ]
    command += [f"--numprocesses={options.workers or project.workers}", "--max-worker-restart=40"]
    command += [f"--census-out={records}", f"--census-cases={options.cases or project.cases}"]
    command += [f"--census-salt={options.salt}", *[f"--census-only={options.only}"] * bool(options.only)]
    command += ["--census-untimed"] * options.untimed
    with (options.out / f"{name}.log").open("wb") as log:
        return subprocess.Popen(
            [*command, *project.tests],
            cwd=checkout,
            env=os.environ | environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def run(options: argparse.Namespace) -> bool:
    """Runs the projects side by side. Returns whether all of them came to their end."""
    deadline, is_whole = time.monotonic() + options.seconds, True
    with tempfile.TemporaryDirectory() as cache:
        running = {name: start(name, options, cache) for name in options.projects}
        try:
            for name, process in running.items():
                try:
                    is_whole &= process.wait(max(deadline - time.monotonic(), 0)) in (0, 1)
                    print(f"{name}:", *(options.out / f"{name}.log").read_text().splitlines()[-1:], flush=True)
                except subprocess.TimeoutExpired:
                    is_whole = False
                    print(f"{name}: stopped after {options.seconds} s", flush=True)
        finally:
            for process in running.values():
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
    return is_whole


def absolute(text: str) -> Path:
    return Path(text).resolve()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkouts", nargs="?", type=absolute, metavar="CHECKOUTS")
    parser.add_argument("--out", type=absolute, required=True, help="a new folder for the records and the sources")
    parser.add_argument("--against", type=absolute, help="another run's folder, or its summary.jsonl, to compare with")
    parser.add_argument("--chart", type=absolute, help="an SVG file to write, with the ratio of each kernel")
    parser.add_argument("--site", type=absolute, help="a folder that holds another `tilelang` to test")
    parser.add_argument("--projects", nargs="+", choices=list(PROJECTS), default=list(PROJECTS))
    parser.add_argument("--salt", default="", help="any text, to pick other cases of each test")
    parser.add_argument("--only", type=absolute, help="a file of the test ids to keep, one a line")
    parser.add_argument("--cases", type=int, help="how many cases of each test function to keep")
    parser.add_argument("--workers", type=int, help="the processes of each project")
    parser.add_argument("--untimed", action="store_true", help="record outcomes, but time no kernel")
    parser.add_argument("--seconds", type=int, default=900, help="the time after which the run is stopped")
    options = parser.parse_args()

    if options.chart and not options.against:
        parser.error("--chart needs --against")
    is_whole = True
    if options.checkouts:
        if missing := [name for name in options.projects if not (options.checkouts / name).is_dir()]:
            parser.error(f"{options.checkouts} has no checkout of {', '.join(missing)}; --projects names those to run")
        if options.out.exists():
            parser.error(f"{options.out} exists already")
        is_whole = run(options)
        census_report.summarize(options.out)
    theirs = census_report.read(options.against) if options.against else []
    ours = census_report.read(options.out)
    if options.chart:
        options.chart.write_text(census_report.chart(ours, theirs))
    return int(not census_report.report(ours, theirs) or not is_whole)


if __name__ == "__main__":
    sys.exit(main())
