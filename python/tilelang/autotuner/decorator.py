"""The `autotune` decorator."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from tilelang import cache
from tilelang.autotuner.auto_tuner import AutoTuner, save_report
from tilelang.autotuner.buckets import Axes, Buckets, Choice, KeyOption, keys_of
from tilelang.autotuner.budget import Budget
from tilelang.autotuner.candidates import Config, arguments_of, check_keys, expand_configs
from tilelang.autotuner.param import AutotuneResult, CompileArgs, ProfileArgs
from tilelang.autotuner.problem import described
from tilelang.env import env
from tilelang.jit import JITImpl, JITKernel
from tilelang.jit.decorator import COMPILE_OPTIONS
from tilelang.jit.dispatch import Dispatcher
from tilelang.jit.dynamo import is_tracing
from tilelang.jit.function import Key
from tilelang.language import PrimFunc
from tilelang.language.source import closure_values
from tilelang.log import logger
from tilelang.utils.tensor import TensorSupplyType

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class _Winner(NamedTuple):
    """The result of a search, and the `Choice.unspecialized` that it was made with."""

    kernel: JITKernel
    config: dict[str, Any]  # a copy, since programs change the kernel's; empty if nothing was tuned
    unspecialized: Hashable
    result: AutotuneResult | None


def _definition(func: PrimFunc) -> tuple[Any, ...]:
    return func.script(), func.pass_configs, func.compile_flags


@dataclass(eq=False)
class AutoTuneImpl(Dispatcher, Generic[_Parameters, _Result]):
    """A function under `@autotune`. A call tunes if its arguments are new, then acts like the `jit` below."""

    jit_impl: JITImpl
    warmup: int = 25
    rep: int = 100
    timeout: float = 100
    configs: Any = None
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None
    cache_input_tensors: bool = False
    do_not_specialize: Sequence[str] | None = None
    early_stop: bool = False
    early_stop_factor: float = 2.0
    key: KeyOption = None
    report: str | Path | None = None
    run_options: dict[str, Any] = field(default_factory=dict)  # more keywords for `AutoTuner.run`

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.jit_impl, updated=())
        super().__init__(self.jit_impl.func, "auto")
        # For each search's arguments, its winners, the latest first: a search is repeated if the function changes.
        self._tuner_cache: dict[Hashable, list[_Winner]] = {}
        if isinstance(self.do_not_specialize, str):
            self.do_not_specialize = [self.do_not_specialize]
        if isinstance(self.configs, Iterator):
            self.configs = list(self.configs)
        self._buckets = Buckets(self.signature, self.key, self.do_not_specialize or ())
        self._axes: dict[Hashable, Axes] = {}  # by the compile-time arguments

    @property
    def results(self) -> list[AutotuneResult]:
        """The result of each search that calls have made or recalled."""
        return [each.result for winners in self._tuner_cache.values() for each in winners if each.result]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Programs also keep plain tuned functions in classes."""
        return super().__get__(instance, owner) if [*self.signature.parameters][:1] == ["self"] else self

    def get_tunner(self) -> AutoTuner:
        """An `AutoTuner` with this wrapper's settings."""
        return self._tuner(self.jit_impl, self.configs)

    def __call__(self, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if kwargs.pop("__return_kernel", False):  # another spelling of `compile`
            return self.compile(*args, **kwargs)  # type: ignore[return-value]
        if not is_tracing() and not self._tuner_cache:  # programs clear it to search again
            self._kernel_cache.clear()
        return super().__call__(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The best kernel for these arguments, without launching it."""
        return self._select(args, kwargs)[1]

    def _select(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Key, JITKernel, list[Any]]:
        configs: list[Config] = []

        def expanded() -> list[Config]:
            if not configs:  # describing a tensor would fix its symbolic sizes in a graph of torch's
                call = (described(args), described(kwargs)) if callable(self.configs) else ()
                configs.extend(expand_configs(self.configs, *call))
            return configs

        choice = self._choose(args, kwargs, expanded)
        winners = self._tuner_cache.get(choice.search, [])
        for winner in winners:
            key, passed = self._parse(choice.search, winner, args, kwargs)
            if kernel := self._kernel_cache.get(key):
                return key, kernel, passed
        kernel = self._without_search(winners[0], choice.unspecialized, args, kwargs) if winners else None
        if kernel is None:
            result = self._tune(args, kwargs, expanded(), choice)
            kernel = result.kernel if result else self.jit_impl.compile(*args, **kwargs)
            latest = _Winner(kernel, dict(result and result.config or {}), choice.unspecialized, result)
            others = [winner for winner in winners if repr(winner.config) != repr(latest.config)]
            winners = self._tuner_cache[choice.search] = [latest, *others]
            if result and self.report is not None:
                save_report(self.results, self.report)
        key, passed = self._parse(choice.search, winners[0], args, kwargs)
        self._kernel_cache.pop(key, None)  # of a search that the program has removed from `_tuner_cache`
        return key, self._remember(key, kernel), passed

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any], configs: Callable[[], list[Config]]) -> Choice:
        """The style of the function, and the axes of an eager one, are learnt from the first configuration that traces.

        If none does, the search that follows says why.
        """
        given = dict(zip(self._positional_names(len(args)), args, strict=True)) | kwargs

        def learn(ask: Callable[[Any, Any], Any]) -> Any:
            for config in [{}] if self._supplied(given, configs()) else configs():
                with contextlib.suppress(Exception):
                    return ask(*self._configured(args, kwargs, arguments_of(config)))
            return None

        if self.mode == "auto":
            self.mode = learn(lambda args, kwargs: self.jit_impl.initialize_jit_mode(*args, **kwargs)) or "auto"
        runtime = self.runtime_parameters()
        if self.mode != "eager":
            return self._buckets.choose(given, runtime, Axes())
        static = keys_of({name: value for name, value in given.items() if name not in runtime or value is None})
        if static not in self._axes and (axes := learn(functools.partial(Axes.traced, self.jit_impl))):
            self._axes[static] = axes
        return self._buckets.choose(given, runtime, self._axes.get(static) or Axes())

    def _note_form(self, args: tuple[Any, ...], kwargs: dict[str, Any], key: Key, passed: int) -> None:
        """The quick way sees neither scalars nor the contents of tensors, which a key that is given them may read."""
        if not set(self._buckets.key_names) & set(self.runtime_parameters()):
            super()._note_form(args, kwargs, key, passed)

    def _without_search(
        self, winner: _Winner, unspecialized: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> JITKernel | None:
        """The kernel for a call like the winner's; `None` if the function has changed, which calls for a new search."""
        if winner.result is None:
            return self.jit_impl.compile(*args, **kwargs)
        func = self._traced(args, kwargs, **arguments_of(winner.config))
        if _definition(func) == _definition(winner.kernel.prim_func):
            return winner.kernel
        if unspecialized == winner.unspecialized:
            return None
        options = CompileArgs(**self.jit_impl.compile_options()).for_config(winner.config).options()
        options |= {"target": winner.kernel.target, "execution_backend": winner.kernel.execution_backend}
        kernel = JITKernel(func, **options, _cache=cache.disk_cache() if env.is_cache_enabled() else None)
        kernel.config = dict(winner.config)
        self.jit_impl.write_debug_files(kernel)
        return kernel

    def _check_complete(self, kernel: JITKernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super()._check_complete(kernel, *self._configured(args, kwargs, arguments_of(kernel.config)))

    def _configured(self, args: tuple[Any, ...], kwargs: dict[str, Any], config: dict[str, Any]) -> tuple[Any, Any]:
        """The arguments of a call, with a configuration's values added, or put in place of those that it gives."""
        rest = dict(config)
        names = self._positional_names(len(args))
        return [rest.pop(name, value) for name, value in zip(names, args, strict=True)], kwargs | rest

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any], /, **config: Any) -> PrimFunc:
        args, kwargs = self._configured(args, kwargs, config)
        return self.jit_impl.get_tir(*args, **kwargs)

    def _parse(
        self, search: Hashable, winner: _Winner, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Key, list[Any]]:
        args, kwargs = self._configured(args, kwargs, arguments_of(winner.config))
        key, passed = self.func.parse_args(*args, **kwargs)
        return key._replace(tuning=(search, repr(winner.config.get("pass_configs")))), list(passed.values())

    def _positional_names(self, count: int) -> list[str]:
        names = [name for name, each in self.signature.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        return [*names, *map(str, range(count))][:count]

    def _supplied(self, given: Iterable[str], configs: list[Config]) -> list[str]:
        """The tuned arguments that a call gives itself."""
        return [name for name in given if name in configs[0] and name not in (self.do_not_specialize or ())]

    def _tuner(self, fn: Callable[..., Any], configs: Any) -> AutoTuner:
        profile = {each.name: getattr(self, each.name) for each in fields(ProfileArgs) if hasattr(self, each.name)}
        return AutoTuner(fn, configs).set_profile_args(**profile).set_compile_args(**self.jit_impl.compile_options())

    def _check_keys(self, configs: list[dict[str, Any]]) -> None:
        """Programs catch TileLang's refusal of a closure by its words, and never learn of their wrong keys."""
        try:
            check_keys(configs, self.signature.parameters)
        except ValueError as error:
            function = self.func.orig_func
            held = closure_values(function) if isinstance(function, FunctionType) else {}
            if odd := [name for name, value in held.items() if not isinstance(value, int | float | str | None)]:
                note = f"TileLang refuses this search too, since the closure variable {odd[0]} is not serializable"
                raise ValueError(f"{error}\nnote: {note}") from None
            raise

    def _tune(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], configs: list[Config], choice: Choice
    ) -> AutotuneResult | None:
        if supplied := self._supplied((*self._positional_names(len(args)), *kwargs), configs):
            logger.warning("The call gives %s, so nothing is tuned", ", ".join(supplied))
            return None
        self._check_keys(configs)
        tuner = self._tuner(functools.partial(self._traced, args, kwargs), configs)
        tuner._serve(self.func.orig_func, choice.call(), self.signature.parameters)
        result = tuner.run(early_stop=self.early_stop, early_stop_factor=self.early_stop_factor, **self.run_options)
        self.jit_impl.write_debug_files(result.kernel)
        return result


def autotune(
    func: Any = None,
    *,
    configs: Any,
    warmup: int = 25,
    rep: int = 100,
    timeout: float = 100,
    supply_type: TensorSupplyType = TensorSupplyType.Auto,
    ref_prog: Callable[..., Any] | None = None,
    supply_prog: Callable[..., Any] | None = None,
    rtol: float = 1e-2,
    atol: float = 1e-2,
    max_mismatched_ratio: float = 0.01,
    skip_check: bool = False,
    manual_check_prog: Callable[..., Any] | None = None,
    cache_input_tensors: bool = False,
    do_not_specialize: Sequence[str] | None = None,
    early_stop: bool = False,
    early_stop_factor: float = 2.0,
    benchmark_devices: Sequence[int] | None = None,
    ray_workers: int | None = None,
    report: str | Path | None = None,
    key: KeyOption = None,
    time_budget: float | None = None,
    search: bool | None = None,
    **compile_options: Any,
) -> Callable[[Callable[_Parameters, _Result]], AutoTuneImpl[_Parameters, _Result]]:
    """A decorator, placed above `@tilelang.jit`, that searches `configs` for the function's remaining arguments.

    Args:
        configs: an iterable of dicts, a dict of lists (their product), or a function of the call's
            arguments giving either.
        ref_prog: takes the kernel's inputs and returns the right outputs. A candidate that disagrees cannot win.
        supply_prog: takes the inputs' `KernelParam`s and returns values for them.
        do_not_specialize: parameters whose change keeps the configuration, with no new search. If one is a key of the
            configurations, they override the value that the call gives.
        key: says which calls share a search, in place of rounding each dynamic size up to a power of two. It is a
            function whose parameters name sizes or arguments, or a list of such names. What it names counts only
            through its result.
        report: write an HTML page there, with every search of this function.
        compile_options: those of `tilelang.jit`, which they override.

    The others are described at `ProfileArgs` and `AutoTuner.run`. A call that gives any other key of the first
    configuration is compiled as it stands.
    """
    given = locals()
    if func is not None:
        raise ValueError("use @autotune(configs=...) as a decorator above @tilelang.jit, not on a function directly")
    if unknown := compile_options.keys() - {*COMPILE_OPTIONS, "debug_root_path"}:
        raise TypeError(f"autotune() got an unexpected keyword argument {unknown.pop()!r}")
    settings = {each.name: given[each.name] for each in fields(AutoTuneImpl) if each.name in given}
    run_options: dict[str, Any] = {"benchmark_devices": benchmark_devices, "ray_workers": ray_workers}
    run_options |= {"time_budget": time_budget, "search": search}
    Budget(time_budget)  # refuses a wrong one now

    def decorate(jit_impl: Callable[_Parameters, _Result]) -> AutoTuneImpl[_Parameters, _Result]:
        if not isinstance(jit_impl, JITImpl):
            raise AssertionError("@autotune goes above @tilelang.jit")
        if compile_options:
            jit_impl = copy.copy(jit_impl)
            Dispatcher.__init__(jit_impl, jit_impl.func, jit_impl.mode)  # with no kernels yet
            vars(jit_impl).update(compile_options)
        return AutoTuneImpl(jit_impl, **settings, run_options=run_options)

    return decorate
