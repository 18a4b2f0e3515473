"""What libraries of kernels do and examples seldom show: their own division of work, barriers and types."""

import ml_dtypes
import numpy as np
import pytest
import tilelang.language as T
from numpy.testing import assert_array_equal
from tilelang.errors import CompileError

CUDA_PLACES = ("sim", "sim80", "sim100", "sim120", "cuda", "cuda80")
NO_BARRIERS = {"tl.disable_thread_storage_sync": True}


def draw(rng, *shape, dtype=np.int32):
    return rng.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("copy", [T.copy, T.async_copy])
def test_a_thread_needs_no_barrier_for_what_it_copied_itself(on, rng, copy):
    by_rows = T.Fragment((32, 16), forward_fn=lambda i, j: (i, j))

    @T.prim_func
    def main(X: T.Tensor((2, 32, 16), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            t, S = T.get_thread_binding(), T.alloc_shared((32, 16), "int32")
            copy(X[1, :, :], S, loop_layout=by_rows)
            T.ptx_wait_group(0)
            for j in T.serial(16):
                Y[t] += S[t, j]

    x, y = draw(rng, 2, 32, 16), np.zeros(32, np.int32)
    kernel = on.compile(main, pass_configs=NO_BARRIERS)
    on.run(kernel, x, y)
    assert_array_equal(y, x[1].sum(1))
    assert ("cp.async.cg" in kernel.get_kernel_source()) == (copy is T.async_copy and on.name in CUDA_PLACES)


@pytest.mark.parametrize("automatic_barriers", [True, False])
def test_a_lone_warp_feeds_a_warp_group(on_hopper, rng, automatic_barriers):
    @T.prim_func
    def main(A: T.Tensor((2, 64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=160):
            a, c = T.alloc_shared((2, 64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            full = T.alloc_barrier([32, 32])
            if T.get_thread_binding() >= 128:
                T.tma_copy(A[0, :, :], a[0, :, :], barrier=full[0])
                T.mbarrier_expect_tx(full[0], 0)
                T.mbarrier_arrive(full[0])
                T.tma_copy(A[1, :, :], a[1, :, :], barrier=full[1])
                T.mbarrier_arrive_expect_tx(full[1], 0)
            else:
                for k in T.serial(2):
                    T.mbarrier_wait_parity(full[k], 0)
                    T.wgmma_gemm(a[k, :, :], a[k, :, :], c, transpose_B=True, clear_accum=k == 0)
                    T.wait_wgmma(0)
                T.copy(c, C)

    a, c = draw(rng, 2, 64, 64, dtype=np.float32), np.zeros((64, 64), np.float32)
    kernel = on_hopper.compile(main, pass_configs={} if automatic_barriers else NO_BARRIERS)
    on_hopper.run(kernel, a.astype(np.float16), c)
    assert_array_equal(c, (a @ a.swapaxes(1, 2)).sum(0))


def test_hopper_hints_where_they_have_a_meaning(on, rng):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), C: T.Tensor((2, 64, 64), "float32")):
        with T.Kernel(1, threads=256):
            a = T.alloc_shared((64, 64), "float16")
            T.pdl_sync()
            T.copy(A, a, disable_tma=True)
            T.fence_proxy_async()
            T.sync_threads()
            for group in (0, 1):
                with T.ws(group):
                    c = T.alloc_fragment((64, 64), "float32")
                    T.set_max_nreg((104, 232)[group], group)
                    T.wgmma_gemm(a, a, c, transpose_B=group == 1, clear_accum=True)
                    T.wait_wgmma(0)
                    T.warpgroup_fence_operand(c)
                    T.copy(c, C[group, :, :])
            T.pdl_trigger()

    if on.name.endswith(("80", "100", "120")):
        with pytest.raises(CompileError, match="sm_90|WGMMA"):
            on.compile(main)
        return
    a, c = draw(rng, 64, 64, dtype=np.float32), np.zeros((2, 64, 64), np.float32)
    on.run(on.compile(main), a.astype(np.float16), c)
    assert_array_equal(c, [a @ a, a @ a.T])


@pytest.mark.parametrize("form", ["for", "while", "break", "branch", "warps"])
def test_threads_exchange_in_a_loop_that_they_leave_at_different_times(on, rng, form):
    @T.macro
    def step(S, t, k):
        theirs = S[t ^ 37]
        if theirs % 3 != 0:
            S[t] = theirs + k

    @T.prim_func
    def main(Trips: T.Tensor((128,), "int32"), X: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            t, S = T.get_thread_binding(), T.alloc_shared(128, "int32")
            T.copy(X, S)
            if form == "for":
                for k in T.serial(Trips[t]):
                    step(S, t, k)
            elif form == "while":
                k = T.alloc_var("int32", -1)
                while k + 1 < Trips[t]:
                    k += 1
                    if k == 2:
                        continue
                    step(S, t, k)
            elif form == "break":
                for k in T.serial(5):
                    if k == Trips[t]:
                        break
                    step(S, t, k)
            elif form == "branch":
                if Trips[t] > 1:
                    for k in T.serial(Trips[0]):
                        step(S, t, k)
            elif t >= 64:
                for k in T.serial(Trips[t]):
                    step(S, t, k)
            T.sync_threads()
            T.copy(S, X)

    trips, x, t = rng.integers(0, 5, 128, np.int32), rng.integers(0, 99, 128, np.int32), np.arange(128)
    trips[0], want = 4, x.copy()
    for k in range(4):
        active = {"while": (k < trips) & (k != 2), "branch": trips > 1, "warps": (k < trips) & (t >= 64)}
        want = np.where(active.get(form, k < trips) & (want[t ^ 37] % 3 != 0), want[t ^ 37] + k, want)
    on.run(on.compile(main), trips, x)
    assert_array_equal(x, want)


def test_loops_over_a_threads_own_elements_stay_apart(on_gpu, rng):
    @T.prim_func
    def main(X: T.Tensor((32, 8), "int32"), n: T.int32):
        with T.Kernel(1, threads=32):
            t, S = T.get_thread_binding(), T.alloc_shared((32, 8), "int32")
            flat = T.reshape(S, 256)
            T.copy(X, S)
            for i in T.serial(t, n, 32):
                flat[2 * i + 1] += flat[2 * i]
            j = T.alloc_var("int32", 1)
            while j < t % 8:
                S[t, j] += S[t, j - 1]
                j += 1
            T.copy(S, X)

    x = draw(rng, 32, 8)
    want = x.copy()
    want.ravel()[1:200:2] += want.ravel()[0:200:2]
    for t, row in enumerate(want):
        row[: t % 8] = row[: t % 8].cumsum()
    kernel = on_gpu.compile(main)
    on_gpu.run(kernel, x, 100)
    assert_array_equal(x, want)
    assert "anyone_running" not in kernel.get_kernel_source()


def test_allocations_in_loops_and_branches_with_dynamic_sizes(on, rng):
    rows, columns = T.dynamic("rows, columns")

    @T.prim_func
    def main(X: T.Tensor((rows, columns), "int32"), Y: T.Tensor((rows,), "int32")):
        totals = T.alloc_global((rows, T.ceildiv(columns, 24)), "int32")
        with T.Kernel(2, threads=96) as worker:
            for i, k in T.Persistent([rows, T.ceildiv(columns, 24)], 2, worker):
                total = T.alloc_fragment(1, "int32")
                if i % 2 == 0:
                    S = T.alloc_shared(24, "int32")
                    T.copy(X[i, k * 24], S)
                    T.reduce_sum(S, total)
                else:
                    F = T.alloc_fragment(24, "int32")
                    T.copy(X[i, k * 24], F)
                    T.reduce_abssum(F, total)
                T.copy(total, totals[i, k : k + 1])
        with T.Kernel(1, threads=32):
            for i in T.Parallel(rows):
                for k in T.serial(totals.shape[1]):
                    Y[i] += totals[i, k]

    kernel = on.compile(main)
    for shape in ((5, 70), (1, 3), (0, 9)):
        x, y = draw(rng, *shape), np.zeros(shape[0], np.int32)
        on.run(kernel, x, y)
        assert_array_equal(y, np.where(np.arange(len(x))[:, None] % 2, abs(x), x).sum(1))


@pytest.mark.needs_cuda_source
def test_compile_flags_reach_imported_code(on, rng):
    prelude = "#include <tl_templates/cuda/common.h>\nTL_DEVICE int scaled(int x) { return x * FACTOR; }"

    @T.prim_func
    def main(X: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32, prelude=prelude):
            t = T.get_thread_binding()
            scaled = T.call_extern("int32", "scaled", X[t])
            X[t] = T.warp_reduce_min(scaled) * 1000 + T.warp_reduce_bitand(scaled | 6)

    for factor in (3, 5):
        x = draw(rng, 32)
        want = (x * factor).min() * 1000 + np.bitwise_and.reduce(x * factor | 6)
        on.run(on.compile(main, compile_flags=["-O3", "-include", "tl_templates/cuda/gemm.h", f"-DFACTOR={factor}"]), x)
        assert_array_equal(x, want)


def test_copies_that_narrow_to_8_and_4_bits(on, rng):
    @T.prim_func
    def main(X: T.Tensor((8, 64), "float32"), Packed: T.Tensor((8, 32), "uint8"), Y: T.Tensor((3, 8, 64), "float32")):
        with T.Kernel(1, threads=64):
            for row, dtype in enumerate(("float8_e4m3fn", "float8_e5m2", "float4_e2m1fn")):
                S = T.alloc_shared((8, 64), dtype)
                T.copy(X, S)
                T.copy(S, Y[row, :, :])
            T.copy(T.view(S, (8, 32), "uint8"), Packed)

    x = rng.uniform(-8, 8, (8, 64)).astype(np.float32)
    packed, y = np.zeros((8, 32), np.uint8), np.zeros((3, 8, 64), np.float32)
    on.run(on.compile(main), x, packed, y)
    narrow = [
        x.astype(ml_dtypes.float8_e4m3fn),
        x.astype(ml_dtypes.float8_e5m2),
        x.clip(-6, 6).astype(ml_dtypes.float4_e2m1fn),
    ]
    assert_array_equal(y, [each.astype(np.float32) for each in narrow])
    assert_array_equal(packed, narrow[2].view(np.uint8).reshape(8, 32, 2) @ [1, 16])


def test_a_product_of_four_bit_integers(on, rng):
    @T.prim_func
    def main(A: T.Tensor((32, 128), "int4"), B: T.Tensor((16, 128), "int4"), C: T.Tensor((32, 16), "int32")):
        with T.Kernel(1, threads=64):
            a, b = T.alloc_shared(A.shape, "int4"), T.alloc_shared(B.shape, "int4")
            c = T.alloc_fragment(C.shape, "int32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    a, b, c = rng.integers(-8, 8, (32, 128)), rng.integers(-8, 8, (16, 128)), np.zeros((32, 16), np.int32)
    on.run(on.compile(main), *((each[:, ::2] & 15 | each[:, 1::2] << 4).astype(np.int8) for each in (a, b)), c)
    assert_array_equal(c, a @ b.T)


def test_fields_of_a_local_buffer_are_packed_by_shifts(on, rng):
    @T.prim_func
    def main(X: T.Tensor((3, 32), "uint16"), Y: T.Tensor((3, 32), "uint32")):
        with T.Kernel(1, threads=32):
            own = T.alloc_local(3, "uint16")
            T.annotate_layout({own: T.Fragment((3,), forward_thread_fn=lambda i: i)})  # which has no effect
            t = T.get_thread_binding()
            T.copy(X[:, t], own)
            Y[0, t] = T.cast(own[0] << 20, "uint32") | T.cast(own[1] << 8, "uint32") | T.cast(own[2] >> 4, "uint32")
            Y[1, t] = T.uint32(own[0]) << 16 | own[1]
            Y[2, t] = T.cast(own[1] << 8, "uint32")

    x, y = rng.integers(0, 4096, (3, 32), np.uint16), np.zeros((3, 32), np.uint32)
    on.run(on.compile(main), x, y)
    a, b, c = x.astype(np.uint32)
    assert_array_equal(y, [a << 20 | b << 8 | c >> 4, a << 16 | b, b << 8])


def test_a_statement_reads_before_any_thread_writes(on, rng):
    @T.prim_func
    def main(X: T.Tensor((128,), "int32"), Y: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=128):
            t, S, total = T.get_thread_binding(), T.alloc_shared(128, "int32"), T.alloc_shared(1, "int32")
            T.copy(X, S)
            total[0] = 0
            for k in T.serial(7):
                if t >= 1 << k:
                    S[t] += S[t - (1 << k)]
                total[0] += Y[1]
            T.copy(S, X)
            Y[0] = total[0]

    x, y = draw(rng, 128), np.array([0, 3], np.int32)
    want = x.cumsum()
    on.run(on.compile(main), x, y)
    assert_array_equal(x, want)
    assert y[0] == 21


def test_a_tree_reduction_keeps_its_steps_whole(on_gpu):
    @T.prim_func
    def main(X: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            t, S = T.get_thread_binding(), T.alloc_shared(128, "int32")
            T.copy(X, S)
            for k in T.serial(7):
                if t < 64 >> k:
                    S[t] += S[t + (64 >> k)]
            X[t] = S[0]

    kernel, x = on_gpu.compile(main), np.arange(128, dtype=np.int32)
    on_gpu.run(kernel, x)
    assert_array_equal(x, 127 * 64)
    assert "S_next" not in kernel.get_kernel_source()


@pytest.mark.refused(hip="sync_grid", metal="sync_grid")
def test_blocks_meet_and_keep_their_own_values(on, rng):
    @T.prim_func
    def main(X: T.Tensor((3, 32), "int32"), Y: T.Tensor((3, 32), "int32"), rounds: T.int32):
        with T.Kernel(3, threads=32) as b:
            t, S, F = T.get_thread_binding(), T.alloc_shared(32, "int32"), T.alloc_fragment(32, "int32")
            first, total = X[b, t], T.alloc_var("int32")
            T.clear(F)
            for k in T.serial(rounds):
                T.copy(X[(b + 1) % 3, :], S)
                T.sync_grid()
                total += S[31 - t] * k
                for i in T.Parallel(32):
                    F[i] += S[i]
                    X[b, i] = S[i] + 1
                T.sync_grid()
            T.copy(F, S)
            Y[b, t] = first + total + S[t]

    kernel = on.compile(main)
    for rounds in (0, 4):
        x, y = draw(rng, 3, 32), draw(rng, 3, 32)
        seen = [np.roll(x, -k - 1, 0) + k for k in range(rounds)]
        want = x + sum(each + each[:, ::-1] * k for k, each in enumerate(seen))
        on.run(kernel, x, y, rounds)
        assert_array_equal(y, want)


def test_mbarriers_and_clusters_without_roles(on, rng):
    if on.name not in ("cpu", "sim", "cuda"):
        pytest.skip("needs sm_90")

    @T.prim_func
    def main(X: T.Tensor((4, 2, 8, 64), "float16"), Y: T.Tensor((2, 4, 8, 64), "float16")):
        with T.ClusterKernel(4, cluster_dims=2, threads=128) as b:
            S, F = T.alloc_shared((8, 64), "float16"), T.alloc_fragment((8, 64), "float16")
            loaded = T.alloc_barrier(128)
            T.clear(F)
            for k in T.serial(2):
                T.tma_copy(X[b, k, :, :], S, barrier=loaded)
                T.mbarrier_arrive(loaded)
                T.mbarrier_wait_parity(loaded, k)
                for i, j in T.Parallel(8, 64):
                    F[i, j] += S[i, j]
            for i, j in T.Parallel(8, 64):
                Y[0, b, i, j] = F[i, j]
            T.cluster_sync()
            for i, j in T.Parallel(8, 64):
                Y[1, b, i, j] = Y[0, b + 1 - 2 * T.block_rank_in_cluster(), i, j] - F[i, j]

    x, y = draw(rng, 4, 2, 8, 64, dtype=np.float16), np.zeros((2, 4, 8, 64), np.float16)
    on.run(on.compile(main), x, y)
    assert_array_equal(y, [x.sum(1), x.sum(1)[[1, 0, 3, 2]] - x.sum(1)])


def test_a_loop_that_updates_a_whole_fragment_stops_at_its_end(on, rng):
    @T.prim_func
    def main(X: T.Tensor((16, 16), "int32")):
        with T.Kernel(1, threads=32):
            F = T.alloc_fragment((16, 16), "int32")
            T.copy(X, F)
            for i, j in T.Parallel(16, 64):
                F[i, j] *= i
            T.copy(F, X)

    x = draw(rng, 16, 16)
    want = x * np.arange(16)[:, None]
    on.run(on.compile(main), x)
    assert_array_equal(x, want)


@pytest.mark.refused(hip="different branches", metal="different branches")
def test_without_automatic_barriers_two_branches_meet(on, rng):
    @T.prim_func
    def main(X: T.Tensor((128,), "int32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=256):
            t, S = T.get_thread_binding(), T.alloc_shared(128, "int32")
            if t < 128:
                T.sync_threads()
                Y[t] = S[127 - t]
            else:
                S[t - 128] = X[t - 128]
                T.sync_threads()

    if on.name == "cpu":
        with pytest.raises(CompileError, match="joins threads in different branches"):
            on.compile(main, pass_configs=NO_BARRIERS)
        return
    x, y = draw(rng, 128), draw(rng, 128)
    on.run(on.compile(main, pass_configs=NO_BARRIERS), x, y)
    assert_array_equal(y, x[::-1])
