"""Copies that the TMA would get wrong, or gets right only with care."""

import numpy as np
import pytest
import tilelang.language as T


@pytest.mark.parametrize("from_registers", [False, True])
def test_a_store_leaves_what_follows_a_ragged_row(on_gpu, rng, from_registers):
    """The TMA clips a store only in pieces of 16 bytes."""

    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), B: T.StridedTensor((64, 59), (64, 1), "float16")):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((64, 64), "float16")
            T.copy(A, tile)
            if from_registers:
                square = T.alloc_fragment((64, 64), "float32")
                T.gemm(tile, tile, square, clear_accum=True)
                T.copy(square, B[0, 0])
            else:
                T.copy(tile, B[0, 0])

    a, b = rng.integers(-3, 4, (64, 64)).astype(np.float16), np.zeros((64, 64), np.float16)[:, :59]
    on_gpu.run(on_gpu.compile(main), a, b)
    np.testing.assert_array_equal(b, (a @ a if from_registers else a)[:, :59])


def test_a_store_from_the_slots_of_an_odd_tile(on_gpu, rng):
    @T.prim_func
    def main(A: T.Tensor((5, 33, 32), "float16"), B: T.Tensor((5, 33, 32), "float16")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((33, 32), "float16")
            for k in T.Pipelined(5, num_stages=3):
                T.copy(A[k, 0, 0], tile)
                T.copy(tile, B[k, 0, 0])

    a, b = rng.standard_normal((2, 5, 33, 32)).astype(np.float16)
    on_gpu.run(on_gpu.compile(main), a, b)
    np.testing.assert_array_equal(b, a)


def test_a_ring_tile_is_edited_in_place_before_its_slot_is_released(on_gpu, rng):
    @T.prim_func
    def main(A: T.Tensor((3, 64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            loaded = T.alloc_shared((64, 64), "float16")
            operand = T.alloc_shared((64, 64), "float16")
            held = T.alloc_fragment((64, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.Pipelined(3, num_stages=1):
                T.copy(A[k, 0, 0], loaded)
                for i, j in T.Parallel(64, 64):
                    loaded[i, j] *= 2
                    held[i, j] = loaded[i, j]
                T.copy(held, operand)
                T.gemm(operand, operand, total)
            T.copy(total, C)

    a, c = rng.integers(-3, 4, (3, 64, 64)).astype(np.float16), np.zeros((64, 64), np.float32)
    on_gpu.run(on_gpu.compile(main), a, c)
    np.testing.assert_array_equal(c, 4 * (a.astype(np.float32) @ a).sum(0))


def test_a_small_tile_is_stored_from_an_aligned_address(on_hopper):
    @T.prim_func
    def main(A: T.Tensor((80,), "float32"), B: T.Tensor((80,), "float32"), C: T.Tensor((2, 16), "float16")):
        with T.Kernel(1, threads=64):
            odd, small = T.alloc_shared((80,), "float32"), T.alloc_shared((2, 16), "float16")
            T.copy(A, odd)
            for i, j in T.Parallel(2, 16):
                small[i, j] = i * 16 + j
            T.tma_copy(small, C)
            T.tma_store_wait(0)
            T.copy(odd, B)

    c = np.zeros((2, 16), np.float16)
    on_hopper.run(on_hopper.compile(main), *np.zeros((2, 80), np.float32), c)
    np.testing.assert_array_equal(c.ravel(), np.arange(32))


def test_a_load_that_nothing_reads_keeps_its_storage_until_its_wait(on_hopper, rng):
    """As the last prefetch of a loop does. The tiles are so large that sharing would pay."""

    @T.prim_func
    def main(A: T.Tensor((128, 128), "float32"), B: T.Tensor((128, 128), "float32")):
        with T.Kernel(1, threads=128):
            full = T.alloc_barrier(128)
            unread, turned = T.alloc_shared((128, 128), "float32"), T.alloc_shared((128, 128), "float32")
            T.tma_copy(A, unread, barrier=full)
            T.mbarrier_arrive(full)
            for i, j in T.Parallel(128, 128):
                turned[j, i] = A[i, j]
            T.mbarrier_wait_parity(full, 0)
            T.copy(turned, B)

    a, b = rng.standard_normal((2, 128, 128)).astype(np.float32)
    on_hopper.run(on_hopper.compile(main), a, b)
    np.testing.assert_array_equal(b, a.T)


def test_a_store_follows_the_plain_stores_before_it(on_gpu, rng):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 64), "float16")
            T.fill(B, 1)
            T.copy(A, tile)
            T.sync_threads()
            T.copy(tile, B)

    a = rng.standard_normal((64, 64)).astype(np.float16)
    np.testing.assert_array_equal(on_gpu.run(on_gpu.compile(main, out_idx=1), a), a)


def test_a_store_is_seen_by_a_role_that_stands_before_it(on_hopper, rng):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=256):
            tile, stored = T.alloc_shared((64, 64), "float16"), T.alloc_barrier(128)
            with T.ws(0):
                T.mbarrier_wait_parity(stored, 0)
                for i, j in T.Parallel(64, 64):
                    C[i, j] = B[j, i]
            with T.ws(1):
                T.copy(A, tile)
                T.copy(tile, B)
                T.mbarrier_arrive(stored)

    a = rng.standard_normal((64, 64)).astype(np.float16)
    np.testing.assert_array_equal(on_hopper.run(on_hopper.compile(main, out_idx=[1, 2]), a)[1], a.T)


def test_the_users_fence_covers_a_tensor_that_the_kernel_wrote(on_hopper, rng):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            tile, full = T.alloc_shared((64, 64), "float16"), T.alloc_barrier(128)
            for i, j in T.Parallel(64, 64):
                B[i, j] = A[j, i]
            T.fence_proxy_async()
            T.sync_threads()
            T.tma_copy(B, tile, barrier=full)
            T.mbarrier_arrive(full)
            T.mbarrier_wait_parity(full, 0)
            T.copy(tile, C)

    a = rng.standard_normal((64, 64)).astype(np.float16)
    np.testing.assert_array_equal(on_hopper.run(on_hopper.compile(main, out_idx=[1, 2]), a)[1], a.T)


@pytest.mark.parametrize("poll", [T.atomic_load, lambda flag: T.atomic_add(flag, 0, return_prev=True)])
def test_no_load_runs_ahead_of_a_flag(on_hopper, rng, poll):
    """Block 1 stands for another kernel: it writes A under another name, which the compiler cannot know."""

    @T.prim_func
    def main(
        A: T.Tensor((64, 128), "float16"),
        Same: T.Tensor((64, 128), "float16"),
        Flag: T.Tensor((1,), "int32"),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(2, threads=128) as block:
            tile, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            if block == 0:
                while poll(Flag[0]) < 128:
                    pass
                T.clear(total)
                for k in T.Pipelined(2, num_stages=2):
                    T.copy(A[0, k * 64], tile)
                    T.gemm(tile, tile, total)
                T.copy(total, C)
            else:
                T.fill(Same, 1)
                T.atomic_add(Flag[0], 1, memory_order="release")

    import torch

    a, flag = torch.zeros(64, 128, device=on_hopper.device).half(), torch.zeros(1, device=on_hopper.device).int()
    kernel = on_hopper.compile(main, out_idx=3)
    assert (kernel(a, a, flag) == 128).all()
    assert "__restrict__" not in kernel.get_kernel_source(), "which lets the device compiler load early too"


@pytest.mark.parametrize("start", [-40, -3, 0, 5, 50])
def test_an_explicit_store_at_a_row_from_memory(on_hopper, rng, start):
    """The TMA faults on a store that starts before its tensor."""

    @T.prim_func
    def main(A: T.Tensor((32, 64), "float16"), Start: T.Tensor((1,), "int32"), B: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            tile, row = T.alloc_shared((32, 64), "float16"), Start[0]
            T.copy(A, tile)
            T.tma_copy(tile, B[row : row + 32, :])
            T.tma_store_wait(0)

    a, b = rng.standard_normal((32, 64)).astype(np.float16), np.zeros((64, 64), np.float16)
    on_hopper.run(on_hopper.compile(main), a, np.array([start], np.int32), b)
    padded = np.zeros((192, 64), np.float16)
    padded[64 + start : 96 + start] = a
    np.testing.assert_array_equal(b, padded[64:128])


ROWS = {
    "apart": lambda k, j, shift: k * 128 + j * 64,
    "backwards": lambda k, j, shift: 448 - k * 128 - j * 64,
    "halved": lambda k, j, shift: k // 2 * 128 + j * 64,
    "alternating": lambda k, j, shift: k % 2 * 128 + j * 64,
    "summed": lambda k, j, shift: (k + j) * 64,
    "overlapping": lambda k, j, shift: k * 64 + j * 32,
    "shifted": lambda k, j, shift: k * 128 + j * 64 + shift,
}


@pytest.mark.parametrize("from_registers", [False, True])
@pytest.mark.parametrize("rows", ROWS)
def test_a_later_trip_stores_over_an_earlier_one(on_gpu, rng, rows, from_registers):
    """TMA stores land in any order, even those of one thread."""

    @T.prim_func
    def main(A: T.Tensor((4, 2, 64, 64), "float16"), Shift: T.Tensor((4,), "int32"), B: T.Tensor((512, 64), "float16")):
        with T.Kernel(1, threads=128):
            tile, square = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            for k in T.serial(4):
                shift = T.max(Shift[k], 0)
                for j in T.serial(2):
                    T.copy(A[k, j, 0, 0], tile)
                    if from_registers:
                        T.gemm(tile, tile, square, clear_accum=True)
                        T.copy(square, B[ROWS[rows](k, j, shift), 0])
                    else:
                        T.copy(tile, B[ROWS[rows](k, j, shift), 0])

    a, shifts = rng.integers(-3, 4, (4, 2, 64, 64)).astype(np.float16), np.array([100, 24, 8, 0], np.int32)
    b, expected = np.zeros((2, 512, 64), np.float16)
    kernel = on_gpu.compile(main)
    on_gpu.run(kernel, a, shifts, b)
    for k, j in np.ndindex(4, 2):
        row = ROWS[rows](k, j, shifts[k])
        expected[row : row + 64] = a[k, j] @ a[k, j] if from_registers else a[k, j]
    np.testing.assert_array_equal(b, expected)
    if rows in ("apart", "backwards"):
        assert "tw_bulk_wait<0>()" not in kernel.get_kernel_source(), "trips that cannot meet need not wait"


def test_no_load_runs_ahead_of_a_store_under_another_name(on, rng):
    @T.prim_func
    def main(A: T.Tensor((5, 64, 64), "float16"), Same: T.Tensor((5, 64, 64), "float16")):
        with T.Kernel(1, threads=128):
            tile, square = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.annotate_restrict_buffers(A, Same)
            for k in T.Pipelined(4, num_stages=3):
                T.copy(A[k, 0, 0], tile)
                T.gemm(tile, tile, square, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    Same[k + 1, i, j] = T.clamp(square[i, j], -2, 2)
                T.sync_threads()

    import torch

    expected = rng.integers(-2, 3, (5, 64, 64)).astype(np.float16)
    a = torch.tensor(expected, device=on.device)
    on.compile(main)(a, a)
    for k in range(4):
        expected[k + 1] = np.clip(expected[k] @ expected[k], -2, 2)
    np.testing.assert_array_equal(a.cpu(), expected)


@pytest.mark.parametrize("neighbour", [0, 1])
def test_a_tma_load_sees_what_threads_stored_in_global_memory(on_hopper, neighbour):
    @T.prim_func
    def main(Middle: T.Tensor((128, 64), "float32"), Out: T.Tensor((128, 64), "float32")):
        with T.Kernel(2, threads=128) as b:
            tile, full = T.alloc_shared((64, 64), "float32"), T.alloc_barrier(128)
            for i, j in T.Parallel(64, 64):
                Middle[b * 64 + i, j] = b + 1
            T.sync_grid()
            T.tma_copy(Middle[(b ^ neighbour) * 64, 0], tile, barrier=full)
            T.mbarrier_arrive(full)
            T.mbarrier_wait_parity(full, 0)
            T.copy(tile, Out[b * 64, 0])

    middle, out = np.zeros((2, 128, 64), np.float32)
    on_hopper.run(on_hopper.compile(main), middle, out)
    assert (out[:64] == 1 + neighbour).all() and (out[64:] == 2 - neighbour).all()
