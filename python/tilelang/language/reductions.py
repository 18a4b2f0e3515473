"""Reductions and scans along an axis of a tile, and reducers that accumulate over loops."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.buffer import Buffer, BufferLoad, as_access, as_buffer, tile
from tilelang.language.context import current
from tilelang.language.expr import NO_EXPR, is_static, static_int, typed
from tilelang.language.hints import Hints, annotated, one_of

__all__ = [
    "reduce", "reduce_sum", "reduce_max", "reduce_min", "reduce_absmax", "reduce_bitand", "reduce_bitor",
    "reduce_bitxor", "reduce_abssum", "cumsum", "cummax", "reducer_init", "reducer_update", "finalize_reducer",
]  # fmt: skip

_REDUCTIONS = ("sum", "max", "min", "abssum", "absmax", "bitand", "bitor", "bitxor")


def reduce(
    buffer: Any,
    out: Any,
    reduce_type: str,
    dim: int,
    clear: bool,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Hints = None,
) -> None:
    """Combines the elements of a tile along one axis.

    Args:
        buffer: The tile to reduce.
        out: The result, which has the other axes. The arithmetic is in its dtype.
        dim: The axis to reduce.
        reduce_type: "sum", "max", "min", "abssum", "absmax", "bitand", "bitor" or "bitxor".
        clear: Whether to overwrite `out`. If not, its old value is combined with the result.
        batch: It has no effect.
        nan_propagate: Whether a NaN makes a maximum or a minimum NaN. By default it is ignored.
        annotations: Options by name, which override the arguments.
    """
    nan_propagate = annotated(annotations, nan_propagate=nan_propagate)["nan_propagate"]
    nan_propagate = nan_propagate or batch is True  # which was the place of that argument in TileLang 0.1.9
    attrs = {
        "kind": one_of(reduce_type, _REDUCTIONS, "reduce_type"),
        "dim": static_int(dim, "dim"),
        "clear": bool(static_int(clear, "clear")),
        "propagate_nan": bool(nan_propagate),
    }
    current().builder.reduce(tile(buffer, "what is reduced"), tile(out, "out"), attrs)


def reduce_sum(
    buffer: Any,
    out: Any,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Hints = None,
) -> None:
    """The sums of a tile along one axis.

    Args:
        buffer: The tile to reduce.
        out: The result, which has the other axes. The arithmetic is in its dtype.
        dim: The axis to reduce.
        clear: Whether to overwrite `out`. If not, its old value is combined with the result.
        batch: It has no effect.
        nan_propagate: It matters only to maxima and minima.
        annotations: Options by name, which override the arguments.
    """
    reduce(buffer, out, "sum", dim, clear, batch, nan_propagate, annotations)


def reduce_max(
    buffer: Any,
    out: Any,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Hints = None,
) -> None:
    """The maxima of a tile along one axis.

    Args:
        buffer: The tile to reduce.
        out: The result, which has the other axes. The arithmetic is in its dtype.
        dim: The axis to reduce.
        clear: Whether to overwrite `out`. If not, its old value is combined with the result.
        batch: It has no effect.
        nan_propagate: Whether a NaN makes a maximum or a minimum NaN. By default it is ignored.
        annotations: Options by name, which override the arguments.
    """
    reduce(buffer, out, "max", dim, clear, batch, nan_propagate, annotations)


def reduce_min(
    buffer: Any,
    out: Any,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Hints = None,
) -> None:
    """The minima of a tile along one axis.

    Args:
        buffer: The tile to reduce.
        out: The result, which has the other axes. The arithmetic is in its dtype.
        dim: The axis to reduce.
        clear: Whether to overwrite `out`. If not, its old value is combined with the result.
        batch: It has no effect.
        nan_propagate: Whether a NaN makes a maximum or a minimum NaN. By default it is ignored.
        annotations: Options by name, which override the arguments.
    """
    reduce(buffer, out, "min", dim, clear, batch, nan_propagate, annotations)


def reduce_absmax(
    buffer: Any,
    out: Any,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Hints = None,
) -> None:
    """The largest magnitudes of a tile along one axis.

    Args:
        buffer: The tile to reduce.
        out: The result, which has the other axes. The arithmetic is in its dtype.
        dim: The axis to reduce.
        clear: Whether to overwrite `out`. If not, its old value is combined with the result.
        batch: It has no effect.
        nan_propagate: Whether a NaN makes a maximum or a minimum NaN. By default it is ignored.
        annotations: Options by name, which override the arguments.
    """
    reduce(buffer, out, "absmax", dim, clear, batch, nan_propagate, annotations)


def reduce_bitand(
    buffer: Any,
    out: Any,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Hints = None,
) -> None:
    """The bitwise and of a tile of integers along one axis.

    Args:
        buffer: The tile to reduce.
        out: The result, which has the other axes. The arithmetic is in its dtype.
        dim: The axis to reduce.
        clear: Whether to overwrite `out`. If not, its old value is combined with the result.
        batch: It has no effect.
        nan_propagate: It matters only to maxima and minima.
        annotations: Options by name, which override the arguments.
    """
    reduce(buffer, out, "bitand", dim, clear, batch, nan_propagate, annotations)


def reduce_bitor(
    buffer: Any,
    out: Any,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Hints = None,
) -> None:
    """The bitwise or of a tile of integers along one axis.

    Args:
        buffer: The tile to reduce.
        out: The result, which has the other axes. The arithmetic is in its dtype.
        dim: The axis to reduce.
        clear: Whether to overwrite `out`. If not, its old value is combined with the result.
        batch: It has no effect.
        nan_propagate: It matters only to maxima and minima.
        annotations: Options by name, which override the arguments.
    """
    reduce(buffer, out, "bitor", dim, clear, batch, nan_propagate, annotations)


def reduce_bitxor(
    buffer: Any,
    out: Any,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Hints = None,
) -> None:
    """The bitwise exclusive or of a tile of integers along one axis.

    Args:
        buffer: The tile to reduce.
        out: The result, which has the other axes. The arithmetic is in its dtype.
        dim: The axis to reduce.
        clear: Whether to overwrite `out`. If not, its old value is combined with the result.
        batch: It has no effect.
        nan_propagate: It matters only to maxima and minima.
        annotations: Options by name, which override the arguments.
    """
    reduce(buffer, out, "bitxor", dim, clear, batch, nan_propagate, annotations)


def reduce_abssum(buffer: Any, out: Any, dim: int = -1, batch: int = 1, annotations: Hints = None) -> None:
    """The sums of the magnitudes of a tile along one axis.

    Args:
        buffer: The tile to reduce.
        out: The result, which has the other axes. The arithmetic is in its dtype.
        dim: The axis to reduce.
        batch: It has no effect.
        annotations: Labels for other tools. They have no effect.
    """
    reduce(buffer, out, "abssum", dim, True, batch, annotations=annotations)


def _scan(kind: str, src: Any, dst: Any, dim: int, reverse: bool, annotations: Hints) -> None:
    annotated(annotations)
    attrs = {
        "kind": kind,
        "dim": static_int(dim, "dim"),
        "reverse": bool(reverse if is_static(reverse) else static_int(reverse, "reverse")),
    }
    current().builder.scan(tile(src, "the source"), tile(src if dst is None else dst, "the destination"), attrs)


def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Hints = None) -> None:
    """The running sums of a tile along one axis. Each includes its own element.

    Args:
        src: The tile.
        dst: A tile of the same shape for the result. By default `src` is overwritten.
        dim: The axis to sum along.
        reverse: Whether to start from the last element.
        annotations: Labels for other tools. They have no effect.
    """
    _scan("sum", src, dst, dim, reverse, annotations)


def cummax(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Hints = None) -> None:
    """The running maxima of a tile along one axis. Each includes its own element.

    Args:
        src: The tile.
        dst: A tile of the same shape for the result. By default `src` is overwritten.
        dim: The axis to go along.
        reverse: Whether to start from the last element.
        annotations: Labels for other tools. They have no effect.
    """
    _scan("max", src, dst, dim, reverse, annotations)


def reducer_init(reducer: Buffer, init: Any = None) -> None:
    """Starts `reducer`, which `alloc_reducer` made. `init`, if given, counts once in each element of the result."""
    reducer = as_buffer(reducer, "the reducer")
    current().builder.init_reducer(reducer.handle, NO_EXPR if init is None else typed(init, reducer.dtype))


def reducer_update(target: Any, value: Any) -> None:
    """Combines `value` into `target`, an element of a reducer, once for each iteration of the `T.Parallel`."""
    element = as_access(target, "the target")
    if not isinstance(element, BufferLoad):
        raise KernelTypeError(f"T.reducer_update needs an element, as in {element.buffer.name}[i]")
    current().builder.update_reducer(element.access, typed(value, element.dtype))


def finalize_reducer(reducer: Buffer, dst: Buffer | None = None, batch: int = 1, annotations: Hints = None) -> None:
    """Combines the partial results of a reducer across threads.

    Args:
        reducer: What `alloc_reducer` made.
        dst: A fragment for the result. By default it is the reducer itself.
        batch: It has no effect.
        annotations: Labels for other tools. They have no effect.
    """
    annotated(annotations)
    if batch < 1:
        raise KernelValueError(f"batch must be >= 1, but is {batch}")
    reducer = as_buffer(reducer, "the reducer")
    current().builder.finalize_reducer(reducer.handle, (reducer if dst is None else as_buffer(dst, "dst")).handle)
