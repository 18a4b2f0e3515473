"""One decoding step of grouped-query attention, over a cache that is kept in pages and may hold 8-bit floats."""

import math

import ml_dtypes
import numpy as np
import tilelang
import tilelang.language as T
from device import check, has_gpu, random

ROWS = 16  # the queries that share a head of the cache are padded to the rows of one MMA


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def paged_decode(
    heads, kv_heads, dim, page, splits=4, keys=64, stages=2, threads=128, dtype="float16", cache_dtype=None
):
    """Out = softmax(Q K^T / sqrt(dim)) V, over the first Lengths[item] keys of the pages that Table[item] lists.

    A block takes one head of the cache and one of `splits` parts of a sequence; a second kernel merges the parts.
    Each length is at least 1, `page` divides `keys`, and the rest of the cache may hold any finite values.
    """
    batch, pages, longest = T.dynamic("batch"), T.dynamic("pages"), T.dynamic("longest")
    group, scale = heads // kv_heads, math.log2(math.e) / math.sqrt(dim)

    @T.prim_func
    def decode(
        Q: T.Tensor((batch, heads, dim), dtype),
        K: T.Tensor((pages, page, kv_heads, dim), cache_dtype or dtype),
        V: T.Tensor((pages, page, kv_heads, dim), cache_dtype or dtype),
        Table: T.Tensor((batch, longest), "int32"),
        Lengths: T.Tensor((batch,), "int32"),
        Out: T.Tensor((batch, heads, dim), dtype),
    ):
        Parts = T.alloc_global((batch, heads, splits, dim), "float32")
        LogSums = T.alloc_global((batch, heads, splits), "float32")  # to base 2; -inf for a part with no keys

        with T.Kernel(kv_heads, splits, batch, threads=threads) as (head, split, item):
            q = T.alloc_shared((ROWS, dim), dtype)
            k = T.alloc_shared((keys, dim), dtype)
            v = T.alloc_shared((keys, dim), dtype)
            weights = T.alloc_shared((ROWS, keys), dtype)
            scores = T.alloc_fragment((ROWS, keys), "float32")
            out = T.alloc_fragment((ROWS, dim), "float32")
            peak = T.alloc_fragment((ROWS,), "float32")
            shrink = T.alloc_fragment((ROWS,), "float32")
            total = T.alloc_fragment((ROWS,), "float32")

            length = Lengths[item]
            steps = T.ceildiv(length, keys)
            T.copy(Q[item, head * group, 0], q)
            T.fill(peak, -T.infinity("float32"))
            T.clear(total)
            T.clear(out)
            for step in T.Pipelined(steps * split // splits, steps * (split + 1) // splits, num_stages=stages):
                for part in T.serial(keys // page):
                    number = Table[item, step * (keys // page) + part]
                    T.copy(K[number, :, head, :], k[part * page : (part + 1) * page, :])
                    T.copy(V[number, :, head, :], v[part * page : (part + 1) * page, :])
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(ROWS, keys):
                    is_key = step * keys + j < length
                    scores[i, j] = T.if_then_else(is_key, scores[i, j] * scale, -T.infinity("float32"))
                T.copy(peak, shrink)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i, j in T.Parallel(ROWS, keys):
                    scores[i, j] = T.exp2(scores[i, j] - peak[i])
                for i in T.Parallel(ROWS):
                    shrink[i] = T.exp2(shrink[i] - peak[i])
                    total[i] *= shrink[i]
                T.reduce_sum(scores, total, dim=1, clear=False)
                T.copy(scores, weights)
                for i, j in T.Parallel(ROWS, dim):
                    out[i, j] *= shrink[i]
                T.gemm(weights, v, out)
            for i, j in T.Parallel(ROWS, dim):
                if i < group:
                    Parts[item, head * group + i, split, j] = out[i, j] / T.max(total[i], 1)
            for i in T.Parallel(ROWS):
                if i < group:
                    LogSums[item, head * group + i, split] = peak[i] + T.log2(total[i])

        with T.Kernel(heads, batch, threads=128) as (head, item):
            for j in T.Parallel(dim):
                largest = T.alloc_var("float32", -T.infinity("float32"))
                shares, merged = T.alloc_var("float32"), T.alloc_var("float32")
                for split in T.unroll(splits):
                    largest = T.max(largest, LogSums[item, head, split])
                for split in T.unroll(splits):
                    share = T.exp2(LogSums[item, head, split] - largest)
                    shares += share
                    merged += share * Parts[item, head, split, j]
                Out[item, head, j] = merged / shares

    return decode


def reference(q, k, v, table, lengths):
    results = []
    for query, numbers, length in zip(q.astype(np.float64), table, lengths, strict=True):
        keys, values = (cache[numbers].reshape(-1, *k.shape[2:])[:length].astype(np.float64) for cache in (k, v))
        grouped = query.reshape(k.shape[2], -1, q.shape[-1])
        scores = np.einsum("hgd,nhd->hgn", grouped, keys) / math.sqrt(q.shape[-1])
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        results.append(np.einsum("hgn,nhd->hgd", weights / weights.sum(-1, keepdims=True), values))
    return np.reshape(results, q.shape)


def main():
    batch, heads, kv_heads, longest = (8, 32, 8, 128) if has_gpu() else (3, 8, 2, 20)
    table = np.random.default_rng(0).permutation(batch * longest).reshape(batch, longest).astype(np.int32)
    lengths = np.linspace(1, longest * 16, batch).astype(np.int32)
    for cache_dtype in (np.float16, ml_dtypes.float8_e4m3fn):
        k, v = (random(batch * longest, 16, kv_heads, 128).astype(cache_dtype) for _ in range(2))
        inputs = (random(batch, heads, 128), k, v, table, lengths)
        check(paged_decode(heads, kv_heads, 128, 16, cache_dtype=k.dtype.name), inputs, reference(*inputs))


if __name__ == "__main__":
    main()
