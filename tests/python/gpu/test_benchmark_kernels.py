"""The kernels that the benchmarks time must assemble without spills, and without ptxas serialising their WGMMA."""

import functools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from attention import attention
from attention_backward import attention_backward
from fp8_gemm import fp8_gemm
from moe_up import moe_up
from quickstart import matmul
from sparse_gemm import sparse_gemm

KERNELS = runpy.run_path(str(Path(__file__).resolve().parents[3] / "benchmarks" / "kernels.py"))
HEADS, CUBE = (4, 32, 4096), (4096,) * 3
PROGRAMS = {
    "gemm 256x128": functools.partial(matmul.get_tir, *CUBE, 256, 128, dtype="bfloat16", b_transposed=True),
    "gemm 128x128": functools.partial(matmul.get_tir, *CUBE, 128, 128, 64, 6),
    "gemm fp8": functools.partial(matmul.get_tir, *CUBE, 128, 256, 128, 4, 256, "float8_e4m3fn", True, "bfloat16"),
    "gemm dynamic": functools.partial(matmul.get_tir, *map(T.dynamic, "mnk")),
    "gemm epilogue": functools.partial(KERNELS["gemm_with_epilogue"], 4096),
    "attention 192x128": functools.partial(attention.get_tir, *HEADS, 64, True, 192, threads=384),
    "attention 64x128": functools.partial(attention.get_tir, *HEADS, 64, False, 64, threads=128),
    "attention dynamic": functools.partial(attention.get_tir, *map(T.dynamic, "bhn"), 128),
    "backward 128": functools.partial(attention_backward.get_tir, *HEADS, 128, True),
    "backward 64": functools.partial(attention_backward.get_tir, *HEADS, 64, False, 64, 64, 2, 128),
    "backward 64 in tiles of 128": functools.partial(attention_backward.get_tir, *HEADS, 64, True, 128, 128),
    "block-scaled fp8": functools.partial(fp8_gemm.get_tir, 7168, 4096, stages=4, out_dtype="bfloat16"),
    "MoE up-projection": functools.partial(moe_up.get_tir, 64, 1408, 2048),
    "sparse gemm": functools.partial(sparse_gemm.get_tir, 4096, 8192, 8192, 256, 128, 128, 3, 256),
    **{
        f"attention {kind}": functools.partial(KERNELS["attention_variant"], *HEADS, 128, kind)
        for kind in ("bias", "soft cap", "window")
    },
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_spill_and_no_serialised_wgmma(name):
    target = {"kind": "cuda", "arch": "sm_90a"}
    log = tilelang.compile(PROGRAMS[name](), target=target, pass_configs={"tl.enable_fast_math": True}).compile_log
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}
    assert "C75" not in log


@pytest.mark.parametrize("kind", ["bias", "soft cap", "window"])
def test_attention_variants_are_right(on_gpu, rng, kind):
    length = 1280 if kind == "window" else 384
    q, k, v = (rng.standard_normal((1, 1, length, 64)).astype(np.float16) for _ in range(3))
    bias, out = (8 * rng.standard_normal((1, length))).astype(np.float16), np.zeros_like(q)
    on_gpu.run(on_gpu.compile(KERNELS["attention_variant"](1, 1, length, 64, kind)), q, k, v, bias, out)
    scores = q[0, 0].astype(np.float64) @ k[0, 0].T
    visible = np.tri(length, dtype=bool) & ~np.tri(length, k=-KERNELS["WINDOW"], dtype=bool)
    scores = {
        "bias": scores + bias,
        "soft cap": 300 * np.tanh(scores / 300),
        "window": np.where(visible, scores, -np.inf),
    }[kind]
    weights = np.exp(scores / 8)
    np.testing.assert_allclose(out[0, 0], weights / weights.sum(-1, keepdims=True) @ v[0, 0], atol=4e-3)
