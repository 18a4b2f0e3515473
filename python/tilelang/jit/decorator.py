"""The `tilelang.jit` decorator."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, overload

from tilelang.backend.target import TargetLike, resolve_target
from tilelang.forks import cached_property
from tilelang.jit.adapter.base import BaseKernelAdapter
from tilelang.jit.compiling import cached_kernel, compile, par_compile
from tilelang.jit.dispatch import Dispatcher
from tilelang.jit.function import JITFunction, Key
from tilelang.jit.kernel import JITKernel
from tilelang.language import PrimFunc
from tilelang.language.tracebacks import showing_user_frames
from tilelang.transform.pass_config import PassConfigKey, normalize_pass_configs

COMPILE_OPTIONS = ("out_idx", "execution_backend", "target", "target_host", "verbose", "pass_configs", "compile_flags")

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class JITImpl(Dispatcher, Generic[_Parameters, _Result]):
    """A function under `@tilelang.jit`.

    If the function returns a PrimFunc (lazy), a call gives the compiled kernel. If it is itself the kernel's body
    (eager), a call compiles if need be, launches and gives the outputs. Kernels are remembered by the compile-time
    arguments, and traced again when a global, a closure variable or an attribute that they read has changed.

    The constructor takes the arguments of `jit`, and a `mode` of "lazy" or "eager" in place of "auto".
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

    if TYPE_CHECKING:

        def __call__(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result: ...

    def __repr__(self) -> str:
        return f"<@tilelang.jit {getattr(self, '__qualname__', 'function')}{self.signature}>"

    def _reduce_unnamed(self) -> tuple[Any, ...]:
        """As for `fast = tilelang.jit(function)`: the function is pickled, with the options."""
        options = {**self.compile_options(), "debug_root_path": self.debug_root_path}
        return functools.partial(type(self), **options), (self.func.orig_func,)

    @cached_property
    def func_source(self) -> str:
        """The text of the function."""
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
        """Settles whether the function is "lazy" or "eager", as a call with `args` and `kwargs` would."""
        self._settle_mode(args, kwargs)
        return self.mode

    def is_lazy_mode(self) -> bool:
        """Whether the function is known to return a PrimFunc."""
        return self.mode == "lazy"

    @showing_user_frames
    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """The PrimFunc that a call with `args` and `kwargs` would compile."""
        self._settle_mode(args, kwargs)
        return self.func.get_tir(*args, **kwargs)

    @showing_user_frames
    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel for a call with `args` and `kwargs`, not launched. A keyword may give a `T.const` its value."""
        kernel, _ = cached_kernel(self.get_tir(*args, **kwargs), **self.compile_options())
        self.write_debug_files(kernel)
        return kernel

    @showing_user_frames
    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        """The device source of `compile(*args, **kwargs)`."""
        return self.compile(*args, **kwargs).get_kernel_source()

    @showing_user_frames
    def par_compile(
        self,
        configs: Iterable[Any],
        num_workers: int | None = None,
        ignore_error: bool = False,
        executor: str = "thread",
    ) -> list[Any]:
        """The kernels for several calls, compiled side by side.

        Args:
            configs: For each call, a dict of keywords or a tuple of positional arguments.
            num_workers: The number of threads. By default there is one for each usable core.
            ignore_error: Whether a kernel that fails to compile is logged and gives `None`, instead of raising.
            executor: "thread" or "process". Threads serve both.
        """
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
        """Leave the source and IR of `kernel` in `debug_root_path`, if that is set."""
        folder = self.debug_root_path
        if not folder:
            return
        os.makedirs(folder, exist_ok=True)
        name = getattr(self, "__name__", kernel.prim_func.name)
        files = {f"kernel_{name}.c": kernel.get_kernel_source(), f"program_{name}.py": kernel.prim_func.script()}
        for suffix, text in files.items():
            with open(os.path.join(folder, f"tilelang_jit_{suffix}"), "w", encoding="utf-8") as file:
                file.write(text)


def _with_keywords(pass_configs: Mapping[Any, Any] | None, keywords: dict[str, Any]) -> Mapping[Any, Any] | None:
    """`pass_configs`, with those that `jit` was given as keywords on top."""
    if not keywords:
        return pass_configs
    configs = normalize_pass_configs(pass_configs) | normalize_pass_configs(keywords.pop("config", None))
    for name, value in keywords.items():
        if "." not in name and name.upper() not in PassConfigKey.__members__:
            import difflib

            known = [*inspect.signature(jit).parameters, *map(str.lower, PassConfigKey.__members__)]
            advice = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
            raise TypeError(f"jit() got an unexpected keyword argument {name!r}{advice}")
        configs |= normalize_pass_configs({name if "." in name else PassConfigKey[name.upper()]: value})
    return configs


class _Decorator(Protocol):
    """What `jit` makes of a PrimFunc, of a lazy function and of an eager one."""

    @overload
    def __call__(self, func: PrimFunc, /) -> BaseKernelAdapter: ...
    @overload
    def __call__(self, func: Callable[_Parameters, PrimFunc], /) -> JITImpl[_Parameters, JITKernel]: ...
    @overload
    def __call__(self, func: Callable[_Parameters, Any], /) -> JITImpl[_Parameters, Any]: ...


@overload
def jit(func: PrimFunc, **options: Any) -> BaseKernelAdapter: ...
@overload
def jit(func: Callable[_Parameters, PrimFunc], **options: Any) -> JITImpl[_Parameters, JITKernel]: ...
@overload
def jit(func: Callable[_Parameters, Any], **options: Any) -> JITImpl[_Parameters, Any]: ...
@overload
def jit(
    func: None = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    target: TargetLike | None = None,
    target_host: TargetLike | None = None,
    execution_backend: str | None = None,
    verbose: bool | None = None,
    pass_configs: Mapping[Any, Any] | None = None,
    debug_root_path: str | None = None,
    compile_flags: str | Sequence[str] | None = None,
    **pass_config_kwargs: Any,
) -> _Decorator: ...
@showing_user_frames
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
    **pass_config_kwargs: Any,
) -> Any:
    """A decorator, with or without arguments, that compiles a kernel when it is first called.

    On a Python function it gives a `JITImpl`, which takes the function's arguments. On a PrimFunc it compiles at once
    and gives the kernel's adapter.

    Args:
        func: A kernel's body, a function that returns a PrimFunc, or a PrimFunc.
        out_idx: The positions of the parameters that each call allocates and returns, in place of taking them.
        execution_backend: "simulator" runs GPU code on CPU tensors. All other names mean the native launcher.
        target: "auto", "cuda", "hip", "metal", "cpu", or a dict such as `{"kind": "cuda", "arch": "sm_90a"}`.
        target_host: It is only recorded, since the host is always this machine.
        verbose: Whether to log the time of each stage and what the device compiler says.
        pass_configs: Options of the compiler, keyed by `PassConfigKey`.
        compile_flags: More flags for the device compiler.
        debug_root_path: A folder in which each compile leaves its IR and source.
        **pass_config_kwargs: More `pass_configs`, each by the name of its `PassConfigKey` in lower case, as in
            `tl_enable_fast_math=True`, or by its string. `config=` takes a dict of them, as `PassContext` does.
    """
    pass_configs = _with_keywords(pass_configs, pass_config_kwargs)
    values = (out_idx, execution_backend, target, target_host, verbose, pass_configs, compile_flags)
    options: dict[str, Any] = dict(zip(COMPILE_OPTIONS, values, strict=True))
    if isinstance(target, str) and target.split()[:1] not in (["auto"], ["cuda"], ["hip"], ["rocm"]):
        resolve_target(target)  # refuses a wrong name now; those would start the driver

    @showing_user_frames
    def decorate(function: Any) -> Any:
        if isinstance(function, PrimFunc):
            return compile(function, **options).adapter
        if not callable(function):
            raise TypeError(f"@tilelang.jit takes its options by keyword, as in out_idx={function!r}")
        return JITImpl(function, debug_root_path=debug_root_path, **options)

    return decorate if func is None else decorate(func)
