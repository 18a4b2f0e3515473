"""Corners that TileLang's documents leave open, and the forms of its earlier releases.

What is expected was read from the source that the wheels of 0.1.6, 0.1.8 and 0.1.15 generate, unless a test says that
Tilewright differs.
"""

import importlib

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_allclose, assert_array_equal
from tilelang.errors import CompileError


def draw(rng, *shape, dtype=np.int32):
    return rng.integers(1, 100, shape).astype(dtype)


@pytest.mark.refused(metal="no float64")
def test_scalar_corners(on):
    @T.prim_func
    def main(U: T.Tensor((2,), "uint32"), I: T.Tensor((2,), "int32"), D: T.Tensor((8,), "float64")):
        with T.Kernel(1, threads=1):
            D[0] = D[0] * 0.1
            D[1] = U[0] / U[1]
            D[2] = I[0] < U[0]  # unsigned wins, so a negative number is large
            D[3] = (U[0] > 0) + (U[1] > 0)
            D[4] = T.floor(I[0])
            D[5] = T.ceildiv(I[0], I[1])
            D[6] = T.exp(I[1])
            D[7] = T.sqrt(I[1])  # TileLang's does not compile

    d = np.full(8, 3.0)
    on.run(on.compile(main), np.array([7, 2], np.uint32), np.array([-7, 2], np.int32), d)
    assert d[:6].tolist() == [3 * 0.1, 3, 0, 2, -7, -3]
    assert_allclose(d[6:], [np.exp(2), np.sqrt(2)], rtol=1e-6)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: T.int32() / 2,
        lambda: T.float32() // 2,
        lambda: T.int32() << 40,
        lambda: T.int32() << -1,
        lambda: T.reinterpret(T.float16(), "int32"),
        lambda: T.float8_e4m3fn() + T.float8_e5m2(),
        lambda: T.float32x4() + T.float32x2(),
        lambda: min(T.int32(), 3),
    ],
)
def test_what_both_refuse(mistake):
    with pytest.raises(CompileError):
        mistake()


def test_corners_where_tilewright_differs(on, rng):
    @T.prim_func
    def main(X: T.Tensor((4, 32), "int32"), Y: T.Tensor((6, 32), "int32")):
        with T.Kernel(1, threads=32):
            T.copy(X[0, 0:-4], Y[0, 0:-4])
            for k in T.serial(4):
                fresh = T.alloc_var("int32")
                fresh += X[k, T.get_thread_binding()]
                Y[1, T.get_thread_binding()] = fresh
            S = T.alloc_shared(32, "int32")
            for k in T.Pipelined(4, num_stages=2):
                T.copy(X[k, :], S)
                T.copy(S, Y[2, :])
            T.copy(S, Y[3, :])
            F, sums = T.alloc_fragment((4, 32), "int32"), T.alloc_fragment((4, 1), "int32")
            T.copy(X, F)
            T.reduce_sum(F, sums, dim=1)
            for j in T.Parallel(32):
                Y[4, j] = sums[2, 0]
            seeded = T.alloc_reducer(1, "int32", replication="all")
            T.fill(seeded, 5)
            for i, j in T.Parallel(4, 32):
                seeded[0] += F[i, j]
            T.finalize_reducer(seeded)
            T.fill(Y[5, :], seeded[0])

    x, y = draw(rng, 4, 32), np.zeros((6, 32), np.int32)
    on.run(on.compile(main), x, y)
    assert_array_equal(y[:4], [x[0] * (np.arange(32) < 28), x[3], x[3], x[3]])
    assert_array_equal(y[4:].T, [[x[2].sum(), x.sum() + 5]] * 32)


def test_copies_that_tma_could_do_mean_the_same(on, rng):
    @T.prim_func
    def main(X: T.Tensor((100, 64), "float16"), Y: T.Tensor((128, 64), "float16"), Z: T.Tensor((80, 64), "float16")):
        with T.Kernel(1, threads=128):
            S, ones = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            T.annotate_safe_value({X: 7})
            for k in T.Pipelined(2, num_stages=2):
                T.copy(X[k * 64, 0], S)
                T.copy(S, Y[k * 64, 0])
            T.fill(ones, 1)
            T.copy(ones, Z[8:24, :])

    x, y, z = draw(rng, 100, 64, dtype=np.float16), np.zeros((128, 64), np.float16), np.zeros((80, 64), np.float16)
    on.run(on.compile(main), x, y, z)
    assert_array_equal(y, np.pad(x, ((0, 28), (0, 0)), constant_values=7))
    assert_array_equal(z, np.pad(np.ones((16, 64)), ((8, 56), (0, 0))))


def test_shuffles_and_copies_of_earlier_releases(on, rng):
    @T.prim_func
    def main(X: T.Tensor((32, 16), "float16"), Y: T.Tensor((32, 24), "float16"), Z: T.Tensor((3, 32), "float16")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            Z[0, t] = T.shfl_sync(0xFFFFFFFF, X[t, 0], 4)
            Z[1, t] = T.shfl_sync(X[t, 0], 1, 4)
            Z[2, t] = T.shfl_xor(X[t, 0], offset=1)
            S = T.alloc_shared((32, 24), "float16")
            T.clear(S)
            T.ptx_cp_async(T.access_ptr(S[t, 0], "w", 4), T.access_ptr(X[t, 0], "r", 4), 4)
            T.ptx_cp_async(T.address_of(S[t, 8]), T.address_of(X[t, 8]), bytes=16)
            T.ptx_cp_async(T.address_of(S[t, 16]), T.address_of(X[t, 0]), bytes=4)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.copy(S, Y)

    x, y, z = draw(rng, 32, 16, dtype=np.float16), np.ones((32, 24), np.float16), np.ones((3, 32), np.float16)
    on.run(on.compile(main), x, y, z)
    lane = np.arange(32)
    assert_array_equal(z, x[[lane * 0 + 4, lane // 4 * 4 + 1, lane ^ 1], 0])
    assert_array_equal(y, np.hstack([x[:, :4], np.zeros((32, 4)), x[:, 8:], x[:, :2], np.zeros((32, 6))]))


def rows_copied_by(copy):
    @T.prim_func
    def main(X: T.Tensor((32, 8), "float32"), Y: T.Tensor((32, 8), "float32")):
        with T.Kernel(1, threads=32):
            S, t = T.alloc_shared((32, 8), "float32"), T.get_thread_binding()
            T.clear(S)
            copy(S, X, t)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.copy(S, Y)

    return main


def test_cp_async_counts_elements_whatever_its_pointers_cover(on, rng):
    main = rows_copied_by(lambda S, X, t: T.ptx_cp_async(T.address_of(S[t, 0]), T.address_of(X[t, 0]), 4))
    x = draw(rng, 32, 8, dtype=np.float32)
    assert_array_equal(on.run(on.compile(main, out_idx=1), x), x * (np.arange(8) < 4))


@pytest.mark.parametrize(
    ("extent", "size", "words"),
    [
        (1, {"num_elems": 16}, "write bytes=16"),
        (2, {"num_elems": 8}, "(?s)pointers cover.*write bytes=8"),
        (1, {"bytes": 6}, "whole number"),
        (1, {"num_elems": 1, "bytes": 4}, "either"),
        (1, {}, "either"),
    ],
)
def test_cp_async_refuses_a_size_that_does_not_fit(extent, size, words):
    def copy(S, X, t):
        T.ptx_cp_async(T.access_ptr(S[t, 0], "w", extent), T.access_ptr(X[t, 0], "r", extent), **size)

    with pytest.raises(CompileError, match=words):
        rows_copied_by(copy)


@pytest.mark.refused(hip="NVIDIA's instructions", metal="NVIDIA's instructions")
def test_ldmatrix_with_offsets(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((33, 8), "float16"), Y: T.Tensor((32, 8), "float16")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            S, own = T.alloc_shared((33, 8), "float16"), T.alloc_local(16, "float16")
            T.copy(X, S)
            T.ptx_ldmatrix("float16", T.bool(False), 4, ".b16", own.data, 8, T.address_of(S[1, 0]), t * 8)
            T.copy(own[8:], Y[t, :])

    x, y = draw(rng, 33, 8, dtype=np.float16), np.zeros((32, 8), np.float16)
    on_gpu.run(on_gpu.compile(main), x, y)
    assert_array_equal(y, x[1:].reshape(4, 32, 2).swapaxes(0, 1).reshape(32, 8))


def test_numbered_mbarriers(on_hopper, rng):
    @T.prim_func
    def main(X: T.Tensor((2, 128), "int32"), Y: T.Tensor((2, 128), "int32")):
        with T.Kernel(1, threads=256):
            S = T.alloc_shared((2, 128), "int32")
            T.create_list_of_mbarrier(128, 128)
            t = T.get_thread_binding()
            with T.ws(0):
                for k in T.serial(2):
                    S[k, t] = X[k, t]
                    T.mbarrier_arrive(k)
            with T.ws(1):
                T.barrier_wait(0, 0)
                Y[0, t - 128] = S[0, 255 - t]
                T.mbarrier_wait_parity(T.get_mbarrier(1), 0)
                Y[1, t - 128] = S[1, 255 - t]

    x, y = draw(rng, 2, 128), draw(rng, 2, 128)
    on_hopper.run(on_hopper.compile(main), x, y)
    assert_array_equal(y, x[:, ::-1])


def test_arguments_that_changed_places():
    def traced(operation):
        @T.prim_func
        def main():
            with T.Kernel(1):
                a, e = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 4), "int16")
                b, c = T.alloc_shared((32, 64), "float16"), T.alloc_fragment((64, 32), "float16")
                operation(a, e, b, c, T.alloc_fragment(64, "float16"))

        return main.script()

    assert traced(lambda a, e, b, c, _: T.gemm_sp_v2(a, e, b, c, False, True)) == traced(
        lambda a, e, b, c, _: T.gemm_sp(a, e, b, c, transpose_B=True)
    )
    by_place = traced(lambda *tiles: T.reduce_max(*tiles[3:], 1, True, True))
    assert by_place == traced(lambda *tiles: T.reduce_max(*tiles[3:], nan_propagate=True))
    assert by_place != traced(lambda *tiles: T.reduce_max(*tiles[3:], 1, True, 1))


def test_the_nth_set_bit(on, rng):
    @T.prim_func
    def main(Masks: T.Tensor((32,), "uint32"), Found: T.Tensor((32, 7), "uint32")):
        with T.Kernel(1, threads=32):
            for base, k in T.Parallel(32, 7):
                Found[base, k] = T.__fns(Masks[base], base, k - 3)

    def search(mask, base, offset):
        places = range(base, 32) if offset > 0 else range(base, -1, -1) if offset < 0 else [base]
        return ([place for place in places if mask >> place & 1] + [2**32 - 1] * 3)[max(abs(offset), 1) - 1]

    masks, found = rng.integers(0, 2**32, 32, np.uint32), np.zeros((32, 7), np.uint32)
    on.run(on.compile(main), masks, found)
    assert found.tolist() == [[search(int(masks[base]), base, k) for k in range(-3, 4)] for base in range(32)]


def test_few_threads_combine_as_a_tree(on_gpu):
    @T.prim_func
    def main(X: T.Tensor((8,), "bfloat16")):
        with T.Kernel(1, threads=8):
            t, product = T.get_thread_binding(), T.alloc_local(1, "bfloat16")
            with T.attr(T.comm_reducer(lambda a, b: a * b, [T.bfloat16(1)]), "reduce_scope", 0):
                T.tvm_thread_allreduce(T.uint32(1), X[t], True, product[0], t)
            X[t] = product[0]

    x = np.array([3, 11, 5, 13, 7, 9, 15, 19], ml_dtypes.bfloat16)
    want = x
    while len(want) > 1:
        want = want[: len(want) // 2] * want[len(want) // 2 :]
    on_gpu.run(on_gpu.compile(main), x)
    assert_array_equal(x, np.repeat(want, 8))


def test_helpers_of_earlier_releases():
    from tilelang.utils.target import target_is_hopper

    assert [target_is_hopper(each) for each in ("cuda -arch=sm_86", "cuda -arch=sm_90a", "cpu")] == [False, True, False]
    assert tilelang.utils.determine_fp8_type() == "float8_e4m3fn"
    assert importlib.import_module("tilelang.language.utils").index_to_coordinates(7, (2, 4)) == [1, 3]
    assert callable(importlib.import_module("tvm.tirx.stmt_functor").post_order_visit)
