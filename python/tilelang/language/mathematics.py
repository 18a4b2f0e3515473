"""Mathematical functions. They convert integers to float32, and are precise unless `tl.enable_fast_math` is set."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import (
    PrimExpr,
    apply,
    to_ir,
    wrap,
)
from tilelang.language.scalars import converted

__all__ = [
    "exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "erf", "sin", "cos", "tan", "asin",
    "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "floor", "ceil", "trunc", "nearbyint",
    "fmod", "hypot", "copysign", "nextafter", "ldexp", "fma", "isnan", "isinf", "isfinite", "sigmoid", "round",
    "fast_rcp", "__exp", "__exp10", "__log", "__log2", "__log10", "__sin", "__cos", "__tan", "ieee_add", "ieee_sub",
    "ieee_mul", "ieee_fdiv", "ieee_fmaf", "ieee_frcp", "ieee_fsqrt", "ieee_frsqrt",
]  # fmt: skip


def exp(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """e to the power `x`. `dtype` converts the result."""
    return converted(apply("exp", x), dtype)


def exp2(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """2 to the power `x`. `dtype` converts the result."""
    return converted(apply("exp2", x), dtype)


def exp10(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """10 to the power `x`. `dtype` converts the result."""
    return converted(apply("exp10", x), dtype)


def log(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The natural logarithm of `x`. `dtype` converts the result."""
    return converted(apply("log", x), dtype)


def log2(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The logarithm of `x` to base 2. `dtype` converts the result."""
    return converted(apply("log2", x), dtype)


def log10(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The logarithm of `x` to base 10. `dtype` converts the result."""
    return converted(apply("log10", x), dtype)


def log1p(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`log(1 + x)`, accurate near zero. `dtype` converts the result."""
    return converted(apply("log1p", x), dtype)


def sqrt(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The square root of `x`. `dtype` converts the result."""
    return converted(apply("sqrt", x), dtype)


def rsqrt(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`1 / sqrt(x)`. `dtype` converts the result."""
    return converted(apply("rsqrt", x), dtype)


def erf(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The error function of `x`. `dtype` converts the result."""
    return converted(apply("erf", x), dtype)


def sin(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The sine of `x` radians. `dtype` converts the result."""
    return converted(apply("sin", x), dtype)


def cos(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The cosine of `x` radians. `dtype` converts the result."""
    return converted(apply("cos", x), dtype)


def tan(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The tangent of `x` radians. `dtype` converts the result."""
    return converted(apply("tan", x), dtype)


def asin(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The inverse sine of `x`, in radians. `dtype` converts the result."""
    return converted(apply("asin", x), dtype)


def acos(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The inverse cosine of `x`, in radians. `dtype` converts the result."""
    return converted(apply("acos", x), dtype)


def atan(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The inverse tangent of `x`, in radians. `dtype` converts the result."""
    return converted(apply("atan", x), dtype)


def atan2(x1: Any, x2: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The angle in radians of the point whose y is `x1` and whose x is `x2`. `dtype` converts the result."""
    return converted(apply("atan2", x1, x2), dtype)


def sinh(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The hyperbolic sine of `x`. `dtype` converts the result."""
    return converted(apply("sinh", x), dtype)


def cosh(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The hyperbolic cosine of `x`. `dtype` converts the result."""
    return converted(apply("cosh", x), dtype)


def tanh(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The hyperbolic tangent of `x`. `dtype` converts the result."""
    return converted(apply("tanh", x), dtype)


def asinh(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The inverse hyperbolic sine of `x`. `dtype` converts the result."""
    return converted(apply("asinh", x), dtype)


def acosh(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The inverse hyperbolic cosine of `x`. `dtype` converts the result."""
    return converted(apply("acosh", x), dtype)


def atanh(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The inverse hyperbolic tangent of `x`. `dtype` converts the result."""
    return converted(apply("atanh", x), dtype)


def floor(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The whole number at or below `x`. `dtype` converts the result."""
    return converted(apply("floor", x), dtype)


def ceil(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The whole number at or above `x`. `dtype` converts the result."""
    return converted(apply("ceil", x), dtype)


def trunc(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The whole part of `x`. `dtype` converts the result."""
    return converted(apply("trunc", x), dtype)


def nearbyint(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The whole number nearest to `x`. A tie goes to the even one. `dtype` converts the result."""
    return converted(apply("round_even", x), dtype)


def fmod(x: Any, y: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The remainder of `x / y`, with the sign of `x`. `dtype` converts the result."""
    return converted(apply("fmod", x, y), dtype)


def hypot(x1: Any, x2: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`sqrt(x1 * x1 + x2 * x2)`, without overflow. `dtype` converts the result."""
    return converted(apply("hypot", x1, x2), dtype)


def copysign(x1: Any, x2: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The magnitude of `x1` with the sign of `x2`. `dtype` converts the result."""
    return converted(apply("copysign", x1, x2), dtype)


def nextafter(x1: Any, x2: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """The float next to `x1` in the direction of `x2`. `dtype` converts the result."""
    return converted(apply("nextafter", x1, x2), dtype)


def ldexp(x1: Any, x2: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`x1` times 2 to the whole power `x2`. `dtype` converts the result."""
    return converted(apply("ldexp", x1, x2), dtype)


def fma(x: Any, y: Any, z: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """`x * y + z`, rounded once. `dtype` converts the result."""
    return converted(apply("fma", x, y, z), dtype)


def isnan(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """Whether `x` is NaN. `dtype` converts the result."""
    return converted(apply("isnan", x), dtype)


def isinf(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """Whether `x` is infinite. `dtype` converts the result."""
    return converted(apply("isinf", x), dtype)


def isfinite(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """Whether `x` is neither infinite nor NaN. `dtype` converts the result."""
    return converted(apply("isfinite", x), dtype)


def sigmoid(x: Any, dtype: Any = None) -> PrimExpr:
    """`1 / (1 + exp(-x))`. `dtype` converts the result."""
    x = wrap(to_ir(x))
    wide = x.astype("float32") if x.dtype.bits < 32 or not x.dtype.is_float() else x
    result = 1 / (1 + exp(-wide))
    return converted(result.astype(x.dtype) if x.dtype.is_float() else result, dtype)


def round(x: Any, rounding_mode: str = "ties-to-even", span: Any = None, dtype: Any = None) -> PrimExpr:
    """The nearest whole number.

    Args:
        x: The value to round.
        rounding_mode: "ties-to-even" or "ties-away-from-zero".
        dtype: Converts the result.
    """
    modes = {"ties-to-even": "round_even", "ties-away-from-zero": "round_away"}
    if rounding_mode not in modes:
        raise KernelValueError(f"Invalid rounding mode {rounding_mode!r}: the modes are {' and '.join(modes)}")
    return converted(apply(modes[rounding_mode], x), dtype)


# ---- Always approximate ----


def _approximate(op: str, x: Any, dtype: Any) -> PrimExpr:
    given = DType(to_ir(x).type)
    if not given.is_float() or given.bits < 16:
        raise KernelTypeError(f"T.__{op} only supports floating-point inputs, but got {given}")
    return converted(apply(op, x, approximate=True), dtype)


def fast_rcp(x: Any, *, dtype: Any = None, span: Any = None) -> PrimExpr:
    """A quick approximation of `1 / x`. `dtype` converts the result."""
    return converted(apply("fast_rcp", x), dtype)


def __exp(x: Any, dtype: Any = None) -> PrimExpr:
    """A quick approximation of `T.exp(x)`, for a float of 16 bits or more. `dtype` converts the result."""
    return _approximate("exp", x, dtype)


def __exp10(x: Any, dtype: Any = None) -> PrimExpr:
    """A quick approximation of `T.exp10(x)`, for a float of 16 bits or more. `dtype` converts the result."""
    return _approximate("exp10", x, dtype)


def __log(x: Any, dtype: Any = None) -> PrimExpr:
    """A quick approximation of `T.log(x)`, for a float of 16 bits or more. `dtype` converts the result."""
    return _approximate("log", x, dtype)


def __log2(x: Any, dtype: Any = None) -> PrimExpr:
    """A quick approximation of `T.log2(x)`, for a float of 16 bits or more. `dtype` converts the result."""
    return _approximate("log2", x, dtype)


def __log10(x: Any, dtype: Any = None) -> PrimExpr:
    """A quick approximation of `T.log10(x)`, for a float of 16 bits or more. `dtype` converts the result."""
    return _approximate("log10", x, dtype)


def __sin(x: Any, dtype: Any = None) -> PrimExpr:
    """A quick approximation of `T.sin(x)`, for a float of 16 bits or more. `dtype` converts the result."""
    return _approximate("sin", x, dtype)


def __cos(x: Any, dtype: Any = None) -> PrimExpr:
    """A quick approximation of `T.cos(x)`, for a float of 16 bits or more. `dtype` converts the result."""
    return _approximate("cos", x, dtype)


def __tan(x: Any, dtype: Any = None) -> PrimExpr:
    """A quick approximation of `T.tan(x)`, for a float of 16 bits or more. `dtype` converts the result."""
    return _approximate("tan", x, dtype)


# ---- With a rounding mode ----


def _ieee(op: str, rounding_mode: str, *operands: Any) -> PrimExpr:
    if rounding_mode not in ("rn", "rz", "ru", "rd"):
        raise KernelValueError(f"Invalid rounding mode {rounding_mode!r}: the modes are rn, rz, ru and rd")
    result = apply(op, *operands, rounding=rounding_mode)
    if result.dtype.bits < 32 and rounding_mode != "rn":
        raise KernelValueError("Only rounding mode 'rn' is available for half precision")
    if op == "ieee_rsqrt" and result.dtype.bits > 32:
        raise KernelValueError("T.ieee_frsqrt is not supported for float64")
    return result


def ieee_add(x: Any, y: Any, rounding_mode: str = "rn") -> PrimExpr:
    """`x + y`, never fused or approximated. `rounding_mode` is IEEE's "rn", "rz", "ru" or "rd"."""
    return _ieee("ieee_add", rounding_mode, x, y)


def ieee_sub(x: Any, y: Any, rounding_mode: str = "rn") -> PrimExpr:
    """`x - y`, never fused or approximated. `rounding_mode` is IEEE's "rn", "rz", "ru" or "rd"."""
    return _ieee("ieee_sub", rounding_mode, x, y)


def ieee_mul(x: Any, y: Any, rounding_mode: str = "rn") -> PrimExpr:
    """`x * y`, never fused or approximated. `rounding_mode` is IEEE's "rn", "rz", "ru" or "rd"."""
    return _ieee("ieee_mul", rounding_mode, x, y)


def ieee_fdiv(x: Any, y: Any, rounding_mode: str = "rn") -> PrimExpr:
    """`x / y`, never fused or approximated. `rounding_mode` is IEEE's "rn", "rz", "ru" or "rd"."""
    return _ieee("ieee_div", rounding_mode, x, y)


def ieee_fmaf(x: Any, y: Any, z: Any, rounding_mode: str = "rn") -> PrimExpr:
    """`x * y + z`, never fused or approximated. `rounding_mode` is IEEE's "rn", "rz", "ru" or "rd"."""
    return _ieee("ieee_fma", rounding_mode, x, y, z)


def ieee_frcp(x: Any, rounding_mode: str = "rn") -> PrimExpr:
    """`1 / x`, never fused or approximated. `rounding_mode` is IEEE's "rn", "rz", "ru" or "rd"."""
    return _ieee("ieee_rcp", rounding_mode, x)


def ieee_fsqrt(x: Any, rounding_mode: str = "rn") -> PrimExpr:
    """`sqrt(x)`, never fused or approximated. `rounding_mode` is IEEE's "rn", "rz", "ru" or "rd"."""
    return _ieee("ieee_sqrt", rounding_mode, x)


def ieee_frsqrt(x: Any, rounding_mode: str = "rn") -> PrimExpr:
    """`1 / sqrt(x)`, never fused or approximated. `rounding_mode` is IEEE's "rn", "rz", "ru" or "rd"."""
    return _ieee("ieee_rsqrt", rounding_mode, x)
