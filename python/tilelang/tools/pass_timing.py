"""The time that each pass takes. `TILELANG_PASS_PROFILE=1` and `PassConfigKey.TL_PASS_PROFILE` log it for a compile."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilelang.env import env, is_truthy
from tilelang.instrumentation import (
    IncompletePass,
    PassEvent,
    PassEventObserver,
    PassInstrumentationTool,
    StackedPassInstrument,
    current_pass_instrument_context,
)
from tilelang.log import logger
from tilelang.transform.pass_config import PassConfigKey


@dataclass
class PassTimingRecord:
    """One pass that ran to its end. `self_duration_s` leaves out the passes nested in it, and `duration_s` does not."""

    name: str
    duration_s: float
    depth: int
    self_duration_s: float = 0.0
    sequence: int = 0
    kernel: str = ""


def _extract_kernel_label(mod: Any) -> str:
    names = [func.name for func in getattr(mod, "functions", {}).values()]
    return f"{names[0]} +{len(names) - 1} more" if len(names) > 1 else "".join(names)


class TileLangPassTimingInstrument(PassEventObserver):
    """Times the passes of each `PassContext` that holds its `instrument`. Reports omit those below the threshold."""

    def __init__(self, threshold_ms: float = 0.0) -> None:
        self.threshold_ms = threshold_ms
        self.instrument = StackedPassInstrument(self, sequence_allocator=itertools.count().__next__)
        self._records: list[PassTimingRecord] = []
        self._nested_seconds: dict[int | None, float] = {}  # by the sequence number of the parent

    def pass_started(self, mod: Any, event: PassEvent) -> tuple[str, float]:
        return _extract_kernel_label(mod), time.monotonic()

    def pass_finished(self, mod: Any, event: PassEvent, state: tuple[str, float]) -> None:
        kernel, start = state
        seconds, nested = time.monotonic() - start, self._nested_seconds
        nested[event.parent_sequence] = nested.get(event.parent_sequence, 0.0) + seconds
        own = max(seconds - nested.pop(event.sequence, 0.0), 0.0)
        self._records.append(PassTimingRecord(event.name, seconds, event.depth, own, event.sequence, kernel))

    def passes_incomplete(self, passes: Sequence[IncompletePass], error: BaseException | None) -> None:
        logger.warning("These passes did not finish, and have no time: %s", ", ".join(each.name for each in passes))

    @property
    def records(self) -> list[PassTimingRecord]:
        """In the order of starting."""
        return sorted(self._records, key=lambda record: record.sequence)

    @property
    def total_duration_s(self) -> float:
        """The time of the outermost passes."""
        return sum(record.duration_s for record in self._records if record.depth == 0)

    def report(self, context: str | None = None) -> str:
        """A table of the passes, under a line that names `context`."""
        total = self.total_duration_s
        shown = [record for record in self.records if record.duration_s * 1e3 >= self.threshold_ms]
        lines = [f"Context: {context}"] if context else []
        lines += [f"{len(self._records)} passes took {total * 1e3:.3f} ms", "   Inclusive         Self  Share  Pass"]
        for each in shown:
            times = f"{each.duration_s * 1e3:9.3f} ms {each.self_duration_s * 1e3:9.3f} ms"
            name = "  " * each.depth + each.name + (f"({each.kernel})" if each.kernel else "")
            lines.append(f"{times} {each.duration_s / total if total else 0:6.1%}  {name}")
        if hidden := len(self._records) - len(shown):
            lines.append(f"{hidden} passes skipped, each below {self.threshold_ms:g} ms")
        return "\n".join(lines)

    def print_report(self, context: str | None = None) -> None:
        """Logs the table."""
        logger.info("%s", self.report(context))


class PassTimingTool(PassInstrumentationTool):
    """Times the passes of a session, and logs a table for each `PassContext` when the session ends."""

    pass_instrument_priority = -100  # so that what other instruments do after a pass is not counted

    def __init__(self, threshold_ms: float = 0.0) -> None:
        self.threshold_ms = threshold_ms
        self.timings: tuple[TileLangPassTimingInstrument, ...] = ()
        self.contexts: tuple[str | None, ...] = ()

    def create_pass_instrument(self) -> StackedPassInstrument:
        self.timings += (TileLangPassTimingInstrument(self.threshold_ms),)
        self.contexts += (current_pass_instrument_context(),)
        return self.timings[-1].instrument

    @property
    def records(self) -> list[PassTimingRecord]:
        """Those of all contexts."""
        return [record for timing in self.timings for record in timing.records]

    def report(self) -> str:
        """The tables of all contexts."""
        return "\n\n".join(timing.report(context) for timing, context in zip(self.timings, self.contexts, strict=True))

    def print_report(self) -> None:
        """Logs the tables, if there are any."""
        if self.timings:
            logger.info("%s", self.report())

    def finish(self, error: BaseException | None) -> None:
        self.print_report()


def create_pass_timing_tool(pass_configs: Mapping[Any, Any] | None) -> PassTimingTool | None:
    """A tool if these pass configs ask for timing, or else if the environment does."""
    configs = pass_configs or {}
    if not configs.get(PassConfigKey.TL_PASS_PROFILE.value, is_truthy(env.TILELANG_PASS_PROFILE)):
        return None
    key = PassConfigKey.TL_PASS_PROFILE_THRESHOLD_MS.value
    return PassTimingTool(configs[key] if key in configs else env.get_pass_profile_threshold_ms())
