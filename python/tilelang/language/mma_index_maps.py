"""Where the elements of a matrix instruction's operands lie, in registers and in shared memory."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelValueError
from tilelang.language.dtypes import dtype as DType
from tilelang.language.layouts import Layout
from tilelang.language.swizzle import make_swizzled_layout, swizzled_indices

__all__ = [
    "get_mma_micro_size", "mma_store_index_map", "get_ldmatrix_offset", "get_swizzle_layout", "make_mma_swizzle_layout",
]  # fmt: skip

TILE = 16  # rows and columns of the result that one step of the emitter covers
STEP_BITS = 256  # along K


def get_mma_micro_size(dtype: Any) -> tuple[int, int, int]:
    """The M, N and K of one step of `TensorCoreIntrinEmitter`, for operands of `dtype`."""
    return TILE, TILE, STEP_BITS // DType(dtype).bits


def mma_store_index_map(thread_id: Any, local_id: Any) -> tuple[Any, Any]:
    """The row and column of a 16 by 16 result that lane `thread_id` holds in slot `local_id` of its 8."""
    return local_id // 2 % 2 * 8 + thread_id // 4, local_id // 4 * 8 + thread_id % 4 * 2 + local_id % 2


def quarter_origin(matrix: str, quarter: Any, bits: int) -> tuple[Any, Any]:
    """An operand's registers each cover 8 rows by half of K. This is the row and the k where one of the four starts."""
    row, half = (quarter % 2, quarter // 2) if matrix == "A" else (quarter // 2, quarter % 2)
    return row * 8, half * (STEP_BITS // 2 // bits)


def get_ldmatrix_offset(
    matrix: str, row_idx: Any, col_idx: Any, stride: Any, dtype: Any = "float16", transposed: bool = False
) -> Any:
    """The offset, in elements, of the row that a lane names to `ldmatrix`.

    Args:
        matrix: The operand, "A" or "B".
        row_idx: The lane.
        col_idx: A number of elements to add.
        stride: The number of elements in a row of the tile.
        dtype: The type of the elements.
        transposed: Whether the operand is stored transposed.
    """
    row, k = quarter_origin(matrix, row_idx // 8, DType(dtype).bits)
    is_k_major = transposed == (matrix == "B")
    outer, inner = (row, k) if is_k_major else (k, row)
    return (outer + row_idx % 8) * stride + inner + col_idx


def get_swizzle_layout(
    row_idx: Any, col_idx: Any, row_size: int, dtype: Any, swizzle_bytes: int | None = None
) -> tuple[Any, Any, Any]:
    """The panel, row and column where a swizzle puts an element.

    Args:
        row_idx: The element's row.
        col_idx: The element's column.
        row_size: The number of elements in a row.
        dtype: The type of the elements.
        swizzle_bytes: The width of a panel: 32, 64 or 128. By default it is the widest that divides a row.
    """
    bits = DType(dtype).bits
    spans = [span for span in (128, 64, 32) if int(row_size) * bits % (span * 8) == 0]
    if not spans:
        raise KernelValueError(f"a swizzled row must be a multiple of 32 bytes, not {row_size} of {dtype}")
    return swizzled_indices(row_idx, col_idx, bits, swizzle_bytes or spans[0])


def make_mma_swizzle_layout(shared_buf: Any, is_smooth: bool = False) -> Layout:
    """A layout of `shared_buf` in which `ldmatrix` meets no bank conflicts. With `is_smooth`, it is row-major."""
    return Layout(shared_buf.shape, lambda *at: at) if is_smooth else make_swizzled_layout(shared_buf)
