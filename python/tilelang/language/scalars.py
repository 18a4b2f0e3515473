"""Functions of scalars and vectors. Results have the operands' common dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tilelang import _core
from tilelang.errors import KernelIndexError, KernelTypeError, KernelValueError, UnsupportedError
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import (
    Operators,
    PrimExpr,
    apply,
    is_value,
    operation,
    power,
    shared_value,
    static_int,
    to_ir,
    typed,
    wrap,
)


def _as(dtype: Any, result: PrimExpr) -> PrimExpr:
    """TVM's script gives each call its result's `dtype`."""
    return result if dtype is None else result.astype(dtype)


def _function(name: str, doc: str, count: int = 1, op: str | None = None, **attrs: Any) -> Callable[..., PrimExpr]:
    def function(*operands: Any, dtype: Any = None, span: Any = None) -> PrimExpr:
        if len(operands) != count:
            raise KernelTypeError(f"T.{name} takes {count} operands, but is given {len(operands)}")
        return _as(dtype, apply(op or name, *operands, **attrs))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


# ---- Arithmetic ----

min = _function("min", "The smaller operand. With one NaN, the other operand.", 2)
max = _function("max", "The larger operand. With one NaN, the other operand.", 2)
abs = _function("abs", "The magnitude.")
floordiv = _function("floordiv", "The quotient rounded down, as `//`.", 2)
floormod = _function("floormod", "The remainder with the divisor's sign, as `%`.", 2)
truncdiv = _function("truncdiv", "The quotient rounded towards zero, as in C.", 2)
truncmod = _function("truncmod", "The remainder with the dividend's sign, as in C.", 2)
shift_left = _function("shift_left", "`a << b`, computed in at least 32 bits.", 2)
shift_right = _function("shift_right", "`a >> b`, which keeps the sign of a signed type.", 2)
bitwise_and = _function("bitwise_and", "`a & b`.", 2, "bit_and")
bitwise_or = _function("bitwise_or", "`a | b`.", 2, "bit_or")
bitwise_xor = _function("bitwise_xor", "`a ^ b`.", 2, "bit_xor")
bitwise_not = _function("bitwise_not", "`~a`.", 1, "bit_not")
clz = _function("clz", "The number of leading zero bits.")
popcount = _function("popcount", "The number of set bits.")
__ffs = _function("ffs", "The position of the lowest set bit, from 1; 0 for zero.")


# The operators again, under the names of TVM's nodes.
Add, Sub, Mul = (
    _function("Add", "`a + b`.", 2, "add"),
    _function("Sub", "`a - b`.", 2, "sub"),
    _function("Mul", "`a * b`.", 2, "mul"),
)
EQ, NE = _function("EQ", "`a == b`.", 2, "eq"), _function("NE", "`a != b`.", 2, "ne")
LT, LE = _function("LT", "`a < b`.", 2, "lt"), _function("LE", "`a <= b`.", 2, "le")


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
    """The quotient rounded up."""
    return wrap(_core.ceildiv(to_ir(lhs), to_ir(rhs)))


def align_up(x: Any, y: Any) -> PrimExpr:
    """The first multiple of `y` that is not below `x`."""
    return ceildiv(x, y) * y


def clamp(dst: Any, min_val: Any, max_val: Any) -> PrimExpr:
    """`dst`, brought within the limits. NaN gives `min_val`."""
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

And = _function("And", "Whether both hold. The second is evaluated only if the first does.", 2, "logical_and")
Or = _function("Or", "Whether either holds. The second is evaluated only if the first does not.", 2, "logical_or")
Not = _function("Not", "Whether the operand does not hold.", 1, "logical_not")


def all(*conditions: Any) -> PrimExpr:
    """Whether every condition holds."""
    return functools.reduce(And, conditions, wrap(to_ir(True)))


def any(*conditions: Any) -> PrimExpr:
    """Whether some condition holds."""
    return functools.reduce(Or, conditions, wrap(to_ir(False)))


def if_then_else(cond: Any, t: Any, f: Any, span: Any = None) -> PrimExpr:
    """`t` where `cond` holds, else `f`. Only the chosen one is evaluated, so it can guard a load."""
    return apply("select", cond, t, f)


def Select(condition: Any, true_value: Any, false_value: Any, span: Any = None) -> PrimExpr:
    """The same as `if_then_else`."""
    return apply("select", condition, true_value, false_value)


def likely(value: Any, span: Any = None) -> Any:
    """`value` itself."""
    return value


# ---- Types ----


def cast(value: Any, dtype: Any, round: str = "", sat: bool = True, rbits: Any = None, span: Any = None) -> PrimExpr:
    """`value` as `dtype`. Floats narrow to the nearest even value, saturate in 8 bits, and truncate to integers."""
    if round not in ("", "rn", "rz", "rp", "rm", "rs"):
        raise KernelValueError(f"Invalid round {round!r}: the modes are rn, rz, rp, rm and rs")
    if not isinstance(sat, bool):
        raise KernelValueError(f"Invalid sat {sat!r}: it must be a bool")
    if (round == "rs") != (rbits is not None):
        raise KernelValueError(f"rbits is {'required' if rbits is None else 'only valid'} with round='rs'")
    if round not in ("", "rn") or not sat:
        raise UnsupportedError(f"a cast with {f'round={round!r}' if sat else 'sat=False'} is not supported")
    return wrap(typed(value, dtype))


def Cast(dtype: Any, value: Any, span: Any = None) -> PrimExpr:
    """`cast` with the type first."""
    return wrap(typed(value, dtype))


def reinterpret(value: Any = None, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The bits of `value` as another type of the same size. The type may come first."""
    if not is_value(value):
        value, dtype = dtype, value
    return wrap(_core.reinterpret(DType(dtype), to_ir(value)))


def infinity(dtype: Any, span: Any = None) -> PrimExpr:
    """Positive infinity."""
    dtype = DType(dtype)
    if not dtype.is_float() or (dtype.bits <= 8 and dtype.with_lanes(1) != "float8_e5m2"):
        raise KernelValueError(f"{dtype} has no infinity", hint="T.max_value gives its largest value")
    return dtype(math.inf)


def max_value(dtype: Any, span: Any = None) -> PrimExpr:
    """The largest finite value."""
    dtype = DType(dtype)
    if dtype.is_float():
        return dtype(_core.largest_float(dtype.with_lanes(1)))
    return dtype(2 ** (dtype.bits - dtype.startswith("int")) - 1)


def min_value(dtype: Any, span: Any = None) -> PrimExpr:
    """The lowest finite value."""
    dtype = DType(dtype)
    if dtype.is_float():
        return dtype(2.0**-127) if "e8m0" in dtype else dtype(-_core.largest_float(dtype.with_lanes(1)))
    return dtype(-(2 ** (dtype.bits - 1)) if dtype.startswith("int") else 0)


# ---- Vectors ----


def Broadcast(value: Any, lanes: int, span: Any = None) -> PrimExpr:
    """A vector with `value` in every lane."""
    value = shared_value(value)
    return value.astype(value.dtype.with_lanes(static_int(lanes, "a lane count")))


def extract_lane(vector: Any, lane: int, span: Any = None) -> PrimExpr:
    """One lane of a vector."""
    if not isinstance(vector, Operators):
        raise KernelTypeError(f"extract_lane expects a PrimExpr, but got {vector!r}")
    dtype, lane = DType(vector.ir.type), static_int(lane, "the lane")
    if dtype.lanes == 1:
        raise KernelValueError(f"extract_lane expects a vector expression, but got {dtype}")
    if not 0 <= lane < dtype.lanes:
        raise KernelIndexError(f"lane {lane} is out of bounds for {dtype}")
    return operation("extract_lane", dtype.with_lanes(1), vector, lane)


def Shuffle(vectors: Any, indices: Any, span: Any = None) -> PrimExpr:
    """The chosen lanes of `vectors` put end to end."""
    values = [shared_value(vector) for vector in vectors]
    lanes = [extract_lane(v, lane) if v.dtype.lanes > 1 else v for v in values for lane in range(v.dtype.lanes)]
    return lanes[0].dtype.with_lanes(len(indices))(*(lanes[index] for index in indices))


def _on_pairs(name: str, op: str, count: int) -> Callable[..., PrimExpr]:
    def function(*operands: Any) -> PrimExpr:
        types = {to_ir(operand).type for operand in operands}
        if len(operands) != count or len(types) != 1 or not types <= {"float32x2", "float16x2", "bfloat16x2"}:
            raise KernelValueError(
                f"T.{name} takes {count} pairs of one float type, but got {', '.join(sorted(types))}"
            )
        return apply(op, *operands)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{op}` on float32x2, float16x2 or bfloat16x2."
    return function


add2, sub2, mul2 = _on_pairs("add2", "add", 2), _on_pairs("sub2", "sub", 2), _on_pairs("mul2", "mul", 2)
max2, min2 = _on_pairs("max2", "max", 2), _on_pairs("min2", "min", 2)
fma2, abs2 = _on_pairs("fma2", "fma", 3), _on_pairs("abs2", "abs", 1)

# ---- Mathematics. Integers are converted to float32. ----

exp = _function("exp", "e to the power x.")
exp2 = _function("exp2", "2 to the power x.")
exp10 = _function("exp10", "10 to the power x.")
log = _function("log", "The natural logarithm.")
log2 = _function("log2", "The logarithm to base 2.")
log10 = _function("log10", "The logarithm to base 10.")
log1p = _function("log1p", "log(1 + x), accurate near zero.")
sqrt = _function("sqrt", "The square root.")
rsqrt = _function("rsqrt", "1 / sqrt(x).")
erf = _function("erf", "The error function.")
sin = _function("sin", "The sine.")
cos = _function("cos", "The cosine.")
tan = _function("tan", "The tangent.")
asin = _function("asin", "The inverse sine.")
acos = _function("acos", "The inverse cosine.")
atan = _function("atan", "The inverse tangent.")
sinh = _function("sinh", "The hyperbolic sine.")
cosh = _function("cosh", "The hyperbolic cosine.")
tanh = _function("tanh", "The hyperbolic tangent.")
asinh = _function("asinh", "The inverse hyperbolic sine.")
acosh = _function("acosh", "The inverse hyperbolic cosine.")
atanh = _function("atanh", "The inverse hyperbolic tangent.")
floor = _function("floor", "The whole number at or below x.")
ceil = _function("ceil", "The whole number at or above x.")
trunc = _function("trunc", "The whole part of x.")
nearbyint = _function("nearbyint", "The nearest whole number, ties to even.", op="round_even")
fmod = _function("fmod", "The remainder of x / y, with the sign of x.", 2)
atan2 = _function("atan2", "The angle of the point whose y and x are given.", 2)
hypot = _function("hypot", "sqrt(x * x + y * y), without overflow.", 2)
copysign = _function("copysign", "The magnitude of x with the sign of y.", 2)
nextafter = _function("nextafter", "The neighbour of x on the side of y.", 2)
ldexp = _function("ldexp", "x times 2 to a whole power.", 2)
fma = _function("fma", "x * y + z, rounded once.", 3)
isnan = _function("isnan", "Whether x is NaN.")
isinf = _function("isinf", "Whether x is infinite.")
isfinite = _function("isfinite", "Whether x is neither infinite nor NaN.")
fast_rcp = _function("fast_rcp", "1 / x, approximately.")


def _approximate(op: str) -> Callable[..., PrimExpr]:
    def function(x: Any, dtype: Any = None) -> PrimExpr:
        given = DType(to_ir(x).type)
        if not given.is_float() or given.bits < 16:
            raise KernelTypeError(f"T.__{op} only supports floating-point inputs, but got {given}")
        return _as(dtype, apply(op, x, approximate=True))

    function.__name__ = function.__qualname__ = f"__{op}"
    function.__doc__ = f"`{op}`, approximately."
    return function


__exp = _approximate("exp")
__exp10 = _approximate("exp10")
__log = _approximate("log")
__log2 = _approximate("log2")
__log10 = _approximate("log10")
__sin = _approximate("sin")
__cos = _approximate("cos")
__tan = _approximate("tan")


def sigmoid(x: Any, dtype: Any = None) -> PrimExpr:
    """1 / (1 + exp(-x))."""
    x = wrap(to_ir(x))
    wide = x.astype("float32") if x.dtype.bits < 32 or not x.dtype.is_float() else x
    result = 1 / (1 + exp(-wide))
    return _as(dtype, result.astype(x.dtype) if x.dtype.is_float() else result)


def round(x: Any, rounding_mode: str = "ties-to-even", span: Any = None, dtype: Any = None) -> PrimExpr:
    """The nearest whole number. Ties go "ties-to-even" or "ties-away-from-zero"."""
    modes = {"ties-to-even": "round_even", "ties-away-from-zero": "round_away"}
    if rounding_mode not in modes:
        raise KernelValueError(f"Invalid rounding mode {rounding_mode!r}: the modes are {' and '.join(modes)}")
    return _as(dtype, apply(modes[rounding_mode], x))


def _ieee(name: str, op: str, count: int, doc: str) -> Callable[..., PrimExpr]:
    def function(*operands: Any, rounding_mode: str = "rn") -> PrimExpr:
        if len(operands) == count + 1:
            operands, rounding_mode = operands[:-1], operands[-1]
        if len(operands) != count:
            raise KernelTypeError(f"T.{name} takes {count} operands, but is given {len(operands)}")
        if rounding_mode not in ("rn", "rz", "ru", "rd"):
            raise KernelValueError(f"Invalid rounding mode {rounding_mode!r}: the modes are rn, rz, ru and rd")
        result = apply(op, *operands, rounding=rounding_mode)
        if result.dtype.bits < 32 and rounding_mode != "rn":
            raise KernelValueError("Only rounding mode 'rn' is available for half precision")
        if op == "ieee_rsqrt" and result.dtype.bits > 32:
            raise KernelValueError("T.ieee_frsqrt is not supported for float64")
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{doc}, rounded as `rounding_mode` says, and never fused or approximated."
    return function


ieee_add = _ieee("ieee_add", "ieee_add", 2, "x + y")
ieee_sub = _ieee("ieee_sub", "ieee_sub", 2, "x - y")
ieee_mul = _ieee("ieee_mul", "ieee_mul", 2, "x * y")
ieee_fdiv = _ieee("ieee_fdiv", "ieee_div", 2, "x / y")
ieee_fmaf = _ieee("ieee_fmaf", "ieee_fma", 3, "x * y + z")
ieee_frcp = _ieee("ieee_frcp", "ieee_rcp", 1, "1 / x")
ieee_fsqrt = _ieee("ieee_fsqrt", "ieee_sqrt", 1, "The square root")
ieee_frsqrt = _ieee("ieee_frsqrt", "ieee_rsqrt", 1, "1 / sqrt(x)")
