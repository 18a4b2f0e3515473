"""TileLang's own examples, unchanged, under TileLang and under Tilewright."""

import multiprocessing
import random
import re
import statistics
import time
from pathlib import Path

import numpy as np
import upstream_worker
from race import REST_SECONDS, ROUNDS
from upstream_rows import ROWS

MODES = {"": {}, " [no TMA]": {"tl.disable_warp_specialized": True, "tl.disable_tma_lower": True}}
PATIENCE_SECONDS = 120
AT_ONCE = 12  # rows that compile together; they are timed one by one, once all are ready


class Side:
    def __init__(self, *arguments):
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=upstream_worker.serve, args=(theirs, *arguments)
        )
        self.process.start()
        theirs.close()
        self.report = {}

    def answer(self, deadline):
        try:
            return self.pipe.recv() if self.pipe.poll(max(deadline - time.monotonic(), 0)) else {"error": "no answer"}
        except EOFError:
            return {"error": "the process died"}

    def seconds(self, mode):
        time.sleep(REST_SECONDS if mode == "burst" else 0)
        self.pipe.send(mode)
        return self.answer(time.monotonic() + PATIENCE_SECONDS)


def difference(ours, theirs):
    """The largest relative difference between the tensors that the two sides' kernels saw or made."""
    if [x.shape for x in ours] != [x.shape for x in theirs] or not ours:
        return float("inf")
    pairs = [
        [np.nan_to_num(x.astype(np.float64), nan=0, posinf=0, neginf=0) for x in pair]
        for pair in zip(ours, theirs, strict=True)
    ]
    return float(max(np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-30) for a, b in pairs))


def compare(name, sides, modes, earlier):
    """`earlier` keeps each side's results with the default settings, to show which side another setting upset."""
    row = {"name": name}
    for who, side in sides.items():
        if "error" in side.report:
            print(f"{name:44} fails under {who}: {side.report['error'].strip().splitlines()[-1][:120]}", flush=True)
            return {**row, "error": {who: side.report["error"]}}
    row["difference"] = difference(*(side.report["results"] for side in sides.values()))
    results = {who: side.report["results"] for who, side in sides.items()}
    defaults = earlier.setdefault(name.partition(" [")[0], results)
    row["difference_from_default"] = {who: difference(results[who], defaults[who]) for who in sides}
    for mode in modes:
        samples = {who: [] for who in sides}
        for _ in range(ROUNDS if mode == "burst" else ROUNDS // 3):
            for who in random.sample(list(sides), len(sides)):
                samples[who].append(sides[who].seconds(mode))
                if isinstance(samples[who][-1], dict):
                    sides[who].report = samples[who][-1]
                    return compare(name, sides, modes, earlier)
        row[mode] = {who: statistics.median(values) for who, values in samples.items()}
    for figure in ("compile_seconds", "peak_kib", "predicted"):
        row[figure] = {who: side.report[figure] for who, side in sides.items()}
    (theirs, ours), compiles = row["burst"].values(), row["compile_seconds"]
    print(
        f"{name:44} {theirs / ours:5.3f}x TileLang {ours * 1e6:8.1f} / {theirs * 1e6:8.1f} us, differs by "
        f"{row['difference']:.0e}, compiles in {compiles['ours']:.1f} / {compiles['TileLang']:.1f} s",
        flush=True,
    )
    return row


def run(checkout: Path, site: Path, only: str, keep: Path | None, sustained: bool = False):
    """This process must not have started CUDA, since it forks."""
    chosen = [(name + mode, *row, configs) for mode, configs in MODES.items() for name, row in ROWS.items()]
    chosen = [entry for entry in chosen if re.search(only, "upstream " + entry[0])]
    rows, earlier, modes = [], {}, ("burst", "sustained") if sustained else ("burst",)
    for first in range(0, len(chosen), AT_ONCE):
        batch = {
            name: {
                who: Side(folder, checkout / "examples" / file, arguments, configs, keep and keep / f"{name}.{who}.cu")
                for who, folder in (("TileLang", site), ("ours", None))
            }
            for name, file, arguments, configs in chosen[first : first + AT_ONCE]
        }
        everyone = [side for sides in batch.values() for side in sides.values()]
        deadline = time.monotonic() + PATIENCE_SECONDS
        try:
            for side in everyone:
                side.report = side.answer(deadline)
            rows += [compare("upstream " + name, sides, modes, earlier) for name, sides in batch.items()]
        finally:
            for side in everyone:
                side.process.kill()
                side.process.join()
    return rows
