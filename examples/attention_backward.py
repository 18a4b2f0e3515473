"""The gradients of attention, full or causal. The weights are recomputed tile by tile, never stored."""

import math

import numpy as np
import tilelang
import tilelang.language as T
from device import check, has_gpu, random

ROWS = 32  # to a block, in the two small kernels
LOG2_E = math.log2(math.e)


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention_backward(
    batch, heads, length, dim, causal=False, queries=64, keys=128, stages=3, threads=256, dtype="float16"
):
    """dQ, dK and dV, from the forward pass's Out and LogSum, the logarithm of each row's sum of exponentials.

    A block keeps `keys` rows of dK and dV, and adds its share to dQ as the queries stream past.
    """
    shape = (batch, heads, length, dim)
    scale = 1 / math.sqrt(dim)

    @T.prim_func
    def backward(
        Q: T.Tensor(shape, dtype),
        K: T.Tensor(shape, dtype),
        V: T.Tensor(shape, dtype),
        Out: T.Tensor(shape, dtype),
        LogSum: T.Tensor(shape[:3], "float32"),
        dOut: T.Tensor(shape, dtype),
        dQ: T.Tensor(shape, dtype),
        dK: T.Tensor(shape, dtype),
        dV: T.Tensor(shape, dtype),
    ):
        Mean = T.alloc_global(shape[:3], "float32")  # of the weights' gradients in a row, which is Out . dOut
        dQ_sum = T.alloc_global(shape, "float32")

        with T.Kernel(T.ceildiv(length, ROWS), heads, batch, threads=128) as (tile, head, item):
            products = T.alloc_fragment((ROWS, dim), "float32")
            sums = T.alloc_fragment((ROWS,), "float32")
            for i, j in T.Parallel(ROWS, dim):
                row = tile * ROWS + i
                products[i, j] = T.float32(Out[item, head, row, j]) * dOut[item, head, row, j]
                dQ_sum[item, head, row, j] = 0
            T.reduce_sum(products, sums, dim=1)
            T.copy(sums, Mean[item, head, tile * ROWS])

        with T.Kernel(T.ceildiv(length, keys), heads, batch, threads=threads) as (tile, head, item):
            q = T.alloc_shared((queries, dim), dtype)
            k = T.alloc_shared((keys, dim), dtype)
            v = T.alloc_shared((keys, dim), dtype)
            d_out = T.alloc_shared((queries, dim), dtype)
            log_sum = T.alloc_shared((queries,), "float32")
            mean = T.alloc_shared((queries,), "float32")
            # Keys run down the rows, so that these are the left operands of dK and dV as they stand.
            weights = T.alloc_fragment((keys, queries), "float32")
            d_weights = T.alloc_fragment((keys, queries), "float32")
            narrow_weights = T.alloc_fragment((keys, queries), dtype)
            d_scores = T.alloc_shared((keys, queries), dtype)
            narrow_d_scores = T.alloc_fragment((keys, queries), dtype)
            dq = T.alloc_fragment((queries, dim), "float32")
            dk = T.alloc_fragment((keys, dim), "float32")
            dv = T.alloc_fragment((keys, dim), "float32")

            first = tile * keys
            T.copy(K[item, head, first, 0], k)
            T.copy(V[item, head, first, 0], v)
            T.clear(dk)
            T.clear(dv)
            for step in T.Pipelined(first // queries if causal else 0, T.ceildiv(length, queries), num_stages=stages):
                T.copy(Q[item, head, step * queries, 0], q)
                T.copy(dOut[item, head, step * queries, 0], d_out)
                T.copy(LogSum[item, head, step * queries], log_sum)
                T.copy(Mean[item, head, step * queries], mean)

                T.gemm(k, q, weights, transpose_B=True, clear_accum=True)
                T.gemm(v, d_out, d_weights, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(keys, queries):
                    last = step * queries + j if causal else length - 1
                    weight = T.exp2(weights[i, j] * (scale * LOG2_E) - log_sum[j] * LOG2_E)
                    weights[i, j] = T.if_then_else(first + i <= last, weight, 0)
                T.copy(weights, narrow_weights)
                T.gemm(narrow_weights, d_out, dv)

                for i, j in T.Parallel(keys, queries):
                    narrow_d_scores[i, j] = weights[i, j] * (d_weights[i, j] - mean[j])
                T.copy(narrow_d_scores, d_scores)
                T.gemm(d_scores, k, dq, transpose_A=True, clear_accum=True)
                T.gemm(narrow_d_scores, q, dk)
                T.atomic_add(dQ_sum[item, head, step * queries, 0], dq)
            for i, j in T.Parallel(keys, dim):
                dk[i, j] *= scale
            T.copy(dk, dK[item, head, first, 0])
            T.copy(dv, dV[item, head, first, 0])

        with T.Kernel(T.ceildiv(length, ROWS), heads, batch, threads=128) as (tile, head, item):
            for i, j in T.Parallel(ROWS, dim):
                dQ[item, head, tile * ROWS + i, j] = dQ_sum[item, head, tile * ROWS + i, j] * scale

    return backward


def problem(q, k, v, d_out, causal):
    """The kernel's inputs, and the three gradients."""
    wide_q, wide_k, wide_v, wide_d_out = (x.astype(np.float64) for x in (q, k, v, d_out))
    scale = 1 / math.sqrt(q.shape[-1])
    scores = wide_q @ wide_k.swapaxes(-1, -2) * scale
    if causal:
        scores[..., ~np.tri(q.shape[-2], dtype=bool)] = -np.inf
    log_sum = np.logaddexp.reduce(scores, axis=-1)
    weights = np.exp(scores - log_sum[..., None])
    d_weights = wide_d_out @ wide_v.swapaxes(-1, -2)
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True)) * scale
    inputs = (q, k, v, (weights @ wide_v).astype(q.dtype), log_sum.astype(np.float32), d_out)
    return inputs, (d_scores @ wide_k, d_scores.swapaxes(-1, -2) @ wide_q, weights.swapaxes(-1, -2) @ wide_d_out)


def main():
    shape = (1, 4, 1000, 128) if has_gpu() else (1, 2, 300, 64)
    for causal in (False, True):
        inputs, gradients = problem(*(random(*shape) for _ in range(4)), causal=causal)
        check(attention_backward(*shape, causal=causal), inputs, *gradients)


if __name__ == "__main__":
    main()
