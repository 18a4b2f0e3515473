"""Everyday spellings of a load run ahead as the plainest one does."""

import re

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_load_order import kernel_body
from test_schedules import small

BY_HAND = {"tl.disable_thread_storage_sync": True}


def waits(program, **switches):
    """How many groups of copies each wait leaves in flight."""
    with tilelang.transform.PassContext(config=switches):
        source = tilelang.lower(program, "cuda -arch=sm_90a").kernel_source
    return [int(count) for count in re.findall(r"tw_cp_async_wait<(\d+)>", source)]


def paged(loop):
    @T.prim_func
    def main(
        Q: T.Tensor((64, 64), "float16"),
        K: T.Tensor((12, 16, 64), "float16"),
        Table: T.Tensor((12,), "int32"),
        S: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            q, k = (T.alloc_shared((64, 64), "float16") for _ in range(2))
            s = T.alloc_fragment((64, 64), "float32")
            T.copy(Q, q)
            T.clear(s)
            for step in T.Pipelined(3, num_stages=2):
                for part in loop(4):
                    page = Table[step * 4 + part]
                    T.copy(K[page, :, :], k[part * 16 : part * 16 + 16, :])
                T.gemm(q, k, s, transpose_B=True)
            T.copy(s, S)

    return main


@pytest.mark.parametrize("loop", [T.serial, T.unroll])
def test_a_loop_over_pages(on_gpu, rng, loop):
    q, k, table = small(rng, 64, 64), small(rng, 12, 16, 64), rng.permutation(12).astype(np.int32)
    result = on_gpu.run(on_gpu.compile(paged(loop), out_idx=3), q, k, table)
    assert_array_equal(result, q.astype("f") @ k[table].astype("f").reshape(3, 64, 64).sum(0).T)
    body = kernel_body(paged(loop))
    assert body.count("tw_tma_load_3d(K_map") == 4 and "K[" not in body


@pytest.mark.parametrize("spelling", ["copy", "loop", "scaled"])
def test_a_load_that_converts(on_gpu, rng, spelling):
    @T.prim_func
    def main(
        Q: T.Tensor((64, 64), "bfloat16"), K: T.Tensor((150, 64), "float8_e4m3fn"), S: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            q, k = (T.alloc_shared((64, 64), "bfloat16") for _ in range(2))
            s = T.alloc_fragment((64, 64), "float32")
            T.copy(Q, q)
            T.clear(s)
            for step in T.Pipelined(3, num_stages=2):
                if spelling == "copy":
                    T.copy(K[step * 64, 0], k)
                else:
                    for i, j in T.Parallel(64, 64):
                        k[i, j] = (
                            T.cast(K[step * 64 + i, j], "float32") * 2 if spelling == "scaled" else K[step * 64 + i, j]
                        )
                T.gemm(q, k, s, transpose_B=True)
            T.copy(s, S)

    q, k = small(rng, 64, 64, dtype=ml_dtypes.bfloat16), small(rng, 150, 64, dtype=ml_dtypes.float8_e4m3fn)
    keys = np.pad(k.astype("f"), ((0, 42), (0, 0))).reshape(3, 64, 64).sum(0) * (2 if spelling == "scaled" else 1)
    assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=2), q, k), q.astype("f") @ keys.T)
    body = kernel_body(main)
    assert "tw_tma_load_2d(K_map" in body and "K[" not in body


def column_sums(loop, blocks=1, between=None):
    @T.prim_func
    def main(X: T.Tensor((6, 8, 128), "float32"), Y: T.Tensor((blocks, 128), "float32")):
        with T.Kernel(blocks, threads=64) as block:
            x, y = T.alloc_shared((8, 128), "float32"), T.alloc_fragment((128,), "float32")
            T.clear(y)
            for step in loop(6):
                if between:
                    T.copy(X[5 - step, :, :], x)
                    if between == "a read":
                        for j in T.Parallel(128):
                            y[j] += x[0, j]
                T.copy(X[step, :, :], x)
                for i in T.serial(8):
                    for j in T.Parallel(128):
                        y[j] += x[i, j]
            T.copy(y, Y[block, :])

    return main


def in_stages(stages):
    return lambda trips: T.Pipelined(trips, num_stages=stages)


@pytest.mark.parametrize("stages", [1, 3])
@pytest.mark.needs_cuda_source
def test_a_pipeline_brings_its_own_barriers(on_gpu, rng, stages):
    program, x = column_sums(in_stages(stages)), small(rng, 6, 8, 128, dtype="float32")
    assert_array_equal(on_gpu.run(on_gpu.compile(program, out_idx=1, pass_configs=BY_HAND), x)[0], x.sum((0, 1)))
    assert waits(program, **BY_HAND) == [0 if stages == 1 else 4]


@pytest.mark.parametrize("loop", [T.serial, T.Pipelined, in_stages(2)])
def test_a_small_grid_gets_deep_stages(on_gpu, rng, loop):
    x = small(rng, 6, 8, 128, dtype="float32")
    assert_array_equal(on_gpu.run(on_gpu.compile(column_sums(loop), out_idx=1), x)[0], x.sum((0, 1)))
    assert waits(column_sums(loop)) == [4]
    assert waits(column_sums(loop, blocks=4096)) == [0]


@pytest.mark.parametrize("between", ["nothing", "a read"])
def test_a_load_that_nothing_reads_is_dropped(on_gpu, rng, between):
    program, x = column_sums(in_stages(3), between=between), small(rng, 6, 8, 128, dtype="float32")
    expected = x.sum((0, 1)) + (x[:, 0].sum(0) if between == "a read" else 0)
    assert_array_equal(on_gpu.run(on_gpu.compile(program, out_idx=1), x)[0], expected)
    assert kernel_body(program).count("&X[") == (4 if between == "a read" else 2)


def test_a_serial_loop_that_loads_what_it_stored_waits_for_it(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((6, 8, 128), "float32")):
        with T.Kernel(1, threads=64):
            x = T.alloc_shared((8, 128), "float32")
            for step in T.serial(5):
                T.copy(X[step, :, :], x)
                for i, j in T.Parallel(8, 128):
                    X[step + 1, i, j] += x[7 - i, j]
                T.sync_threads()

    x = small(rng, 6, 8, 128, dtype="float32")
    expected = x.copy()
    for step in range(5):
        expected[step + 1] += expected[step, ::-1]
    on_gpu.run(on_gpu.compile(main), x)
    assert_array_equal(x, expected)


def test_a_copy_written_as_a_loop_passes_through_no_registers(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((30, 64), "float16"), Y: T.Tensor((32, 64), "float16")):
        with T.Kernel(1, threads=64):
            x = T.alloc_shared((32, 64), "float16")
            for i, j in T.Parallel(32, 64):
                x[i, j] = X[i, j]
            for i, j in T.Parallel(32, 64):
                Y[i, j] = x[31 - i, j]

    x = small(rng, 30, 64)
    assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=1), x), np.pad(x, ((0, 2), (0, 0)))[::-1])
    assert "tw_cp_async16" in kernel_body(main)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_named_fields_are_unpacked_as_inline_ones_are(on_gpu, rng, dtype):
    def unpack(named):
        @T.prim_func
        def main(P: T.Tensor((32, 32), "uint8"), W: T.Tensor((32, 64), dtype)):
            with T.Kernel(1, threads=64):
                p, w = T.alloc_fragment((32, 32), "uint8"), T.alloc_fragment((32, 64), dtype)
                T.copy(P, p)
                for i, j in T.Parallel(32, 64):
                    if named == "byte":
                        byte = p[i, j // 2]
                        nibble = (byte >> (j % 2 * 4)) & 15
                        w[i, j] = T.cast(T.cast(nibble, "int32") - 8, dtype)
                    elif named == "nibble":
                        nibble = (p[i, j // 2] >> (j % 2 * 4)) & 15
                        w[i, j] = T.cast(T.cast(nibble, "int32") - 8, dtype)
                    else:
                        w[i, j] = T.cast(T.cast((p[i, j // 2] >> (j % 2 * 4)) & 15, "int32") - 8, dtype)
                T.copy(w, W)

        return main

    def code(named):
        return re.sub(r" *// at .*\n", "", kernel_body(unpack(named)))

    p = rng.integers(0, 256, (32, 32)).astype(np.uint8)
    expected = np.stack([p & 15, p >> 4], -1).reshape(32, 64).astype(int) - 8
    assert_array_equal(on_gpu.run(on_gpu.compile(unpack("byte"), out_idx=1), p), expected)
    assert "fields" in code(None) and code("byte") == code("nibble") == code(None)
