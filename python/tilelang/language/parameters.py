"""What a function takes and gives: annotations, symbolic sizes and outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tilelang.errors import KernelTypeError, KernelValueError, UnsupportedError
from tilelang.language.allocate import tensor_over
from tilelang.language.buffer import Buffer as BufferValue
from tilelang.language.context import current
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import Var, as_tuple

__all__ = [
    "Tensor", "StridedTensor", "Buffer", "SharedBuffer", "FragmentBuffer", "LocalBuffer", "ptr", "Ref", "dynamic",
    "const", "empty", "match_buffer",
]  # fmt: skip


class Tensor:
    """The annotation of a contiguous, row-major tensor: `T.Tensor(shape, dtype)` or `T.Tensor[shape, dtype]`.

    Args:
        shape: The size of each axis: an int, a `T.const`, a `T.dynamic`, or an expression of them.
        dtype: The type of the elements.
        data: The address of a buffer. With it, the call gives another tensor over that memory.
        scope: The memory that `data` is in. A parameter is always in "global".
    """

    strides: tuple[Any, ...] | None = None
    elem_offset: Any = 0

    if TYPE_CHECKING:  # checkers are shown the constructor's own signature, and that a tensor over `data` is indexed

        def __getitem__(self, key: Any) -> Any: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...

    else:

        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            annotation = super().__new__(cls)
            if len(args) + len(kwargs) < 2:
                return annotation
            annotation.__init__(*args, **kwargs)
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
    """The annotation of a tensor that need not be contiguous.

    Args:
        shape: The size of each axis.
        strides: The distance between neighbours on each axis, in elements.
        dtype: The type of the elements.
        scope: As for `Tensor`.
        data: As for `Tensor`.
    """

    def __init__(
        self, shape: Any, strides: Any, dtype: Any = "float32", scope: str | None = None, *, data: Any = None
    ) -> None:
        super().__init__(shape, dtype, data, scope)
        self.strides = as_tuple(strides)
        if len(self.strides) != len(self.shape):
            raise KernelValueError(f"the shape {self.shape} and the strides {self.strides} differ in length")


class Buffer(Tensor):
    """An older spelling of `Tensor`, which also takes strides and an offset.

    Args:
        shape: The size of each axis.
        dtype: The type of the elements.
        data: The address of a buffer. With it, the call gives another tensor over that memory.
        strides: The distance between neighbours on each axis, in elements.
        elem_offset: How many of its own elements after `data` the tensor starts.
        scope: As for `Tensor`.
        align: It has no effect: alignment is tested at each launch.
        offset_factor: It has no effect.
        buffer_type: It must be "" or "default".
        axis_separators: It must be empty.
    """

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
    """A `T.Buffer`, with the same arguments, that documents that a macro takes a shared buffer."""


class FragmentBuffer(Buffer):
    """A `T.Buffer`, with the same arguments, that documents that a macro takes a fragment."""


class LocalBuffer(Buffer):
    """A `T.Buffer`, with the same arguments, that documents that a macro takes a local buffer."""


class ptr:
    """The annotation of a raw pointer, with or without a call. The caller passes a tensor or an address.

    Args:
        dtype: It has no effect: `T.make_tensor` gives the elements their type.
        storage_scope: It must be "global".
        is_size_var: It has no effect.
    """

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
    """A size that is read from the arguments on every call, so that one kernel serves all its values.

    Args:
        name: Its name. Several, as in "m, n", give a tuple.
        dtype: "int32", or "int64" for an axis of 2³¹ elements or more.
    """
    return _each_name(name, lambda one: Var(one, dtype))


def const(name: str, dtype: Any = "int32") -> Any:
    """A size that is read from the arguments of an eager `@jit` function. Each value compiles a kernel of its own.

    Args:
        name: Its name. Several, as in "M, N", give a tuple.
        dtype: It has no effect: the size becomes a Python int.
    """
    return _each_name(name, lambda one: current().constant(one, dtype))


def empty(*shape: Any, dtype: Any = "float32") -> BufferValue:
    """An uninitialised output, which each call allocates. The function must return it.

    Args:
        *shape: The size of each axis, one by one or as a tuple. A tuple may be followed by the dtype.
        dtype: The type of the elements.
    """
    if shape and isinstance(shape[0], (tuple, list)):
        annotation = Tensor(*shape) if len(shape) > 1 else Tensor(shape[0], dtype)
    elif len(shape) == 2 and isinstance(shape[1], str):
        annotation = Tensor(*shape)
    else:
        annotation = Tensor(shape, dtype)
    return current().add_output(annotation)


def match_buffer(param: Any, shape: Any, dtype: Any = "float32", data: Any = None, *details: Any, **named: Any) -> Any:
    """Makes the pointer parameter `param` a tensor parameter of this `shape` and `dtype`.

    `data` must be `None`. `details` and `named` are the further arguments of `T.Buffer`.
    """
    if data is not None:
        raise KernelValueError("T.match_buffer takes no data, since that is its parameter")
    tracer = current()
    for name, value in tracer.params.items():
        if value is param and isinstance(param, Var) and param.dtype == "handle":
            return tracer.declare(name, Buffer(shape, dtype, None, *details, **named), tracer.take_name(name))
    raise KernelTypeError(f"T.match_buffer needs a pointer parameter, but got {param!r}")
