"""Kernels whose tiles do not fit in shared memory as they are written."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.errors import CompileError

SMALL = "cuda -arch=sm_89"  # 99 KB


def simulate(func, target=SMALL, **options):
    return tilelang.compile(func, -1, target=target, execution_backend="simulator", **options)


def fitting(kernel):
    """What was done to make it fit."""
    return [remark.text for remark in kernel.explain().remarks if remark.topic == "memory"][1:]


def integers(rng, *shape, dtype="float16"):
    return rng.integers(-2, 3, shape).astype(dtype)


def deep_gemm(m, k, tile_k, transposed):
    @T.prim_func
    def main(
        A: T.Tensor((k, m) if transposed else (m, k), "float16"),
        B: T.Tensor((k, 64), "float16"),
        C: T.Tensor((m, 64), "float32"),
    ):
        with T.Kernel(T.ceildiv(m, 64), threads=128) as row:
            a = T.alloc_shared((tile_k, 64) if transposed else (64, tile_k), "float16")
            b, c = T.alloc_shared((tile_k, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            for step in T.Pipelined(T.ceildiv(k, tile_k), num_stages=3):
                T.copy(A[step * tile_k, row * 64] if transposed else A[row * 64, step * tile_k], a)
                T.copy(B[step * tile_k, 0], b)
                T.gemm(a, b, c, transpose_A=transposed, clear_accum=step == 0)
            T.copy(c, C[row * 64, 0])

    return main


@pytest.mark.parametrize(
    "target, transposed", [(SMALL, True), ("cuda -arch=sm_120", False), ("hip -mcpu=gfx942", False)]
)
def test_a_gemm_is_split_along_k(rng, target, transposed):
    a, b = integers(rng, 72, 648), integers(rng, 648, 64)
    kernel = simulate(deep_gemm(72, 648, 512, transposed), target)
    np.testing.assert_array_equal(kernel(a.T.copy() if transposed else a, b), a.astype("f") @ b)
    assert fitting(kernel) == ["a GEMM loads a and b in parts of 64 along K, each time that it runs"]


def test_a_kernel_that_fits_is_left_alone():
    assert not any(remark.topic == "memory" for remark in simulate(deep_gemm(64, 512, 256, False)).explain().remarks)


def test_the_other_operand_may_be_in_registers(rng):
    @T.prim_func
    def main(A: T.Tensor((16, 256), "float16"), B: T.Tensor((256, 256), "float16"), C: T.Tensor((16, 256), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_fragment((16, 256), "float16"), T.alloc_shared((256, 256), "float16")
            c = T.alloc_fragment((16, 256), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    a, b = integers(rng, 16, 256), integers(rng, 256, 256)
    np.testing.assert_array_equal(simulate(main)(a, b), a.astype("f") @ b)


COUNT = 10 << 10  # two tiles of float32 fit, and three do not


def three_tiles(writes_source):
    @T.prim_func
    def main(Rows: T.Tensor((1,), "int32"), A: T.Tensor((4, COUNT), "float32"), B: T.Tensor((3, COUNT), "float32")):
        with T.Kernel(1, threads=512):
            early, x, y = (T.alloc_shared((COUNT,), "float32") for _ in range(3))
            row = T.alloc_var("int32", Rows[0])
            T.copy(A[row, :], early)
            row = 0
            if writes_source:
                T.fill(A[3, :], 0)
            for k in T.serial(3):
                for i in T.Parallel(COUNT):
                    x[i] = A[k, i] + 1
                for i in T.Parallel(COUNT):
                    y[i] = x[COUNT - 1 - i] * 2
                for i in T.Parallel(COUNT):
                    B[k, i] = y[COUNT - 1 - i] + early[COUNT - 1 - i]

    return main


@pytest.mark.parametrize("writes_source, how", [(False, "is read from A"), (True, "waits in registers")])
def test_a_tile_is_loaded_again_only_if_its_tensor_cannot_change(rng, writes_source, how):
    a = integers(rng, 4, COUNT, dtype="f")
    expected = (a[:3] + 1) * 2 + a[3, ::-1]
    kernel = simulate(three_tiles(writes_source))
    np.testing.assert_array_equal(kernel(np.array([3], "i"), a), expected)
    assert how in fitting(kernel)[0]


def test_a_tile_is_not_loaded_again_from_a_tensor_that_the_output_overlaps(rng):
    both = integers(rng, 6, COUNT, dtype="f")
    expected = (both[:3] + 1) * 2 + both[3, ::-1]
    tilelang.compile(three_tiles(False), target=SMALL, execution_backend="simulator")(
        np.array([3], "i"), both[:4], both[3:]
    )
    np.testing.assert_array_equal(both[3:], expected)


def test_a_tile_that_is_set_in_part_keeps_its_values_through_a_loop(rng):
    @T.prim_func
    def main(A: T.Tensor((4, COUNT), "float32"), B: T.Tensor((COUNT,), "float32")):
        with T.Kernel(1, threads=512):
            total, x, y = (T.alloc_shared((COUNT,), "float32") for _ in range(3))
            for k in T.serial(4):
                if k == 2:
                    continue
                for i in T.Parallel(COUNT):
                    x[i] = A[k, i] + 1
                for i in T.Parallel(COUNT):
                    y[COUNT - 1 - i] = x[(i + 1) % COUNT]
                for i in T.Parallel(COUNT // 4):
                    total[k * (COUNT // 4) + i] = y[i]
            for i in T.Parallel(COUNT):
                B[i] = total[i] if i // (COUNT // 4) != 2 else 0

    a = integers(rng, 4, COUNT, dtype="f")
    expected = (np.roll(a, -1, 1)[:, ::-1][:, : COUNT // 4] + 1) * np.array([[1], [1], [0], [1]])
    kernel = simulate(main)
    np.testing.assert_array_equal(kernel(a), expected.ravel())
    assert fitting(kernel) == ["total waits in registers between its uses"]


def test_an_accumulator_goes_out_without_its_staging_tile(rng):
    @T.prim_func
    def main(A: T.Tensor((128, 32), "float16"), B: T.Tensor((32, 256), "float16"), C: T.Tensor((128, 256), "float32")):
        with T.Kernel(1, threads=256):
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 256), "float16")
            c, staged = T.alloc_fragment((128, 256), "float32"), T.alloc_shared((128, 256), "float32")
            T.annotate_layout({staged: tilelang.layout.make_swizzled_layout(staged)})
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, staged)
            T.copy(staged, C)

    a, b = integers(rng, 128, 32), integers(rng, 32, 256)
    np.testing.assert_array_equal(simulate(main)(a, b), a.astype("f") @ b)


def test_a_kernel_that_cannot_be_helped_is_refused_in_its_own_terms():
    @T.prim_func
    def main(A: T.Tensor((3 * COUNT,), "float32")):
        with T.Kernel(1, threads=512):
            tile = T.alloc_shared((3 * COUNT,), "float32")
            T.copy(A, tile)
            for i in T.Parallel(3 * COUNT):
                A[i] = tile[3 * COUNT - 1 - i]

    with pytest.raises(CompileError, match=r"needs 122880 bytes of shared memory, and sm_89 has 101376: tile \(1228"):
        simulate(main)
