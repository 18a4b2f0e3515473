"""The signatures that TileLang 0.1.6 to 0.1.9 gave some functions. Each is translated to the current signature."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tilelang.language import tiles
from tilelang.language.allocate import alloc_barrier
from tilelang.language.buffer import Pointer, as_element
from tilelang.language.expr import is_static
from tilelang.language.kernel import current_launch

__all__ = ["gemm_sp_v2", "create_list_of_mbarrier"]


_Function = TypeVar("_Function", bound=Callable[..., Any])


def or_with_offset_keyword(shuffle: _Function) -> _Function:
    """Also takes `offset=` for `delta=`."""

    @functools.wraps(shuffle)
    def either(*args: Any, **kwargs: Any) -> Any:
        return shuffle(*args, **{"delta" if name == "offset" else name: value for name, value in kwargs.items()})

    return cast(_Function, either)


def or_with_mask_first(shuffle: _Function) -> _Function:
    """Also takes a static mask before the value."""

    @functools.wraps(shuffle)
    def either(*args: Any, **kwargs: Any) -> Any:
        # Shuffling a constant has no use, so a constant that is followed by a value and a lane is the mask.
        if args and is_static(args[0]) and len(args) + len(kwargs.keys() & {"value", "srcLane"}) >= 3:
            kwargs["mask"], args = args[0], args[1:]
        return shuffle(*args, **kwargs)

    return cast(_Function, either)


def _advanced(pointer: Any, offset: Any) -> Pointer:
    """The address `offset` elements after `pointer`, in row-major order."""
    element, position = as_element(pointer, "an address"), 0
    for index, size in zip(element.indices, element.buffer.shape, strict=True):
        position = position * size + index
    return element.buffer.access_ptr("rw", offset=position + offset)


def or_with_offsets(ldmatrix: _Function) -> _Function:
    """Also takes `(dtype, trans, num, type, local_ptr, local_offset, smem_ptr, smem_offset)`."""

    @functools.wraps(ldmatrix)
    def either(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 8:
            args = (args[1], args[2], _advanced(*args[6:]), _advanced(*args[4:6]))
        return ldmatrix(*args, **kwargs)

    return cast(_Function, either)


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
    """`gemm_sp(A_sparse, E, B, C, transpose_A, transpose_E, transpose_B, *args, **kwargs)`, in an older order."""
    tiles.gemm_sp(A_sparse, E, B, C, transpose_A, transpose_E, transpose_B, *args, **kwargs)


def create_list_of_mbarrier(*counts: Any) -> None:
    """Allocates numbered mbarriers, one for each of the arrival `counts`. A number then stands for its barrier."""
    current_launch().numbered_barriers = alloc_barrier(counts[0] if len(counts) == 1 else counts)
