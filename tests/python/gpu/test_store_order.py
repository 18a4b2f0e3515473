"""TMA stores at offsets that are loaded from memory, and beside other statements that use their tensor."""

import numpy as np
import pytest
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_load_order import kernel_body
from test_schedules import small


@pytest.mark.parametrize("source", ["tile", "accumulator"])
@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("named", [False, True])
def test_an_offset_from_memory(on_hopper, rng, source, adds, named):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), Rows: T.Tensor((3,), "int32"), C: T.Tensor((150, 64), "float32")):
        with T.Kernel(3, threads=128) as block:
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            tile = T.alloc_shared((64, 64), "float32")
            T.copy(A, a)
            if source == "tile":
                T.copy(a, tile)
            else:
                T.gemm(a, a, c, clear_accum=True)
            row = Rows[block]
            if adds:
                T.atomic_add(C[row if named else Rows[block], 0], tile if source == "tile" else c)
            else:
                T.copy(tile if source == "tile" else c, C[row if named else Rows[block], 0])

    a, rows, c = small(rng, 64, 64), np.array([-20, 44, 108], np.int32), np.ones((150, 64), np.float32)
    on_hopper.run(on_hopper.compile(main), a, rows, c)
    assert_array_equal(c, np.tile(a.astype("f") @ a if source == "accumulator" else a, (3, 1))[20:170] + adds)
    assert ("tw_tma_store_2d_add(" if adds else "tw_tma_store_2d(") in kernel_body(main)


@pytest.mark.parametrize("writers", [32, 64, 128])
def test_a_role_stores_whole_tiles_by_tma_between_its_own_stores(on_hopper, rng, writers):
    @T.prim_func
    def main(X: T.Tensor((4, 32, 64), "float16"), Start: T.Tensor((1,), "int32"), Y: T.Tensor((80, 64), "float16")):
        with T.Kernel(1, threads=128 + writers):
            x, y = (T.alloc_shared((32, 64), "float16") for _ in range(2))
            loaded, full, empty = T.alloc_barrier(128), T.alloc_barrier(128), T.alloc_barrier(writers)
            start = T.alloc_var("int32", init=Start[0])
            if T.get_thread_binding() < 128:
                for step in T.serial(4):
                    T.tma_copy(X[step, :, :], x, barrier=loaded)
                    T.mbarrier_arrive(loaded)
                    T.mbarrier_wait_parity(loaded, step % 2)
                    T.mbarrier_wait_parity(empty, (step + 1) % 2)
                    for i, j in T.Parallel(32, 64):
                        y[i, j] = x[i, j] + 1
                    T.mbarrier_arrive(full)
            else:
                T.fill(Y, 9)
                T.sync_threads()
                for step in T.serial(4):
                    row = start + step * 24
                    T.mbarrier_wait_parity(full, step % 2)
                    T.copy(y, Y[row : row + 32, :])
                    T.sync_threads()
                    T.mbarrier_arrive(empty)
                for i, j in T.Parallel(8, 64):
                    Y[i + 60, j] += 20

    x = small(rng, 4, 32, 64)
    expected = np.full((112, 64), 9, np.float16)
    for step in range(4):
        expected[step * 24 : step * 24 + 32] = x[step] + 1
    expected[92:100] += 20
    assert_array_equal(on_hopper.run(on_hopper.compile(main, out_idx=2), x, np.array([-32], np.int32)), expected[32:])
    assert "tw_tma_store" in kernel_body(main)


@pytest.mark.parametrize("rival", ["tail", "each trip"])
def test_a_ragged_tail_in_the_loop(on_hopper, rng, rival):
    @T.prim_func
    def main(X: T.Tensor((4, 32, 64), "float16"), Y: T.Tensor((128, 64), "float16"), rows: T.int32):
        with T.Kernel(1, threads=128):
            x = T.alloc_shared((32, 64), "float16")
            for step in T.serial(4):
                T.copy(X[step, :, :], x)
                if rival == "each trip" or step * 16 + 32 <= rows:
                    T.copy(x, Y[step * 16, 0])
                else:
                    for i, j in T.Parallel(32, 64):
                        if step * 16 + i < rows:
                            Y[step * 16 + i, j] = x[i, j]
                if rival == "each trip":
                    for j in T.Parallel(64):
                        Y[127, j] = x[0, j]
                T.sync_threads()

    x, y, expected = small(rng, 4, 32, 64), np.zeros((128, 64), np.float16), np.zeros((128, 64), np.float16)
    on_hopper.run(on_hopper.compile(main), x, y, 70)
    for step in range(4):
        expected[step * 16 : step * 16 + 32] = x[step]
    if rival == "tail":
        expected[70:] = 0
    else:
        expected[127] = x[3, 0]
    assert_array_equal(y, expected)
    assert ("tw_tma_store" in kernel_body(main)) == (rival == "tail")


@pytest.mark.parametrize("automatic_barriers", [True, False])
@pytest.mark.parametrize("second", ["copy", "fill", "read"])
def test_a_store_lands_before_its_role_signals_another(on_hopper, rng, second, automatic_barriers):
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float16"), Y: T.Tensor((32, 64), "float16")):
        with T.Kernel(1, threads=128):
            x, stored = T.alloc_shared((64, 64), "float16"), T.alloc_barrier(64)
            T.copy(X, x)
            T.sync_threads()
            if T.get_thread_binding() < 64:
                T.copy(x[:32, :], Y)
                T.mbarrier_arrive(stored)
            else:
                T.mbarrier_wait_parity(stored, 0)
                if second == "copy":
                    T.copy(x[32:48, :], Y[:16, :])
                else:
                    for i, j in T.Parallel(16, 64):
                        Y[i, j] = 0 if second == "fill" else Y[i + 16, j]

    x = small(rng, 64, 64)
    kernel = on_hopper.compile(main, out_idx=1, pass_configs={"tl.disable_thread_storage_sync": not automatic_barriers})
    top = {"copy": x[32:48], "fill": x[:16] * 0, "read": x[16:32]}[second]
    assert_array_equal(on_hopper.run(kernel, x), np.concatenate([top, x[16:32]]))
    assert kernel.get_kernel_source().split("__global__")[1].count("tw_tma_store") == 1 + (second == "copy")


@pytest.mark.parametrize(
    ("rows", "threads", "columns", "is_wide"),
    [(32, 128, 64, True), (128, 128, 52, True), (64, 256, 64, True), (64, 128, 62, False)],
)
def test_rows_of_an_accumulator_are_scattered_four_floats_at_a_time(on_gpu, rng, rows, threads, columns, is_wide):
    @T.prim_func
    def main(
        A: T.Tensor((rows, 32), "float16"),
        B: T.Tensor((32, 64), "float16"),
        To: T.Tensor((rows,), "int32"),
        C: T.Tensor((10, columns), "float32"),
    ):
        with T.Kernel(2, threads=threads):
            a, b = T.alloc_shared((rows, 32), "float16"), T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((rows, 64), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            for i, j in T.Parallel(rows, 64):
                row = To[i]
                if row != 3:
                    T.atomic_add(C[row, j], c[i, j] * 2 + j)

    a, b, to = small(rng, rows, 32), small(rng, 32, 64), rng.integers(0, 12, rows).astype(np.int32)
    c, expected = np.zeros((10, columns), np.float32), np.zeros((12, 64), np.float32)
    on_gpu.run(on_gpu.compile(main), a, b, to, c)
    np.add.at(expected, to[to != 3], (a.astype("f") @ b * 2 + np.arange(64))[to != 3] * 2)
    assert_array_equal(c, expected[:10, :columns])
    assert ("tw_atomic_add_f32x4" in kernel_body(main)) == is_wide


def test_the_later_of_two_stores_wins_in_a_loop_of_unknown_length(on_gpu):
    @T.prim_func
    def main(Y: T.Tensor((4, 96), "int32"), n: T.int32):
        with T.Kernel(1, threads=64):
            row = T.alloc_var("int32", 0)
            while row < n:
                for i in T.Parallel(96):
                    Y[row, 95 - i] = -1
                for i in T.Parallel(96):
                    Y[row, i] = i
                row += 1

    y = np.zeros((4, 96), "int32")
    on_gpu.run(on_gpu.compile(main), y, 4)
    assert_array_equal(y, np.tile(np.arange(96), (4, 1)))


@pytest.mark.parametrize("form", ["copy", "add", "scatter", "running offset"])
@pytest.mark.parametrize("loop", [T.serial, T.Pipelined])
def test_one_tile_operation_meets_itself_at_offsets_from_data(on_gpu, form, loop):
    @T.prim_func
    def main(X: T.Tensor((4, 128), "int32"), At: T.Tensor((4, 128), "int32"), Y: T.Tensor((256,), "int32")):
        with T.Kernel(1, threads=128):
            start = T.alloc_var("int32", At[0, 0])
            for k in loop(4):
                if form == "copy":
                    T.copy(X[k, :], Y[At[k, 0] : At[k, 0] + 128])
                elif form == "add":
                    for i in T.Parallel(128):
                        Y[At[k, 0] + i] += X[k, i]
                elif form == "scatter":
                    for i in T.Parallel(128):
                        Y[At[k, i]] = X[k, i]
                else:
                    T.copy(X[k, :], Y[start : start + 128])
                    start = At[(k + 1) % 4, 0]

    x, at = np.arange(512, dtype="int32").reshape(4, 128), np.add.outer([0, 40, 7, 100], range(128)).astype("int32")
    y, expected = np.zeros((2, 256), "int32")
    for k in range(4):
        expected[at[k]] = x[k] + expected[at[k]] * (form == "add")
    on_gpu.run(on_gpu.compile(main), x, at, y)
    assert_array_equal(y, expected)


def test_tiles_that_follow_each_other_from_a_computed_start_need_no_barrier(on_gpu):
    @T.prim_func
    def main(At: T.Tensor((4,), "int32"), Y: T.Tensor((600,), "int32")):
        with T.Kernel(1, threads=128):
            start = T.alloc_var("int32", 99)
            for k in T.serial(4):
                start = T.min(start, At[k])
            for k in T.serial(4):
                for i in T.Parallel(128):
                    Y[start + k * 128 + i] = k * 128 + i

    y = np.zeros(600, "int32")
    on_gpu.run(on_gpu.compile(main), np.int32([9, 5, 7, 8]), y)
    assert_array_equal(y, np.pad(np.arange(512), (5, 83)))
    assert "__syncthreads" not in kernel_body(main)
