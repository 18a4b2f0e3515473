"""Element types."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, ClassVar

from tilelang.errors import KernelTypeError, KernelValueError

__all__ = ["dtype", "is_float4", "is_float4_e2m1fn", "is_float4_e2m1_unpacked"]

# name: (DLPack type code, bits of one lane)
_SCALARS = {
    **{f"int{bits}": (0, bits) for bits in (4, 8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (4, 8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "handle": (3, 64),
    "void": (3, 0),
    "bfloat16": (4, 16),
    "bool": (6, 8),
    "float8_e3m4": (7, 8),
    "float8_e4m3": (8, 8),
    "float8_e4m3b11fnuz": (9, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
    "float6_e2m3fn": (15, 6),
    "float6_e3m2fn": (16, 6),
    "float4_e2m1fn": (17, 4),
    "custom[tfloat32]": (130, 32),
    "custom[float4_e2m1_unpacked]": (131, 8),
}
_ALIASES = {
    "": "void",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "uint": "uint32",
    "ulong": "uint64",
    "tfloat32": "custom[tfloat32]",
    "float4_e2m1_unpacked": "custom[float4_e2m1_unpacked]",
    "float4_e2m1fn_x2": "float4_e2m1fnx2",
}
_TORCH_NAMES = {
    "int4": "int8",
    "uint4": "uint8",
    "handle": "int64",
    "float8_e4m3": "float8_e4m3fn",
    "float4_e2m1fn": "float4_e2m1fn_x2",
    "float4_e2m1fnx2": "float4_e2m1fn_x2",
    "custom[tfloat32]": "float32",
}
_UNSUPPORTED_CODES = (7, 9, 15, 16, 131)  # these have a name and nothing more
_known: dict[Any, dtype] = {}


class dtype(str):
    """An element type. It is also its own name: `T.float16 == "float16"`.

    Args:
        value: A name, a torch or NumPy dtype, or Python's `int`, `float` or `bool`.
    """

    bits: int
    lanes: int
    type_code: int
    _scalar: str
    make_value: ClassVar[Callable[[dtype, tuple[Any, ...]], Any]]  # set by `expr`, which is built on this module

    def __new__(cls, value: Any) -> dtype:
        try:
            return _known[value]
        except (KeyError, TypeError):
            name = _name_of(value)
        name, lanes = _ALIASES.get(name, name), 1
        if name not in _SCALARS and (vector := re.fullmatch(r"(.+)x([1-9]\d*)", name)):
            name, lanes = _ALIASES.get(vector[1], vector[1]), int(vector[2])
        if name not in _SCALARS:
            raise KernelValueError(f"{value!r} is not a dtype")
        self = super().__new__(cls, name if lanes == 1 else f"{name}x{lanes}")
        self.type_code, self.bits = _SCALARS[name]
        self.lanes, self._scalar = lanes, name
        self = _known.setdefault(str(self), self)
        if isinstance(value, str):
            _known[value] = self
        return self

    def __repr__(self) -> str:
        return f"dtype({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (str(self),)

    def __call__(self, *values: Any) -> Any:
        """A constant or a cast. With no `values` it is a new symbol, and with one for each lane a vector."""
        if self.type_code in _UNSUPPORTED_CODES:
            raise KernelTypeError(f"the dtype {self} is unsupported")
        return dtype.make_value(self, values)

    @property
    def bytes(self) -> int:
        """The size of all lanes, rounded up."""
        return (self.bits * self.lanes + 7) // 8

    itemsize = bytes

    def with_lanes(self, lanes: int) -> dtype:
        """The vector type with this element type and this many `lanes`."""
        return dtype(f"{self._scalar}x{lanes}")

    def as_torch(self) -> Any:
        """The torch dtype that stores this type."""
        import torch

        found = getattr(torch, _TORCH_NAMES.get(self, self), None)
        if not isinstance(found, torch.dtype):
            raise KernelValueError(f"torch has no dtype for {self}")
        return found

    def is_integer(self) -> bool:
        """Whether this is a signed or unsigned integer type, which bool is not."""
        return self.type_code in (0, 1)

    def is_float(self) -> bool:
        """Whether this is a floating-point type of any width."""
        return self.type_code not in (0, 1, 3, 6)

    def is_float4(self) -> bool:
        """Whether this is a 4-bit float, packed or not."""
        return "float4" in self


def _name_of(value: Any) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, type):  # Python's and NumPy's scalar types, and T.ptr
        return {"ptr": "handle", "bool_": "bool"}.get(value.__name__, value.__name__)
    if type(value).__module__ == "torch" or hasattr(value, "newbyteorder"):  # the latter is NumPy's
        return str(value).removeprefix("torch.")
    raise KernelTypeError(f"{value!r} is not a dtype")


def is_dtype_name(name: str) -> bool:
    """Whether `dtype(name)` would succeed."""
    try:
        dtype(name)
    except KernelValueError:
        return False
    return True


def is_float4(value: Any) -> bool:
    """Whether `value` names a 4-bit float."""
    return dtype(value).is_float4()


def is_float4_e2m1fn(value: Any) -> bool:
    """Whether `value` names the packed 4-bit float."""
    return dtype(value).startswith("float4_e2m1fn")


def is_float4_e2m1_unpacked(value: Any) -> bool:
    """Whether `value` names the 4-bit float that takes a whole byte."""
    return "float4_e2m1_unpacked" in dtype(value)


def resolve_torch_storage_dtype(value: Any) -> dtype:
    """The dtype of the torch tensors that store `value`."""
    return dtype(dtype(value).as_torch())


def _attribute_names() -> list[str]:
    scalars = [name for name in _SCALARS if "[" not in name and name not in ("handle", "void")] + ["tfloat32"]
    vectors = [f"{name}x{lanes}" for name in scalars if name != "bool" for lanes in (2, 4, 8, 16, 32, 64)]
    return scalars + vectors + ["half", "float", "double", "short", "int", "uint", "long", "float4_e2m1_unpacked"]


_all_dtypes = _attribute_names()


def __getattr__(name: str) -> Any:
    """`dtypes.float16` and the like, which as globals would hide `int`, `float` and `bool`."""
    if name in _all_dtypes:
        return dtype(name)
    if name == "_TORCH_DTYPE_TO_STR":
        import torch

        found = (getattr(torch, name, None) for name in (*_SCALARS, "float4_e2m1fn_x2"))
        return {value: str(dtype(value)) for value in found if isinstance(value, torch.dtype)}
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
