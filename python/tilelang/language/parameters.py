"""What a function takes and gives: annotations, symbolic sizes and outputs."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError, UnsupportedError
from tilelang.language.allocate import tensor_over
from tilelang.language.buffer import Buffer as BufferValue
from tilelang.language.context import current
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import Var, as_tuple


class Tensor:
    """The annotation of a contiguous, row-major tensor: `T.Tensor(shape, dtype)` or `T.Tensor[shape, dtype]`.

    With `data`, the address of a buffer, it is instead another tensor over that memory.
    """

    strides: tuple[Any, ...] | None = None
    elem_offset: Any = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        annotation = super().__new__(cls)
        if len(args) + len(kwargs) < 2:
            return annotation
        annotation.__init__(*args, **kwargs)  # type: ignore[misc]
        if annotation.data is None:
            return annotation
        return tensor_over(
            annotation.data,
            annotation.shape,
            annotation.dtype,
            annotation.strides,
            annotation.elem_offset,
            annotation.scope,
        )

    def __init__(self, shape: Any, dtype: Any = "float32", data: Any = None, scope: str | None = None) -> None:
        self.data, self.scope = data, scope
        self.shape = as_tuple(shape)
        self.dtype = DType(dtype)
        if self.dtype == "handle":  # a table of addresses
            self.dtype = DType("int64")

    def __class_getitem__(cls, key: Any) -> Any:
        has_shape = isinstance(key, tuple) and key and isinstance(key[0], (tuple, list))
        has_dtype = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], (str, type))
        return cls(*key) if has_shape or has_dtype else cls(key)

    def __repr__(self) -> str:
        return f"T.{type(self).__name__}({self.shape}, {str(self.dtype)!r})"


class StridedTensor(Tensor):
    """The annotation of a tensor with a stride, in elements, for each axis."""

    def __init__(
        self, shape: Any, strides: Any, dtype: Any = "float32", scope: str | None = None, *, data: Any = None
    ) -> None:
        super().__init__(shape, dtype, data, scope)
        self.strides = as_tuple(strides)
        if len(self.strides) != len(self.shape):
            raise KernelValueError(f"the shape {self.shape} and the strides {self.strides} differ in length")


class Buffer(Tensor):
    """An older spelling of `Tensor`, which also takes strides. Over `data`, it starts `elem_offset` elements in."""

    def __init__(
        self,
        shape: Any,
        dtype: Any = "float32",
        data: Any = None,
        strides: Any = None,
        elem_offset: Any = None,
        scope: str | None = None,
        align: int = 0,
        offset_factor: int = 0,
        buffer_type: str = "",
        axis_separators: Any = None,
    ) -> None:
        if buffer_type not in ("", "default") or axis_separators:
            raise UnsupportedError("buffer_type and axis_separators are unsupported")
        super().__init__(shape, dtype, data, scope)
        self.strides = as_tuple(strides) if strides else None
        self.elem_offset = 0 if elem_offset is None else elem_offset


class SharedBuffer(Buffer):
    """Documents that a macro takes a shared buffer."""


class FragmentBuffer(Buffer):
    """Documents that a macro takes a fragment."""


class LocalBuffer(Buffer):
    """Documents that a macro takes a local buffer."""


class ptr:
    """The annotation of a raw pointer, with or without a call."""

    def __init__(self, dtype: Any = None, storage_scope: str = "global", *, is_size_var: bool = False) -> None:
        self.dtype, self.scope = DType("handle"), storage_scope


class Ref:
    """Marks a macro's parameter as passed by reference: assigning to it stores."""

    def __class_getitem__(cls, _key: Any) -> Any:
        return cls


def is_runtime_annotation(annotation: Any) -> bool:
    """Whether a parameter so annotated is an argument of the compiled kernel."""
    return isinstance(annotation, (Tensor, ptr, DType)) or annotation is ptr


def _each_name(names: str, make: Any) -> Any:
    made = tuple(map(make, names.replace(",", " ").split()))
    if not made:
        raise KernelValueError("a symbolic size needs a name")
    return made[0] if len(made) == 1 else made


def dynamic(name: str, dtype: Any = "int32") -> Any:
    """A size that is read from the arguments on every call. `"m, n"` gives a tuple."""
    return _each_name(name, lambda one: Var(one, dtype))


def const(name: str, dtype: Any = "int32") -> Any:
    """A size that is read from the arguments and compiled in. `"M, N"` gives a tuple."""
    return _each_name(name, lambda one: current().constant(one, dtype))


def empty(*shape: Any, dtype: Any = "float32") -> BufferValue:
    """An uninitialised output, which the function must return. Also `empty(shape, dtype)`."""
    if shape and isinstance(shape[0], (tuple, list)):
        annotation = Tensor(*shape) if len(shape) > 1 else Tensor(shape[0], dtype)
    elif len(shape) == 2 and isinstance(shape[1], str):
        annotation = Tensor(*shape)
    else:
        annotation = Tensor(shape, dtype)
    return current().add_output(annotation)


def match_buffer(param: Any, shape: Any, dtype: Any = "float32", data: Any = None, *details: Any, **named: Any) -> Any:
    """Makes the pointer parameter `param` a tensor parameter. The other arguments are those of `T.Buffer`."""
    if data is not None:
        raise KernelValueError("T.match_buffer takes no data, since that is its parameter")
    tracer = current()
    for name, value in tracer.params.items():
        if value is param and isinstance(param, Var) and param.dtype == "handle":
            return tracer.declare(name, Buffer(shape, dtype, None, *details, **named), tracer.take_name(name))
    raise KernelTypeError(f"T.match_buffer needs a pointer parameter, but got {param!r}")
