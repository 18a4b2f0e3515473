"""Configurations, and the functions that they give."""

from __future__ import annotations

import copy
import inspect
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tilelang import _core
from tilelang.autotuner.bench import Code, Package
from tilelang.autotuner.inputs import InputSet
from tilelang.autotuner.trial import Timing, Trial, config_text, digest
from tilelang.engine.param import KernelParam, extract_params
from tilelang.engine.program import Program
from tilelang.errors import CompileError, Error, ToolchainError
from tilelang.jit import JITKernel

Config = dict[str, Any]


def cause(error: BaseException) -> str:
    """One line on a failure. The log has the rest."""
    text = error.message if isinstance(error, CompileError) else str(error)
    lines = text.strip().splitlines() or [type(error).__name__]
    return (
        next((line for line in lines if "error" in line), lines[0]) if isinstance(error, ToolchainError) else lines[0]
    )


def arguments_of(config: Mapping[str, Any] | None) -> Config:
    """The function's arguments in a configuration."""
    return {key: value for key, value in (config or {}).items() if key != "pass_configs"}


def _call_generator(generate: Callable[..., Any], args: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...]) -> Any:
    """With the arguments of the user's call; or in the older form, with the positional ones and the keyword pairs."""
    signature = inspect.signature(generate)
    named = [p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    forms = [(args, dict(keywords)), ((args, keywords), {}), ((), {})]
    for positional, by_name in forms[1:] if named == ["args", "kwargs"] else forms:
        try:
            signature.bind(*positional, **by_name)
        except TypeError:
            continue
        return generate(*positional, **by_name)
    return generate(*args, **dict(keywords))  # for Python's own message


def expand_configs(
    configs: Any, args: tuple[Any, ...] = (), keywords: tuple[tuple[str, Any], ...] = ()
) -> list[Config]:
    """A list of dicts, from an iterable of them, a dict of lists (their product), or a function giving either."""
    if callable(configs):
        configs = _call_generator(configs, args, keywords)
    if isinstance(configs, Mapping):
        choices = [values if isinstance(values, list | range) else [values] for values in configs.values()]
        configs = [dict(zip(configs, chosen, strict=True)) for chosen in itertools.product(*choices)]
    found = list(configs) if isinstance(configs, Iterable) else [configs]
    if not found:
        raise ValueError("there are no configurations to tune: configs is empty")
    for config in found:
        if not isinstance(config, Mapping):
            raise ValueError(f"a configuration is a dict keyed by parameter names, not {config!r}")
    return list(map(dict, found))


def check_keys(configs: Iterable[Config], parameters: Mapping[str, inspect.Parameter]) -> None:
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    if unknown := {key for config in configs for key in config} - {*parameters, "pass_configs"}:
        raise ValueError(f"Unused keys in config: {sorted(unknown)}; the function takes {', '.join(parameters)}")


@dataclass(eq=False)
class Candidate:
    """One configuration on its way through a search."""

    config: Config
    program: Program | None = None
    outputs: list[int] = field(default_factory=list)
    kernel: JITKernel | None = None  # if the user's `jit_compile` made it
    # Equal for candidates whose functions and options are equal; "" if it does not trace, and `None` until it is tried.
    identity: str | None = None
    twin: Candidate | None = None  # one with the same code, whose results serve for this one too
    failure: str | None = None
    timing: Timing | None = None  # of the last round that it took part in
    checked: bool = False
    registers: int | None = None
    shared_bytes: int | None = None
    inputs: InputSet | None = None
    _variants: dict[int, Code] = field(default_factory=dict)

    @property
    def traced(self) -> Program:
        assert self.program is not None
        return self.program

    def params(self, outputs: bool = False) -> list[KernelParam]:
        params = extract_params(self.traced.func)
        return [param for index, param in enumerate(params) if (index in self.outputs) == outputs]

    def named_inputs(self) -> dict[str, KernelParam]:
        func = self.traced.func
        names = [func.buffer_map.get(each, each).name for at, each in enumerate(func.params) if at not in self.outputs]
        unique = [name if names.count(name) == 1 else f"{name}_{at}" for at, name in enumerate(names)]
        return dict(zip(unique, self.params(), strict=True))

    def written_params(self) -> list[KernelParam]:
        """The outputs, and the inputs that the kernel writes."""
        params, written = extract_params(self.traced.func), _core.written_parameters(self.traced.ir)
        return [param for index, param in enumerate(params) if written[index] or index in self.outputs]

    def read_only_inputs(self) -> set[int]:
        """The positions, among the inputs, of those that the kernel uses and does not write."""
        if self.program is None:
            return set()
        written, needed = _core.written_parameters(self.program.ir), self.program.ir.needed_params()
        inputs = [index for index in range(len(written)) if index not in self.outputs]
        return {position for position, index in enumerate(inputs) if index in needed and not written[index]}

    def follows_addresses(self) -> bool:
        """Whether the kernel reaches memory through addresses that it reads from its inputs."""
        try:
            return self.program is not None and "follows_pointers" in self.program.lowered().generated.host.script()
        except Error:
            return False

    def code_identity(self) -> str:
        """Lowers the function. Equal for candidates that would run the very same code."""
        settings, generated = self.traced.settings, self.traced.lowered().generated
        return digest(
            [
                self.traced.source(),
                generated.host.script(),
                self.outputs,
                settings.flags(),
                settings.options().fast_math,
            ]
        )

    def package(self, variant: int = 0) -> Package:
        program = self.traced
        if variant not in self._variants:
            generated, binary = program.lowered(variant).generated, program.binary(variant)
            self._variants[variant] = Code(
                generated.host.script(spans=True), generated.kernels, binary.image, binary.ptx
            )
        arch, simulate = program.native_target.arch, program.settings.simulate
        return Package(program.ir.script(), self.outputs, arch, simulate, dict(self._variants))

    def note_resources(self) -> None:
        """Compiles the function."""
        program = self.traced
        if "gpu" in program.settings.target.keys:
            binary = None if program.settings.simulate else program.binary()
            kernels = _core.resources_of(program.lowered().generated.host, program.native_target, binary)
            self.registers = max((each.registers for each in kernels), default=0) or None
            self.shared_bytes = max((each.shared_bytes for each in kernels), default=0)

    @property
    def latency(self) -> float:
        assert self.timing is not None
        return self.timing.mean

    @property
    def original(self) -> Candidate:
        return self.twin.original if self.twin else self

    @property
    def is_settled(self) -> bool:
        """Whether it has been timed, or has failed."""
        return bool(self.original.timing or self.original.failure)

    def forget_results(self) -> None:
        self.timing, self.checked = None, False
        if self.identity != "":
            self.failure = None

    def record(self, index: int) -> dict[str, Any]:
        """What `on_trial` is given for this candidate, whose place among the configurations is `index`."""
        trial, failure = self.trial(), self.original.failure or ""
        status = "ok" if trial.latency is not None else "benchmark_error" if failure else "not_run"
        if failure.startswith(("does not trace", "does not compile", "timed out")):
            status = "timeout" if failure.startswith("timed out") else "compile_error"
        return {
            "status": status,
            "index": index,
            "config": copy.deepcopy(self.config),
            "latency_ms": trial.latency,
            "validation": "passed" if trial.checked else "failed" if failure.startswith("wrong") else "not_run",
            "error": trial.failure,
        }

    def trial(self) -> Trial:
        result = self.original
        mean, _, noise, calls, _ = result.timing if result.timing and not result.failure else (None, 0, None, 0, 0)
        figures = result.registers, result.shared_bytes
        return Trial(self.config, mean, calls, result.checked, result.failure, noise, *figures)


class Space:
    """The candidates of a search. Each is traced only when it is needed, since tracing a thousand takes seconds.

    `make(candidate)` sets its program and its outputs.
    """

    def __init__(self, configs: Iterable[Config], make: Callable[[Candidate], None], log: logging.Logger) -> None:
        self.candidates = list(map(Candidate, configs))
        self.configs_hash = digest([each.config for each in self.candidates])
        self.kept_inputs: set[int] = set()  # some candidate only reads these, so they are no workspace
        self.by_code: dict[str, Candidate] = {}  # the first that was compiled to each code
        self._make = make
        self._log = log
        self._by_config = {digest(each.config): each for each in reversed(self.candidates)}

    def trace(self, candidate: Candidate) -> bool:
        """Whether the candidate has a program."""
        if candidate.identity is None:
            try:
                self._make(candidate)
            except Exception as error:
                candidate.identity, candidate.failure = "", f"does not trace: {type(error).__name__}: {cause(error)}"
                self._log.debug("%s does not trace", config_text(candidate.config), exc_info=True)
            else:
                func, settings = candidate.traced.func, candidate.traced.settings
                options = settings.pass_configs, settings.compile_flags
                candidate.identity = digest([func.script(), candidate.outputs, *options])
                self.kept_inputs = self.kept_inputs | candidate.read_only_inputs()
        return bool(candidate.identity)

    def first(self) -> Candidate | None:
        """The first that traces."""
        return next(filter(self.trace, self.candidates), None)

    def find(self, config: Config) -> Candidate | None:
        """The candidate for a configuration, which may be in the form that files hold."""
        return self._by_config.get(digest(config))
