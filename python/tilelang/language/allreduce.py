"""TVM's reduction across the threads of a block."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilelang import _core
from tilelang.errors import CompileError, KernelValueError
from tilelang.language.allocate import alloc_local, alloc_shared
from tilelang.language.buffer import BufferLoad, as_element
from tilelang.language.context import current
from tilelang.language.expr import PrimExpr, Var, apply, as_tuple, irs, operation, static_int, typed, wrap
from tilelang.language.kernel import current_launch
from tilelang.language.layouts import row_major_position
from tilelang.language.loops import serial
from tilelang.language.warps import sync_threads

__all__ = ["comm_reducer", "tvm_thread_allreduce"]


class comm_reducer:
    """How `tvm_thread_allreduce` combines values.

    Args:
        combiner: A function that takes the values of one thread, then those of another, and gives the combined ones.
        identity: For each value, the one that leaves any other unchanged.
    """

    def __init__(self, combiner: Callable[..., Any], identity: Any) -> None:
        self.combiner, self.identity = combiner, as_tuple(identity)

    def combine(self, left: Sequence[PrimExpr], right: Sequence[PrimExpr]) -> list[PrimExpr]:
        """The values `left` combined with the values `right`, in the types of the operands."""
        results = as_tuple(self.combiner(*left, *right))
        if len(results) != len(left):
            raise KernelValueError(f"the combiner gives {len(results)} values, but {len(left)} are reduced")
        return [wrap(typed(result, operand.dtype)) for result, operand in zip(results, left, strict=True)]


def tvm_thread_allreduce(count: Any, *operands: Any, dtype: Any = None) -> None:
    """Combines values across threads, as the enclosing `T.attr(T.comm_reducer(...), ...)` says.

    Args:
        count: The number of values that each thread gives.
        *operands: The values, a condition, an element for each result, and the thread indices to reduce over. A thread
            in which the condition does not hold gives the reducer's identity.
        dtype: It has no effect.
    """
    reducers = [frame.node for frame in current().frames if isinstance(getattr(frame, "node", None), comm_reducer)]
    if not reducers:
        raise CompileError('T.tvm_thread_allreduce must stand under T.attr(T.comm_reducer(...), "reduce_scope", ...)')
    reducer, count = reducers[-1], static_int(count, "the number of values")
    threads = operands[2 * count + 1 :]
    dims = [dim for dim, index in enumerate(current_launch().threads) if any(map(index.same_as, threads))]
    if count < 1 or len(reducer.identity) != count or not dims or len(dims) != len(threads):
        raise KernelValueError(
            "T.tvm_thread_allreduce takes a count, that many values, a condition, as many results, and thread "
            f"indices; its reducer has {len(reducer.identity)} identities"
        )
    results = [as_element(result, "a result") for result in operands[count + 1 : 2 * count + 1]]
    values = [
        apply("select", operands[count], wrap(typed(value, result.dtype)), wrap(typed(identity, result.dtype)))
        for value, identity, result in zip(operands, reducer.identity, results, strict=False)
    ]
    for dim in dims:
        _reduce_axis(reducer, values, results, dim)
        values = [result.buffer[tuple(result.indices)] for result in results]


def _reduce_axis(reducer: comm_reducer, values: list[PrimExpr], results: list[BufferLoad], dim: int) -> None:
    left, right = ([Var(side, result.dtype) for result in results] for side in ("left", "right"))
    rules = []
    for combined, a, b in zip(reducer.combine(left, right), left, right, strict=True):
        others = [symbol for symbol in (*left, *right) if symbol is not a and symbol is not b]
        if not _core.substitute([combined.ir], irs(others), [typed(0, each.dtype) for each in others])[0].same(
            combined.ir
        ):
            return _reduce_together(reducer, values, results, dim)
        axes = [operation("axis", a.dtype, number).ir for number in (0, 1)]
        rules += _core.substitute([combined.ir], irs([a, b]), axes)
    for value, result, rule in zip(values, results, rules, strict=True):
        current().call("thread_allreduce", result.span().bounds, value, rule, dim=dim)


def _reduce_together(reducer: comm_reducer, values: list[PrimExpr], results: list[BufferLoad], dim: int) -> None:
    """For values that depend on each other, as a maximum and its index do: each thread folds all, in the same order."""
    tracer, launch = current(), current_launch()
    tracer.names = ("gathered", "folded") * len(values)
    size = math.prod(launch.thread_extents)
    pairs = [(alloc_shared(size, value.dtype), alloc_local(1, value.dtype)) for value in values]

    def slot(index: Any) -> Any:
        indices = [index if axis == dim else thread for axis, thread in enumerate(launch.threads)]
        return row_major_position(indices[::-1], launch.thread_extents[::-1])

    for (gathered, _), value in zip(pairs, values, strict=True):
        gathered[slot(launch.threads[dim])] = value
    sync_threads()
    for gathered, folded in pairs:
        folded[0] = gathered[slot(0)]
    with serial(1, launch.thread_extents[dim]) as other:
        combined = reducer.combine([folded[0] for _, folded in pairs], [gathered[slot(other)] for gathered, _ in pairs])
        for (_, folded), value in zip(pairs, combined, strict=True):
            folded[0] = value
    sync_threads()
    for result, (_, folded) in zip(results, pairs, strict=True):
        result.assign(folded[0])
