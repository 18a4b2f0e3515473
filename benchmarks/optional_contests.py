"""Contests whose rivals do not come with PyTorch. Each is left out unless its package is installed:

pip install --no-deps sgl-flash-mla nvidia-cudnn-frontend
"""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterator

import torch
from fp8_attention import FP8, fp8_attention
from gpu_contests import checked, normal
from mla_decode import mla_decode
from race import Contest, require_close
from sparse_mla import sparse_mla
from specialist_contests import replayed

LATENT, WIDTH, PAGE = 512, 576, 64


def latent_decode(heads: int, batch: int = 128, length: int = 4096) -> Contest:
    flash_mla = importlib.import_module("flash_mla")
    q, cache = normal(batch, heads, WIDTH, dtype="bfloat16"), normal(batch, length, WIDTH, dtype="bfloat16")
    lengths = torch.full((batch,), length, device="cuda", dtype=torch.int32)
    table = torch.arange(batch * length // PAGE, device="cuda", dtype=torch.int32).view(batch, -1)
    arguments = (q[:, None], cache.view(-1, PAGE, 1, WIDTH), table, lengths, LATENT, flash_mla.get_mla_metadata()[0])
    rival = functools.partial(flash_mla.flash_mla_with_kvcache, *arguments, use_legacy=True)
    ours = {"ours": mla_decode(batch, heads, length, splits=1, dtype="bfloat16")}
    launches = checked(ours, (q, cache, lengths), rival()[0][:, 0], 2e-2)
    return Contest({"FlashMLA": replayed(rival), **launches}, 2 * batch * heads * length * (WIDTH + LATENT), "FLOP")


def sparse_prefill(tokens: int = 4096, heads: int = 128, rows: int = 8192, top: int = 2048) -> Contest:
    flash_mla = importlib.import_module("flash_mla")
    q, cache = normal(tokens, heads, WIDTH, dtype="bfloat16"), normal(rows, WIDTH, dtype="bfloat16")
    chosen = torch.rand(tokens, rows, device="cuda").topk(top).indices.int()
    arguments = (q, cache[:, None], chosen[:, None], WIDTH**-0.5)
    rival = functools.partial(flash_mla.flash_mla_sparse_fwd, *arguments, use_legacy=True)
    launches = checked({"ours": sparse_mla(heads, top, dtype="bfloat16")}, (q, cache, chosen), rival()[0], 2e-2)
    return Contest({"FlashMLA": rival, **launches}, 2 * tokens * heads * top * (WIDTH + LATENT), "FLOP")


def cudnn_fp8_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, out: torch.Tensor) -> Callable[[], None]:
    cudnn = importlib.import_module("cudnn")
    types = cudnn.data_type
    graph = cudnn.pygraph(
        io_data_type=types.FP8_E4M3, intermediate_data_type=types.FLOAT, compute_data_type=types.FLOAT
    )
    # They widen Q, K, V and the weights, and narrow the weights and the result.
    scales = [torch.full((1, 1, 1, 1), scale, device="cuda") for scale in (1.0, 1.0, 1.0, 1 / 256, 256.0, 64.0)]
    tensors = {
        graph.tensor(list(x.shape), list(x.stride()), types.FP8_E4M3 if x.itemsize == 1 else types.FLOAT): x
        for x in (q, k, v, *scales)
    }
    result, _, *peaks = graph.sdpa_fp8(*tensors, generate_stats=False, attn_scale=q.shape[-1] ** -0.5)
    tensors[result.set_output(True).set_dim(out.shape).set_stride(out.stride())] = out
    for peak in peaks:
        peak.set_output(True).set_dim([1] * 4).set_stride([1] * 4).set_data_type(types.FLOAT)
        tensors[peak] = torch.zeros_like(scales[0])
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    workspace = torch.empty(max(graph.get_workspace_size(), 1), dtype=torch.uint8, device="cuda")
    return functools.partial(graph.execute, tensors, workspace)


def narrow_attention(batch: int = 4, heads: int = 32, length: int = 4096, dim: int = 128) -> Contest:
    """cuDNN takes V as it takes K, and writes 8-bit floats. Ours takes V transposed, and writes 16-bit ones."""
    q, k, v, out = (normal(batch, heads, length, dim, dtype=FP8) for _ in range(4))
    expected = torch.nn.functional.scaled_dot_product_attention(q.half(), k.half(), v.half())
    rival = cudnn_fp8_attention(q, k, v, out)
    rival()
    require_close("cuDNN", out.float() / 64, expected, 0.15)
    ours = {f"{keys} keys": fp8_attention(batch, heads, length, dim, keys=keys) for keys in (128, 256)}
    inputs = (q, k, v.mT.contiguous(), torch.ones(3, device="cuda"))
    return Contest(
        {"cuDNN": rival, **checked(ours, inputs, expected, 0.1)}, 4 * batch * heads * length**2 * dim, "FLOP"
    )


def contests() -> Iterator[tuple[str, Callable[[], Contest]]]:
    """Each contest's name, and a function that sets it up."""
    if importlib.util.find_spec("flash_mla"):
        for heads in (64, 128):
            yield f"MLA decode, {heads} heads", functools.partial(latent_decode, heads)
        yield "sparse MLA prefill", sparse_prefill
    if importlib.util.find_spec("cudnn"):
        yield "fp8 attention 4x32x4096x128", narrow_attention
