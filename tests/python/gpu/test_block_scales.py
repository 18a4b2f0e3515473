"""Products whose operands have a scale for each run along K. Scales are powers of two, so results are exact."""

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T
from blackwell import aligned, product, simulated, small, source_of, target
from tilelang.errors import CompileError

slow = pytest.mark.slow
FP4, FP8 = "float4_e2m1fn", "float8_e4m3fn"


def operand(rng, rows, k, dtype, block):
    """As it is stored, its words of scales, and its value."""
    values, scales = small(rng, rows, k, dtype=dtype), 2.0 ** rng.integers(-2, 3, (rows, k // block))
    words = scales.astype(ml_dtypes.float8_e4m3fn if block == 16 else ml_dtypes.float8_e8m0fnu).view("uint32")
    bits = values.view("uint8")
    stored = bits[:, ::2] | bits[:, 1::2] << 4 if dtype == FP4 else values
    return stored, words, values.astype("float64") * scales.repeat(block, 1)


def in_registers(dtypes, blocks, layout=None, m=128, n=128, tile_k=128, k=512):
    words = [k // block // 4 for block in blocks]

    @T.prim_func
    def main(
        A: T.Tensor((m, k), dtypes[0]),
        B: T.Tensor((n, k), dtypes[1]),
        SA: T.Tensor((m, words[0]), "uint32"),
        SB: T.Tensor((n, words[1]), "uint32"),
        C: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((m, tile_k), dtypes[0]), T.alloc_shared((n, tile_k), dtypes[1])
            sa, sb = T.alloc_shared(SA.shape, "uint32"), T.alloc_shared(SB.shape, "uint32")
            c = T.alloc_fragment((m, n), "float32")
            T.copy(SA, sa)
            T.copy(SB, sb)
            for step in T.Pipelined(k // tile_k, num_stages=2):
                T.copy(A[0, step * tile_k], a)
                T.copy(B[0, step * tile_k], b)
                T.mma_gemm_blockscaled(
                    a, b, c, sa, sb, transpose_B=True, clear_accum=step == 0, k_start=step * tile_k,
                    sf_a_granularity_k=blocks[0], sf_b_granularity_k=blocks[1], sf_layout=layout,
                )  # fmt: skip
            T.copy(c, C)

    return main


@pytest.mark.parametrize(
    ("dtypes", "blocks", "layout", "m", "n"),
    [
        ((FP4, FP4), (16, 16), None, 32, 24),
        pytest.param((FP4, FP4), (16, 16), "blockscaled_chunk_kmajor", 128, 128, marks=slow),
        pytest.param((FP4, FP4), (32, 128), None, 64, 32, marks=slow),
        pytest.param((FP8, "float8_e5m2"), (32, 128), None, 40, 64, marks=slow),
    ],
)
def test_mma_sync_applies_scales(rng, dtypes, blocks, layout, m, n):
    (a, sa, left), (b, sb, right) = (
        operand(rng, rows, 512, *form) for rows, *form in zip((m, n), dtypes, blocks, strict=True)
    )
    if layout:
        sa, sb = (np.ascontiguousarray(x.reshape(4, 32, -1).T).reshape(x.shape) for x in (sa, sb))
    kernel = simulated(in_registers(dtypes, blocks, layout, m, n), "sm_120a")
    np.testing.assert_array_equal(kernel(a, b, sa, sb), product(left, right.T))
    assert "tw_tma_load" in kernel.get_kernel_source()


def test_a_pair_of_blocks_awaits_one_scaled_product(rng):
    @T.prim_func
    def main(
        A: T.Tensor((256, 128), FP8),
        B: T.Tensor((128, 128), FP8),
        S: T.Tensor((128,), "uint32"),
        C: T.Tensor((256, 128), "float32"),
    ):
        with T.ClusterKernel(2, threads=128, cluster_dims=2) as rank:
            a, b, s = T.alloc_shared((128, 128), FP8), T.alloc_shared((64, 128), FP8), T.alloc_shared(128, "uint32")
            c, scales = T.alloc_tmem((128, 128), "float32"), T.alloc_tmem((128, 4), "uint32")
            T.copy(A[rank * 128, 0], a)
            T.copy(B[rank * 64, 0], b)
            T.copy(S, s)
            T.cluster_sync()
            if rank == 0:
                T.tcgen05_cp_warpx4(s, scales, use_2cta=True)
            T.gemm_blockscaled(
                a, b, c, scales, scales, transpose_B=True, clear_accum=True, k_start=0,
                sf_a_granularity_k=128, sf_b_granularity_k=128, use_2cta=True,
            )  # fmt: skip
            T.copy(c, C[rank * 128, 0])

    a, b, twos = small(rng, 256, 128, dtype=FP8), small(rng, 128, 128, dtype=FP8), np.full(512, 2, "float8_e8m0fnu")
    np.testing.assert_array_equal(simulated(main)(a, b, twos.view("uint32")), 4 * product(a, b.T))


@pytest.mark.parametrize("columns", [128, 512])
def test_tma_moves_packed_4_bit_tiles(rng, columns):
    @T.prim_func
    def main(A: T.Tensor((40, 736), FP4), B: T.Tensor((40, 736), FP4)):
        with T.Kernel(T.ceildiv(736, columns), 3, threads=32) as (x, y):
            tile, loaded = T.alloc_shared((16, columns), FP4), T.alloc_barrier(32)
            T.tma_copy(A[y * 16, x * columns], tile, barrier=loaded)
            T.mbarrier_arrive(loaded)
            T.mbarrier_wait_parity(loaded, 0)
            T.tma_copy(tile, B[y * 16, x * columns])
            T.tma_store_wait(read=False)

    pairs = rng.integers(0, 256, (40, 368), "uint8")
    np.testing.assert_array_equal(simulated(main, "sm_90a")(pairs).view("uint8"), pairs)


def in_tensor_memory(dtype, block):
    steps = 512 // 128

    @T.prim_func
    def main(
        A: T.Tensor((128, 512), dtype),
        B: T.Tensor((256, 512), FP8),
        SA: T.Tensor((128 // block, 128), "uint32"),
        SB: T.Tensor((128 // block, 256), "uint32"),
        C: T.Tensor((128, 256), "float32"),
    ):
        with T.Kernel(1, threads=256):
            a = T.alloc_shared((128, 128), T.float4_e2m1_unpacked if dtype == FP4 else dtype)
            b, sa, sb = T.alloc_shared((256, 128), FP8), T.alloc_shared(128, "uint32"), T.alloc_shared(256, "uint32")
            c, ta, tb = (
                T.alloc_tmem((128, 256), "float32"),
                T.alloc_tmem((128, 4), "uint32"),
                T.alloc_tmem((128, 8), "uint32"),
            )
            loaded = T.alloc_barrier(256)
            for step in T.serial(steps):
                T.tma_copy(A[0, step * 128], a, barrier=loaded)
                T.tma_copy(B[0, step * 128], b, barrier=loaded)
                T.copy(SA[step * 32 // block, :], sa)
                T.copy(SB[step * 32 // block, :], sb)
                T.mbarrier_arrive(loaded)
                T.mbarrier_wait_parity(loaded, step % 2)
                if T.get_thread_binding() < 32:
                    T.tcgen05_sf_warp_transpose(sa)
                    T.tcgen05_sf_warp_transpose(sb)
                T.tcgen05_cp_warpx4(sa, ta)
                T.tcgen05_cp_warpx4(sb, tb)
                T.gemm_blockscaled(
                    a, b, c, ta, tb, transpose_B=True, clear_accum=step == 0, k_start=step * 128,
                    sf_a_granularity_k=block, sf_b_granularity_k=block,
                )  # fmt: skip
            T.copy(c, C)

    return main


@pytest.mark.parametrize(("dtype", "block"), [(FP4, 32), pytest.param(FP8, 128, marks=slow)])
def test_tcgen05_applies_scales(rng, dtype, block):
    (a, sa, left), (b, sb, right) = operand(rng, 128, 512, dtype, block), operand(rng, 256, 512, FP8, block)
    result = simulated(in_tensor_memory(dtype, block))(aligned(a), b, sa.T.copy(), sb.T.copy())
    np.testing.assert_array_equal(result, product(left, right.T))


@slow
@pytest.mark.parametrize(
    ("program", "arch"),
    [
        (in_registers((FP4, FP4), (16, 16)), "sm_120a"),
        (in_registers((FP4, FP4), (32, 32)), "sm_120a"),
        (in_registers((FP8, FP8), (32, 32)), "sm_120a"),
        (in_tensor_memory(FP4, 32), "sm_100a"),
    ],
)
def test_they_compile_to_cubins(program, arch):
    assert "Used" in tilelang.compile(program, target=target(arch)).compile_log


@pytest.mark.parametrize(
    ("blocks", "arch", "words"),
    [
        ((32, 32), "sm_90a", "sm_90a has no block-scaled gemms"),
        ((32, 32), "sm_100a", "cannot add a block-scaled product into the fragment c"),
        ((16, 16), "sm_120a", "no instruction multiplies"),
    ],
)
def test_scales_are_never_dropped(blocks, arch, words):
    with pytest.raises(CompileError, match=words):
        source_of(in_registers((FP8, FP8), blocks), arch)
