"""Descriptions of a kernel's parameters and of what lowering gives."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilelang import _core
from tilelang.backend.target import Target
from tilelang.language import dtypes
from tilelang.utils import frameworks


def _plain(extent: Any) -> Any:
    value = getattr(extent, "value", extent)
    return value if isinstance(value, int) else extent


@dataclass
class KernelParam:
    """The element type, extents and strides (ints or symbolic expressions) of a parameter.

    A scalar has no extents, and `None` for its strides. So may a tensor that is described by hand, which is then dense.
    """

    dtype: Any
    shape: list[Any]
    strides: list[Any] | None = field(default=None, compare=False)

    @classmethod
    def from_buffer(cls, buffer: Any) -> KernelParam:
        return cls(buffer.dtype, list(map(_plain, buffer.shape)), list(map(_plain, buffer.strides)))

    @classmethod
    def from_var(cls, var: Any) -> KernelParam:
        return cls(var.dtype, [])

    def is_scalar(self) -> bool:
        return not self.shape and self.strides is None

    def is_unsigned(self) -> bool:
        return self._name().startswith("uint")

    def is_float8(self) -> bool:
        return self._name().startswith("float8")

    def is_float4(self) -> bool:
        return self._name().startswith("float4")

    def is_boolean(self) -> bool:
        return self._name().startswith("bool")

    def torch_dtype(self) -> Any:
        """The torch dtype of a tensor for this parameter."""
        return frameworks.torch_dtype(self._name())

    def tilelang_dtype(self) -> Any:
        return dtypes.dtype(self._name())

    def storage_shape(self) -> list[int]:
        """The shape of a tensor for this parameter, in which elements of less than a byte share bytes."""
        bits = 8 if self.is_boolean() else self.tilelang_dtype().bits
        return [*self.shape[:-1], *(-(-last * bits // 8) if bits < 8 else last for last in self.shape[-1:])]

    def storage_strides(self) -> list[int]:
        """The strides of a tensor of `storage_shape`. One that is symbolic gets the least value that avoids overlap."""
        shape, bits = self.storage_shape(), 8 if self.is_boolean() else min(self.tilelang_dtype().bits, 8)
        strides = [
            (stride if axis == len(shape) - 1 else -(-stride * bits // 8)) if isinstance(stride, int) else None
            for axis, stride in enumerate(self.strides or [None] * len(shape))
        ]
        for axis in reversed(range(len(shape))):
            if strides[axis] is None:
                strides[axis] = max([1, *(size * (stride or 0) for size, stride in zip(shape, strides, strict=True))])
        return strides  # type: ignore[return-value]

    def with_sizes(self, sizes: Mapping[str, int]) -> KernelParam:
        """This parameter with the named symbols replaced by these values. A missing extent is a `ValueError`."""

        def value(size: Any) -> int:
            return size if isinstance(size, int) else _core.evaluate_size(size.ir, dict(sizes))

        def value_if_known(stride: Any) -> Any:
            try:
                return value(stride)
            except ValueError:
                return stride

        return KernelParam(
            self.dtype, list(map(value, self.shape)), self.strides and [*map(value_if_known, self.strides)]
        )

    def _name(self) -> str:
        return str(self.dtype).removeprefix("torch.")


def extract_params(func: Any) -> list[KernelParam]:
    """A `KernelParam` for each parameter of a PrimFunc."""
    params = [func.buffer_map.get(param, param) for param in func.params]
    return [KernelParam.from_buffer(p) if hasattr(p, "shape") else KernelParam.from_var(p) for p in params]


def legalize_outputs(result_idx: int | Sequence[int] | None, count: int) -> list[int]:
    """The positions of the outputs among `count` parameters, counted from the front."""
    if result_idx is None:
        return []
    given = result_idx if isinstance(result_idx, list | tuple) else [result_idx]
    try:
        indices = [operator.index(index) for index in given]  # type: ignore[arg-type]
    except TypeError:
        raise ValueError(f"out_idx should be None, an integer or a list of integers, not {result_idx!r}") from None
    if not all(-count <= index < count for index in indices):
        raise ValueError(f"out_idx {result_idx} is out of range: it should be between {-count} and {count - 1}")
    indices = [index % count for index in indices]
    if len(set(indices)) < len(indices):
        raise ValueError(f"out_idx {result_idx} has duplicate entries")
    return indices


@dataclass
class CompiledArtifact:
    """What `tilelang.lower` gives. `rt_mod`, if set, can be called with a value for every parameter."""

    host_mod: Any
    device_mod: Any
    params: list[KernelParam] | None
    kernel_source: str
    rt_mod: Any = None
    target: Target | None = None
    target_host: Target | None = None
