"""Recording the tree around each pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilelang.backend.target import Target, TargetLike, resolve_target
from tilelang.instrumentation import (
    IncompletePass,
    PassEvent,
    PassEventObserver,
    PassInstrumentationTool,
    StackedPassInstrument,
)
from tilelang.language import PrimFunc
from tilelang.language.module import IRModule
from tilelang.tools.pass_visualizer.tree import capture_structure


def build_module(func: PrimFunc, target: TargetLike = "auto") -> tuple[IRModule, Target]:
    """A module of the function, and the target with its architecture filled in."""
    return IRModule.from_expr(func), resolve_target(target)


@dataclass
class PassStructureRecord:
    """The tree before and after one pass."""

    name: str
    sequence: int
    before_lines: list[str]
    after_lines: list[str]

    @property
    def changed(self) -> bool:
        """Whether the trees differ."""
        return self.before_lines != self.after_lines


class StructureTreePassInstrument(StackedPassInstrument, PassEventObserver):
    """Records the outermost passes of a `PassContext`. Entering a context clears what was recorded."""

    def __init__(self) -> None:
        super().__init__(self, capture_nested=False)
        self.enter_pass_context()

    def enter_pass_context(self) -> None:
        self.records: list[PassStructureRecord] = []
        self.input_lines: list[str] | None = None
        self.incomplete_passes: list[str] = []

    def pass_started(self, mod: Any, event: PassEvent) -> list[str]:
        lines = capture_structure(mod)
        self.input_lines = self.input_lines or lines
        return lines

    def pass_finished(self, mod: Any, event: PassEvent, state: list[str]) -> None:
        self.records.append(PassStructureRecord(event.name, event.sequence, state, capture_structure(mod)))

    def passes_incomplete(self, passes: Sequence[IncompletePass], error: BaseException | None) -> None:
        self.incomplete_passes += [each.name for each in passes]

    def ordered_records(self) -> list[PassStructureRecord]:
        """The passes that have ended, in the order that they ran."""
        return list(self.records)


class StructureTreePassTool(PassInstrumentationTool):
    """Gives each `PassContext` of a session a `StructureTreePassInstrument`. `instrument` is the latest."""

    def __init__(self) -> None:
        self.instrument: StructureTreePassInstrument | None = None

    def create_pass_instrument(self) -> StructureTreePassInstrument:
        self.instrument = StructureTreePassInstrument()
        return self.instrument
