"""One function on its way through the compiler: lower, edit by callback, build, load."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tilelang import _core
from tilelang.backend.target import Target, native_target, target_with_arch
from tilelang.engine.callback import Postproc, apply_callback, registered_callbacks
from tilelang.engine.examples import Example
from tilelang.engine.explain import Explanation
from tilelang.engine.instrumented import compile_if_instrumented
from tilelang.engine.metal import MetalExecutable
from tilelang.env import cuda_wheel_roots, env, is_truthy, rocm_wheel_roots
from tilelang.errors import ArgumentError, CompileError, ToolchainError
from tilelang.forks import cached_property
from tilelang.log import logger
from tilelang.transform.pass_config import (
    PassConfigKey,
    flag_texts,
    native_options,
    normalize_pass_configs,
    split_flags,
    without_missing_templates,
)

if TYPE_CHECKING:
    from tilelang.language import PrimFunc

_ANY_OVERLAP = _core.LIBRARY_CASES[2]  # the bits of a variant that name overlapping tensors


@dataclass(frozen=True)
class Settings:
    """All that a compile takes besides the function."""

    target: Target
    simulate: bool = False
    pass_configs: Mapping[str, Any] = field(default_factory=dict)
    compile_flags: Sequence[str] = ()
    verbose: bool = False
    backend: str = ""  # the name of the execution backend, which only tools see
    quiet: bool = False  # no line is logged for each compile
    callbacks: Mapping[str, Postproc] = field(default_factory=registered_callbacks)

    @classmethod
    def merged(
        cls, func: PrimFunc | None, target: Target, pass_configs: Any, compile_flags: Any, **rest: Any
    ) -> Settings:
        """The caller's options on top of those stated inside the function."""
        configs = normalize_pass_configs(func.pass_configs if func else None) | normalize_pass_configs(pass_configs)
        given = flag_texts(compile_flags)
        return cls(target, pass_configs=configs, compile_flags=[*(func and func.compile_flags or ()), *given], **rest)

    def options(self, unaligned: int = 0) -> _core.Options:
        options = native_options(self.pass_configs)
        options.unaligned = unaligned
        return options

    def flags(self) -> list[str]:
        """The words to add to the device compiler's command."""
        flags = split_flags(self.pass_configs.get(PassConfigKey.TL_DEVICE_COMPILE_FLAGS.value))
        level = self.pass_configs.get(PassConfigKey.TL_PTXAS_REGISTER_USAGE_LEVEL.value)
        if level is not None:
            flags.append(f"--ptxas-options=--register-usage-level={level}")
        return without_missing_templates(flags + split_flags(self.compile_flags))

    def for_build(self, timeout_seconds: float | None = None) -> _core.BuildSettings:
        return _core.BuildSettings(
            target=native_target(self.target),
            simulate=self.simulate,
            fast_math=self.options().fast_math,
            flags=self.flags(),
            toolkit_roots=rocm_wheel_roots() if self.target.kind.name == "hip" else cuda_wheel_roots(),
            timeout_seconds=timeout_seconds or env.get_compile_timeout_seconds(),
            simulator_seed=env.get_number("TILELANG_SIMULATOR_SEED", int) % 2**64,
        )


class Program:
    """A function with its settings. Each stage runs when it is first needed.

    The usual code assumes that tensors are aligned and do not overlap. A variant, named by a bit for each assumption
    that it drops, is compiled when a call first needs it. `source`, if given, is compiled in place of the generated
    source.
    """

    def __init__(
        self, func: PrimFunc, settings: Settings, cache: _core.Cache | None = None, source: str | None = None
    ) -> None:
        self.func = func
        self.settings = settings
        self.cache = cache
        self._given_source = source
        self._lowered: dict[int, _core.Lowered] = {}
        self._sources: dict[str, str] = {}  # final source by generated source, which variants often share
        self._binaries: dict[str, _core.Binary] = {}  # likewise by source

    @property
    def ir(self) -> _core.Function:
        return self.func.ir

    @cached_property
    def native_target(self) -> _core.Target:
        return native_target(self.settings.target)

    @cached_property
    def build_settings(self) -> _core.BuildSettings:
        return self.settings.for_build()

    def lowered(self, variant: int = 0) -> _core.Lowered:
        """The result of the passes: source as generated, the host function, and the passes' remarks."""
        if variant not in self._lowered:
            arguments = (self.func.ir, self.native_target, self.settings.options(variant))
            with self._phase("lower"):
                cache = self.cache
                self.adopt(variant, _core.lower(*arguments) if cache is None else _core.lower_cached(*arguments, cache))
        return self._lowered[variant]

    def source(self, variant: int = 0) -> str:
        """The device source after its callback."""
        plain = self.lowered(variant).generated.source
        if plain not in self._sources:
            self._sources[plain] = self.edited(plain)
        return self._sources[plain]

    def adopt(self, variant: int, lowered: _core.Lowered) -> None:
        """Take the result of the passes, and pass on their warnings."""
        self._lowered[variant] = lowered
        for remark in self._warnings(lowered) if variant == 0 else ():
            logger.warning("%s:%d: %s", remark.file, remark.line, remark.text)

    def _warnings(self, lowered: _core.Lowered) -> Iterator[_core.Remark]:
        configs = self.settings.pass_configs
        checks_init = not configs.get(PassConfigKey.TL_DISABLE_BUFFER_INIT_CHECK.value)
        for remark in lowered.remarks:
            if remark.topic == "overflow" or (remark.topic == "uninitialised" and checks_init):
                yield remark
        by_default = is_truthy(os.environ.get("TILELANG_ENABLE_DATA_RACE_CHECK"))
        if not configs.get(PassConfigKey.TL_DISABLE_DATA_RACE_CHECK.value, not by_default):
            yield from _core.find_parallel_races(self.ir)
        if not configs.get(PassConfigKey.TL_DISABLE_OUT_OF_BOUND_WARNING.value, True):
            yield from _core.find_unproved_indices(self.ir)

    def adopt_source(self, variant: int, source: str) -> None:
        """Compile what the tools made of the device source."""
        self._sources[self.lowered(variant).generated.source] = source

    def adopt_launcher(self, source: str) -> None:
        """Compile what the tools made of the launcher."""
        self._launchers = (self._launchers[0], source)

    def complete_lowering(self, variant: int = 0) -> _core.Lowered:
        """`lowered`, with the IR after the last pass, which the cache does not keep."""
        lowered = self.lowered(variant)
        if lowered.device is None:
            lowered = _core.lower(self.func.ir, self.native_target, self.settings.options(variant))
        return lowered

    def explain(
        self, variant: int = 0, *, build: bool = True, example: Example | None = None, card: str | None = None
    ) -> Explanation:
        """Without `build`, the device compiler's figures are there only if it has run already."""
        is_gpu, binary = "gpu" in self.settings.target.keys, None
        if is_gpu and build:
            with contextlib.suppress(ToolchainError):  # the simulator needs no device compiler
                binary = self.device_binary()
        elif is_gpu and self._binaries and not self.settings.simulate:
            binary = self._binaries.get(self._to_compile(variant).source)
        lowered, options = self.complete_lowering(variant), self.settings.options(variant)
        example = example or Example.of(self.func)
        return Explanation(self.ir, lowered, self.native_target, is_gpu, binary, options, example, card)

    def inspect_source(self) -> str:
        return self.source()

    def binary(self, variant: int = 0) -> _core.Binary:
        generated = self._to_compile(variant)
        if generated.source not in self._binaries:
            self._binaries[generated.source] = self._build(generated)
        return self._binaries[generated.source]

    def device_binary(self) -> _core.Binary:
        """The code for the real target, also of a kernel that runs in the simulator."""
        if not self.settings.simulate:
            return self.binary()
        return Program(self.func, replace(self.settings, simulate=False), self.cache, self._given_source).binary()

    def launcher_of(self, hosts: Sequence[_core.Function]) -> str:
        """The C++ that launches a library's first variants, which have these host functions. It refuses other calls."""
        return _core.launcher_source(self.ir, [self._library_part(hosts)])

    def _library_part(self, hosts: Sequence[_core.Function]) -> _core.LibraryPart:
        held = self._library_variants[: len(hosts)] if len(hosts) > 1 else [0]
        choices = [held.index(variant) if variant in held else -1 for variant in self._serving_variants]
        return _core.LibraryPart(self.native_target, hosts, choices)

    @property
    def _hosts(self) -> list[_core.Function]:
        return [self.lowered(variant).generated.host for variant in self._library_variants]

    @cached_property
    def _serving_variants(self) -> list[int | None]:
        """For each of a library's cases, the first of them that has the same code; `None` if it does not compile."""
        first: dict[tuple[str, str], int] = {}
        serving: list[int | None] = []
        for case in _core.LIBRARY_CASES:
            try:
                code = self.lowered(case).generated
            except CompileError:
                if not case:
                    raise
                serving.append(None)
            else:
                serving.append(first.setdefault((code.source, code.host.script()), case))
        return serving

    @property
    def has_launcher(self) -> bool:
        """Whether the function has a launcher in C++, and so a library. Metal kernels are launched by torch."""
        return self.settings.target.kind.name != "metal"

    def host_source(self) -> str:
        """The launcher of `library`, after its callback."""
        return self._launchers[1]

    @cached_property
    def library(self) -> bytes:
        """A shared library that holds the kernels and their launcher."""
        return self._link(self.host_source(), [self])

    def library_for(self, archs: Sequence[str], prefix: str) -> tuple[bytes, str]:
        """A library and its C header. It has code for `archs`, or with none for this program's own architecture."""
        programs = [self._retargeted(arch) for arch in archs] or [self]
        if archs:
            parts = [program._library_part(program._hosts) for program in programs]
            launcher = self._edited_launcher(_core.launcher_source(self.ir, parts))
        else:
            launcher = self.host_source()
        if prefix:
            launcher += _core.prefixed_entry_points(self.ir, self.native_target, prefix)
        header = _core.launcher_header(self.ir, [program.native_target for program in programs], prefix)
        return self._link(launcher, programs), header

    def _retargeted(self, arch: str) -> Program:
        target = target_with_arch(arch)
        if target.keys[0] not in self.settings.target.keys:
            raise ValueError(f'{arch} is not an architecture of this kernel\'s target, "{self.settings.target}"')
        if self._has_own_source():
            raise ValueError(f"the source given for {self.func.name} cannot be compiled for other architectures")
        return Program(self.func, replace(self.settings, target=target), self.cache)

    def _link(self, launcher: str, programs: Sequence[Program]) -> bytes:
        variants = [
            (program._to_compile(variant), program.build_settings)
            for program in programs
            for variant in program._library_variants
        ]
        with self._phase("link"):
            return _core.build_library(launcher, variants, self.cache)

    def executable(self, outputs: Sequence[int]) -> _core.Executable | MetalExecutable:
        """Build and load the function, for calls that leave out the parameters in `outputs`."""
        signature = _core.make_signature(self.ir, self.lowered().generated, list(outputs), self.build_settings)
        if (self._uses_host_callback() or "_launchers" in vars(self)) and self._has_own_launcher():
            return _core.load_library(self.library).executable(self.ir, list(outputs))
        native = _core.Executable(signature, self._runner(0), self._runner)
        if self.has_launcher or self.settings.simulate:
            return native
        return MetalExecutable(native, lambda variant: (self.source(variant), self.lowered(variant).generated.kernels))

    def __call__(self, *args: Any) -> None:
        """Run the function on a value for every parameter."""
        self._with_no_outputs.call(args, None, True)

    def is_stored(self) -> bool:
        """Whether the cache has what the compiler made of the usual code."""
        if self.cache is None:
            return False
        key = _core.build_key(self._to_compile(0), self.build_settings)
        has_no_binary = not self.has_launcher and not self.settings.simulate
        return has_no_binary or (key is not None and bool(self.cache.load(key)))

    def build_identity(self, afresh: bool) -> tuple[Any, ...] | None:
        """Equal for as long as building again would give the same; `None` if that cannot be told.

        With `afresh`, the callbacks are asked again.
        """
        plain = self.lowered().generated
        source = self.edited(plain.source) if afresh else self.source()
        launcher = None
        if self._uses_host_callback():
            launcher = self._edited_launcher(self._launchers[0]) if afresh else self.host_source()
        settings = self.settings.for_build()
        key = _core.build_key(plain.edited(source, self.native_target), settings)
        return None if key is None else (key, _core.compiler_fingerprint(settings), launcher)

    @cached_property
    def _with_no_outputs(self) -> _core.Executable | MetalExecutable:
        return self.executable([])

    @cached_property
    def _library_variants(self) -> list[int]:
        return (
            [0]
            if self._has_own_source()
            else [*dict.fromkeys(case for case in self._serving_variants if case is not None)]
        )

    @cached_property
    def _launchers(self) -> tuple[str, str]:
        """Before and after the callback."""
        plain = self.launcher_of(self._hosts)
        return plain, self._edited_launcher(plain)

    def _edited_launcher(self, plain: str) -> str:
        return apply_callback(self.settings.callbacks.get("c"), plain, self.settings.target)

    def _uses_host_callback(self) -> bool:
        return "c" in self.settings.callbacks and not self.settings.simulate and self.has_launcher

    def _has_own_launcher(self) -> bool:
        return not self.settings.simulate and len(set(self._launchers)) > 1

    def _has_own_source(self) -> bool:
        return self._given_source not in (None, self.lowered().generated.source)

    def edited(self, plain: str) -> str:
        """Generated source after its callback."""
        if self._given_source is not None and plain == self.lowered().generated.source:
            return self._given_source
        if self._has_own_source():
            raise ArgumentError(
                f"the source given for {self.func.name} serves only separate tensors, aligned to 16 bytes"
            )
        target = self.settings.target
        callback = self.settings.callbacks.get(target.kind.name) if "gpu" in target.keys else None
        return apply_callback(callback, plain, target)

    def _to_compile(self, variant: int) -> _core.Generated:
        return self.lowered(variant).generated.edited(self.source(variant), self.native_target)

    def _runner(self, variant: int) -> _core.Runner:
        if variant & _ANY_OVERLAP and self._has_own_source():
            variant &= ~_core.declared_overlap(self.ir)
        if variant != 0:
            compile_if_instrumented(self, variant)
        return _core.load(self._to_compile(variant), self.binary(variant), self.build_settings)

    def _build(self, generated: _core.Generated) -> _core.Binary:
        name, started = self.func.name, []
        announces = env.is_print_on_compilation_enabled() and not self.settings.quiet

        def announce() -> None:
            started.append(time.perf_counter())
            if announces:
                logger.info("Compiling the kernel `%s` for %s", name, self.settings.target)

        with self._phase("build"):
            if self.cache is None:
                announce()
                binary = _core.build(generated, self.build_settings)
            else:
                binary = _core.build_cached(generated, self.build_settings, self.cache, announce)
        if started and announces:
            logger.info("Compiled the kernel `%s` in %.2f s", name, time.perf_counter() - started[0])
        self._show(generated, binary)
        return binary

    def _show(self, generated: _core.Generated, binary: _core.Binary) -> None:
        configs = self.settings.pass_configs
        if binary.log and (self.settings.verbose or configs.get(PassConfigKey.TL_ENABLE_PTXAS_VERBOSE_OUTPUT.value)):
            logger.info("%s", binary.log.rstrip())
        folder = configs.get(PassConfigKey.CUDA_KERNELS_OUTPUT_DIR.value)
        if folder and binary.ptx:
            os.makedirs(folder, exist_ok=True)
            for suffix, content in ((".cu", generated.source.encode()), (".cubin", binary.image)):
                with open(os.path.join(folder, generated.kernels[0] + suffix), "wb") as file:
                    file.write(content)

    @contextlib.contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self.settings.verbose or is_truthy(env.TILELANG_JIT_DIAGNOSTICS):
            logger.info("`%s`: %s took %.1f ms", self.func.name, name, (time.perf_counter() - start) * 1e3)
