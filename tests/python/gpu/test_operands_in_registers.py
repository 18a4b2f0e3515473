"""Operands that are converted on their way to a GEMM, and GEMMs that one warpgroup does alone."""

import re

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T


def remarks(program, **configs):
    kernel = tilelang.compile(program, target={"kind": "cuda", "arch": "sm_90a"}, pass_configs=configs)
    return [remark.text for remark in kernel.explain().remarks]


def widening(dtype, transposed):
    """Y = the sum of X @ W[step], with W in 8-bit floats."""
    shape = (64, 32) if transposed else (32, 64)

    @T.prim_func
    def product(
        X: T.Tensor((16, 32), dtype), W: T.Tensor((3, *shape), "float8_e4m3fn"), Y: T.Tensor((16, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            x, w = T.alloc_shared((16, 32), dtype), T.alloc_shared(shape, dtype)
            y = T.alloc_fragment((16, 64), "float32")
            T.copy(X, x)
            T.clear(y)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(W[step, :, :], w)
                T.gemm(x, w, y, transpose_B=transposed)
            T.copy(y, Y)

    return product


@pytest.mark.parametrize(("dtype", "transposed"), [(np.float16, False), (ml_dtypes.bfloat16, True)])
def test_every_8_bit_float_is_widened_exactly(on_gpu, rng, dtype, transposed):
    if on_gpu.kind == "metal":
        pytest.skip("Metal has no 8-bit floats")
    codes = np.resize(np.setdiff1d(np.arange(256), [0x7F, 0xFF]), 3 * 2048).astype(np.uint8)
    w = rng.permutation(codes).view(ml_dtypes.float8_e4m3fn).reshape(3, 32, 64)
    x, y = np.eye(32)[rng.permutation(32)[:16]].astype(dtype), np.zeros((16, 64), np.float32)
    kernel = on_gpu.compile(widening(x.dtype.name, transposed))
    on_gpu.run(kernel, x, np.ascontiguousarray(w.swapaxes(1, 2)) if transposed else w, y)
    np.testing.assert_array_equal(y, x.astype(np.float32) @ w.astype(np.float32).sum(0))


def test_forwarding_is_explained_and_can_be_switched_off():
    forwarded = "w stays in registers, where its gemm needs it"
    assert forwarded in remarks(widening("float16", False))
    assert forwarded not in remarks(widening("float16", False), **{"tw.disable_operand_forwarding": True})


def gathered_and_widened():
    """Y = the sum of X @ W[Rows[step]], where a row of -1 stands for zeros."""

    @T.prim_func
    def product(
        X: T.Tensor((16, 32), "float16"),
        W: T.Tensor((50, 64), "int8"),
        Rows: T.Tensor((3, 32), "int32"),
        Y: T.Tensor((16, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            x, w = T.alloc_shared((16, 32), "float16"), T.alloc_shared((32, 64), "float16")
            y = T.alloc_fragment((16, 64), "float32")
            T.copy(X, x)
            T.clear(y)
            for step in T.Pipelined(3, num_stages=2):
                for i, j in T.Parallel(32, 64):
                    row = Rows[step, i]
                    w[i, j] = T.if_then_else(row >= 0, T.float16(W[row, j]), 0)
                T.gemm(x, w, y)
            T.copy(y, Y)

    return product


def test_a_gather_that_converts_is_pipelined(on_gpu, rng):
    x, w = rng.integers(-2, 3, (16, 32)).astype(np.float16), rng.integers(-128, 128, (50, 64)).astype(np.int8)
    rows, y = rng.integers(-9, 50, (3, 32)).clip(-1).astype(np.int32), np.zeros((16, 64), np.float32)
    on_gpu.run(on_gpu.compile(gathered_and_widened()), x, w, rows, y)
    np.testing.assert_array_equal(y, x.astype(np.float32) @ (w[rows] * (rows >= 0)[..., None]).sum(0))
    assert "the source goes to a tile of its own, and is converted from there" in remarks(gathered_and_widened())


def test_scales_from_a_tensor_do_not_turn_a_loop_away_from_the_rows_of_its_tiles():
    @T.prim_func
    def scaled(
        A: T.Tensor((128, 128), "float16"), Scales: T.Tensor((128,), "float16"), Y: T.Tensor((128, 128), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 128), "float16"), T.alloc_shared((128, 128), "float16")
            y = T.alloc_fragment((128, 128), "float32")
            T.copy(A, a)
            for i, j in T.Parallel(128, 128):
                b[i, j] = a[i, j] * Scales[i]
            T.gemm(a, b, y, clear_accum=True)
            T.copy(y, Y)

    assert "*(tw_u32x4*)&b[" in tilelang.lower(scaled, {"kind": "cuda", "arch": "sm_90a"}).kernel_source


def test_row_scales_that_pass_through_shared_memory_stay_in_registers(on_gpu, rng):
    @T.prim_func
    def scaled(
        A: T.Tensor((3, 64, 64), "float16"), Scales: T.Tensor((50, 3), "float32"), Y: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, scales = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64,), "float32")
            part, y = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.clear(y)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(A[step, :, :], a)
                for i in T.Parallel(64):
                    scales[i] = Scales[i, step] * 2 + 1
                T.gemm(a, a, part, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    y[i, j] += part[i, j] * scales[i]
            T.copy(y, Y)

    a, scales = rng.integers(-2, 3, (3, 64, 64)), rng.integers(-2, 3, (50, 3))
    y = np.zeros((64, 64), np.float32)
    on_gpu.run(on_gpu.compile(scaled), a.astype(np.float16), scales.astype(np.float32), y)
    np.testing.assert_array_equal(y, (a @ a * (np.pad(scales, ((0, 14), (0, 0))).T[..., None] * 2 + 1)).sum(0))
    assert "scales stays in the registers of its rows" in remarks(scaled)


def narrow_then_wide():
    """With S = Q K^T: Y = Y * (largest of S's row is even) + relu(S) K, and the sums of S's rows."""

    @T.prim_func
    def chain(
        Q: T.Tensor((64, 256), "float16"),
        K: T.Tensor((3, 32, 256), "float16"),
        Y: T.Tensor((64, 256), "float32"),
        Sums: T.Tensor((64,), "float32"),
    ):
        with T.Kernel(1, threads=256):
            q, k = T.alloc_shared((64, 256), "float16"), T.alloc_shared((32, 256), "float16")
            s, active = T.alloc_fragment((64, 32), "float32"), T.alloc_shared((64, 32), "float16")
            y = T.alloc_fragment((64, 256), "float32")
            peak, sums = T.alloc_fragment((64,), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(Q, q)
            T.clear(y)
            T.clear(sums)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(K[step, :, :], k)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                T.reduce_max(s, peak, dim=1)
                T.reduce_sum(s, sums, dim=1, clear=False)
                for i, j in T.Parallel(64, 32):
                    active[i, j] = T.max(s[i, j], 0)
                for i, j in T.Parallel(64, 256):
                    y[i, j] *= 1 - T.int32(peak[i]) % 2
                T.gemm(active, k, y)
            T.copy(y, Y)
            T.copy(sums, Sums)

    return chain


def test_one_warpgroup_does_a_narrow_gemm(on_gpu, rng):
    if on_gpu.kind != "cuda":
        pytest.skip("the tiles are for NVIDIA's shared memory")
    q, k = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((64, 256), (3, 32, 256)))
    y, sums, expected = np.zeros((64, 256), np.float32), np.zeros(64, np.float32), 0
    scores = q.astype(np.float64) @ k.swapaxes(1, 2)
    for s, tile in zip(scores, k, strict=True):
        expected = expected * (1 - s.max(1, keepdims=True) % 2) + np.maximum(s, 0) @ tile
    on_gpu.run(on_gpu.compile(narrow_then_wide()), q, k, y, sums)
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(sums, scores.sum((0, 2)))


def test_the_narrow_team_is_explained_and_can_be_switched_off():
    narrowed = "one warpgroup computes s and all that follows from it"
    assert narrowed in remarks(narrow_then_wide())
    assert narrowed not in remarks(narrow_then_wide(), **{"tw.disable_narrow_teams": True})


def test_the_first_warpgroup_starts_its_gemm_and_rescales_without_waiting_for_the_second():
    loop = tilelang.lower(narrow_then_wide(), "cuda -arch=sm_90a").kernel_source.rpartition("for (int step")[2]
    steps = r"wgmma_n32|wgmma_n128|barrier_sync|y\[r_\d+\] = .*?(peak|peak_shared)\["
    order = [match[1] or match[0] for match in re.finditer(steps, loop)]
    assert order[:6] == ["wgmma_n32", "barrier_sync", "peak", "barrier_sync", "peak_shared", "wgmma_n128"]
    assert loop.index("wgmma_n128") < loop.index("sums[")


@pytest.mark.parametrize("holders", ["first", "last"])
@pytest.mark.parametrize("dim", [0, 1])
def test_row_scales_that_one_warpgroup_holds(on_hopper, rng, holders, dim):
    """The holders of row maxima have those of their own rows. The holders of column maxima do not."""

    @T.prim_func
    def main(A: T.Tensor((3, 128, 64), "float16"), Y: T.Tensor((128, 128), "float32")):
        with T.Kernel(1, threads=256):
            tx, a = T.get_thread_binding(), T.alloc_shared((128, 64), "float16")
            s, peak = T.alloc_fragment((128, 128), "float32"), T.alloc_fragment((128,), "float32")
            y = T.alloc_fragment((128, 128), "float32")
            T.clear(y)
            for step in T.serial(3):
                T.copy(A[step, :, :], a)
                if tx < 128 if holders == "first" else tx >= 128:
                    T.gemm(a, a, s, transpose_B=True, clear_accum=True)
                    T.reduce_max(s, peak, dim=dim)
                for i, j in T.Parallel(128, 128):
                    y[i, j] = peak[i] - y[i, j]
                T.gemm(a, a, y, transpose_B=True, policy=T.GemmWarpPolicy.FullCol)
            T.copy(y, Y)

    a, y, expected = rng.integers(-2, 3, (3, 128, 64)), np.zeros((128, 128), np.float32), 0
    for s in a @ a.swapaxes(1, 2):
        expected = s.max(dim)[:, None] - expected + s
    on_hopper.run(on_hopper.compile(main), a.astype(np.float16), y)
    np.testing.assert_array_equal(y, expected)
    is_split = re.search(r"y\[r_\d+\] = peak\[", tilelang.lower(main, "cuda -arch=sm_90a").kernel_source)
    assert bool(is_split) == (dim == 1)
