"""Kernels that name Blackwell's instructions."""

import re

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from blackwell import aligned, product, simulated, small, source_of, target
from tilelang.errors import CompileError

slow = pytest.mark.slow


def one_product(m, n, k, turn_a=False, turn_b=True, threads=128, dtype="float16"):
    a_tile, b_tile = (k, m) if turn_a else (m, k), (n, k) if turn_b else (k, n)

    @T.prim_func
    def main(A: T.Tensor(a_tile, dtype), B: T.Tensor(b_tile, dtype), C: T.Tensor((m, n), "float32")):
        with T.Kernel(1, threads=threads):
            a, b, sums = T.alloc_shared(a_tile, dtype), T.alloc_shared(b_tile, dtype), T.alloc_tmem((m, n), "float32")
            done = T.alloc_barrier(1)
            T.copy(A, a)
            T.copy(B, b)
            T.fill(sums, 3)
            T.tcgen05_gemm(a, b, sums, turn_a, turn_b, mbar=done)
            T.mbarrier_wait_parity(done, 0)
            T.copy(sums, C)

    return main


@pytest.mark.parametrize(
    ("m", "n", "threads", "words"),
    [
        (64, 128, 256, "mma.ws.*32x32b"),
        pytest.param(32, 64, 128, "mma.ws.*32x32b", marks=slow),
        pytest.param(64, 24, 128, "mma.cta_group.*16x256b", marks=slow),
        pytest.param(128, 8, 256, "mma.cta_group.*32x32b", marks=slow),
        pytest.param(256, 64, 256, "mma.cta_group.*32x32b", marks=slow),
    ],
)
def test_each_way_that_sums_lie_in_tensor_memory(rng, m, n, threads, words):
    kernel = simulated(one_product(m, n, 32, threads=threads))
    assert all(word in kernel.get_kernel_source() for word in words.split(".*"))
    a, b = small(rng, m, 32), small(rng, n, 32)
    np.testing.assert_array_equal(kernel(a, b), product(a, b.T) + 3)


@pytest.mark.parametrize(
    ("form", "description", "a_high", "b_high"),
    [
        # Worked out from the manual's tables.
        ((128, 256, 64), 1 << 4 | 32 << 17 | 8 << 24, 64 | 1 << 14 | 2 << 29, 64 | 1 << 14 | 2 << 29),
        (
            (128, 16, 32, False, False),
            1 << 4 | 1 << 16 | 2 << 17 | 8 << 24,
            32 | 1 << 14 | 4 << 29,
            16 | 1 << 14 | 6 << 29,
        ),
    ],
)
def test_the_bits_of_descriptors(form, description, a_high, b_high):
    call = re.findall(r"tw_tcgen05_mma_f16\(.*;", source_of(one_product(*form)))[-1]
    assert re.search(rf"{a_high:#x}u, .*{b_high:#x}u, .*, {description}, ", call)


@slow
def test_slices_views_and_a_left_operand_in_tensor_memory(rng):
    @T.prim_func
    def main(A: T.Tensor((128, 64), "float16"), B: T.Tensor((64, 32), "float16"), C: T.Tensor((2, 128, 32), "float32")):
        with T.Kernel(1, threads=256):
            b, words = T.alloc_shared((64, 32), "float16"), T.alloc_tmem((128, 48), "float32")
            left, sums = T.view(words, (128, 96), "float16"), T.alloc_tmem((2, 128, 32), "float32")
            T.copy(B, b)
            T.copy(A, left[:, 32:96])
            for half in T.serial(2):
                T.gemm(
                    left[:, 32 + half * 32 : 64 + half * 32],
                    b[half * 32 : half * 32 + 32, :],
                    sums[half, :, :],
                    clear_accum=True,
                )
            T.copy(sums, C)

    a, b = small(rng, 128, 64), small(rng, 64, 32)
    np.testing.assert_array_equal(simulated(main)(a, b), [product(a[:, :32], b[:32]), product(a[:, 32:], b[32:])])


def paired(rows, cluster=2):
    """Clusters take tiles from each other, and each pair of blocks multiplies as one."""

    @T.prim_func
    def main(
        A: T.Tensor((12 * rows, 64), "float16"),
        B: T.Tensor((64, 64), "float16"),
        C: T.Tensor((12 * rows, 64), "float32"),
    ):
        with T.ClusterKernel(12, threads=128, cluster_dims=cluster) as block:
            a, b = T.alloc_shared((rows, 64), "float16"), T.alloc_shared((64, 32), "float16")
            sums, answer = T.alloc_tmem((rows, 64), "float32"), T.alloc_shared(4, "uint32")
            loaded, done, answered = T.alloc_cluster_barrier(2), T.alloc_barrier(1), T.alloc_barrier(1)
            rank, thread, first = (
                T.block_rank_in_cluster(),
                T.get_thread_binding(),
                T.alloc_var("int32", block // 2 * 2),
            )
            for turn in T.serial(6):
                if thread == 0:
                    T.tma_copy(A[(first + rank) * rows, 0], a, barrier=loaded)
                    T.tma_copy(B[0, rank * 32], b, barrier=loaded)
                    T.mbarrier_arrive(loaded, 0)
                    T.mbarrier_arrive_expect_tx(answered, 16)
                    if rank == 0:
                        T.mbarrier_wait_parity(loaded, turn % 2)
                        T.tcgen05_gemm(a, b, sums, clear_accum=True, mbar=done, use_2cta=True)
                        T.clc_try_cancel_multicast(answer, answered)
                T.mbarrier_wait_parity(done, turn % 2)
                T.copy(sums, C[(first + rank) * rows, 0])
                T.mbarrier_wait_parity(answered, turn % 2)
                goes_on = T.clc_is_canceled(answer)
                first = T.int32(T.clc_get_first_ctaid_x(answer))
                T.cluster_sync()
                if goes_on == 0:
                    break

    return main


@pytest.mark.parametrize("rows", [128, pytest.param(64, marks=slow)])
def test_pairs_of_blocks_that_take_over_other_clusters(rng, rows):
    a, b = small(rng, 12 * rows, 64), small(rng, 64, 64)
    np.testing.assert_array_equal(simulated(paired(rows))(a, b), product(a, b))


@pytest.mark.parametrize("arrives_by_hand", [False, True])
def test_only_the_first_block_of_a_pair_issues_the_gemm_that_both_call(rng, arrives_by_hand):
    @T.prim_func
    def main(A: T.Tensor((256, 32), "float16"), B: T.Tensor((32, 64), "float16"), C: T.Tensor((256, 64), "float32")):
        with T.ClusterKernel(2, threads=128, cluster_dims=2) as rank:
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 32), "float16")
            sums, done = T.alloc_tmem((128, 64), "float32"), T.alloc_barrier(1)
            T.copy(A[rank * 128, 0], a)
            T.copy(B[0, rank * 32], b)
            T.fill(sums, 1)
            T.cluster_sync()
            T.tcgen05_gemm(a, b, sums, mbar=None if arrives_by_hand else done, use_2cta=True)
            if arrives_by_hand and rank == 0:
                T.tcgen05_mma_arrive(done, arrive_2cta=True)
            T.mbarrier_wait_parity(done, 0)
            T.copy(sums, C[rank * 128, 0])

    a, b = small(rng, 256, 32), small(rng, 32, 64)
    np.testing.assert_array_equal(simulated(main)(a, b), 1 + product(a, b))


def shuffled_rows(rows):
    @T.prim_func
    def main(X: T.Tensor((40, 192), "float16"), At: T.Tensor((rows,), "int32"), Y: T.Tensor((rows, 128), "float16")):
        with T.Kernel(1, threads=32):
            tile, loaded = T.alloc_shared((rows, 128), "float16"), T.alloc_barrier(1)
            T.annotate_layout({tile: tilelang.layout.make_full_bank_swizzled_layout(tile)})
            if T.get_thread_binding() == 0:
                T.mbarrier_arrive_expect_tx(loaded, rows // 4 * T.tma_gather4_bytes(128, "float16"))
                for i in T.serial(0, rows, 4):
                    T.tma_gather4(X, tile[i : i + 4, :], 64, [At[i + j] for j in range(4)], barrier=loaded)
                T.mbarrier_wait_parity(loaded, 0)
                for i in T.serial(0, rows, 4):
                    T.tma_scatter4(tile[i : i + 4, :], Y, 0, [rows - 1 - i - j for j in range(4)])
                T.tma_store_arrive()
                T.tma_store_wait(0, read=False)

    return main


@pytest.mark.parametrize("rows", [8, pytest.param(4, marks=slow)])
def test_four_rows_by_tma(rng, rows):
    x, at = small(rng, 40, 192), rng.integers(0, 40, rows).astype("int32")
    np.testing.assert_array_equal(simulated(shuffled_rows(rows))(x, at), x[at, 64:][::-1])


@T.prim_func
def wide_copy(X: T.Tensor((256,), "float32"), Y: T.Tensor((256,), "float32")):
    with T.Kernel(1, threads=32):
        i = T.get_thread_binding() * 8
        T.stg256(Y[i], T.ldg256(X[i], pred=i < 200))


@pytest.mark.parametrize("arch", ["sm_100a", pytest.param("sm_80", marks=slow)])
def test_accesses_of_256_bits(arch):
    kernel, x = simulated(wide_copy, arch), aligned(np.arange(256, dtype="float32"))
    assert ("ld.global.v8.b32" in kernel.get_kernel_source()) == (arch == "sm_100a")
    np.testing.assert_array_equal(kernel(x), np.where(x < 200, x, 0))


@slow
@pytest.mark.parametrize("program", [one_product(64, 128, 32), paired(128), shuffled_rows(8), wide_copy])
def test_they_compile_to_cubins(program):
    assert "Used" in tilelang.compile(program, target=target()).compile_log


def misused(body, threads=128, shape=(128, 64)):
    @T.prim_func
    def main(X: T.Tensor((128, 64), "float32")):
        with T.Kernel(1, threads=threads):
            body(X, T.alloc_tmem(shape, "float32"))

    return main


def by_element(X, tile):
    X[0, 0] = tile[0, 0]


def overflowing(X, tile):
    T.clear(T.alloc_tmem((128, 512), "float32"))
    T.clear(tile)


@pytest.mark.parametrize(
    ("program", "arch", "words"),
    [
        (lambda: one_product(128, 64, 32), "sm_90a", "needs a GPU with tensor memory, which sm_90a does not have"),
        (lambda: one_product(48, 64, 32), "sm_100a", "48 x 64 of float32, which tensor memory cannot hold"),
        (lambda: one_product(128, 64, 8), "sm_100a", "tcgen05 cannot do this gemm: M and K"),
        (lambda: one_product(32, 32, 32), "sm_100a", "no instruction has M = 32 and N = 32"),
        (lambda: paired(128, cluster=4), "sm_100a", "use_2cta needs clusters of two blocks"),
        (lambda: shuffled_rows(8), "sm_90a", "sm_90a has no TMA copies of four rows"),
        (lambda: misused(by_element), "sm_100a", "which only gemms and whole tiles reach"),
        (lambda: misused(overflowing), "sm_100a", "needs 576 columns of tensor memory"),
        (lambda: misused(T.copy, threads=64), "sm_100a", "needs whole groups of 128 threads"),
        (lambda: misused(lambda X, tile: T.copy(X[:64, :], tile[:64, :])), "sm_100a", "cannot be copied"),
    ],
)
def test_mistakes_are_refused_at_their_line(program, arch, words):
    with pytest.raises(CompileError, match=words) as refusal:
        source_of(program(), arch)
    assert ".py:" in str(refusal.value)
