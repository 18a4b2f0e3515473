"""The trace as a tool and an instrument of `tilelang.instrumentation`."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import os
import re
import shutil
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from tilelang.instrumentation import (
    CodegenEvent,
    IncompletePass,
    PassEvent,
    PassEventObserver,
    PassInstrumentationTool,
    StackedPassInstrument,
    current_compile_pass_instrumentation,
    pass_phase,
    register_pass_instrumentation_tool,
    unregister_pass_instrumentation_tool,
)
from tilelang.tools.lower_trace.edits import Owner, source_to_compile
from tilelang.tools.lower_trace.index import RUNS, Summary, this_process, update_index
from tilelang.tools.lower_trace.places import places_of
from tilelang.tools.lower_trace.recorder import Recorder, say, text_of
from tilelang.tools.lower_trace.records import STATUS_FAILED, LowerRecord
from tilelang.tools.lower_trace.report import item_html
from tilelang.tools.lower_trace.settings import KEEP, Settings, codegen_name

_TOOL_NAME = "lower_trace"
_settings = Settings()


class _Observer(PassEventObserver):
    def __init__(self, recorder: Recorder, on_start: Callable[[Any], None]) -> None:
        self._recorder, self._on_start = recorder, on_start

    def pass_started(self, mod: Any, event: PassEvent) -> LowerRecord:
        step = (event.phase or "unscoped", event.name.rpartition(".")[2], event.sequence, mod)
        record = self._recorder.start(*step, depth=event.depth, parent_index=event.parent_sequence)
        with self._recorder.off_the_clock():
            self._on_start(mod)
        return record

    def pass_finished(self, mod: Any, event: PassEvent, state: LowerRecord) -> None:
        self._recorder.complete(state, mod)

    def passes_incomplete(self, passes: Sequence[IncompletePass], error: BaseException | None) -> None:
        for incomplete in passes:
            self._recorder.fail(incomplete.state, error)


class TraceInstrument(StackedPassInstrument):
    """Records the passes of any `PassContext` that holds it."""

    def __init__(self, recorder: Recorder, on_start: Callable[[Any], None] = lambda mod: None) -> None:
        super().__init__(_Observer(recorder, on_start), sequence_allocator=recorder.next_index)
        self.records = recorder.records

    def finish(self) -> None:
        """Records the passes that are still open as failed. Leaving the context does the same."""
        self.abort()


def _recorder(title: str, directory: Path, mode: str | None, context: int = 3) -> Recorder:
    report = None if mode == "terminal" else directory / "report.html"
    return Recorder(title, directory=directory, report=report, diffs=mode != "html", context=context)


def standalone_instrument(settings: Settings, context: int) -> TraceInstrument:
    """See `create_pass_instrument`."""
    return TraceInstrument(_recorder("passes", Path(settings.base_directory(), "tvm"), settings.mode, context))


@dataclasses.dataclass(frozen=True)
class _EditedSource:
    text: str

    def inspect_source(self, _format: str = "") -> str:
        return self.text


class TraceTool(PassInstrumentationTool):
    """Traces one compile into a folder of its own."""

    def __init__(self, settings: Settings) -> None:
        self._script_directory = Path(settings.script_directory())
        self._source_paths = {role: settings.source_path(role) for role in ("device", "host", None)}
        run = f"run_{datetime.datetime.now():%Y%m%d_%H%M%S_%f}_{os.getpid()}_{uuid.uuid4().hex[:8]}"
        self.recorder = _recorder(
            self._script_directory.name, self._script_directory / RUNS / run, settings.chosen_mode()
        )
        self.reset()

    def reset(self) -> None:
        """Starts again from record 0."""
        self.recorder.clear()
        self._pipelines = 0
        self._summary: Summary | None = None
        self._device_sources: dict[int, Any] = {}  # by the index of their records

    def create_pass_instrument(self) -> TraceInstrument:
        return TraceInstrument(self.recorder, self._announce)

    def pipeline_scope(self, base_phase: str) -> AbstractContextManager[None]:
        self._pipelines += 1
        return pass_phase(base_phase if self._pipelines == 1 else f"run{self._pipelines}_{base_phase}")

    def run_codegen(self, event: CodegenEvent, next_call: Callable[[], Any]) -> Any:
        record = self.recorder.start("codegen", codegen_name(event.role), self.recorder.next_index(), event.mod)
        self._announce(event.mod)
        try:
            with pass_phase("codegen"):
                result = next_call()
            generated = source = result.inspect_source()
        except BaseException as error:
            self.recorder.fail(record, error)
            raise
        if hasattr(result, "explain"):
            self._device_sources[record.index] = result
        if self._summary and event.role != "host":
            self._summary.target = str(event.target)
        if (path := self._source_paths.get(event.role)) is not None:
            with self.recorder.writing():
                source = source_to_compile(path, generated, _owner(event))
        self.recorder.complete_codegen(record, source)
        return result if source == generated else _EditedSource(source)

    def finish(self, error: BaseException | None) -> None:
        report, summary, records = self.recorder.report, self._summary, self.recorder.records
        if report is None or summary is None:
            return
        message = "" if error is None else str(error) or type(error).__name__
        summary.result = "compiled" if error is None else f"failed: {message.splitlines()[0]}"
        summary.passes = f"{sum(record.seconds or 0 for record in records if not record.depth) * 1e3:.1f} ms"
        with self.recorder.writing():
            if message and all(record.status != STATUS_FAILED for record in records):
                report.add(error=message)
            for index, device in self._device_sources.items():
                explanation = device.explain().to_dict()
                listings = [device.listing(), *(device.assembly() if error is None else ())]
                report.add(
                    codegen=index, explanation=explanation, listings=[*map(vars, listings)], drawings=device.drawings()
                )
                device.watch_profiles(functools.partial(_add_profile, report.path, index))
                summary.resources = "\n".join(_resources(kernel["figures"]) for kernel in explanation["kernels"])
            say(f"report: {report.path}")
            self._publish(report.path, summary)

    def _announce(self, mod: Any) -> None:
        """Lists the report as soon as it exists, in case the process dies."""
        report = self.recorder.report
        if self._summary or report is None or not report.exists:
            return
        name = ", ".join(func.name for func in getattr(mod, "functions", {}).values()) or "passes"
        file, line = next(filter(None, places_of(mod)), ("", 0))
        parameters = re.sub(r"^[^(\[]*|global | with\(.*| \{$", "", text_of(mod).partition("\n")[0])
        self._summary = Summary(this_process(), name, parameters, file and f"{os.path.basename(file)}:{line}")
        with self.recorder.writing():
            report.add(title=f"{name}, in {report.title}", folder=f"{RUNS}/{report.path.parent.name}/")
            self._publish(report.path, self._summary)

    def _publish(self, report: Path, summary: Summary) -> None:
        """Brings the script's `index.html` up to date, and points its `report.html` at this one."""
        link = self._script_directory / f".{report.parent.name}.html"
        try:
            link.symlink_to(report.relative_to(self._script_directory))
        except OSError:
            shutil.copyfile(report, link)
        link.replace(self._script_directory / "report.html")
        update_index(report.parent, summary)


def _add_profile(report: Path, index: int, profile: dict[str, Any]) -> None:
    """A trace that has been deleted meanwhile, or cannot be written, must not cost the profile."""
    try:
        with report.open("r+", encoding="utf-8") as file:
            file.seek(0, os.SEEK_END)
            file.write(item_html(profile=profile, of=index))
    except OSError as error:
        warnings.warn(f"[lower_trace] cannot add the profile to the trace: {error}", RuntimeWarning, stacklevel=4)
    else:
        say(f"the profile is in the report: {report}")


def _resources(figures: list[tuple[str, str]]) -> str:
    return ", ".join(f"{value} {label}" for label, value in figures[:4])


def _owner(event: CodegenEvent) -> Owner:
    functions = getattr(event.mod, "functions", {})
    names = sorted(str(getattr(key, "name_hint", key)) for key in functions)
    return Owner(f"{' '.join(names)} for {event.target}", text_of(event.mod).partition("\n")[0])


class _Factory:
    # The user may have edited a source since this process last compiled it.
    always_compile = True

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __call__(self) -> TraceTool:
        return TraceTool(self._settings)


def configure(**given: Any) -> None:
    """See `enable`."""
    global _settings
    _settings = dataclasses.replace(_settings, **{name: value for name, value in given.items() if value is not KEEP})
    mode = _settings.chosen_mode()
    if mode is None:
        unregister_pass_instrumentation_tool(_TOOL_NAME)
    else:
        register_pass_instrumentation_tool(_TOOL_NAME, _Factory(dataclasses.replace(_settings, mode=mode)))


def forget_settings() -> None:
    """See `disable`."""
    global _settings
    _settings = Settings()
    unregister_pass_instrumentation_tool(_TOOL_NAME)


def reset_active_session() -> None:
    """See `reset`."""
    session = current_compile_pass_instrumentation()
    tool = session.find_tool(TraceTool) if session else None
    if tool is not None:
        tool.reset()
