"""The kernels of an LLM that have specialist libraries, written as plain tile programs, against those libraries."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import moe_up
import numpy as np
import torch
from fp8_gemm import BLOCK, fp8_gemm
from gpu_contests import checked, normal
from int4_gemm import GROUP, int4_gemm
from paged_decode import paged_decode
from quickstart import matmul
from race import Contest, require_close
from sparse_gemm import prune, sparse_gemm
from varlen_attention import each_sequence, varlen_backward, varlen_forward

FP8 = "float8_e4m3fn"


def reading(size: int, launches: dict[str, Any]) -> Contest:
    """Kernels that read `size` bytes, against a copy that reads and writes as many in all."""
    source = torch.empty(size // 2, dtype=torch.uint8, device="cuda").random_()
    return Contest({"copy": functools.partial(torch.empty_like(source).copy_, source), **launches}, size, "B")


def replayed(launch: Callable[[], Any]) -> Callable[[], None]:
    """The same work from a CUDA graph, for a rival that takes longer on the host than on the card."""
    launch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch()
    graph.inputs = launch  # type: ignore[attr-defined]  # the graph keeps no tensor alive by itself
    return graph.replay


def block_scaled(m: int, n: int, k: int) -> Contest:
    x, w = normal(m, k, dtype=FP8), normal(n, k, dtype=FP8)
    x_scales, w_scales = (torch.rand(rows, k // BLOCK, device="cuda") + 0.5 for rows in (m, n // BLOCK))
    rival = functools.partial(torch._scaled_mm, x, w.T, x_scales.T.contiguous().T, w_scales.T, out_dtype=torch.bfloat16)
    ours = {f"{stages} stages": fp8_gemm(n, k, stages=stages, out_dtype="bfloat16") for stages in (4, 5)}
    launches = checked(ours, (x, x_scales, w, w_scales), rival(), 1e-2)
    return Contest({"cuBLASLt": rival, **launches}, 2 * m * n * k, "FLOP")


def paged(page: int, cache_dtype: str, batch: int = 32, length: int = 8192) -> Contest:
    heads, kv_heads, dim = 32, 8, 128
    q = normal(batch, heads, dim)
    k, v = (normal(batch * length // page, page, kv_heads, dim, dtype=cache_dtype) for _ in range(2))
    table = torch.randperm(len(k), device="cuda", dtype=torch.int32).view(batch, -1)
    lengths = torch.full((batch,), length, device="cuda", dtype=torch.int32)
    keys, values = (cache.half()[table].view(batch, length, kv_heads, dim).transpose(1, 2) for cache in (k, v))
    expected = torch.nn.functional.scaled_dot_product_attention(q[:, :, None], keys, values, enable_gqa=True)[:, :, 0]
    ours = {
        f"{splits} splits of {step}": paged_decode(heads, kv_heads, dim, page, splits, step, cache_dtype=cache_dtype)
        for splits, step in ((1, 128), (2, 128), (3, 64))
    }
    return reading(k.nbytes + v.nbytes, checked(ours, (q, k, v, table, lengths), expected, 1e-2))


def packed_attention(is_backward: bool, heads: int = 32, kv_heads: int = 8, dim: int = 128) -> Contest:
    """The rival is PyTorch's attention on each sequence, whose tensors it gets and leaves apart."""
    lengths = [4096, 700, 2500, 1200, 3333, 300, 1900, 2355]
    bounds = [0, *itertools.accumulate(lengths)]
    starts = torch.tensor(bounds, dtype=torch.int32, device="cuda")
    q, k, v, d_out = (normal(bounds[-1], count, dim) for count in (heads, kv_heads, kv_heads, heads))
    apart = [[part[None].transpose(1, 2).requires_grad_() for part in x.split(lengths)] for x in (q, k, v, d_out)]

    def attend() -> list[torch.Tensor]:
        attention = functools.partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
        return list(map(attention, *apart[:3]))

    work = 2 * heads * dim * sum(length**2 for length in lengths)
    forward = functools.partial(varlen_forward(heads, kv_heads, dim), q, k, v, starts, max(lengths))
    out, log_sum = forward()
    require_close("the result", out, each_sequence(q, k, v, bounds), 1e-2)
    if not is_backward:
        return Contest({"SDPA": replayed(torch.no_grad()(attend)), "ours": forward}, work, "FLOP")
    inputs = [part for parts in apart[:3] for part in parts]
    rival = functools.partial(torch.autograd.grad, attend(), inputs, apart[3], retain_graph=True)
    ours = functools.partial(varlen_backward(heads, kv_heads, dim), q, k, v, out, log_sum, d_out, starts, max(lengths))
    gradients = iter(rival())
    for result in ours():
        expected = torch.cat([next(gradients)[0].transpose(0, 1) for _ in lengths])
        # A sequence's first row of dQ is zero, so rows are compared 16 at a time.
        require_close("a gradient", *(x.reshape(len(x) // 16, -1) for x in (result, expected)), 1e-2)
    return Contest({"SDPA": rival, "ours": ours}, 2.5 * work, "FLOP")


def experts_up(tokens: int = 8192, experts: int = 64, top: int = 6, n: int = 1408, k: int = 2048) -> Contest:
    """The rival is one dense GEMM with as many operations, not counting the rows that pad each expert's last tile."""
    x, gate, up = normal(tokens, k), normal(experts, n, k) / 32, normal(experts, n, k) / 32
    choices = np.random.default_rng(0).random((tokens, experts)).argsort(axis=1)[:, :top]
    rows, owners = (torch.from_numpy(array).cuda() for array in moe_up.sort_by_expert(choices, experts))
    gathered = torch.cat([x, torch.zeros_like(x[:1])])[rows].view(len(owners), -1, k)
    gated, lifted = (gathered @ weights[owners].mT for weights in (gate, up))
    expected = (torch.nn.functional.silu(gated.float()) * lifted).flatten(0, 1).half()
    dense, weights = normal(tokens * top, k), normal(2 * n, k)
    rival = functools.partial(torch.matmul, dense, weights.T, out=dense.new_empty(tokens * top, 2 * n))
    launches = checked({"ours": moe_up.moe_up(experts, n, k)}, (x, gate, up, rows, owners), expected, 1e-2)
    return Contest({"cuBLAS": rival, **launches}, 4 * tokens * top * n * k, "FLOP")


def four_bit_weights(m: int, n: int = 28672, k: int = 8192) -> Contest:
    x, codes = normal(m, k), torch.empty(n, k // 2, dtype=torch.uint8, device="cuda").random_()
    scales, offsets = normal(k // GROUP, n) / 64, normal(k // GROUP, n) / 64
    unpacked = torch.stack([codes & 15, codes >> 4], dim=-1).view(n, -1, GROUP)
    weights = (unpacked * scales.T[..., None].float() + offsets.T[..., None]).half().view(n, k)
    ours = {
        f"{tile_n} columns": int4_gemm(m, n, k, max(m, 8), tile_n, stages, threads, depth=depth)
        for tile_n, stages, threads, depth in ((64, 2, 128, 4), (128, 4, 128, 2), (256, 4, 512, 2))
    }
    size = codes.nbytes + scales.nbytes + offsets.nbytes
    return reading(size, checked(ours, (x, codes, scales, offsets), x @ weights.T, 1e-2))


def awkward_gemm(m: int, n: int, k: int, tiles: list[tuple[int, int, int, int, int]], turned: bool = True) -> Contest:
    a, b = normal(m, k), normal(n, k) if turned else normal(k, n)
    ours = {"x".join(map(str, tile[:3])): matmul(m, n, k, *tile, b_transposed=turned) for tile in tiles}
    rival = functools.partial(torch.matmul, a, b.T if turned else b, out=a.new_empty(m, n))
    return Contest({"cuBLAS": rival, **checked(ours, (a, b), rival(), 1e-2)}, 2 * m * n * k, "FLOP")


def sparse(dtype: str, m: int = 4096, n: int = 8192, k: int = 8192) -> Contest:
    """Operations are counted as for a dense GEMM."""
    kept, places, pruned = (torch.from_numpy(array).cuda() for array in prune(normal(m, k).cpu().numpy()))
    kept, pruned, b = kept.to(getattr(torch, dtype)), pruned.to(getattr(torch, dtype)), normal(n, k, dtype=dtype)
    out_dtype = {"out_dtype": torch.float16} if dtype == FP8 else {}
    compressed = torch._cslt_compress(pruned)
    best = torch._cslt_sparse_mm_search(compressed, b.T, **out_dtype)
    rival = replayed(functools.partial(torch._cslt_sparse_mm, compressed, b.T, alg_id=best, **out_dtype))
    depth = 256 if dtype == FP8 else 128
    ours = {
        f"{tile_m}x{tile_n}": sparse_gemm(m, n, k, tile_m, tile_n, depth, 3, 256, dtype, "float16")
        for tile_m, tile_n in ((256, 128), (128, 128))
    }
    launches = checked(ours, (kept, places, b), pruned.half() @ b.half().T, 1e-2)
    return Contest({"cuSPARSELt": rival, **launches}, 2 * m * n * k, "FLOP")


def contests() -> Iterator[tuple[str, Callable[[], Contest]]]:
    """Each contest's name, and a function that sets it up."""
    yield "block-scaled fp8 4096x7168x4096", functools.partial(block_scaled, 4096, 7168, 4096)
    for cache_dtype in ("float16", FP8):
        for page in (16, 64):
            yield f"paged decode {cache_dtype}, pages of {page}", functools.partial(paged, page, cache_dtype)
    for direction in ("forward", "backward"):
        yield f"varlen GQA {direction}", functools.partial(packed_attention, direction == "backward")
    yield "MoE up-projection", experts_up
    for m in (1, 16, 32):
        yield f"W4A16 {m}x28672x8192", functools.partial(four_bit_weights, m)
    small = [(64, 64, 128, 6, 128), (128, 32, 128, 5, 256), (16, 32, 256, 8, 128)]
    for m, n, k in ((128, 4096, 14336), (512, 1024, 8192), (16, 4096, 14336)):
        yield f"few-tiles gemm {m}x{n}x{k}", functools.partial(awkward_gemm, m, n, k, small)
    large = [(128, 256, 64, 4, 256), (256, 128, 64, 4, 256)]
    for turned in (True, False):
        name = f"odd-rows gemm 4096x4097x4096 B{'(n,k)' if turned else '(k,n)'}"
        yield name, functools.partial(awkward_gemm, 4096, 4097, 4096, large, turned)
    for dtype in ("float16", FP8):
        yield f"sparse gemm {dtype} 4096x8192x8192", functools.partial(sparse, dtype)
