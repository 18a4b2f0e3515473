"""The hardware's layouts of shared tiles, and a few plain ones."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelValueError
from tilelang.language.buffer import as_buffer
from tilelang.language.expr import static_int
from tilelang.language.layouts import Fragment, Layout, row_major_position

_SPANS = (128, 64, 32)
_CHUNK_BITS = 128


def _rows(buffer: Any) -> tuple[Any, int, int, int]:
    """The buffer, its rows, its columns, and the bits of an element."""
    buffer = as_buffer(buffer, "what has a layout")
    if len(buffer.shape) < 2:
        raise KernelValueError(f"a swizzle needs two axes, but {buffer.name} has the shape {buffer.shape}")
    rows, columns = (static_int(size, f"a size of {buffer.name}") for size in buffer.shape[-2:])
    return buffer, rows, columns, buffer.dtype.bits * buffer.dtype.lanes


def _fits(buffer: Any, span_bytes: int) -> bool:
    _, rows, columns, bits = _rows(buffer)
    return columns * bits % (span_bytes * 8) == 0 and (rows % 8 == 0 or rows == 4) and bits <= _CHUNK_BITS


def swizzled_indices(row: Any, column: Any, bits: int, span_bytes: int) -> tuple[Any, Any, Any]:
    """The panel, row and column of an element of `bits` bits, in panels `span_bytes` wide.

    The number of each 16-byte chunk is XORed with the number of its 128-byte line.
    """
    chunk, chunks = _CHUNK_BITS // bits, span_bytes // 16
    moved = (column // chunk % chunks) ^ (row // (8 // chunks) % chunks)
    return column // (chunk * chunks), row, moved * chunk + column % chunk


def _swizzled(buffer: Any, span_bytes: int) -> Layout:
    buffer, rows, columns, bits = _rows(buffer)
    if not _fits(buffer, span_bytes):
        raise KernelValueError(
            f"a {span_bytes}-byte swizzle needs rows of a multiple of {span_bytes} bytes, and a multiple of 8 of them, "
            f"but {buffer.name} has {rows} of {columns * bits / 8:g} bytes"
        )
    layout = Layout(buffer.shape, lambda *at: [*at[:-2], *swizzled_indices(at[-2], at[-1], bits, span_bytes)])
    layout.swizzle_bytes = span_bytes
    return layout


def make_full_bank_swizzled_layout(buffer: Any) -> Layout:
    """The 128-byte swizzle of the last two axes of the shared tile `buffer`."""
    return _swizzled(buffer, 128)


def make_half_bank_swizzled_layout(buffer: Any) -> Layout:
    """The 64-byte swizzle of the last two axes of the shared tile `buffer`."""
    return _swizzled(buffer, 64)


def make_quarter_bank_swizzled_layout(buffer: Any) -> Layout:
    """The 32-byte swizzle of the last two axes of the shared tile `buffer`."""
    return _swizzled(buffer, 32)


def _widest(buffer: Any, continuity: int | None = None) -> Layout:
    buffer, _, columns, bits = _rows(buffer)
    for span_bytes in _SPANS:
        if _fits(buffer, span_bytes) and int(continuity or columns) * bits % (span_bytes * 8) == 0:
            return _swizzled(buffer, span_bytes)
    return Layout(buffer.shape, lambda *at: at)


def make_swizzled_layout(buffer: Any, k_major: bool = True, allow_pad: bool = True) -> Layout:
    """The widest swizzle that divides a row of `buffer`, or else row-major order.

    `k_major` and `allow_pad` have no effect.
    """
    return _widest(buffer)


def make_wgmma_swizzled_layout(buffer: Any, continuity: int | None = None, k_major: bool = True) -> Layout:
    """The widest swizzle that divides both a row of `buffer` and `continuity` elements. `k_major` has no effect."""
    return _widest(buffer, continuity)


def make_linear_layout(buffer_or_load_or_region: Any) -> Layout:
    """Row-major order, for the buffer that `buffer_or_load_or_region` is or is part of."""
    shape = as_buffer(buffer_or_load_or_region, "what has a layout").shape
    return Layout(shape, lambda *at: row_major_position(at, shape))


def make_fully_replicated_layout_fragment(buffer: Any, threads: int) -> Fragment:
    """A whole copy of the fragment `buffer` in each of `threads` threads."""
    return Fragment(buffer.shape, forward_thread_fn=lambda *at: at[-1] if threads > 1 else 0, replicate=threads)


def make_gemm_fragment_8x8() -> Fragment:
    """The 8 by 8 tile of the matrix instructions: a lane holds two neighbours of a row."""
    return Fragment((8, 8), lambda i, j: (i * 4 + j // 2, j % 2))


def make_gemm_fragment_8x8_transposed() -> Fragment:
    """`make_gemm_fragment_8x8` with its axes swapped."""
    return Fragment((8, 8), lambda i, j: (j * 4 + i // 2, i % 2))
