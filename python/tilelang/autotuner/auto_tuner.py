"""Sets a search up, and remembers its result."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilelang import cache
from tilelang.autotuner.bench import device_kind
from tilelang.autotuner.budget import Budget
from tilelang.autotuner.candidates import Candidate, Space, arguments_of, check_keys, expand_configs
from tilelang.autotuner.capture import get_autotune_inputs
from tilelang.autotuner.inputs import Inputs, InputSet, can_be_made_up
from tilelang.autotuner.param import AutotuneResult, CompileArgs, ProfileArgs, save_page
from tilelang.autotuner.problem import Call
from tilelang.autotuner.recall import Shelf
from tilelang.autotuner.report import reference_wins
from tilelang.autotuner.search import Search
from tilelang.autotuner.search_key import format_1_keys, problem_of, settings_of
from tilelang.autotuner.session import Outcome, Session, all_failed
from tilelang.autotuner.trial import digest
from tilelang.autotuner.workers import choose_workers
from tilelang.backend.target import Target, TargetLike, resolve_backend
from tilelang.engine.param import legalize_outputs
from tilelang.engine.program import Program, Settings
from tilelang.env import env, is_truthy
from tilelang.jit import JITImpl, JITKernel
from tilelang.jit.compiling import usable_cores
from tilelang.language import PrimFunc
from tilelang.log import logger as package_logger
from tilelang.profiler.bench import check_backend
from tilelang.utils import device
from tilelang.utils.tensor import TensorSupplyType

_SECOND_ROUND_MARGIN = 1.3
_COMPILE_SECONDS = 600  # some sources keep a device compiler busy for ever
_TABLE_ROWS = 10

logger = logging.getLogger("tilelang.autotuner.tuner")


class _ToPackageLogger(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if package_logger.isEnabledFor(record.levelno):
            package_logger.handle(record)


@functools.cache
def _open_log() -> None:
    """Everything goes to autotuner.log; only what the package's level allows, to the terminal."""
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    logger.addHandler(_ToPackageLogger())
    with contextlib.suppress(OSError):
        handler = logging.FileHandler("autotuner.log", "w", "utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)


def get_available_cpu_count() -> int:
    """The cores that this process may use."""
    return usable_cores()


def _compile_threads() -> int:
    count = env.get_number("TILELANG_AUTO_TUNING_CPU_COUNTS", int)
    if count <= 0:
        count = round(get_available_cpu_count() * env.get_number("TILELANG_AUTO_TUNING_CPU_UTILITIES", float))
    cap = env.get_number("TILELANG_AUTO_TUNING_MAX_CPU_COUNT", int)
    return max(min(count, cap) if cap > 0 else count, 1)


def _default_of(value: Any) -> Any:
    return value.default if isinstance(value, inspect.Parameter) else value


def save_report(results: Sequence[AutotuneResult], path: str | Path) -> None:
    try:
        save_page(results, path)
    except OSError as error:  # not worth the result of a search
        logger.error("Could not write the report: %s", error)


def _report_trials(on_trial: Callable[[dict[str, Any]], Any] | None, candidates: Sequence[Candidate]) -> None:
    """A candidate's outcome is final only after the last round. An observer that fails does not cost the search."""
    try:
        for index, candidate in enumerate(candidates) if on_trial else ():
            on_trial(candidate.record(index))  # type: ignore[misc]
    except Exception as error:
        logger.warning("on_trial raised %r, and is not called again", error)


class _CacheDir:
    """Read from the settings each time, on the class as on an instance."""

    def __get__(self, instance: Any, owner: Any = None) -> Path:
        return (
            Path(env.TILELANG_AUTO_TUNING_DIR).expanduser() if env.TILELANG_AUTO_TUNING_DIR else cache.tuning_folder()
        )


class _FilledByRun:
    """An attribute that is `None` until `run` gives it a value. A value that the user assigns hides that one."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return getattr(instance, "_filled", {}).get(self._name)


class AutoTuner:
    """Finds the config for which `fn(**config)`, a PrimFunc, runs fastest.

    `configs` is an iterable of dicts, a dict of lists (their product), or a function that gives either. The key
    "pass_configs" adds options for one candidate.

    Attributes:
        jit_compile: `jit_compile(**config)` gives that configuration's kernel.
        jit_input_tensors: the inputs on which the winner was timed or checked.
        ref_input_tensors: those on which the reference was timed.

    `run` fills these three in. If you assign one, `run` uses your value.
    """

    compile_args = CompileArgs()
    profile_args = ProfileArgs()
    cache_dir = _CacheDir()
    ref_latency_cache: float | None = None
    jit_input_tensors: Any = _FilledByRun()
    ref_input_tensors: Any = _FilledByRun()
    jit_compile: Any = _FilledByRun()

    def __init__(self, fn: Callable[..., Any], configs: Any) -> None:
        self.fn = fn
        self.configs = configs if callable(configs) or isinstance(configs, Mapping) else list(configs)
        self._call: tuple[tuple[Any, ...], tuple[tuple[str, Any], ...]] = ((), ())
        self._parameters: Mapping[str, inspect.Parameter] | None = None
        self._served = Call()
        self._function = fn  # as the user wrote it
        self._filled: dict[str, Any] = {}
        self._captured: list[Any] | None = None
        self._has_profile_args = False
        if isinstance(fn, JITImpl):
            self.compile_args = CompileArgs(**fn.compile_options())

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Any) -> AutoTuner:
        return cls(kernel, configs)

    def set_compile_args(
        self,
        out_idx: int | Sequence[int] | None = None,
        target: TargetLike | None = None,
        execution_backend: str | None = None,
        target_host: TargetLike | None = None,
        verbose: bool | None = None,
        pass_configs: Mapping[Any, Any] | None = None,
        compile_flags: str | Sequence[str] | None = None,
    ) -> AutoTuner:
        """Replace the options of `tilelang.compile`."""
        resolved, backend = resolve_backend(target, execution_backend)
        self.compile_args = CompileArgs(out_idx, backend, resolved, target_host, verbose, pass_configs, compile_flags)
        return self

    def set_profile_args(
        self,
        warmup: int = 25,
        rep: int = 100,
        timeout: float = 30,
        supply_type: TensorSupplyType = TensorSupplyType.Auto,
        ref_prog: Callable[..., Any] | None = None,
        supply_prog: Callable[..., Any] | None = None,
        rtol: float = 1e-2,
        atol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
        skip_check: bool = False,
        manual_check_prog: Callable[..., Any] | None = None,
        cache_input_tensors: bool = False,
        backend: str = "event",
    ) -> AutoTuner:
        """Replace the settings of `ProfileArgs`. An enclosing `set_autotune_inputs` gives the inputs."""
        given = {name: value for name, value in locals().items() if name != "self"}
        check_backend(backend)
        if manual_check_prog is not None and ref_prog is None and not skip_check:
            package_logger.warning("manual_check_prog is not called without a ref_prog, so no candidate is checked")
        self.profile_args = ProfileArgs(**given)
        self._captured = get_autotune_inputs()
        self._has_profile_args = True
        return self

    def set_kernel_parameters(self, k_parameters: Sequence[Any], f_parameters: Mapping[str, Any]) -> None:
        """Say which call this search serves. A function that gives `configs` is called with its arguments.

        Either give names and their values, as in `(("n",), {"n": 128})`; `fn` then gets those that it takes. Or give
        `(args, keyword_pairs)` and the `inspect.Parameter`s of the function that was called.
        """
        if all(isinstance(name, str) for name in k_parameters):
            names = [k_parameters] if isinstance(k_parameters, str) else k_parameters
            values = {name: f_parameters.get(name, inspect.Parameter.empty) for name in names}
            values = {name: _default_of(value) for name, value in values.items()}
            if missing := [name for name, value in values.items() if value is inspect.Parameter.empty]:
                raise ValueError(f"k_parameters names {missing[0]}, but f_parameters gives it no value")
            self._call, self._parameters, self._served = ((), tuple(values.items())), None, Call(values)
        elif len(k_parameters) == 2:
            args, keywords = tuple(k_parameters[0]), dict(k_parameters[1])
            self._call, self._parameters = (args, tuple(keywords.items())), f_parameters
            self._served = Call(dict(zip(f_parameters, args, strict=False)) | keywords)
        else:
            raise ValueError(f"k_parameters must be names, or the pair (args, keyword_pairs), not {k_parameters!r}")

    def generate_cache_key(
        self, parameters: Mapping[str, Any] | None = None, extra_parameters: Mapping[str, Any] | None = None
    ) -> str | None:
        """A hash of this search and of the two dicts, in which an `inspect.Parameter` counts by its default.

        It is `None` if the user's own reference or inputs take part.
        """
        profile = self.profile_args
        if profile.ref_prog or profile.supply_prog or profile.manual_check_prog or self._captured_inputs() is not None:
            return None
        target, backend = resolve_backend(self.compile_args.target, self.compile_args.execution_backend)
        space = self._space(target, backend)
        code = [space.trace(candidate) and candidate.identity for candidate in space.candidates]
        given = [
            {name: _default_of(value) for name, value in (each or {}).items()}
            for each in (parameters, extra_parameters)
        ]
        arguments = self._served.arguments, given
        settings = settings_of(space, self.compile_args, profile, target)
        return digest([settings, self._device_kind(target, backend), code, arguments])

    def __call__(self) -> AutotuneResult:
        return self.run()

    def run(
        self,
        warmup: int | None = None,
        rep: int | None = None,
        timeout: float | None = None,
        use_pipeline: bool = False,
        enable_grouped_compile: bool = False,
        group_compile_size: int = 2,
        benchmark_devices: Sequence[int] | None = None,
        benchmark_multi_gpu: bool = False,
        early_stop: bool = False,
        early_stop_factor: float = 2.0,
        on_trial: Callable[[dict[str, Any]], Any] | None = None,
        *,
        ray_workers: int | None = None,
        report: str | Path | None = None,
        time_budget: float | None = None,
        search: bool | None = None,
    ) -> AutotuneResult:
        """Search, or recall the result of the same search.

        Args:
            warmup, rep: calls before and during the timing of a finalist; by default those of `set_profile_args`.
            timeout: seconds for one round of one candidate; 0 means no limit.
            benchmark_devices, benchmark_multi_gpu: time on these local GPUs, or on all of them.
            early_stop_factor: with `early_stop`, no candidate slower than the best by more than this is timed again.
            on_trial: is given a dict for each configuration when a search ends; a recalled result gives none.
            ray_workers: time on this many actors of the current Ray cluster.
            report: write an HTML page there.
            time_budget: seconds for the whole search, which tries the most promising configurations; 0 means no limit.
            search: if false, take the nearest stored result, and raise `RuntimeError` if there is none.

        The defaults of the last two come from the environment.

        Compiling always overlaps timing, so the three arguments that would arrange for it change nothing.
        """
        budget = Budget(time_budget)
        if early_stop_factor < 1:
            raise ValueError(f"early_stop_factor must be at least 1, not {early_stop_factor}")
        if on_trial is not None and not callable(on_trial):
            raise TypeError(f"on_trial must be a function, not {type(on_trial).__name__}")
        given = {
            "warmup": warmup,
            "rep": rep,
            "timeout": timeout if timeout is not None or self._has_profile_args else 180,
        }
        profile = replace(self.profile_args, **{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
        profile = replace(profile, warmup=math.ceil(profile.warmup), rep=math.ceil(profile.rep))
        target, backend = resolve_backend(self.compile_args.target, self.compile_args.execution_backend)
        on_gpu = target.kind.name in device.GPU_KINDS and backend != "simulator"
        may_search = not is_truthy(env.TILELANG_AUTO_TUNING_DISABLE_SEARCH) if search is None else search
        if may_search:
            _open_log()
        space = self._space(target, backend)
        if (first := space.first()) is None:
            _report_trials(on_trial, space.candidates)
            raise all_failed(space.candidates)

        own = None if can_be_made_up(first.params()) else self._served.inputs
        inputs = Inputs(profile, self._captured_inputs(), own, None if on_gpu else "cpu")
        if may_search and not inputs.are_possible(first.params()):
            raise ValueError(
                "inputs cannot be made up for scalar parameters or symbolic shapes; "
                "tune inside `with set_autotune_inputs(...)`, or pass supply_prog"
            )
        settings = settings_of(space, self.compile_args, profile, target)
        place = "simulator" if backend == "simulator" else target.kind.name
        problem = problem_of(self._function, self._served, first, inputs, place, settings)
        actors = env.get_number("TILELANG_AUTO_TUNING_RAY_WORKERS", int) if ray_workers is None else ray_workers
        actors = actors if may_search else 0
        workers = choose_workers(
            target.kind.name if on_gpu else None,
            first.follows_addresses(),
            benchmark_devices,
            benchmark_multi_gpu,
            actors,
        )
        with contextlib.ExitStack() as cleanup:
            for worker in workers:
                cleanup.callback(worker.close)
            kind = workers[0].start() if actors else self._device_kind(target, backend, workers[0].gpu)
            folder = None if env.is_autotune_cache_disabled() else Path(self.cache_dir)
            old_keys = functools.partial(format_1_keys, space, self.compile_args, profile, target, kind, inputs)
            shelf = Shelf(folder, first.traced.func.name, kind, problem, space, old_keys)
            margin = min(_SECOND_ROUND_MARGIN, early_stop_factor) if early_stop else _SECOND_ROUND_MARGIN
            rounds = Search(space, profile, inputs, budget, logger, margin)
            session = Session(space, inputs, rounds, shelf, workers, budget, logger)
            stored = session.recall() if may_search else session.nearest()
            if stored is None:
                cleanup.callback(_report_trials, on_trial, space.candidates)
            for_reference = vars(self).get("ref_input_tensors")
            outcome = stored or session.measure(_compile_threads(), for_reference and InputSet(for_reference, profile))
        result = self._result(outcome, target, backend)
        if stored is None:
            level = logging.WARNING if reference_wins(result) else logging.INFO
            verdict = ", but the reference is faster" if reference_wins(result) else ""
            logger.log(level, "Tuned `%s`%s:\n%s", result.name, verdict, result.table(_TABLE_ROWS))
        if report is not None:
            save_report([result], report)
        return result

    def _serve(self, function: Callable[..., Any], call: Call, parameters: Mapping[str, inspect.Parameter]) -> None:
        """For the decorator, whose `fn` traces the user's `function` with the arguments of a call."""
        self._function, self._served, self._parameters = function, call, parameters

    def _captured_inputs(self) -> list[Any] | None:
        choices = vars(self).get("jit_input_tensors"), self._captured, get_autotune_inputs()
        return next((list(values) for values in choices if values is not None), None)

    def _trace(self, config: Mapping[str, Any]) -> PrimFunc:
        arguments = arguments_of(config)
        if self._parameters is None and self._call[1]:
            taken = inspect.signature(self.fn).parameters
            takes_all = any(each.kind is each.VAR_KEYWORD for each in taken.values())
            arguments = {name: value for name, value in self._call[1] if takes_all or name in taken} | arguments
        func = getattr(self.fn, "get_tir", self.fn)(**arguments)
        func = getattr(func, "prim_func", func)  # a jitted function gives a kernel
        if not isinstance(func, PrimFunc):
            raise TypeError(f"the function to tune must return a PrimFunc, not {type(func).__name__}")
        return func

    def _compile(self, **config: Any) -> JITKernel:
        return self.compile_args.for_config(config).compile_program(self._trace(config))

    def _space(self, target: Target, backend: str) -> Space:
        configs = expand_configs(self.configs, *self._call)
        options, store = self.compile_args, cache.disk_cache() if env.is_cache_enabled() else None
        own_compile = vars(self).get("jit_compile")
        check_keys(configs, self._parameters or inspect.signature(own_compile or self.fn).parameters)

        def trace(candidate: Candidate) -> None:
            func, pass_configs = self._trace(candidate.config), options.for_config(candidate.config).pass_configs
            rest = {"simulate": backend == "simulator", "verbose": bool(options.verbose), "quiet": not options.verbose}
            program = Program(func, Settings.merged(func, target, pass_configs, options.compile_flags, **rest), store)
            program.build_settings = program.settings.for_build(env.get_compile_timeout_seconds() or _COMPILE_SECONDS)
            candidate.outputs = legalize_outputs(func.outputs or options.out_idx, len(func.params))
            candidate.program = program

        def adopt(candidate: Candidate) -> None:
            kernel = self.jit_compile(**candidate.config)
            if not isinstance(kernel, JITKernel):
                raise TypeError(f"jit_compile must return a compiled kernel, not {type(kernel).__name__}")
            is_simulated = kernel.execution_backend == "simulator"
            if kernel.target.kind.name != target.kind.name or is_simulated != (backend == "simulator"):
                raise ValueError(f"jit_compile gave a kernel for {kernel.target}, but the search is for {target}")
            candidate.kernel, candidate.program, candidate.outputs = kernel, kernel._program, kernel.out_idx

        return Space(configs, adopt if own_compile else trace, logger)

    @staticmethod
    def _device_kind(target: Target, backend: str, gpu: device.Gpu | None = None) -> str:
        if target.kind.name not in device.GPU_KINDS or backend == "simulator":
            return "simulator" if backend == "simulator" else device_kind(None)
        return device_kind(gpu or device.Gpu(target.kind.name, device.current_device(target.kind.name)))

    def _result(self, outcome: Outcome, target: Target, backend: str) -> AutotuneResult:
        winner, program = outcome.winner, outcome.winner.traced
        options = replace(self.compile_args.for_config(winner.config), target=target, execution_backend=backend)
        kernel = winner.kernel or JITKernel(program.func, **options.options(), _cache=program.cache)
        figures = outcome.trials[0].latency or 0, winner.config, outcome.ref_latency
        kernel.update_tuner_result(*figures)
        values = winner.inputs and list(winner.inputs.values)
        self.ref_latency_cache = outcome.ref_latency
        self._filled = {
            "jit_compile": copy.copy(self)._compile,  # a cycle would keep the tensors until the next collection
            "jit_input_tensors": values,
            "ref_input_tensors": values if self.profile_args.ref_prog else None,
        }
        code = kernel.get_kernel_source(), program.func, kernel
        return AutotuneResult(*figures, *code, outcome.trials, outcome.device, outcome.shapes)
