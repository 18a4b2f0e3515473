"""Small kernels for the tools to watch."""

import tilelang.language as T

SM80 = {"kind": "cuda", "arch": "sm_80"}
SM90 = {"kind": "cuda", "arch": "sm_90a"}


def add_constant(amount, n=100):
    @T.prim_func
    def main(X: T.Tensor((n,), "int32"), Y: T.Tensor((n,), "int32")):
        with T.Kernel(T.ceildiv(n, 32), threads=32) as block:
            for i in T.Parallel(32):
                Y[block * 32 + i] = X[block * 32 + i] + amount  # <b> stays text

    return main


def too_many_threads():
    @T.prim_func
    def main(Y: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=4096):
            Y[0] = 1

    return main


def matmul(size=256, stages=3, depth=None):
    depth = depth or size

    @T.prim_func
    def main(
        A: T.Tensor((size, depth), "float16"),
        B: T.Tensor((depth, size), "float16"),
        C: T.Tensor((size, size), "float16"),
    ):
        with T.Kernel(T.ceildiv(size, 128), T.ceildiv(size, 128), threads=128) as (bx, by):
            a = T.alloc_shared((128, 64), "float16")
            b = T.alloc_shared((64, 128), "float16")
            acc = T.alloc_fragment((128, 128), "float32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(depth, 64), num_stages=stages):
                T.copy(A[by * 128, k * 64], a)
                T.copy(B[k * 64, bx * 128], b)
                T.gemm(a, b, acc)
            T.copy(acc, C[by * 128, bx * 128])

    return main
