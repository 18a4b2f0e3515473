"""Addresses, and accesses of an exact width."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError, UnsupportedError
from tilelang.language.allocate import alloc_var, view
from tilelang.language.buffer import Buffer, BufferLoad, Pointer, as_access, as_element, as_region, index_to_coordinates
from tilelang.language.context import current
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import PrimExpr, apply, is_static, operation, static_int, to_ir, typed
from tilelang.language.hints import one_of
from tilelang.language.loops import serial
from tilelang.language.scalars import reinterpret


def address_of(obj: Any, span: Any = None) -> Pointer:
    """The address of an element, or of the start of a buffer or a region."""
    return Pointer(as_region(obj, "what has an address"))


def access_ptr(
    base: Any, access_type: Any = "r", *extents: Any, offset: Any = 0, extent: Any = None, ignore_last_ndim: int = 0
) -> Pointer:
    """The address of `base`, for reading ("r"), writing ("w") or both, over `extents` on its trailing axes."""
    if isinstance(base, Buffer):
        return base.access_ptr(access_type, offset=offset, extent=extent)
    target = as_access(base, "what has an address")
    extents = extents or (() if extent is None else (extent,))
    if isinstance(target, BufferLoad) or extents or ignore_last_ndim or not (is_static(offset) and offset == 0):
        indices: list[Any] = as_element(target, "what has an address").indices
        indices[len(indices) - ignore_last_ndim :] = [0] * ignore_last_ndim
        indices[-1] += offset
        target = target.buffer[tuple(indices)].span(*extents)
    return Pointer(target, access_type)


class type_annotation:
    """Names the element type in `tvm_access_ptr`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = DType(dtype)


def tvm_access_ptr(ptype: Any, data: Any, offset: Any, extent: Any, rw_mask: Any) -> Pointer:
    """The address `offset` elements of `ptype` into the buffer whose `.data` is given."""
    if not isinstance(data, Pointer):
        raise KernelTypeError(f"T.tvm_access_ptr needs a buffer's .data, but got {data!r}")
    buffer, unit = data.target.buffer, DType(getattr(ptype, "dtype", ptype))
    theirs, own = unit.bits * unit.lanes, buffer.dtype.bits * buffer.dtype.lanes
    if theirs < own:
        size = math.prod(buffer.shape) * (own // theirs)
        buffer, own = view(buffer, size, unit), theirs
    scale = theirs // own
    return buffer.access_ptr(static_int(rw_mask, "rw_mask"), offset=offset * scale, extent=extent * scale)


def _run_of(value: Any, bits: int) -> Any:
    """The region of `bits` bits that starts at an element."""
    element = as_element(value, "the address")
    return element.span(max(bits // (element.dtype.bits * element.dtype.lanes), 1)).bounds


def __ldg(load_or_buf: Any, index: Any = None) -> PrimExpr:
    """An element of a global tensor, read through the read-only cache."""
    if index is not None:
        is_flat = not isinstance(index, (tuple, list))
        load_or_buf = load_or_buf[tuple(index_to_coordinates(index, load_or_buf.shape) if is_flat else index)]
    element = as_element(load_or_buf, "what is loaded")
    return operation("load_bits", element.dtype, element.span().bounds, True, read_only=True)


def _load(name: str, bits: int) -> Callable[..., PrimExpr]:
    def function(src: Any, pred: Any = None) -> PrimExpr:
        words = DType("uint32").with_lanes(bits // 32)
        return operation("load_bits", words, _run_of(src, bits), typed(True if pred is None else pred, "bool"))

    function.__name__ = function.__qualname__ = f"{name}{bits}"
    function.__doc__ = f"Reads {bits} bits as uint32 lanes in one access, or zeros where `pred` is false."
    return function


def _store(name: str, bits: int) -> Callable[..., None]:
    def function(dst: Any, value: Any, pred: Any = None) -> None:
        words = reinterpret(DType("uint32")(value) if isinstance(value, int) else value, f"uint32x{bits // 32}")
        current().call("store_bits", _run_of(dst, bits), words, typed(True if pred is None else pred, "bool"))

    function.__name__ = function.__qualname__ = f"{name}{bits}"
    function.__doc__ = f"Writes {bits} bits in one access, unless `pred` is false."
    return function


ldg32, ldg64, ldg128 = (_load("ldg", bits) for bits in (32, 64, 128))
lds32, lds64, lds128 = (_load("lds", bits) for bits in (32, 64, 128))
stg32, stg64, stg128 = (_store("stg", bits) for bits in (32, 64, 128))
sts32, sts64, sts128 = (_store("sts", bits) for bits in (32, 64, 128))


def _prefetch(addr: Any, kind: str) -> None:
    element = as_element(addr, "what is prefetched")
    scope = element.buffer.scope()
    if scope == "global":
        current().call("prefetch", element.span().bounds, kind=kind)
    elif scope not in ("local", "local.var") or kind.startswith("evict"):  # a local buffer is meant for registers
        raise KernelValueError(f"this prefetch needs global memory, but {element.buffer.name} is in {scope}")


def prefetch_l1(addr: Any) -> None:
    """Asks for the cache line of an element to be brought into L1. The element need not exist."""
    _prefetch(addr, "l1")


def prefetchu_l1(addr: Any) -> None:
    """`prefetch_l1` into the uniform cache."""
    _prefetch(addr, "uniform")


def prefetch_l2(addr: Any, eviction_policy: str | None = None) -> None:
    """Asks for the cache line of an element to be brought into L2, as "evict_normal" or "evict_last" if given."""
    _prefetch(addr, one_of(eviction_policy, ("evict_normal", "evict_last"), "eviction_policy") or "l2")


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds the dot product of four int8 pairs to an int32. Each argument names its first element."""
    a, b, c = as_element(A, "A"), as_element(B, "B"), as_element(C, "C")
    if (a.dtype, b.dtype, c.dtype) != ("int8", "int8", "int32"):
        raise KernelValueError(f"dp4a requires int8, int8 and int32, but got {a.dtype}, {b.dtype} and {c.dtype}")
    c.assign(operation("dp4a", "int32", to_ir(a.span(4)), to_ir(b.span(4)), c))


def _scan_for(values: Any, op: str, start: bool) -> PrimExpr:
    region = as_region(values, "what is tested")
    names, current().names = current().names, ("found",)
    found = alloc_var("bool", start)
    current().names = names
    with serial(math.prod(region.shape)) as position:
        offsets = index_to_coordinates(position, region.shape)
        element = region.buffer[tuple(axis.min + offset for axis, offset in zip(region.region, offsets, strict=True))]
        found.assign(apply(op, found, element))
    return found[0]


def any_of(buffer: Any) -> PrimExpr:
    """Whether some element of a buffer or a region is non-zero, as each thread sees it."""
    return _scan_for(buffer, "logical_or", False)


def all_of(buffer: Any) -> PrimExpr:
    """Whether every element of a buffer or a region is non-zero, as each thread sees it."""
    return _scan_for(buffer, "logical_and", True)


def handle_add_byte_offset(handle: Any, offset: Any) -> PrimExpr:
    """The address `offset` bytes after `handle`."""
    return (handle.astype("int64") + offset).astype("handle")


def isnullptr(x: Any, span: Any = None) -> PrimExpr:
    """Whether an address is null."""
    return x.astype("int64") == 0


def ptx_ldmatrix(trans: bool, num: int, src_access_ptr: Any, dst_access_ptr: Any) -> None:
    """Loads `num` 8 by 8 matrices of 16-bit words for the warp. Lane `8 * m + r` names row `r` of matrix `m`."""
    if static_int(num, "num") not in (1, 2, 4):
        raise KernelValueError(f"ldmatrix loads 1, 2 or 4 matrices, not {num}")
    regions = _run_of(src_access_ptr, 128), _run_of(dst_access_ptr, 32 * int(num))
    current().call("ldmatrix", *regions, count=num, transpose=bool(trans))


_MMA_TYPES = {
    "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64", "tf32": "tfloat32",
    "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "s4": "int4", "s8": "int8", "u8": "uint8", "s32": "int32",
}  # fmt: skip


def ptx_mma(
    dtype: Any,
    shape: str,
    A_layout: str,
    B_layout: str,
    A_dtype: str,
    B_dtype: str,
    C_dtype: str,
    multiplicand_a: Any,
    a_index: Any,
    multiplicand_b: Any,
    b_index: Any,
    accumulator: Any,
    c_index: Any,
    saturate: Any = False,
    operator: Any = None,
) -> None:
    """One `mma.sync` of a `shape` such as "m16n8k16", on the elements of three local buffers from these indices on."""
    sizes = re.fullmatch(r"m(8|16)n(8)k(4|8|16|32|64)", shape)
    if not sizes or (A_layout, B_layout) != ("row", "col") or saturate or operator:
        raise UnsupportedError(f"T.ptx_mma supports plain row-by-column products like m16n8k16, not {shape}")
    m, n, k = map(int, sizes.groups())
    a, b, c = (DType(_MMA_TYPES.get(name, name)) for name in (A_dtype, B_dtype, C_dtype))
    if DType(_MMA_TYPES.get(dtype, dtype)).with_lanes(1) not in (c, "handle", "void"):
        raise KernelValueError(f"T.ptx_mma is given the result type {dtype}, but accumulates in {c}")
    runs = [
        _run_of(as_region(data, "an operand").buffer.access_ptr("rw", offset=index), elements * each.bits // 32)
        for data, index, elements, each in (
            (multiplicand_a, a_index, m * k, a),
            (multiplicand_b, b_index, n * k, b),
            (accumulator, c_index, m * n, c),
        )
    ]
    current().call("mma", *runs, shape=shape, a_type=a, b_type=b, c_type=c)
