"""What the planner does with the other loads of a loop that has a producer: gathers, scales and converted tiles."""

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_schedules import HOPPER, small

STEPS = 5
NO_GATHERS = {"tw.disable_producer_gathers": True}


def gathered_product(rewrites_rows=False):
    tiles = T.dynamic("tiles")

    @T.prim_func
    def main(
        X: T.Tensor((200, STEPS * 64), "float16"),
        W: T.Tensor((256, STEPS * 64), "float16"),
        Rows: T.Tensor((tiles, 128), "int32"),
        Y: T.Tensor((tiles, 128, 256), "float32"),
    ):
        with T.Kernel(tiles, threads=256) as tile:
            x, w = T.alloc_shared((128, 64), "float16"), T.alloc_shared((256, 64), "float16")
            y = T.alloc_fragment((128, 256), "float32")
            if rewrites_rows:
                for i in T.Parallel(128):
                    Rows[tile, i] = 199 - Rows[tile, i]
            T.clear(y)
            for step in T.Pipelined(STEPS, num_stages=3):
                for i, j in T.Parallel(128, 64):
                    x[i, j] = X[Rows[tile, i], step * 64 + j]
                T.copy(W[0, step * 64], w)
                T.gemm(x, w, y, transpose_B=True)
            T.copy(y, Y[tile, :, :])

    return main


def remarks(func, topic, configs=None):
    kernel = tilelang.compile(func, target=HOPPER, pass_configs=configs)
    return " ".join(remark.text for remark in kernel.explain().remarks if remark.topic == topic)


@pytest.mark.parametrize("rewrites_rows", [False, True])
def test_gathered_rows_are_right_and_those_past_the_end_are_zero(on_gpu, rng, rewrites_rows):
    x, w, rows = small(rng, 200, STEPS * 64), small(rng, 256, STEPS * 64), rng.integers(0, 200, (2, 128), "int32")
    rows[1, 100:] = -1 if rewrites_rows else 200
    picked = np.pad(x, ((0, 1), (0, 0)))[199 - rows if rewrites_rows else rows]
    y = np.zeros((2, 128, 256), "float32")
    on_gpu.run(on_gpu.compile(gathered_product(rewrites_rows)), x, w, rows, y)
    assert_array_equal(y, picked.astype("float32") @ w.T)


def test_the_producer_gathers_unless_the_kernel_writes_the_indices_or_it_is_switched_off():
    assert "x by cp.async" in remarks(gathered_product(), "plan")
    assert "x by cp.async" not in remarks(gathered_product(rewrites_rows=True), "plan")
    assert "x by cp.async" not in remarks(gathered_product(), "plan", NO_GATHERS)


def scaled_product():
    rows, steps = T.dynamic("rows"), T.dynamic("steps")

    @T.prim_func
    def main(
        A: T.Tensor((rows, STEPS * 64), "float16"),
        B: T.Tensor((128, STEPS * 64), "float16"),
        RowScales: T.Tensor((rows, steps), "float32"),
        Scales: T.Tensor((steps,), "float32"),
        C: T.Tensor((rows, 128), "float32"),
    ):
        with T.Kernel(T.ceildiv(rows, 128), threads=256) as block:
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((128, 64), "float16")
            part, total = T.alloc_fragment((128, 128), "float32"), T.alloc_fragment((128, 128), "float32")
            T.clear(total)
            for step in T.Pipelined(steps, num_stages=3):
                T.copy(A[block * 128, step * 64], a)
                T.copy(B[0, step * 64], b)
                T.gemm(a, b, part, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(128, 128):
                    total[i, j] += part[i, j] * (RowScales[block * 128 + i, step] * Scales[step])
            T.copy(total, C[block * 128, 0])

    return main


@pytest.mark.parametrize("steps", [1, 2, STEPS])
def test_scales_that_are_loaded_ahead_belong_to_their_step(on_gpu, rng, steps):
    a, b = small(rng, 150, STEPS * 64), small(rng, 128, STEPS * 64)
    row_scales, scales = small(rng, 150, steps, dtype="float32"), np.arange(1, steps + 1, dtype="float32")
    c = np.zeros((150, 128), "float32")
    on_gpu.run(on_gpu.compile(scaled_product()), a, b, row_scales, scales, c)
    assert_array_equal(c, (a[:, : steps * 64] * np.repeat(row_scales * scales, 64, axis=1)) @ b[:, : steps * 64].T)


def test_scales_are_loaded_ahead():
    assert "RowScales is loaded an iteration ahead" in str(tilelang.compile(scaled_product(), target=HOPPER).explain())


def test_every_e4m3_value_widens_exactly_in_a_wide_copy(on):
    @T.prim_func
    def main(X: T.Tensor((8, 256), "float8_e4m3fn"), Y: T.Tensor((8, 256), "float16")):
        with T.Kernel(1, threads=128):
            T.copy(X, Y)

    codes = (np.arange(256) * np.arange(1, 16, 2)[:, None]).astype("uint8").view(ml_dtypes.float8_e4m3fn)
    y = np.zeros((8, 256), "float16")
    on.run(on.compile(main), codes, y)
    assert_array_equal(y, codes.astype("float16"))


def test_the_indices_of_long_gathered_rows_are_loaded_ahead(on_hopper, rng):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(X: T.Tensor((200, 512), "float16"), Rows: T.Tensor((rows,), "int32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(rows // 192, threads=128):
            x, y = T.alloc_shared((64, 512), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(y)
            for step in T.Pipelined(rows // 64, num_stages=2):
                for i, j in T.Parallel(64, 512):
                    x[i, j] = X[Rows[step * 64 + i], j]
                T.gemm(x, x, y, transpose_B=True)
            T.copy(y, Y)

    x, chosen, y = small(rng, 200, 512), rng.integers(0, 200, 192, "int32"), np.zeros((64, 64), "float32")
    on_hopper.run(on_hopper.compile(main), x, chosen, y)
    picked = x[chosen].astype("float32").reshape(3, 64, 512)
    assert_array_equal(y, (picked @ picked.swapaxes(1, 2)).sum(0))
    assert "x by cp.async" in remarks(main, "plan") and "Rows is loaded an iteration ahead" in remarks(main, "pipeline")
