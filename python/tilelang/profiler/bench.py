"""Times a function: on the GPU with events, the profiler or a graph; without one, by the clock."""

from __future__ import annotations

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilelang.log import logger
from tilelang.utils import device as gpu
from tilelang.utils import frameworks

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}
_BACKENDS = ("event", "cupti", "cudagraph", "wall")
_ESTIMATING_CALLS = 5
_GRAPH_REPLAYS = 10


class _Clock:
    """Times work that is done when the call returns."""

    def __init__(self, fn: Callable[[], Any]) -> None:
        self.fn = fn

    def estimate(self) -> float:
        return statistics.fmean(self.event(_ESTIMATING_CALLS))

    def event(self, count: int) -> list[float]:
        times = []
        for _ in range(count):
            start = time.perf_counter()
            self.fn()
            times.append((time.perf_counter() - start) * 1e3)
        return times

    cupti = cudagraph = wall = event


class _Waiting(_Clock):
    """Times each call together with the wait for a GPU."""

    def __init__(self, fn: Callable[[], Any], wait: Callable[[], Any]) -> None:
        self._await = wait
        super().__init__(lambda: (fn(), wait()))

    def event(self, count: int) -> list[float]:
        self._await()
        return super().event(count)

    cupti = cudagraph = wall = event


class _Gpu:
    """Times work on the current stream, each time with a cold L2 cache."""

    def __init__(self, fn: Callable[[], Any], cache_mib: int, fast_flush: bool) -> None:
        self.fn = fn
        self.torch = sys.modules["torch"]
        dtype = self.torch.int32 if fast_flush else self.torch.int8
        self.flush = self.torch.empty(cache_mib * 2**20 // dtype.itemsize, dtype=dtype, device="cuda").zero_

    def _time(self, work: Callable[[], Any], count: int, flush: Callable[[], Any]) -> list[float]:
        cuda = self.torch.cuda
        spans = [(cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)) for _ in range(count)]
        for start, end in spans:
            flush()
            start.record()
            work()
            end.record()
        cuda.synchronize()
        return [start.elapsed_time(end) for start, end in spans]

    def estimate(self) -> float:
        def calls() -> None:
            for _ in range(_ESTIMATING_CALLS):
                self.flush()
                self.fn()

        self.flush()
        return self._time(calls, 1, lambda: None)[0] / _ESTIMATING_CALLS

    def event(self, count: int) -> list[float]:
        return self._time(self.fn, count, self.flush)

    def cupti(self, count: int) -> list[float]:
        """The mean time of the device's work, without the gaps between launches."""
        profiler = self.torch.profiler
        # The flushes run on a stream of their own, by which the trace tells them from the same kernel inside `fn`.
        aside, current = self.torch.cuda.Stream(), self.torch.cuda.current_stream()
        self.torch.cuda.synchronize()
        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as trace:
            for _ in range(count):
                aside.wait_stream(current)
                with self.torch.cuda.stream(aside):
                    self.flush()
                current.wait_stream(aside)
                self.fn()
            self.torch.cuda.synchronize()
        on_device = self.torch.autograd.DeviceType.CUDA
        work = sorted((e for e in trace.events() if e.device_type == on_device), key=lambda e: e.time_range.start)
        if not work:
            logger.warning("The CUDA profiler recorded nothing, so this time is from events")
            return self.event(count)
        microseconds = sum(
            e.time_range.elapsed_us() for e in work if e.device_resource_id != work[0].device_resource_id
        )
        return [microseconds / 1e3 / count]

    def cudagraph(self, count: int) -> list[float]:
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            for _ in range(count):
                self.fn()
        return [total / count for total in self._time(graph.replay, _GRAPH_REPLAYS, self.flush)]


def _quantile(times: list[float], fraction: float) -> float:
    if not 0 <= fraction <= 1:
        raise ValueError(f"a quantile lies between 0 and 1, not at {fraction}")
    ordered = sorted(times)
    below, part = divmod(fraction * (len(ordered) - 1), 1)
    return ordered[int(below)] * (1 - part) + ordered[min(int(below) + 1, len(ordered) - 1)] * part


def _gpu_scope(device: Any) -> contextlib.AbstractContextManager[Any] | None:
    """Makes the device current; `None` if the work is timed by the clock."""
    if str(device) == "cpu" or (
        device is None and not (gpu.first_kind() in ("cuda", "hip") and frameworks.has_torch())
    ):
        return None
    import torch

    if not isinstance(device, int | None) and torch.device(device).type != "cuda":
        raise ValueError(f"do_bench times work on a CUDA device, an available MPS one or on the CPU, not on {device}")
    return torch.cuda.device(device) if torch.cuda.is_available() else None


def check_backend(backend: str) -> None:
    if backend not in _BACKENDS:
        raise ValueError(f"unknown profiler backend {backend!r}; the choices are {', '.join(_BACKENDS)}")


@contextlib.contextmanager
def suppress_stdout_stderr() -> Iterator[None]:
    """Discards what Python or native code writes to the standard output and error."""
    with contextlib.ExitStack() as undo:
        null = undo.enter_context(open(os.devnull, "w"))
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            saved = undo.enter_context(open(os.dup(stream.fileno()), "w"))
            undo.callback(os.dup2, saved.fileno(), stream.fileno())
            undo.callback(stream.flush)
            os.dup2(null.fileno(), stream.fileno())
        yield


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    backend: str = "event",
    return_mode: str = "mean",
    device: Any = None,
    cache_size: int = 256,
    early_stop_baseline: float | None = None,
) -> Any:
    """Milliseconds per call of `fn()`.

    Args:
        warmup, rep: milliseconds to spend warming up and measuring; a positive `_n_warmup` or `_n_repeat` is a count.
        quantiles: report these in place of `return_mode` (min, max, mean or median); a list, unless there is one.
        backend: "event" times each call; "cupti" gives the mean of the device's own work; "cudagraph" replays a graph;
            "wall" is the host's clock around each call and the wait for the device, with no flush.
        device: a CUDA or ROCm device, "mps" or "cpu"; by default the current GPU, if there is one.
        cache_size: MiB to clear between calls on a GPU, so that each finds the L2 cache cold.
        early_stop_baseline: if a first estimate is above this, return the estimate.

    Where the simulator stands in for the GPU, `fn` is called once, and the time means nothing.
    """
    if return_mode not in _SUMMARIES:
        raise AssertionError(f"return_mode is one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    check_backend(backend)

    def summary(times: list[float]) -> Any:
        if quantiles is None or backend == "cupti":
            return _SUMMARIES["mean" if backend == "cupti" else return_mode](times)
        values = [_quantile(times, fraction) for fraction in quantiles]
        return values[0] if len(values) == 1 else values

    if gpu.is_simulated():
        logger.warning("This is the time of one simulated call: it is meaningless as a measure of speed")
        return summary(_Clock(fn).event(1))
    on_metal = gpu.first_kind() == "metal" if device is None else str(device).startswith("mps") and gpu.has_gpu("metal")
    scope = None if on_metal else _gpu_scope(device)
    with scope or contextlib.nullcontext():
        fn()
        timer: _Clock | _Gpu
        if on_metal or (scope and backend == "wall"):
            timer = _Waiting(fn, getattr(sys.modules["torch"], "mps" if on_metal else "cuda").synchronize)
        else:
            timer = _Clock(fn) if scope is None else _Gpu(fn, cache_size, fast_flush)
        estimate = max(timer.estimate(), 1e-3)
        if early_stop_baseline is not None and estimate > early_stop_baseline:
            return summary([estimate])
        for _ in range(_n_warmup if _n_warmup > 0 else max(int(warmup / estimate), 1)):
            fn()
        return summary(getattr(timer, backend)(_n_repeat if _n_repeat > 0 else max(int(rep / estimate), 1)))
