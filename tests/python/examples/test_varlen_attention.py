"""The kernels for packed sequences against PyTorch's attention on each sequence."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
varlen_attention = pytest.importorskip("varlen_attention")


def test_gradients_of_sequences_that_start_anywhere(on_gpu, rng):
    bounds, heads, kv_heads, dim = [0, 131, 132, 203], 2, 1, 64
    q, k, v, d_out = (rng.standard_normal((bounds[-1], n, dim)).astype(np.float16) for n in (heads, 1, 1, heads))
    starts = np.array(bounds, np.int32)
    forward, backward = (
        on_gpu.compile(factory.get_tir(heads, kv_heads, dim), pass_configs=factory.pass_configs)
        for factory in (varlen_attention.varlen_forward, varlen_attention.varlen_backward)
    )
    out, log_sum = np.empty_like(q), np.empty((heads, bounds[-1]), np.float32)
    gradients = [np.full_like(x, np.nan) for x in (q, k, v)]
    on_gpu.run(forward, q, k, v, starts, 131, out, log_sum)
    on_gpu.run(backward, q, k, v, out, log_sum, d_out, starts, 131, *gradients)

    inputs = [torch.from_numpy(x).double().requires_grad_() for x in (q, k, v)]
    expected = varlen_attention.each_sequence(*inputs, bounds)
    np.testing.assert_allclose(out, expected.detach(), atol=5e-3)
    for got, want in zip(gradients, torch.autograd.grad(expected, inputs, torch.from_numpy(d_out)), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-2)
