"""Addresses, and accesses of an exact width."""

from __future__ import annotations

import math
import re
from typing import Any

from tilelang.errors import KernelTypeError, KernelValueError, UnsupportedError
from tilelang.language.allocate import alloc_var, view
from tilelang.language.buffer import Buffer, BufferLoad, Pointer, as_access, as_element, as_region, index_to_coordinates
from tilelang.language.context import current
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import PrimExpr, apply, is_static, operation, static_int, to_ir, typed
from tilelang.language.hints import one_of
from tilelang.language.loops import serial
from tilelang.language.old_signatures import or_with_offsets
from tilelang.language.scalars import reinterpret

__all__ = [
    "address_of", "access_ptr", "type_annotation", "tvm_access_ptr", "__ldg", "ldg32", "ldg64", "ldg128", "ldg256",
    "stg256", "lds32",
    "lds64", "lds128", "stg32", "stg64", "stg128", "sts32", "sts64", "sts128", "prefetch_l1", "prefetchu_l1",
    "prefetch_l2", "dp4a", "any_of", "all_of", "handle_add_byte_offset", "isnullptr", "ptx_ldmatrix", "ptx_mma",
]  # fmt: skip


def address_of(obj: Any, span: Any = None) -> Pointer:
    """The address of `obj`: an element, or the start of a buffer or a region."""
    return Pointer(as_region(obj, "what has an address"))


def access_ptr(
    base: Any, access_type: Any = "r", *extents: Any, offset: Any = 0, extent: Any = None, ignore_last_ndim: int = 0
) -> Pointer:
    """An address for `call_extern`, which also tells the compiler what is accessed, so that it can place barriers.

    Args:
        base: A buffer, a region or an element.
        access_type: Whether it is for reading ("r"), writing ("w") or both ("rw").
        *extents: The number of elements accessed along each of the trailing axes.
        offset: A number of elements to add to the address.
        extent: The number of elements accessed along the last axis, in place of `extents`.
        ignore_last_ndim: How many of the last indices of `base` to take as 0.
    """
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
    """Names the element type `dtype` in `tvm_access_ptr`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = DType(dtype)


def tvm_access_ptr(ptype: Any, data: Any, offset: Any, extent: Any, rw_mask: Any) -> Pointer:
    """TVM's spelling of `access_ptr`.

    Args:
        ptype: The type in whose elements `offset` and `extent` count.
        data: The `.data` of a buffer.
        offset: The position of the first element accessed.
        extent: The number of elements accessed.
        rw_mask: 1 for reading, 2 for writing, or 3 for both.
    """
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
    """Reads an element of a global tensor through the read-only cache.

    Args:
        load_or_buf: The element, or with `index` the tensor.
        index: The element's indices, or its row-major position.
    """
    if index is not None:
        is_flat = not isinstance(index, (tuple, list))
        load_or_buf = load_or_buf[tuple(index_to_coordinates(index, load_or_buf.shape) if is_flat else index)]
    element = as_element(load_or_buf, "what is loaded")
    return operation("load_bits", element.dtype, element.span().bounds, True, read_only=True)


def _load(src: Any, pred: Any, bits: int) -> PrimExpr:
    words = DType("uint32").with_lanes(bits // 32)
    return operation("load_bits", words, _run_of(src, bits), typed(True if pred is None else pred, "bool"))


def _store(dst: Any, value: Any, pred: Any, bits: int) -> None:
    words = reinterpret(DType("uint32")(value) if isinstance(value, int) else value, f"uint32x{bits // 32}")
    current().call("store_bits", _run_of(dst, bits), words, typed(True if pred is None else pred, "bool"))


def ldg32(src: Any, pred: Any = None) -> PrimExpr:
    """Reads a uint32 of global memory at the element `src` in one access. It is zero where `pred` is false."""
    return _load(src, pred, 32)


def ldg64(src: Any, pred: Any = None) -> PrimExpr:
    """Reads a uint32x2 of global memory at the element `src` in one access. It is zero where `pred` is false."""
    return _load(src, pred, 64)


def ldg128(src: Any, pred: Any = None) -> PrimExpr:
    """Reads a uint32x4 of global memory at the element `src` in one access. It is zero where `pred` is false."""
    return _load(src, pred, 128)


def ldg256(src: Any, pred: Any = None) -> PrimExpr:
    """Reads a uint32x8 of global memory at the element `src`, or zero where `pred` is false.

    That is one access on Blackwell, where the address must be a multiple of 32, and two on other GPUs.
    """
    return _load(src, pred, 256)


def stg256(dst: Any, value: Any, pred: Any = None) -> None:
    """Writes the 256 bits of `value` to global memory at the element `dst`, where `pred` is true, as `ldg256` reads."""
    _store(dst, value, pred, 256)


def lds32(src: Any, pred: Any = None) -> PrimExpr:
    """Reads a uint32 of shared memory at the element `src` in one access. It is zero where `pred` is false."""
    return _load(src, pred, 32)


def lds64(src: Any, pred: Any = None) -> PrimExpr:
    """Reads a uint32x2 of shared memory at the element `src` in one access. It is zero where `pred` is false."""
    return _load(src, pred, 64)


def lds128(src: Any, pred: Any = None) -> PrimExpr:
    """Reads a uint32x4 of shared memory at the element `src` in one access. It is zero where `pred` is false."""
    return _load(src, pred, 128)


def stg32(dst: Any, value: Any, pred: Any = None) -> None:
    """Writes the 32 bits of `value` to global memory at the element `dst` in one access, unless `pred` is false."""
    _store(dst, value, pred, 32)


def stg64(dst: Any, value: Any, pred: Any = None) -> None:
    """Writes the 64 bits of `value` to global memory at the element `dst` in one access, unless `pred` is false."""
    _store(dst, value, pred, 64)


def stg128(dst: Any, value: Any, pred: Any = None) -> None:
    """Writes the 128 bits of `value` to global memory at the element `dst` in one access, unless `pred` is false."""
    _store(dst, value, pred, 128)


def sts32(dst: Any, value: Any, pred: Any = None) -> None:
    """Writes the 32 bits of `value` to shared memory at the element `dst` in one access, unless `pred` is false."""
    _store(dst, value, pred, 32)


def sts64(dst: Any, value: Any, pred: Any = None) -> None:
    """Writes the 64 bits of `value` to shared memory at the element `dst` in one access, unless `pred` is false."""
    _store(dst, value, pred, 64)


def sts128(dst: Any, value: Any, pred: Any = None) -> None:
    """Writes the 128 bits of `value` to shared memory at the element `dst` in one access, unless `pred` is false."""
    _store(dst, value, pred, 128)


def _prefetch(addr: Any, kind: str) -> None:
    element = as_element(addr, "what is prefetched")
    scope = element.buffer.scope()
    if scope == "global":
        current().call("prefetch", element.span().bounds, kind=kind)
    elif scope not in ("local", "local.var") or kind.startswith("evict"):  # a local buffer is meant for registers
        raise KernelValueError(f"this prefetch needs global memory, but {element.buffer.name} is in {scope}")


def prefetch_l1(addr: Any) -> None:
    """Asks for the cache line of the element `addr` to be brought into L1. The element need not exist."""
    _prefetch(addr, "l1")


def prefetchu_l1(addr: Any) -> None:
    """`prefetch_l1(addr)` into the uniform cache."""
    _prefetch(addr, "uniform")


def prefetch_l2(addr: Any, eviction_policy: str | None = None) -> None:
    """Asks for the cache line of the element `addr` to be brought into L2.

    `eviction_policy`, if given, is "evict_normal" or "evict_last".
    """
    _prefetch(addr, one_of(eviction_policy, ("evict_normal", "evict_last"), "eviction_policy") or "l2")


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds the dot product of the four int8 elements from `A` on and the four from `B` on to the int32 element `C`."""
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
    """Whether some element of `buffer`, which may be a region, is non-zero. Each thread tests all of them."""
    return _scan_for(buffer, "logical_or", False)


def all_of(buffer: Any) -> PrimExpr:
    """Whether every element of `buffer`, which may be a region, is non-zero. Each thread tests all of them."""
    return _scan_for(buffer, "logical_and", True)


def handle_add_byte_offset(handle: Any, offset: Any) -> PrimExpr:
    """The address `offset` bytes after `handle`."""
    return (handle.astype("int64") + offset).astype("handle")


def isnullptr(x: Any, span: Any = None) -> PrimExpr:
    """Whether the address `x` is null."""
    return x.astype("int64") == 0


@or_with_offsets
def ptx_ldmatrix(trans: bool, num: int, src_access_ptr: Any, dst_access_ptr: Any) -> None:
    """Loads 8 by 8 matrices of 16-bit words from shared memory into the warp's registers.

    The older form `(dtype, trans, num, type, local_ptr, local_offset, smem_ptr, smem_offset)` works too.

    Args:
        trans: Whether to transpose each matrix.
        num: The number of matrices: 1, 2 or 4.
        src_access_ptr: The start of a row. Lane `8 * m + r` names row `r` of matrix `m`.
        dst_access_ptr: The first element of a local buffer to write.
    """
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
    """One `mma.sync` instruction of the warp, on the elements of three local buffers.

    Args:
        dtype: The type of the result, which is that of `C_dtype`.
        shape: The instruction's shape, such as "m16n8k16".
        A_layout: It must be "row".
        B_layout: It must be "col".
        A_dtype: The type of A, as a dtype or by PTX's name, such as "fp16".
        B_dtype: The type of B.
        C_dtype: The type of the accumulator.
        multiplicand_a: The buffer that holds this thread's part of A, or its `.data`.
        a_index: The position in it of the first element.
        multiplicand_b: The buffer that holds this thread's part of B.
        b_index: The position in it of the first element.
        accumulator: The buffer that the product is added to.
        c_index: The position in it of the first element.
        saturate: It must be false.
        operator: It must be `None`.
    """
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
