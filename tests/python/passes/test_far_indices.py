"""Indices from memory, of every integer type, at the ends of their ranges. Such values often mark padding."""

import numpy as np
import pytest
import tilelang.language as T

TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
SIDE, TILE = 320, 64


def starts_of(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    wanted = [0, 8, 120, 248, 304, -8, -1, 2**16 + 8, 2**31, 2**32 + 8, 8 - 2**32, low, high, high - 7, high // 2 + 1]
    return [start for start in wanted if low <= start <= high]


def window(start, dtype):
    """Which rows of a tile from `start` lie in the tensor, and where. An index of 32 or 64 bits is read as signed."""
    if dtype in ("uint32", "uint64"):
        start = int(np.array(start, dtype).astype(dtype[1:]))
    inside = [i for i in range(TILE) if 0 <= start + i < SIDE]
    return inside, [start + i for i in inside]


@pytest.mark.parametrize("dtype", TYPES)
def test_elements(on, rng, dtype):
    starts = starts_of(dtype)
    count = len(starts)

    @T.prim_func
    def main(
        A: T.Tensor((SIDE, 8), "float32"),
        At: T.Tensor((count,), dtype),
        Gathered: T.Tensor((count, 8), "float32"),
        Scattered: T.Tensor((count, SIDE), "float32"),
        Counted: T.Tensor((SIDE, 8), "float32"),
    ):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(count, 8):
                Gathered[i, j] = A[At[i], j]
            for i in T.Parallel(count):
                Scattered[i, At[i]] = 1
            for i, j in T.Parallel(count, 8):
                T.atomic_add(Counted[At[i], j], 1)

    a = rng.standard_normal((SIDE, 8)).astype(np.float32)
    outputs = [np.zeros(shape, np.float32) for shape in ((count, 8), (count, SIDE), (SIDE, 8))]
    on.run(on.compile(main), a, np.array(starts, dtype), *outputs)
    hits = np.array([[start == row for row in range(SIDE)] for start in starts], np.float32)
    for got, expected in zip(outputs, (hits @ a, hits, hits.T @ np.ones((count, 8))), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("scope", ["shared", "fragment"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", TYPES)
def test_corners_of_copies(on, rng, dtype, axis, scope):
    shape = (TILE, SIDE) if axis else (SIDE, TILE)

    @T.prim_func
    def main(
        A: T.Tensor(shape, "float32"),
        At: T.Tensor((1,), dtype),
        Loaded: T.Tensor((TILE, TILE), "float32"),
        Stored: T.Tensor(shape, "float32"),
        Added: T.Tensor(shape, "float32"),
    ):
        with T.Kernel(1, threads=128):
            tile = getattr(T, f"alloc_{scope}")((TILE, TILE), "float32")
            corner = (0, At[0]) if axis else (At[0], 0)
            T.copy(A[corner], tile)
            T.copy(tile, Loaded)
            T.fill(tile, 1)
            T.copy(tile, Stored[corner])
            T.atomic_add(Added[corner], tile)

    kernel, a = on.compile(main), rng.standard_normal(shape).astype(np.float32)
    for start in starts_of(dtype):
        outputs = [np.zeros(each, np.float32) for each in ((TILE, TILE), shape, shape)]
        on.run(kernel, a, np.array([start], dtype), *outputs)
        inside, rows = window(start, dtype)
        loaded, stored = np.zeros((TILE, TILE)), np.zeros((SIDE, TILE))
        loaded[inside], stored[rows] = a.swapaxes(0, axis)[rows], 1
        for got, expected in zip(outputs, (loaded, stored, stored), strict=True):
            np.testing.assert_array_equal(got.swapaxes(0, axis), expected, f"from {start}")


@pytest.mark.parametrize("dtype", TYPES)
def test_rows_of_a_product(on, rng, dtype):
    """On Hopper these go through the TMA, whose coordinates have 32 bits."""

    @T.prim_func
    def main(
        A: T.Tensor((SIDE, 128), "float16"),
        At: T.Tensor((1,), dtype),
        Product: T.Tensor((TILE, TILE), "float32"),
        Stored: T.Tensor((SIDE, TILE), "float32"),
    ):
        with T.Kernel(1, threads=128):
            tile, ones = T.alloc_shared((TILE, 32), "float16"), T.alloc_shared((32, TILE), "float16")
            total, row = T.alloc_fragment((TILE, TILE), "float32"), At[0]
            T.fill(total, 1)
            T.fill(ones, 1)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[row, k * 32], tile)
                T.gemm(tile, ones, total)
            T.copy(total, Product)
            if row >= 0:
                T.copy(total, Stored[row, 0])

    kernel, a = on.compile(main), rng.integers(-3, 4, (SIDE, 128)).astype(np.float16)
    for start in starts_of(dtype):
        outputs = [np.zeros(shape, np.float32) for shape in ((TILE, TILE), (SIDE, TILE))]
        on.run(kernel, a, np.array([start], dtype), *outputs)
        inside, rows = window(start, dtype)
        product, stored = np.ones((TILE, TILE)), np.zeros((SIDE, TILE))
        product[inside] += a[rows].sum(1, keepdims=True)
        stored[rows] = product[inside] * (start >= 0)
        for got, expected in zip(outputs, (product, stored), strict=True):
            np.testing.assert_array_equal(got, expected, f"from {start}")
