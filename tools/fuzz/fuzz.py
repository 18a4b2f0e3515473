"""Runs generated programs against their NumPy references: `python tools/fuzz/fuzz.py 0:500 --on sim,sim80,cpu`.

A wrong value, a report of the simulator, an internal error, a refusal, a crash and a hang are all failures. With
`--journal`, runs resume and add up: what has passed is skipped, and what has failed is tried again.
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
from pathlib import Path

import numpy as np
from generator import generate
from program import shrink

PATIENCE_SECONDS = 60


def results_of(kernel, program, place):
    arrays = {tensor.name: tensor.draw() for tensor in program.used(program.tensors)}
    place.run(kernel, *arrays.values(), program.n)
    return arrays


def failure_of(program, place, on_compiled=lambda: None):
    """What went wrong when `program` ran at this place of the test suite's; empty if nothing did."""
    import tilelang

    source, names = program.source(), {"tilelang": tilelang, "T": tilelang.language}
    path = f"<fuzz {hash(source):x}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    try:
        exec(compile(source, path, "exec"), names)
        kernel = place.compile(names["main"], pass_configs=dict.fromkeys(program.switches, True))
        on_compiled()
        runs = {"": results_of(kernel, program, place)}
        if place.name.startswith("cuda"):
            from crowd import in_a_crowd

            runs[" in a crowd"] = results_of(in_a_crowd(kernel), program, place)
    except Exception as error:
        return f"{type(error).__name__}: {error}".replace(path, "line")
    for (how, arrays), (name, expected) in itertools.product(runs.items(), program.expected().items()):
        if len(wrong := np.argwhere(arrays[name].astype(float) != expected)):
            at = tuple(wrong[0].tolist())
            return f"wrong values{how}\n{len(wrong)} in {name}, such as {arrays[name][at]} for {expected[at]} at {at}"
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
            program, name = connection.recv()
            place = next(place for place in PLACES if place.name == name)
            connection.send(["compiling"])
            connection.send(failure_of(program, place, lambda: connection.send(["running"])))


class Worker:
    """Runs programs in a process of its own, which a crash, a hang or a fault on a GPU may end."""

    def __init__(self, patience=PATIENCE_SECONDS):
        self.process, self.patience = None, patience

    def run(self, program, place):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=[theirs], daemon=True)
            self.process.start()
            theirs.close()
        self.connection.send((program, place))
        failure = ["starting"]
        while isinstance(failure, list):  # the worker names each phase as it enters it
            try:
                failure = self.connection.recv() if self.connection.poll(self.patience) else f"hang while {failure[0]}"
            except (EOFError, ConnectionError):
                failure = f"crash while {failure[0]}"
        if failure.startswith(("hang", "crash")) or (failure and not place.startswith(("sim", "cpu"))):
            self.process.kill()
            self.process = None
        return failure


def parse_seeds(text):
    spans = [[int(number) for number in part.split(":")] for part in text.split(",")]
    return [seed for span in spans for seed in (range(*span) if len(span) > 1 else span)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=parse_seeds, help="such as 0:500 or 17,23")
    parser.add_argument(
        "--on", default="sim,sim80,cpu", help="places, as in TILEWRIGHT_TEST_ON; seeds take them in turn"
    )
    parser.add_argument("--journal", type=Path, help="a file of results, one a line")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=np.inf, help="start nothing after this time")
    parser.add_argument("--patience", type=float, default=PATIENCE_SECONDS, help="seconds to compile, and to run")
    parser.add_argument(
        "--shrink", action="store_true", help="print a short program for the first failure of each kind"
    )
    options = parser.parse_args()

    places, deadline, lock = options.on.split(","), time.monotonic() + options.seconds, threading.Lock()
    lines = options.journal.read_text().splitlines() if options.journal and options.journal.exists() else []
    results = {(entry["seed"], entry["on"]): entry["failure"] for entry in map(json.loads, lines)}
    pending, kinds = queue.SimpleQueue(), collections.Counter()
    for case in [*((seed, places[seed % len(places)]) for seed in options.seeds), *[None] * options.jobs]:
        if results.get(case) != "":
            pending.put(case)

    def work():
        worker = Worker(options.patience)
        for seed, place in iter(pending.get, None):
            if time.monotonic() > deadline:
                return
            failure = worker.run(program := generate(seed, place), place)
            with lock:
                results[seed, place], kinds[kind_of(failure)] = failure, kinds[kind_of(failure)] + 1
                if options.journal:
                    with options.journal.open("a") as journal:
                        print(json.dumps({"seed": seed, "on": place, "failure": failure}), file=journal)
            if failure and options.shrink and (kinds[kind_of(failure)] == 1 or failure.startswith("wrong")):
                program = shrink(program, lambda smaller: kind_of(worker.run(smaller, place)) == kind_of(failure))
                print(f"seed {seed} on {place}: {worker.run(program, place)}\n{program.source()}", flush=True)
            elif failure:
                print(f"seed {seed} on {place}: {failure.splitlines()[0]}", flush=True)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(options.jobs)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    tally = collections.Counter((place, "failed" if failure else "passed") for (_, place), failure in results.items())
    print(", ".join(f"{count} {outcome} on {place}" for (place, outcome), count in sorted(tally.items())))
    return any(results.values())


if __name__ == "__main__":
    sys.exit(main())
