"""Kernels that between them use each of Blackwell's instructions and descriptor modes that the compiler emits.

All values are small whole numbers or powers of two, so every result is exact.
"""

# mypy: ignore-errors

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import ml_dtypes
import numpy as np

import tilelang.language as T
from tilelang.check.case import Case, Maker

_FP4, _FP8 = "float4_e2m1fn", "float8_e4m3fn"


def _small(rng: np.random.Generator, shape: tuple[int, ...], dtype: str = "float16") -> np.ndarray:
    return rng.integers(-3, 4, shape).astype("float32").astype(getattr(ml_dtypes, dtype, dtype))


def _product(m: int, n: int, k: int, k_major: bool, rng: np.random.Generator) -> Case:
    """The length of a tile's rows decides its swizzle, and M decides how the sums lie in tensor memory."""
    a_shape, b_shape = ((m, k), (n, k)) if k_major else ((k, m), (k, n))

    @T.prim_func
    def product(A: T.Tensor(a_shape, "float16"), B: T.Tensor(b_shape, "float16"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared(a_shape, "float16"), T.alloc_shared(b_shape, "float16")
            sums, done = T.alloc_tmem((m, n), "float32"), T.alloc_barrier(1)
            T.copy(A, a)
            T.copy(B, b)
            T.tcgen05_gemm(a, b, sums, not k_major, k_major, clear_accum=True, mbar=done)
            T.mbarrier_wait_parity(done, 0)
            T.copy(sums, C)

    a, b = _small(rng, a_shape), _small(rng, b_shape)
    return Case(product, [a, b], a @ b.T if k_major else a.T @ b)


def _left_in_tensor_memory(rng: np.random.Generator) -> Case:
    @T.prim_func
    def product(A: T.Tensor((128, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((128, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, sums = T.alloc_tmem((128, 64), "float16"), T.alloc_tmem((128, 64), "float32")
            b = T.alloc_shared((64, 64), "float16")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, sums, clear_accum=True)
            T.copy(sums, C)

    a, b = _small(rng, (128, 64)), _small(rng, (64, 64))
    return Case(product, [a, b], a @ b)


def _pair(m: int, rng: np.random.Generator) -> Case:
    @T.prim_func
    def product(A: T.Tensor((m, 64), "float16"), B: T.Tensor((128, 64), "float16"), C: T.Tensor((m, 128), "float32")):
        with T.ClusterKernel(2, threads=128, cluster_dims=2) as block:
            a, b = T.alloc_shared((m // 2, 64), "float16"), T.alloc_shared((64, 64), "float16")
            sums = T.alloc_tmem((m // 2, 128), "float32")
            loaded, done = T.alloc_cluster_barrier(2), T.alloc_barrier(1)
            if T.get_thread_binding() == 0:
                T.tma_copy(A[block * (m // 2), 0], a, barrier=loaded)
                T.tma_copy(B[block * 64, 0], b, barrier=loaded)
                T.mbarrier_arrive(loaded, 0)
                if block == 0:
                    T.mbarrier_wait_parity(loaded, 0)
                    T.tcgen05_gemm(a, b, sums, transpose_B=True, clear_accum=True, mbar=done, use_2cta=True)
            T.mbarrier_wait_parity(done, 0)
            T.copy(sums, C[block * (m // 2), 0])

    a, b = _small(rng, (m, 64)), _small(rng, (128, 64))
    return Case(product, [a, b], a @ b.T)


def _scaled_operand(rng: np.random.Generator, dtype: str, run: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A matrix of 128 x 128 as it is stored, its words of scales, and its value."""
    values, scales = _small(rng, (128, 128), dtype), 2.0 ** rng.integers(-2, 3, (128, 128 // run))
    words = scales.astype(ml_dtypes.float8_e4m3fn if run == 16 else ml_dtypes.float8_e8m0fnu).view("int32")
    codes = values.view("uint8")
    stored = codes[:, ::2] | codes[:, 1::2] << 4 if dtype == _FP4 else values
    return stored, words, values.astype("float64") * scales.repeat(run, 1)


def _scaled_in_tensor_memory(dtype: str, rng: np.random.Generator) -> Case:
    Scales = T.Tensor((128,), "int32")

    @T.prim_func
    def product(
        A: T.Tensor((128, 128), dtype), B: T.Tensor((128, 128), _FP8), SA: Scales, SB: Scales, C: T.Tensor((128, 128))
    ):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((128, 128), T.float4_e2m1_unpacked if dtype == _FP4 else dtype)
            b, a_words, b_words = T.alloc_shared((128, 128), _FP8), *(T.alloc_shared(128, "uint32") for _ in range(2))
            a_scales, b_scales = (T.alloc_tmem((128, 4), "uint32") for _ in range(2))
            sums, loaded = T.alloc_tmem((128, 128), "float32"), T.alloc_barrier(128)
            T.tma_copy(A, a, barrier=loaded)
            T.tma_copy(B, b, barrier=loaded)
            T.mbarrier_arrive(loaded)
            for i in T.Parallel(128):
                a_words[i % 32 * 4 + i // 32] = SA[i]
                b_words[i % 32 * 4 + i // 32] = SB[i]
            T.mbarrier_wait_parity(loaded, 0)
            T.tcgen05_cp_warpx4(a_words, a_scales)
            T.tcgen05_cp_warpx4(b_words, b_scales)
            runs = {"k_start": 0, "sf_a_granularity_k": 32, "sf_b_granularity_k": 32}
            T.gemm_blockscaled(a, b, sums, a_scales, b_scales, transpose_B=True, clear_accum=True, **runs)
            T.copy(sums, C)

    (a, a_words, left), (b, b_words, right) = _scaled_operand(rng, dtype, 32), _scaled_operand(rng, _FP8, 32)
    return Case(product, [a, b, a_words.ravel(), b_words.ravel()], left @ right.T)


def _scaled_in_registers(dtype: str, run: int, rng: np.random.Generator) -> Case:
    Matrix, Scales = T.Tensor((128, 128), dtype), T.Tensor((128, 32 // run), "int32")

    @T.prim_func
    def product(A: Matrix, B: Matrix, SA: Scales, SB: Scales, C: T.Tensor((128, 128))):
        with T.Kernel(1, threads=128):
            a, b = (T.alloc_shared(A.shape, dtype) for _ in range(2))
            a_words, b_words = (T.alloc_shared(SA.shape, "uint32") for _ in range(2))
            sums = T.alloc_fragment((128, 128), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.copy(SA, a_words)
            T.copy(SB, b_words)
            runs = {"k_start": 0, "sf_a_granularity_k": run, "sf_b_granularity_k": run}
            T.gemm_blockscaled(a, b, sums, a_words, b_words, transpose_B=True, clear_accum=True, **runs)
            T.copy(sums, C)

    (a, a_words, left), (b, b_words, right) = (_scaled_operand(rng, dtype, run) for _ in range(2))
    return Case(product, [a, b, a_words, b_words], left @ right.T)


def _four_rows(rng: np.random.Generator) -> Case:
    @T.prim_func
    def reorder(X: T.Tensor((50, 64), "float16"), At: T.Tensor((4,), "int32"), Y: T.Tensor((4, 64), "float16")):
        with T.Kernel(1, threads=32):
            rows, loaded = T.alloc_shared((4, 64), "float16"), T.alloc_barrier(1)
            if T.get_thread_binding() == 0:
                T.mbarrier_arrive_expect_tx(loaded, T.tma_gather4_bytes(64, "float16"))
                T.tma_gather4(X, rows, 0, [At[i] for i in range(4)], barrier=loaded)
                T.mbarrier_wait_parity(loaded, 0)
                T.tma_scatter4(rows, Y, 0, [3, 2, 1, 0])
                T.tma_store_arrive()
                T.tma_store_wait(0)

    x, at = _small(rng, (50, 64)), rng.permutation(50)[:4].astype("int32")
    return Case(reorder, [x, at], x[at[::-1]])


def _launch_control(rng: np.random.Generator) -> Case:
    """There are more blocks than a card holds at once, so some are cancelled."""
    blocks = 6000

    @T.prim_func
    def increment(X: T.Tensor((blocks,), "int32"), Y: T.Tensor((blocks,), "int32")):
        with T.Kernel(blocks, threads=1) as block:
            answer, answered = T.alloc_shared(4, "uint32"), T.alloc_barrier(1)
            i = T.alloc_var("int32", block)
            for turn in T.serial(blocks):
                T.mbarrier_arrive_expect_tx(answered, 16)
                T.clc_try_cancel(answer, answered)
                X[i] += 1  # twice would show
                Y[i] = X[i]
                T.mbarrier_wait_parity(answered, turn % 2)
                if T.clc_is_canceled(answer) == 0:
                    break
                i = T.int32(T.clc_get_first_ctaid_x(answer))

    x = rng.integers(1, 1000, blocks, "int32")
    return Case(increment, [x], x + 1)


def _wide_accesses(rng: np.random.Generator) -> Case:
    @T.prim_func
    def reverse_runs(X: T.Tensor((32, 8), "int32"), Y: T.Tensor((32, 8), "int32")):
        with T.Kernel(1, threads=32):
            i = T.get_thread_binding()
            T.stg256(Y[i, 0], T.ldg256(X[31 - i, 0]))

    x = rng.integers(1, 1000, (32, 8), "int32")
    return Case(reverse_runs, [x], x[::-1])


def blackwell_cases(arch: str) -> Iterator[tuple[str, Maker]]:
    """The name and the maker of each case for an architecture; none unless it is Blackwell's."""
    if arch in ("sm_100a", "sm_103a"):
        for width in (16, 32, 64):
            yield f"tcgen05: K-major, rows of {2 * width} bytes", partial(_product, 128, 64, width, True)
            yield f"tcgen05: MN-major, rows of {2 * width} bytes", partial(_product, 128, width, 32, False)
        yield "tcgen05: MN-major, no swizzle", partial(_product, 128, 8, 32, False)
        for m, n in ((64, 24), (64, 128), (32, 128)):
            yield f"tcgen05: {m} x {n}", partial(_product, m, n, 64, True)
        yield "tcgen05: A in tensor memory", _left_in_tensor_memory
        for m in (256, 128):
            yield f"tcgen05: two blocks, M = {m}", partial(_pair, m)
        yield "block scales: MXFP8", partial(_scaled_in_tensor_memory, _FP8)
        yield "block scales: MXFP4 times MXFP8", partial(_scaled_in_tensor_memory, _FP4)
        yield "TMA gather and scatter", _four_rows
    elif arch in ("sm_120a", "sm_121a"):
        for name, dtype, run in (("MXFP8", _FP8, 32), ("MXFP4", _FP4, 32), ("NVFP4", _FP4, 16)):
            yield f"block scales: {name}", partial(_scaled_in_registers, dtype, run)
    else:
        return
    yield "cluster launch control", _launch_control
    yield "accesses of 256 bits", _wide_accesses
