"""Atomic operations, on an element in each thread or on a whole tile."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelValueError
from tilelang.language.buffer import Buffer, BufferLoad, BufferRegion, Variable, as_access, as_element, tile
from tilelang.language.context import current
from tilelang.language.expr import PrimExpr, operation, typed
from tilelang.language.hints import Hints, annotated, one_of

__all__ = [
    "atomic_add", "atomic_max", "atomic_min", "atomic_or", "atomic_addx2", "atomic_addx4", "atomic_load",
    "atomic_store",
]  # fmt: skip

_ORDERS = ("relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst")


def _on_element(kind: str, element: BufferLoad, value: Any, order: str | None, return_prev: bool) -> Any:
    lanes = value.dtype.lanes // element.dtype.lanes if isinstance(value, PrimExpr) else 1
    dtype = element.dtype.with_lanes(max(lanes, 1) * element.dtype.lanes)
    operands = (element.span(max(lanes, 1)).bounds, typed(value, dtype))
    if return_prev:
        return operation("atomic", dtype, *operands, kind=kind, order=order)
    return current().call("atomic", *operands, kind=kind, order=order)


def _atomic(
    kind: str, dst: Any, value: Any, order: str | None, return_prev: bool, annotations: Hints, use_tma: bool = False
) -> Any:
    order, use_tma = annotated(annotations, memory_order=order, use_tma=use_tma).values()
    order = one_of(order, _ORDERS, "memory_order")
    target = as_access(dst, "the destination")
    value_is_tile = isinstance(value, (Buffer, BufferRegion))
    if isinstance(target, BufferLoad) and not value_is_tile:
        return _on_element(kind, target, value, order, return_prev)
    if return_prev:
        raise KernelValueError(f"return_prev needs one element, but atomic_{kind} is given a tile")
    builder = current().builder
    if isinstance(dst, Buffer) and isinstance(value, Buffer):
        builder.check_same_shape(value.handle, dst.handle)
    if value_is_tile or (isinstance(value, BufferLoad) and not isinstance(value, Variable)):
        operand = tile(value, "the value")
    else:
        operand = builder.let("value", typed(value, target.dtype))
    return builder.atomic_tile(
        tile(dst, "the destination"), operand, {"kind": kind, "order": order, "use_tma": use_tma}
    )


def atomic_add(
    dst: Any,
    value: Any,
    memory_order: str | None = None,
    return_prev: bool = False,
    use_tma: bool = False,
    annotations: Hints = None,
) -> Any:
    """Adds atomically. With a buffer or a region on either side, the threads share the work.

    Args:
        dst: The element or the tile to update.
        value: A value, or a tile.
        memory_order: "relaxed" (the default), "consume", "acquire", "release", "acq_rel" or "seq_cst", as in C++.
        return_prev: Whether to return the value that the element had before.
        use_tma: Whether to prefer TMA for adding a shared tile to a global one.
        annotations: Options by name, which override the arguments.
    """
    return _atomic("add", dst, value, memory_order, return_prev, annotations, bool(use_tma))


def atomic_max(
    dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False, annotations: Hints = None
) -> Any:
    """Sets `dst` to the larger of itself and `value`, atomically. On a tile, the threads share the work.

    Args:
        dst: The element or the tile to update.
        value: A value, or a tile.
        memory_order: "relaxed" (the default), "consume", "acquire", "release", "acq_rel" or "seq_cst", as in C++.
        return_prev: Whether to return the value that the element had before.
        annotations: Options by name, which override the arguments.
    """
    return _atomic("max", dst, value, memory_order, return_prev, annotations)


def atomic_min(
    dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False, annotations: Hints = None
) -> Any:
    """Sets `dst` to the smaller of itself and `value`, atomically. On a tile, the threads share the work.

    Args:
        dst: The element or the tile to update.
        value: A value, or a tile.
        memory_order: "relaxed" (the default), "consume", "acquire", "release", "acq_rel" or "seq_cst", as in C++.
        return_prev: Whether to return the value that the element had before.
        annotations: Options by name, which override the arguments.
    """
    return _atomic("min", dst, value, memory_order, return_prev, annotations)


def atomic_or(dst: Any, value: Any, memory_order: str | None = None, return_prev: bool = False) -> Any:
    """Sets bits of one integer element atomically.

    Args:
        dst: The element to update.
        value: The bits to set.
        memory_order: "relaxed" (the default), "consume", "acquire", "release", "acq_rel" or "seq_cst", as in C++.
        return_prev: Whether to return the value that the element had before.
    """
    element = as_element(dst, "the destination")
    if element.dtype.is_float():
        raise KernelValueError(f"atomic_or needs an integer dtype, but {element.buffer.name} is {element.dtype}")
    return _on_element("or", element, value, one_of(memory_order, _ORDERS, "memory_order"), return_prev)


def _add_vector(lanes: int, dst: Any, value: Any, return_prev: bool) -> Any:
    if not isinstance(value, PrimExpr) or value.dtype.lanes != lanes:
        value = as_element(value, "the value").span(lanes)
    element = as_element(dst, "the destination")
    return _on_element("add", element, value.astype(element.dtype), None, return_prev)


def atomic_addx2(dst: Any, value: Any, return_prev: bool = False) -> Any:
    """Adds to two neighbouring elements, each atomically.

    Args:
        dst: The first of the elements to update.
        value: A vector of two lanes, or the first of two elements.
        return_prev: Whether to return the values that the elements had before.
    """
    return _add_vector(2, dst, value, return_prev)


def atomic_addx4(dst: Any, value: Any, return_prev: bool = False) -> Any:
    """Adds to four neighbouring elements, each atomically.

    Args:
        dst: The first of the elements to update.
        value: A vector of four lanes, or the first of four elements.
        return_prev: Whether to return the values that the elements had before.
    """
    return _add_vector(4, dst, value, return_prev)


def _check_order(name: str, order: str, refused: tuple[str, ...]) -> None:
    if order in refused or order not in _ORDERS:
        allowed = ", ".join(each for each in _ORDERS if each not in refused)
        raise KernelValueError(f"{name} does not support memory_order={order!r}, only {allowed}")


def atomic_load(src: Any, memory_order: str = "seq_cst") -> PrimExpr:
    """Reads the element `src` atomically. `memory_order` is "relaxed", "consume", "acquire" or "seq_cst"."""
    _check_order("atomic_load", memory_order, ("release", "acq_rel"))
    element = as_element(src, "the source")
    return operation("atomic_load", element.dtype, element.span().bounds, order=memory_order)


def atomic_store(dst: Any, src: Any, memory_order: str = "seq_cst") -> None:
    """Writes the value `src` to the element `dst` atomically. `memory_order` is "relaxed", "release" or "seq_cst"."""
    _check_order("atomic_store", memory_order, ("consume", "acquire", "acq_rel"))
    element = as_element(dst, "the destination")
    current().call("atomic_store", element.span().bounds, typed(src, element.dtype), order=memory_order)
