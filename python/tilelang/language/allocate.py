"""Allocations, and other views of memory."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from tilelang.errors import CompileError, KernelAssertionError, KernelTypeError, KernelValueError
from tilelang.language.buffer import Buffer, Pointer, Variable
from tilelang.language.context import current
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import as_tuple, irs, is_static, static_int, to_ir, typed, wrap
from tilelang.language.hints import Hints, annotated

__all__ = [
    "alloc_shared", "alloc_fragment", "alloc_local", "alloc_global", "alloc_buffer", "alloc_var", "alloc_barrier",
    "alloc_cluster_barrier", "alloc_reducer", "view", "reshape", "make_tensor_from_addr", "make_tensor",
]  # fmt: skip

_SCOPES = {
    "global": "global",
    "shared": "shared",
    "shared.dyn": "shared",
    "shared.barrier": "shared",
    "shared.cluster_barrier": "shared",
    "shared.tmem": "tensor",
    "local.fragment": "fragment",
    "local": "local",
    "local.var": "local",
}


def _scope(name: str) -> str:
    if name not in _SCOPES:
        raise KernelValueError(f"the scope {name!r} is unsupported; the scopes are {', '.join(_SCOPES)}")
    return _SCOPES[name]


def _allocate(shape: Any, dtype: Any, scope: str, **attrs: Any) -> Buffer:
    tracer, dtype = current(), DType(dtype)
    attrs["array"] = scope == "local"  # as opposed to a T.alloc_var
    handle = tracer.builder.alloc(tracer.take_name(_scope(scope)), dtype, _scope(scope), irs(shape), attrs)
    return Buffer(handle, dtype, scope)


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Buffer:
    """An uninitialised tile in shared memory, which all threads of the block see.

    Args:
        shape: The size of each axis, or one size.
        dtype: The type of the elements.
        scope: Another place for the buffer, as in `alloc_buffer`.
    """
    return _allocate(shape, dtype, scope)


def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> Buffer:
    """An uninitialised tile, spread over the registers of the block's threads as its uses require.

    Args:
        shape: The size of each axis, or one size.
        dtype: The type of the elements.
        scope: Another place for the buffer, as in `alloc_buffer`.
    """
    return _allocate(shape, dtype, scope)


def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> Buffer:
    """An uninitialised array, of which each thread has its own.

    Args:
        shape: The size of each axis, or one size.
        dtype: The type of the elements.
        scope: Another place for the buffer, as in `alloc_buffer`.
    """
    return _allocate(shape, dtype, scope)


def alloc_global(shape: Any, dtype: Any, scope: str = "global") -> Buffer:
    """Scratch in global memory for one call, shared by the function's kernels. It stands outside `T.Kernel`.

    Args:
        shape: The size of each axis, or one size.
        dtype: The type of the elements.
        scope: Another place for the buffer, as in `alloc_buffer`.
    """
    return _allocate(shape, dtype, scope)


def alloc_buffer(shape: Any, dtype: Any = "float32", scope: str = "global", annotations: Hints = None) -> Buffer:
    """An uninitialised buffer in any scope.

    Args:
        shape: The size of each axis, or one size.
        dtype: The type of the elements.
        scope: Where the buffer lives: "global", "shared" (or "shared.dyn"), "local.fragment" or "local".
        annotations: Labels for other tools. They have no effect.
    """
    annotated(annotations)
    return _allocate(shape, dtype, scope)


def alloc_var(dtype: Any, *args: Any, scope: str = "local.var", init: Any = None) -> Variable:
    """A mutable scalar in each thread. Assigning to its name stores a value.

    Args:
        dtype: The type of the value.
        *args: `init`, `scope`, or both in that order.
        scope: Another place for the variable, as in `alloc_buffer`.
        init: The value that it is given each time this statement runs. The default is 0.
    """
    if args and isinstance(args[-1], str):
        *values, scope = args
        args = tuple(values)
    if len(args) + (init is not None) > 1:
        raise KernelTypeError("T.alloc_var takes one initial value")
    buffer = _allocate(1, dtype, scope)
    variable = Variable.at(buffer, buffer[0].access, is_new=True)
    variable.assign(args[0] if args else 0 if init is None else init)
    return variable


def _barriers(arrive_count: Any, scope: str) -> Buffer:
    counts = [static_int(count, "an arrival count") for count in as_tuple(arrive_count)]
    if not counts or min(counts) < 1 or max(counts) >= 2**20:
        raise KernelValueError(f"an arrival count must be from 1 to {2**20 - 1}, but is {arrive_count}")
    return _allocate(len(counts), "uint64", scope, arrivals=counts, for_cluster=scope == "shared.cluster_barrier")


def alloc_barrier(arrive_count: Any) -> Buffer:
    """Initialised mbarriers in shared memory, for `mbarrier_arrive` and `mbarrier_wait_parity`.

    Args:
        arrive_count: The number of arrivals that ends a phase. A list gives one barrier for each entry.
    """
    return _barriers(arrive_count, "shared.barrier")


def alloc_cluster_barrier(arrive_count: Any) -> Buffer:
    """`alloc_barrier(arrive_count)` for barriers that other blocks of the cluster arrive at.

    In a kernel whose gemms have `use_2cta`, both blocks' `tma_copy` loads complete on the first block's barrier.
    """
    return _barriers(arrive_count, "shared.cluster_barrier")


def alloc_reducer(shape: Any, dtype: Any, op: str = "sum", replication: str | None = None) -> Buffer:
    """An accumulator whose partial results are combined across threads once, by `finalize_reducer`.

    Args:
        shape: The shape of the result.
        dtype: The type of the elements.
        op: How values are combined: "sum", "max", "min", "bitand", "bitor" or "bitxor".
        replication: It has no effect: the layout follows from the reducer's uses.
    """
    if replication not in (None, "all", "none"):
        raise KernelValueError(f'replication is "all" or "none", not {replication!r}')
    tracer, dtype = current(), DType(dtype)
    handle = tracer.builder.alloc_reducer(tracer.take_name("reducer"), dtype, irs(shape), op)
    return Buffer(handle, dtype, "local.fragment")


def view(src: Buffer, shape: Any = None, dtype: Any = None, strides: Any = None) -> Buffer:
    """The same memory as a whole buffer, read in row-major order with another shape or dtype.

    Args:
        src: The buffer.
        shape: The new shape. By default it is that of `src`.
        dtype: The new type of the elements. By default it is that of `src`.
        strides: The distance between neighbours on each axis, in elements. By default the view is contiguous.
    """
    if not isinstance(src, Buffer):
        raise KernelTypeError(f"a view needs a whole buffer, but got {src!r}")
    tracer, dtype = current(), DType(src.dtype if dtype is None else dtype)
    extents = irs(src.shape if shape is None else shape)
    if strides is not None:
        return make_tensor_from_addr(src.data, extents, dtype, strides)
    try:
        return Buffer(tracer.builder.view(tracer.take_name(src.name), src.handle, dtype, extents), dtype, src.scope())
    except CompileError as error:
        raise KernelAssertionError(*error.parts()) from None


def reshape(src: Buffer, shape: Any) -> Buffer:
    """The elements of the whole buffer `src`, in row-major order, with another `shape`. Nothing is copied."""
    return view(src, shape)


def make_tensor_from_addr(
    addr: Any, shape: Any, dtype: Any = "float32", strides: Any = None, storage_scope: str = "global"
) -> Buffer:
    """A tensor at an address.

    Args:
        addr: A pointer or an integer.
        shape: The size of each axis, or one size.
        dtype: The type of the elements.
        strides: The distance between neighbours on each axis, in elements. By default the tensor is contiguous.
        storage_scope: The memory that the address is in, unless it was taken from a buffer.
    """
    tracer, dtype = current(), DType(dtype)
    if isinstance(addr, Pointer):
        storage_scope = addr.target.buffer.scope()
    if storage_scope == "local.fragment":
        raise KernelValueError("a fragment is spread over threads, so it has no address", hint="use T.reshape")
    name, scope = tracer.take_name("tensor"), _scope(storage_scope)
    handle = tracer.builder.tensor_at(name, to_ir(addr), dtype, scope, irs(shape), irs(strides or ()))
    return Buffer(handle, dtype, storage_scope)


def make_tensor(ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Buffer:
    """A global tensor at an address.

    Args:
        ptr: A `T.ptr` parameter, or an address loaded from a table.
        shape: The size of each axis, or one size.
        dtype: The type of the elements.
        strides: The distance between neighbours on each axis, in elements. By default the tensor is contiguous.
    """
    return make_tensor_from_addr(ptr, shape, dtype, strides)


def _proves(condition: Any) -> bool:
    return current().builder.simplify(to_ir(condition)).same(to_ir(True))


def _is_contiguous(buffer: Buffer) -> bool:
    return all(_proves(stride == math.prod(buffer.shape[axis + 1 :])) for axis, stride in enumerate(buffer.strides))


def tensor_over(data: Any, shape: Any, dtype: DType, strides: Any, offset: Any, scope: str | None) -> Buffer:
    """A tensor `offset` of its elements after the address `data`.

    It is a view where it can be, since the compiler then knows what it overlaps.
    """
    base = data.target.buffer if isinstance(data, Pointer) else None
    if base is not None and scope is not None and _scope(scope) != _scope(base.scope()):
        raise KernelValueError(f"the scope {scope!r} is given for the data of {base.name}, which is in {base.scope()}")
    is_start = base is not None and data.same_as(base.data)
    if is_static(offset) and offset == 0:
        if base is not None and is_start and not strides:
            with contextlib.suppress(CompileError):
                return view(base, shape, dtype)
        return make_tensor_from_addr(data, shape, dtype, strides, scope or "global")
    bits = dtype.bits * dtype.lanes
    if bits % 8 and not (is_static(offset) and offset * bits % 8 == 0):
        raise KernelValueError(f"elem_offset must be a constant number of whole bytes of {dtype}, but is {offset}")
    if base is not None and is_start and _is_contiguous(base):
        common = math.gcd(bits, base.dtype.bits * base.dtype.lanes)
        ours, theirs = bits // common, base.dtype.bits * base.dtype.lanes // common
        if _proves(offset % theirs == 0):  # it starts at an element of `base`
            return make_tensor_from_addr(base.access_ptr("rw", offset=offset // theirs * ours), shape, dtype, strides)
    address = wrap(to_ir(data)).astype("int64") + wrap(typed(offset, "int64")) * bits // 8
    return make_tensor_from_addr(address, shape, dtype, strides, base.scope() if base else scope or "global")
