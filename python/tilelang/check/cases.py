"""Small kernels that between them use each part of a back end, with their references in NumPy.

The tiles fit every target. The sizes are no multiples of them, so that the edges are tried too.
"""

# mypy: ignore-errors

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

import tilelang.language as T
from tilelang.check.blackwell_cases import blackwell_cases
from tilelang.check.case import Case, Maker
from tilelang.utils.frameworks import numpy_dtype


def _elementwise(rng: np.random.Generator) -> Case:
    n = T.dynamic("n")

    @T.prim_func
    def axpy(X: T.Tensor((n,), "float16"), a: T.float32, b: T.int32, Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 1024), threads=128) as block:
            for i in T.Parallel(1024):
                Y[block * 1024 + i] = X[block * 1024 + i] * a + b

    x = rng.integers(-99, 100, 3001).astype("float16")
    return Case(axpy, [x, 0.5, -7], x * 0.5 - 7.0)


def _math(rng: np.random.Generator) -> Case:
    @T.prim_func
    def functions(X: T.Tensor((256,), "float32"), Y: T.Tensor((6, 256), "float32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(256):
                Y[0, i] = T.exp(X[i])
                Y[1, i] = T.log(X[i])
                Y[2, i] = T.tanh(X[i])
                Y[3, i] = T.sin(X[i])
                Y[4, i] = T.rsqrt(X[i])
                Y[5, i] = T.pow(X[i], X[i])

    x = rng.uniform(0.1, 2, 256).astype("float32")
    return Case(functions, [x], np.stack([np.exp(x), np.log(x), np.tanh(x), np.sin(x), x**-0.5, x**x]), 1e-5)


def _gemm(dtype: str, *, transpose_b: bool) -> Maker:
    """Small integers, whose products every type holds exactly."""

    def make(rng: np.random.Generator) -> Case:
        m, n, k, total = 100, 80, 208, "int32" if dtype == "int8" else "float32"
        step = 64 // numpy_dtype(dtype).itemsize
        b_shape, b_tile = ((n, k), (64, step)) if transpose_b else ((k, n), (step, 64))

        @T.prim_func
        def gemm(A: T.Tensor((m, k), dtype), B: T.Tensor(b_shape, dtype), C: T.Tensor((m, n), total)):
            with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), threads=128) as (x, y):
                a, b = T.alloc_shared((64, step), dtype), T.alloc_shared(b_tile, dtype)
                c = T.alloc_fragment((64, 64), total)
                T.clear(c)
                for i in T.Pipelined(T.ceildiv(k, step), num_stages=2):
                    T.copy(A[y * 64, i * step], a)
                    T.copy(B[x * 64, i * step] if transpose_b else B[i * step, x * 64], b)
                    T.gemm(a, b, c, transpose_B=transpose_b)
                T.copy(c, C[y * 64, x * 64])

        a, b = rng.integers(-4, 5, (m, k)), rng.integers(-4, 5, b_shape)
        inputs = [operand.astype("float32").astype(numpy_dtype(dtype)) for operand in (a, b)]
        return Case(gemm, inputs, a @ (b.T if transpose_b else b))

    return make


def _softmax_of(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _attention(rng: np.random.Generator) -> Case:
    heads, length, width, rows, step = 2, 100, 64, 64, 32
    Heads = T.Tensor((heads, length, width), "float16")

    @T.prim_func
    def attention(Q: Heads, K: Heads, V: Heads, Out: Heads):
        with T.Kernel(T.ceildiv(length, rows), heads, threads=128) as (block, head):
            q = T.alloc_shared((rows, width), "float16")
            k, v = T.alloc_shared((step, width), "float16"), T.alloc_shared((step, width), "float16")
            scores, weights = T.alloc_fragment((rows, step), "float32"), T.alloc_fragment((rows, step), "float16")
            out = T.alloc_fragment((rows, width), "float32")
            peak, before = T.alloc_fragment((rows,), "float32"), T.alloc_fragment((rows,), "float32")
            total, added = T.alloc_fragment((rows,), "float32"), T.alloc_fragment((rows,), "float32")
            T.copy(Q[head, block * rows : (block + 1) * rows, :], q)
            T.clear(out)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for part in T.Pipelined((block + 1) * rows // step, num_stages=2):
                T.copy(K[head, part * step : (part + 1) * step, :], k)
                T.copy(V[head, part * step : (part + 1) * step, :], v)
                for i, j in T.Parallel(rows, step):
                    scores[i, j] = T.if_then_else(part * step + j <= block * rows + i, 0, -T.infinity("float32"))
                T.gemm(q, k, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(peak, before)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i, j in T.Parallel(rows, step):
                    scores[i, j] = T.exp((scores[i, j] - peak[i]) / 8)
                T.reduce_sum(scores, added, dim=1)
                for i in T.Parallel(rows):
                    before[i] = T.exp((before[i] - peak[i]) / 8)
                    total[i] = total[i] * before[i] + added[i]
                for i, j in T.Parallel(rows, width):
                    out[i, j] *= before[i]
                T.copy(scores, weights)
                T.gemm(weights, v, out, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(rows, width):
                out[i, j] /= total[i]
            T.copy(out, Out[head, block * rows : (block + 1) * rows, :])

    inputs = list(rng.standard_normal((3, heads, length, width)).astype("float16"))
    q, k, v = np.float64(inputs)
    scores = np.where(np.tri(length, dtype=bool), q @ k.swapaxes(1, 2) / 8, -np.inf)
    return Case(attention, inputs, _softmax_of(scores) @ v, 3e-3)


def _softmax(rng: np.random.Generator) -> Case:
    @T.prim_func
    def softmax(X: T.Tensor((9, 1024), "float32"), Y: T.Tensor((9, 1024), "float32")):
        with T.Kernel(5, threads=256) as block:
            x, row = T.alloc_fragment((2, 1024), "float32"), T.alloc_fragment((2,), "float32")
            T.copy(X[block * 2, 0], x)
            T.reduce_max(x, row, dim=1)
            for i, j in T.Parallel(2, 1024):
                x[i, j] = T.exp(x[i, j] - row[i])
            T.reduce_sum(x, row, dim=1)
            for i, j in T.Parallel(2, 1024):
                Y[block * 2 + i, j] = x[i, j] / row[i]

    x = rng.standard_normal((9, 1024)).astype("float32")
    return Case(softmax, [x], _softmax_of(np.float64(x)), 1e-5)


def _columns(rng: np.random.Generator) -> Case:
    @T.prim_func
    def columns(X: T.Tensor((48, 96), "int32"), Y: T.Tensor((96,), "int32")):
        with T.Kernel(1, threads=128):
            x, sums = T.alloc_fragment((48, 96), "int32"), T.alloc_fragment((96,), "int32")
            running = T.alloc_shared((96,), "int32")
            T.copy(X, x)
            T.reduce_sum(x, sums, dim=0)
            T.copy(sums, running)
            T.cumsum(running)
            T.copy(running, Y)

    x = rng.integers(-999, 1000, (48, 96), "int32")
    return Case(columns, [x], x.sum(0).cumsum())


def _atomics(dtype: str) -> Maker:
    """Two kernels, with scratch memory between them."""

    def make(rng: np.random.Generator) -> Case:
        @T.prim_func
        def histogram(Bins: T.Tensor((4000,), "int32"), X: T.Tensor((4000,), dtype), Y: T.Tensor((37,), dtype)):
            sums = T.alloc_global((37,), dtype)
            with T.Kernel(1, threads=64):
                T.clear(sums)
            with T.Kernel(16, threads=128) as block:
                for i in T.Parallel(250):
                    T.atomic_add(sums[Bins[block * 250 + i]], X[block * 250 + i])
            with T.Kernel(1, threads=64):
                T.copy(sums, Y)

        bins, x = rng.integers(0, 37, 4000, "int32"), rng.integers(-9, 10, 4000).astype(dtype)
        return Case(histogram, [bins, x], np.bincount(bins, x, 37))

    return make


# ---- Forms that some versions of NVRTC compile wrongly, unless the compiler rewrites them ----


def _neighbours(rng: np.random.Generator) -> Case:
    @T.prim_func
    def insertion_sort(X: T.Tensor((64,), "int32"), count: T.int32, Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=1):
            T.copy(X, Y)
            for i in T.serial(count):
                for j in T.serial(i + 1):
                    if Y[i - j + 1] < Y[i - j]:
                        Y[i - j + 1], Y[i - j] = Y[i - j], Y[i - j + 1]

    x = rng.permutation(64).astype("int32")
    return Case(insertion_sort, [x, 63], np.sort(x))


def _halved_negation(rng: np.random.Generator) -> Case:
    @T.prim_func
    def count_steps(X: T.Tensor((5,), "int32"), Y: T.Tensor((5,), "int32")):
        with T.Kernel(5, threads=32) as block:
            total = T.alloc_var("int32")
            for k in T.serial(block, 5, 2):
                T.sync_threads()
                total += X[k] + 1
            Y[block] = total

    x = rng.integers(0, 100, 5, "int32")
    return Case(count_steps, [x], np.array([(x[first::2] + 1).sum() for first in range(5)]))


def _clamp_at_limit(dtype: str, rng: np.random.Generator) -> Case:
    @T.prim_func
    def mark_full(X: T.Tensor((128,), dtype), limit: T.dtype(dtype), Y: T.Tensor((2, 128), "int32")):
        with T.Kernel(1, threads=128):
            i = T.get_thread_binding()
            held = T.max(T.min(X[i], limit), T.cast(0, dtype))
            Y[0, i] = held
            Y[1, i] = held == limit

    x = (rng.permutation(128) - 30).astype(dtype)
    return Case(mark_full, [x, 40], np.stack([x.clip(0, 40), x >= 40]))


def _narrow_negation(rng: np.random.Generator) -> Case:
    @T.prim_func
    def negate(X: T.Tensor((128,), "int16"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            i = T.get_thread_binding()
            negated = -X[i]
            Y[i] = negated

    x = (rng.permutation(128) * 512 - 32768).astype("int16")
    return Case(negate, [x], (-x).astype("int32"))


def _read_through_alias(rng: np.random.Generator) -> Case:
    @T.prim_func
    def overwrite(A: T.Tensor((128,), "int32"), Same: T.Tensor((128,), "int32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            i = T.get_thread_binding()
            A[i] = i
            T.sync_threads()
            Y[i] = Same[127 - i]

    x = rng.integers(-99, 0, 128, "int32")
    return Case(overwrite, [x, x], np.arange(128, dtype="int32")[::-1])


def _padded_float8(rng: np.random.Generator) -> Case:
    """The zeros that pad K to 64 are misread only among other work, which is what the three loops are for."""

    @T.prim_func
    def padded_product(
        A: T.Tensor((128, 48), "float8_e4m3fn"),
        B: T.Tensor((32, 48), "float8_e4m3fn"),
        X: T.Tensor((640, 240), "bfloat16"),
        n: T.int32,
        Copies: T.Tensor((160, 48), "float8_e4m3fn"),
        C: T.Tensor((128, 32), "float16"),
    ):
        with T.Kernel(3, threads=256) as block:
            first, last = (T.alloc_fragment((128, 128), "float32") for _ in range(2))
            left, right = (T.alloc_shared((128, 16), "bfloat16") for _ in range(2))
            T.clear(first)
            for k in T.Pipelined(T.min(block, n), num_stages=1):
                T.copy(X[0, k * 16], left)
                T.copy(X[0, k * 16], right)
                T.gemm(left, right, first, transpose_B=True)
            c, halves = T.alloc_fragment((128, 32), "float32"), T.alloc_shared((128, 16), "float16")
            T.clear(c)
            for k in T.Pipelined(n, num_stages=4):
                T.copy(X[0, k * 16], halves)
            a, b = T.alloc_shared((128, 48), "float8_e4m3fn"), T.alloc_shared((32, 48), "float8_e4m3fn")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True)
            rows, columns = (T.alloc_fragment((128, 48), "bfloat16") for _ in range(2))
            T.clear(last)
            for k in T.Pipelined(n):
                T.copy(X[k * 128, 0], rows)
                T.copy(X[0, k * 48], columns)
                T.gemm(rows, columns, last, transpose_B=True)
            if block == 0:
                T.copy(c, C)
                T.copy(a, Copies[0, 0])
                T.copy(b, Copies[128, 0])

    a, b = (rng.integers(-1, 2, (rows, 48)).astype(numpy_dtype("float8_e4m3fn")) for rows in (128, 32))
    inputs = [a, b, np.zeros((640, 240), numpy_dtype("bfloat16")), 5, np.concatenate([a, b])]
    return Case(padded_product, inputs, (a.astype("float32") @ b.astype("float32").T).astype("float16"))


def _running_products(rng: np.random.Generator) -> Case:
    @T.prim_func
    def running(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 16), "float16"), Y: T.Tensor((192, 16), "float16")):
        with T.Kernel(1, threads=128):
            left, right = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 16), "float16")
            total, narrow = T.alloc_fragment((64, 16), "float32"), T.alloc_shared((64, 16), "float16")
            T.copy(A, left)
            T.copy(B, right)
            for step in T.unroll(3):
                T.gemm(left, right, total, clear_accum=step == 0)
                T.copy(total, narrow)
                T.copy(narrow, Y[step * 64, 0], disable_tma=True)

    a, b = (rng.integers(-2, 3, (64, columns)).astype("float16") for columns in (64, 16))
    return Case(running, [a, b], np.concatenate([a @ b * count for count in (1, 2, 3)]))


def cases(arch: str) -> Iterator[tuple[str, Maker]]:
    """The name and the maker of each case that suits an architecture."""
    has_ocp_float8 = arch.startswith("sm_") and int(arch[3:].rstrip("af")) >= 89
    float8 = ["float8_e4m3fnuz", "float8_e5m2fnuz"] * (arch == "gfx942") + ["float8_e4m3fn"] * has_ocp_float8
    yield "elementwise, dynamic length", _elementwise
    yield "math functions", _math
    for dtype in ("float16", "bfloat16", "float32"):
        yield f"GEMM {dtype}", _gemm(dtype, transpose_b=False)
    for dtype in ("float16", "int8", *float8):
        yield f"GEMM {dtype}, B transposed", _gemm(dtype, transpose_b=True)
    yield "causal attention", _attention
    yield "softmax", _softmax
    yield "column sums and scan", _columns
    for dtype in ("int32", "float32"):
        yield f"atomic add {dtype}", _atomics(dtype)
    yield from blackwell_cases(arch)
    yield "canary: loop over neighbours", _neighbours
    yield "canary: halved negation", _halved_negation
    yield "canary: int16 negation", _narrow_negation
    yield "canary: read through an alias", _read_through_alias
    if arch.startswith("sm_90"):
        yield "canary: padded float8 GEMM", _padded_float8
        yield "canary: running products", _running_products
    for dtype in ("int32", "int16"):
        yield f"canary: {dtype} clamp at its limit", functools.partial(_clamp_at_limit, dtype)
