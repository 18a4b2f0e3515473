"""Kernels that a poor choice of layout or access width makes many times slower. The tests count work, not time."""

import re

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_load_order import kernel_body
from test_schedules import HOPPER, small, source_for_hopper


def elements_per_thread(program, name):
    return int(re.search(rf" {name}\[(\d+)\];", kernel_body(program))[1])


def result_of(on_gpu, program, *inputs, like):
    result = np.zeros_like(like)
    on_gpu.run(on_gpu.compile(program), *inputs, result)
    return result


def loop_body(source, var):
    """The lines of the loop over `var`."""
    return re.search(rf"^( +)for \(int {var} = .*?^\1}}", source, re.M | re.S)[0]


def test_a_fragment_that_scalar_code_reads_is_neither_replicated_nor_stored_in_each_trip(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((384,), "float32"), W: T.Tensor((384, 384), "float32"), Y: T.Tensor((384,), "float32")):
        with T.Kernel(1, threads=128):
            weights, total = (T.alloc_fragment((384,), "float32") for _ in range(2))
            for i in T.Parallel(384):
                weights[i] = X[i] * 2
                total[i] = 0
            for row in T.serial(384):
                weight = weights[row]
                for j in T.Parallel(384):
                    total[j] += weight * W[row, j]
            T.copy(total, Y)

    x, w = small(rng, 384, dtype="float32"), small(rng, 384, 384, dtype="float32")
    assert_array_equal(result_of(on_gpu, main, x, w, like=x), 2 * x @ w)
    assert elements_per_thread(main, "total") <= 4
    assert not re.search(r"weights_\w+\[[^=]*\] = ", loop_body(kernel_body(main), "row"))


def test_a_scan_along_rows_keeps_each_row_in_one_thread(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((64, 48), "float32"), Y: T.Tensor((64, 48), "float32")):
        with T.Kernel(1, threads=64):
            tile, highest = T.alloc_fragment((64, 48), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(X, tile)
            T.fill(highest, -9)
            for step in T.serial(48):
                for i in T.Parallel(64):
                    highest[i] = T.max(highest[i], tile[i, step])
                    tile[i, step] = highest[i]
            T.copy(tile, Y)

    x = small(rng, 64, 48, dtype="float32")
    assert_array_equal(result_of(on_gpu, main, x, like=x), np.maximum.accumulate(x, axis=1))
    assert "smem" not in kernel_body(main)


def test_many_rows_are_reduced_by_few_threads_each(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((128, 128), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            tile, sums = T.alloc_fragment((128, 128), "float32"), T.alloc_fragment((128,), "float32")
            T.copy(X, tile)
            T.reduce_sum(tile, sums, 1)
            T.copy(sums, Y)

    x = small(rng, 128, 128, dtype="float32")
    assert_array_equal(result_of(on_gpu, main, x, like=x[0]), x.sum(1))
    assert kernel_body(main).count("__shfl_xor_sync") * elements_per_thread(main, "sums") <= 24


def test_a_tensor_from_a_table_of_pointers_is_moved_in_vectors():
    @T.prim_func
    def main(Table: T.Tensor((4,), T.ptr), Y: T.Tensor((4, 1024), "float16")):
        with T.Kernel(4, threads=128) as block:
            source, tile = T.make_tensor(Table[block], (1024,), "float16"), T.alloc_shared((1024,), "float16")
            T.async_copy(source, tile)
            T.ptx_wait_group(0)
            T.sync_threads()
            for i in T.Parallel(1024):
                source[i] = tile[i] + Y[block, i]

    assert re.search(r"tw_cp_async\w*16.*tw_store_words", kernel_body(main), re.S)


@pytest.mark.parametrize("spelling", ["select", "branch"])
def test_a_guarded_row_is_loaded_in_vectors_and_its_index_once(on_gpu, rng, spelling):
    @T.prim_func
    def main(X: T.Tensor((16, 1024), "float16"), Rows: T.Tensor((4,), "int32"), Y: T.Tensor((4, 1024), "float16")):
        with T.Kernel(1, threads=128):
            for i, j in T.Parallel(4, 1024):
                if spelling == "select":
                    Y[i, j] = T.if_then_else(Rows[i] >= 0, X[Rows[i], j], 0)
                elif Rows[i] >= 0:
                    Y[i, j] = X[Rows[i], j]
                else:
                    Y[i, j] = 0

    x, rows = small(rng, 16, 1024), np.array([3, -1, 15, 0], np.int32)
    assert_array_equal(result_of(on_gpu, main, x, rows, like=x[:4]), np.where(rows[:, None] >= 0, x[rows], 0))
    body = kernel_body(main)
    assert "(tw_u32x4*)&X[" in body
    assert not re.search(r"[^&]X\[", body)


def test_guarded_loads_are_all_issued_before_the_first_is_used(on_gpu, rng):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n, 128), "float32"), Y: T.Tensor((n, 128), "float16")):
        with T.Kernel(T.ceildiv(n, 32), threads=128) as block:
            for i, j in T.Parallel(32, 128):
                if block * 32 + i < n:
                    Y[block * 32 + i, j] = X[block * 32 + i, j]

    x = small(rng, 45, 128, dtype="float32")
    assert_array_equal(result_of(on_gpu, main, x, like=x.astype("float16")), x)
    assert "Y[" not in loop_body(kernel_body(main), r"\w+")


def test_bytes_move_between_local_arrays_as_words(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((64, 8), "int8"), Y: T.Tensor((64, 8), "int8")):
        with T.Kernel(1, threads=64):
            t, held = T.get_thread_binding(), T.alloc_local((8,), "int8")
            for j in T.vectorized(8):
                held[j] = X[t, j]
            for j in T.vectorized(8):
                Y[63 - t, j] = held[j]

    x = small(rng, 64, 8, dtype="int8")
    assert_array_equal(result_of(on_gpu, main, x, like=x), x[::-1])
    assert "lane" not in kernel_body(main)


def test_logic_on_values_has_no_short_circuit_unless_it_guards_an_access(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((32, 2), "float32"), Y: T.Tensor((32, 2), "int32")):
        with T.Kernel(1, threads=32):
            t, held = T.get_thread_binding(), T.alloc_local((2,), "float32")
            T.copy(X[t, :], held)
            Y[t, 0] = T.isnan(held[0]) or (held[0] < held[1] and held[1] < 2)
            Y[t, 1] = t < 2 and held[t] < 1

    x = small(rng, 32, 2, dtype="float32")
    x[5, 0] = np.nan
    y = result_of(on_gpu, main, x, like=np.zeros((32, 2), np.int32))
    assert_array_equal(y[:, 0], np.isnan(x[:, 0]) | ((x[:, 0] < x[:, 1]) & (x[:, 1] < 2)))
    assert_array_equal(y[:, 1], [*(x.diagonal() < 1), *[0] * 30])
    assert [kernel_body(main).count(symbol) for symbol in ("||", "&&")] == [0, 1]


def test_a_role_takes_the_lowest_free_barrier():
    """ptxas reserves every barrier up to the highest, and a multiprocessor has few."""

    @T.prim_func
    def main(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=256):
            t, tile = T.get_thread_binding(), T.alloc_shared((64,), "float32")
            if t < 64:
                tile[t] = X[t]
                Y[t] = tile[63 - t]

    assert re.findall(r"tw_\w*sync\w*\((\d+), 64\)", kernel_body(main)) == ["1"]


def test_explain_names_a_loop_that_every_thread_repeats():
    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            values = T.alloc_fragment((128,), "float32")
            T.annotate_layout({values: T.Fragment((128,), lambda i, copy: (copy, i), replicate=128)})
            for i in T.Parallel(128):
                values[i] = T.exp(X[i])
            T.copy(values, Y)

    assert "each thread runs 128 times its share" in str(tilelang.compile(main, target=HOPPER).explain())


def test_a_gather_under_a_guard_keeps_its_wide_accesses(on_gpu, rng):
    @T.prim_func
    def main(
        Pages: T.Tensor((64,), "int32"), X: T.Tensor((64, 64), "float16"), n: T.int32, Y: T.Tensor((64, 64), "float16")
    ):
        with T.Kernel(1, threads=128):
            for i, j in T.Parallel(64, 64):
                if i < n:
                    place = Pages[i]
                    Y[place, j] = X[i, j]

    pages, x = rng.permutation(64).astype("int32"), small(rng, 64, 64)
    expected = np.zeros_like(x)
    expected[pages[:50]] = x[:50]
    assert_array_equal(result_of(on_gpu, main, pages, x, 50, like=x), expected)
    assert "*(tw_u32x4*)&Y[" in kernel_body(main)


def test_a_search_in_registers_has_no_branches(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((32, 8), "float32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            tx, row = T.get_thread_binding(), T.alloc_local((8,), "float32")
            best, place, zeros = T.alloc_var("float32", -9), T.alloc_var("int32", -1), T.alloc_var("int32", 0)
            T.copy(X[tx, :], row)
            for i in T.unroll(8):
                if row[i] == 0:
                    zeros += 1
                elif row[i] > best:
                    best = row[i]
                    place = i
            Y[tx] = zeros * 100 + place

    x = small(rng, 32, 8, dtype="float32")
    x[:, 3] = 1
    expected = ((x == 0).sum(1) * 100 + np.where(x == 0, -9, x).argmax(1)).astype("int32")
    assert_array_equal(result_of(on_gpu, main, x, like=expected), expected)
    assert " if (" not in kernel_body(main)


def streaming_update(width, shift):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n, 17 * width), "float32")):
        with T.Kernel(n, threads=64) as row:
            tile = T.alloc_shared((width,), "float32")
            for step in T.Pipelined(16, num_stages=2):
                T.copy(X[row, step * width], tile)
                for i in T.Parallel(width):
                    X[row, (step + shift) * width + i] = tile[width - 1 - i] + 1

    return main


@pytest.mark.parametrize(("width", "shift", "in_flight"), [(64, 0, 7), (512, 0, 2), (64, 1, 1)])
def test_a_stream_keeps_loads_in_flight_unless_it_reads_its_own_stores(on_gpu, rng, width, shift, in_flight):
    program, x = streaming_update(width, shift), small(rng, 2, 17 * width, dtype="float32")
    expected = x.reshape(2, 17, width).copy()
    for step in range(16):
        expected[:, step + shift] = expected[:, step, ::-1] + 1
    on_gpu.run(on_gpu.compile(program), x)
    assert_array_equal(x, expected.reshape(x.shape))
    assert f"tw_cp_async_wait<{in_flight - 1}>" in kernel_body(program)


@pytest.mark.parametrize("stages", [1, 2])
def test_a_stream_that_clears_what_it_has_loaded_waits_for_the_load(on_gpu, rng, stages):
    @T.prim_func
    def main(X: T.Tensor((8, 512), "float32"), Y: T.Tensor((8, 512), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((512,), "float32")
            for step in T.Pipelined(8, num_stages=stages):
                T.copy(X[step, :], tile)
                for i in T.Parallel(512):
                    X[step, 511 - i] = 0
                for i in T.Parallel(512):
                    Y[step, i] = tile[511 - i]

    x = small(rng, 8, 512, dtype="float32")
    expected = x[:, ::-1].copy()
    assert_array_equal(result_of(on_gpu, main, x, like=x), expected)
    assert not x.any()


def test_a_masked_load_that_may_pass_the_tensor_is_still_asynchronous(on_gpu, rng):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n, 128), "float32"), rows: T.int32, Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            tile, total = T.alloc_shared((8, 128), "float32"), T.alloc_fragment((128,), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(rows, 8), num_stages=2):
                for i, j in T.Parallel(8, 128):
                    tile[i, j] = T.if_then_else(step * 8 + i < rows, X[step * 8 + i, j], 0)
                for j in T.Parallel(128):
                    for i in T.serial(8):
                        total[j] += tile[i, 127 - j]
            T.copy(total, Y)

    x = small(rng, 29, 128, dtype="float32")
    for rows in (19, 40):
        assert_array_equal(result_of(on_gpu, main, x, rows, like=x[0]), x[:rows, ::-1].sum(0))
    assert "tw_cp_async16" in kernel_body(main)


def product_from_any_column(blocks):
    @T.prim_func
    def main(
        X: T.Tensor((256, 256), "float16"),
        W: T.Tensor((64, 512), "float16"),
        Range: T.Tensor((2,), "int32"),
        Y: T.Tensor((blocks, 256, 64), "float32"),
    ):
        with T.Kernel(blocks, threads=128) as block:
            x, w = T.alloc_shared((256, 64), "float16"), T.alloc_shared((64, 64), "float16")
            y = T.alloc_fragment((256, 64), "float32")
            first, count = Range[0], Range[1]
            T.clear(y)
            for step in T.Pipelined(T.ceildiv(count, 64), num_stages=2):
                T.copy(X[0, step * 64], x, disable_tma=True)
                for i, j in T.Parallel(64, 64):
                    w[i, j] = T.if_then_else(j < T.min(64, count - step * 64), W[i, first + step * 64 + j], 0)
                T.gemm(x, w, y, transpose_B=True)
            T.copy(y, Y[block, :, :])

    return main


def test_a_pipeline_has_all_its_unaligned_loads_in_flight_together(on_gpu, rng):
    x, w = small(rng, 256, 256), small(rng, 64, 512)
    expected = (x[:, :150].astype("float32") @ w[:, 7:157].T)[None]
    assert_array_equal(result_of(on_gpu, product_from_any_column(1), x, w, np.int32([7, 150]), like=expected), expected)
    source = source_for_hopper(product_from_any_column(4096))
    assert "#pragma unroll 16" not in source and "__launch_bounds__(128, 1)" in source


def test_a_mask_written_with_an_ampersand_gives_the_code_of_one_written_with_and(on_gpu, rng):
    def program(ampersand):
        @T.prim_func
        def main(X: T.Tensor((50, 120), "float16"), Y: T.Tensor((64, 128), "float16")):
            with T.Kernel(2, threads=128) as block:
                for i, j in T.Parallel(32, 128):
                    row = block * 32 + i
                    if ampersand:
                        Y[row, j] = T.if_then_else((row < 50) & (j < 120) & ((row > 3) | (j >= 64)), X[row, j], 0)
                    else:
                        Y[row, j] = T.if_then_else(row < 50 and j < 120 and (row > 3 or j >= 64), X[row, j], 0)

        return main

    x = small(rng, 50, 120)
    expected = np.pad(x, ((0, 14), (0, 8)))
    expected[:4, :64] = 0
    assert_array_equal(result_of(on_gpu, program(True), x, like=expected), expected)
    assert re.sub("//.*", "", kernel_body(program(True))) == re.sub("//.*", "", kernel_body(program(False)))


def test_both_sides_of_an_ampersand_are_evaluated_if_one_has_an_effect(on_gpu):
    @T.prim_func
    def main(Count: T.Tensor((1,), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            Y[tx] = T.if_then_else((tx < 5) & (T.atomic_add(Count[0], 1, return_prev=True) >= 0), 1, 0)

    count = np.zeros(1, "int32")
    assert result_of(on_gpu, main, count, like=np.zeros(32, "int32")).sum() == 5
    assert count[0] == 32


@pytest.mark.parametrize(("step", "is_wide"), [(64, True), (4, True), (3, False)])
def test_an_offset_in_a_variable_keeps_its_alignment(on_gpu, rng, step, is_wide):
    @T.prim_func
    def main(X: T.Tensor((8, 1024), "float32"), First: T.Tensor((1,), "int32"), Y: T.Tensor((3, 8, 64), "float32")):
        with T.Kernel(1, threads=128):
            column, previous = T.alloc_var("int32"), T.alloc_local((1,), "int32")
            column = First[0] * 128
            for turn in T.serial(3):
                previous[0] = column
                column += step
                start = previous[0]
                T.copy(X[0, start], Y[turn, :, :])

    x = small(rng, 8, 1024, dtype="float32")
    expected = np.stack([x[:, 256 + turn * step :][:, :64] for turn in range(3)])
    assert_array_equal(result_of(on_gpu, main, x, np.array([2], "int32"), like=expected), expected)
    assert ("tw_u32x4*)&X[" in kernel_body(main)) == is_wide


def test_a_variable_that_is_written_through_another_name_has_no_known_alignment(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((1024,), "float32"), Y: T.Tensor((512,), "float32")):
        with T.Kernel(1, threads=128):
            columns = T.alloc_local((2,), "int32")
            columns[0] = 128
            T.view(columns, (2,), "uint32")[0] = 3
            T.copy(X[columns[0]], Y)

    x = small(rng, 1024, dtype="float32")
    assert_array_equal(result_of(on_gpu, main, x, like=x[:512]), x[3:515])


def test_a_load_under_a_mask_of_data_is_wide(on_gpu, rng):
    @T.prim_func
    def main(Keep: T.Tensor((2000,), "int8"), X: T.Tensor((2000,), "float16"), Y: T.Tensor((2000,), "float16")):
        with T.Kernel(2, threads=128) as block:
            for i in T.Parallel(1024):
                Y[block * 1024 + i] = T.if_then_else(Keep[block * 1024 + i] != 0, X[block * 1024 + i], -1)

    keep, x = rng.integers(0, 2, 2000, "int8"), small(rng, 2000)
    assert_array_equal(result_of(on_gpu, main, keep, x, like=x), np.where(keep, x, -1))
    assert "tw_u32x4*)&X[" in kernel_body(main)


@pytest.mark.parametrize("draws", [1, 2])
def test_wide_accesses_leave_each_element_its_random_numbers(on_hopper, rng, draws):
    @T.prim_func
    def main(X: T.Tensor((2048,), "float16"), Y: T.Tensor((2048,), "float16")):
        with T.Kernel(1, threads=128):
            T.rng_init(7)
            for i in T.Parallel(2048):
                first = T.rng_rand_float()
                second = T.rng_rand_float() if draws == 2 else 0.5
                Y[i] = T.if_then_else(first < second, X[i] * 2, 0)

    x = np.ones(2048, "float16")
    results = [np.zeros_like(x) for _ in range(2)]
    for result, is_off in zip(results, (False, True), strict=True):
        on_hopper.run(on_hopper.compile(main, pass_configs={"tirx.disable_vectorize": is_off}), x, result)
    assert_array_equal(*results)
    assert 0.9 < results[0].mean() < 1.1
    assert ("tw_u32x4*)&X[" in kernel_body(main)) == (draws == 1)


def test_a_pipeline_has_no_more_slots_than_iterations(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((2, 64, 64), "float32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            tile, total = T.alloc_shared((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.Pipelined(2, num_stages=4):
                T.copy(X[k, :, :], tile)
                for i, j in T.Parallel(64, 64):
                    total[i, j] += tile[j, i]
            T.copy(total, Y)

    x = small(rng, 2, 64, 64, dtype="float32")
    assert_array_equal(result_of(on_gpu, main, x, like=x[0]), x.sum(0).T)
    assert re.search(r"// shared tile: offset \d+, 32768 bytes", kernel_body(main))


def test_an_accumulator_that_spills_is_multiplied_part_by_part(on_hopper, rng):
    @T.prim_func
    def main(A: T.Tensor((128, 32), "float16"), B: T.Tensor((256, 32), "float16"), C: T.Tensor((128, 256), "float32")):
        T.annotate_pass_configs({"tw.disable_extra_threads": True})
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((256, 32), "float16")
            c = T.alloc_fragment((128, 256), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    a, b = small(rng, 128, 32), small(rng, 256, 32)
    expected = a.astype("float32") @ b.T.astype("float32")
    assert_array_equal(result_of(on_hopper, main, a, b, like=expected), expected)
    assert "for (int k = " in loop_body(kernel_body(main), "m")


def masked_scores():
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float16"), Lengths: T.Tensor((2,), "int32"), Y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            queries, keys = Lengths[0], Lengths[1]
            T.copy(X, x)
            for step in T.serial(T.ceildiv(keys, 64)):
                for i, j in T.Parallel(64, 64):
                    key = step * 64 + j
                    y[i, j] = T.if_then_else((i < queries) & (key < keys) & (key <= i + keys - queries), 0, -1000)
                T.gemm(x, x, y)
                T.copy(y, Y)

    return main


def test_a_mask_of_three_tests(on_gpu, rng):
    x, (i, j) = small(rng, 64, 64), np.indices((64, 64))
    expected = x.astype("float32") @ x + np.where((i < 50) & (j + 64 < 100) & (j + 64 <= i + 50), 0, np.float32(-1000))
    assert_array_equal(result_of(on_gpu, masked_scores(), x, np.int32([50, 100]), like=expected), expected)


def test_a_mask_of_three_tests_does_not_branch_for_each_element(nvdisasm, tmp_path):
    tilelang.compile(masked_scores(), target=HOPPER).export_sass(tmp_path / "kernel.sass")
    assert (tmp_path / "kernel.sass").read_text().count("BSSY") < 4
    assert " && " not in next(line for line in kernel_body(masked_scores()).splitlines() if "-1000" in line)
