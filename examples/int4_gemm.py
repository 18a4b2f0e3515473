"""A GEMM whose weights are stored in 4 bits, and widened in registers on their way to the matrix units."""

import numpy as np
import tilelang
import tilelang.language as T
from device import check, has_gpu, random

GROUP = 128  # neighbouring weights of one output that share a scale and an offset


@tilelang.jit
def int4_gemm(m, n, k, tile_m=64, tile_n=128, stages=3, threads=256, dtype="float16", depth=1):
    """Y = X @ (Codes * Scales + Offsets)^T. A byte of Codes holds two weights, the first in its low bits.

    Only the left operand of a product can come from registers, so a block computes its tile of Y transposed.
    Each step takes `depth` groups.
    """
    groups, tile_k = T.ceildiv(k, GROUP), depth * GROUP

    @T.prim_func
    def gemm(
        X: T.Tensor((m, k), dtype),
        Codes: T.Tensor((n, k // 2), "uint8"),
        Scales: T.Tensor((groups, n), dtype),
        Offsets: T.Tensor((groups, n), dtype),
        Y: T.Tensor((m, n), dtype),
    ):
        with T.Kernel(T.ceildiv(n, tile_n), T.ceildiv(m, tile_m), threads=threads) as (column, row):
            x = T.alloc_shared((tile_m, tile_k), dtype)
            codes = T.alloc_shared((tile_n, tile_k // 2), "uint8")
            scales = T.alloc_shared((depth, tile_n), dtype)
            offsets = T.alloc_shared((depth, tile_n), dtype)
            weights = T.alloc_fragment((tile_n, tile_k), dtype)
            total = T.alloc_fragment((tile_n, tile_m), "float32")
            y = T.alloc_shared((tile_m, tile_n), dtype)
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(groups, depth), num_stages=stages):
                T.copy(X[row * tile_m, step * tile_k], x)
                T.copy(Codes[column * tile_n, step * tile_k // 2], codes)
                T.copy(Scales[step * depth, column * tile_n], scales)
                T.copy(Offsets[step * depth, column * tile_n], offsets)
                for i, j in T.Parallel(tile_n, tile_k):
                    code = (T.int32(codes[i, j // 2]) >> (j % 2 * 4)) & 15
                    weights[i, j] = T.cast(code, dtype) * scales[j // GROUP, i] + offsets[j // GROUP, i]
                T.gemm(weights, x, total, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(tile_n, tile_m):
                y[j, i] = total[i, j]
            T.copy(y, Y[row * tile_m, column * tile_n])

    return gemm


def problem(x, w):
    """The kernel's inputs, with each group of `w` rounded to 16 even steps, and its result."""
    columns = np.arange(w.shape[1])
    offsets, highest = (bound.reduceat(w, columns[::GROUP], axis=1) for bound in (np.minimum, np.maximum))
    scales = (highest - offsets) / 15
    scale, offset = (part[:, columns // GROUP].astype(np.float64) for part in (scales, offsets))
    codes = np.rint((w - offset) / scale).astype(np.uint8)
    packed = np.ascontiguousarray(codes[:, 0::2] | codes[:, 1::2] << 4)
    return (x, packed, scales.T.copy(), offsets.T.copy()), x @ (codes * scale + offset).T


def main():
    m, n, k = (256, 4096, 4096) if has_gpu() else (50, 384, 512)
    check(int4_gemm(m, n, k), *problem(random(m, k), random(n, k)))


if __name__ == "__main__":
    main()
