"""Corners in which a kernel could quietly get another value than its source says."""

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T


@pytest.mark.parametrize(
    "dtype",
    ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu", "float4_e2m1fn"],
)
def test_nextafter_steps_in_the_operands_type(on, rng, dtype):
    kind = np.dtype(getattr(ml_dtypes, dtype, dtype))
    with np.errstate(invalid="ignore"):
        every = np.arange(2 ** T.dtype(dtype).bits).astype(f"u{kind.itemsize}").view(kind).astype("float32")
    ladder = np.unique(every[np.isfinite(every)])
    near_zero = np.arange(-4, 4) + np.searchsorted(ladder, 0)
    places = np.concatenate([near_zero.clip(0), [0, len(ladder) - 1], rng.integers(0, len(ladder), 246)])
    goals = np.concatenate([[len(ladder) - 1] * 4, rng.integers(0, len(ladder), 248), places[-4:]])

    @T.prim_func
    def main(X: T.Tensor((2, 256), "float32"), Y: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(256):
                Y[i] = T.nextafter(T.cast(X[0, i], dtype), T.cast(X[1, i], dtype))

    y = np.zeros(256, "float32")
    on.run(on.compile(main), ladder[np.stack([places, goals])], y)
    np.testing.assert_array_equal(y, ladder[places + np.sign(goals - places)])


@pytest.mark.parametrize("threads", [1, 7, 39, (5, 9), (48, 2)])
def test_warp_reductions_leave_out_lanes_that_do_not_exist(on, rng, threads):
    count = int(np.prod(threads))

    @T.prim_func
    def main(X: T.Tensor((count,), "int32"), Y: T.Tensor((3, count), "int32")):
        with T.Kernel(1, threads=threads):
            t = T.get_thread_binding(0) + T.get_thread_binding(1) * T.get_thread_extent(0)
            Y[0, t] = T.warp_reduce_sum(X[t])
            Y[1, t] = T.warp_reduce_min(X[t])
            Y[2, t] = T.warp_reduce_bitand(X[t] | 64)

    x, y = rng.integers(1, 60, count, "int32"), np.zeros((3, count), "int32")
    on.run(on.compile(main), x, y)
    warps = [x[t // 32 * 32 :][:32] for t in range(count)]
    assert y.T.tolist() == [[warp.sum(), warp.min(), np.bitwise_and.reduce(warp | 64)] for warp in warps]


@pytest.mark.refused(metal="cuRAND")
def test_every_thread_of_a_grid_has_its_own_random_stream(on):
    n = T.dynamic("n")

    @T.prim_func
    def main(Noise: T.Tensor((2, 3, n, 2, 16), "uint32")):
        with T.Kernel(n, 3, 2, threads=(16, 2)) as (x, y, z):
            T.rng_init(5)
            Noise[z, y, x, T.get_thread_binding(1), T.get_thread_binding(0)] = T.rng_rand()

    noise = np.zeros((2, 3, 4, 2, 16), "uint32")
    on.run(on.compile(main), noise)
    assert len(np.unique(noise)) == noise.size


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("kind", ["max", "min", "absmax"])
def test_nan_propagate_holds_for_every_float(on, dtype, kind):
    if on.kind == "metal" and dtype == "float64":
        pytest.skip("Metal has no float64")

    @T.prim_func
    def main(X: T.Tensor((4, 64), dtype), Y: T.Tensor((4,), dtype)):
        with T.Kernel(1, threads=128):
            x, ends = T.alloc_fragment((4, 64), dtype), T.alloc_fragment((4,), dtype)
            T.copy(X, x)
            getattr(T, f"reduce_{kind}")(x, ends, nan_propagate=True)
            T.copy(ends, Y)

    x, y = np.ones((4, 64), dtype), np.zeros(4, dtype)
    x[[0, 1, 3], [0, 37, 63]] = np.nan
    on.run(on.compile(main), x, y)
    np.testing.assert_array_equal(y, [np.nan, np.nan, 1, np.nan])


@pytest.mark.parametrize("source", ["global", "shared", "fragment"])
def test_a_copy_stays_inside_its_destination_slice(on, rng, source):
    @T.prim_func
    def main(X: T.Tensor((16, 32), "float32"), rows: T.int32, Y: T.Tensor((3, 24, 32), "float32")):
        with T.Kernel(1, threads=128):
            tile = X if source == "global" else getattr(T, f"alloc_{source}")((16, 32), "float32")
            if source != "global":
                T.copy(X, tile)
            T.copy(tile, Y[0, 2:12, 4:24])
            T.copy(tile, Y[1, 2 : 2 + rows, :])
            T.copy(tile, Y[2, 2:22, :])

    kernel, x = on.compile(main), rng.random((16, 32), "float32")
    for rows in (0, 5, 20):
        y, want = np.zeros((2, 3, 24, 32), "float32")
        want[0, 2:12, 4:24], want[1, 2 : 2 + min(rows, 16)], want[2, 2:18] = x[:10, :20], x[:rows], x
        on.run(kernel, x, rows, y)
        np.testing.assert_array_equal(y, want)


def test_a_slice_that_ends_with_its_tensor_keeps_the_tiles_extents():
    n = T.dynamic("n")

    @T.prim_func
    def main(Y: T.Tensor((n, 32), "float32")):
        with T.Kernel(T.ceildiv(n, 16), threads=128) as b:
            tile = T.alloc_shared((16, 32), "float32")
            T.clear(tile)
            T.copy(tile, Y[b * 16 : T.min(b * 16 + 16, n), :])

    assert "copy(tile[...]," in main.script()


def test_accumulators_that_nothing_cleared_start_from_the_identity(on, rng):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), is_cleared: T.int32, Y: T.Tensor((70, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, product = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            sums, peaks, lows, named = (T.alloc_fragment((64,), "float32") for _ in range(4))
            bins, own = T.alloc_shared((64,), "float32"), T.alloc_local((2,), "float32")
            T.copy(A, a)
            if is_cleared != 0:
                T.clear(product)
            for k in T.serial(2):
                T.gemm(a, a, product)
                T.reduce_sum(a, sums, clear=False)
                T.reduce_max(a, peaks, clear=False)
                for i in T.Parallel(64):
                    lows[i] = T.min(lows[i], -a[i, k])
                    before = named[i]
                    named[i] = before + a[i, k]
                    T.atomic_add(bins[i], a[k, i])
                own[1] += a[0, k]
            T.copy(product, Y[:64, :])
            for row, result in enumerate((sums, peaks, lows, named, bins)):
                T.copy(result, Y[64 + row, :])
            for i in T.Parallel(64):
                Y[69, i] = own[1]

    a, y = rng.integers(-9, 0, (64, 64)).astype("float32"), np.zeros((70, 64), "float32")
    on.run(on.compile(main), a.astype("float16"), 0, y)
    rows = [2 * a.sum(1), a.max(1), (-a[:, :2]).min(1), a[:, :2].sum(1), a[:2].sum(0), np.full(64, a[0, :2].sum())]
    np.testing.assert_array_equal(y, np.vstack([2 * a @ a, *rows]))


def staged(between, tma=False):
    @T.prim_func
    def main(X: T.Tensor((2, 64, 64), "float16"), Y: T.Tensor((2, 64, 64), "float16")):
        with T.Kernel(1, threads=256):
            tiles, barriers = T.alloc_shared((2, 64, 64), "float16"), T.alloc_barrier([128] * 4)
            for role in (0, 1):
                with T.ws(role):
                    values = T.alloc_fragment((64, 64), "float16")
                    T.copy(X[role, :, :], values)
                    T.transpose(values, tiles[role, :, :])
                    if between != "nothing":
                        T.fence_proxy_async()
                        T.mbarrier_arrive(barriers[role])
                    if between == "mbarrier":
                        T.mbarrier_wait_parity(barriers[role], 0)
                    T.copy(tiles[role, :, :], Y[role, :, :], disable_tma=not tma)

    return main


@pytest.mark.parametrize("tma", [True, False])
@pytest.mark.parametrize("between", ["nothing", "arrival", "mbarrier"])
def test_a_tile_operation_follows_its_threads_writes_with_automatic_barriers_off(on_hopper, rng, between, tma):
    options = {"tl.disable_thread_storage_sync": True}
    kernel = on_hopper.compile(staged(between, tma), pass_configs=options)
    x, y = rng.random((2, 64, 64)).astype("float16"), np.zeros((2, 64, 64), "float16")
    on_hopper.run(kernel, x, y)
    np.testing.assert_array_equal(y, x.swapaxes(1, 2))


def test_the_users_own_mbarrier_is_not_doubled():
    def barriers(between):
        options = {"tl.disable_thread_storage_sync": True}
        source = tilelang.compile(staged(between), target="cuda -arch=sm_90a", pass_configs=options).get_kernel_source()
        return source.rpartition("__global__")[2].count("tw_barrier_sync")

    assert barriers("nothing") - barriers("mbarrier") == 2
