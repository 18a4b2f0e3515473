"""Shared tiles and barriers that a kernel asks for, but that its threads turn out not to need."""

import numpy as np
import pytest
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_cliffs import result_of
from test_load_order import kernel_body
from test_schedules import small


def through_tiles(rows, columns, length):
    @T.prim_func
    def main(X: T.Tensor((length, columns), "float16"), Y: T.Tensor((length, columns), "float16")):
        with T.Kernel(T.ceildiv(length, rows), threads=128) as block:
            tile, values = T.alloc_shared((rows, columns), "float16"), T.alloc_fragment((rows, columns), "float16")
            T.copy(X[block * rows, 0], tile)
            T.copy(tile, values)
            for i, j in T.Parallel(rows, columns):
                values[i, j] = values[i, j] * 2 + j % 4
            T.copy(values, tile)
            T.copy(tile, Y[block * rows, 0])

    return main


@pytest.mark.parametrize(("rows", "columns", "length"), [(1, 2048, 3), (16, 128, 21), (8, 320, 9)])
def test_a_tile_that_only_passes_through_stays_in_registers(on_gpu, rng, rows, columns, length):
    program, x = through_tiles(rows, columns, length), small(rng, length, columns)
    assert_array_equal(result_of(on_gpu, program, x, like=x), x * 2 + np.arange(columns) % 4)
    assert "__syncthreads" not in kernel_body(program) and "// shared" not in kernel_body(program)


def test_a_tile_that_transposes_stays_in_shared_memory(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            tile, values = T.alloc_shared((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.copy(X, values)
            T.copy(values, tile)
            for i, j in T.Parallel(64, 64):
                Y[j, i] = tile[i, j]

    x = small(rng, 64, 64, dtype="float32")
    assert_array_equal(result_of(on_gpu, main, x, like=x), x.T)
    assert "// shared tile" in kernel_body(main)


@pytest.mark.parametrize(("distance", "barrier"), [(1, "__syncwarp"), (16, "__syncwarp"), (32, "__syncthreads")])
def test_an_exchange_inside_warps_stops_no_other_warp(on_gpu, rng, distance, barrier):
    @T.prim_func
    def main(X: T.Tensor((128,), "int32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            tx, values = T.get_thread_binding(), T.alloc_shared((128,), "int32")
            total = T.alloc_var("int32", X[tx])
            for _ in T.serial(3):
                values[tx] = total
                total += values[tx ^ distance] * 2
            Y[tx] = total

    x = expected = rng.integers(0, 9, 128, dtype="int32")
    for _ in range(3):
        expected = expected + expected[np.arange(128) ^ distance] * 2
    assert_array_equal(result_of(on_gpu, main, x, like=x), expected)
    assert [name for name in ("__syncwarp", "__syncthreads") if name in kernel_body(main)] == [barrier]


def test_a_barrier_of_each_warp_does_not_serve_a_later_exchange_between_warps(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((128,), "int32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            tx, values = T.get_thread_binding(), T.alloc_shared((128,), "int32")
            values[tx] = X[tx]
            near = values[tx ^ 1]
            Y[tx] = near * 10 + values[127 - tx]

    x = rng.integers(0, 9, 128, dtype="int32")
    assert_array_equal(result_of(on_gpu, main, x, like=x), x[np.arange(128) ^ 1] * 10 + x[::-1])


@pytest.mark.needs_cuda_source
def test_without_automatic_barriers_a_copy_waits_for_the_readers_of_what_it_overwrites(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((4, 512), "float32"), Y: T.Tensor((4, 128), "float32")):
        with T.Kernel(1, threads=128):
            tx, row = T.get_thread_binding(), T.alloc_shared((512,), "float32")
            for step in T.serial(4):
                T.async_copy(X[step, :], row)
                T.ptx_wait_group(0)
                T.sync_threads()
                Y[step, tx] = row[511 - tx]

    x, y = small(rng, 4, 512, dtype="float32"), np.zeros((4, 128), "float32")
    on_gpu.run(on_gpu.compile(main, pass_configs={"tl.disable_thread_storage_sync": True}), x, y)
    assert_array_equal(y, x[:, :-129:-1])


@pytest.mark.needs_cuda_source
def test_a_copy_that_a_wait_counts_keeps_its_tile(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((2, 512), "float32"), Y: T.Tensor((2, 512), "float32")):
        with T.Kernel(1, threads=128):
            first, second = (T.alloc_shared((512,), "float32") for _ in range(2))
            values = T.alloc_fragment((512,), "float32")
            T.async_copy(X[0, :], first)
            T.async_copy(X[1, :], second)
            T.ptx_wait_group(1)
            for i in T.Parallel(512):
                Y[0, i] = first[511 - i]
            T.ptx_wait_group(0)
            T.copy(second, values)
            T.copy(values, Y[1, :])

    x = small(rng, 2, 512, dtype="float32")
    assert_array_equal(result_of(on_gpu, main, x, like=x), [x[0, ::-1], x[1]])


@pytest.mark.parametrize("columns", [1, 2])
def test_a_wide_access_also_meets_other_warps_in_the_next_row(on_gpu, rng, columns):
    """Each thread reads two rows at once. It wrote the first itself, and a thread of another warp the second."""

    @T.prim_func
    def main(X: T.Tensor((256, columns), "float32"), Y: T.Tensor((256, columns), "float32")):
        with T.Kernel(1, threads=128):
            tile, tx = T.alloc_shared((256, columns), "float32"), T.get_thread_binding()
            for j in T.unroll(columns):
                tile[tx * 2, j] = X[tx * 2, j]
                tile[255 - tx * 2, j] = X[255 - tx * 2, j]
            for v in T.vectorized(2 * columns):
                Y[tx * 2 + v // columns, v % columns] = tile[tx * 2 + v // columns, v % columns] + 1

    x = small(rng, 256, columns, dtype="float32")
    assert_array_equal(result_of(on_gpu, main, x, like=x), x + 1)
