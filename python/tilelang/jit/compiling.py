"""`tilelang.compile` and `tilelang.par_compile`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tilelang import _core, cache
from tilelang.backend.target import TargetLike, native_target, resolve_backend
from tilelang.engine.instrumented import instrumentation_key
from tilelang.engine.program import Settings
from tilelang.env import env
from tilelang.forks import holding_forks_off
from tilelang.jit.kernel import JITKernel
from tilelang.language import PrimFunc
from tilelang.language.tracebacks import showing_user_frames
from tilelang.log import logger, progress_bars


@showing_user_frames
def compile(
    func: PrimFunc | None = None,
    out_idx: int | Sequence[int] | None = None,
    execution_backend: str | None = None,
    target: TargetLike | None = None,
    target_host: TargetLike | None = None,
    verbose: bool | None = None,
    pass_configs: Mapping[Any, Any] | None = None,
    compile_flags: str | Sequence[str] | None = None,
) -> JITKernel:
    """Compile a PrimFunc, or find it in the cache.

    `None` for the backend, the target or `verbose` defers to the environment.

    Args:
        func: What `@T.prim_func` made.
        out_idx: The positions of the parameters that each call allocates and returns, in place of taking them.
        execution_backend: "simulator" runs GPU code on CPU tensors. All other names mean the native launcher.
        target: "auto", "cuda", "hip", "metal", "cpu", or a dict such as `{"kind": "cuda", "arch": "sm_90a"}`.
        target_host: It is only recorded, since the host is always this machine.
        verbose: Whether to log the time of each stage and what the device compiler says.
        pass_configs: Options of the compiler, keyed by `PassConfigKey`.
        compile_flags: More flags for the device compiler.
    """
    kernel, is_old = cached_kernel(
        func, out_idx, execution_backend, target, target_host, verbose, pass_configs, compile_flags
    )
    if is_old:
        logger.warning("The kernel `%s` was compiled before; @tilelang.jit finds it faster", kernel.prim_func.name)
    return kernel


@holding_forks_off
def cached_kernel(
    func: PrimFunc | None,
    out_idx: int | Sequence[int] | None,
    execution_backend: str | None,
    target: TargetLike | None,
    target_host: TargetLike | None,
    verbose: bool | None,
    pass_configs: Mapping[Any, Any] | None,
    compile_flags: str | Sequence[str] | None,
) -> tuple[JITKernel, bool]:
    """What `compile` returns, and whether it has been returned before."""
    if not isinstance(func, PrimFunc):
        raise AssertionError(f"tilelang.compile takes a PrimFunc, as made by @T.prim_func, not {type(func).__name__}")
    resolved, backend = resolve_backend(target, execution_backend)
    verbose = env.get_default_verbose() if verbose is None else verbose

    def make(store: _core.Cache | None) -> JITKernel:
        return JITKernel(
            func,
            out_idx=out_idx,
            execution_backend=backend,
            target=resolved,
            target_host=target_host,
            verbose=verbose,
            pass_configs=pass_configs,
            compile_flags=compile_flags,
            _cache=store,
        )

    if not env.is_cache_enabled():
        return make(None), False
    settings = Settings.merged(func, resolved, pass_configs, compile_flags)
    watchers = instrumentation_key(settings)
    if watchers is None:
        return make(cache.disk_cache()), False
    key = (
        _core.lowering_key(func.ir, native_target(resolved), settings.options()),
        repr((out_idx, backend, resolved, target_host, sorted(settings.pass_configs.items()), settings.compile_flags)),
        env.TILELANG_SIMULATOR_SEED,
        watchers,
        # The kernel keeps its callbacks alive, so their ids stay theirs.
        tuple((kind, id(callback)) for kind, callback in sorted(settings.callbacks.items())),
    )
    return cache.remembered(key, lambda: make(cache.disk_cache()))


def usable_cores() -> int:
    return max(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 1)


@contextlib.contextmanager
def compile_threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose compiles are given up at the end of the block, as on Ctrl-C."""
    stop = _core.StopFlag()
    pool = ThreadPoolExecutor(count, "tilelang-compile", stop.watch_in_this_thread)
    try:
        yield pool
    finally:
        stop.set()
        pool.shutdown(wait=False)


@showing_user_frames
def par_compile(
    funcs: Iterable[PrimFunc],
    out_idx: int | Sequence[int] | None = None,
    execution_backend: str | None = None,
    target: TargetLike | None = None,
    target_host: TargetLike | None = None,
    verbose: bool | None = None,
    pass_configs: Mapping[Any, Any] | None = None,
    compile_flags: str | Sequence[str] | None = None,
    num_workers: int | None = None,
    ignore_error: bool = False,
    executor: str = "thread",
) -> list[Any]:
    """`compile` for each of several functions, on several threads.

    Args:
        funcs: What `@T.prim_func` made.
        out_idx: The positions of the parameters that each call allocates and returns, in place of taking them.
        execution_backend: "simulator" runs GPU code on CPU tensors. All other names mean the native launcher.
        target: "auto", "cuda", "hip", "metal", "cpu", or a dict such as `{"kind": "cuda", "arch": "sm_90a"}`.
        target_host: It is only recorded, since the host is always this machine.
        verbose: Whether to log the time of each stage and what the device compiler says.
        pass_configs: Options of the compiler, keyed by `PassConfigKey`.
        compile_flags: More flags for the device compiler.
        num_workers: The number of threads. By default there is one for each usable core.
        ignore_error: Whether a function that fails to compile is logged and gives `None`, instead of raising.
        executor: "thread" or "process". Compiling releases the GIL, so threads use every core and serve both.
    """
    if executor not in ("thread", "process"):
        raise ValueError(f'executor is "thread" or "process", not {executor!r}')
    todo = list(funcs)
    # Resolved here, since the current device and an enclosing `with Target` belong to this thread.
    resolved, backend = resolve_backend(target, execution_backend)

    def compile_one(index: int) -> JITKernel | None:
        if is_over:
            return None
        try:
            return compile(todo[index], out_idx, backend, resolved, target_host, verbose, pass_configs, compile_flags)
        except Exception as error:
            if not ignore_error or is_over:
                raise
            logger.warning("Function %d failed to compile: %s", index, error)
            return None

    is_over = False
    with compile_threads(max(min(num_workers or usable_cores(), len(todo)), 1)) as pool:
        try:
            return list(progress_bars()(pool.map(compile_one, range(len(todo))), "Compiling", len(todo)))
        finally:
            is_over = True
