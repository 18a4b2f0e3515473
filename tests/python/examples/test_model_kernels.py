"""The larger examples against their references, on shapes that the tiles divide and on ragged ones."""

import attention_backward
import fp8_attention
import fp8_gemm
import grouped_gemm
import int4_gemm
import ml_dtypes
import mla_decode
import moe_up
import numpy as np
import paged_decode
import pytest
import sparse_gemm
import sparse_mla
import tilelang


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float16)


def build(on, factory, *arguments, **keywords):
    return on.compile(factory.get_tir(*arguments, **keywords), pass_configs=factory.pass_configs)


def check(on, kernel, inputs, *expected, tolerance=3e-3):
    """Each row must be close, measured against a typical one: some rows of a gradient are zero."""
    results = [np.full(want.shape, np.nan, np.float16) for want in expected]
    on.run(kernel, *inputs, *results)
    for got, want in zip(results, expected, strict=True):
        sizes = np.linalg.norm(want, axis=-1)
        assert (np.linalg.norm(got - want, axis=-1) < tolerance * np.maximum(sizes, np.median(sizes))).all()


@pytest.mark.parametrize(("shape", "causal"), [((1, 2, 256, 128), True), ((2, 1, 203, 64), False)])
def test_attention_backward(on, rng, shape, causal):
    inputs, gradients = attention_backward.problem(*(normal(rng, *shape) for _ in range(4)), causal)
    check(on, build(on, attention_backward.attention_backward, *shape, causal), inputs, *gradients)


def test_mla_decode(on, rng):
    q, cache, lengths = 3 * normal(rng, 3, 70, 576), normal(rng, 3, 300, 576), np.array([300, 1, 128], np.int32)
    stages = 2 if on.name in ("sim", "cuda") else 1  # two need Hopper's shared memory
    kernel = build(on, mla_decode.mla_decode, 3, 70, 300, splits=2, stages=stages)
    check(on, kernel, (q, cache, lengths), mla_decode.reference(q, cache, lengths, 512))


def test_sparse_mla(on, rng):
    q, cache = 3 * normal(rng, 2, 64, 192), normal(rng, 300, 192)
    chosen = rng.random((2, 300)).argsort()[:, :192].astype(np.int32)
    chosen[1, 70:] = -1
    kernel = build(on, sparse_mla.sparse_mla, 64, 192, latent=128)
    check(on, kernel, (q, cache, chosen), sparse_mla.reference(q, cache, chosen, 128))


def test_fp8_attention(on, rng):
    inputs, expected = fp8_attention.problem(*(normal(rng, 1, 1, 304, 64) for _ in range(3)))
    check(on, build(on, fp8_attention.fp8_attention, 1, 1, 304, 64), inputs, expected, tolerance=6e-2)


@pytest.mark.parametrize(("m", "n", "k"), [(256, 256, 640), pytest.param(77, 200, 304, marks=pytest.mark.slow)])
def test_fp8_gemm(on, rng, m, n, k):
    x, w = normal(rng, m, k) * rng.uniform(0.1, 9, (m, 1)), normal(rng, n, k) * np.linspace(0.1, 3, k)
    check(on, build(on, fp8_gemm.fp8_gemm, n, k), *fp8_gemm.problem(x, w))


@pytest.mark.parametrize(("m", "n", "k"), [(64, 256, 512), pytest.param(21, 139, 202, marks=pytest.mark.slow)])
def test_int4_gemm(on, rng, m, n, k):
    check(on, build(on, int4_gemm.int4_gemm, m, n, k), *int4_gemm.problem(normal(rng, m, k), normal(rng, n, k)))


@pytest.mark.parametrize(("page", "cache_dtype"), [(16, np.float16), (64, ml_dtypes.float8_e4m3fn)])
def test_paged_decode(on, rng, page, cache_dtype):
    table = rng.permutation(768 // page).reshape(2, -1).astype(np.int32)
    k, v = (normal(rng, table.size, page, 2, 64).astype(cache_dtype) for _ in range(2))
    inputs = (normal(rng, 2, 8, 64), k, v, table, np.array([5, 371], np.int32))
    kernel = build(on, paged_decode.paged_decode, 8, 2, 64, page, 2, cache_dtype=k.dtype.name)
    check(on, kernel, inputs, paged_decode.reference(*inputs))


def test_moe_up(on, rng):
    choices = rng.random((140, 3)).argsort(axis=1)[:, :2]
    weights = (normal(rng, 3, 72, 328) / 16 for _ in range(2))
    inputs = (normal(rng, 140, 328), *weights, *moe_up.sort_by_expert(choices, 3))
    check(on, build(on, moe_up.moe_up, 3, 72, 328, 64), inputs, moe_up.reference(*inputs))


def test_sparse_gemm(on, rng):
    (kept, places, pruned), b = sparse_gemm.prune(normal(rng, 150, 640)), normal(rng, 72, 640)
    kernel = build(on, sparse_gemm.sparse_gemm, 150, 72, 640, 128, 64)
    check(on, kernel, (kept, places, b), pruned.astype(np.float64) @ b.T)


def test_grouped_gemm(on, rng):
    kernel, w = build(on, grouped_gemm.grouped_gemm, 4, 264, 200), normal(rng, 4, 200, 264)
    for sizes in ([130, 0, 1, 128], [0, 0, 5, 0]):
        starts = np.cumsum([0, *sizes], dtype=np.int32)
        x = normal(rng, starts[-1], 200)
        check(on, kernel, (x, w, starts), grouped_gemm.reference(x, w, starts))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factory", "arguments"),
    [
        (attention_backward.attention_backward, (4, 32, 4096, 128)),
        (mla_decode.mla_decode, (64, 128, 8192)),
        (fp8_gemm.fp8_gemm, (4096, 4096)),
        (moe_up.moe_up, (64, 1408, 2048)),
        (int4_gemm.int4_gemm, (256, 4096, 4096)),
        (grouped_gemm.grouped_gemm, (8, 4096, 4096)),
    ],
)
def test_hopper_code_uses_tma_and_wgmma(factory, arguments):
    target = {"kind": "cuda", "arch": "sm_90a"}
    kernel = tilelang.compile(factory.get_tir(*arguments), target=target, pass_configs=factory.pass_configs)
    assert "cp.async.bulk.tensor" in kernel.get_kernel_source()
    assert "wgmma.mma_async" in kernel.get_kernel_source()
    assert "C75" not in kernel.compile_log, kernel.compile_log  # remarks on WGMMA that ptxas serialised or guarded
