"""A compiled kernel."""

from __future__ import annotations

import os
import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilelang import _core
from tilelang.backend.target import Target, TargetLike, resolve_backend
from tilelang.engine.examples import Example
from tilelang.engine.explain import Explanation
from tilelang.engine.instrumented import compile_if_instrumented
from tilelang.engine.library import LibraryProgram
from tilelang.engine.lower import host_target, make_artifact
from tilelang.engine.param import CompiledArtifact, KernelParam, extract_params
from tilelang.engine.program import Program, Settings
from tilelang.forks import cached_property, holding_forks_off
from tilelang.jit import display
from tilelang.jit.adapter import CtypesKernelAdapter, CythonKernelAdapter, TorchDLPackKernelAdapter, TVMFFIKernelAdapter
from tilelang.jit.adapter.base import CachedTextSource
from tilelang.jit.inspection import KernelInspection
from tilelang.jit.pickling import SharedByCopies
from tilelang.language import PrimFunc
from tilelang.language.tracebacks import showing_user_frames
from tilelang.utils.tensor import TensorSupplyType

if TYPE_CHECKING:
    from tilelang.profiler import Profiler
    from tilelang.profiler.lines import Profile


_ADAPTERS = {"cython": CythonKernelAdapter, "ctypes": CtypesKernelAdapter, "dlpack": TorchDLPackKernelAdapter}
_DERIVED = ("target", "artifact", "torch_function", "_program", "_native_call", "_identity")  # left out of a pickle


class JITKernel(KernelInspection, SharedByCopies):
    """A compiled function. Call it with a tensor or scalar for each parameter that is not an output.

    `tilelang.compile` is the usual way to get one. The constructor takes the same arguments, but compiles without the
    cache. With `from_database` it compiles nothing, and `backend_context` has no effect.
    """

    adapter: Any = None
    torch_function: Callable[..., Any] = None  # type: ignore[assignment]
    _native_call: tuple[Any, Any, Any] = (object(), None, None)  # see src/bindings/direct_calls.cc
    latency: float | None = None
    config: dict[str, Any] | None = None
    ref_latency: float | None = None

    __class_getitem__: Any = classmethod(types.GenericAlias)  # type: ignore[arg-type]

    @showing_user_frames
    @holding_forks_off
    def __init__(
        self,
        func: PrimFunc | None = None,
        out_idx: int | Sequence[int] | None = None,
        execution_backend: str = "tvm_ffi",
        target: TargetLike = "auto",
        target_host: TargetLike | None = None,
        verbose: bool = False,
        pass_configs: Mapping[Any, Any] | None = None,
        from_database: bool = False,
        compile_flags: str | Sequence[str] | None = None,
        backend_context: Any = None,
        *,
        _cache: _core.Cache | None = None,
    ) -> None:
        self.prim_func: Any = func
        self.target, self.execution_backend = resolve_backend(target, execution_backend)
        self.target_host = host_target(self.target, target_host)
        self.verbose = verbose
        if not from_database and not isinstance(func, PrimFunc):
            raise AssertionError(f"expected a PrimFunc, as made by @T.prim_func, not {type(func).__name__}")
        simulate = self.execution_backend == "simulator"
        settings = Settings.merged(
            func,
            self.target,
            pass_configs,
            compile_flags,
            simulate=simulate,
            verbose=verbose,
            backend=self.execution_backend,
        )
        self.pass_configs = dict(settings.pass_configs)
        self.compile_flags = list(settings.compile_flags) or None
        self._program = Program(func, settings, _cache)  # type: ignore[arg-type]
        if from_database or func is None:
            return
        if func.outputs and out_idx is not None:
            raise ValueError(f"out_idx conflicts with the T.empty tensors that {func.name} returns; leave it out")
        compile_if_instrumented(self._program)
        # Taken before building, so that a header which changes meanwhile counts as changed.
        self._identity = self._program.build_identity(afresh=False) if _cache else None
        self._adopt(extract_params(func), func.outputs or out_idx)

    def _adopt(self, params: Sequence[KernelParam], out_idx: Any) -> None:
        adapter: Any = _ADAPTERS.get(self.execution_backend, TVMFFIKernelAdapter)
        self._use(adapter.from_program(self._program, params, out_idx))

    def _use(self, adapter: Any) -> None:
        self.adapter = adapter
        self.torch_function = self.adapter.func
        self._native_call = self.adapter._native_call

    @classmethod
    def from_database(cls, *args: Any, **kwargs: Any) -> JITKernel:
        """A kernel from a library that `export_library` or `LibraryGenerator` built. Nothing is compiled.

        `args` and `kwargs` are `func, host_kernel_source, device_kernel_source, kernel_lib_path, params, target,
        target_host, out_idx, execution_backend, pass_configs=None, compile_flags=None`. The sources are only for
        display, and may be `None`. The older form has one `kernel_global_source` in place of the two.
        """
        if "kernel_global_source" in kwargs:
            kwargs |= {"host_kernel_source": None, "device_kernel_source": kwargs.pop("kernel_global_source")}
        else:
            # The path is the fourth argument of the newer form, and the third of the older.
            texts = [arg for arg in args[1:4] if arg is None or isinstance(arg, str | os.PathLike | CachedTextSource)]
            named = kwargs.keys() & {"host_kernel_source", "device_kernel_source", "kernel_lib_path"}
            if len(texts) + len(named) < 3 or (len(args) > 3 and args[3] is None):
                args = (args[0], None, *args[1:])
        return cls._from_library(*args, **kwargs)

    @classmethod
    def _from_library(
        cls,
        func: PrimFunc | None,
        host_kernel_source: Any,
        device_kernel_source: Any,
        kernel_lib_path: str,
        params: Sequence[KernelParam] | None,
        target: TargetLike,
        target_host: TargetLike | None,
        out_idx: int | Sequence[int] | None,
        execution_backend: str,
        pass_configs: Mapping[Any, Any] | None = None,
        compile_flags: str | Sequence[str] | None = None,
        backend_context: Any = None,
    ) -> JITKernel:
        kernel = cls(func, out_idx, execution_backend, target, target_host, False, pass_configs, True, compile_flags)
        sources = device_kernel_source, host_kernel_source
        kernel._program = LibraryProgram(func, kernel._program.settings, kernel_lib_path, *sources)
        if func is None and params is None:
            raise ValueError("from_database needs the function or its params")
        kernel._adopt(
            extract_params(func) if params is None else params, func.outputs if func and out_idx is None else out_idx
        )
        return kernel

    def _is_current(self) -> bool:
        return self._identity is not None and self._identity == self._program.build_identity(afresh=True)

    @classmethod
    def from_tilelang_function(cls, tilelang_func: PrimFunc, **kwargs: Any) -> JITKernel:
        """The same as `JITKernel(tilelang_func, **kwargs)`."""
        return cls(tilelang_func, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Launch the kernel. It returns no output as `[]`, one as it is, and several as a list.

        Args:
            *args: A tensor or a scalar for each parameter that is not an output.
            **kwargs: `stream=` is the handle of a stream to use in place of the current one.
                `skip_tensor_validation=True` skips the checks of dtype, shape and strides.
        """
        return self.torch_function(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """The adapter carries the code. The rest is what the kernel was made with, and its tuning result."""
        state = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        return state | {"target_host": str(self.target_host)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._program, self.target, self.target_host = (
            self.adapter.mod,
            self.adapter.target,
            Target(state["target_host"]),
        )
        self._use(self.adapter)

    def __repr__(self) -> str:
        return f"<JITKernel {display.as_text(self.adapter)}>" if self.adapter else super().__repr__()

    def _repr_html_(self) -> str | None:
        return display.as_html(self.adapter, self.config, self.latency) if self.adapter else None

    @cached_property
    def artifact(self) -> CompiledArtifact:
        """The IR and the source, as `tilelang.lower` gives them."""
        return make_artifact(self._program, self.target_host, runnable=True)

    @property
    def out_idx(self) -> list[int]:
        """The positions of the parameters that a call returns."""
        return self.adapter.result_idx

    @property
    def params(self) -> Sequence[KernelParam]:
        """The dtype and shape of each parameter, outputs included."""
        return self.adapter.params

    def explain(self, *args: Any, sizes: Mapping[str, int] | None = None, card: str | None = None) -> Explanation:
        """What the compiler chose for each line, why it declined a faster way, and how long a call should take.

        Args:
            *args: Those of a call, on any device, or none. They give the estimate its sizes and its trip counts.
            sizes: The values of `T.dynamic` sizes and integer parameters, by name.
            card: The GPU to estimate for, such as "H100". The default is the one nearest to the target.
        """
        if self.prim_func is None:
            raise ValueError("this kernel was loaded without its function, so there is nothing to explain it from")
        return self._program.explain(example=Example.of(self.prim_func, self.out_idx, args, sizes), card=card)

    def profile(self, *args: Any, blocks: int = 32, every: int = 16) -> Profile:
        """Make a call, and give the time of an instrumented build by line of Python, by role and by kind of wait.

        Args:
            *args: Those of a call. What the call returns is the profile's `result`.
            blocks: The most blocks to record in each launch. They are spread over the grid.
            every: One in so many trips of a long loop is timed line by line. With 1 all are, which slows them down.
        """
        from tilelang.profiler.lines import profile_call

        return profile_call(self._program, self.torch_function, self.out_idx, args, blocks, every)

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        """A `Profiler` that checks and times this kernel. `tensor_supply_type` says how it fills the inputs."""
        from tilelang.profiler import Profiler

        return Profiler(list(self.params), self.out_idx, tensor_supply_type).with_default_adapter(self.adapter)

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        """Call the kernel, or `func`, on made-up inputs, and return the result."""
        return self.get_profiler().run_once(func)

    def update_tuner_result(self, latency: float, config: dict[str, Any], ref_latency: float | None) -> JITKernel:
        """Record the winning `config` of a search, its `latency` and the reference's `ref_latency`, in milliseconds."""
        self.latency, self.config, self.ref_latency = latency, config, ref_latency
        return self

    def get_tuner_result(self) -> dict[str, Any]:
        """The "latency", "config" and "ref_latency" of the search that chose this kernel."""
        if self.latency is None:
            raise ValueError("this kernel was not tuned, so it has no tuner result")
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}


_core.call_kernels_directly(JITKernel)
