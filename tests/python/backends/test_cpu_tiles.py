"""The CPU target's own lowerings: the GEMM micro-kernel, reductions, scans and SIMD loops."""

import re

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_allclose, assert_array_equal


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def on_cpu(func, arch=None):
    return tilelang.compile(func, target={"kind": "cpu", "arch": arch} if arch else "cpu")


@pytest.mark.parametrize(
    ("size", "dtype", "accumulator", "turn_a", "turn_b", "arch"),
    [
        ((37, 112, 300), "float32", "float32", False, False, None),
        ((20, 83, 275), "float32", "float32", True, True, None),
        ((5, 3, 9), "float16", "float16", True, False, None),
        ((32, 64, 48), "bfloat16", "float32", False, True, "generic"),
        ((19, 40, 64), "int8", "int32", False, True, None),
        ((14, 44, 21), "float64", "float64", False, True, None),
    ],
)
def test_gemm(rng, size, dtype, accumulator, turn_a, turn_b, arch):
    m, n, k = size
    a_shape, b_shape = (k, m) if turn_a else (m, k), (n, k) if turn_b else (k, n)

    @T.prim_func
    def main(A: T.Tensor((2, *a_shape), dtype), B: T.Tensor(b_shape, dtype), C: T.Tensor((m, n), accumulator)):
        with T.Kernel(1):
            a, b = T.alloc_shared((2, *a_shape), dtype), T.alloc_shared((b_shape[0] + 3, b_shape[1] + 5), dtype)
            c = T.alloc_fragment((m, n), accumulator)
            T.copy(A, a)
            T.copy(B, b[3:, 5:])
            T.copy(C, c)
            for step in T.serial(2):
                T.gemm(a[step, :, :], b[3:, 5:], c, transpose_A=turn_a, transpose_B=turn_b, clear_accum=step == 0)
            T.copy(c, C)

    a, b, c = rng.integers(-4, 5, (2, *a_shape)), rng.integers(-4, 5, b_shape), np.ones((m, n), accumulator)
    on_cpu(main, arch)(a.astype(numpy_type(dtype)), b.astype(numpy_type(dtype)), c)
    assert_array_equal(c, (a.sum(0).T if turn_a else a.sum(0)) @ (b.T if turn_b else b))


@pytest.mark.parametrize(("dtype", "length"), [("float32", 211), ("float16", 64), ("int16", 7)])
def test_reductions_and_scans(rng, dtype, length):
    @T.prim_func
    def main(
        X: T.Tensor((5, length), dtype),
        Rows: T.Tensor((4, 5), dtype),
        Columns: T.Tensor((length,), dtype),
        Scans: T.Tensor((4, 5, length), dtype),
    ):
        with T.Kernel(1):
            x, scanned = T.alloc_fragment((5, length), dtype), T.alloc_shared((5, length), dtype)
            row, column = T.alloc_fragment((5,), dtype), T.alloc_fragment((length,), dtype)
            T.copy(X, x)
            T.reduce_sum(x, row)
            T.copy(row, Rows[0, :])
            T.reduce_max(x, row, clear=False)
            T.copy(row, Rows[1, :])
            T.reduce_min(x, row)
            T.copy(row, Rows[2, :])
            T.reduce_absmax(x, row)
            T.copy(row, Rows[3, :])
            T.reduce_abssum(x, column, dim=0)
            T.copy(column, Columns)
            T.cumsum(x, scanned, dim=1)
            T.copy(scanned, Scans[0, :, :])
            T.cumsum(x, scanned, dim=0, reverse=True)
            T.copy(scanned, Scans[1, :, :])
            T.cummax(x, scanned, dim=1)
            T.copy(scanned, Scans[2, :, :])
            T.cummax(x, dim=1, reverse=True)
            T.copy(x, Scans[3, :, :])

    x = rng.integers(-60, 60, (5, length)).astype(dtype)
    rows, columns, scans = np.zeros((4, 5), dtype), np.zeros(length, dtype), np.zeros((4, 5, length), dtype)
    on_cpu(main)(x, rows, columns, scans)
    assert_array_equal(rows, [x.sum(1), np.maximum(x.sum(1), x.max(1)), x.min(1), abs(x).max(1)])
    assert_array_equal(columns, abs(x).sum(0))
    running_max = np.maximum.accumulate
    assert_array_equal(
        scans, [x.cumsum(1), x[::-1].cumsum(0)[::-1], running_max(x, 1), running_max(x[:, ::-1], 1)[:, ::-1]]
    )


def test_max_skips_nan_unless_asked(rng):
    @T.prim_func
    def main(X: T.Tensor((3, 100), "float16"), Y: T.Tensor((2, 3), "float16")):
        with T.Kernel(1):
            x, peak = T.alloc_fragment((3, 100), "float16"), T.alloc_fragment((3,), "float16")
            T.copy(X, x)
            T.reduce_max(x, peak)
            T.copy(peak, Y[0, :])
            T.reduce_max(x, peak, nan_propagate=True)
            T.copy(peak, Y[1, :])

    x, y = rng.standard_normal((3, 100)).astype("float16"), np.zeros((2, 3), "float16")
    x[0, 0] = x[1] = np.nan
    on_cpu(main)(x, y)
    assert_array_equal(y, [np.where(np.isnan(x), -np.inf, x).max(1), x.max(1)])


def test_reducers_take_every_update(rng):
    @T.prim_func
    def main(X: T.Tensor((4, 150), "int32"), Rows: T.Tensor((4,), "int32"), Bins: T.Tensor((3,), "int32")):
        with T.Kernel(1):
            rows, bins = T.alloc_reducer((4,), "int32", op="max"), T.alloc_reducer((3,), "int32")
            row_results, bin_results = T.alloc_fragment((4,), "int32"), T.alloc_fragment((3,), "int32")
            T.reducer_init(rows)
            T.reducer_init(bins, 10)
            for i, j in T.Parallel(4, 150):
                if X[i, j] % 2 == 0:
                    T.reducer_update(rows[i], X[i, j])
            for i, j in T.Parallel(4, 150):
                T.reducer_update(bins[j // 50], X[i, j])
            T.finalize_reducer(rows, row_results)
            T.finalize_reducer(bins, bin_results)
            T.copy(row_results, Rows)
            T.copy(bin_results, Bins)

    x, rows, bins = rng.integers(-9999, 0, (4, 150), "int32"), np.zeros(4, "int32"), np.zeros(3, "int32")
    on_cpu(main)(x, rows, bins)
    assert_array_equal(rows, x.max(1, where=x % 2 == 0, initial=-9999))
    assert_array_equal(bins, x.reshape(4, 3, 50).sum((0, 2)) + 10)


def test_vectorised_functions_over_their_whole_range():
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((5, n), "float32"), Half: T.Tensor((n,), "float16")):
        with T.Kernel(T.ceildiv(n, 1024)) as b:
            for i in T.Parallel(1024):
                x = X[b * 1024 + i]
                Y[0, b * 1024 + i] = T.exp(x)
                Y[1, b * 1024 + i] = T.exp2(x)
                Y[2, b * 1024 + i] = T.log(x)
                Y[3, b * 1024 + i] = T.log2(x)
                Y[4, b * 1024 + i] = T.tanh(x)
                Half[b * 1024 + i] = x

    x = np.arange(0, 2**32, 9973).astype("uint32").view("float32")
    y, half = np.zeros((5, len(x)), "float32"), np.zeros(len(x), "float16")
    on_cpu(main)(x, y, half)
    with np.errstate(all="ignore"):
        for got, function in zip(y, [np.exp, np.exp2, np.log, np.log2, np.tanh], strict=True):
            assert_allclose(got, function(x.astype(float)).astype("float32"), rtol=2.5 * 2.0**-23, atol=2.0**-149)
        assert_array_equal(half, x.astype("float16"))


def test_offsets_pass_two_to_the_31():
    rows = 2**15 + 2

    @T.prim_func
    def main(X: T.Tensor((rows, 2**16), "int8")):
        with T.Kernel(2) as b:
            for i in T.Parallel(64):
                X[rows - 1 - b, i] = i + b

    x = np.zeros((rows, 2**16), "int8")  # the pages that nothing touches take no memory
    on_cpu(main)(x)
    assert_array_equal(x[-2:, :64], [np.arange(1, 65), np.arange(64)])


def test_programs_may_leave_out_threads_and_kernels():
    @T.prim_func
    def counts(Count: T.Tensor((2,), "int32")):
        with T.Kernel(3):
            T.atomic_add(Count[0], 1)
        with T.Kernel(3, threads=32):
            T.atomic_add(Count[1], 1)

    @T.prim_func
    def doubles(Count: T.Tensor((2,), "int32")):
        for i in T.Parallel(2):
            Count[i] *= 2

    count = np.zeros(2, "int32")
    on_cpu(counts)(count)
    on_cpu(doubles)(count)
    assert_array_equal(count, [6, 192])


def test_dividing_by_a_tiles_padding_is_harmless(rng):
    @T.prim_func
    def main(X: T.Tensor((20,), "int32"), Y: T.Tensor((20,), "int32")):
        with T.Kernel(1, threads=32):
            tile = T.alloc_fragment((32,), "int32")
            T.copy(X[0], tile)
            for i in T.Parallel(32):
                tile[i] = 1000 // tile[i] + T.truncmod(1000, tile[i])
            T.copy(tile, Y[0])

    x, y = rng.integers(1, 99, (2, 20), "int32")
    on_cpu(main)(x, y)
    assert_array_equal(y, 1000 // x + 1000 % x)


def exponentials(rows, width, tile=(1, 1000), dtype="float32", gathered=False, step=1):
    """Each block takes one tile through memory of its own, which leaves three separate loops."""

    @T.prim_func
    def main(
        X: T.StridedTensor((rows, width), (width * step, step), dtype),
        Order: T.Tensor((rows,), "int32"),
        Y: T.Tensor((rows, width), dtype),
    ):
        with T.Kernel(T.ceildiv(width, tile[1]), T.ceildiv(rows, tile[0])) as (column, row):
            x = T.alloc_fragment(tile, "float32")
            first = Order[row] if gathered else row * tile[0]
            T.copy(X[first, column * tile[1]], x)
            for i, j in T.Parallel(*tile):
                x[i, j] = T.exp(x[i, j] + T.float32(j) / 1000)
            T.copy(x, Y[row * tile[0], column * tile[1]])

    return main


@pytest.mark.parametrize(
    ("settings", "prefetched"),
    [
        ({}, "X Y"),
        ({"tile": (4, 512)}, "X Y"),
        ({"tile": (2, 777), "dtype": "float16"}, "X Y"),
        ({"rows": T.dynamic("rows", "int64"), "tile": (3, 300)}, "X Y"),
        ({"gathered": True}, "Y"),
        ({"step": 2}, "Y"),
        ({"tile": (4, 64)}, ""),
        ({"tile": (64, 1000)}, ""),
    ],
)
def test_rows_are_prefetched_under_long_arithmetic(places, rng, settings, prefetched):
    func = exponentials(**{"rows": 37, "width": 2500, **settings})
    step, tile = settings.get("step", 1), settings.get("tile", (1, 1000))
    x = rng.standard_normal((37, 2500 * step)).astype(settings.get("dtype", "float32"))[:, ::step]
    order = rng.permutation(37).astype("int32") if "gathered" in settings else np.arange(37, dtype="int32")
    expected = np.exp(x[order] + np.arange(2500) % tile[1] / 1000)
    for disabled in (False, True):
        kernel = places["cpu"].compile(
            func, pass_configs={"tw.disable_prefetch": disabled, "tw.verify_each_pass": True}
        )
        y = np.zeros(x.shape, x.dtype)
        places["cpu"].run(kernel, x, order, y)
        assert_allclose(y, expected, rtol=8 * np.finfo(x.dtype).eps)
        names = re.findall(r"__builtin_prefetch\(\W*(\w+)", kernel.get_kernel_source())
        assert names == ([] if disabled else prefetched.split())


@pytest.mark.parametrize("between", ["nothing", "store", "use"])
def test_a_left_operand_is_read_in_place_unless_the_copy_matters(rng, between):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(A: T.Tensor((rows, 40), "float32"), B: T.Tensor((48, 16), "float32"), C: T.Tensor((rows, 16), "float32")):
        with T.Kernel(T.ceildiv(rows, 8)) as block:
            a, b = T.alloc_shared((8, 16), "float32"), T.alloc_shared((16, 16), "float32")
            c = T.alloc_fragment((8, 16), "float32")
            T.clear(c)
            for step in T.Pipelined(3):
                T.copy(A[block * 8, step * 16], a)
                T.copy(B[step * 16, 0], b)
                if between == "store":
                    T.copy(c, A[block * 8, step * 16])
                if between == "use":
                    for i, j in T.Parallel(8, 16):
                        a[i, j] *= 2
                T.gemm(a, b, c)
            T.copy(c, C[block * 8, 0])

    kernel = on_cpu(main)
    a, b = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((21, 40), (48, 16)))
    expected, c = a @ b[:40] * (2 if between == "use" else 1), np.zeros((21, 16), np.float32)
    kernel(a, b, c)
    assert_array_equal(c, expected)
    assert ("A are read in place" in str(kernel.explain())) == (between == "nothing")
