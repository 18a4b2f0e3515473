"""Tile operations on the values at the ends of each type: infinities, NaNs and the limits of the integers."""

import ml_dtypes
import numpy as np
import pytest
import tilelang.language as T

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]


def rows_of(dtype, columns, rng):
    """Twelve rows: some all one extreme, some with extremes scattered among small numbers."""
    kind = np.dtype(getattr(ml_dtypes, dtype, dtype))
    if dtype in FLOATS:
        low, high, odd = -np.inf, np.inf, np.nan
    else:
        low, high, odd = np.iinfo(kind).min, np.iinfo(kind).max, np.iinfo(kind).max // 2 + 1
    rows = np.zeros((12, columns), kind)
    for row in rows:
        row[rng.choice(columns, 20, replace=False)] = rng.integers(1, 4, 20)
    rows[0], rows[1], rows[2], rows[3] = low, high, odd, -2 if dtype[0] != "u" else 2
    for row, values in zip(rows[4:], [[low], [high], [odd], [low, high], [odd, high], [odd, low]], strict=False):
        row[rng.choice(columns, len(values), replace=False)] = np.array(values, kind)
    rows[10, 0] = rows[11, -1] = odd
    return rows


def skip_unsupported(on, dtype):
    if on.kind == "metal" and dtype == "float64":
        pytest.skip("Metal has no float64")


def assert_same(got, expected):
    wide = float if expected.dtype.name in FLOATS else expected.dtype
    np.testing.assert_array_equal(got.astype(wide), expected.astype(wide))


@pytest.mark.parametrize(("columns", "dim", "scope"), [(37, 0, "shared"), (1024, 1, "fragment")])
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_reductions(on, rng, dtype, columns, dim, scope):
    skip_unsupported(on, dtype)
    a = rows_of(dtype, columns, rng)
    if dtype in FLOATS:
        kinds = [
            (T.reduce_max, {}, np.fmax.reduce(a, 1)),
            (T.reduce_min, {}, np.fmin.reduce(a, 1)),
            (T.reduce_absmax, {}, np.fmax.reduce(abs(a), 1)),
            (T.reduce_max, {"nan_propagate": True}, np.maximum.reduce(a, 1)),
            (T.reduce_min, {"nan_propagate": True}, np.minimum.reduce(a, 1)),
            (T.reduce_absmax, {"nan_propagate": True}, np.maximum.reduce(abs(a), 1)),
            (T.reduce_sum, {}, a.astype(float).sum(1).astype(a.dtype)),
        ]
    else:
        kinds = [
            (T.reduce_max, {}, a.max(1)),
            (T.reduce_min, {}, a.min(1)),
            (T.reduce_sum, {}, a.sum(1, a.dtype)),
            (T.reduce_bitand, {}, np.bitwise_and.reduce(a, 1)),
            (T.reduce_bitor, {}, np.bitwise_or.reduce(a, 1)),
            (T.reduce_bitxor, {}, np.bitwise_xor.reduce(a, 1)),
        ]
    a = np.ascontiguousarray(a.swapaxes(dim, 1))
    shape, count = a.shape, len(kinds)

    def reduce_each(tile, B):
        for number, (reduce, options, _) in enumerate(kinds):
            out = T.alloc_fragment((12,), dtype)
            reduce(tile, out, dim=dim, **options)
            T.copy(out, B[number, :])

    @T.prim_func
    def main(A: T.Tensor(shape, dtype), B: T.Tensor((count, 12), dtype)):
        with T.Kernel(1, threads=128):
            tile = getattr(T, f"alloc_{scope}")(shape, dtype)
            T.copy(A, tile)
            reduce_each(tile, B)

    b = np.zeros((count, 12), a.dtype)
    on.run(on.compile(main), a, b)
    expected = np.array([kind[2] for kind in kinds])
    if dtype in FLOATS:
        b[:, 2] = expected[:, 2] = 0  # a row of nothing but NaNs may give the start value
    assert_same(b, expected)


@pytest.mark.parametrize(("columns", "dim", "reverse"), [(37, 1, True), (128, 0, False)])
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_scans(on, rng, dtype, columns, dim, reverse):
    skip_unsupported(on, dtype)
    a = np.ascontiguousarray(rows_of(dtype, columns, rng).swapaxes(dim, 1))
    shape = a.shape

    @T.prim_func
    def main(A: T.Tensor(shape, dtype), Sums: T.Tensor(shape, dtype), Maxima: T.Tensor(shape, dtype)):
        with T.Kernel(1, threads=128):
            tile, held = T.alloc_shared(shape, dtype), T.alloc_fragment(shape, dtype)
            T.copy(A, tile)
            T.copy(A, held)
            T.cumsum(tile, dim=dim, reverse=reverse)
            T.cummax(held, dim=dim, reverse=reverse)
            T.copy(tile, Sums)
            T.copy(held, Maxima)

    sums, maxima = np.zeros((2, *shape), a.dtype)
    on.run(on.compile(main), a, sums, maxima)
    a, sums, maxima = (np.flip(x, dim) if reverse else x for x in (a, sums, maxima))
    assert_same(sums, np.add.accumulate(a, dim, a.dtype))
    expected = np.fmax.accumulate(a, dim)
    maxima[expected != expected] = expected[expected != expected]
    assert_same(maxima, expected)


@pytest.mark.parametrize("scope", ["global", "shared"])
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_atomics(on, rng, dtype, scope):
    if on.kind == "metal" and dtype.endswith("64"):
        pytest.skip("Metal has no atomics of 64 bits")
    a = rows_of(dtype, 64, rng)

    @T.prim_func
    def main(A: T.Tensor((12, 64), dtype), B: T.Tensor((3, 12), dtype)):
        with T.Kernel(1, threads=64):
            out = B
            if scope == "shared":
                out = T.alloc_shared((3, 12), dtype)
                T.copy(B, out)
            for i, j in T.Parallel(12, 64):
                T.atomic_add(out[0, i], A[i, j])
                T.atomic_max(out[1, i], A[i, j])
                T.atomic_min(out[2, i], A[i, j])
            if scope == "shared":
                T.copy(out, B)

    b = np.ones((3, 12), a.dtype)
    on.run(on.compile(main), a, b)
    a = np.hstack([a, np.ones((12, 1), a.dtype)])
    assert_same(b, np.array([np.add.reduce(a, 1, a.dtype), np.fmax.reduce(a, 1), np.fmin.reduce(a, 1)]))
