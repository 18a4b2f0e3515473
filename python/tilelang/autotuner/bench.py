"""Runs and times compiled candidates. A worker process holds one `Bench`, and imports no framework."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilelang import _core
from tilelang.profiler.poison import call_poisoned
from tilelang.utils import frameworks
from tilelang.utils.device import Gpu, hip_problem

_FLUSH_BYTES = 256 * 2**20
KEPT_INPUT_SETS = 8  # a bench forgets the oldest beyond these


@dataclass(frozen=True)
class Array:
    """A tensor on its way between processes: the bytes from its first element to its last."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    data: bytes
    offset: int = 0  # of its address from a multiple of 256


@dataclass(frozen=True)
class Code:
    """One variant of a compiled function."""

    host: str
    kernels: list[str]
    image: bytes
    ptx: str


@dataclass(frozen=True)
class Package:
    """A compiled function, without the compiler's objects."""

    function: str
    outputs: list[int]
    arch: str
    simulate: bool
    variants: dict[int, Code]


class NeedsVariant(Exception):
    """The inputs need code for another alignment, which `args[0]` names."""


def device_kind(gpu: Gpu | None) -> str:
    """Equal for devices whose times may be compared."""
    if gpu is not None:
        return gpu.name()
    import hashlib

    model = hashlib.sha256(_core.processor_fingerprint().encode()).hexdigest()[:8]
    return f"CPU {model} ({_core.cpu_target('').arch}, {_core.cpu_threads()} threads)"


class Bench:
    """Holds inputs and kernels by name, on one GPU or (for `None`) the CPU."""

    def __init__(self, gpu: Gpu | None) -> None:
        self._gpu = gpu
        if gpu is not None and gpu.kind == "hip":
            hip_problem()
        self._inputs: dict[int, tuple[Sequence[Any], list[Any]]] = {}
        self._kernels: dict[str, tuple[Any, list[bool]]] = {}
        self._flush: _core.RawArray | None = None
        self._prepare()

    def kind(self) -> str:
        return device_kind(self._gpu)

    def is_sound(self) -> bool:
        """Raises if a fault has spoilt the GPU's context."""
        self._await()
        return True

    def put_inputs(self, name: int, values: Sequence[Any]) -> None:
        self._inputs[name] = (values, [self._placed(value) if isinstance(value, Array) else value for value in values])
        for oldest in list(self._inputs)[:-KEPT_INPUT_SETS]:
            del self._inputs[oldest]

    def put_kernel(self, name: str, package: Package) -> None:
        settings = _core.BuildSettings(_core.target_named(package.arch), package.simulate, False, [], [], 0, 0)

        def generated(variant: int) -> _core.Generated:
            if variant not in package.variants:
                raise NeedsVariant(variant)
            return _core.Generated(
                "", package.variants[variant].kernels, _core.Function.parse(package.variants[variant].host)
            )

        def runner(variant: int) -> _core.Runner:
            host, code = generated(variant), package.variants[variant]
            return _core.load(host, _core.Binary(code.image, code.ptx), settings)

        function = _core.Function.parse(package.function)
        signature = _core.make_signature(function, generated(0), package.outputs, settings)
        written = [
            flag for index, flag in enumerate(_core.written_parameters(function)) if index not in package.outputs
        ]
        self._kernels[name] = (self._callable(_core.Executable(signature, runner(0), runner), package), written)

    def run(self, kernel: str, inputs: int, zeros: bool) -> tuple[list[Array], list[Array | None]]:
        """One call on fresh inputs, and outputs full of poison or of zeros. Gives those, and the written inputs."""
        executable, written = self._kernels[kernel]
        with self._restoring(kernel, inputs) as placed:
            outputs = call_poisoned(executable, placed, zeros, _Recycler(self._gpu))
            self._await()
            return list(map(self._fetched, outputs if isinstance(outputs, list) else [outputs])), [
                self._fetched(array) if is_written and isinstance(original, Array) else None
                for original, array, is_written in zip(self._inputs[inputs][0], placed, written, strict=True)
            ]

    def time(self, kernel: str, inputs: int, warmup: int, count: int) -> list[float]:
        """Milliseconds for each of `count` calls."""
        with self._restoring(kernel, inputs) as placed:
            call = self._caller(self._kernels[kernel][0], placed)
            for _ in range(warmup):
                call()
            if self._flush is not None:
                return _core.time_on_gpu(lambda: call() and None, count, self._flush)
            stamps = [time.perf_counter()]
            for _ in range(count):
                call()
                stamps.append(time.perf_counter())
            return [(end - start) * 1e3 for start, end in zip(stamps, stamps[1:], strict=False)]

    @contextlib.contextmanager
    def _restoring(self, kernel: str, inputs: int) -> Iterator[tuple[Any, ...]]:
        """Gives the inputs, and afterwards puts back what the kernel wrote."""
        originals, placed = self._inputs[inputs]
        try:
            yield tuple(placed)
            self._await()
        finally:
            for original, array, is_written in zip(originals, placed, self._kernels[kernel][1], strict=False):
                if is_written and isinstance(original, Array):
                    self._restore(array, original)

    # The rest is what depends on how the device is reached.

    def _prepare(self) -> None:
        if self._gpu is not None:
            self._flush = _core.RawArray("uint8", [_FLUSH_BYTES], [], self._gpu.number, kind=self._gpu.kind)

    def _await(self) -> None:
        if self._gpu is not None:
            _core.await_gpu(self._gpu.number, self._gpu.kind)

    def _placed(self, value: Array) -> Any:
        kind, number = self._gpu or ("", None)
        array: Any = _core.RawArray(value.dtype, value.shape, value.strides, number, value.offset, kind)
        array.write(value.data)
        array.layout = {"dtype": value.dtype, "shape": value.shape, "strides": value.strides}
        return array

    def _fetched(self, array: Any) -> Array:
        return Array(**array.layout, data=array.read())

    def _restore(self, array: Any, value: Array) -> None:
        array.write(value.data)

    def _callable(self, native: _core.Executable, package: Package) -> Any:
        return native

    def _caller(self, executable: Any, arguments: tuple[Any, ...]) -> Callable[[], Any]:
        memory = _Recycler(self._gpu)

        def call() -> Any:
            memory.start_call()
            return executable.call(arguments, None, True, memory)

        return call


class _Recycler(frameworks.Raw):
    """Gives every call the outputs and scratch of the first, so that allocation is no part of a time."""

    def __init__(self, gpu: Gpu | None) -> None:
        super().__init__()
        self.kind, self._number = gpu or ("", 0)
        self._arrays: list[Any] = []
        self._used = 0

    def start_call(self) -> None:
        self._used = 0

    def empty(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], gpu: int | None) -> Any:
        if self._used == len(self._arrays):
            self._arrays.append(super().empty(dtype, shape, strides, gpu))
        self._used += 1
        return self._arrays[self._used - 1]

    def current_device(self) -> int:
        return self._number
