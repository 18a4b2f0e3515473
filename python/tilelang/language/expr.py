"""Run-time values: Python's operators on the expressions of the IR."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from tilelang import _core
from tilelang.errors import KernelTypeError, KernelValueError
from tilelang.language.context import active, instruction_at, is_ours
from tilelang.language.dtypes import dtype as DType

__all__ = ["PrimExpr", "Call", "Var", "IntImm", "FloatImm"]

Ir = Any  # a _core.Expr
NO_EXPR = _core.Expr()
_BITWISE = frozenset(("bit_and", "bit_or", "bit_xor", "shift_left", "shift_right"))
_FLOAT32_LIMIT = (2 - 2**-24) * 2**127  # from here on, a float32 rounds to infinity


def _operator(op: str, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not is_value(other):
            return NotImplemented
        return apply(op, other, self) if swapped else apply(op, self, other)

    return method


class Operators:
    """Python's operators, for anything that has the IR of a value as `ir`."""

    __slots__ = ()
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the operation to us
    ir: Ir

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", True)
    __and__, __rand__ = _operator("bit_and"), _operator("bit_and", True)
    __or__, __ror__ = _operator("bit_or"), _operator("bit_or", True)
    __xor__, __rxor__ = _operator("bit_xor"), _operator("bit_xor", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __copy__(self) -> Any:
        """It never changes, and a copy of a symbol must be the same symbol."""
        return self

    def __deepcopy__(self, _memo: Any) -> Any:
        return self

    def __neg__(self) -> PrimExpr:
        return apply("neg", self)

    def __pos__(self) -> Any:
        return self

    def __invert__(self) -> PrimExpr:
        return apply("bit_not", self)

    def __abs__(self) -> PrimExpr:
        return apply("abs", self)

    def __pow__(self, exponent: Any) -> Any:
        return power(self, exponent)

    def __rpow__(self, base: Any) -> Any:
        return power(base, self)

    @property
    def dtype(self) -> DType:
        """The type of the value."""
        return DType(self.ir.type)

    def astype(self, dtype: Any, span: Any = None) -> PrimExpr:
        """The value converted to `dtype`."""
        return wrap(typed(self, dtype))


def _asks_for_a_kernel(frame: FrameType) -> bool:
    """Whether `frame` is the user's, and what it decides may end up in a kernel."""
    return active.tracer is not None and not active.tracer.has_stand_ins and not is_ours(frame)


def refuse_key(key: Any) -> KernelTypeError:
    """The error for a run-time value as the key of a dict or a set."""
    return KernelTypeError(
        f"{key} is known only when the kernel runs, so Python cannot look it up in a dict or a set",
        hint="put the table in a buffer, choose with `a if key == 0 else b`, or unroll the loop in Python, as in "
        "`for k in list(range(4))`",
    )


class PrimExpr(Operators):
    """A value of the kernel: a typed constant, or something known only when it runs."""

    __slots__ = ("ir",)

    @property
    def written(self) -> Ir:
        """The expression as the user wrote it. `ir` may be a variable that holds its value."""
        return self.ir

    @property
    def dtype(self) -> DType:
        """The type of the value."""
        return DType(self.written.type)

    def __str__(self) -> str:
        return str(self.written)

    __repr__ = __str__

    def __bool__(self) -> bool:
        ir = self.written
        if ir.op in ("eq", "ne"):
            # Hosts keep symbols in lists and dicts, so outside kernels == asks whether they are the same one.
            left, right = ir.args
            if left.same(right) or not _asks_for_a_kernel(sys._getframe(1)):
                return left.same(right) == (ir.op == "eq")
            assert active.tracer is not None
            if (decided := active.tracer.builder.simplify(self.ir)).op == "constant":
                return bool(decided.value)
        raise KernelValueError(
            f"{self} is known only when the kernel runs, so ordinary Python cannot branch on it",
            hint="use T.min, T.max or T.if_then_else; or test it with `if` in the kernel itself, or in a @T.macro",
        )

    def _check_hash(self, asker: FrameType) -> None:
        # A dict may have symbols for keys. But a search would miss the number that the value has when the kernel runs.
        if _asks_for_a_kernel(asker) and instruction_at(asker).opname not in ("BUILD_MAP", "MAP_ADD"):
            raise refuse_key(self)

    def __hash__(self) -> int:
        self._check_hash(sys._getframe(1))
        return object.__hash__(self)

    def __index__(self) -> int:
        raise KernelTypeError(
            f"{self} is known only when the kernel runs, but Python needs a number here",
            hint="a loop index cannot index a Python list: put the values in a buffer, or loop over the list itself. "
            "For int(x), float(x) or math.exp(x), write T.int32(x), T.float32(x) or T.exp(x)",
        )

    def is_formula(self) -> bool:
        """Whether it reads no memory and has no effect, so that it means the same wherever it is used."""
        return True

    def same_as(self, other: Any) -> bool:
        """Whether `other` is the same expression."""
        return isinstance(other, PrimExpr) and self.written.same(other.written)

    def equal(self, other: Any) -> PrimExpr:
        """`self == other`."""
        return apply("eq", self, other)


Mark = tuple[Any, int] | None  # a builder, and one of its marks


def mark_of(ir: Ir) -> Mark:
    """Where the trace now stands, if later statements could change what `ir` gives."""
    if active.tracer is None:
        return None
    builder = active.tracer.builder
    mark = builder.mark(ir)
    return None if mark is None else (builder, mark)


def as_of(mark: Mark, ir: Ir, is_place: bool) -> Ir:
    """`ir` as it was at `mark`. A place keeps its form."""
    if mark is None or active.tracer is None or mark[0] is not active.tracer.builder:
        return ir
    return mark[0].as_of(mark[1], ir, is_place)


class Computed(PrimExpr):
    """An expression that may read memory. As in Python, it has the value that it had where it was made."""

    __slots__ = ("_ir", "_mark", "written")
    written: Ir  # type: ignore[misc]
    _ir: Ir
    _mark: Mark

    @property
    def ir(self) -> Ir:
        if self._mark is not None:
            self._ir = as_of(self._mark, self._ir, False)
        return self._ir

    @ir.setter
    def ir(self, ir: Ir) -> None:
        self.written, self._ir, self._mark = ir, ir, mark_of(ir)

    def is_formula(self) -> bool:
        return self._mark is None


class Call(Computed):
    """The result of an operation."""

    __slots__ = ()


class Var(PrimExpr):
    """An immutable value with a `name` and a `dtype`.

    One that was read from a buffer keeps the element as `source`, which tile operations take as where a tile starts.
    """

    __slots__ = ("source",)

    def __init__(self, name: str, dtype: Any = "int32", span: Any = None) -> None:
        self.ir = _core.make_var(name, DType(dtype))

    def __hash__(self) -> int:
        self._check_hash(sys._getframe(1))
        return hash(self.ir.hash)

    def __reduce__(self) -> tuple[Any, ...]:
        return Var, (self.name, self.dtype)

    @property
    def name(self) -> str:
        """The name in the source."""
        return self.ir.text


class Constant(PrimExpr):
    """A typed number. It acts as a Python number where Python needs one."""

    __slots__ = ()

    def __init__(self, dtype: Any, value: Any, span: Any = None) -> None:
        self.ir = typed(value, dtype)

    @property
    def value(self) -> Any:
        """The Python number."""
        return self.ir.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.dtype, self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        return str(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)


class IntImm(Constant):
    """An integer or bool constant of this `dtype` and `value`."""

    __slots__ = ()

    def __index__(self) -> int:
        return self.value


class FloatImm(Constant):
    """A floating-point constant of this `dtype` and `value`."""

    __slots__ = ()


def wrap(ir: Ir) -> PrimExpr:
    """The Python value for an expression of the IR."""
    op = ir.op
    kind: Any = Var if op == "var" else Call
    if op == "constant":
        kind = FloatImm if isinstance(ir.value, float) else IntImm
    value = kind.__new__(kind)
    value.ir = ir
    return value


def is_value(value: Any) -> bool:
    """Whether `value` is a number or a run-time value."""
    return isinstance(value, (Operators, int, float)) or _is_numpy_scalar(value)


def is_static(value: Any) -> bool:
    """Whether `value` is known while tracing."""
    return not isinstance(value, Operators) or isinstance(value, Constant)


def _is_numpy_scalar(value: Any) -> bool:
    return isinstance(value, numbers.Real) or getattr(value, "shape", None) == () and hasattr(value, "item")


def _make_int(value: int, dtype: str) -> Ir:
    return _core.make_int((value + 2**63) % 2**64 - 2**63, dtype)


def to_ir(value: Any) -> Ir:
    """The IR of a value. An int is int32 if it fits, and a float is float32."""
    if isinstance(value, Operators):
        return value.ir
    if isinstance(value, int):
        if isinstance(value, bool):
            return _core.make_int(int(value), "bool")
        if not -(2**63) <= value < 2**64:
            raise KernelValueError(f"{value} does not fit in 64 bits")
        return _make_int(value, "int32" if -(2**31) <= value < 2**31 else "int64" if value < 2**63 else "uint64")
    if isinstance(value, float):
        if _FLOAT32_LIMIT <= abs(value) < math.inf:
            raise KernelValueError(f"{value} exceeds maximum of float32", hint=f"write T.float64({value})")
        return _core.make_float(value, "float32")
    if isinstance(value, _core.Expr):
        return value
    if _is_numpy_scalar(value):
        return to_ir(value.item() if hasattr(value, "item") else float(value))
    if hasattr(value, "access_ptr"):
        raise KernelTypeError(f"{value.name} is a buffer, not a value", hint=f"index it, as in {value.name}[i]")
    raise KernelTypeError(f"expected a number or a run-time value, but got {value!r}")


def typed(value: Any, dtype: Any) -> Ir:
    """The IR of `value` converted to `dtype`. A Python float is rounded once."""
    dtype = DType(dtype)
    if isinstance(value, str) and value.lstrip("+-") in ("inf", "nan"):
        value = float(value)
    if isinstance(value, float) and dtype != "float32":
        return _core.cast(dtype, _core.make_float(value, "float64"))
    return _core.cast(dtype, to_ir(value))


def _beside(op: str, value: Any, other: Any) -> Ir:
    """The IR of `value` as an operand next to `other`."""
    if isinstance(other, Operators) and not isinstance(value, Operators):
        if isinstance(value, float) and other.dtype.startswith("float64"):
            return typed(value, "float64")
        if op in _BITWISE and isinstance(value, int):
            dtype = other.dtype
            bits = dtype.bits if dtype.is_integer() else 0
            if -(2**bits) <= 2 * value < 2 ** (bits + 1):
                return typed(value, dtype) if bits >= 32 else _core.promoted(dtype.with_lanes(1), to_ir(value))
    return to_ir(value)


def apply(op: str, *operands: Any, **attrs: Any) -> PrimExpr:
    """An arithmetic op of the IR, with its operands promoted and constants folded."""
    last = operands[-1]
    before = operands[-2] if len(operands) > 1 else None
    args = [_beside(op, operand, last) for operand in operands[:-1]]
    return wrap(_core.apply(op, [*args, _beside(op, last, before)], attrs))


def operation(op: str, dtype: Any, *operands: Any, **attrs: Any) -> PrimExpr:
    """Any op of the IR, exactly as given."""
    return wrap(_core.make_op(op, DType(dtype), [to_ir(operand) for operand in operands], attrs))


def power(base: Any, exponent: Any) -> PrimExpr:
    """`base ** exponent`. A static whole exponent multiplies out, so negative and integer bases work."""
    if not isinstance(exponent, (int, IntImm)) or int(exponent) < 0:
        return apply("pow", base, exponent)
    base, count = wrap(to_ir(base)), int(exponent)
    if count == 0:
        return base.dtype(1)
    if count > 64 and base.dtype.is_float():
        return apply("pow", base, count)
    base = shared_value(base)
    if count == 1:
        return base
    half = shared_value(power(base, count // 2), always=count >= 8)
    return half * half * base if count % 2 else half * half


def shared_value(value: Any, always: bool = False) -> PrimExpr:
    """`value`, safe to use twice: evaluated now if it has effects, or `always`."""
    ir = to_ir(value)
    if active.tracer is not None:
        ir = active.tracer.builder.snapshot(ir) if always else active.tracer.builder.once(ir)
    return wrap(ir)


def static_int(value: Any, role: str) -> int:
    """`value` as a Python int, or an error that names its `role`."""
    if not is_static(value) or not hasattr(value, "__index__"):
        raise KernelTypeError(f"{role} must be a compile-time integer, but is {value!r}")
    return int(value)


def as_tuple(values: Any) -> tuple[Any, ...]:
    """A shape or an index, which may be a sequence or one item."""
    return tuple(values) if isinstance(values, (tuple, list)) else (values,)


def irs(values: Any) -> list[Ir]:
    """The IR of each item of a shape or an index."""
    return [to_ir(value) for value in as_tuple(values)]


def _value_of_type(kind: DType, values: tuple[Any, ...]) -> Any:
    """What calling a dtype gives, as in `T.float32(x)`."""
    if not values:
        return Var("v", kind)
    if len(values) == 1:
        return wrap(typed(values[0], kind))
    if len(values) != kind.lanes:
        raise KernelValueError(f"{kind} has {kind.lanes} lanes, but is given {len(values)} values")
    return operation("make_vector", kind, *(typed(value, kind.with_lanes(1)) for value in values))


DType.make_value = _value_of_type
