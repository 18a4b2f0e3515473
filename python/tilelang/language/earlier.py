"""Functions whose arguments changed between TileLang 0.1.6 and 0.1.16. Each takes every form that it has had."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tilelang.language import asynchrony, raw_memory, tiles, warps
from tilelang.language.allocate import alloc_barrier
from tilelang.language.buffer import Pointer, as_element, as_region
from tilelang.language.expr import PrimExpr, is_static
from tilelang.language.kernel import current_launch


def _with_keywords(function: Callable[..., Any], **new_names: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{new_names.get(name, name): value for name, value in kwargs.items()})

    return renaming


shfl_xor = _with_keywords(warps.shfl_xor, offset="delta")
shfl_up = _with_keywords(warps.shfl_up, offset="delta")
shfl_down = _with_keywords(warps.shfl_down, offset="delta")


def shfl_sync(*args: Any, **kwargs: Any) -> PrimExpr:
    """`shfl_sync(value, srcLane, width=32, mask=...)` is that lane's `value`. A static mask may come first."""
    # No one shuffles a constant, so one that is followed by a value and a lane is a mask.
    if args and is_static(args[0]) and len(args) + len(kwargs.keys() & {"value", "srcLane"}) >= 3:
        kwargs["mask"], args = args[0], args[1:]
    return warps.shfl_sync(*args, **kwargs)


def _advanced(pointer: Any, offset: Any) -> Pointer:
    """The address `offset` elements after `pointer`, in row-major order."""
    element, position = as_element(pointer, "an address"), 0
    for index, size in zip(element.indices, element.buffer.shape, strict=True):
        position = position * size + index
    return element.buffer.access_ptr("rw", offset=position + offset)


def ptx_ldmatrix(*args: Any, **kwargs: Any) -> None:
    """`ptx_ldmatrix(trans, num, src, dst)` loads `num` 8 by 8 matrices. Lane `8 * m + r` names row `r` of matrix `m`.

    The older form is `(dtype, trans, num, type, local_ptr, local_offset, smem_ptr, smem_offset)`.
    """
    if len(args) == 8:
        args = (args[1], args[2], _advanced(*args[6:]), _advanced(*args[4:6]))
    raw_memory.ptx_ldmatrix(*args, **kwargs)


def ptx_cp_async(
    dst_access_ptr: Any, src_access_ptr: Any, num_elems: Any = None, predicate: Any = None, *, bytes: Any = None
) -> None:
    """Starts this thread's copy of 4, 8 or 16 bytes; fewer are copied at once. A false `predicate` fills zeros.

    The count is of elements. It is of bytes, as until TileLang 0.1.8, where that many bytes are exactly what both
    pointers cover, or that many elements would be more than 16 bytes.
    """
    dst = as_region(dst_access_ptr, "the destination")
    bits = dst.dtype.bits * dst.dtype.lanes
    if bytes is None and is_static(num_elems) and num_elems in (4, 8, 16):
        covered = [_bits_covered(pointer) for pointer in (dst_access_ptr, src_access_ptr)]
        is_exact = covered == [num_elems * 8] * 2
        bytes = num_elems if is_exact or num_elems * bits > 128 else None
    count = num_elems if bytes is None else bytes * 8 // bits
    asynchrony.ptx_cp_async(dst_access_ptr, src_access_ptr, count, predicate)


def _bits_covered(pointer: Any) -> int | None:
    region = as_region(pointer, "an address")
    size = math.prod(region.shape) * region.dtype.bits * region.dtype.lanes
    return int(size) if is_static(size) else None


def gemm_sp_v2(
    A_sparse: Any,
    E: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    transpose_E: bool = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    """`gemm_sp`, with `transpose_B` before `transpose_E`."""
    tiles.gemm_sp(A_sparse, E, B, C, transpose_A, transpose_E, transpose_B, *args, **kwargs)


def create_list_of_mbarrier(*counts: Any) -> None:
    """Allocates the kernel's numbered mbarriers. Wherever a barrier is asked for, its number then stands for it."""
    current_launch().numbered_barriers = alloc_barrier(counts[0] if len(counts) == 1 else counts)
