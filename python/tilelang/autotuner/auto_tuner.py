"""Sets a search up, and remembers its result."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilelang import cache, installation
from tilelang.autotuner.bench import device_kind
from tilelang.autotuner.candidates import Candidate, check_keys, digest, expand_configs
from tilelang.autotuner.capture import get_autotune_inputs
from tilelang.autotuner.inputs import Inputs, describe_inputs
from tilelang.autotuner.journal import Journal
from tilelang.autotuner.param import AutotuneResult, CompileArgs, ProfileArgs
from tilelang.autotuner.report import config_text, table
from tilelang.autotuner.search import Search, cause
from tilelang.autotuner.workers import LocalWorker, ProcessWorker, RayWorker, Worker
from tilelang.backend.target import Target, TargetLike, resolve_backend
from tilelang.engine.program import Program, Settings
from tilelang.env import env
from tilelang.jit import JITImpl, JITKernel
from tilelang.jit.compiling import usable_cores
from tilelang.language import PrimFunc
from tilelang.log import logger as package_logger
from tilelang.profiler.bench import check_backend
from tilelang.transform.pass_config import normalize_pass_configs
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


def _function_text(function: Any) -> str | None:
    function = getattr(function, "func", function)
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return getattr(function, "__qualname__", function and type(function).__qualname__)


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


class AutoTuner:
    """Finds the config for which `fn(**config)`, a PrimFunc, runs fastest.

    `configs` is an iterable of dicts, a dict of lists (their product), or a function that gives either. The key
    "pass_configs" adds options for one candidate.
    """

    compile_args = CompileArgs()
    profile_args = ProfileArgs()
    cache_dir = _CacheDir()
    ref_latency_cache: float | None = None
    jit_input_tensors: Any = None
    ref_input_tensors: Any = None
    jit_compile: Any = None

    def __init__(self, fn: Callable[..., Any], configs: Any) -> None:
        self.fn = fn
        self.configs = configs if callable(configs) or isinstance(configs, Mapping) else list(configs)
        self._call: tuple[tuple[Any, ...], tuple[tuple[str, Any], ...]] = ((), ())
        self._parameters: Mapping[str, inspect.Parameter] | None = None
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

    def set_kernel_parameters(self, k_parameters: Any, f_parameters: Mapping[str, inspect.Parameter]) -> None:
        """Say which call this search serves: `(args, keyword_pairs)`, and the parameters of the function called."""
        self._call, self._parameters = (tuple(k_parameters[0]), tuple(k_parameters[1])), f_parameters

    def generate_cache_key(self, parameters: Any = None, extra_parameters: Any = None) -> str | None:
        """A hash of all that decides the result; `None` if the user's own functions or inputs take part."""
        profile = self.profile_args
        if profile.ref_prog or profile.supply_prog or profile.manual_check_prog or self._captured is not None:
            return None
        target, backend = resolve_backend(self.compile_args.target, self.compile_args.execution_backend)
        return self._key(
            self._trace(target, backend), profile, target, backend, self._device_kind(target, backend), None
        )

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

        Compiling always overlaps timing, so the three arguments that would arrange for it change nothing.
        """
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
        _open_log()
        candidates = self._trace(target, backend)
        traced = [candidate for candidate in candidates if candidate.program]
        if not traced:
            _report_trials(on_trial, candidates)
            raise self._all_failed(candidates)

        captured = self._captured if self._captured is not None else get_autotune_inputs()
        inputs = Inputs(profile, captured, None if on_gpu else "cpu")
        inputs.check_possible(traced[0].params())
        actors = env.get_number("TILELANG_AUTO_TUNING_RAY_WORKERS", int) if ray_workers is None else ray_workers
        workers = self._workers(
            traced, target.kind.name if on_gpu else None, benchmark_devices, benchmark_multi_gpu, actors
        )
        with contextlib.ExitStack() as cleanup:
            for worker in workers:
                cleanup.callback(worker.close)
            kind = workers[0].start() if actors else self._device_kind(target, backend, workers[0].gpu)
            key = self._key(candidates, profile, target, backend, kind, captured)
            folder = None if env.is_autotune_cache_disabled() else Path(self.cache_dir)
            journal = Journal(folder, traced[0].program.func.name, key, kind, candidates)  # type: ignore[union-attr]
            margin = min(_SECOND_ROUND_MARGIN, early_stop_factor) if early_stop else _SECOND_ROUND_MARGIN
            search = Search(candidates, profile, inputs, journal, logger, margin)

            winner, ref_latency = journal.restore()
            if winner is not None:
                winner.checked = False  # the reference may have changed in ways that the key does not see
                if not search.check(workers[0], winner):
                    winner = None
                    for candidate in traced:
                        candidate.forget_results()
            if winner is None:
                cleanup.callback(_report_trials, on_trial, candidates)
                winner, ref_latency = self._search(search, journal, workers, candidates, backend, on_gpu, profile)
        self.ref_latency_cache = ref_latency
        result = self._result(winner, ref_latency, candidates, target, backend)
        if report is not None:
            try:
                result.save_report(report)
            except OSError as error:  # not worth the result of a search
                logger.error("Could not write the report: %s", error)
        return result

    def _trace(self, target: Target, backend: str) -> list[Candidate]:
        configs = expand_configs(self.configs, *self._call)
        check_keys(configs, self._parameters or inspect.signature(self.fn).parameters)
        options, store = self.compile_args, cache.disk_cache() if env.is_cache_enabled() else None

        def to_program(func: PrimFunc, own_configs: Any) -> Program:
            pass_configs = normalize_pass_configs(options.pass_configs) | normalize_pass_configs(own_configs)
            rest = {"simulate": backend == "simulator", "verbose": bool(options.verbose), "quiet": not options.verbose}
            program = Program(func, Settings.merged(func, target, pass_configs, options.compile_flags, **rest), store)
            program.build_settings = program.settings.for_build(env.get_compile_timeout_seconds() or _COMPILE_SECONDS)
            return program

        candidates = list(map(Candidate, configs))
        for candidate in candidates:
            try:
                candidate.trace(getattr(self.fn, "get_tir", self.fn), to_program, options.out_idx)
            except Exception as error:
                candidate.failure = f"does not trace: {type(error).__name__}: {cause(error)}"
                logger.debug("%s does not trace", config_text(candidate.config), exc_info=True)
        return candidates

    @staticmethod
    def _device_kind(target: Target, backend: str, gpu: device.Gpu | None = None) -> str:
        if target.kind.name not in device.GPU_KINDS or backend == "simulator":
            return "simulator" if backend == "simulator" else device_kind(None)
        return device_kind(gpu or device.Gpu(target.kind.name, device.current_device(target.kind.name)))

    def _key(
        self,
        candidates: Sequence[Candidate],
        profile: ProfileArgs,
        target: Target,
        backend: str,
        kind: str,
        captured: Any,
    ) -> str:
        """The candidates count by their IR, which shows the effect of every global, closure and helper function."""
        settings = {
            name: _function_text(value) if name.endswith("_prog") else value for name, value in vars(profile).items()
        }
        programs = [candidate.program for candidate in candidates if candidate.program]
        edited = {
            kind: _function_text(callback)
            for program in programs[:1]
            for kind, callback in program.settings.callbacks.items()
        }
        functions = [[candidate.config, candidate.identity] for candidate in candidates]
        given = captured and describe_inputs(captured)
        return digest(
            [
                installation.version(),
                kind,
                str(target),
                backend == "simulator",
                self.compile_args.out_idx,
                settings,
                edited,
                functions,
                given,
            ]
        )

    @staticmethod
    def _workers(
        traced: Sequence[Candidate], kind: str | None, devices: Sequence[int] | None, all_devices: bool, actors: int
    ) -> list[Worker]:
        if actors > 0:
            return [RayWorker(device.Gpu(kind, 0) if kind else None) for _ in range(actors)]
        own = device.Gpu(kind, device.current_device(kind)) if kind else None
        # Metal is reached through torch, which a child would take seconds to import.
        if kind == "metal" or any(candidate.follows_addresses() for candidate in traced[:1]):
            return [LocalWorker(own)]
        if own is None:
            return [ProcessWorker(None)]
        everywhere = range(device.device_count(own.kind)) if all_devices else ()
        chosen = devices or [own.number, *everywhere]
        return [ProcessWorker(device.Gpu(own.kind, index)) for index in dict.fromkeys(chosen)]

    def _search(
        self,
        search: Search,
        journal: Journal,
        workers: Sequence[Worker],
        candidates: Sequence[Candidate],
        backend: str,
        on_gpu: bool,
        profile: ProfileArgs,
    ) -> tuple[Candidate, float | None]:
        try:
            if backend == "simulator":
                logger.warning("Simulated times are meaningless, so the first configuration that works is taken")
                winner = search.first_that_works(workers[0])
            else:
                winner = search.run(workers, _compile_threads(), overlap=on_gpu or isinstance(workers[0], RayWorker))
        except BaseException:
            journal.save()
            raise
        if winner is None:
            journal.discard()
            raise self._all_failed(candidates)
        journal.save(winner)
        ref_latency = None
        if profile.ref_prog is not None and winner.inputs is not None:
            ref_latency = winner.inputs.time_reference(None if on_gpu else "cpu")
            journal.save(winner, ref_latency)
        logger.info("Tuned `%s`:\n%s", winner.program.func.name, table(self._ranked(candidates, winner), _TABLE_ROWS))  # type: ignore[union-attr]
        return winner, ref_latency

    @staticmethod
    def _ranked(candidates: Sequence[Candidate], winner: Candidate | None) -> tuple[Any, ...]:
        def place(candidate: Candidate) -> tuple[Any, ...]:
            latency = candidate.trial().latency
            return candidate is not winner, latency is None, -candidate.original.round, latency or 0

        return tuple(candidate.trial() for candidate in sorted(candidates, key=place))

    def _all_failed(self, candidates: Sequence[Candidate]) -> RuntimeError:
        causes = table(self._ranked(candidates, None))
        return RuntimeError(f"Auto-tuning failed: no configuration works. autotuner.log has the details.\n{causes}")

    def _result(
        self,
        winner: Candidate,
        ref_latency: float | None,
        candidates: Sequence[Candidate],
        target: Target,
        backend: str,
    ) -> AutotuneResult:
        assert winner.program is not None
        func, options = winner.program.func, self.compile_args.options()
        options |= {
            "target": target,
            "execution_backend": backend,
            "pass_configs": winner.program.settings.pass_configs,
        }
        kernel = JITKernel(func, **options, _cache=winner.program.cache)
        figures = winner.latency, winner.config, ref_latency
        kernel.update_tuner_result(*figures)
        return AutotuneResult(*figures, kernel.get_kernel_source(), func, kernel, self._ranked(candidates, winner))
