"""Configurations, and the functions that they give."""

from __future__ import annotations

import copy
import hashlib
import inspect
import itertools
import json
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tilelang import _core
from tilelang.autotuner.bench import Code, Package
from tilelang.autotuner.inputs import InputSet
from tilelang.autotuner.trial import Trial, plain
from tilelang.engine.param import KernelParam, extract_params
from tilelang.engine.program import Program
from tilelang.errors import Error
from tilelang.jit.adapter.base import legalize_outputs
from tilelang.language import PrimFunc

Config = dict[str, Any]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()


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
    identity: str = ""  # equal for candidates whose functions and options are equal
    twin: Candidate | None = None  # one with the same code, whose results serve for this one too
    failure: str | None = None
    times: list[float] = field(default_factory=list)  # of the last round that it took part in
    round: int = 0  # that round, from 1
    checked: bool = False
    inputs: InputSet | None = None
    _variants: dict[int, Code] = field(default_factory=dict)

    def trace(self, make: Callable[..., Any], to_program: Callable[[PrimFunc, Any], Program], out_idx: Any) -> None:
        func = make(**{key: value for key, value in self.config.items() if key != "pass_configs"})
        func = getattr(func, "prim_func", func)  # a jitted function gives a kernel
        if not isinstance(func, PrimFunc):
            raise TypeError(f"the function to tune must return a PrimFunc, not {type(func).__name__}")
        program = to_program(func, self.config.get("pass_configs"))
        self.outputs = legalize_outputs(func.outputs or out_idx, len(func.params))
        self.identity = digest(
            [func.script(), self.outputs, program.settings.pass_configs, program.settings.compile_flags]
        )
        self.program = program

    def params(self, outputs: bool = False) -> list[KernelParam]:
        assert self.program is not None
        params = extract_params(self.program.func)
        return [param for index, param in enumerate(params) if (index in self.outputs) == outputs]

    def written_params(self) -> list[KernelParam]:
        """The outputs, and the inputs that the kernel writes."""
        assert self.program is not None
        params, written = extract_params(self.program.func), _core.written_parameters(self.program.ir)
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
        assert self.program is not None
        settings, generated = self.program.settings, self.program.lowered().generated
        return digest(
            [
                self.program.source(),
                generated.host.script(),
                self.outputs,
                settings.flags(),
                settings.options().fast_math,
            ]
        )

    def package(self, variant: int = 0) -> Package:
        program = self.program
        assert program is not None
        if variant not in self._variants:
            generated, binary = program.lowered(variant).generated, program.binary(variant)
            self._variants[variant] = Code(
                generated.host.script(spans=True), generated.kernels, binary.image, binary.ptx
            )
        arch, simulate = program.native_target.arch, program.settings.simulate
        return Package(program.ir.script(), self.outputs, arch, simulate, dict(self._variants))

    @property
    def latency(self) -> float:
        return statistics.fmean(self.times)

    @property
    def original(self) -> Candidate:
        return self.twin.original if self.twin else self

    def forget_results(self) -> None:
        self.failure, self.times, self.round, self.checked = None, [], 0, False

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
        latency = result.latency if result.times and not result.failure else None
        return Trial(self.config, latency, len(result.times), result.checked, result.failure)
