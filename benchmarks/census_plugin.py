"""The pytest plugin of the census: keeps a sample of a project's tests, and records outcomes and times.

It works under any package that imports as `tilelang`. A kernel is timed on copies of its arguments, from a cold L2, and
keeps its least time, so that other processes on the card matter little.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest
import tilelang
import torch

LAUNCHES = 8
MOST_KERNELS = 12  # timed in one test
MOST_BYTES = 2e9  # of a timed kernel's arguments


@functools.cache
def larger_than_l2() -> torch.Tensor:
    return torch.zeros(1 << 25, dtype=torch.float32, device="cuda")


def twin(x: torch.Tensor) -> torch.Tensor:
    storage = x.untyped_storage().clone()
    return torch.empty(0, dtype=x.dtype, device=x.device).set_(storage, x.storage_offset(), x.shape, x.stride())


def least_microseconds(launch: Callable[..., Any], args: tuple[Any, ...]) -> float:
    copies = [twin(x) if isinstance(x, torch.Tensor) else x for x in args]
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(LAUNCHES)]
    for start, end in events:
        for copy, x in zip(copies, args, strict=True):
            if isinstance(x, torch.Tensor):
                copy.untyped_storage().copy_(x.untyped_storage())
        torch.cuda._sleep(400_000)  # so that the host is ahead of the card
        larger_than_l2().max()
        start.record()
        launch(*copies)
        end.record()
    torch.cuda.synchronize()
    return min(start.elapsed_time(end) for start, end in events) * 1e3


def predicted_microseconds(kernel: Any, args: tuple[Any, ...]) -> float | None:
    """None under TileLang, which has no model."""
    estimate = kernel.explain(*args).estimate if hasattr(kernel, "explain") else None
    return estimate and estimate.seconds * 1e6


class Census:
    """The records of one process."""

    def __init__(self, options: Any) -> None:
        self.options, self.folder = options, Path(options.census_out)
        self.test = ""
        self.timed: set[tuple[str, str]] = set()
        build, call = tilelang.JITKernel.__init__, tilelang.JITKernel.__call__

        def timed_build(kernel: Any, *args: Any, **kwargs: Any) -> None:
            start = time.perf_counter()
            build(kernel, *args, **kwargs)
            self.record(compile_seconds=time.perf_counter() - start)

        def timed_call(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            if not kwargs and not torch.compiler.is_compiling():
                self.time(kernel, functools.partial(call, kernel), args)
            return call(kernel, *args, **kwargs)

        tilelang.JITKernel.__init__ = timed_build
        if not options.census_untimed:
            tilelang.JITKernel.__call__ = timed_call

    def record(self, **fields: Any) -> None:
        with (self.folder / f"{os.getpid()}.jsonl").open("a") as file:
            file.write(json.dumps({"test": self.test, **fields}) + "\n")

    def time(self, kernel: Any, launch: Callable[..., Any], args: tuple[Any, ...]) -> None:
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        is_plain = tensors and all(type(x) in (torch.Tensor, torch.nn.Parameter) and x.is_cuda for x in tensors)
        if not is_plain or torch.cuda.is_current_stream_capturing():
            return
        name, shapes = str(kernel.prim_func.attrs["global_symbol"]), str([tuple(x.shape) for x in tensors])
        size = sum(x.untyped_storage().nbytes() for x in tensors)
        if (name, shapes) in self.timed or len(self.timed) >= MOST_KERNELS or size >= MOST_BYTES:
            return
        self.timed.add((name, shapes))
        with torch.no_grad():
            spent = least_microseconds(launch, args)
        source = kernel.get_kernel_source()
        digest = hashlib.sha1(source.encode()).hexdigest()[:12]
        (self.folder / f"{digest}.cu").write_text(source)
        self.record(
            kernel=name,
            shapes=shapes,
            us=spent,
            bytes=size,
            source=digest,
            predicted_us=predicted_microseconds(kernel, args),
        )

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        def place(item: pytest.Item) -> bytes:
            return hashlib.sha1((self.options.census_salt + item.nodeid).encode()).digest()

        functions = defaultdict(list)
        for item in sorted(items, key=place):
            tunes = getattr(getattr(item, "callspec", None), "params", {}).get("tune")
            if not tunes and not any(word in item.name for word in ("tune", "benchmark", "determin")):
                functions[item.nodeid.partition("[")[0]].append(item)
        items[:] = sorted(
            (item for cases in functions.values() for item in cases[: self.options.census_cases]), key=place
        )
        if self.options.census_only:
            wanted = set(Path(self.options.census_only).read_text().splitlines())
            items[:] = [item for item in items if item.nodeid in wanted]

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.test, self.timed = item.nodeid, set()
        self.record()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" or report.outcome != "passed":
            self.record(outcome=report.outcome, seconds=report.duration, why=report.longreprtext[-2500:])
        return report

    def pytest_runtest_logfinish(self) -> None:
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
        except RuntimeError:  # the context is spoilt, so this worker must be replaced
            os._exit(1)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--census-out")
    parser.addoption("--census-cases", type=int)
    parser.addoption("--census-salt")
    parser.addoption("--census-only")
    parser.addoption("--census-untimed", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Census(config.option))


# mamba's package imports compiled extensions that its TileLang kernels do not need, so its __init__ is not run.
if spec := importlib.util.find_spec("mamba_ssm"):
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
# TileKernels imports a module that TileLang has since moved.
if not importlib.util.find_spec("tilelang.utils.target"):
    sys.modules["tilelang.utils.target"] = importlib.import_module("tilelang.backend.target")
