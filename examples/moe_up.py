"""The first half of a mixture of experts: gathers each expert's tokens, projects them twice, and applies SwiGLU."""

import numpy as np
import tilelang
import tilelang.language as T
from device import check, has_gpu, random

TILE_M = 128


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def moe_up(experts, n, k, tile_n=128, tile_k=64, stages=4, threads=256, dtype="float16"):
    """Y[r] = silu(x @ Gate[e]^T) * (x @ Up[e]^T), with x = X[Tokens[r]] and e = Experts[r // TILE_M].

    Each expert's rows are padded to whole tiles. A token number past the end of X reads as zeros.
    """
    tokens, tiles, rows = T.dynamic("tokens"), T.dynamic("tiles"), T.dynamic("rows")

    @T.prim_func
    def project(
        X: T.Tensor((tokens, k), dtype),
        Gate: T.Tensor((experts, n, k), dtype),
        Up: T.Tensor((experts, n, k), dtype),
        Tokens: T.Tensor((rows,), "int32"),
        Experts: T.Tensor((tiles,), "int32"),
        Y: T.Tensor((rows, n), dtype),
    ):
        with T.Kernel(T.ceildiv(n, tile_n), tiles, threads=threads) as (column, tile):
            x = T.alloc_shared((TILE_M, tile_k), dtype)
            gate_weights = T.alloc_shared((tile_n, tile_k), dtype)
            up_weights = T.alloc_shared((tile_n, tile_k), dtype)
            gate = T.alloc_fragment((TILE_M, tile_n), "float32")
            up = T.alloc_fragment((TILE_M, tile_n), "float32")

            expert = Experts[tile]
            T.clear(gate)
            T.clear(up)
            for step in T.Pipelined(T.ceildiv(k, tile_k), num_stages=stages):
                for i, j in T.Parallel(TILE_M, tile_k):
                    x[i, j] = X[Tokens[tile * TILE_M + i], step * tile_k + j]
                T.copy(Gate[expert, column * tile_n, step * tile_k], gate_weights)
                T.copy(Up[expert, column * tile_n, step * tile_k], up_weights)
                T.gemm(x, gate_weights, gate, transpose_B=True)
                T.gemm(x, up_weights, up, transpose_B=True)
            for i, j in T.Parallel(TILE_M, tile_n):
                Y[tile * TILE_M + i, column * tile_n + j] = gate[i, j] / (1 + T.exp(-gate[i, j])) * up[i, j]

    return project


def sort_by_expert(choices, experts):
    """The kernel's Tokens and Experts, from the experts that each token chose."""
    groups = [np.flatnonzero((choices == expert).any(axis=1)) for expert in range(experts)]
    padded = [np.pad(group, (0, -len(group) % TILE_M), constant_values=len(choices)) for group in groups]
    owners = np.repeat(np.arange(experts), [len(group) // TILE_M for group in padded])
    return np.concatenate(padded).astype(np.int32), owners.astype(np.int32)


def reference(x, gate, up, tokens, experts):
    gathered = np.pad(x.astype(np.float32), ((0, 1), (0, 0)))[tokens].reshape(len(experts), TILE_M, -1)
    gated, lifted = (gathered @ weights[experts].astype(np.float32).swapaxes(1, 2) for weights in (gate, up))
    return (gated / (1 + np.exp(-gated)) * lifted).reshape(len(tokens), -1)


def main():
    tokens, experts, n, k = (1000, 8, 512, 1024) if has_gpu() else (150, 3, 128, 192)
    choices = random(tokens, experts).argsort(axis=1)[:, :2]
    gate, up = (random(experts, n, k) / 16 for _ in range(2))
    inputs = (random(tokens, k), gate, up, *sort_by_expert(choices, experts))
    check(moe_up(experts, n, k), inputs, reference(*inputs))


if __name__ == "__main__":
    main()
