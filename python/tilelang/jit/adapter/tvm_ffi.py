"""The adapter over the native launcher, which every execution backend uses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tilelang import _core
from tilelang.backend.target import TargetLike, resolve_backend
from tilelang.engine.library import LibraryProgram
from tilelang.engine.lower import only_function
from tilelang.engine.param import KernelParam, extract_params
from tilelang.engine.program import Program, Settings
from tilelang.forks import cached_property, forks_held_off
from tilelang.jit import dynamo, pickling
from tilelang.jit.adapter.base import BaseKernelAdapter, CachedTextSource
from tilelang.jit.kernel_names import Entry

_CALL = BaseKernelAdapter.__call__  # before any program has wrapped it


def _divert(entry: Entry, args: Sequence[Any], stream: int | None, validate: bool) -> Any:
    """Takes the calls that torch must see: under a dispatch mode, or on tensors without memory of their own."""
    with forks_held_off:
        from tilelang.jit import torch_ops  # which imports torch

    return torch_ops.divert(entry, args, stream, validate)


class NativeKernelAdapter(BaseKernelAdapter, pickling.SharedByCopies):
    """Calls `mod`, the `rt_mod` of an artifact: checks the arguments, allocates the outputs and launches."""

    mod: Program
    _native_call: tuple[Any, Any, Any] = (object(), None, None)  # see src/bindings/direct_calls.cc

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__call__ is _CALL:
            _core.call_adapters_directly(cls)

    @classmethod
    def from_program(cls, program: Program, params: Sequence[KernelParam], result_idx: Any) -> Any:
        """An adapter of this class, whatever its constructor takes."""
        adapter = cls.__new__(cls)
        BaseKernelAdapter.__init__(adapter, program, params, result_idx)
        return adapter

    @classmethod
    def from_database(
        cls,
        params: Sequence[KernelParam] | None,
        result_idx: Any,
        target: TargetLike,
        func_or_mod: Any,
        host_kernel_source: str | CachedTextSource | None = None,
        device_kernel_source: str | CachedTextSource | None = None,
        kernel_lib_path: Any = None,
        verbose: bool = False,
        pass_configs: Any = None,
        compile_flags: Any = None,
        kernel_global_source: str | None = None,
    ) -> Any:
        """An adapter over a library that was built before. The older form has one source, then the path."""
        if kernel_lib_path is None or isinstance(kernel_lib_path, bool):
            host_kernel_source, device_kernel_source, kernel_lib_path = None, host_kernel_source, device_kernel_source
        func = None if func_or_mod is None else only_function(func_or_mod)
        settings = cls._settings(func, target, verbose, pass_configs, compile_flags)
        sources = device_kernel_source or kernel_global_source, host_kernel_source
        program = LibraryProgram(func, settings, kernel_lib_path, *sources)
        return cls.from_program(program, extract_params(func) if params is None else params, result_idx)

    @staticmethod
    def _settings(func: Any, target: TargetLike, verbose: bool, pass_configs: Any, compile_flags: Any) -> Settings:
        resolved, backend = resolve_backend(target, None)
        return Settings.merged(
            func, resolved, pass_configs, compile_flags, simulate=backend == "simulator", verbose=verbose
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce_adapter(self)

    @property
    def prim_func(self) -> Any:
        return self.mod.func

    @property
    def target(self) -> Any:
        return self.mod.settings.target

    @cached_property
    def kernels(self) -> list[str]:
        """The names of the device's kernels, if the function is known."""
        return self.mod.lowered().generated.kernels if self.mod.func else []

    @property
    def runs_on_host(self) -> bool:
        """Whether the kernel takes CPU tensors."""
        return self.mod.settings.simulate or "cpu" in self.target.keys

    @property
    def is_dynamic(self) -> bool:
        """Whether any extent is symbolic."""
        return not all(isinstance(extent, int) for param in self.params for extent in param.shape)

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        source = self.mod.source()
        if kernel_only or not self.mod.has_launcher:
            return source
        return _core.wrap_source(source, self.get_host_source(), self.mod.native_target)

    def get_host_source(self) -> str:
        """The C++ of the launcher, as an exported library has it."""
        return self.mod.host_source()

    def _convert_torch_func(self) -> Callable[..., Any]:
        if self.mod is None:
            raise ValueError("there is no module to call: tilelang.lower gives an rt_mod only with enable_host_codegen")
        entry = self.entry = Entry(self.mod, self.result_idx)
        call, divert, is_tracing = entry.executable.call, functools.partial(_divert, entry), dynamo.is_tracing

        def func(*args: Any, stream: int | None = None, skip_tensor_validation: bool = False) -> Any:
            if is_tracing():
                return dynamo.trace_kernel(entry.handle, args, stream)
            return call(args, stream, not skip_tensor_validation, None, divert)

        func.__qualname__ = self.mod.ir.name  # for Python's own messages on keywords
        self._native_call = func, call, divert
        return func


class TVMFFIKernelAdapter(NativeKernelAdapter):
    """The adapter of a kernel whose execution backend is not `cython` or `ctypes`."""

    def __init__(
        self,
        params: Sequence[KernelParam],
        result_idx: Any,
        target: TargetLike,
        func_or_mod: Any,
        host_mod: Any = None,
        device_mod: Any = None,
        rt_mod: Program | None = None,
        host_kernel_source: str | None = None,
        device_kernel_source: str | None = None,
        verbose: bool = False,
        pass_configs: Any = None,
        compile_flags: Any = None,
    ) -> None:
        if rt_mod is None:
            func = only_function(func_or_mod)
            settings = self._settings(func, target, verbose, pass_configs, compile_flags)
            rt_mod = Program(func, settings, source=device_kernel_source)
        super().__init__(rt_mod, params, result_idx)
