"""Sparse multi-head latent attention: each token attends to the rows of the cache that an indexer has chosen."""

import math

import numpy as np
import tilelang
import tilelang.language as T
from device import check, has_gpu, random


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def sparse_mla(heads, top, latent=512, rotary=64, group=64, keys=64, stages=2, threads=256, dtype="float16"):
    """Out = softmax(Q Rows^T / sqrt(width)) Rows[:, :latent], where Rows = Cache[Chosen[token]].

    An entry of -1 in Chosen stands for no row. Each token's first entry must be a row.
    """
    tokens, rows = T.dynamic("tokens"), T.dynamic("rows")
    width = latent + rotary
    scale = math.log2(math.e) / math.sqrt(width)

    @T.prim_func
    def attend(
        Q: T.Tensor((tokens, heads, width), dtype),
        Cache: T.Tensor((rows, width), dtype),
        Chosen: T.Tensor((tokens, top), "int32"),
        Out: T.Tensor((tokens, heads, latent), dtype),
    ):
        with T.Kernel(T.ceildiv(heads, group), tokens, threads=threads) as (tile, token):
            q = T.alloc_shared((group, latent), dtype)
            q_rotary = T.alloc_shared((group, rotary), dtype)
            k = T.alloc_shared((keys, latent), dtype)
            k_rotary = T.alloc_shared((keys, rotary), dtype)
            scores = T.alloc_fragment((group, keys), "float32")
            weights = T.alloc_shared((group, keys), dtype)
            out = T.alloc_fragment((group, latent), "float32")
            peak = T.alloc_fragment((group,), "float32")
            shrink = T.alloc_fragment((group,), "float32")
            total = T.alloc_fragment((group,), "float32")

            T.copy(Q[token, tile * group, 0], q)
            T.copy(Q[token, tile * group, latent], q_rotary)
            T.clear(out)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(top // keys, num_stages=stages):
                for i, j in T.Parallel(keys, latent):
                    k[i, j] = Cache[Chosen[token, step * keys + i], j]
                for i, j in T.Parallel(keys, rotary):
                    k_rotary[i, j] = Cache[Chosen[token, step * keys + i], latent + j]
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullCol)
                T.gemm(q_rotary, k_rotary, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullCol)
                for i, j in T.Parallel(group, keys):
                    is_row = Chosen[token, step * keys + j] >= 0
                    scores[i, j] = T.if_then_else(is_row, scores[i, j], -T.infinity("float32"))

                T.copy(peak, shrink)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(group):
                    shrink[i] = T.exp2((shrink[i] - peak[i]) * scale)
                    total[i] *= shrink[i]
                for i, j in T.Parallel(group, keys):
                    scores[i, j] = T.exp2(scores[i, j] * scale - peak[i] * scale)
                T.reduce_sum(scores, total, dim=1, clear=False)

                T.copy(scores, weights)
                for i, j in T.Parallel(group, latent):
                    out[i, j] *= shrink[i]
                T.gemm(weights, k, out, policy=T.GemmWarpPolicy.FullCol)
            for i, j in T.Parallel(group, latent):
                out[i, j] /= total[i]
            T.copy(out, Out[token, tile * group, 0])

    return attend


def reference(q, cache, chosen, latent):
    rows = cache.astype(np.float64)[chosen]
    scores = q.astype(np.float64) @ rows.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    scores = np.where(chosen[:, None] >= 0, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ rows[..., :latent]


def main():
    tokens, heads, rows, top = (100, 128, 4096, 512) if has_gpu() else (2, 64, 500, 192)
    q, cache = random(tokens, heads, 576), random(rows, 576)
    chosen = np.random.default_rng(0).random((tokens, rows)).argsort()[:, :top].astype(np.int32)
    chosen[0, 100:] = -1
    check(sparse_mla(heads, top), (q, cache, chosen), reference(q, cache, chosen, 512))


if __name__ == "__main__":
    main()
