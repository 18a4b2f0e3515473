"""`python -m tilelang check`: runs a set of kernels on this machine's GPU, and prints a table to paste in a report."""

from __future__ import annotations

import importlib
import platform
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilelang import _core, installation
from tilelang.autotuner.bench import Array
from tilelang.autotuner.inputs import from_array, to_array
from tilelang.backend.target import Target, TargetLike, native_target, resolve_backend
from tilelang.check.case import Case
from tilelang.check.cases import cases
from tilelang.env import cuda_wheel_roots, rocm_wheel_roots
from tilelang.errors import ToolchainError
from tilelang.jit.kernel import JITKernel
from tilelang.utils import device, frameworks


class _Memory:
    """Moves arrays to a GPU and back: as torch's tensors where it serves that GPU, since most programs pass those."""

    def __init__(self, gpu: device.Gpu | None) -> None:
        self._gpu, self._example = gpu, None
        if gpu is not None and frameworks.has_torch():
            torch = importlib.import_module("torch")
            if gpu.kind == "metal":
                self._example = torch.empty(0, device="mps")
            elif torch.cuda.is_available() and bool(torch.version.hip) == (gpu.kind == "hip"):
                self._example = torch.empty(0, device="cuda")

    def __str__(self) -> str:
        if self._example is not None:
            return f"torch {installation.version('torch')}"
        return "NumPy" if self._gpu is None else "the driver's own memory"

    def put(self, value: Any) -> Any:
        if self._gpu is None or not isinstance(value, np.ndarray):
            return value
        array = to_array(value)
        if self._example is not None:
            return from_array(array, self._example)
        raw = _core.RawArray(array.dtype, array.shape, (), self._gpu.number, kind=self._gpu.kind)
        raw.write(array.data)
        return raw

    @staticmethod
    def get(value: Any) -> np.ndarray:
        is_raw = isinstance(value, _core.RawArray)
        return from_array(Array(**value.layout, data=value.read()) if is_raw else to_array(value), None)


def _find_gpu(kind: str) -> device.Gpu:
    if not device.has_gpu(kind):
        ask: dict[str, Any] = {
            "cuda": _core.cuda_problem,
            "hip": device.hip_problem,
            "metal": lambda: "torch.mps is not available",
        }
        raise ToolchainError(
            f"there is no {kind} GPU to check: {ask[kind]() or 'its architecture is not supported'}\n"
            "hint: with --simulate, the same kernels run in the simulator"
        )
    return device.Gpu(kind, device.current_device(kind))


def _compiler(gpu: device.Gpu | None, arch: str) -> str:
    if gpu is None:
        return _core.host_compiler().version.splitlines()[0]
    if gpu.kind == "cuda":
        return f"NVRTC {_core.find_cuda_toolkit(cuda_wheel_roots()).nvrtc_version()}"
    if gpu.kind == "metal":
        return "the system's"
    compiler = _core.find_hip_compiler(rocm_wheel_roots(), arch)
    compiler.require(arch)
    return f"{compiler.path}, with HIP {_core.hip_driver_version()}"


def _facts(target: Target, backend: str, gpu: device.Gpu | None, memory: _Memory) -> Iterator[str]:
    yield f"Tilewright {installation.version()}, build {_core.build_fingerprint()[:12]}, on {platform.platform()}"
    yield f"Target: {target}"
    yield f"Device: {gpu.name() if gpu else 'the simulator, not hardware' if backend == 'simulator' else 'the CPU'}"
    yield f"Compiler: {_compiler(gpu, native_target(target).arch)}"
    yield f"Tensors: {memory}"


def _try(case: Case, target: Target, backend: str, memory: _Memory) -> tuple[bool, str]:
    """Whether the case passes, and its largest error."""
    kernel = JITKernel(case.func, len(case.inputs), backend, target)
    placed = {id(value): memory.put(value) for value in case.inputs}  # An array given twice stays one tensor.
    result = kernel(*(placed[id(value)] for value in case.inputs))
    errors = np.abs(memory.get(result).astype("float64") - case.expected)
    wrong = np.count_nonzero(~(errors <= case.tolerance * np.abs(case.expected).max()))
    return not wrong, f"{errors.max():.2g}" + f", {wrong} of {errors.size} wrong" * bool(wrong)


def run(target: TargetLike | None = None, simulate: bool = False, only: str = "") -> int:
    """Run the cases whose names contain `only`, and give the exit status. Nothing comes from the cache.

    Each row is printed as it is known, since a fault on a GPU can end the process.
    """
    resolved, backend = resolve_backend(target, "simulator" if simulate else None)
    chosen = [(name, make) for name, make in cases(native_target(resolved).arch) if only.lower() in name.lower()]
    if not chosen:
        raise ValueError(f"no check has {only!r} in its name")
    gpu = _find_gpu(resolved.kind.name) if "gpu" in resolved.keys and backend != "simulator" else None
    memory, width = _Memory(gpu), max(len(name) for name, _ in chosen)
    print(*(f"- {fact}" for fact in _facts(resolved, backend, gpu, memory)), sep="\n")
    print(f"\n| {'Check':{width}} | Result | Largest error |\n| {'-' * width} | ------ | ------------- |")
    passes, failures = 0, []
    for name, make in chosen:
        print(f"| {name:{width}} | ", end="", flush=True)
        try:
            passed, error = _try(make(np.random.default_rng(0)), resolved, backend, memory)
            result = "ok" if passed else "WRONG"
        except Exception as failure:
            passed, result, error = False, "ERROR", "see below"
            text = str(failure).rpartition(" on the source above:\n")[2]
            failures.append(f"\n{name}:\n```\n{type(failure).__name__}: {text}\n```")
        passes += passed
        print(f"{result:6} | {error:13} |", flush=True)
    print(*failures, f"\n{passes} of {len(chosen)} passed.", sep="\n")
    return int(passes < len(chosen))
