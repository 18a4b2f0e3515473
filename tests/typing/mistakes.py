"""What pyright must find, and what it must know. This file is checked, never run.

An `ignore` comment that suppresses nothing is an error, so each one asserts that its line is reported.
"""

from typing import Any

import numpy as np
import tilelang
import tilelang.language as T
from tilelang.jit.adapter import BaseKernelAdapter
from typing_extensions import assert_type


@T.macro
def double(tile: T.FragmentBuffer, rows, factor: T.Ref = 2):
    for i in T.Parallel(rows):
        tile[i, 0] *= factor


@tilelang.jit
def eager(A, scale, tile=64):
    n = T.const("n")
    A: T.Tensor((n, n), T.float16)
    scale: T.float32
    C = T.empty((n, n), T.float16)
    with T.Kernel(T.ceildiv(n, tile), threads=128) as block:
        a = T.alloc_shared((tile, tile), T.float16)
        c, top = T.alloc_fragment((tile, tile), T.float32), T.alloc_fragment(tile, "float32")
        words = T.Buffer((tile,), T.uint32, data=a.data)
        words[0] = T.shfl_xor(words[1], 1) + T.uint32(T.exp(scale))
        T.copy(A[block * tile, 0], a)
        double(c, tile)

        T.gemmm(a, a, c)  # pyright: ignore[reportAttributeAccessIssue]
        T.alloc_shared((tile, tile), T.flaot16)  # pyright: ignore[reportAttributeAccessIssue]
        T.alloc_tcgen05_smem_desc()  # pyright: ignore[reportAttributeAccessIssue]
        T.reduce_max(c, top, dimm=1)  # pyright: ignore[reportCallIssue]
        T.gemm(a, a, c, transpose_b=True)  # pyright: ignore[reportCallIssue]
        T.Pipelined(4, stages=2)  # pyright: ignore[reportCallIssue]
        T.Kernel(1, thread=128)  # pyright: ignore[reportCallIssue]
        T.Tensor((n,), dtyp="float16")  # pyright: ignore[reportCallIssue]
        T.copy(a)  # pyright: ignore[reportCallIssue]
        T.exp(scale, scale)  # pyright: ignore[reportCallIssue]
        T.max(scale)  # pyright: ignore[reportCallIssue]
        T.cdiv(n)  # pyright: ignore[reportCallIssue]
        T.shfl_xor(scale)  # pyright: ignore[reportCallIssue]
        T.cluster_wait(0)  # pyright: ignore[reportCallIssue]
        T.use_swizzle("8")  # pyright: ignore[reportArgumentType]
        a.shap  # noqa: B018  # pyright: ignore[reportAttributeAccessIssue]
        double(c)  # pyright: ignore[reportCallIssue]
    return C


@tilelang.jit(out_idx=[1], tl_enable_fast_math=True)
def lazy(n: int, dtype="float32"):
    @T.prim_func
    def main(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype)):
        with T.Kernel(1):
            T.copy(X, Y)

    return main


@tilelang.jit
def annotated(X: T.Tensor((8,), "float32"), Y: T.Tensor, address: T.ptr, count: T.int32):
    with T.Kernel(1):
        Y[0] = X[count]


class Layer:
    @tilelang.jit
    def forward(self, X): ...


x = np.ones((64, 64), "float16")
assert_type(eager(x, 2.0, tile=32), Any)
assert_type(lazy(8, T.float16), tilelang.JITKernel)
assert_type(eager.compile(n=64), tilelang.JITKernel)
assert_type(lazy.get_tir(8), T.PrimFunc)
assert_type(tilelang.jit(lazy.get_tir(8)), BaseKernelAdapter)
assert_type(T.float16, T.dtype)
annotated(x, x, x, 3)
Layer().forward(x)
tilelang.profiler.do_bench(lambda: None)

eager(x)  # pyright: ignore[reportCallIssue]
eager(x, 2.0, tiles=32)  # pyright: ignore[reportCallIssue]
lazy("8")  # pyright: ignore[reportArgumentType]
lazy(8).get_source()  # pyright: ignore[reportAttributeAccessIssue]
tilelang.compile(lazy.get_tir(8), outidx=1)  # pyright: ignore[reportCallIssue]
tilelang.compil(lazy.get_tir(8))  # pyright: ignore[reportAttributeAccessIssue]
