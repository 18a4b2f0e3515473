"""One example of a TileLang checkout under one implementation, in a process of its own, timed on request.

Both implementations import as `tilelang`, so they cannot share a process. The example runs until it asks for a timing;
from there on this process times what it was about to, whenever the parent says so.
"""

import functools
import inspect
import os
import random
import resource
import runpy
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from race import BURST_SECONDS, SUSTAINED_SECONDS, cpu_seconds, predicted_seconds, wait_for_gpu

SAMPLE = 1 << 15  # elements of each tensor that the two sides compare
SLEEP_CYCLES_PER_SECOND = 4e9  # twice any clock rate


class Captured(BaseException):
    """Carries the function that the example wanted timed."""


class Hooks:
    def __init__(self, extra_configs: dict):
        import tilelang.profiler

        self.kernels: list = []
        self.compile_seconds = 0.0
        self.tensors: list | None = None
        kernel_class = tilelang.JITKernel
        build, call = kernel_class.__init__, kernel_class.__call__

        @functools.wraps(build)
        def timed_build(*args, **kwargs):
            bound = inspect.signature(build).bind(*args, **kwargs)
            bound.arguments["pass_configs"] = {**(bound.arguments.get("pass_configs") or {}), **extra_configs}
            start = time.perf_counter()
            build(*bound.args, **bound.kwargs)
            self.compile_seconds += time.perf_counter() - start
            self.kernels.append(args[0])

        def capture(function, *_, **__):
            raise Captured(function)

        def capture_profile(profiler, func=None, *_, input_tensors=None, **options):
            sizes = options.get("dynamic_symbolic_constraints")
            inputs = input_tensors or profiler._get_inputs(dynamic_symbolic_constraints=sizes)
            torch.manual_seed(1)
            if not input_tensors:
                inputs = [(torch.rand(x.shape, device="cuda") * 4 - 2).to(x.dtype) for x in inputs]
            raise Captured(functools.partial(func or self.caller_of(profiler.adapter), *inputs))

        kernel_class.__init__ = timed_build
        kernel_class.__call__ = lambda kernel, *args: self.record(functools.partial(call, kernel), *args)
        tilelang.profiler.do_bench = tilelang.profiler.bench.do_bench = capture
        tilelang.profiler.Profiler.do_bench = capture_profile

    def caller_of(self, adapter):
        """Its kernel, whose calls are recorded."""
        kernel = next((each for each in self.kernels if each.adapter is adapter), None)
        return kernel or functools.partial(self.record, adapter)

    def record(self, kernel, *args):
        result = kernel(*args)
        if self.tensors is not None:
            self.tensors += [*args, *(result if isinstance(result, list | tuple) else [result])]
        return result

    def sample_results(self, launch) -> list[np.ndarray]:
        self.tensors = []
        result = launch()
        wait_for_gpu()
        tensors, self.tensors = self.tensors or list(result if isinstance(result, list | tuple) else [result]), None
        flat = [x.detach().reshape(-1) for x in tensors if isinstance(x, torch.Tensor)]
        return [x[:: x.numel() // SAMPLE | 1].float().cpu().numpy() for x in flat]


def device_seconds(launch, repeats: int, least: float = 0) -> float:
    """The launches queue up behind a sleeping kernel, so neither side's time on the host counts.

    It sleeps less, or not at all, if each launch is known to keep the device busy for `least` seconds.
    """
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    lead = max(cpu_seconds(launch, 2) + 2e-5 - least / 2, 0)
    torch.cuda._sleep(int(SLEEP_CYCLES_PER_SECOND * lead * (repeats + 1)))
    launch()
    start.record()
    for _ in range(repeats):
        launch()
    end.record()
    wait_for_gpu()
    return start.elapsed_time(end) / 1e3 / repeats


def prepare(example: Path, arguments: dict, hooks: Hooks):
    sys.argv = [str(example)]
    sys.path.insert(0, str(example.parent))
    function = runpy.run_path(str(example))["run_regression_perf"]
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    try:
        function(**arguments)
    except Captured as captured:
        return captured.args[0]
    raise RuntimeError("the example timed nothing")


def serve(
    parent: Connection, site: Path | None, example: Path, arguments: dict, configs: dict, keep: Path | None
) -> None:
    """With `site`, the implementation is the one installed there. `keep` is a file for the generated source."""
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1), os.dup2(silence, 2)
    os.environ["TILELANG_DISABLE_CACHE"] = "1"
    if site:
        sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in type(finder).__module__]
        sys.path.insert(0, str(site))
    try:
        hooks = Hooks(configs)
        launch = prepare(example, arguments, hooks)
        results = hooks.sample_results(launch)
        if keep:
            notes = (getattr(kernel, "compile_log", "") + kernel.get_kernel_source() for kernel in hooks.kernels)
            keep.write_text("\n".join(notes), encoding="utf-8")
        peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        figures = {"compile_seconds": hooks.compile_seconds, "peak_kib": peak, "predicted": predicted_seconds(launch)}
        parent.send({"results": results, **figures})
        seconds = 0.0
        while mode := parent.recv():
            seconds = seconds or device_seconds(launch, 2)
            length, most, least = (SUSTAINED_SECONDS, 400, seconds) if mode == "sustained" else (BURST_SECONDS, 50, 0)
            parent.send(device_seconds(launch, min(max(1, round(length / seconds)), most), least))
    except Exception:
        parent.send({"error": traceback.format_exc()})
    os._exit(0)
