"""Shared buffers whose size is known only when the kernel is launched."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.errors import ArgumentError, CompileError

pytestmark = pytest.mark.fits
equal = np.testing.assert_array_equal


def reverse():
    n = T.dynamic("n")

    @T.prim_func
    def reverse(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=64):
            held = T.alloc_shared((n,), "float32")
            T.copy(X, held)
            for i in T.Parallel(n):
                Y[i] = held[n - 1 - i]

    return reverse


def test_each_launch_takes_what_it_needs(on):
    kernel = on.compile(reverse(), out_idx=1)
    # NVIDIA's GPUs need to be asked for more than 48 KiB.
    for count in (5, 300, 0, 20000 if on.kind in ("cuda", "cpu") else 8000, 8):
        x = np.arange(count, dtype="float32")
        equal(on.run(kernel, x), x[::-1])


def test_a_call_that_needs_too_much_is_refused(on_gpu):
    kernel = on_gpu.compile(reverse(), out_idx=1)
    with pytest.raises(ArgumentError, match=r"more shared memory than the \d+ bytes .* held \(n\) of float32.*\.py:"):
        on_gpu.run(kernel, np.zeros(60000, "float32"))


def test_several_beside_static_ones(on, rng):
    rows, columns = T.dynamic("rows"), T.dynamic("columns")

    @T.prim_func
    def main(X: T.Tensor((2, rows, columns), "int32"), extra: T.int32, Y: T.Tensor((2, columns, rows), "int32")):
        with T.Kernel(2, threads=64) as block:
            tile, first = T.alloc_shared((rows, columns), "int32"), T.alloc_shared((3,), "int32")
            length = columns + extra
            marks = T.alloc_shared((length,), "int8")
            T.copy(X[block, :, :], tile)
            T.fill(marks, 2)
            for i in T.Parallel(3):
                first[i] = i + 1
            for j, i in T.Parallel(columns, rows):
                Y[block, j, i] = tile[i, j] * marks[j + extra] + first[i % 3]

    kernel = on.compile(main, out_idx=2)
    for shape, extra in (((2, 3, 5), 0), ((2, 33, 32), 131)):
        x = rng.integers(-99, 99, shape).astype("int32")
        equal(on.run(kernel, x, extra), x.transpose(0, 2, 1) * 2 + np.arange(shape[1]) % 3 + 1)


def test_a_histogram_with_a_count_of_bins_for_each_call(on, rng):
    bins = T.dynamic("bins")

    @T.prim_func
    def main(X: T.Tensor((500,), "int32"), counts: T.Tensor((bins,), "int32")):
        with T.Kernel(1, threads=64):
            local = T.alloc_shared((bins,), "int32")
            T.clear(local)
            for i in T.Parallel(500):
                T.atomic_add(local[X[i]], 1)
            T.copy(local, counts)

    kernel = on.compile(main)
    for count in (3, 200):
        x, counts = rng.integers(0, count, 500).astype("int32"), np.zeros(count, "int32")
        on.run(kernel, x, counts)
        equal(counts, np.bincount(x, minlength=count))


def test_static_tiles_go_in_and_out_of_it(on, rng):
    tiles = T.dynamic("tiles")

    @T.prim_func
    def main(X: T.Tensor((tiles, 8, 64), "float16"), Y: T.Tensor((tiles, 8, 64), "float16")):
        with T.Kernel(1, threads=128):
            held = T.alloc_shared((tiles * 8, 64), "float16")
            for t in T.Pipelined(tiles, num_stages=2):
                T.copy(X[t, :, :], held[t * 8 : t * 8 + 8, :])
            for t in T.serial(tiles):
                T.copy(held[t * 8 : t * 8 + 8, :], Y[tiles - 1 - t, :, :])

    x = rng.integers(-9, 9, (5, 8, 64)).astype("float16")
    equal(on.run(on.compile(main, out_idx=1), x), x[::-1])


@pytest.mark.parametrize("stages", [2, None])
def test_beside_a_pipelined_product(on, rng, stages):
    n = T.dynamic("n")
    options = {"num_stages": stages} if stages else {}

    @T.prim_func
    def main(
        A: T.Tensor((64, 128), "float16"),
        B: T.Tensor((128, 64), "float16"),
        table: T.Tensor((n,), "float32"),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            held, total = T.alloc_shared((n,), "float32"), T.alloc_fragment((64, 64), "float32")
            T.copy(table, held)
            T.clear(total)
            for k in T.Pipelined(4, **options):
                T.copy(A[0, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, total)
            for i, j in T.Parallel(64, 64):
                C[i, j] = total[i, j] + held[j % n]

    a, b = (rng.integers(-3, 4, shape).astype("float16") for shape in ((64, 128), (128, 64)))
    table = np.arange(7, dtype="float32")
    equal(on.run(on.compile(main, out_idx=3), a, b, table), a.astype("float32") @ b + np.arange(64) % 7)


def test_refilled_in_a_pipelined_loop_and_reduced(on, rng):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((6, n), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=64):
            row, total = T.alloc_shared((n,), "float32"), T.alloc_shared((n,), "float32")
            T.clear(total)
            for k in T.Pipelined(6, num_stages=2):
                T.copy(X[k, :], row)
                for i in T.Parallel(n):
                    total[i] += row[n - 1 - i]
            T.copy(total, Y)

    x = rng.integers(-9, 9, (6, 72)).astype("float32")
    equal(on.run(on.compile(main, out_idx=1), x), x.sum(0)[::-1])


@pytest.mark.parametrize("size", [lambda X, block: block + 1, lambda X, block: X[0]], ids=["block", "memory"])
def test_a_size_that_the_launch_cannot_know_is_refused(size):
    with pytest.raises(CompileError, match="(?s)held must be known when the kernel is launched.*largest size"):

        @T.prim_func
        def main(X: T.Tensor((4,), "int32")):
            with T.Kernel(4) as block:
                held = T.alloc_shared((size(X, block),), "int32")
                held[0] = 1


def test_an_exported_library_sizes_it_too(on, tmp_path):
    if on.name not in ("cpu", "cuda"):
        pytest.skip("libraries hold code for real processors")
    func, path, target = reverse(), str(tmp_path / "reverse.so"), on.options["target"]
    on.compile(func).export_library(path)
    kernel = tilelang.JITKernel.from_database(func, None, None, path, None, target, None, -1, "auto")
    for count in (5, 20000):
        x = np.arange(count, dtype="float32")
        equal(on.run(kernel, x), x[::-1])
