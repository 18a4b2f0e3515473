"""The `tilelang.jit` decorator."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tilelang.backend.target import TargetLike, resolve_target
from tilelang.forks import cached_property
from tilelang.jit.compiling import cached_kernel, compile, par_compile
from tilelang.jit.dispatch import Dispatcher
from tilelang.jit.function import JITFunction, Key
from tilelang.jit.kernel import JITKernel
from tilelang.language import PrimFunc

COMPILE_OPTIONS = ("out_idx", "execution_backend", "target", "target_host", "verbose", "pass_configs", "compile_flags")


class JITImpl(Dispatcher):
    """A function under `@tilelang.jit`.

    If the function returns a PrimFunc (lazy), a call gives the compiled kernel. If it is itself the kernel's body
    (eager), a call compiles if need be, launches and gives the outputs. Kernels are remembered by the compile-time
    arguments, and traced again when a global, a closure variable or an attribute that they read has changed.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        out_idx: int | Sequence[int] | None = None,
        execution_backend: str | None = None,
        target: TargetLike | None = None,
        target_host: TargetLike | None = None,
        verbose: bool | None = None,
        pass_configs: Mapping[Any, Any] | None = None,
        debug_root_path: str | None = None,
        compile_flags: str | Sequence[str] | None = None,
        mode: str = "auto",
    ) -> None:
        functools.update_wrapper(self, func, updated=())
        super().__init__(func if isinstance(func, JITFunction) else JITFunction(func), mode)
        self.out_idx = out_idx
        self.execution_backend = execution_backend
        self.target = target
        self.target_host = target_host
        self.verbose = verbose
        self.pass_configs = pass_configs
        self.debug_root_path = debug_root_path
        self.compile_flags = compile_flags

    @cached_property
    def func_source(self) -> str:
        return inspect.getsource(self.__wrapped__)  # type: ignore[attr-defined]

    def _select(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Key, JITKernel, list[Any]]:
        if self.mode == "auto":
            self._settle_mode(args, kwargs)
        key, runtime_args = self.func.parse_args(*args, **kwargs)
        kernel = self._kernel_cache.get(key)
        if kernel is None:
            self.func.check_complete(*args, **kwargs)
            kernel = self._remember(key, self.compile(*args, **kwargs))
        return key, kernel, list(runtime_args.values())

    def initialize_jit_mode(self, *args: Any, **kwargs: Any) -> str:
        """Settles whether the function is "lazy" or "eager", as a call with these arguments would."""
        self._settle_mode(args, kwargs)
        return self.mode

    def is_lazy_mode(self) -> bool:
        return self.mode == "lazy"

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """The PrimFunc for these arguments."""
        self._settle_mode(args, kwargs)
        return self.func.get_tir(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel for these arguments, without launching it."""
        kernel, _ = cached_kernel(self.get_tir(*args, **kwargs), **self.compile_options())
        self.write_debug_files(kernel)
        return kernel

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()

    def par_compile(
        self,
        configs: Iterable[Any],
        num_workers: int | None = None,
        ignore_error: bool = False,
        executor: str = "thread",
    ) -> list[Any]:
        """The kernel for each config, a dict of keywords or a tuple of positional arguments, compiled side by side."""
        funcs = []
        for config in configs:
            if not isinstance(config, dict | tuple):
                raise ValueError(f"a config is a dict of keywords or a tuple of arguments, not {type(config).__name__}")
            funcs.append(self.get_tir(**config) if isinstance(config, dict) else self.get_tir(*config))
        kernels = par_compile(
            funcs, **self.compile_options(), num_workers=num_workers, ignore_error=ignore_error, executor=executor
        )
        for kernel in filter(None, kernels):
            self.write_debug_files(kernel)
        return kernels

    def compile_options(self) -> dict[str, Any]:
        """The keywords that this wrapper gives `tilelang.compile`."""
        return {name: getattr(self, name) for name in COMPILE_OPTIONS}

    def _settle_mode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        mode = self.mode
        if mode == "auto":
            mode = "lazy" if self.func.is_lazy(*args, **kwargs) else "eager"
        if mode == "eager" and self.out_idx is not None:
            raise ValueError(
                "out_idx is for functions that return a PrimFunc; here, declare outputs with T.empty and return them"
            )
        self.mode = mode
        self.func.set_mode(mode)

    def write_debug_files(self, kernel: JITKernel) -> None:
        """Leave the kernel's source and IR in `debug_root_path`, if that is set."""
        folder = self.debug_root_path
        if not folder:
            return
        os.makedirs(folder, exist_ok=True)
        name = getattr(self, "__name__", kernel.prim_func.name)
        files = {f"kernel_{name}.c": kernel.get_kernel_source(), f"program_{name}.py": kernel.prim_func.script()}
        for suffix, text in files.items():
            with open(os.path.join(folder, f"tilelang_jit_{suffix}"), "w", encoding="utf-8") as file:
                file.write(text)


def jit(
    func: Any = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    target: TargetLike | None = None,
    target_host: TargetLike | None = None,
    execution_backend: str | None = None,
    verbose: bool | None = None,
    pass_configs: Mapping[Any, Any] | None = None,
    debug_root_path: str | None = None,
    compile_flags: str | Sequence[str] | None = None,
) -> Any:
    """A decorator, with or without arguments, whose options are those of `tilelang.compile`.

    On a Python function it gives a `JITImpl`, which compiles when called. On a PrimFunc it compiles at once and gives
    the kernel's adapter. With `debug_root_path`, each compile leaves its IR and source in that folder.
    """
    values = (out_idx, execution_backend, target, target_host, verbose, pass_configs, compile_flags)
    options: dict[str, Any] = dict(zip(COMPILE_OPTIONS, values, strict=True))
    if isinstance(target, str) and target.split()[:1] not in (["auto"], ["cuda"], ["hip"], ["rocm"]):
        resolve_target(target)  # refuses a wrong name now; those would start the driver

    def decorate(function: Any) -> Any:
        if isinstance(function, PrimFunc):
            return compile(function, **options).adapter
        if not callable(function):
            raise TypeError(f"@tilelang.jit takes its options by keyword, as in out_idx={function!r}")
        return JITImpl(function, debug_root_path=debug_root_path, **options)

    return decorate if func is None else decorate(func)
