"""The examples, whose tiles are for Hopper, on cards with 99 KB of shared memory."""

import attention
import attention_backward
import fp8_gemm
import grouped_gemm
import int4_gemm
import mla_decode
import moe_up
import numpy as np
import paged_decode
import pytest
import quickstart
import rms_norm
import softmax
import sparse_gemm
import tilelang
import varlen_attention

EVERY_EXAMPLE = [
    (attention.attention, (4, 32, 4096, 128)),
    (attention_backward.attention_backward, (4, 32, 4096, 128)),
    (fp8_gemm.fp8_gemm, (4096, 4096)),
    (grouped_gemm.grouped_gemm, (8, 4096, 4096)),
    (int4_gemm.int4_gemm, (256, 4096, 4096)),
    (mla_decode.mla_decode, (64, 128, 8192)),
    (moe_up.moe_up, (64, 1408, 2048)),
    (paged_decode.paged_decode, (32, 8, 128, 16)),
    (quickstart.matmul, (4096, 4096, 4096)),
    (rms_norm.rms_norm, (4096, 8192)),
    (softmax.softmax, (4096, 8192)),
    (sparse_gemm.sparse_gemm, (4096, 4096, 4096)),
    (varlen_attention.varlen_forward, (32, 8, 128)),
    (varlen_attention.varlen_backward, (32, 8, 128)),
]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_86", "sm_89", "sm_120"])
@pytest.mark.parametrize(("factory", "arguments"), EVERY_EXAMPLE, ids=[each.__name__ for each, _ in EVERY_EXAMPLE])
def test_examples_compile_for_cards_with_99_kb(factory, arguments, arch):
    func = factory.get_tir(*arguments)
    kernel = tilelang.compile(func, target=f"cuda -arch={arch}", pass_configs=factory.pass_configs)
    assert all(figures.shared_bytes <= 99 << 10 for figures in kernel.explain().kernels)


@pytest.mark.parametrize("arch", ["sm_89", pytest.param("sm_120", marks=pytest.mark.slow)])
def test_mla_decode_is_right_with_its_queries_in_parts(rng, arch):
    q, cache = (rng.standard_normal((1, rows, 576)).astype(np.float16) for rows in (70, 200))
    lengths, result = np.array([190], np.int32), np.empty((1, 70, 512), np.float16)
    func = mla_decode.mla_decode.get_tir(1, 70, 200, splits=1)
    tilelang.compile(func, target=f"cuda -arch={arch}", execution_backend="simulator")(q, cache, lengths, result)
    np.testing.assert_allclose(result, mla_decode.reference(q, cache, lengths, 512), atol=2e-3)
