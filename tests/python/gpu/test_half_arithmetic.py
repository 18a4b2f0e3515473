"""Arithmetic on 16-bit floats stays in 16 bits, and works on pairs even inside a serial loop."""

import ml_dtypes
import numpy as np
import pytest
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_load_order import kernel_body
from test_schedules import small


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("op", ["add", "sub", "mul"])
def test_bfloat16_rounds_once_and_keeps_signed_zeros(on_gpu, rng, op, stride):
    def apply(a, b):
        return getattr(a, f"__{op}__")(b)

    @T.prim_func
    def main(A: T.Tensor((2, 512), "bfloat16"), C: T.Tensor((512 // stride,), "bfloat16")):
        with T.Kernel(1, threads=64 * stride**2):
            for i in T.Parallel(512 // stride):
                C[i] = apply(A[0, i * stride], A[1, i * stride])

    a = rng.standard_normal((2, 512)).astype(ml_dtypes.bfloat16)
    a[:, :12:2] = [[0.0, 0.0, -0.0, -0.0, 1.5, 3e38], [0.0, -0.0, 0.0, -0.0, 1.5, 3e38]]
    with np.errstate(over="ignore"):
        expected = apply(a[0, ::stride], a[1, ::stride])
    assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=1), a).view(np.uint16), expected.view(np.uint16))
    body = kernel_body(main)
    assert f"tw_{op}_{'bf16x2' if stride == 1 else 'bfloat'}(" in body and "tw_from_bf16" not in body


def test_neighbours_go_through_an_inner_loop_together(on_gpu, rng):
    @T.prim_func
    def main(W: T.Tensor((16, 4), "bfloat16"), X: T.Tensor((4, 64), "bfloat16"), Y: T.Tensor((16, 64), "bfloat16")):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_shared((4, 64), "bfloat16"), T.alloc_fragment((16, 64), "bfloat16")
            T.copy(X, x)
            T.clear(y)
            for i, j in T.Parallel(16, 64):
                for k in T.serial(4):
                    y[i, j] += W[i, k] * x[k, j]
            T.copy(y, Y)

    w, x = (small(rng, *shape, dtype=ml_dtypes.bfloat16) for shape in [(16, 4), (4, 64)])
    assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=2), w, x), w.astype("f") @ x.astype("f"))
    body = kernel_body(main)
    assert "tw_mul_bf16x2" in body and "*(tw_u32x4*)&x[" in body


def test_neighbours_that_update_one_value_keep_their_order(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((3, 32, 4), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            digits, thread = T.alloc_var("int32"), T.get_thread_binding()
            for j in T.vectorized(4):
                for k in T.serial(3):
                    digits = digits * 3 + X[k, thread, j]
            Y[thread] = digits

    x = rng.integers(0, 3, (3, 32, 4)).astype(np.int32)
    expected = x.transpose(1, 2, 0).reshape(32, 12) @ 3 ** np.arange(11, -1, -1)
    assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=1), x), expected)
