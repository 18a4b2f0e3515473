"""What HIP and Metal do in their own way: matrix units, pipelines through registers, barriers for the whole block."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_gemm_forms import check
from tilelang.errors import CompileError

pytestmark = pytest.mark.fits


@pytest.fixture(params=["simhip", "simmetal"])
def plain(request, places):
    return places[request.param]


def small(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("place", "dtype", "total", "instruction"),
    [
        ("simhip", "float16", "float32", "mfma_f32_16x16x16f16"),
        ("simhip", "bfloat16", "float32", "mfma_f32_16x16x16bf16_1k"),
        ("simhip", "int8", "int32", "mfma_i32_16x16x32_i8"),
        ("simhip", "float8_e4m3fnuz", "float32", "mfma_f32_16x16x32_fp8_fp8"),
        ("simhip", "float8_e5m2fnuz", "float32", "mfma_f32_16x16x32_bf8_bf8"),
        ("simhip90a", "float16", "float16", "mfma_f32_16x16x16f16"),
        ("simhip90a", "float32", "float32", "mfma_f32_16x16x4f32"),
        ("simhip90a", "int8", "int32", "mfma_i32_16x16x16i8"),
        ("simhip90a", "float8_e4m3fnuz", "float32", "mfma_f32_16x16x16bf16_1k"),
        ("simmetal", "bfloat16", "float32", "simdgroup_multiply_accumulate"),
    ],
)
def test_each_type_takes_its_matrix_instruction_in_packs(places, rng, place, dtype, total, instruction):
    assert instruction in check(places[place], rng, m=48, n=32, dtype=dtype, total=total, b_by_n=True, k_pack=2)


@pytest.mark.parametrize(
    ("case", "shape"), [({}, "m16n16k32"), ({"k": 48}, "m16n16k16"), ({"a_in_registers": True}, "m16n16k16")]
)
def test_k_pack_gives_way_where_it_cannot_apply(places, rng, case, shape):
    assert f"tw_mma_{shape}_" in check(places["simhip"], rng, k_pack=2, **case)


def running_sum(feeds_back):
    @T.prim_func
    def main(X: T.Tensor((8, 8, 32), "float32"), Order: T.Tensor((6,), "int32"), Trips: T.Tensor((3,), "int32"),
             Y: T.Tensor((3, 8, 32), "float32")):  # fmt: skip
        with T.Kernel(1 if feeds_back else 3, threads=64) as b:
            tile, total = T.alloc_shared((8, 32), "float32"), T.alloc_fragment((8, 32), "float32")
            T.clear(total)
            for k in T.Pipelined(Trips[b], num_stages=3):
                row = k if feeds_back else Order[k]
                T.copy(X[row, :, :], tile)
                for i, j in T.Parallel(8, 32):
                    total[i, j] += tile[7 - i, j]
                if feeds_back:
                    T.copy(total, X[k + 1, :, :])
                    T.sync_threads()
            T.copy(total, Y[b, :, :])

    return main


def test_loads_run_one_trip_ahead_for_any_trip_count(plain, rng):
    x, order, trips, y = (
        small(rng, 8, 8, 32),
        rng.permutation(6).astype("i4"),
        np.array([6, 0, 1], "i4"),
        small(rng, 3, 8, 32),
    )
    kernel = plain.compile(running_sum(False))
    plain.run(kernel, x, order, trips, y)
    assert_array_equal(y, [x[order[:count], ::-1].sum(0) for count in trips])
    assert "tile_next" in kernel.get_kernel_source()


def test_a_load_of_what_the_loop_writes_stays_in_place(plain, rng):
    x, y = small(rng, 8, 8, 32), small(rng, 3, 8, 32)
    want = x[0, ::-1] + x[0]
    plain.run(plain.compile(running_sum(True)), x, np.zeros(6, "i4"), np.array([2, 0, 0], "i4"), y)
    assert_array_equal(y[0], want)


@pytest.mark.parametrize("split", [16, 32, 64, 96])
def test_tiles_under_a_thread_branch_share_the_blocks_barriers(plain, rng, split):
    @T.macro
    def turn(X, Trips, Y, side):
        tile, total = T.alloc_shared((8, 8), "float32"), T.alloc_fragment((8, 8), "float32")
        T.clear(total)
        trips = Trips[side]
        for k in T.serial(trips):
            if k == 3:
                break
            if k != 1:
                T.copy(X[k, :, :], tile)
                for i, j in T.Parallel(8, 8):
                    total[i, j] += tile[j, i]
        T.reduce_sum(total, Y[side, :], dim=0)

    @T.prim_func
    def main(X: T.Tensor((5, 8, 8), "float32"), Trips: T.Tensor((2,), "int32"), Y: T.Tensor((2, 8), "float32")):
        with T.Kernel(1, threads=192):
            if T.get_thread_binding() < split:
                turn(X, Trips, Y, 0)
            else:
                turn(X, Trips, Y, 1)

    x, y = small(rng, 5, 8, 8), small(rng, 2, 8)
    plain.run(plain.compile(main), x, np.array([5, 1], "i4"), y)
    assert_array_equal(y, [(x[0] + x[2]).sum(1), x[0].sum(1)])


@pytest.mark.parametrize("split", [32, 128])
def test_a_loop_that_only_some_threads_can_follow_shares_the_blocks_barriers(plain, rng, split):
    @T.prim_func
    def main(X: T.Tensor((8, 8), "float32"), Counts: T.Tensor((4,), "int32"), Y: T.Tensor((8, 8), "float32")):
        with T.Kernel(1, threads=256):
            tile, counts = T.alloc_shared((8, 8), "float32"), T.alloc_shared((4,), "int32")
            total, rounds = T.alloc_fragment((8, 8), "float32"), T.alloc_var("int32", 0)
            if T.get_thread_binding() < split:
                T.copy(Counts, counts)
                T.clear(total)
                while rounds < 3:
                    for k in T.serial(counts[rounds]):
                        T.copy(X, tile)
                        if counts[3] == k:
                            continue
                        for i, j in T.Parallel(8, 8):
                            total[i, j] += tile[j, i] * k
                        if counts[3] + 2 == k:
                            break
                    rounds += 1
                T.copy(total, Y)

    x, y = small(rng, 8, 8), small(rng, 8, 8)
    plain.run(plain.compile(main), x, np.array([3, 0, 9, 1], "i4"), y)
    assert_array_equal(y, x.T * (2 + 0 + 2 + 3))


def test_a_return_beside_a_barrier_of_some_threads_waits_for_it(plain, rng):
    @T.prim_func
    def main(X: T.Tensor((8, 8), "float32"), Y: T.Tensor((8, 8), "float32"), Left: T.Tensor((256,), "int32")):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((8, 8), "float32")
            if T.get_thread_binding() < 128:
                T.copy(X, tile)
                for i, j in T.Parallel(8, 8):
                    Y[i, j] = tile[j, i]
                T.thread_return()
            Left[T.get_thread_binding()] = 1

    x, y, left = rng.standard_normal((8, 8), "float32"), np.zeros((8, 8), "float32"), np.zeros(256, "int32")
    plain.run(plain.compile(main), x, y, left)
    assert (y == x.T).all()
    assert (left == (np.arange(256) >= 128)).all()


def test_a_block_vote_decides_a_loop(plain):
    @T.prim_func
    def main(Y: T.Tensor((96,), "int32")):
        with T.Kernel(1, threads=96):
            t, rounds = T.get_thread_binding(), T.alloc_var("int32", 0)
            while T.syncthreads_or(rounds < t // 16) != 0:
                rounds += 1
            Y[t] = rounds

    y = np.zeros(96, np.int32)
    plain.run(plain.compile(main), y)
    assert_array_equal(y, 5)


def test_a_shuffle_spans_64_lanes_only_on_hip(places, rng):
    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            Y[t] = T.shfl_xor(X[t], 40, width=64)

    x, y = small(rng, 128), small(rng, 128)
    places["simhip"].run(places["simhip"].compile(main), x, y)
    assert_array_equal(y, x[np.arange(128) ^ 40])
    for name in ("simmetal", "sim", "cpu"):
        with pytest.raises(CompileError, match="has 32 lanes"):
            places[name].compile(main)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float8_e4m3fnuz"])
def test_scalar_arguments_of_each_kind(plain, dtype):
    @T.prim_func
    def main(Y: T.Tensor((T.dynamic("n"),), "float32"), value: T.dtype(dtype)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(Y.shape[0]):
                Y[i] = T.float32(value)

    value, y = {"bool": True, "int8": -7, "uint64": 2**63}.get(dtype, -1.5), np.zeros(70, np.float32)
    plain.run(plain.compile(main), y, value)
    assert_array_equal(y, np.float32(value))


def test_metal_refuses_float64_at_its_line():
    @T.prim_func
    def main(X: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                X[i] = T.float64(X[i]) * 0.1

    with pytest.raises(CompileError, match=r"(?s)Metal has no float64.*T\.float64\(X\[i\]\)"):
        tilelang.lower(main, "metal")
