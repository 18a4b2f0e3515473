"""`tilelang.lower`: source without a kernel object."""

from __future__ import annotations

from typing import Any

from tilelang import _core
from tilelang.backend.target import Target, TargetLike, resolve_target
from tilelang.engine.instrumented import lower_under_current_context
from tilelang.engine.param import CompiledArtifact, extract_params
from tilelang.engine.program import Program, Settings
from tilelang.forks import holding_forks_off
from tilelang.instrumentation import PassContext
from tilelang.language import PrimFunc
from tilelang.language.module import IRModule
from tilelang.language.tracebacks import showing_user_frames
from tilelang.utils import device


def only_function(func_or_mod: Any) -> PrimFunc:
    """A PrimFunc itself, or the one that a module holds."""
    if isinstance(func_or_mod, PrimFunc):
        return func_or_mod
    functions = list(getattr(func_or_mod, "functions", {}).values())
    if len(functions) != 1:
        found = f"a module of {len(functions)}" if isinstance(func_or_mod, IRModule) else type(func_or_mod).__name__
        raise ValueError(f"expected a PrimFunc or a module of exactly one, not {found}")
    return functions[0]


def host_target(target: Target, target_host: TargetLike | None) -> Target:
    return Target(target_host or target.host or "c")


def make_artifact(program: Program, target_host: Target, runnable: bool) -> CompiledArtifact:
    func, settings = program.func, program.settings

    def module(ir: _core.Function) -> Any:
        return IRModule({func.name: func.with_ir(ir)})

    return CompiledArtifact(
        host_mod=module(program.lowered().generated.host),
        device_mod=module(program.complete_lowering().device),
        params=extract_params(func),
        kernel_source=program.source(),
        rt_mod=program if runnable else None,
        target=settings.target,
        target_host=target_host,
    )


@showing_user_frames
@holding_forks_off
def lower(
    func_or_mod: Any,
    target: TargetLike = "auto",
    target_host: TargetLike | None = None,
    runtime_only: bool = False,
    enable_host_codegen: bool = False,
    enable_device_compile: bool = False,
) -> CompiledArtifact:
    """Generate source. The cache is not used, and options and instruments come from the current `PassContext`.

    Args:
        func_or_mod: A PrimFunc, or a module of one.
        target: As for `tilelang.compile`.
        target_host: It is only recorded.
        runtime_only: Whether to leave the artifact's `params` out.
        enable_host_codegen: Whether the artifact gets an `rt_mod` that can be called.
        enable_device_compile: Whether to run the device compiler too.
    """
    func, resolved = only_function(func_or_mod), resolve_target(target)
    simulate = resolved.kind.name in device.GPU_KINDS and device.is_simulated()
    program = Program(func, Settings.merged(func, resolved, PassContext.current().config, None, simulate=simulate))
    lower_under_current_context(program, with_binary=enable_device_compile, with_host=enable_host_codegen)
    artifact = make_artifact(program, host_target(resolved, target_host), enable_host_codegen)
    if "c" in program.settings.callbacks and program.has_launcher:
        program.host_source()
    if runtime_only or func is not func_or_mod:
        artifact.params = None
    return artifact
