"""Arithmetic, conditions and conversions, on scalars and vectors. Results have the operands' common dtype."""

from __future__ import annotations

import functools
import math
from typing import Any

from tilelang import _core
from tilelang.errors import KernelTypeError, KernelValueError, UnsupportedError
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import (
    Operators,
    PrimExpr,
    apply,
    is_value,
    operation,
    power,
    shared_value,
    to_ir,
    typed,
    wrap,
)

__all__ = [
    "min", "max", "abs", "floordiv", "floormod", "truncdiv", "truncmod", "shift_left", "shift_right", "bitwise_and",
    "bitwise_or", "bitwise_xor", "bitwise_not", "clz", "popcount", "__ffs", "Add", "Sub", "Mul", "EQ", "NE", "LT", "LE",
    "GT", "GE", "Div", "ceildiv", "align_up", "clamp", "clamp_symmetric", "pow", "And", "Or", "Not", "all", "any",
    "if_then_else", "Select", "likely", "cast", "Cast", "reinterpret", "infinity", "max_value", "min_value",
]  # fmt: skip


def converted(result: PrimExpr, dtype: Any) -> PrimExpr:
    """TVM's script gives each call its result's `dtype`."""
    return result if dtype is None else result.astype(dtype)


# ---- Arithmetic ----


def min(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The smaller of `a` and `b`. If one is NaN, it is the other. `dtype` converts the result."""
    return converted(apply("min", a, b), dtype)


def max(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The larger of `a` and `b`. If one is NaN, it is the other. `dtype` converts the result."""
    return converted(apply("max", a, b), dtype)


def abs(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The magnitude of `x`. `dtype` converts the result."""
    return converted(apply("abs", x), dtype)


def floordiv(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`a // b`: the quotient rounded down. `dtype` converts the result."""
    return converted(apply("floordiv", a, b), dtype)


def floormod(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`a % b`: the remainder with the divisor's sign. `dtype` converts the result."""
    return converted(apply("floormod", a, b), dtype)


def truncdiv(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The quotient of `a` and `b`, rounded towards zero as in C. `dtype` converts the result."""
    return converted(apply("truncdiv", a, b), dtype)


def truncmod(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The remainder of `a` divided by `b`, with the sign of `a` as in C. `dtype` converts the result."""
    return converted(apply("truncmod", a, b), dtype)


def shift_left(x: Any, y: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`x << y`, computed in at least 32 bits. `dtype` converts the result."""
    return converted(apply("shift_left", x, y), dtype)


def shift_right(x: Any, y: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`x >> y`, which keeps the sign of a signed type. `dtype` converts the result."""
    return converted(apply("shift_right", x, y), dtype)


def bitwise_and(x: Any, y: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`x & y`. `dtype` converts the result."""
    return converted(apply("bit_and", x, y), dtype)


def bitwise_or(x: Any, y: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`x | y`. `dtype` converts the result."""
    return converted(apply("bit_or", x, y), dtype)


def bitwise_xor(x: Any, y: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`x ^ y`. `dtype` converts the result."""
    return converted(apply("bit_xor", x, y), dtype)


def bitwise_not(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`~x`. `dtype` converts the result."""
    return converted(apply("bit_not", x), dtype)


def clz(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The number of leading zero bits of the integer `x`. `dtype` converts the result."""
    return converted(apply("clz", x), dtype)


def popcount(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The number of set bits of the integer `x`. `dtype` converts the result."""
    return converted(apply("popcount", x), dtype)


def __ffs(value: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The position of the lowest set bit of `value`, from 1, or 0 if none is set. `dtype` converts the result."""
    return converted(apply("ffs", value), dtype)


# The operators again, under the names of TVM's nodes.


def Add(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`a + b`. `dtype` converts the result."""
    return converted(apply("add", a, b), dtype)


def Sub(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`a - b`. `dtype` converts the result."""
    return converted(apply("sub", a, b), dtype)


def Mul(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`a * b`. `dtype` converts the result."""
    return converted(apply("mul", a, b), dtype)


def EQ(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`a == b`. `dtype` converts the result."""
    return converted(apply("eq", a, b), dtype)


def NE(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`a != b`. `dtype` converts the result."""
    return converted(apply("ne", a, b), dtype)


def LT(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`a < b`. `dtype` converts the result."""
    return converted(apply("lt", a, b), dtype)


def LE(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`a <= b`. `dtype` converts the result."""
    return converted(apply("le", a, b), dtype)


def GT(a: Any, b: Any, span: Any = None) -> PrimExpr:
    """`a > b`."""
    return LT(b, a)


def GE(a: Any, b: Any, span: Any = None) -> PrimExpr:
    """`a >= b`."""
    return LE(b, a)


def Div(a: Any, b: Any, span: Any = None) -> PrimExpr:
    """`a / b` as in C, which rounds integers towards zero."""
    return apply("div" if "float" in to_ir(a).type + to_ir(b).type else "truncdiv", a, b)


def ceildiv(lhs: Any, rhs: Any, span: Any = None) -> PrimExpr:
    """`lhs / rhs` rounded up, as for the number of tiles that cover an axis."""
    return wrap(_core.ceildiv(to_ir(lhs), to_ir(rhs)))


def align_up(x: Any, y: Any) -> PrimExpr:
    """The first multiple of `y` that is not below `x`."""
    return ceildiv(x, y) * y


def clamp(dst: Any, min_val: Any, max_val: Any) -> PrimExpr:
    """The value `dst`, brought within `min_val` and `max_val`. NaN gives `min_val`."""
    return min(max(dst, min_val), max_val)


def clamp_symmetric(x: Any, limit: Any) -> PrimExpr:
    """`x`, brought within -`limit` and `limit`, which is positive. It keeps the sign of zero, and either NaN."""
    x = shared_value(x)
    element = x.dtype.with_lanes(1)
    if element not in ("float16", "bfloat16", "float32"):
        raise KernelTypeError(f"T.clamp_symmetric takes float16, bfloat16 or float32, but is given {x.dtype}")
    if isinstance(limit, Operators) and limit.dtype.with_lanes(1) != element:
        raise KernelTypeError(f"T.clamp_symmetric needs a limit of {element}, like its value, not of {limit.dtype}")
    return apply("copysign", apply("min", abs(x), wrap(typed(limit, element)), propagate_nan=True), x)


def pow(x: Any, y: Any, span: Any = None) -> PrimExpr:
    """`x` to the power `y`. A static whole `y` multiplies out, so negative and integer bases work."""
    return power(x, y)


# ---- Conditions ----


def And(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """Whether both `a` and `b` hold. `b` is evaluated only if `a` holds. `dtype` converts the result."""
    return converted(apply("logical_and", a, b), dtype)


def Or(a: Any, b: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """Whether `a` or `b` holds. `b` is evaluated only if `a` does not hold. `dtype` converts the result."""
    return converted(apply("logical_or", a, b), dtype)


def Not(a: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """Whether `a` does not hold. `dtype` converts the result."""
    return converted(apply("logical_not", a), dtype)


def all(*conditions: Any) -> PrimExpr:
    """Whether all of `conditions` hold."""
    return functools.reduce(And, conditions, wrap(to_ir(True)))


def any(*conditions: Any) -> PrimExpr:
    """Whether any of `conditions` holds."""
    return functools.reduce(Or, conditions, wrap(to_ir(False)))


def if_then_else(cond: Any, t: Any, f: Any, span: Any = None) -> PrimExpr:
    """`t` where `cond` holds, else `f`. Only the chosen one is evaluated, so it can guard a load."""
    return apply("select", cond, t, f)


def Select(condition: Any, true_value: Any, false_value: Any, span: Any = None) -> PrimExpr:
    """The same as `if_then_else(condition, true_value, false_value)`."""
    return apply("select", condition, true_value, false_value)


def likely(value: Any, span: Any = None) -> Any:
    """`value` itself."""
    return value


# ---- Types ----


def cast(value: Any, dtype: Any, round: str = "", sat: bool = True, rbits: Any = None, span: Any = None) -> PrimExpr:
    """Converts a value. Floats narrow to the nearest even value, saturate in 8 bits, and truncate to integers.

    Args:
        value: The value to convert.
        dtype: The type of the result.
        round: "" or "rn" rounds to the nearest. "rs" rounds stochastically, from float32 to float16, bfloat16,
            float8_e4m3fn, float8_e5m2 or float4_e2m1fn, and saturates. It needs sm_100a or sm_103a.
        sat: Whether 8-bit floats saturate. Only `True` is supported.
        rbits: 32 random bits for "rs". In a `T.vectorized` or `T.Parallel` loop, two neighbouring 16-bit results or
            four narrower ones may share them. Otherwise a result uses only some of the lower 24.
    """
    if round not in ("", "rn", "rz", "rp", "rm", "rs"):
        raise KernelValueError(f"Invalid round {round!r}: the modes are rn, rz, rp, rm and rs")
    if not isinstance(sat, bool):
        raise KernelValueError(f"Invalid sat {sat!r}: it must be a bool")
    if (round == "rs") != (rbits is not None):
        raise KernelValueError(f"rbits is {'required' if rbits is None else 'only valid'} with round='rs'")
    if round not in ("", "rn", "rs") or not sat:
        raise UnsupportedError(f"a cast with {f'round={round!r}' if sat else 'sat=False'} is not supported")
    if round != "rs":
        return wrap(typed(value, dtype))
    if DType(dtype) not in map(DType, ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn")):
        raise KernelTypeError(f"stochastic rounding gives no {dtype}", hint="cast to a float of 16, 8 or 4 bits")
    return operation("round_randomly", dtype, typed(value, "float32"), typed(rbits, "uint32"), 0)


def Cast(dtype: Any, value: Any, span: Any = None) -> PrimExpr:
    """The same as `cast(value, dtype)`."""
    return wrap(typed(value, dtype))


def reinterpret(value: Any = None, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The bits of `value` as another `dtype` of the same size. The type may come first."""
    if not is_value(value):
        value, dtype = dtype, value
    return wrap(_core.reinterpret(DType(dtype), to_ir(value)))


def infinity(dtype: Any, span: Any = None) -> PrimExpr:
    """Positive infinity in `dtype`."""
    dtype = DType(dtype)
    if not dtype.is_float() or (dtype.bits <= 8 and dtype.with_lanes(1) != "float8_e5m2"):
        raise KernelValueError(f"{dtype} has no infinity", hint="T.max_value gives its largest value")
    return dtype(math.inf)


def max_value(dtype: Any, span: Any = None) -> PrimExpr:
    """The largest finite value of `dtype`."""
    dtype = DType(dtype)
    if dtype.is_float():
        return dtype(_core.largest_float(dtype.with_lanes(1)))
    return dtype(2 ** (dtype.bits - dtype.startswith("int")) - 1)


def min_value(dtype: Any, span: Any = None) -> PrimExpr:
    """The lowest finite value of `dtype`."""
    dtype = DType(dtype)
    if dtype.is_float():
        return dtype(2.0**-127) if "e8m0" in dtype else dtype(-_core.largest_float(dtype.with_lanes(1)))
    return dtype(-(2 ** (dtype.bits - 1)) if dtype.startswith("int") else 0)
