"""Builds a function with marks, and runs it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilelang import _core
from tilelang.engine.instrumented import profile_watchers
from tilelang.engine.program import Program
from tilelang.errors import ArgumentError
from tilelang.profiler.lines.profile import Profile
from tilelang.profiler.lines.record import UNWRITTEN, read_launches
from tilelang.transform.pass_config import PassConfigKey
from tilelang.utils import frameworks

ENTRIES = 2**22  # of the record, at 8 bytes each
_DLPACK_CUDA = 2
_HARMLESS_SPILL_BYTES = 32  # as when a producer, which has few registers, puts aside its place in the record
_EDITED = "a profile instruments the generated source, but the source of {} was replaced or edited by hand"


class MarkedProgram(Program):
    """A program's instrumented build, which takes the record as one more argument."""

    def __init__(self, plain: Program, blocks: int, every: int) -> None:
        configs = dict(plain.settings.pass_configs)
        configs.pop(PassConfigKey.CUDA_KERNELS_OUTPUT_DIR.value, None)
        callbacks = {kind: callback for kind, callback in plain.settings.callbacks.items() if kind == "cuda"}
        settings = replace(plain.settings, pass_configs=configs, callbacks=callbacks, quiet=True)
        super().__init__(plain.func.with_ir(_core.with_record(plain.ir, ENTRIES)), settings, plain.cache)
        self._sampling = _core.Sampling(blocks, every)
        self.builds: list[tuple[int, list[_core.KernelRecord]]] = []  # of each variant; the record says which one ran

    def lowered(self, variant: int = 0) -> _core.Lowered:
        if variant not in self._lowered:
            options = self.settings.options(variant)
            profiled = _core.lower_profiled(self.ir, self.native_target, options, self._sampling, len(self.builds))
            self._lowered[variant] = profiled.lowered
            self.builds.append((variant, profiled.kernels))
        return self._lowered[variant]

    def edited(self, plain: str) -> str:
        source = super().edited(plain)
        if source.count("tw_profile_start") != plain.count("tw_profile_start"):
            raise ValueError(_EDITED.format(self.func.name))
        return source

    def _runner(self, variant: int) -> _core.Runner:
        """No tool sees this compile."""
        return _core.load(self._to_compile(variant), self.binary(variant), self.build_settings)


def _check(program: Program, outputs: Sequence[int], args: Sequence[Any], **counts: int) -> None:
    if program.func is None:
        raise ValueError("this kernel was loaded without its function, so there is nothing to instrument")
    name, wanted = program.func.name, len(program.ir.params) - len(outputs)
    if program.settings.target.kind.name != "cuda":
        raise ValueError(f"only CUDA kernels have a profile, but {name} is for {program.settings.target}")
    plain = program.lowered().generated.source
    if program._has_own_source() or program.source() != program.edited(plain):
        raise ValueError(_EDITED.format(name))
    for option, count in counts.items():
        if type(count) is not int or not 0 < count < 2**31:
            raise ValueError(f"{option} must be a positive integer, not {count!r}")
    if len(args) != wanted:
        raise ArgumentError(f"{name} takes {wanted} arguments, but {len(args)} were given")


def _recorded_call(marked: MarkedProgram, outputs: Sequence[int], args: Sequence[Any]) -> Callable[[], tuple[Any, Any]]:
    """A function that makes the call, and gives its result and the record."""
    executable, on_gpu = marked.executable(outputs), not marked.settings.simulate
    assert isinstance(executable, _core.Executable)
    tensors = list(filter(frameworks.is_tensor, args))
    framework = frameworks.framework_of(type(tensors[0])) if tensors else frameworks.default_framework(on_gpu)
    gpu = None
    if on_gpu:
        places = (tensor.__dlpack_device__() for tensor in tensors)
        gpu = next((index for kind, index in places if kind == _DLPACK_CUDA), framework.current_device())
    record = _core.RawArray("uint32", (ENTRIES + 1, 2), (), gpu)  # filled with UNWRITTEN
    if gpu is not None:
        _core.await_gpu(gpu)

    def call() -> tuple[Any, Any]:
        result = executable.call((*args, record), None, True, framework)
        if gpu is not None:
            _core.await_gpu(gpu, stream=framework.current_stream(gpu))
        return result, record

    return call


def _written(program: Program, outputs: Sequence[int], args: Sequence[Any]) -> list[Any] | None:
    """The tensors that a call changes, or None if it may change memory that cannot be put back."""
    flags = [flag for index, flag in enumerate(_core.written_parameters(program.ir)) if index not in outputs]
    written = [arg for arg, flag in zip(args, flags, strict=True) if flag and arg is not None]
    follows_pointers = "follows_pointers" in program.lowered().generated.host.script()
    can_copy = all(hasattr(tensor, "copy_") or hasattr(tensor, "fill") for tensor in written)  # torch; NumPy or CuPy
    return written if can_copy and not follows_pointers else None


@contextlib.contextmanager
def _undoing(tensors: Sequence[Any]) -> Iterator[None]:
    """Puts back what the block writes to these tensors."""
    is_torch = [hasattr(tensor, "copy_") for tensor in tensors]
    with sys.modules["torch"].inference_mode() if any(is_torch) else contextlib.nullcontext():
        saved = [tensor.clone() if own else tensor.copy() for tensor, own in zip(tensors, is_torch, strict=True)]
        yield
        for tensor, before in zip(tensors, saved, strict=True):
            tensor[...] = before


def _side_effects(plain: Program, marked: MarkedProgram, variant: int) -> Iterator[str]:
    """How the marks have made the device's compiler do worse."""
    before, after = (
        _core.resources_of(each.lowered(variant).generated.host, each.native_target, each.binary(variant))
        for each in (plain, marked)
    )
    for old, new in zip(before, after, strict=True):
        if new.spill_bytes > old.spill_bytes + _HARMLESS_SPILL_BYTES:
            yield f"Instrumented, {new.kernel} spills {new.spill_bytes} bytes of registers, and not {old.spill_bytes}."
        if new.resident_blocks < old.resident_blocks:
            counts = f"{new.resident_blocks} of its blocks share a multiprocessor, and not {old.resident_blocks}"
            yield f"Instrumented, {new.kernel} needs more registers, so {counts}."
    if marked.binary(variant).log.count("serialized") > plain.binary(variant).log.count("serialized"):
        yield "In the instrumented build, ptxas makes WGMMAs wait for each other that otherwise overlap."


def profile_call(
    program: Program, call: Callable[..., Any], outputs: Sequence[int], args: Sequence[Any], blocks: int, every: int
) -> Profile:
    """See `JITKernel.profile`. `call` runs the plain build.

    That one gives the results where it can, since marks change which products ptxas fuses with sums.
    """
    _check(program, outputs, args, blocks=blocks, every=every)
    marked = MarkedProgram(program, blocks, every)
    recorded_call, written = _recorded_call(marked, outputs, args), _written(program, outputs, args)
    if written is None:
        result, raw = recorded_call()
    else:
        for _ in range(1 if program.settings.simulate else 2):  # the first brings the code into the caches
            with _undoing(written):
                raw = recorded_call()[1]
        result = call(*args)
    record = np.frombuffer(raw.read(), np.uint32).reshape(-1, 2)
    variant, kernels = marked.builds[0 if record[-1, 0] == UNWRITTEN else record[-1, 0]]
    notes = [f"{kernel.name} is given as source, so it has no profile." for kernel in kernels if not kernel.sites]
    if program.settings.simulate:
        notes.append("These times are from the simulator, whose clock means nothing.")
    else:
        notes += _side_effects(program, marked, variant)
    profile = Profile(result, [launch for kernel in kernels for launch in read_launches(record, kernel)], notes)
    for watcher in profile_watchers(program, variant):
        watcher(profile.to_dict())
    return profile
