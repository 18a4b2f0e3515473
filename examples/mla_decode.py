"""One decoding step of multi-head latent attention, in which all heads share one cache of keys that are also values."""

import math

import numpy as np
import tilelang
import tilelang.language as T
from device import check, has_gpu, random


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def mla_decode(
    batch, heads, capacity, latent=512, rotary=64, splits=4, group=64, keys=64, stages=2, threads=256, dtype="float16"
):
    """Out = softmax(Q Cache^T / sqrt(width)) Cache[:, :latent], over the first Lengths[item] rows of the cache.

    A block takes `group` heads and one of `splits` parts of the cache; a second kernel merges several parts.
    Each length is at least 1, and the rest of the cache may hold any finite values.
    """
    width = latent + rotary
    scale = math.log2(math.e) / math.sqrt(width)

    @T.macro
    def merge(Parts, LogSums, Out):
        with T.Kernel(heads, batch, threads=128) as (head, item):
            merged = T.alloc_fragment((latent,), "float32")
            largest = T.alloc_var("float32", -T.infinity("float32"))
            shares = T.alloc_var("float32")
            T.clear(merged)
            for split in T.serial(splits):
                largest = T.max(largest, LogSums[item, split, head])
            for split in T.serial(splits):
                share = T.exp2(LogSums[item, split, head] - largest)
                shares += share
                for j in T.Parallel(latent):
                    merged[j] += share * Parts[item, split, head, j]
            for j in T.Parallel(latent):
                Out[item, head, j] = merged[j] / shares

    @T.prim_func
    def decode(
        Q: T.Tensor((batch, heads, width), dtype),
        Cache: T.Tensor((batch, capacity, width), dtype),
        Lengths: T.Tensor((batch,), "int32"),
        Out: T.Tensor((batch, heads, latent), dtype),
    ):
        Parts = T.alloc_global((batch, splits, heads, latent), dtype)
        LogSums = T.alloc_global((batch, splits, heads), "float32")  # to base 2; -inf for a part with no keys

        with T.Kernel(T.ceildiv(heads, group), splits, batch, threads=threads) as (tile, split, item):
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

            length = Lengths[item]
            steps = T.ceildiv(length, keys)
            T.copy(Q[item, tile * group, 0], q)
            T.copy(Q[item, tile * group, latent], q_rotary)
            T.clear(out)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for step in T.Pipelined(steps * split // splits, steps * (split + 1) // splits, num_stages=stages):
                T.copy(Cache[item, step * keys, 0], k)
                T.copy(Cache[item, step * keys, latent], k_rotary)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullCol)
                T.gemm(q_rotary, k_rotary, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullCol)
                for i, j in T.Parallel(group, keys):
                    scores[i, j] = T.if_then_else(step * keys + j < length, scores[i, j], -T.infinity("float32"))

                T.copy(peak, shrink)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(group):
                    shrink[i] = T.exp2((shrink[i] - peak[i]) * scale)
                    total[i] *= shrink[i]
                for i, j in T.Parallel(group, keys):
                    scores[i, j] = T.exp2(scores[i, j] * scale - peak[i] * scale)
                T.reduce_sum(scores, total, dim=1, clear=False)

                # The result is too wide for one warpgroup's registers, so each needs all the weights.
                T.copy(scores, weights)
                for i, j in T.Parallel(group, latent):
                    out[i, j] *= shrink[i]
                T.gemm(weights, k, out, policy=T.GemmWarpPolicy.FullCol)
            for i, j in T.Parallel(group, latent):
                out[i, j] /= T.max(total[i], 1)  # the largest weight is 1, so this changes only an empty part
            if splits == 1:
                T.copy(out, Out[item, tile * group, 0])
            else:
                T.copy(out, Parts[item, split, tile * group, 0])
                for i in T.Parallel(group):
                    LogSums[item, split, tile * group + i] = peak[i] * scale + T.log2(total[i])

        if splits > 1:
            merge(Parts, LogSums, Out)

    return decode


def reference(q, cache, lengths, latent):
    q, cache = q.astype(np.float64), cache.astype(np.float64)
    scores = q @ cache.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    scores = np.where(np.arange(cache.shape[1]) < lengths[:, None, None], scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ cache[..., :latent]


def main():
    batch, heads, capacity = (16, 128, 4096) if has_gpu() else (3, 64, 500)
    q, cache = random(batch, heads, 576), random(batch, capacity, 576)
    lengths = np.linspace(1, capacity, batch).astype(np.int32)
    check(mla_decode(batch, heads, capacity), (q, cache, lengths), reference(q, cache, lengths, 512))


if __name__ == "__main__":
    main()
