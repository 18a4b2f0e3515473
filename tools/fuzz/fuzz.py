"""Runs generated programs against their NumPy references: `python tools/fuzz/fuzz.py 0:500 --on sim,sim80,cpu`.

A wrong value, a report of the simulator, an internal error, a refusal, a crash and a hang are all failures. With
`--journal`, runs resume and add up: what has passed is skipped, and what has failed is tried again.
In place of the seeds, a file of saved programs may be given.
"""

import argparse
import collections
import contextlib
import itertools
import json
import linecache
import multiprocessing
import queue
import re
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from case import Case, load, save
from generator import THEMES, generate, themes_of
from program import shrink

PATIENCE_SECONDS = 60


def results_of(kernel, case, place):
    arrays = {tensor.name: tensor.draw() for tensor in case.owners}

    def call(*copies):
        memory = dict(zip(arrays, copies, strict=True))
        kernel(*(tensor.view(memory) for tensor in case.parameters), case.n)

    place.run(call, *arrays.values())
    return arrays


def traced(case: Case) -> Any:
    """The case's PrimFunc."""
    import tilelang

    path, names = f"<fuzz {zlib.crc32(case.source.encode()):x}>", {"tilelang": tilelang, "T": tilelang.language}
    linecache.cache[path] = (len(case.source), None, case.source.splitlines(keepends=True), path)
    exec(compile(case.source, path, "exec"), names)
    return names["main"]


def failure_of(case, place, on_compiled=lambda: None):
    """What went wrong when `case` ran at this place of the test suite's; empty if nothing did."""
    try:
        kernel = place.compile(traced(case), pass_configs=dict.fromkeys(case.switches, True))
        on_compiled()
        runs = {"": results_of(kernel, case, place)}
        if place.name.startswith("cuda"):
            from crowd import in_a_crowd

            runs[" in a crowd"] = results_of(in_a_crowd(kernel), case, place)
    except Exception as error:
        return re.sub(r"<fuzz \w+>", "line", f"{type(error).__name__}: {error}")
    for (how, arrays), (name, expected) in itertools.product(runs.items(), case.expected.items()):
        if (differs := arrays[name].astype(float) != expected).any():
            at = tuple(np.argwhere(differs)[0].tolist())
            return (
                f"wrong values{how}\n{differs.sum()} in {name}, such as {arrays[name][at]} for {expected[at]} at {at}"
            )
    return ""


def kind_of(failure):
    """A failure without its names and numbers."""
    return re.sub(r"\w*\d\w*", "#", failure.partition("\n")[0])


def serve(connection):
    sys.path.insert(0, str(Path(__file__).parents[2] / "tests/python"))
    import tilelang
    from conftest import PLACES

    tilelang.disable_cache()
    tilelang.set_log_level("ERROR")
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            case, name = connection.recv()
            place = next(place for place in PLACES if place.name == name)
            connection.send(["compiling"])
            connection.send(failure_of(case, place, lambda: connection.send(["running"])))


class Worker:
    """Runs programs in a process of its own, which a crash, a hang or a fault on a GPU may end."""

    def __init__(self, patience=PATIENCE_SECONDS):
        self.process, self.patience = None, patience

    def run(self, case, place):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=[theirs], daemon=True)
            self.process.start()
            theirs.close()
        self.connection.send((case, place))
        failure = ["starting"]
        while isinstance(failure, list):  # the worker names each phase as it enters it
            try:
                failure = self.connection.recv() if self.connection.poll(self.patience) else f"hang while {failure[0]}"
            except (EOFError, ConnectionError):
                failure = f"crash while {failure[0]}"
        if failure.startswith(("hang", "crash")) or (failure and not place.startswith(("sim", "cpu"))):
            self.process.kill()
            self.process.join(self.patience)
            self.process = None
        return failure


def parse_seeds(text):
    spans = [[int(number) for number in part.split(":")] for part in text.split(",")]
    return [seed for span in spans for seed in (range(*span) if len(span) > 1 else span)]


def replay(path: Path, worker: Worker, places: list[str]) -> bool:
    """Runs the saved programs of these places, and prints those that fail."""
    cases, failed = [(number, *entry) for number, entry in enumerate(load(path)) if entry[0] in places], 0
    for number, place, case in cases:
        if failure := worker.run(case, place):
            print(f"program {number} on {place}: {failure}\n{case.source}", flush=True)
            failed += 1
    print(f"{len(cases) - failed} passed, {failed} failed")
    return failed > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", help="such as 0:500 or 17,23; or a file that --save wrote")
    parser.add_argument(
        "--on", default="sim,sim80,cpu", help="places, as in TILEWRIGHT_TEST_ON; seeds take them in turn"
    )
    parser.add_argument("--theme", choices=THEMES, help="only those of the seeds that have this theme")
    parser.add_argument("--journal", type=Path, help="a file of results, one a line")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=np.inf, help="start nothing after this time")
    parser.add_argument("--patience", type=float, default=PATIENCE_SECONDS, help="seconds to compile, and to run")
    parser.add_argument(
        "--shrink", action="store_true", help="print a short program for the first failure of each kind"
    )
    parser.add_argument("--save", type=Path, help="add each program that fails, once shrunk, to this .xz file")
    options = parser.parse_args()
    if options.seeds.endswith(".xz"):
        return replay(Path(options.seeds), Worker(options.patience), options.on.split(","))

    places, deadline, lock = options.on.split(","), time.monotonic() + options.seconds, threading.Lock()
    lines = options.journal.read_text().splitlines() if options.journal and options.journal.exists() else []
    results = {(entry["seed"], entry["on"]): entry["failure"] for entry in map(json.loads, lines)}
    pending, kinds = queue.SimpleQueue(), collections.Counter()
    for seed in parse_seeds(options.seeds):
        place = places[seed % len(places)]
        if results.get((seed, place)) != "" and options.theme in (None, *themes_of(seed, place)):
            pending.put((seed, place))
    for _ in range(options.jobs):
        pending.put(None)

    def work():
        worker = Worker(options.patience)
        for seed, place in iter(pending.get, None):
            if time.monotonic() > deadline:
                return
            failure = worker.run((program := generate(seed, place)).case, place)
            with lock:
                results[seed, place], kinds[kind_of(failure)] = failure, kinds[kind_of(failure)] + 1
                if options.journal:
                    with options.journal.open("a") as journal:
                        print(json.dumps({"seed": seed, "on": place, "failure": failure}), file=journal)
            if failure and options.shrink and (kinds[kind_of(failure)] == 1 or failure.startswith("wrong")):
                program = shrink(program, lambda less: kind_of(worker.run(less.case, place)) == kind_of(failure))
                print(f"seed {seed} on {place}: {worker.run(program.case, place)}\n{program.case.source}", flush=True)
            elif failure:
                print(f"seed {seed} on {place}: {failure.splitlines()[0]}", flush=True)
            if failure and options.save:
                with lock:
                    save(options.save, place, program.case)

    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            for job in [pool.submit(work) for _ in range(options.jobs)]:
                job.result()  # a fault of the fuzzer itself must not pass for success
        finally:
            deadline = 0
    tally = collections.Counter((place, "failed" if failure else "passed") for (_, place), failure in results.items())
    print(", ".join(f"{count} {outcome} on {place}" for (place, outcome), count in sorted(tally.items())))
    return any(results.values())


if __name__ == "__main__":
    sys.exit(main())
