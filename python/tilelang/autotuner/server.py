"""Serves a `Bench` to the search, from a worker process or from the search's own."""

from __future__ import annotations

import os
import pickle
import sys
import threading
from typing import Any

from tilelang.autotuner.bench import Bench, NeedsVariant
from tilelang.utils.device import Gpu


def _make_bench(gpu: Gpu | None) -> Bench:
    if gpu is None or gpu.kind != "metal":
        return Bench(gpu)
    from tilelang.autotuner.metal_bench import MetalBench

    return MetalBench(gpu)


class Server:
    """A `Bench` whose answers can cross to another process: ("value", x), ("variant", mask) or ("error", text)."""

    def __init__(self, gpu: Gpu | None, cpu_threads: int | None = None) -> None:
        if cpu_threads:  # those of the caller, for whom the kernel is tuned
            os.environ["TILEWRIGHT_NUM_THREADS"] = str(cpu_threads)
        self._gpu = gpu
        self._bench: Bench | None = None

    def answer(self, method: str, *args: Any) -> tuple[str, Any]:
        try:
            self._bench = self._bench or _make_bench(self._gpu)
            return "value", getattr(self._bench, method)(*args)
        except NeedsVariant as need:
            return "variant", need.args[0]
        except Exception as error:
            return "error", f"{type(error).__name__}: {error}"


def serve(requests: int, replies: int, lifeline: int, gpu: Gpu | None) -> None:
    """Answers until the other process ends, which closes `lifeline`; then stops, even in the middle of a kernel."""
    threading.Thread(target=lambda: (os.read(lifeline, 1), os._exit(0)), daemon=True).start()
    server = Server(gpu)
    with open(requests, "rb") as source, open(replies, "wb") as sink:
        while source.peek(1):
            pickle.dump(server.answer(*pickle.load(source)), sink, pickle.HIGHEST_PROTOCOL)
            sys.stdout.flush()
            sink.flush()
