"""A tiled GEMM on whatever device there is: checks its result, then prints its speed."""

import numpy as np
import tilelang
import tilelang.language as T
from device import check, has_gpu, random


@tilelang.jit
def matmul(
    m,
    n,
    k,
    tile_m=128,
    tile_n=256,
    tile_k=64,
    stages=4,
    threads=256,
    dtype="float16",
    b_transposed=False,
    out_dtype=None,
):
    """C = A @ B, summed in float32. With `b_transposed`, B is stored as (n, k)."""
    b_shape, b_tile = ((n, k), (tile_n, tile_k)) if b_transposed else ((k, n), (tile_k, tile_n))

    @T.prim_func
    def gemm(A: T.Tensor((m, k), dtype), B: T.Tensor(b_shape, dtype), C: T.Tensor((m, n), out_dtype or dtype)):
        with T.Kernel(T.ceildiv(n, tile_n), T.ceildiv(m, tile_m), threads=threads) as (column, row):
            a = T.alloc_shared((tile_m, tile_k), dtype)
            b = T.alloc_shared(b_tile, dtype)
            total = T.alloc_fragment((tile_m, tile_n), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, tile_k), num_stages=stages):
                T.copy(A[row * tile_m, step * tile_k], a)
                if b_transposed:
                    T.copy(B[column * tile_n, step * tile_k], b)
                else:
                    T.copy(B[step * tile_k, column * tile_n], b)
                T.gemm(a, b, total, transpose_B=b_transposed)
            T.copy(total, C[row * tile_m, column * tile_n])

    return gemm


def main():
    tiles: dict
    if has_gpu():
        size, dtype, tiles = 4096, "float16", {}
    else:
        size, dtype, tiles = 1024, "float32", {"tile_m": 256, "tile_n": 256, "tile_k": 128}
    kernel = matmul(size, size, size, dtype=dtype, **tiles)
    a, b = random(size, size, dtype=dtype), random(size, size, dtype=dtype)
    arguments = check(kernel, (a, b), a.astype(np.float32) @ b.astype(np.float32))
    milliseconds = kernel.get_profiler().do_bench(input_tensors=arguments)
    print(
        f"{size} x {size} x {size} in {dtype}: {milliseconds:.3f} ms, {2 * size**3 / milliseconds / 1e6:,.0f} GFLOP/s"
    )


if __name__ == "__main__":
    main()
