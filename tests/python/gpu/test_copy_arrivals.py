"""`T.cp_async_barrier_noinc` hands over all that a thread has copied, asynchronously or not."""

import numpy as np
import pytest
import tilelang.language as T


@pytest.mark.parametrize("reader", ["threads", "wgmma"])
@pytest.mark.parametrize("how", ["async_scope", "async_copy", "16 bytes", "2 bytes", "16 bytes and a store"])
def test_the_arrival_covers_the_producers_copies(on_hopper, rng, how, reader):
    @T.prim_func
    def main(A: T.Tensor((4, 64, 64), "float16"), B: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=256):
            tile, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            full, empty = T.alloc_barrier(128), T.alloc_barrier(128)
            thread = T.get_thread_binding()
            if thread >= 128:
                for step in T.serial(4):
                    T.mbarrier_wait_parity(empty, (step + 1) % 2)
                    if how == "async_copy":
                        T.async_copy(A[step, :, :], tile)
                    else:
                        width = 1 if how == "2 bytes" else 8
                        for piece in T.serial(32 // width):
                            row, column = (thread - 128) // 2, thread % 2 * 32 + piece * width
                            if how == "async_scope" or (how == "16 bytes and a store" and piece == 3):
                                with T.attr("default", "async_scope", 1):
                                    for j in T.vectorized(8):
                                        tile[row, column + j] = A[step, row, column + j]
                            else:
                                source = T.access_ptr(A[step, row, column], "r", width)
                                T.ptx_cp_async(T.access_ptr(tile[row, column], "w", width), source, width)
                    T.cp_async_barrier_noinc(full)
            else:
                T.clear(total)
                for step in T.serial(4):
                    T.mbarrier_wait_parity(full, step % 2)
                    if reader == "wgmma":
                        T.gemm(tile, tile, total, transpose_B=True)
                    else:
                        for i, j in T.Parallel(64, 64):
                            total[i, j] += tile[j, i]
                    T.mbarrier_arrive(empty)
                T.copy(total, B)

    a = rng.integers(-3, 4, (4, 64, 64)).astype(np.float16)
    turned = a.astype(np.float32).transpose(0, 2, 1)
    expected = (a @ turned if reader == "wgmma" else turned).sum(0)
    np.testing.assert_array_equal(on_hopper.run(on_hopper.compile(main, out_idx=1), a), expected)
