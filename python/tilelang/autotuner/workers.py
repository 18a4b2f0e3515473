"""The places where candidates run: a child process, a Ray actor, or this process."""

from __future__ import annotations

import abc
import contextlib
import importlib
import os
import pickle
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tilelang import _core
from tilelang.autotuner.bench import KEPT_INPUT_SETS, Package
from tilelang.autotuner.server import Server
from tilelang.autotuner.timeouts import TimeoutException, run_abandoning
from tilelang.errors import ToolchainError
from tilelang.utils.device import Gpu, current_device, device_count

_START_SECONDS = 300
_ANSWER_SECONDS = 10


class Failure(Exception):
    """Why a candidate is out of the search."""


class WorkerLost(Failure):
    """The worker died, perhaps through no fault of the candidate."""


class Worker(abc.ABC):
    """Sends a bench what it lacks, and replaces the bench after any failure, since its state may be spoilt."""

    def __init__(self, gpu: Gpu | None) -> None:
        self.gpu = gpu
        self._is_running = self._is_closed = False
        self._inputs: list[int] = []
        self._kernels: set[str] = set()

    @abc.abstractmethod
    def _start(self) -> None: ...

    @abc.abstractmethod
    def _stop(self) -> None: ...

    @abc.abstractmethod
    def _exchange(self, request: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        """The server's answer; else `TimeoutException` or `WorkerLost`."""

    def start(self) -> str:
        """Starts a bench if none runs, and tells its kind of device."""
        if self._is_closed:
            raise ToolchainError("the search has ended")
        if not self._is_running:
            try:
                self._start()
                self._inputs, self._kernels, self._is_running = [], set(), True
                if self._is_closed:  # by another thread, which found nothing to stop
                    self._discard()
                    raise Failure("the search has ended")
                kind = self._ask(("kind",), _START_SECONDS)[1]
            except (Failure, OSError) as error:
                raise ToolchainError(f"the worker that times kernels does not start: {error}") from None
            if getattr(self, "kind", kind) != kind:
                raise ToolchainError(
                    f"a worker came back on another kind of device ({kind}), whose times do not compare"
                )
            self.kind: str = kind
        return self.kind

    def close(self) -> None:
        """Stops the bench for good. May be called from another thread, to end a request."""
        self._is_closed = True
        self._discard()

    def request(
        self,
        method: str,
        kernel: str,
        package: Callable[[int], Package],
        inputs: int,
        values: Sequence[Any],
        *args: Any,
        timeout: float,
    ) -> Any:
        """`Bench.method(kernel, inputs, *args)`. `package(variant)` gives the code, with that variant in it."""
        for is_last_try in (False, True):
            self.start()
            try:
                if inputs not in self._inputs:
                    self._ask(("put_inputs", inputs, values), _START_SECONDS)
                    self._inputs = [*self._inputs, inputs][-KEPT_INPUT_SETS:]
                if kernel not in self._kernels:
                    self._ask(("put_kernel", kernel, package(0)), _START_SECONDS)
                    self._kernels.add(kernel)
                kind, value = self._ask((method, kernel, inputs, *args), timeout)
                if kind == "variant":
                    self._ask(("put_kernel", kernel, package(value)), _START_SECONDS)
                    kind, value = self._ask((method, kernel, inputs, *args), timeout)
                return value
            except WorkerLost:
                if is_last_try:
                    raise

    def _ask(self, request: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        try:
            kind, value = self._exchange(request, timeout)
        except BaseException as error:
            self._discard()
            if isinstance(error, TimeoutException):
                raise Failure(f"timed out after {timeout:g} s") from None
            raise
        if kind == "error":
            # A fault spoils a GPU's context for good; a refused argument or launch does not.
            if self.gpu is not None and not self._is_sound():
                self._discard()
            raise Failure(value)
        return kind, value

    def _is_sound(self) -> bool:
        try:
            return self._exchange(("is_sound",), _ANSWER_SECONDS)[0] == "value"
        except (TimeoutException, WorkerLost):
            return False

    def _discard(self) -> None:
        if self._is_running:
            self._is_running = False
            self._stop()


class ProcessWorker(Worker):
    """A fresh interpreter, which never imports the caller's script."""

    def _start(self) -> None:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            descriptors, self._files = [], list[Any]()
            for mode in ("wb", "rb", "wb"):  # requests, replies, and the lifeline
                source, sink = os.pipe()
                own, other = (sink, source) if mode == "wb" else (source, sink)
                theirs.callback(os.close, other)
                descriptors.append(other)
                self._files.append(ours.enter_context(open(own, mode)))
            script = f"from tilelang.autotuner.server import Gpu, serve; serve(*{descriptors}, {self.gpu!r})"
            package_root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
            # In a session of its own, so that Ctrl-C reaches only the caller, which then stops it.
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"import sys; sys.path[:1] = [sys.argv[1]]; {script}", package_root],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
            ours.pop_all()

    def _stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in self._files:
            with contextlib.suppress(OSError):
                file.close()

    def _exchange(self, request: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        sink, source, _ = self._files
        try:
            pickle.dump(request, sink, pickle.HIGHEST_PROTOCOL)
            sink.flush()
            waiting = select.poll()
            waiting.register(source, select.POLLIN)
            if not waiting.poll(timeout * 1e3 or None):
                raise TimeoutException
            return pickle.load(source)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self._process.kill()
            status = self._process.wait()
            raise WorkerLost(
                f"crashed with {signal.Signals(-status).name if status < 0 else f'status {status}'}"
            ) from None


class LocalWorker(Worker):
    """For kernels that follow raw addresses, which mean nothing in another process. One that overruns is abandoned."""

    def _start(self) -> None:
        self._server = Server(self.gpu)

    def _stop(self) -> None:
        del self._server

    def _exchange(self, request: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        return run_abandoning(lambda: self._server.answer(*request), timeout)


class RayWorker(Worker):
    """An actor on the current Ray cluster, with a GPU of its own if the kernels need one."""

    def _start(self) -> None:
        try:
            self._ray = importlib.import_module("ray")
        except ImportError:
            raise ToolchainError('Ray is not installed\nhint: pip install "tilewright[ray]"') from None
        on_gpu, threads = self.gpu is not None, _core.cpu_threads()
        remote = self._ray.remote(num_gpus=int(on_gpu), num_cpus=0 if on_gpu else threads)
        self.actor = remote(Server).remote(self.gpu, threads)

    def _stop(self) -> None:
        self._ray.kill(self.actor)

    def _exchange(self, request: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        try:
            return self._ray.get(self.actor.answer.remote(*request), timeout=timeout or None)
        except self._ray.exceptions.GetTimeoutError:
            raise TimeoutException from None
        except self._ray.exceptions.RayError as error:
            raise WorkerLost(f"crashed: {str(error).splitlines()[0]}") from None


def choose_workers(
    kind: str | None, follows_addresses: bool, devices: Sequence[int] | None, all_devices: bool, actors: int
) -> list[Worker]:
    """For GPUs of this kind or, with `None`, the CPU. None of them is started yet."""
    if actors > 0:
        return [RayWorker(Gpu(kind, 0) if kind else None) for _ in range(actors)]
    own = Gpu(kind, current_device(kind)) if kind else None
    # Metal is reached through torch, which a child would take seconds to import.
    if kind == "metal" or follows_addresses:
        return [LocalWorker(own)]
    if own is None:
        return [ProcessWorker(None)]
    everywhere = range(device_count(own.kind)) if all_devices else ()
    return [ProcessWorker(Gpu(own.kind, index)) for index in dict.fromkeys(devices or [own.number, *everywhere])]
