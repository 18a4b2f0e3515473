"""The functions of `torch.cuda`, answering as the simulated card would, or the AMD GPU that the default target names;
for Metal, those of `torch.mps` too. All work is done at once, so nothing waits."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import torch

from tilelang.backend.target import resolve_target
from tilelang.env import env
from tilelang.errors import Error
from tilelang.utils.simulated_cards import Card, simulated_card

TARGET = resolve_target(env.get_default_target(), simulate=True)
# "cuda" names the GPU under any target, so that a program written for one vendor can be tried on another's.
DEVICE = torch.device("mps" if TARGET.kind.name == "metal" else "cuda", 0)


@dataclass(frozen=True)
class _Properties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    gcnArchName: str
    max_threads_per_multi_processor: int = 2048
    max_threads_per_block: int = 1024
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 48 << 10
    L2_cache_size: int = 50 << 20
    warp_size: int = 32
    is_integrated: int = 0
    is_multi_gpu_board: int = 0


def _nvidia_properties(card: Card) -> _Properties:
    name = f"{card.name} (simulated)"
    return _Properties(
        name=name,
        major=card.version[0],
        minor=card.version[1],
        total_memory=card.memory_gib << 30,
        multi_processor_count=card.multiprocessors,
        max_threads_per_multi_processor=card.resident_threads,
        shared_memory_per_block_optin=card.shared_kib - 1 << 10,
        shared_memory_per_multiprocessor=card.shared_kib << 10,
        L2_cache_size=card.l2_mib << 20,
        gcnArchName=name,
    )


def _amd_properties(arch: str) -> _Properties:
    product, minor, memory_gib, units = ("MI210", 0, 64, 104) if arch == "gfx90a" else ("MI300X", 4, 192, 304)
    return _Properties(
        name=f"AMD Instinct {product} (simulated)",
        major=9,
        minor=minor,
        total_memory=memory_gib << 30,
        multi_processor_count=units,
        shared_memory_per_block=64 << 10,
        shared_memory_per_block_optin=64 << 10,
        shared_memory_per_multiprocessor=64 << 10,
        warp_size=64,
        gcnArchName=arch,
    )


def is_gpu(device: Any) -> bool:
    """Whether `device` names the one simulated GPU."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    named = device.type in ("cuda", DEVICE.type)
    if named and device.index:
        raise Error(f"there is no device {device}: the simulator stands in for one GPU, {DEVICE}")
    return named


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


def _answer(value: Any) -> Any:
    return lambda *args, **kwargs: value


class _Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    record = wait = synchronize = _nothing

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: _Event) -> float:
        """Simulated work takes no meaningful time. NaN says so, and is safe to divide by."""
        return float("nan")


class _Scope(contextlib.AbstractContextManager):
    """`with torch.cuda.device(...)`, `with torch.cuda.stream(...)` and the like."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


class _Stream(_Scope):
    cuda_stream = stream_id = priority = device_index = 0
    device = torch.device("cuda", 0)
    synchronize = wait_event = wait_stream = _nothing

    def query(self) -> bool:
        return True

    def record_event(self, event: _Event | None = None) -> _Event:
        return event or _Event()


class _LikeGenerator(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if is_gpu(device) else device)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch._C.Generator)


class _Generator(metaclass=_LikeGenerator):
    """Makes CPU generators, whatever the device."""


def _no_graphs(*args: Any, **kwargs: Any) -> None:
    raise Error("the simulator cannot capture CUDA graphs; call the kernels directly")


def _uncompiled(model: Any = None, **options: Any) -> Any:
    return (lambda function: function) if model is None else model


def install() -> None:
    """Replace the functions."""
    gpu = _amd_properties(TARGET.mcpu) if TARGET.kind.name == "hip" else _nvidia_properties(simulated_card())
    answers = {
        "is_available is_initialized is_bf16_supported is_tf32_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device memory_allocated max_memory_allocated memory_reserved max_memory_reserved": 0,
        "get_device_properties": gpu,
        "get_device_name": gpu.name,
        "get_device_capability": (gpu.major, gpu.minor),
        "mem_get_info": (gpu.total_memory, gpu.total_memory),
        "current_stream default_stream": _Stream(),
        "init synchronize set_stream empty_cache ipc_collect reset_peak_memory_stats _sleep": None,
        "set_per_process_memory_fraction reset_max_memory_allocated": None,
        "seed seed_all set_rng_state set_rng_state_all": None,
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "get_rng_state_all": [],
    }
    replacements = {name: _answer(value) for names, value in answers.items() for name in names.split()}
    replacements |= {"Event": _Event, "Stream": _Stream, "ExternalStream": _Stream, "set_device": is_gpu}
    replacements |= {"device": _Scope, "device_of": _Scope, "stream": _Scope, "CUDAGraph": _no_graphs}
    # There is one generator, the CPU's, and seeding the GPU's must make its numbers repeat.
    replacements |= dict.fromkeys(["manual_seed", "manual_seed_all"], torch.default_generator.manual_seed)
    replacements["initial_seed"] = torch.default_generator.initial_seed
    vars(torch.cuda).update(replacements)
    vars(torch._C).update(_cuda_getCurrentRawStream=_answer(0))
    if hasattr(torch, "accelerator"):
        vars(torch.accelerator).update(synchronize=_nothing)
    # torch checks the stream's type before a TorchFunctionMode sees the call.
    torch.Tensor.record_stream = _nothing  # type: ignore[method-assign]
    vars(torch.cuda.nvtx).update(
        dict.fromkeys(["range_push", "range_pop", "range_start", "range_end", "mark"], _nothing)
    )
    vars(torch.cuda.profiler).update(start=_nothing, stop=_nothing)
    vars(torch).update(Generator=_Generator, compile=_uncompiled)
    if TARGET.kind.name == "hip":
        vars(torch.version).update(cuda=None, hip=torch.version.hip or "6.4")
    else:
        vars(torch.version)["cuda"] = torch.version.cuda or "13.0"
    if DEVICE.type == "mps":
        shared = ("is_available", "device_count", "synchronize", "empty_cache", "seed", "manual_seed", "Event")
        vars(torch.mps).update({name: replacements[name] for name in shared})
        vars(torch.backends.mps).update(is_available=_answer(True), is_built=_answer(True))
