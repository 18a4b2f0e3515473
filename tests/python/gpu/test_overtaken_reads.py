"""TMA must not overwrite what a thread has yet to read. The simulator reports a missing fence at any size; a card shows
it only with many blocks on each multiprocessor."""

import numpy as np
import pytest
import tilelang.language as T


def numbers(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float16)


@pytest.mark.parametrize("stages", [1, 2])
def test_a_slot_is_refilled_only_after_its_ldmatrix(on_hopper, rng, stages):
    m, n, k = (2048, 2048, 1024) if on_hopper.device == "cuda" else (8, 128, 128)

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor((k, n), "float16"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(n // 128, m // 8, threads=128) as (x, y):
            a, b = T.alloc_fragment((8, 32), "float16"), T.alloc_shared((32, 128), "float16")
            total = T.alloc_fragment((8, 128), "float32")
            T.clear(total)
            for step in T.Pipelined(k // 32, num_stages=stages):
                T.copy(A[y * 8, step * 32], a)
                T.copy(B[step * 32, x * 128], b)
                T.gemm(a, b, total)
            T.copy(total, C[y * 8, x * 128])

    a, b = numbers(rng, m, k), numbers(rng, k, n)
    kernel = on_hopper.compile(main, out_idx=2)
    assert "by the producer" in str(kernel.explain())
    np.testing.assert_array_equal(on_hopper.run(kernel, a, b), a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize("how", ["plainly", "in a condition", "before a continue", "before a loop"])
def test_the_users_load_follows_the_reads_of_the_last_one(on_hopper, rng, how):
    @T.prim_func
    def main(A: T.Tensor((4, 128), "float32"), B: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            tile, full = T.alloc_shared((128,), "float32"), T.alloc_barrier(128)
            thread, total = T.get_thread_binding(), T.alloc_var("float32", 0)
            for step in T.serial(4):
                T.tma_copy(A[step, :], tile, barrier=full)
                T.mbarrier_arrive(full)
                T.mbarrier_wait_parity(full, step % 2)
                if how == "in a condition":
                    if tile[0] > 0:
                        T.sync_threads()
                        total += 1
                else:
                    total += tile[127 - thread]
                if how == "before a continue":
                    if step == 1:
                        continue
                    total += tile[thread]
                if how == "before a loop":
                    for _ in T.serial(step):
                        T.sync_threads()
            B[thread] = total

    a = numbers(rng, 4, 128).astype(np.float32)
    a[:, 0] = 1, -1, 2, 3
    expected = a.sum(0)[::-1] + (a[[0, 2, 3]].sum(0) if how == "before a continue" else 0)
    result = on_hopper.run(on_hopper.compile(main, out_idx=1), a)
    np.testing.assert_array_equal(result, 3 if how == "in a condition" else expected)


def test_a_role_hands_back_what_it_has_read(on_hopper, rng):
    @T.prim_func
    def main(A: T.Tensor((4, 128), "float32"), B: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=256):
            tile, full, empty = T.alloc_shared((128,), "float32"), T.alloc_barrier(128), T.alloc_barrier(128)
            thread, total = T.get_thread_binding(), T.alloc_var("float32", 0)
            with T.ws(1):
                for step in T.serial(4):
                    T.mbarrier_wait_parity(empty, (step + 1) % 2)
                    T.tma_copy(A[step, :], tile, barrier=full)
                    T.mbarrier_arrive(full)
            with T.ws(0):
                for step in T.unroll(4):
                    T.mbarrier_wait_parity(full, step % 2)
                    total += tile[thread]
                    T.mbarrier_arrive(empty)
                B[thread] = total

    a = numbers(rng, 4, 128).astype(np.float32)
    np.testing.assert_array_equal(on_hopper.run(on_hopper.compile(main, out_idx=1), a), a.sum(0))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_store_is_fenced_only_if_threads_read_its_tensor(on_hopper, rng, in_place):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            tile, old = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float16")
            T.copy(A, tile)
            T.copy(B if in_place else A, old)
            T.sync_threads()
            T.copy(tile, B)
            T.copy(old, C)

    a, b = numbers(rng, 2, 64, 64)
    kernel, expected = on_hopper.compile(main, out_idx=2), (b if in_place else a).copy()
    np.testing.assert_array_equal(on_hopper.run(kernel, a, b), expected)
    np.testing.assert_array_equal(b, a)
    body = kernel.get_kernel_source().partition('extern "C"')[2]
    assert "tw_tma_store" in body and ("tw_fence_proxy_async_all" in body) == in_place
