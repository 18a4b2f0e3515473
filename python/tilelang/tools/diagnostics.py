"""The instruments that pass configs and environment variables switch on."""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilelang import _core
from tilelang.env import env
from tilelang.instrumentation import PassEvent, PassEventObserver, PassInfo, PassInstrument, StackedPassInstrument
from tilelang.language.expr import irs, wrap
from tilelang.language.layouts import Fragment
from tilelang.tools.pass_timing import TileLangPassTimingInstrument, create_pass_timing_tool
from tilelang.tools.plot_layout import parse_formats, plot_layout
from tilelang.transform.pass_config import PassConfigKey


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)


class _DumpIR(PassEventObserver):
    def __init__(self, directory: Any) -> None:
        self._directory = Path(directory)

    def pass_finished(self, mod: Any, event: PassEvent, state: Any) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        (self._directory / f"{event.sequence:03d}_{_file_name(event.name)}.py").write_text(mod.script())


class _PrintInput(PassEventObserver):
    def pass_started(self, mod: Any, event: PassEvent) -> None:
        if event.sequence == 0:
            print(mod.script())


class _Profile(TileLangPassTimingInstrument):
    def exit_pass_context(self) -> None:
        self.print_report()


class ShowLayouts(PassInstrument):
    """Shows the layouts as they last stood, before fragments became plain registers."""

    def __init__(self, formats: Any) -> None:
        self._formats = parse_formats(formats, also=["txt"])
        self._layouts: list[_core.InferredLayout] = []

    def run_after_pass(self, mod: Any, info: PassInfo) -> None:
        found = [layout for func in mod.functions.values() for layout in _core.inferred_layouts(func.ir)]
        self._layouts = found or self._layouts

    def exit_pass_ctx(self) -> None:
        for layout in self._layouts:
            thread, slot = (str(formula).replace("/", "//") for formula in (layout.thread, layout.slot))
            print(f"{layout.name} inferred layout:\n  Shape: {layout.shape} -> [{layout.registers}]")
            print(f"  Thread: {thread}\n  Index:  [{slot}]\n  Replicate:  {layout.copies}")
            if self._formats:
                plot_layout(self._fragment(layout), name=f"{_file_name(layout.name)}_layout", formats=self._formats)

    @staticmethod
    def _fragment(layout: _core.InferredLayout) -> Fragment:
        def place(*at: Any) -> list[Any]:
            values = irs([*at, 0][: len(layout.vars)])
            return [wrap(ir) for ir in _core.substitute([layout.thread, layout.slot], layout.vars, values)]

        return Fragment(layout.shape, place, replicate=layout.copies)


def _pass_diff_instrument() -> object | None:
    """The instrument that `TILELANG_PASS_DIFF` asks for, if any."""
    mode = str(env.TILELANG_PASS_DIFF).strip().lower()
    if mode in ("", "0", "false", "no", "off"):
        return None
    from tilelang.tools.lower_trace.adapter import TraceInstrument
    from tilelang.tools.lower_trace.recorder import Recorder

    path = Path(env.TILELANG_PASS_DIFF_OUTPUT, f"pass_diff_{datetime.datetime.now():%Y%m%d_%H%M%S_%f}.html")
    report = path if mode in ("html", "both") else None
    return TraceInstrument(Recorder("pass diff", directory=None, report=report, diffs=mode != "html"))


def requested_instruments(configs: Mapping[str, Any]) -> list[object]:
    """Fresh instruments for a compile with these normalised pass configs."""

    def get(key: PassConfigKey, default: Any = None) -> Any:
        return configs.get(key.value, default)

    instruments: list[object] = []
    # First, so that the other instruments' work after a pass is not counted as the pass's.
    if timing := create_pass_timing_tool(configs):
        instruments.append(_Profile(timing.threshold_ms).instrument)
    if get(PassConfigKey.TL_AST_PRINT_ENABLE):
        instruments.append(StackedPassInstrument(_PrintInput()))
    if get(PassConfigKey.TL_ENABLE_DUMP_IR):
        instruments.append(StackedPassInstrument(_DumpIR(get(PassConfigKey.TL_DUMP_IR_DIR, "./dump_ir"))))
    if get(PassConfigKey.TL_LAYOUT_VISUALIZATION_ENABLE):
        instruments.append(ShowLayouts(get(PassConfigKey.TL_LAYOUT_VISUALIZATION_FORMATS, "txt")))
    if (diffs := _pass_diff_instrument()) is not None:
        instruments.append(diffs)
    return instruments
