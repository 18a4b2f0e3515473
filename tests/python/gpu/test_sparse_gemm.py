"""T.gemm_sp on the sparse tensor cores, and the dense GEMM that stands in where they cannot be used."""

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_schedules import HOPPER, small

AMPERE = {"kind": "cuda", "arch": "sm_80"}


def sparse_product(m, n, k, dtype, word, threads=128, turned="", scope="shared", total=None):
    """`turned` names the operands that are stored transposed; B's usual form is (n, k)."""
    words = k // (2 if dtype == "float32" else 4) * 4 // np.iinfo(word).bits
    shapes = {"A": (m, k // 2), "E": (m, words), "B": (n, k)}
    a_shape, e_shape, b_shape = (shape[:: -1 if name in turned else 1] for name, shape in shapes.items())
    total = total or ("int32" if dtype == "int8" else "float32")

    @T.prim_func
    def main(
        A: T.Tensor((3, *a_shape), dtype),
        E: T.Tensor((3, *e_shape), word),
        B: T.Tensor((3, *b_shape), dtype),
        C: T.Tensor((m, n), total),
    ):
        with T.Kernel(1, threads=threads):
            a = (T.alloc_shared if scope == "shared" else T.alloc_fragment)(a_shape, dtype)
            e, b, c = T.alloc_shared(e_shape, word), T.alloc_shared(b_shape, dtype), T.alloc_fragment((m, n), total)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(A[step, :, :], a)
                T.copy(E[step, :, :], e)
                T.copy(B[step, :, :], b)
                T.gemm_sp(a, e, b, c, "A" in turned, "E" in turned, "B" not in turned, clear_accum=step == 0)
            T.copy(c, C)

    return main


def operands(rng, m, n, k, dtype, word, turned):
    group = 2 if dtype == "float32" else 4
    places = np.sort(rng.random((3, m, k // group, group)).argsort(axis=-1)[..., : group // 2], axis=-1)
    kept, b = small(rng, *places.shape, dtype="float32"), small(rng, 3, n, k, dtype="float32")
    dense = np.zeros((3, m, k // group, group), "float32")
    np.put_along_axis(dense, places, kept, axis=-1)
    nibbles = places[..., 0] * 10 + 4 if group == 2 else places[..., 0] + 4 * places[..., 1]
    metadata = (nibbles[..., 0::2] + 16 * nibbles[..., 1::2]).astype("uint8").view(word)
    element = getattr(ml_dtypes, dtype, dtype)
    arrays = {"A": kept.reshape(3, m, -1).astype(element), "E": metadata, "B": b.astype(element)}
    inputs = [np.ascontiguousarray(x.swapaxes(1, 2)) if name in turned else x for name, x in arrays.items()]
    return inputs, (dense.reshape(3, m, k) @ b.swapaxes(1, 2)).sum(0)


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype", "word", "threads", "turned", "scope"),
    [
        (128, 64, 128, "float16", "int16", 256, "", "shared"),
        (128, 32, 96, "bfloat16", "uint8", 128, "AEB", "shared"),
        (64, 24, 32, "float16", "int32", 128, "B", "fragment"),
        (48, 20, 64, "float16", "int16", 96, "", "shared"),
        (128, 64, 128, "int8", "int32", 128, "", "shared"),
        (64, 32, 64, "int8", "int16", 128, "B", "fragment"),
        (64, 32, 128, "float8_e4m3fn", "int32", 128, "", "shared"),
        (64, 32, 48, "float32", "uint8", 128, "", "shared"),
        (24, 16, 16, "float16", "int16", 32, "", "shared"),
    ],
)
def test_a_sparse_gemm_is_right(on_gpu, rng, m, n, k, dtype, word, threads, turned, scope):
    inputs, expected = operands(rng, m, n, k, dtype, word, turned)
    c = np.zeros((m, n), "int32" if dtype == "int8" else "float32")
    on_gpu.run(on_gpu.compile(sparse_product(m, n, k, dtype, word, threads, turned, scope)), *inputs, c)
    assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        (HOPPER, "float16", "wgmma.mma_async.sp.sync.aligned.m64n64k32"),
        (HOPPER, "float8_e4m3fn", "wgmma.mma_async.sp.sync.aligned.m64n64k64"),
        (AMPERE, "bfloat16", "mma.sp.sync.aligned.m16n8k32"),
        (AMPERE, "int8", "mma.sp.sync.aligned.m16n8k64"),
    ],
)
def test_it_takes_the_sparse_instruction(target, dtype, instruction):
    kernel = tilelang.compile(sparse_product(128, 64, 128, dtype, "int16"), target=target)
    assert instruction in kernel.get_kernel_source()
    assert "C75" not in kernel.compile_log


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("threads", [128, 64])
def test_sparse_fp8_accumulates_in_float16(on_gpu, rng, dtype, threads):
    inputs, expected = operands(rng, 64, 32, 64, dtype, "int16", "")
    func, c = sparse_product(64, 32, 64, dtype, "int16", threads, total="float16"), np.zeros((64, 32), "float16")
    on_gpu.run(on_gpu.compile(func), *inputs, c)
    assert_array_equal(c, expected)
    instruction = "wgmma.mma_async.sp.sync.aligned.m64n32k64.f16" if threads == 128 else "mma.sp.sync.aligned.m16n8k32"
    assert instruction in tilelang.compile(func, target=HOPPER).get_kernel_source()


def test_explain_says_why_a_sparse_gemm_runs_as_a_dense_one():
    kernel = tilelang.compile(sparse_product(24, 16, 16, "float16", "int16", 32), target=HOPPER)
    assert "runs as a dense gemm: M and K are not multiples of 16 and 32" in str(kernel.explain())
