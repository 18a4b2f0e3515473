"""Warp schedules: tables that deal the labelled statements of a straight kernel to roles."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from tilelang import _core
from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.buffer import Buffer
from tilelang.language.context import current
from tilelang.language.expr import static_int
from tilelang.language.hints import WSID

__all__ = [
    "WSID", "WSRole", "WSPipeline", "WSSyncKind", "WSInstr", "WSOpRef", "WSSync", "WSScope", "WSSchedule",
    "annotate_ws_schedule", "ws_op",
]  # fmt: skip


@dataclass(frozen=True)
class WSRole:
    """A run of warps with one job.

    Args:
        name: What the scopes call it.
        warps_lo: Its first warp.
        warps_hi: The warp after its last.
        max_nreg: The registers that each of its threads needs: a multiple of 8 from 24 to 256, or 0 for any number.
    """

    name: str
    _: KW_ONLY
    warps_lo: int
    warps_hi: int
    max_nreg: int = 0


@dataclass(frozen=True)
class WSPipeline:
    """Tiles that one role fills and another uses.

    Args:
        name: What `WSSync` calls it.
        buffers: The tiles, in shared or tensor memory.
        depth: The number of copies of each, which is how far the producer can run ahead.
    """

    name: str
    buffers: Sequence[Buffer]
    depth: int


class WSSyncKind(enum.Enum):
    """What a role does with a pipeline."""

    PRODUCER_ACQUIRE = "acquire"
    PRODUCER_COMMIT = "commit"
    CONSUMER_WAIT = "wait"
    CONSUMER_RELEASE = "release"


class WSInstr:
    """One step of a role."""


@dataclass(frozen=True)
class WSOpRef(WSInstr):
    """The step that runs the statement or the loop with the label `id`. A plain string means the same."""

    id: str


@dataclass(frozen=True)
class WSSync(WSInstr):
    """A step that takes a slot of a pipeline, or hands it on.

    Args:
        kind: Which of the four it is.
        pipeline: The name of the pipeline.
        stage: This step and the statements after it run so many iterations behind those of the role's lowest stage.
    """

    kind: WSSyncKind
    pipeline: str
    stage: int = 0

    @classmethod
    def producer_acquire(cls, pipeline: str, stage: int = 0) -> WSSync:
        """Waits until the next slot of `pipeline` is empty, at this `stage`."""
        return cls(WSSyncKind.PRODUCER_ACQUIRE, pipeline, stage)

    @classmethod
    def producer_commit(cls, pipeline: str, stage: int = 0) -> WSSync:
        """Marks the slot of `pipeline` as full once the role's work on it has ended, at this `stage`."""
        return cls(WSSyncKind.PRODUCER_COMMIT, pipeline, stage)

    @classmethod
    def consumer_wait(cls, pipeline: str, stage: int = 0) -> WSSync:
        """Waits until the next slot of `pipeline` is full, at this `stage`."""
        return cls(WSSyncKind.CONSUMER_WAIT, pipeline, stage)

    @classmethod
    def consumer_release(cls, pipeline: str, stage: int = 0) -> WSSync:
        """Marks the slot of `pipeline` as empty once the role's work on it has ended, at this `stage`."""
        return cls(WSSyncKind.CONSUMER_RELEASE, pipeline, stage)


@dataclass(frozen=True)
class WSScope:
    """What each role does in one iteration of a loop.

    Args:
        id: The label of the loop, or `WSScope.ROOT` for the body of the kernel.
        bodies: The steps of each role, by its name.
    """

    ROOT: ClassVar[str] = ""

    id: str
    bodies: Mapping[str, Sequence[WSInstr | str]]


@dataclass(frozen=True)
class WSSchedule:
    """The roles of a kernel, and what each does.

    Args:
        num_warps: The warps of a block. It replaces the kernel's `threads`.
        roles: The roles, which share no warp.
        pipelines: The tiles that pass between them.
        scopes: The steps of the roles in the kernel's body, and in each loop that they divide.
    """

    num_warps: int
    roles: Sequence[WSRole]
    pipelines: Sequence[WSPipeline]
    scopes: Sequence[WSScope]


def _row(kind: str, *items: Any) -> None:
    current().call(
        "warp_schedule", *(_core.make_string(item) if isinstance(item, str) else item for item in items), kind=kind
    )


def annotate_ws_schedule(schedule: WSSchedule) -> None:
    """Divides the kernel among the roles of `schedule`. All threads run the statements before the first label.

    A target without mbarriers runs the kernel as it is written.
    """
    if not isinstance(schedule, WSSchedule):
        raise KernelTypeError(f"a T.WSSchedule is needed, but got {schedule!r}")
    _row("warps", static_int(schedule.num_warps, "num_warps"))
    for role in schedule.roles:
        if role.max_nreg not in (0, *range(24, 257, 8)):
            raise KernelValueError(f"max_nreg must be 0 or a multiple of 8 from 24 to 256, not {role.max_nreg}")
        warps = (static_int(warp, "a warp of a role") for warp in (role.warps_lo, role.warps_hi))
        _row("role", role.name, *warps, role.max_nreg)
    for pipeline in schedule.pipelines:
        if not all(isinstance(each, Buffer) and each.scope().startswith("shared") for each in pipeline.buffers):
            raise KernelTypeError(f"the pipeline {pipeline.name!r} needs whole tiles in shared or tensor memory")
        tiles = (each.whole().bounds for each in pipeline.buffers)
        _row("pipeline", pipeline.name, static_int(pipeline.depth, "depth"), *tiles)
    for scope in schedule.scopes:
        for name, steps in scope.bodies.items():
            for step in steps:
                if isinstance(step, WSSync):
                    _row("step", scope.id, name, step.kind.value, step.pipeline, static_int(step.stage, "stage"))
                elif isinstance(step, (str, WSOpRef)):
                    _row("step", scope.id, name, "run", step if isinstance(step, str) else step.id, 0)
                else:
                    raise KernelTypeError(f"a step is a label or a T.WSSync, but got {step!r}")


class ws_op:
    """`with T.ws_op(op_id):` gives its statements one label, where `annotations={T.WSID: op_id}` cannot be passed."""

    def __init__(self, op_id: str) -> None:
        self._name = op_id

    def __enter__(self) -> None:
        current().call("label", name=self._name)

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is None:
            current().call("label")
