"""What example arguments tell of a call: its sizes, its integer scalars, and the contents of its index tensors."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilelang import _core
from tilelang.engine.param import KernelParam, extract_params
from tilelang.errors import ArgumentError
from tilelang.utils.frameworks import is_tensor

_MOST_ELEMENTS = 1 << 20  # of a tensor whose contents are read
_STEERING_TYPES = ("bool", "int16", "int32", "int64", "uint32")


def _unwrapped(value: Any) -> Any:
    """While torch traces, a tensor with symbolic sizes comes in a wrapper that turns each size read into a constant."""
    return getattr(value, "tensor", value)


def has_values(value: Any) -> bool:
    """False for a `T.Tensor`, and for torch's fake and meta tensors."""
    value = _unwrapped(value)
    if not hasattr(value, "is_meta"):
        return is_tensor(value)
    return not value.is_meta and not sys.modules["torch"]._subclasses.fake_tensor.is_fake(value)


def extents(param: KernelParam, tensor: Any) -> list[Any]:
    """The tensor's shape in elements of the parameter, of which a byte may hold several."""
    shape, bits = list(_unwrapped(tensor).shape), param.tilelang_dtype().bits
    if shape and bits < 8 and not param.is_boolean() and is_tensor(tensor):
        shape[-1] = shape[-1] * tensor.itemsize * 8 // bits
    return shape


def _symbols(size: _core.Expr) -> Iterator[str]:
    if size.op == "var":
        yield size.text
    for operand in size.args:
        yield from _symbols(operand)


def _strides(tensor: Any) -> Sequence[int]:
    if hasattr(tensor, "stride"):
        return tensor.stride()
    return [stride // tensor.itemsize for stride in tensor.strides] if hasattr(tensor, "itemsize") else ()


@dataclass
class Example:
    """By name. `missing` lists the symbolic extents that have no value."""

    scalars: dict[str, int] = field(default_factory=dict)
    tensors: dict[str, list[int]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, func: Any, outputs: Sequence[int] = (), args: Sequence[Any] = (), sizes: Mapping[str, int] | None = None
    ) -> Example:
        """`args` are those of a call, which leaves out `outputs`, or none at all. `sizes` overrides what they tell."""
        example, params = cls(), list(zip(func.ir.params, extract_params(func), strict=True))
        tensors = [(native, param) for native, param in params if not param.is_scalar()]
        needed = [name for native, _ in tensors for size in native.shape for name in _symbols(size)]
        names = [*needed, *(name for native, _ in tensors for size in native.strides for name in _symbols(size))]
        names += [native.text for native, param in params if param.is_scalar()]
        for name, given in (sizes or {}).items():
            if name not in names:
                known = f"it has {', '.join(dict.fromkeys(names))}" if names else "its sizes are all static"
                raise ArgumentError(f"{func.name} has no size or scalar called {name!r}; {known}")
            example.scalars[name] = operator.index(given)
            if given < 0 and name in needed:
                raise ArgumentError(f"the size {name} cannot be {given}")
        inputs = [pair for position, pair in enumerate(params) if position not in outputs]
        if args and len(args) != len(inputs):
            raise ArgumentError(f"{func.name} takes {len(inputs)} argument{'s' * (len(inputs) != 1)}, not {len(args)}")
        equations = [
            each for pair, value in zip(inputs, args, strict=False) for each in example._read(*pair, value=value)
        ]
        for size, value in sorted(equations, key=lambda pair: len(list(_symbols(pair[0]))) + bool(pair[0].args)):
            example._solve(size, value)
        for (native, param), value in zip(inputs, args, strict=False):
            for size in native.shape if value is None and not param.is_scalar() else ():
                example.scalars = dict.fromkeys(_symbols(size), 0) | example.scalars  # as in a call
        example.missing = [name for name in dict.fromkeys(needed) if name not in example.scalars]
        for native, param in tensors if not example.missing else ():
            dense = param.with_sizes(example.scalars).storage_strides()
            for size, value in zip(native.strides, dense, strict=False):
                example._solve(size, value)
        return example

    def _read(self, native: Any, param: KernelParam, value: Any) -> list[tuple[_core.Expr, int]]:
        """Keeps the values, and returns each of the parameter's sizes with the number that it must equal."""
        if param.is_scalar():
            if isinstance(value, int) or (hasattr(value, "__index__") and not is_tensor(value)):
                self.scalars.setdefault(native.text, min(operator.index(value), 2**63 - 1))
            return []
        if value is None:
            return []
        if len(getattr(value, "shape", ())) != len(param.shape) and not all(isinstance(n, int) for n in param.shape):
            raise ArgumentError(f"{native.name} should be a tensor with {len(param.shape)} axes")
        if not hasattr(value, "shape"):
            raise ArgumentError(f"{native.name} should be a tensor, not {type(value).__name__}")
        steers = str(value.dtype).removeprefix("torch.") == str(param.dtype) and str(param.dtype) in _STEERING_TYPES
        if steers and has_values(value) and math.prod(value.shape) <= _MOST_ELEMENTS:
            self.tensors[native.name] = list(map(int, value.flatten().tolist()))
        shape = zip(native.shape, extents(param, value), strict=False)
        return [*shape, *zip(native.strides, _strides(value), strict=False)]

    def _solve(self, size: _core.Expr, value: int) -> None:
        """Finds the one unknown symbol of `size`, which is taken to grow evenly with it."""
        unknown = set(_symbols(size)) - self.scalars.keys()
        if len(unknown) == 1:
            (name,), far = unknown, 1 << 12
            low, high = (_core.evaluate_size(size, {**self.scalars, name: guess}) for guess in (far, 2 * far))
            if low != high:
                self.scalars[name] = far + (int(value) - low) * far // (high - low)
