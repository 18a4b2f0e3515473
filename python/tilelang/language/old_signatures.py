"""The signatures that TileLang 0.1.6 to 0.1.9 gave some functions. Each is translated to the current signature."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tilelang.language import raw_memory, tiles, warps
from tilelang.language.allocate import alloc_barrier
from tilelang.language.buffer import Pointer, as_element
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
    # Shuffling a constant has no use, so a constant that is followed by a value and a lane is the mask.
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
