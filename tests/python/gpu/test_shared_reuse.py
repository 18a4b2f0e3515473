"""Tiles that fit only if they share storage within each trip of a loop."""

import numpy as np
import pytest
import tilelang.language as T
from tilelang.errors import CompileError

ELEMENTS = {"cuda": 30 << 10, "hip": 12 << 10, "metal": 6 << 10}  # one tile of float32 fits, and two do not


def reverse_twice(count, carries):
    @T.prim_func
    def main(A: T.Tensor((3, count), "float32"), B: T.Tensor((3, count), "float32")):
        with T.Kernel(1, threads=256):
            first, second = T.alloc_shared((count,), "float32"), T.alloc_shared((count,), "float32")
            if carries:
                T.clear(second)
            for k in T.serial(3):
                T.copy(A[k, :], first)
                for i in T.Parallel(count):
                    B[k, i] = first[count - 1 - i]
                T.sync_threads()
                for i in T.Parallel(count):
                    second[i] = B[k, i] * 2 + (second[i] if carries else 0)
                for i in T.Parallel(count):
                    A[k, i] = second[count - 1 - i]

    return main


@pytest.mark.fits
def test_tiles_that_each_trip_overwrites_share(on_gpu, rng):
    a = rng.standard_normal((3, ELEMENTS[on_gpu.kind]), np.float32)
    expected = a * 2
    on_gpu.run(on_gpu.compile(reverse_twice(a.shape[1], False), out_idx=1), a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.fits
def test_a_tile_that_outlives_its_trip_keeps_its_values(on_gpu, rng):
    a = rng.integers(-9, 9, (3, ELEMENTS[on_gpu.kind])).astype(np.float32)
    expected = np.cumsum(a, 0) * 2
    on_gpu.run(on_gpu.compile(reverse_twice(a.shape[1], True), out_idx=1), a)
    np.testing.assert_array_equal(a, expected)


def test_without_reuse_they_do_not_fit(on_gpu):
    with pytest.raises(CompileError, match="bytes of shared memory"):
        on_gpu.compile(
            reverse_twice(ELEMENTS[on_gpu.kind], False), pass_configs={"tl.disable_shared_memory_reuse": True}
        )
