"""Times rivals fairly: results are checked first, and the rivals take turns in a shuffled order."""

import os
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

Launch = Callable[[], object]

ROUNDS = 9
BURST_SECONDS, REST_SECONDS, SUSTAINED_SECONDS = 0.002, 0.025, 0.1
HANG_SECONDS = 20


@dataclass
class Contest:
    """Ways of doing one piece of work. The first is the rival; `work` is its operations or bytes."""

    launches: dict[str, Launch]
    work: float
    unit: str


def require_close(name: str, result, expected, tolerance: float = 5e-3) -> None:
    """Compare two torch tensors row by row, so that one bad tile cannot hide among good ones."""
    wait_for_gpu()
    error = ((result.float() - expected.float()).norm(dim=-1) / (expected.float().norm(dim=-1) + 1e-30)).max().item()
    if not error < tolerance:
        raise AssertionError(f"{name} is wrong: the worst row's relative error is {error:.1e}")


def predicted_seconds(launch: Launch) -> float | None:
    """What `explain` predicts for the kernels that a launch calls. None if it calls none, or under TileLang."""
    import tilelang

    call, estimates = tilelang.JITKernel.__call__, []

    def explaining(kernel: Any, *args: Any) -> Any:
        estimates.append(kernel.explain(*args).estimate)
        return call(kernel, *args)

    if hasattr(tilelang.JITKernel, "explain"):
        with mock.patch.object(tilelang.JITKernel, "__call__", explaining):
            launch()
    return sum(estimate.seconds for estimate in estimates) if estimates and all(estimates) else None


def wait_for_gpu() -> None:
    import torch

    done, deadline = torch.cuda.Event(), time.monotonic() + HANG_SECONDS
    done.record()
    while not done.query():
        if time.monotonic() > deadline:
            print("a kernel hangs", flush=True)
            os._exit(2)


def gpu_seconds(launch: Launch, repeats: int) -> float:
    import torch

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    launch()  # the timed launches queue up behind this one, so the host's time does not count
    start.record()
    for _ in range(repeats):
        launch()
    end.record()
    wait_for_gpu()
    return start.elapsed_time(end) / 1e3 / repeats


def cpu_seconds(launch: Launch, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        launch()
    return (time.perf_counter() - start) / repeats


def race(launches: dict[str, Launch], on_gpu: bool, sustained: bool = False) -> dict[str, float]:
    """Median seconds of each launch: in short bursts after a rest, or with no rest, at the card's power limit."""
    seconds = gpu_seconds if on_gpu else cpu_seconds
    # A CPU library's idle threads spin for a while after each call, and would slow the next rival.
    length, rest = (SUSTAINED_SECONDS, 0) if sustained else (BURST_SECONDS, REST_SECONDS) if on_gpu else (0.1, 0.3)
    repeats = {name: max(1, round(length / seconds(launch, 2))) for name, launch in launches.items()}
    samples: dict[str, list[float]] = {name: [] for name in launches}
    for _ in range(ROUNDS // 3 if sustained else ROUNDS):
        for name in random.sample(list(launches), len(launches)):
            time.sleep(rest)
            samples[name].append(seconds(launches[name], repeats[name]))
    return {name: statistics.median(values) for name, values in samples.items()}
