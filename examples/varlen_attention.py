"""Causal grouped-query attention over packed sequences of different lengths, as a layer that PyTorch can train.

Tensors are (tokens, heads, dim), and sequence `s` has the tokens from Starts[s] up to Starts[s + 1]. A tile may run on
into the next sequence. The causal mask hides those rows from the others, and they are not stored.
"""

import itertools
import math

import tilelang
import tilelang.language as T
import torch
from device import has_gpu

FAST_MATH = {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}
ROWS = 32  # to a block, in the two small kernels
LOG2_E = math.log2(math.e)


@tilelang.jit(out_idx=[-2, -1], pass_configs=FAST_MATH)
def varlen_forward(heads, kv_heads, dim, queries=128, keys=128, stages=2, threads=256, dtype="float16"):
    """Out, and LogSum, which is the base-2 logarithm of each row's sum of exponentials."""
    tokens, bounds = T.dynamic("tokens"), T.dynamic("bounds")
    scale = LOG2_E / math.sqrt(dim)

    @T.prim_func
    def forward(
        Q: T.Tensor((tokens, heads, dim), dtype),
        K: T.Tensor((tokens, kv_heads, dim), dtype),
        V: T.Tensor((tokens, kv_heads, dim), dtype),
        Starts: T.Tensor((bounds,), "int32"),
        longest: T.int32,
        Out: T.Tensor((tokens, heads, dim), dtype),
        LogSum: T.Tensor((heads, tokens), "float32"),
    ):
        with T.Kernel(T.ceildiv(longest, queries), heads, bounds - 1, threads=threads) as (tile, head, sequence):
            q = T.alloc_shared((queries, dim), dtype)
            k = T.alloc_shared((keys, dim), dtype)
            v = T.alloc_shared((keys, dim), dtype)
            scores = T.alloc_fragment((queries, keys), "float32")
            weights = T.alloc_fragment((queries, keys), dtype)
            out = T.alloc_fragment((queries, dim), "float32")
            peak = T.alloc_fragment((queries,), "float32")
            shrink = T.alloc_fragment((queries,), "float32")
            total = T.alloc_fragment((queries,), "float32")

            start = Starts[sequence]
            length = Starts[sequence + 1] - start
            first = tile * queries
            if first < length:
                T.copy(Q[start + first : start + first + queries, head, :], q)
                T.clear(out)
                T.clear(total)
                T.fill(peak, -T.infinity("float32"))
                for step in T.Pipelined(T.ceildiv(T.min(first + queries, length), keys), num_stages=stages):
                    at = start + step * keys
                    T.copy(K[at : at + keys, head * kv_heads // heads, :], k)
                    T.copy(V[at : at + keys, head * kv_heads // heads, :], v)
                    T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(queries, keys):
                        is_visible = step * keys + j <= first + i
                        scores[i, j] = T.if_then_else(is_visible, scores[i, j], -T.infinity("float32"))

                    T.copy(peak, shrink)
                    T.reduce_max(scores, peak, dim=1, clear=False)
                    for i in T.Parallel(queries):
                        shrink[i] = T.exp2((shrink[i] - peak[i]) * scale)
                        total[i] *= shrink[i]
                    for i, j in T.Parallel(queries, keys):
                        scores[i, j] = T.exp2(scores[i, j] * scale - peak[i] * scale)
                    T.reduce_sum(scores, total, dim=1, clear=False)

                    T.copy(scores, weights)
                    for i, j in T.Parallel(queries, dim):
                        out[i, j] *= shrink[i]
                    T.gemm(weights, v, out)
                for i, j in T.Parallel(queries, dim):
                    if first + i < length:
                        Out[start + first + i, head, j] = out[i, j] / total[i]
                for i in T.Parallel(queries):
                    if first + i < length:
                        LogSum[head, start + first + i] = peak[i] * scale + T.log2(total[i])

    return forward


@tilelang.jit(out_idx=[-3, -2, -1], pass_configs=FAST_MATH)
def varlen_backward(heads, kv_heads, dim, queries=64, keys=128, stages=3, threads=256, dtype="float16"):
    """dQ, dK and dV. A block keeps `keys` rows of dK and dV, and the queries of its group of heads stream past."""
    tokens, bounds = T.dynamic("tokens"), T.dynamic("bounds")
    q_shape, kv_shape, group = (tokens, heads, dim), (tokens, kv_heads, dim), heads // kv_heads
    scale = 1 / math.sqrt(dim)

    @T.prim_func
    def backward(
        Q: T.Tensor(q_shape, dtype),
        K: T.Tensor(kv_shape, dtype),
        V: T.Tensor(kv_shape, dtype),
        Out: T.Tensor(q_shape, dtype),
        LogSum: T.Tensor((heads, tokens), "float32"),
        dOut: T.Tensor(q_shape, dtype),
        Starts: T.Tensor((bounds,), "int32"),
        longest: T.int32,
        dQ: T.Tensor(q_shape, dtype),
        dK: T.Tensor(kv_shape, dtype),
        dV: T.Tensor(kv_shape, dtype),
    ):
        Mean = T.alloc_global((heads, tokens), "float32")  # of the weights' gradients in a row, which is Out . dOut
        dQ_sum = T.alloc_global(q_shape, "float32")

        with T.Kernel(T.ceildiv(tokens, ROWS), heads, threads=128) as (tile, head):
            products = T.alloc_fragment((ROWS, dim), "float32")
            sums = T.alloc_fragment((ROWS,), "float32")
            for i, j in T.Parallel(ROWS, dim):
                row = tile * ROWS + i
                products[i, j] = T.float32(Out[row, head, j]) * dOut[row, head, j]
                dQ_sum[row, head, j] = 0
            T.reduce_sum(products, sums, dim=1)
            T.copy(sums, Mean[head, tile * ROWS])

        with T.Kernel(kv_heads, bounds - 1, T.ceildiv(longest, keys), threads=threads) as (kv_head, sequence, tile):
            q = T.alloc_shared((queries, dim), dtype)
            k = T.alloc_shared((keys, dim), dtype)
            v = T.alloc_shared((keys, dim), dtype)
            d_out = T.alloc_shared((queries, dim), dtype)
            log_sum = T.alloc_shared((queries,), "float32")
            mean = T.alloc_shared((queries,), "float32")
            weights = T.alloc_fragment((keys, queries), "float32")
            d_weights = T.alloc_fragment((keys, queries), "float32")
            narrow_weights = T.alloc_fragment((keys, queries), dtype)
            d_scores = T.alloc_shared((keys, queries), dtype)
            narrow_d_scores = T.alloc_fragment((keys, queries), dtype)
            dq = T.alloc_fragment((queries, dim), "float32")
            dk = T.alloc_fragment((keys, dim), "float32")
            dv = T.alloc_fragment((keys, dim), "float32")

            start = Starts[sequence]
            length = Starts[sequence + 1] - start
            first = tile * keys
            if first < length:
                T.copy(K[start + first : start + first + keys, kv_head, :], k)
                T.copy(V[start + first : start + first + keys, kv_head, :], v)
                T.clear(dk)
                T.clear(dv)
                for step in T.Pipelined(T.ceildiv(length - first, queries) * group, num_stages=stages):
                    head = kv_head * group + step % group
                    row = first + step // group * queries
                    at = start + row
                    T.copy(Q[at : at + queries, head, :], q)
                    T.copy(dOut[at : at + queries, head, :], d_out)
                    T.copy(LogSum[head, at], log_sum)
                    T.copy(Mean[head, at], mean)

                    T.gemm(k, q, weights, transpose_B=True, clear_accum=True)
                    T.gemm(v, d_out, d_weights, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(keys, queries):
                        weight = T.exp2(weights[i, j] * (scale * LOG2_E) - log_sum[j])
                        weights[i, j] = T.if_then_else(first + i <= row + j and row + j < length, weight, 0)
                    T.copy(weights, narrow_weights)
                    T.gemm(narrow_weights, d_out, dv)

                    for i, j in T.Parallel(keys, queries):
                        narrow_d_scores[i, j] = weights[i, j] * (d_weights[i, j] - mean[j])
                    T.copy(narrow_d_scores, d_scores)
                    T.gemm(d_scores, k, dq, transpose_A=True, clear_accum=True)
                    T.gemm(narrow_d_scores, q, dk)
                    T.atomic_add(dQ_sum[at : at + queries, head, :], dq)
                for i, j in T.Parallel(keys, dim):
                    if first + i < length:
                        dK[start + first + i, kv_head, j] = dk[i, j] * scale
                        dV[start + first + i, kv_head, j] = dv[i, j]

        with T.Kernel(T.ceildiv(tokens, ROWS), heads, threads=128) as (tile, head):
            for i, j in T.Parallel(ROWS, dim):
                dQ[tile * ROWS + i, head, j] = dQ_sum[tile * ROWS + i, head, j] * scale

    return backward


class VarlenAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, starts, longest):
        ctx.sizes, ctx.longest = (q.shape[1], k.shape[1], q.shape[2]), longest
        out, log_sum = varlen_forward(*ctx.sizes)(q, k, v, starts, longest)
        ctx.save_for_backward(q, k, v, out, log_sum, starts)
        return out

    @staticmethod
    def backward(ctx, *gradients):
        *saved, starts = ctx.saved_tensors
        return *varlen_backward(*ctx.sizes)(*saved, gradients[0].contiguous(), starts, ctx.longest), None, None


def each_sequence(q, k, v, starts):
    """The same result, from PyTorch's attention on one sequence at a time."""
    results = []
    for begin, end in itertools.pairwise(starts):
        parts = (x[None, begin:end].transpose(1, 2) for x in (q, k, v))
        result = torch.nn.functional.scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True)
        results.append(result[0].transpose(0, 1))
    return torch.cat(results)


def main():
    """Fits Q, K and V to a target for a few steps, and checks each step's gradients against PyTorch's."""
    device, starts, dim = ("cuda", [0, 700, 701, 2000], 128) if has_gpu() else ("cpu", [0, 150, 151, 220], 64)
    longest = max(end - begin for begin, end in itertools.pairwise(starts))
    torch.manual_seed(0)
    q, k, v = (torch.randn(starts[-1], heads, dim, device=device, requires_grad=True) for heads in (4, 2, 2))
    parameters, target = [q, k, v], torch.randn_like(q)
    optimizer = torch.optim.SGD(parameters, lr=0.05)
    for step in range(3):
        inputs = (x.half() for x in parameters)
        out = VarlenAttention.apply(*inputs, torch.tensor(starts, dtype=torch.int32, device=device), longest)
        loss = (out - target).square().sum()
        optimizer.zero_grad()
        loss.backward()
        expected = torch.autograd.grad((each_sequence(q, k, v, starts) - target).square().sum(), parameters)
        torch.testing.assert_close([x.grad for x in parameters], list(expected), rtol=3e-2, atol=3e-2)
        optimizer.step()
        print(f"step {step}: loss {loss.item():.0f}, gradients correct on the {'GPU' if has_gpu() else 'CPU'}")


if __name__ == "__main__":
    main()
