"""A GEMM whose left side keeps two of every four elements, on the sparse tensor cores."""

import numpy as np
import tilelang
import tilelang.language as T
from device import check, has_gpu, random

WORD = 16  # the elements along K that one int16 of metadata describes


@tilelang.jit
def sparse_gemm(m, n, k, tile_m=256, tile_n=128, tile_k=128, stages=3, threads=256, dtype="float16", out_dtype=None):
    """C = A @ B^T. Kept holds the half of A that is not zero, and Places says where each of those elements stands."""

    @T.prim_func
    def gemm(
        Kept: T.Tensor((m, k // 2), dtype),
        Places: T.Tensor((m, k // WORD), "int16"),
        B: T.Tensor((n, k), dtype),
        C: T.Tensor((m, n), out_dtype or dtype),
    ):
        with T.Kernel(T.ceildiv(n, tile_n), T.ceildiv(m, tile_m), threads=threads) as (column, row):
            kept = T.alloc_shared((tile_m, tile_k // 2), dtype)
            places = T.alloc_shared((tile_m, tile_k // WORD), "int16")
            b = T.alloc_shared((tile_n, tile_k), dtype)
            total = T.alloc_fragment((tile_m, tile_n), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, tile_k), num_stages=stages):
                T.copy(Kept[row * tile_m, step * tile_k // 2], kept)
                T.copy(Places[row * tile_m, step * tile_k // WORD], places)
                T.copy(B[column * tile_n, step * tile_k], b)
                T.gemm_sp(kept, places, b, total, transpose_B=True)
            T.copy(total, C[row * tile_m, column * tile_n])

    return gemm


def prune(matrix):
    """Keeps the two largest of every four elements. Returns those, their places, and the matrix that they stand for."""
    groups = matrix.reshape(len(matrix), -1, 4)
    places = np.sort(np.argsort(abs(groups.astype(np.float32)), axis=-1)[..., 2:], axis=-1)
    kept, pruned = np.take_along_axis(groups, places, axis=-1), np.zeros_like(groups)
    np.put_along_axis(pruned, places, kept, axis=-1)
    words = (places.reshape(len(matrix), -1, 8) << 2 * np.arange(8)).sum(axis=-1).astype(np.uint16)
    return kept.reshape(len(matrix), -1), words.view(np.int16), pruned.reshape(matrix.shape)


def main():
    m, n, k = (2048, 1024, 2048) if has_gpu() else (300, 128, 256)
    (kept, places, pruned), b = prune(random(m, k)), random(n, k)
    check(sparse_gemm(m, n, k), (kept, places, b), pruned.astype(np.float32) @ b.astype(np.float32).T)


if __name__ == "__main__":
    main()
