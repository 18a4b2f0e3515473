"""The boundary with Python: run-time shapes, strides, the kernel cache and refusals."""

from functools import partial

import pytest
import tilelang
import tilelang.language as T
import torch

same = partial(torch.testing.assert_close, rtol=0, atol=0)


def test_one_kernel_serves_any_number_of_rows(on, draw):
    """Shapes: a dynamic length is read on every call, and may be ragged, one or zero."""
    rows = T.dynamic("rows")

    @T.prim_func
    def main(X: T.Tensor((rows, 32), "float32"), Total: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=64):
            part = T.alloc_fragment((16, 32), "float32")
            total = T.alloc_fragment((32,), "float32")
            T.clear(total)
            for t in T.serial(T.ceildiv(rows, 16)):
                T.copy(X[t * 16, 0], part)
                T.reduce_sum(part, total, dim=0, clear=False)
            T.copy(total, Total)

    kernel = on.compile(main)
    for count in (32, 37, 1, 0):
        x, total = draw((count, 32)), draw((32,))
        want = x.sum(0)
        on.run(kernel, x, total)
        same(total, want)


def test_declared_strides_place_every_element(on, draw):
    """Shapes: addresses come from the declared strides, and the gaps in a view stay untouched."""

    @T.prim_func
    def main(Src: T.StridedTensor((6, 32), (40, 1), "float32"), Dst: T.StridedTensor((6, 32), (66, 2), "float32")):
        with T.Kernel(2, threads=32) as b:
            line = T.alloc_shared((32,), "float32")
            for r in T.serial(3):
                T.copy(Src[b * 3 + r, :], line)
                T.copy(line, Dst[b * 3 + r, :])

    src, dst = draw((6, 40)), draw((6, 66))
    want = dst.clone()
    want[:, 0:64:2] = src[:, :32]
    on.run(on.compile(main), src[:, :32], dst[:, 0:64:2])
    same(dst, want)


def test_captured_values_are_part_of_the_kernel(on, draw):
    """Cache: the same source text with other captured values is another kernel."""

    def build(offset, negate):
        @tilelang.jit(**on.options)
        def make(n):
            @T.prim_func
            def main(X: T.Tensor((n,), "int32"), Y: T.Tensor((n,), "int32")):
                with T.Kernel(1, threads=32):
                    for i in T.Parallel(n):
                        if negate:
                            Y[i] = offset - X[i]
                        else:
                            Y[i] = offset + X[i]

            return main

        return make(64)

    settings = [(-1, False), (-2, False), (-2, True), (-1, False)]  # in CPython, -1 and -2 hash alike
    kernels = [build(*setting) for setting in settings]
    for kernel, (offset, negate) in zip(kernels, settings, strict=True):
        x, y = draw((64,), torch.int32), draw((64,), torch.int32)
        want = offset - x if negate else offset + x
        on.run(kernel, x, y)
        same(y, want)


def test_wrong_dtype_shape_or_rank_is_refused_by_name(on, draw):
    """Refusal: a tensor that does not match its annotation raises an error naming the argument."""

    @T.prim_func
    def main(signal: T.Tensor((4, 32), "float32"), weights: T.Tensor((4, 32), "float32")):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(4, 32):
                signal[i, j] = signal[i, j] * weights[i, j]

    kernel = on.compile(main)
    signal, weights = draw((4, 32)), draw((4, 32))
    for wrong in (draw((4, 32), torch.float16), draw((4, 33)), draw((32, 4)), draw((4, 32, 1))):
        with pytest.raises(Exception, match="weights"):
            on.run(kernel, signal, wrong)

    want = signal * weights
    on.run(kernel, signal, weights)  # still usable after the refusals
    same(signal, want)


def test_oversized_shared_buffer_is_refused_by_name(on, draw):
    """Refusal: asking for more shared memory than the GPU has raises an error naming the buffer."""
    if on.name == "cpu":
        pytest.skip("the CPU target has no limit on shared memory")

    def flip_rows(rows):
        @T.prim_func
        def main(X: T.Tensor((rows, 128), "float32"), Y: T.Tensor((rows, 128), "float32")):
            with T.Kernel(1, threads=128):
                staging = T.alloc_shared((rows, 128), "float32")
                T.copy(X, staging)
                for i, j in T.Parallel(rows, 128):
                    Y[i, j] = staging[rows - 1 - i, j]

        x, y = draw((rows, 128)), draw((rows, 128))
        on.run(on.compile(main), x, y)
        return x, y

    x, y = flip_rows(8)
    same(y, x.flip(0))
    with pytest.raises(Exception, match="staging"):
        flip_rows(1024)  # 512 KiB
