"""The arguments and the result of a search."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from tilelang import _core
from tilelang.autotuner import page, report
from tilelang.autotuner.trial import Trial, plain
from tilelang.backend.target import TargetLike
from tilelang.jit import JITKernel, compile
from tilelang.jit.inspection import write_whole
from tilelang.language import PrimFunc
from tilelang.transform.pass_config import normalize_pass_configs
from tilelang.utils.tensor import TensorSupplyType

FORMAT = 1  # of the files of `save_to_disk`
BEST_CONFIG_PATH = "best_config.json"
LATENCY_PATH = "latency.json"
FUNCTION_PATH = "function.json"
SOURCE_PATH = "device_kernel.cu"


def write_json(path: Path, value: Any) -> None:
    write_whole(path, (json.dumps(plain(value), indent=1) + "\n").encode())


@dataclass(frozen=True)
class CompileArgs:
    """The options of `tilelang.compile`, for every candidate."""

    out_idx: int | Sequence[int] | None = None
    execution_backend: str | None = None
    target: TargetLike | None = None
    target_host: TargetLike | None = None
    verbose: bool | None = None
    pass_configs: Mapping[Any, Any] | None = None
    compile_flags: str | Sequence[str] | None = None

    def options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def for_config(self, config: Mapping[str, Any]) -> CompileArgs:
        """With the configuration's own "pass_configs" on top."""
        own = normalize_pass_configs(config.get("pass_configs"))
        return replace(self, pass_configs=normalize_pass_configs(self.pass_configs) | own)

    def compile_program(self, program: PrimFunc) -> JITKernel:
        return compile(program, **self.options())

    def __hash__(self) -> int:
        return hash(json.dumps(plain(self.options()), sort_keys=True))


@dataclass(frozen=True)
class ProfileArgs:
    """How candidates get inputs, are checked and are timed. `warmup` and `rep` count calls; `timeout` is in seconds."""

    warmup: int = 25
    rep: int = 100
    timeout: float = 30
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None
    cache_input_tensors: bool = False
    backend: str = "event"


@dataclass(frozen=True, repr=False)
class AutotuneResult:
    """The winner of a search. `trials` has every configuration, the winner first; `libcode` is the device source.

    `device` and `shapes` say where, and on which inputs, the times were measured.
    """

    latency: float | None = None
    config: dict[str, Any] | None = None
    ref_latency: float | None = None
    libcode: str | None = None
    func: Any = None
    kernel: Any = None
    trials: tuple[Trial, ...] = ()
    device: str | None = None
    shapes: Mapping[str, Any] | None = None  # a dtype and a shape for each input

    @property
    def name(self) -> str:
        """The kernel's name."""
        return getattr(self.func, "name", "a kernel")

    def __repr__(self) -> str:
        return report.summary(self)

    def _repr_html_(self) -> str:
        return page.fragment([self])

    def table(self, limit: int | None = None) -> str:
        """The report as text, with the reason for each failure. `limit` shortens both lists."""
        return report.text(self, limit)

    def save_report(self, path: str | Path) -> None:
        """Write the report as a self-contained HTML page, with a plot for each parameter and a table that sorts."""
        save_page([self], path)

    def save_to_disk(self, path: Path, verbose: bool = False) -> None:
        """Write the kernel, `best_config.json` and `latency.json` into a folder."""
        path = Path(path)
        facts = {"format": FORMAT, "config": self.config, "latency": self.latency, "ref_latency": self.ref_latency}
        options = {name: getattr(self.kernel, name) for name in ("out_idx", "pass_configs", "compile_flags")}
        write_json(path / BEST_CONFIG_PATH, self.config)
        write_json(path / LATENCY_PATH, {key: value for key, value in facts.items() if key != "config"})
        write_whole(path / SOURCE_PATH, (self.libcode or "").encode())
        # Loading reads this file alone, so an interrupted save never pairs one result's kernel with another's figures.
        write_json(path / FUNCTION_PATH, {**facts, **options, "ir": self.func.ir.script(spans=True)})

    @classmethod
    def load_from_disk(cls, path: Path, compile_args: CompileArgs) -> AutotuneResult | None:
        """What `save_to_disk` wrote, compiled for the target of `compile_args`.

        `None` if nothing was saved there, and a `ValueError` if what was saved cannot be read.
        """
        file = Path(path) / FUNCTION_PATH
        try:
            saved = json.loads(file.read_bytes())
            if saved["format"] != FORMAT:
                raise ValueError(f"its format is {saved['format']!r}, and this version of Tilewright reads {FORMAT}")
            func = PrimFunc.from_ir(_core.Function.parse(saved["ir"]))
            figures = saved["latency"], saved["config"], saved["ref_latency"]
            options = {name: saved[name] for name in ("out_idx", "pass_configs", "compile_flags")}
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise ValueError(f"the tuning result in {file} cannot be read: {type(error).__name__}: {error}") from None
        if func.outputs:
            options["out_idx"] = None
        kernel = compile(func, **{**compile_args.options(), **options}).update_tuner_result(*figures)
        return cls(*figures, kernel.get_kernel_source(), func, kernel)


def save_page(results: Sequence[AutotuneResult], path: str | Path) -> None:
    write_whole(path, page.page(results).encode(errors="backslashreplace"))
