"""A GEMM on 8-bit floats, with a scale for every 1 x 128 block of activations and 128 x 128 block of weights."""

import ml_dtypes
import numpy as np
import tilelang
import tilelang.language as T
from device import check, has_gpu, random

BLOCK = 128


@tilelang.jit
def fp8_gemm(n, k, tile_m=128, stages=4, threads=256, out_dtype="float16"):
    """Y = (X * XScales) @ (W * WScales)^T, for any number of rows.

    Each step's product is scaled and added in float32, which also makes up for the few bits that fp8 matrix units keep.
    """
    m = T.dynamic("m")
    steps, columns = T.ceildiv(k, BLOCK), T.ceildiv(n, BLOCK)

    @T.prim_func
    def gemm(
        X: T.Tensor((m, k), "float8_e4m3fn"),
        XScales: T.Tensor((m, steps), "float32"),
        W: T.Tensor((n, k), "float8_e4m3fn"),
        WScales: T.Tensor((columns, steps), "float32"),
        Y: T.Tensor((m, n), out_dtype),
    ):
        with T.Kernel(columns, T.ceildiv(m, tile_m), threads=threads) as (column, row):
            x = T.alloc_shared((tile_m, BLOCK), "float8_e4m3fn")
            w = T.alloc_shared((BLOCK, BLOCK), "float8_e4m3fn")
            product = T.alloc_fragment((tile_m, BLOCK), "float32")
            total = T.alloc_fragment((tile_m, BLOCK), "float32")
            T.clear(total)
            for step in T.Pipelined(steps, num_stages=stages):
                T.copy(X[row * tile_m, step * BLOCK], x)
                T.copy(W[column * BLOCK, step * BLOCK], w)
                T.gemm(x, w, product, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(tile_m, BLOCK):
                    total[i, j] += product[i, j] * (XScales[row * tile_m + i, step] * WScales[column, step])
            T.copy(total, Y[row * tile_m, column * BLOCK])

    return gemm


def quantize(matrix, block_rows):
    """8-bit values, a scale for each block that maps its largest one to the format's, and what they stand for."""
    rows, columns = np.arange(len(matrix)), np.arange(matrix.shape[1])
    largest = np.maximum.reduceat(np.maximum.reduceat(abs(matrix), rows[::block_rows]), columns[::BLOCK], axis=1)
    scales = largest.astype(np.float32) / 448
    spread = scales[np.ix_(rows // block_rows, columns // BLOCK)]
    values = (matrix / spread).astype(ml_dtypes.float8_e4m3fn)
    return values, scales, values.astype(np.float64) * spread


def problem(x, w):
    """The kernel's inputs and its result."""
    (x8, x_scales, x_kept), (w8, w_scales, w_kept) = quantize(x, 1), quantize(w, BLOCK)
    return (x8, x_scales, w8, w_scales), x_kept @ w_kept.T


def main():
    m, n, k = (1024, 2048, 4096) if has_gpu() else (200, 384, 512)
    check(fp8_gemm(n, k), *problem(random(m, k), random(n, k)), dtype="float16")


if __name__ == "__main__":
    main()
