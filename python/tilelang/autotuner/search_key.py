"""Describes a search, so that its stored result can be found again. A change of what counts here loses every one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang import installation
from tilelang.autotuner.candidates import Candidate, Space
from tilelang.autotuner.inputs import Inputs, describe_inputs
from tilelang.autotuner.param import CompileArgs, ProfileArgs
from tilelang.autotuner.problem import Call, Problem, arguments_text, definition_of, name_of, shapes_of, source_of
from tilelang.autotuner.trial import digest, plain
from tilelang.backend.target import Target, native_target
from tilelang.engine.callback import registered_callbacks

# What the first release called itself, depending on how it was built.
_FORMAT_1_VERSIONS = ("0.1.dev231+gba8c9ed4b", "0.1.dev231+gba8c9ed", "0.1.dev0", "0.1.0")


def settings_of(space: Space, options: CompileArgs, profile: ProfileArgs, target: Target) -> str:
    """A hash of the configurations, and of the options for compiling, checking and timing them."""
    pass_configs = options.for_config({}).pass_configs
    compiling = native_target(target).arch, options.out_idx, pass_configs, options.compile_flags
    callbacks = {kind: source_of(callback) for kind, callback in registered_callbacks().items()}
    timing = (
        *(profile.warmup, profile.rep, profile.timeout, profile.supply_type),
        *(profile.rtol, profile.atol, profile.max_mismatched_ratio),
        *(profile.skip_check, profile.cache_input_tensors, profile.backend),
    )
    functions = profile.ref_prog, profile.supply_prog, profile.manual_check_prog
    return digest([space.configs_hash, compiling, callbacks, timing, list(map(source_of, functions))])


def problem_of(
    function: Callable[..., Any], call: Call, first: Candidate, inputs: Inputs, target: str, settings: str
) -> Problem:
    """Buckets choose a search only if it runs on the call's tensors; on other inputs, all would give one result."""
    bucket: dict[str, Any] = {}
    if call.key:
        bucket = {"key": plain(call.key[0])}
    elif inputs.captured is not None:
        bucket = {"inputs": digest(describe_inputs(inputs.captured))}
    elif call.buckets and inputs.given is not None:
        bucket = {"sizes": dict(call.buckets)}
    return Problem(
        function=name_of(function),
        target=target,
        version=installation.version(),
        settings=settings,
        definition=definition_of(function),
        arguments=arguments_text(function, call.arguments),
        unspecialized=arguments_text(function, call.unspecialized),
        bucket=bucket,
        signature=shapes_of(first.named_inputs()),
        inputs=shapes_of(first.named_inputs(), call.inputs or inputs.given),
    )


def format_1_keys(
    space: Space, options: CompileArgs, profile: ProfileArgs, target: Target, device: str, inputs: Inputs
) -> set[str]:
    """The hashes under which a file of format 1 would hold this search, if its IR was the same as today."""
    settings = {name: source_of(value) if name.endswith("_prog") else value for name, value in vars(profile).items()}
    callbacks = {kind: source_of(callback) for kind, callback in registered_callbacks().items()}
    code = [[each.config, each.identity if space.trace(each) else ""] for each in space.candidates]
    given = inputs.captured and describe_inputs(inputs.captured)
    rest = device, str(target), device == "simulator", options.out_idx, settings, callbacks, code, given
    return {digest([version, *rest]) for version in (installation.version(), *_FORMAT_1_VERSIONS)}
