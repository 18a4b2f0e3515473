"""Attention forward on 8-bit floats, with one scale for each of Q, K and V."""

import math

import ml_dtypes
import numpy as np
import tilelang
import tilelang.language as T
from attention import reference
from device import check, has_gpu, random

FP8 = "float8_e4m3fn"
HEADROOM = 8  # weights are raised by this power of two, so that the small ones keep their digits in 8 bits


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def fp8_attention(batch, heads, length, dim, queries=128, keys=128, stages=2, threads=256, out_dtype="float16"):
    """Out = softmax(Q K^T / sqrt(dim)) V, where Q, K and V stand for their values times the three Scales.

    V is stored transposed, since the 8-bit matrix instructions want the axis that they sum over to be the last one.
    """
    shape = (batch, heads, length, dim)

    @T.prim_func
    def forward(
        Q: T.Tensor(shape, FP8),
        K: T.Tensor(shape, FP8),
        V: T.Tensor((batch, heads, dim, length), FP8),
        Scales: T.Tensor((3,), "float32"),
        Out: T.Tensor(shape, out_dtype),
    ):
        with T.Kernel(T.ceildiv(length, queries), heads, batch, threads=threads) as (tile, head, item):
            q = T.alloc_shared((queries, dim), FP8)
            k = T.alloc_shared((keys, dim), FP8)
            v = T.alloc_shared((dim, keys), FP8)
            scores = T.alloc_fragment((queries, keys), "float32")
            weights = T.alloc_fragment((queries, keys), FP8)
            out = T.alloc_fragment((queries, dim), "float32")
            peak = T.alloc_fragment((queries,), "float32")
            shrink = T.alloc_fragment((queries,), "float32")
            total = T.alloc_fragment((queries,), "float32")

            scale = Scales[0] * Scales[1] * (math.log2(math.e) / math.sqrt(dim))
            T.copy(Q[item, head, tile * queries, 0], q)
            T.clear(out)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(T.ceildiv(length, keys), num_stages=stages):
                T.copy(K[item, head, step * keys, 0], k)
                T.copy(V[item, head, 0, step * keys], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(queries, keys):
                    scores[i, j] = T.if_then_else(step * keys + j < length, scores[i, j], -T.infinity("float32"))

                T.copy(peak, shrink)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(queries):
                    shrink[i] = T.exp2((shrink[i] - peak[i]) * scale)
                    total[i] *= shrink[i]
                for i, j in T.Parallel(queries, keys):
                    scores[i, j] = T.exp2(scores[i, j] * scale + (HEADROOM - peak[i] * scale))
                T.reduce_sum(scores, total, dim=1, clear=False)

                T.copy(scores, weights)
                for i, j in T.Parallel(queries, dim):
                    out[i, j] *= shrink[i]
                T.gemm(weights, v, out, transpose_B=True)
            for i, j in T.Parallel(queries, dim):
                out[i, j] *= Scales[2] / total[i]
            T.copy(out, Out[item, head, tile * queries, 0])

    return forward


def problem(q, k, v):
    """The kernel's inputs, each scaled to fill the range of its type, and its result."""
    scales = np.array([abs(x).max() / 448 for x in (q, k, v)], dtype=np.float32)
    narrow = [(x / scale).astype(ml_dtypes.float8_e4m3fn) for x, scale in zip((q, k, v), scales, strict=True)]
    kept = [x.astype(np.float64) * scale for x, scale in zip(narrow, scales, strict=True)]
    return (*narrow[:2], narrow[2].swapaxes(-1, -2).copy(), scales), reference(*kept, causal=False)


def main():
    shape = (1, 4, 2000, 128) if has_gpu() else (1, 2, 304, 64)
    check(fp8_attention(*shape), *problem(*(random(*shape) for _ in range(3))), dtype="float16", tolerance=5e-2)


if __name__ == "__main__":
    main()
