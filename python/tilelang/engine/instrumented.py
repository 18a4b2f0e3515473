"""A compile with instruments attached. It bypasses the cache of lowered code, so that they see the passes run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from tilelang import _core
from tilelang.engine.drawings import plan_drawings
from tilelang.engine.listings import Listing, assembly_listings, source_listing
from tilelang.instrumentation import (
    PassContext,
    compile_pass_instrumentation,
    create_pass_instruments,
    current_compile_pass_instrumentation,
    pass_pipeline,
    run_codegen_with_instrumentation,
)
from tilelang.instrumentation.session import tools_key
from tilelang.language import PrimFunc
from tilelang.language.module import IRModule
from tilelang.tools.diagnostics import requested_instruments
from tilelang.transform.passes import native_pass_info

if TYPE_CHECKING:
    from tilelang.engine.explain import Explanation
    from tilelang.engine.program import Program, Settings

ProfileWatcher = Callable[[dict[str, Any]], None]
_profile_watchers: WeakKeyDictionary[Program, dict[int, list[ProfileWatcher]]] = WeakKeyDictionary()


def profile_watchers(program: Program, variant: int) -> list[ProfileWatcher]:
    """What the tools that saw this code compiled want called with each profile of it."""
    return _profile_watchers.setdefault(program, {}).setdefault(variant, [])


@dataclass(frozen=True)
class GeneratedSource:
    """What a tool's `run_codegen` gets from `next_call`: the source, after its postproc callback."""

    text: str

    def inspect_source(self, _format: str = "") -> str:
        """The source."""
        return self.text


@dataclass(frozen=True)
class DeviceSource(GeneratedSource):
    """The source of the kernels. Call its functions in a tool's `finish`, when all tools have made their edits."""

    explain: Callable[[], Explanation]
    listing: Callable[[], Listing]
    assembly: Callable[[], list[Listing]]
    drawings: Callable[[], list[dict[str, Any]]]
    watch_profiles: Callable[[ProfileWatcher], None]


def _module(func: PrimFunc, ir: _core.Function) -> IRModule:
    return IRModule({func.name: func.with_ir(ir)})


class _Hooks:
    """Passes the calls of the compiler's pass manager on to a `PassContext`."""

    def __init__(self, func: PrimFunc, context: PassContext) -> None:
        self._func, self._context = func, context

    def should_run(self, name: str, ir: _core.Function) -> bool:
        return self._context.should_run(_module(self._func, ir), native_pass_info(name))

    def before(self, name: str, ir: _core.Function) -> None:
        self._context.before_pass(_module(self._func, ir), native_pass_info(name))

    def after(self, name: str, ir: _core.Function) -> None:
        self._context.after_pass(_module(self._func, ir), native_pass_info(name))


def _source_of(result: Any) -> str:
    source = result.inspect_source() if hasattr(result, "inspect_source") else result
    if not isinstance(source, str):
        raise TypeError(f"a tool's run_codegen must return something whose inspect_source() is a str, not {result!r}")
    return source


def _generate(program: Program, variant: int, *, with_binary: bool, with_host: bool) -> None:
    func, target = program.func, program.settings.target
    is_gpu = "gpu" in target.keys
    with pass_pipeline(target.kind.name):
        context, arguments = PassContext.current(), (func.ir, program.native_target, program.settings.options(variant))
        has_hooks = context.instruments or context.disabled_pass
        lowered = _core.lower_watched(*arguments, _Hooks(func, context)) if has_hooks else _core.lower(*arguments)

    def device() -> DeviceSource:
        return DeviceSource(
            program.edited(lowered.generated.source),
            explain=lambda: program.explain(variant, build=False),
            listing=lambda: source_listing(program, variant),
            assembly=lambda: assembly_listings(program, variant),
            drawings=lambda: plan_drawings(program, variant),
            watch_profiles=profile_watchers(program, variant).append,
        )

    generator = f"{target.kind.name}{'' if with_binary else '_without_compile'}" if is_gpu else "c"
    event = (f"target.build.tilelang_{generator}", _module(func, lowered.device), target)
    program.adopt(variant, lowered)
    program.adopt_source(variant, _source_of(run_codegen_with_instrumentation(*event, device, role="device")))
    if with_host and program.has_launcher and current_compile_pass_instrumentation() is not None:
        event = ("target.build.tilelang_c_host", _module(func, lowered.generated.host), target)
        result = run_codegen_with_instrumentation(*event, lambda: GeneratedSource(program.host_source()), role="host")
        program.adopt_launcher(_source_of(result))


def instrumentation_key(settings: Settings) -> tuple[Any, ...] | None:
    """The part of the memory cache's key that instrumentation adds, or None if this compile must not be cached."""
    return None if requested_instruments(settings.pass_configs) else tools_key()


def compile_if_instrumented(program: Program, variant: int = 0) -> None:
    """Lowers and builds in an instrumentation session if a tool or a diagnostic is enabled. Otherwise does nothing."""
    name, settings = program.func.name, program.settings
    requested = requested_instruments(settings.pass_configs)
    if not requested and tools_key() == ():
        return
    with compile_pass_instrumentation(name):
        added = create_pass_instruments(context=f"stage=jit-lower, kernel={name}, backend={settings.backend}")
        is_whole = settings.backend == "tvm_ffi"
        with PassContext(config=settings.pass_configs, instruments=[*requested, *added]):
            _generate(program, variant, with_binary=is_whole, with_host=is_whole and variant == 0)
        program.binary(variant)


def lower_under_current_context(program: Program, *, with_binary: bool, with_host: bool) -> None:
    """Lowers for `tilelang.lower`. If the caller has opened a session, the caller attaches its instruments."""
    context = PassContext.current()
    is_own_session = current_compile_pass_instrumentation() is None
    with compile_pass_instrumentation("lower"):
        requested = requested_instruments(program.settings.pass_configs)
        with context.adding([*requested, *(create_pass_instruments() if is_own_session else ())]):
            _generate(program, 0, with_binary=with_binary, with_host=with_host)
        if with_binary:
            program.binary()
