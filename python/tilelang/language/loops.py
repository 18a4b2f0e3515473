"""The loops of the language. A body is traced once, with run-time indices."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.buffer import index_to_coordinates
from tilelang.language.context import current, instruction_at
from tilelang.language.expr import NO_EXPR, apply, irs, is_static, static_int, wrap
from tilelang.language.hints import Hints, annotated
from tilelang.language.loop_consumers import consuming_frames, refuse_consumer
from tilelang.language.plain_frames import PlainBlock
from tilelang.language.scalars import ceildiv
from tilelang.language.tracer import Tracer

__all__ = [
    "serial", "unroll", "vectorized", "Pipelined", "Parallel", "parallel", "grid", "Persistent", "loop_break",
    "continue_loop",
]  # fmt: skip


class Loop:
    """What a `for` statement of a kernel iterates. It also works in a `with`, from undecorated functions."""

    def __init__(self, open_blocks: Callable[[Tracer, tuple[str, ...]], Any]) -> None:
        self._open_blocks = open_blocks

    def trace(self, tracer: Tracer, names: tuple[str, ...], frames: Sequence[FrameType] = ()) -> Iterator[Any]:
        """Opens the loop, yields its indices once, and closes it. `frames` are callers that may be undecorated."""
        depth, blocks = len(tracer.scopes), [PlainBlock(frame) for frame in frames]
        indices, scopes = self._open_blocks(tracer, names), tracer.scopes[depth:]
        try:
            yield indices
        except GeneratorExit:
            for scope in scopes:
                scope.is_abandoned = True
            raise
        for block, scope in itertools.product(blocks, scopes):
            block.check(scope)
        while len(tracer.scopes) > depth:
            tracer.close()

    def __iter__(self) -> Iterator[Any]:
        if instruction_at(sys._getframe(1)).opname not in ("GET_ITER", "GET_YIELD_FROM_ITER", "FOR_ITER"):
            raise refuse_consumer()
        return self._iterate()

    def _iterate(self) -> Iterator[Any]:
        # This runs when the first item is asked for. Only then is the consumer of a generator expression on the stack.
        yield from self.trace(current(), (), consuming_frames(sys._getframe(1)))

    def __enter__(self) -> Any:
        self._entered = self.trace(current(), (), [sys._getframe(1)])
        return next(self._entered)

    def __exit__(self, error_type: Any, *_: Any) -> None:
        if error_type is None:
            next(self._entered, None)


def _counted(kind: str, start: Any, stop: Any, step: Any = None, **attrs: Any) -> Loop:
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    bounds = [wrap(bound) for bound in irs(bounds)]  # a variable among them is read here

    def open_loop(tracer: Tracer, names: tuple[str, ...]) -> Any:
        first, last, stride = limits = irs(bounds)
        index = tracer.builder.open_for(names[0] if names else "i", first, last, stride, kind, attrs)
        is_known = all(limit.op == "constant" for limit in limits)
        tracer.enter("loop", max(-((first.value - last.value) // stride.value), 0) if is_known else None)
        return wrap(index)

    return Loop(open_loop)


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Hints = None) -> Loop:
    """A sequential loop in each thread, like `range`.

    Args:
        start: The first index. Given alone, it is the number of iterations from 0.
        stop: The index at which the loop ends, which is not reached.
        step: What is added to the index each time. A run-time step is taken to be positive.
        annotations: Labels for other tools. They have no effect.
    """
    annotated(annotations)
    return _counted("serial", start, stop, step)


def unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: bool = False,
    unroll_factor: int | None = None,
    annotations: Hints = None,
) -> Loop:
    """`serial`, with a hint to unroll it.

    Args:
        start: The first index. Given alone, it is the number of iterations from 0.
        stop: The index at which the loop ends, which is not reached.
        step: What is added to the index each time.
        explicit: Asks to unroll the loop wholly, which is also the default.
        unroll_factor: Asks to unroll this many iterations at a time.
        annotations: Its entry "pragma_unroll_factor" overrides `unroll_factor`.
    """
    if explicit and unroll_factor is not None:
        raise KernelValueError("T.unroll takes explicit=True or an unroll_factor, not both")
    return _counted(
        "unrolled",
        start,
        stop,
        step,
        factor=annotated(annotations, pragma_unroll_factor=unroll_factor)["pragma_unroll_factor"],
    )


def vectorized(start: Any, stop: Any = None, *, annotations: Hints = None) -> Loop:
    """Independent iterations in one thread, done with vector accesses where possible.

    Args:
        start: The first index. Given alone, it is the number of iterations from 0.
        stop: The index at which the loop ends, which is not reached.
        annotations: Labels for other tools. They have no effect.
    """
    annotated(annotations)
    return _counted("vectorized", start, stop)


class _Unsaid(int):
    """A default that can be told from the same number given on purpose."""


def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: int = _Unsaid(0),
    order: list[int] | None = None,
    stage: list[int] | None = None,
    sync: Any = None,
    group: Any = None,
    annotations: Hints = None,
) -> Loop:
    """A loop that computes what `serial` does, while its copies into shared memory run ahead of their use.

    Args:
        start: The first index. Given alone, it is the number of iterations from 0.
        stop: The index at which the loop ends, which is not reached.
        num_stages: How many iterations ahead the copies may run. Each stage takes another copy of their tiles. With 0,
            none runs ahead. If it is left out, the compiler may add stages where they take nothing from other blocks.
        order: It has no effect: the compiler orders the statements.
        stage: The stage of each statement. Only the largest counts, towards the depth of the pipeline.
        sync: It has no effect.
        group: It has no effect.
        annotations: Options by name, which override the arguments.
    """
    num_stages = annotated(annotations, num_stages=num_stages)["num_stages"]
    stages = static_int(num_stages, "num_stages")
    if stages < 0:
        raise KernelValueError(f"num_stages cannot be negative, but is {stages}")
    order, stage = ([int(entry) for entry in entries] if entries else None for entries in (order, stage))
    if order and stage and len(order) != len(stage):
        raise KernelValueError(f"order has {len(order)} entries, but stage has {len(stage)}")
    asked = None if isinstance(num_stages, _Unsaid) else stages
    return _counted("pipelined", start, stop, stages=asked, order=order, stage=stage)


def Parallel(
    *extents: Any,
    coalesced_width: int | None = None,
    loop_layout: Any = None,
    prefer_async: bool | None = None,
    annotations: Hints = None,
) -> Loop:
    """A loop whose iterations are unordered, and shared among the threads of the block.

    Args:
        *extents: The number of iterations along each axis. The loop gives an index for each.
        coalesced_width: How many neighbouring iterations each thread takes. By default the compiler chooses.
        loop_layout: A `T.Fragment` that says which thread runs each iteration.
        prefer_async: It has no effect: the compiler chooses which copies are asynchronous.
        annotations: Options by name, which override the arguments.
    """
    attrs = annotated(annotations, coalesced_width=coalesced_width, parallel_loop_layout=loop_layout)
    loop_layout = attrs.pop("parallel_loop_layout")
    if loop_layout is not None and not hasattr(loop_layout, "thread_map"):
        raise KernelTypeError(f"loop_layout must be a T.Fragment, but is {loop_layout!r}")
    if loop_layout is not None and len(loop_layout.shape) < len(extents):
        raise KernelValueError(f"the loop has {len(extents)} axes, but its loop_layout has {len(loop_layout.shape)}")

    def open_loop(tracer: Tracer, names: tuple[str, ...]) -> Any:
        layout = NO_EXPR if loop_layout is None else loop_layout.thread_map()
        indices = [wrap(index) for index in tracer.builder.open_parallel(names, irs(extents), layout, attrs)]
        tracer.enter("loop", math.prod(max(int(size), 0) for size in extents) if all(map(is_static, extents)) else None)
        return indices[0] if len(indices) == 1 else tuple(indices)

    return Loop(open_loop)


def parallel(start: Any, stop: Any = None, *, annotations: Hints = None) -> Loop:
    """`Parallel` over one axis.

    Args:
        start: The first index. Given alone, it is the number of iterations from 0.
        stop: The index at which the loop ends, which is not reached.
        annotations: As for `Parallel`.
    """
    if stop is None:
        return Parallel(start, annotations=annotations)
    return Loop(
        lambda tracer, names: start + Parallel(stop - start, annotations=annotations)._open_blocks(tracer, names)
    )


def grid(*extents: Any) -> Loop:
    """Nested `serial` loops, one for each of `extents`, with the last innermost."""

    def open_loops(tracer: Tracer, names: tuple[str, ...]) -> Any:
        indices = tuple(serial(extent)._open_blocks(tracer, names[axis:]) for axis, extent in enumerate(extents))
        return indices[0] if len(indices) == 1 else indices

    return Loop(open_loops)


def _at_least_one(size: Any) -> Any:
    return max(size, 1) if is_static(size) else size


def Persistent(
    domain: Any, wave_size: Any, index: Any, group_size: Any = 8, num_stages: int = 0, *, annotations: Any = None
) -> Loop:
    """A loop over one worker's share of a grid of tiles. It gives the coordinates of each.

    Tiles are ordered by group, then by the other axes, then within the group.

    Args:
        domain: The number of tiles along each axis.
        wave_size: The number of workers, usually of blocks.
        index: This worker's number.
        group_size: How many positions of the last axis form a group.
        num_stages: It has no effect: only `Pipelined` loops load ahead.
        annotations: Labels for other tools. They have no effect.
    """
    *others, last = domain
    width = apply("max", apply("min", group_size, last), 1)
    order = [ceildiv(last, width), *others, width]
    total = order[0]
    for size in order[1:]:
        total = total * size

    def open_loop(tracer: Tracer, _names: tuple[str, ...]) -> Any:
        item = serial(index, total, wave_size, annotations=annotations)._open_blocks(tracer, ("item",))
        group, *coordinates, position = index_to_coordinates(item, [_at_least_one(size) for size in order])
        coordinates.append(group * width + position)
        padding = last % width
        if not is_static(padding) or padding != 0:
            tracer.open_if(coordinates[-1] < last)
        return coordinates[0] if not others else tuple(coordinates)

    return Loop(open_loop)


def loop_break(span: Any = None) -> None:
    """The same as `break`."""
    current().jump("break_loop")


def continue_loop(span: Any = None) -> None:
    """The same as `continue`."""
    current().jump("continue_loop")
