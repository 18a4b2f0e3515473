"""A guess at a candidate's time, from lowering alone. It only decides what a search with a time budget tries first."""

from __future__ import annotations

import math

from tilelang import _core
from tilelang.engine.examples import Example
from tilelang.engine.explain import estimate
from tilelang.engine.program import Program

_CPU_FLOPS_PER_BYTE = 21  # at which a block's arithmetic takes as long as its loads


def predicted_cost(program: Program, example: Example) -> float:
    """On a GPU, the seconds that `explain` predicts. On the CPU, the work of the busiest thread.

    Raises `Error` or `ValueError` if the work cannot be counted.
    """
    if "gpu" not in program.settings.target.keys:
        program.lowered()  # what does not compile gets no score
        work = _core.work_of(program.ir, example.scalars)
        turns = math.ceil(work.blocks / _core.cpu_threads())
        return (work.flops / _CPU_FLOPS_PER_BYTE + work.global_bytes) * turns / work.blocks
    device, options = program.complete_lowering().device, program.settings.options()
    found = estimate(device, program.native_target, options, example, blocks=2)
    if unknown := [remark for remark in found.assumptions if remark.topic == "trips"]:
        raise ValueError(unknown[0].text)
    return found.seconds
