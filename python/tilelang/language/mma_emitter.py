"""A block's matrix product as `ldmatrix` and `mma.sync` on buffers that the kernel allocates."""

from __future__ import annotations

from typing import Any

from tilelang.errors import KernelValueError, UnsupportedError
from tilelang.language.buffer import BufferLoad, as_element
from tilelang.language.dtypes import dtype as DType
from tilelang.language.kernel import get_thread_binding
from tilelang.language.layouts import Fragment
from tilelang.language.loops import unroll
from tilelang.language.mma_index_maps import STEP_BITS, TILE, mma_store_index_map, quarter_origin
from tilelang.language.raw_memory import ptx_ldmatrix, ptx_mma


class TensorCoreIntrinEmitter:
    """Writes a block's matrix product by hand, as `ldmatrix` and `mma.sync` instructions on local buffers.

    A thread keeps `local_size_a`, `local_size_b` and `local_size_out` elements of each 16-row tile in local buffers,
    tile after tile, in the hardware's order. One step covers `micro_size_k` of K.

    Args:
        a_dtype: The type of A's elements.
        b_dtype: The type of B's elements, which is as wide.
        accum_dtype: The type of the results.
        a_transposed: Whether A is stored as (K, M).
        b_transposed: Whether B is stored as (N, K).
        block_row_warps: The number of warps along M.
        block_col_warps: The number of warps along N.
        warp_row_tiles: The rows of results that each warp has, a multiple of 16.
        warp_col_tiles: The columns of results that each warp has, a multiple of 16.
        chunk: The length of K in one chunk.
        reduce_k: The number of groups of warps that divide K among them.
        num_elems_per_byte: It must be 1.
        is_m_first: Whether consecutive warps lie along N. If not, they lie along M.
        thread_var: The thread's index. By default it is `T.get_thread_binding()`.
    """

    M_DIM = n_dim = micro_size_x = micro_size_y = TILE
    WARP_SIZE = 32
    local_size_out = TILE * TILE // WARP_SIZE

    def __init__(
        self,
        a_dtype: Any = "float16",
        b_dtype: Any = "float16",
        accum_dtype: Any = "float16",
        a_transposed: bool = False,
        b_transposed: bool = False,
        block_row_warps: int = 2,
        block_col_warps: int = 2,
        warp_row_tiles: int = TILE,
        warp_col_tiles: int = TILE,
        chunk: int = 16,
        reduce_k: int = 1,
        num_elems_per_byte: int = 1,
        is_m_first: bool = False,
        thread_var: Any = None,
    ) -> None:
        self.a_dtype, self.b_dtype, self.accum_dtype = DType(a_dtype), DType(b_dtype), DType(accum_dtype)
        if self.a_dtype.bits != self.b_dtype.bits or self.a_dtype.bits > 32 or num_elems_per_byte != 1:
            raise UnsupportedError(
                f"the emitter needs operands of one width up to 32 bits, not {a_dtype} and {b_dtype}"
            )
        if warp_row_tiles % TILE or warp_col_tiles % TILE:
            raise KernelValueError(
                f"a warp's tile must be a multiple of 16 by 16, not {warp_row_tiles} by {warp_col_tiles}"
            )
        self.a_transposed, self.b_transposed = a_transposed, b_transposed
        self.block_row_warps, self.block_col_warps = block_row_warps, block_col_warps
        self.warp_row_tiles, self.warp_col_tiles = warp_row_tiles, warp_col_tiles
        self.chunk, self.reduce_k, self.is_m_first, self.thread_var = chunk, reduce_k, is_m_first, thread_var
        self.warp_rows = self.mma_num_inst_m = warp_row_tiles // TILE
        self.warp_cols = self.mma_num_inst_n = warp_col_tiles // TILE
        self.k_dim = self.micro_size_k = STEP_BITS // self.a_dtype.bits
        self.local_size_a = self.local_size_b = TILE * self.k_dim // self.WARP_SIZE
        self.threads = self.WARP_SIZE * block_row_warps * block_col_warps * reduce_k

    def get_thread_binding(self) -> Any:
        """The thread's index."""
        return get_thread_binding() if self.thread_var is None else self.thread_var

    def extract_thread_binding(self, thread_id: Any, is_m_first: bool | None = None) -> tuple[Any, Any, Any]:
        """The lane of thread `thread_id`, and its warp's column and row. `is_m_first` overrides the emitter's."""
        warp, rows, columns = thread_id // self.WARP_SIZE, self.block_row_warps, self.block_col_warps
        if self.is_m_first if is_m_first is None else is_m_first:
            return thread_id % self.WARP_SIZE, warp % columns, warp // columns % rows
        return thread_id % self.WARP_SIZE, warp // rows % columns, warp % rows

    def _thread_of(self, lane: Any, warp_n: Any, warp_m: Any) -> Any:
        warp = warp_m * self.block_col_warps + warp_n if self.is_m_first else warp_n * self.block_row_warps + warp_m
        return warp * self.WARP_SIZE + lane

    def _load(self, matrix: str, local: Any, shared: Any, first_row: Any, tiles: int, first_k: Any) -> None:
        is_k_major = not self.a_transposed if matrix == "A" else self.b_transposed
        origin, bits, size = as_element(shared, "the tile"), self.a_dtype.bits, self.local_size_a
        lane = self.get_thread_binding() % self.WARP_SIZE

        def element(row: Any, k: Any) -> BufferLoad:
            *leading, top, left = origin.indices
            down, across = (first_row + row, first_k + k) if is_k_major else (first_k + k, first_row + row)
            return origin.buffer[(*leading, top + down, left + across)]

        with unroll(tiles) as tile:
            if origin.buffer.scope().startswith("shared") and (is_k_major or bits == 16):
                row, k = quarter_origin(matrix, lane // 8, bits)
                row, k = (row + lane % 8, k) if is_k_major else (row, k + lane % 8)
                ptx_ldmatrix(not is_k_major, 4, element(tile * TILE + row, k), local[tile * size])
            else:
                with unroll(size) as slot:
                    row, k = quarter_origin(matrix, slot // (size // 4), bits)
                    k += lane % 4 * (size // 4) + slot % (size // 4)
                    local[tile * size + slot] = element(tile * TILE + row + lane // 4, k)

    def ldmatrix_a(self, A_local_buf: Any, A_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        """Loads the warp's rows for step `ki` of chunk `rk`, from `A_shared_buf` into `A_local_buf`."""
        first_row = self.extract_thread_binding(self.get_thread_binding())[2] * self.warp_row_tiles
        self._load("A", A_local_buf, A_shared_buf, first_row, self.warp_rows, rk * self.chunk + ki * self.k_dim)

    def ldmatrix_b(self, B_local_buf: Any, B_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        """Loads the warp's columns for step `ki` of chunk `rk`, from `B_shared_buf` into `B_local_buf`."""
        first_row = self.extract_thread_binding(self.get_thread_binding())[1] * self.warp_col_tiles
        self._load("B", B_local_buf, B_shared_buf, first_row, self.warp_cols, rk * self.chunk + ki * self.k_dim)

    def mma_atom(
        self, A_local_buf: Any, B_local_buf: Any, C_local_buf: Any, inst_m_idx: Any, inst_n_idx: Any, k_inner: Any = 0
    ) -> None:
        """`mma(A_local_buf, B_local_buf, C_local_buf, k_inner)` for the 16 by 16 tile (`inst_m_idx`, `inst_n_idx`)."""
        for buffer in (A_local_buf, B_local_buf, C_local_buf):
            if buffer.scope() != "local":
                raise UnsupportedError(f"the emitter works on local buffers, but {buffer.name} is {buffer.scope()}")
        a, b = ("tfloat32" if each == "float32" else each for each in (self.a_dtype, self.b_dtype))
        result = (inst_m_idx * self.warp_cols + inst_n_idx) * self.local_size_out
        for half in range(2):
            ptx_mma(
                self.accum_dtype, f"m16n8k{self.k_dim}", "row", "col", a, b, self.accum_dtype,
                A_local_buf, inst_m_idx * self.local_size_a,
                B_local_buf, inst_n_idx * self.local_size_b + half * self.local_size_b // 2,
                C_local_buf, result + half * self.local_size_out // 2,
            )  # fmt: skip

    def mma(self, A_local_buf: Any, B_local_buf: Any, C_local_buf: Any, k_inner: Any = 0) -> None:
        """Adds the product of `A_local_buf` and `B_local_buf` to `C_local_buf`. `k_inner` has no effect."""
        with unroll(self.warp_rows) as i, unroll(self.warp_cols) as j:
            self.mma_atom(A_local_buf, B_local_buf, C_local_buf, i, j)

    def stmatrix(self, C_local_buf: Any, C_buf: Any, pid_m: Any = None, pid_n: Any = None) -> None:
        """Stores the results `C_local_buf` in `C_buf`, a matrix or a 4-D array of 16 by 16 tiles.

        With `pid_m` and `pid_n`, they go to that block's part of it.
        """
        lane, warp_n, warp_m = self.extract_thread_binding(self.get_thread_binding())
        if pid_m is not None and pid_n is not None:
            warp_m, warp_n = pid_m * self.block_row_warps + warp_m, pid_n * self.block_col_warps + warp_n
        with unroll(self.warp_rows) as i, unroll(self.warp_cols) as j, unroll(self.local_size_out) as slot:
            row, column = mma_store_index_map(lane, slot)
            down, across = warp_m * self.warp_rows + i, warp_n * self.warp_cols + j
            at = (down, across, row, column) if len(C_buf.shape) == 4 else (down * TILE + row, across * TILE + column)
            C_buf[at] = C_local_buf[(i * self.warp_cols + j) * self.local_size_out + slot]

    def make_mma_store_layout(self, local_buf: Any) -> Fragment:
        """How the block's results, which have the shape of `local_buf`, are spread over its threads."""

        def place(i: Any, j: Any) -> tuple[Any, Any]:
            thread = self._thread_of(i % 8 * 4 + j % 8 // 2, j // self.warp_col_tiles, i // self.warp_row_tiles)
            tile = i // TILE % self.warp_rows * self.warp_cols + j // TILE % self.warp_cols
            return thread, tile * self.local_size_out + j // 8 % 2 * 4 + i // 8 % 2 * 2 + j % 2

        return Fragment(local_buf.shape, place)
