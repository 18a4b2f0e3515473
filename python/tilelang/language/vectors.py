"""Vectors: values of several lanes, such as `float16x2`, that one thread holds."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelIndexError, KernelTypeError, KernelValueError
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import (
    Operators,
    PrimExpr,
    apply,
    operation,
    shared_value,
    static_int,
    to_ir,
)

__all__ = ["Broadcast", "extract_lane", "Shuffle", "add2", "sub2", "mul2", "max2", "min2", "fma2", "abs2"]


def Broadcast(value: Any, lanes: int, span: Any = None) -> PrimExpr:
    """A vector of `lanes` lanes, with `value` in each."""
    value = shared_value(value)
    return value.astype(value.dtype.with_lanes(static_int(lanes, "a lane count")))


def extract_lane(vector: Any, lane: int, span: Any = None) -> PrimExpr:
    """The scalar in one `lane` of `vector`. The lane is a compile-time integer."""
    if not isinstance(vector, Operators):
        raise KernelTypeError(f"extract_lane expects a PrimExpr, but got {vector!r}")
    dtype, lane = DType(vector.ir.type), static_int(lane, "the lane")
    if dtype.lanes == 1:
        raise KernelValueError(f"extract_lane expects a vector expression, but got {dtype}")
    if not 0 <= lane < dtype.lanes:
        raise KernelIndexError(f"lane {lane} is out of bounds for {dtype}")
    return operation("extract_lane", dtype.with_lanes(1), vector, lane)


def Shuffle(vectors: Any, indices: Any, span: Any = None) -> PrimExpr:
    """A vector of the lanes at `indices` among those of `vectors` put end to end."""
    values = [shared_value(vector) for vector in vectors]
    lanes = [extract_lane(v, lane) if v.dtype.lanes > 1 else v for v in values for lane in range(v.dtype.lanes)]
    return lanes[0].dtype.with_lanes(len(indices))(*(lanes[index] for index in indices))


def _on_pairs(op: str, *operands: Any) -> PrimExpr:
    types = {to_ir(operand).type for operand in operands}
    if len(types) != 1 or not types <= {"float32x2", "float16x2", "bfloat16x2"}:
        raise KernelValueError(
            f"T.{op}2 takes {len(operands)} pairs of one float type, but got {', '.join(sorted(types))}"
        )
    return apply(op, *operands)


def add2(x: Any, y: Any) -> PrimExpr:
    """`x + y` in each lane of a float32x2, float16x2 or bfloat16x2."""
    return _on_pairs("add", x, y)


def sub2(x: Any, y: Any) -> PrimExpr:
    """`x - y` in each lane of a float32x2, float16x2 or bfloat16x2."""
    return _on_pairs("sub", x, y)


def mul2(x: Any, y: Any) -> PrimExpr:
    """`x * y` in each lane of a float32x2, float16x2 or bfloat16x2."""
    return _on_pairs("mul", x, y)


def max2(x: Any, y: Any) -> PrimExpr:
    """The larger of `x` and `y` in each lane of a float32x2, float16x2 or bfloat16x2."""
    return _on_pairs("max", x, y)


def min2(x: Any, y: Any) -> PrimExpr:
    """The smaller of `x` and `y` in each lane of a float32x2, float16x2 or bfloat16x2."""
    return _on_pairs("min", x, y)


def fma2(x: Any, y: Any, z: Any) -> PrimExpr:
    """`x * y + z`, rounded once, in each lane of a float32x2, float16x2 or bfloat16x2."""
    return _on_pairs("fma", x, y, z)


def abs2(x: Any) -> PrimExpr:
    """The magnitude of `x` in each lane of a float32x2, float16x2 or bfloat16x2."""
    return _on_pairs("abs", x)
