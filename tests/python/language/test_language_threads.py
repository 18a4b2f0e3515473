"""Warps, barriers, roles written by hand, and the user's own C++."""

import ctypes

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal


def draw(rng, *shape, dtype=np.int32):
    return rng.integers(-4, 5, shape).astype(dtype)


def test_shuffles_votes_and_warp_reductions(on, rng):
    x = draw(rng, 2, 32)
    lane, warp = np.broadcast_arrays(np.arange(32), np.arange(2)[:, None])

    # Indices and votes go by the hardware's warp. Shuffles, matches and reductions go by 32 lanes everywhere.
    lanes = 64 if on.kind == "hip" else 32
    voters, thread = x.reshape(-1, lanes), 32 * warp + lane

    def each(values):
        return np.broadcast_to(np.reshape(values, (-1, 1)), x.shape)

    cases = [
        (
            lambda v: T.get_lane_idx() + 100 * T.get_warp_idx() + T.get_warp_group_idx(),
            thread % lanes + 100 * (thread // lanes),
        ),
        (lambda v: T.shuffle_elect(32), lane == 0),
        (lambda v: T.shfl_sync(v, 5), each(x[:, 5])),
        (lambda v: T.shfl_xor(v, 3), x[warp, lane ^ 3]),
        (lambda v: T.shfl_up(v, 2), x[warp, np.where(lane < 2, lane, lane - 2)]),
        (lambda v: T.shfl_down(v, 1, width=8), x[warp, np.where(lane % 8 == 7, lane, lane + 1)]),
        (lambda v: T.any_sync(v == 4) != 0, each((voters == 4).any(1))),
        (lambda v: T.all_sync(v > -4) != 0, each((voters > -4).all(1))),
        (lambda v: T.ballot(v > 0), each(((voters > 0) << np.arange(lanes)).sum(1))),
        (lambda v: T.match_any_sync(v), ((x[:, :, None] == x[:, None, :]) << np.arange(32)).sum(2)),
        (T.warp_reduce_sum, each(x.sum(1))),
        (T.warp_reduce_max, each(x.max(1))),
        (T.warp_reduce_bitor, each(np.bitwise_or.reduce(x, 1))),
        (lambda v: T.syncthreads_count(v > 0), each((x > 0).sum())),
    ]

    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Y: T.Tensor((len(cases), 64), "int64")):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            for row, (function, _) in enumerate(cases):
                Y[row, t] = function(X[t])
                T.sync_warp()

    y = np.zeros((len(cases), 64), np.int64)
    on.run(on.compile(main), x.ravel(), y)
    assert_array_equal(y, [want.ravel() for _, want in cases])


def test_allreduce_raw_accesses_and_early_exit(on, rng):
    @T.prim_func
    def main(X: T.Tensor((2, 32, 16), "int8"), Y: T.Tensor((2, 32, 16), "int8"), Dots: T.Tensor((2, 32), "int32")):
        with T.Kernel(1, threads=(32, 2)):
            t, row = T.get_thread_binding(0), T.get_thread_binding(1)
            T.stg128(Y[row, t, 0], T.ldg128(X[row, t, 0], pred=t % 2 == 0))
            dot, total = T.alloc_local(1, "int32"), T.alloc_local(1, "int32")
            dot[0] = T.__ldg(X[row, t, 15])
            T.dp4a(X[row, t, 0], X[row, t, 4], dot[0])
            with T.attr(
                T.comm_reducer(lambda a, b: a + b, [T.int32(0)]),
                "reduce_scope",
                T.reinterpret(T.uint64(0), dtype="handle"),
            ):
                T.evaluate(T.tvm_thread_allreduce(T.uint32(1), dot[0], True, total[0], t, dtype="handle"))
            if t >= 20:
                T.thread_return()
            Dots[row, t] = total[0]

    x, y, dots = draw(rng, 2, 32, 16, dtype=np.int8), np.ones((2, 32, 16), np.int8), np.zeros((2, 32), np.int32)
    on.run(on.compile(main), x, y, dots)
    assert_array_equal(y, x * (np.arange(32) % 2 == 0)[:, None])
    totals = (x[..., :4] * x[..., 4:8]).sum((1, 2)) + x[..., 15].sum(1)
    assert_array_equal(dots, totals[:, None] * (np.arange(32) < 20))


@pytest.mark.needs_cuda_source
def test_own_cxx(on, rng):
    @T.macro
    def add_into(dst, src):
        T.import_source("__device__ void add_into(int* dst, const int* src) { *dst += *src * FACTOR; }")
        T.call_extern("handle", "add_into", dst, src)

    @T.prim_func
    def main(X: T.Tensor((32,), "int32"), Y: T.Tensor((32,), "int32")):
        T.annotate_compile_flags(["-DFACTOR=3"])
        with T.Kernel(1, threads=32, prelude="__device__ int squared(int x) { return x * x; }"):
            t = T.get_thread_binding()
            S = T.alloc_shared(32, "int32")
            S[t] = T.call_pure_extern("int32", "squared", X[t])
            add_into(T.address_of(Y[t]), T.access_ptr(S[31 - t], "r"))
            add_into(Y.access_ptr("rw", offset=t), T.tvm_access_ptr(T.type_annotation("int32"), X.data, t, 1, 1))

    x, y = draw(rng, 32), draw(rng, 32)
    want = y + 3 * x[::-1] ** 2 + 3 * x
    on.run(on.compile(main), x, y)
    assert_array_equal(y, want)


def test_explicit_asynchronous_copies(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((2, 32, 4), "int32"), Y: T.Tensor((32, 4), "int32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            first, second = T.alloc_shared((32, 4), "int32"), T.alloc_shared((32, 4), "int32")
            with T.attr("default", "async_scope", 1):
                T.async_copy(X[0, :, :], first)
            T.ptx_cp_async(T.access_ptr(second[t, 0], "w", 4), T.access_ptr(X[1, t, 0], "r", 4), 4, t < 20)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            for i, j in T.Parallel(32, 4):
                Y[i, j] = first[31 - i, j] * 10 + second[31 - i, j]

    x, y = draw(rng, 2, 32, 4), draw(rng, 32, 4)
    on_gpu.run(on_gpu.compile(main), x, y)
    assert_array_equal(y[::-1], x[0] * 10 + x[1] * (np.arange(32) < 20)[:, None])


@pytest.mark.refused(hip="no named barriers", metal="no named barriers")
def test_named_barriers_hand_data_between_warps(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((32,), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            S = T.alloc_shared(32, "int32")
            if t < 32:
                S[t] = X[t]
                T.named_barrier_arrive(3, 64)
            else:
                T.sync_threads(3, 64)
                Y[t - 32] = S[63 - t]

    x, y = draw(rng, 32), draw(rng, 32)
    on_gpu.run(on_gpu.compile(main), x, y)
    assert_array_equal(y, x[::-1])


@pytest.mark.parametrize("automatic_barriers", [True, False])
@pytest.mark.refused(hip="run side by side", metal="run side by side")
def test_roles_written_by_hand(on_hopper, rng, automatic_barriers):
    @T.prim_func
    def main(A: T.Tensor((64, 256), "float16"), B: T.Tensor((256, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((2, 64, 64), "float16"), T.alloc_shared((2, 64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            full, free = T.alloc_barrier([128, 128]), T.alloc_barrier([128, 128])
            T.pdl_sync()
            with T.ws(0):
                T.dec_max_nreg(40)
                for k in T.serial(4):
                    T.mbarrier_wait_parity(free[k % 2], k // 2 % 2 ^ 1)
                    T.tma_copy(A[0, k * 64], a[k % 2, :, :], barrier=full[k % 2])
                    T.tma_copy(B[k * 64 : (k + 1) * 64, :], b[k % 2, :, :], barrier=full[k % 2])
                    T.mbarrier_arrive(full[k % 2])
            with T.ws(1):
                T.inc_max_nreg(232)
                for k in T.serial(4):
                    T.barrier_wait(full[k % 2], k // 2 % 2)
                    T.wgmma_gemm(a[k % 2, :, :], b[k % 2, :, :], c, clear_accum=k == 0)
                    T.wait_wgmma(0)
                    T.warpgroup_fence_operand(c)
                    T.barrier_arrive(free[k % 2])
                T.copy(c, C)
            T.pdl_trigger()

    a, b, c = draw(rng, 64, 256, dtype=np.float16), draw(rng, 256, 64, dtype=np.float16), np.zeros((64, 64), np.float32)
    kernel = on_hopper.compile(main, pass_configs={"tl.disable_thread_storage_sync": not automatic_barriers})
    on_hopper.run(kernel, a, b, c)
    assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.refused(hip="no clusters", metal="no clusters")
def test_clusters_exchange_shared_memory(on_hopper, rng):
    @T.prim_func
    def main(X: T.Tensor((4, 64), "float16"), Y: T.Tensor((3, 4, 64), "float16")):
        with T.ClusterKernel(4, cluster_dims=2, threads=32) as b:
            own, theirs, signalled, common = (T.alloc_shared(64, "float16") for _ in range(4))
            arrived = T.alloc_cluster_barrier(1)
            row = b + T.get_block_binding(1)
            T.copy_cluster(X[row, :], common, cluster_mask=0b11)
            T.copy(common, Y[2, b, :])
            T.copy(X[b, :], own)
            T.cluster_sync()
            T.copy_cluster(own, theirs, dst_block=1 - T.block_rank_in_cluster())
            T.cluster_sync()
            T.copy(theirs, Y[0, b, :])
            T.copy_cluster(own, signalled, dst_block=1 - T.block_rank_in_cluster(), remote_barrier=arrived[0])
            T.mbarrier_wait_parity(arrived, 0)
            for i in T.Parallel(64):
                Y[1, b, i] = signalled[63 - i] + 100 * T.get_cluster_id()

    x, y = draw(rng, 4, 64, dtype=np.float16), draw(rng, 3, 4, 64, dtype=np.float16)
    on_hopper.run(on_hopper.compile(main), x, y)
    assert_array_equal(
        y, [x[[1, 0, 3, 2]], x[[1, 0, 3, 2], ::-1] + np.array([[0], [0], [100], [100]]), x[[0, 0, 2, 2]]]
    )


@pytest.mark.refused(metal="no T.print")
def test_print(on, capfd):
    @T.prim_func
    def main(X: T.Tensor((2,), "float32")):
        with T.Kernel(1, threads=32):
            F = T.alloc_fragment(2, "float32")
            T.copy(X, F)
            T.print(F, msg='100% "sure"')
            if T.get_thread_binding() == 3:
                T.print(X[1] > 0, msg="sign")

    on.run(on.compile(main), np.array([1, 2.5], np.float32))
    ctypes.CDLL(None).fflush(None)
    lines = [line for line in capfd.readouterr().out.splitlines() if line.startswith("msg=")]
    head = """msg='100% "sure"' BlockIdx=(0, 0, 0), ThreadIdx=(0, 0, 0): buffer=F"""
    assert sorted(lines)[:2] == [f"{head}, index={i}, dtype=float value={v:f}" for i, v in enumerate((1, 2.5))]
    assert len(lines) == 3 and "ThreadIdx=(3, 0, 0)" in sorted(lines)[2]


def test_a_barrier_in_a_parallel_loop_smaller_than_the_block(on, rng):
    @T.prim_func
    def main(X: T.Tensor((40,), "int32"), Y: T.Tensor((40,), "int32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(40):
                mirror = 39 - i
                X[i] += mirror
                T.sync_threads()
                Y[i] = X[mirror]

    x, y = draw(rng, 40), draw(rng, 40)
    want = x[::-1] + np.arange(40)
    on.run(on.compile(main), x, y)
    assert_array_equal(y, want)


@pytest.mark.refused(hip="cannot run the CUDA kernel", metal="cannot run the CUDA kernel")
def test_a_kernel_written_in_cuda(on_gpu, rng, tmp_path):
    path = tmp_path / "negate.cu"
    path.write_text('extern "C" __global__ void negate(int* X) { X[blockIdx.x * 32 + threadIdx.x] *= -1; }')

    @T.prim_func
    def main(X: T.Tensor((64,), "int32")):
        T.CUDASourceCodeKernel(2, threads=32, source_code_or_path=path, entry_name="negate")

    x = draw(rng, 64)
    want = -x
    on_gpu.run(on_gpu.compile(main), x)
    assert_array_equal(x, want)


def test_spellings_of_earlier_releases(on, rng):
    m = T.symbolic("m")

    @T.prim_func
    def main(A: T.Buffer((m, 32), "float16"), handle: T.handle):
        C = T.match_buffer(handle, (m, 64), "float32")
        with T.Kernel(T.cdiv(m, 64)) as b:
            a, c = T.alloc_shared([64, 32], "float16"), T.alloc_fragment([64, 64], "float")
            T.copy(A[b * 64, 0], a)
            T.gemm_v1(a, a, c, transpose_B=True, clear_accum=True)
            T.gemm(a, a, c, transpose_B=True, wg_wait=-1)
            if on.name in ("sim", "cuda"):
                T.wait_wgmma(0)
            T.copy(c, C[b * 64, 0])

    a, c = draw(rng, 64, 32, dtype=np.float16), draw(rng, 64, 64, dtype=np.float32)
    on.run(on.compile(main, pass_configs={tilelang.PassConfigKey.TL_DISABLE_FAST_MATH: True}), a, c)
    assert_array_equal(c, 2 * a.astype(np.float32) @ a.T)


@pytest.mark.refused(metal="no assertions")
def test_assertions_stop_a_kernel(on):
    if on.device == "cuda":
        pytest.skip("a failed assertion spoils the process's CUDA context")

    @T.prim_func
    def main(X: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            assert X[0] > 0, "the first is not positive"
            T.device_assert(X[1] > 0, "the second is not positive")

    kernel = on.compile(main)
    on.run(kernel, np.array([1, 1], np.int32))
    for values, which in (([0, 1], "first"), ([1, 0], "second")):
        with pytest.raises(RuntimeError, match=f"the {which} is not positive"):
            on.run(kernel, np.array(values, np.int32))


@T.macro
def group_in_a_variable(tx):
    group = T.alloc_var("int32")
    group = tx // 64
    return group


@pytest.mark.parametrize("group_of", [group_in_a_variable, lambda tx: T.shfl_sync(tx // 64, 0)], ids=["var", "shuffle"])
def test_a_branch_on_a_value_of_the_thread_index(on, rng, group_of):
    @T.prim_func
    def main(A: T.Tensor((8, 128), "float32"), Sums: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=128):
            group = group_of(T.get_thread_binding())
            if group == 1:
                tile, sums = T.alloc_fragment((8, 128), "float32"), T.alloc_fragment((8,), "float32")
                T.copy(A, tile)
                T.reduce_sum(tile, sums)
                T.copy(sums, Sums)

    a = rng.integers(-9, 10, (8, 128)).astype(np.float32)
    np.testing.assert_array_equal(on.run(on.compile(main, out_idx=1), a), a.sum(1))


@pytest.mark.parametrize("group_of", [group_in_a_variable, lambda tx: T.shfl_sync(tx // 64, 0)], ids=["var", "shuffle"])
def test_a_copy_at_a_value_of_the_thread_index(on, rng, group_of):
    @T.prim_func
    def main(A: T.Tensor((128, 8), "int32"), B: T.Tensor((2, 128, 8), "int32")):
        with T.Kernel(1, threads=128):
            tx = T.get_thread_binding()
            group = group_of(tx)
            if tx % 64 == 0:
                T.copy(A, B[group, :, :])

    a = draw(rng, 128, 8)
    np.testing.assert_array_equal(on.run(on.compile(main, out_idx=1), a), [a, a])
