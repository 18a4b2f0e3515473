"""What lets warpgroups fill each other's gaps: barriers of their own, shared operands, and turns."""

import ml_dtypes
import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_allclose, assert_array_equal

FP8 = "float8_e4m3fn"
TURNS = "the warpgroups take turns, so that one multiplies while the other takes exponentials"
SHARED = "weights is kept in shared memory, which it must pass through anyway"
PLAIN = {"tw.disable_loop_rotation": True}


def remarks(kernel):
    return [remark.text for remark in kernel.explain().remarks]


def chained(keys, stages=2, scope="fragment"):
    """Attention without its last division: Y = 2^(Q K^T - peak) (V^T + 1), where no peak is below 0."""

    @T.prim_func
    def main(
        Q: T.Tensor((256, 128), FP8),
        K: T.Tensor((768, 128), FP8),
        V: T.Tensor((128, 768), FP8),
        Y: T.Tensor((256, 128), "float32"),
        steps: T.int32,
    ):
        with T.Kernel(2, threads=256) as block:
            q, k, v = (T.alloc_shared(shape, FP8) for shape in ((128, 128), (keys, 128), (128, keys)))
            scores, y = T.alloc_fragment((128, keys), "float32"), T.alloc_fragment((128, 128), "float32")
            weights = getattr(T, f"alloc_{scope}")((128, keys), FP8)
            peak, shrink, total = (T.alloc_fragment((128,), "float32") for _ in range(3))
            T.copy(Q[block * 128, 0], q)
            T.clear(y)
            T.clear(total)
            T.clear(peak)
            for step in T.Pipelined(steps, num_stages=stages):
                T.copy(K[step * keys, 0], k)
                T.copy(V[0, step * keys], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(peak, shrink)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(128):
                    shrink[i] = T.exp2(shrink[i] - peak[i])
                    total[i] *= shrink[i]
                for i, j in T.Parallel(128, keys):
                    scores[i, j] = T.exp2(scores[i, j] - peak[i])
                T.reduce_sum(scores, total, dim=1, clear=False)
                T.copy(scores, weights)
                for i, j in T.Parallel(128, 128):
                    y[i, j] *= shrink[i]
                T.gemm(weights, v, y, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(128, 128):
                y[i, j] += total[i]
            T.copy(y, Y[block * 128, 0])

    return main


@pytest.mark.parametrize(("stages", "scope"), [(1, "fragment"), (2, "fragment"), (2, "shared")])
def test_groups_take_turns_for_any_number_of_steps(on_hopper, rng, stages, scope):
    kernel = on_hopper.compile(chained(256, stages, scope))
    assert TURNS in remarks(kernel)
    assert "_chains" in kernel.get_kernel_source()
    assert (SHARED in remarks(kernel)) == (scope == "fragment")
    q, k, v = (rng.integers(-1, 2, shape).astype(np.float32) for shape in ((256, 128), (768, 128), (128, 768)))
    for steps in (0, 1, 3):
        scores = q @ k[: steps * 256].T
        weights = np.exp2(scores - scores.max(1, keepdims=True, initial=0))
        y = np.full((256, 128), np.nan, np.float32)
        on_hopper.run(kernel, *(x.astype(ml_dtypes.float8_e4m3fn) for x in (q, k, v)), y, steps)
        assert_allclose(y, weights @ (v.T[: steps * 256] + 1), atol=0.03)


@pytest.mark.parametrize(("keys", "configs"), [(128, {}), (256, PLAIN)])
def test_a_loop_that_overlaps_by_itself_or_may_not_be_reordered_is_left_alone(keys, configs):
    kernel = tilelang.compile(chained(keys), target="cuda -arch=sm_90a", pass_configs=configs)
    assert not {TURNS, SHARED} & set(remarks(kernel))


# The row of the operand that takes row i of the first product, and whether it belongs to the same warpgroup.
ROWS = {
    "same": (lambda i, m: i, True),
    "within the group": (lambda i, m: i // 64 * 64 + (i + 16) % 64, True),
    "reversed": (lambda i, m: m - 1 - i, False),
    "shifted": (lambda i, m: (i + 8) % m, False),
}


@pytest.mark.parametrize(
    ("rows", "m", "threads", "policy"),
    [
        *((rows, 128, 256, "FullRow") for rows in ROWS),
        ("same", 256, 256, "FullRow"),
        ("same", 192, 384, "FullRow"),
        ("same", 64, 256, "FullCol"),
    ],
)
def test_groups_wait_for_each_other_only_if_they_share_rows(on_hopper, rng, rows, m, threads, policy):
    place, is_own = ROWS[rows]
    split = getattr(T.GemmWarpPolicy, policy)

    @T.prim_func
    def main(A: T.Tensor((m, 192), "float16"), B: T.Tensor((64, 64), "float16"), Y: T.Tensor((m, 64), "float32")):
        with T.Kernel(1, threads=threads):
            a, passed, b = (T.alloc_shared((size, 64), "float16") for size in (m, m, 64))
            first, y = (T.alloc_fragment((m, 64), "float32") for _ in range(2))
            T.copy(B, b)
            T.clear(y)
            for step in T.Pipelined(3, num_stages=2):
                T.copy(A[0, step * 64], a)
                T.gemm(a, b, first, clear_accum=True, policy=split)
                for i, j in T.Parallel(m, 64):
                    passed[place(i, m), j] = first[i, j]
                T.gemm(passed, b, y, policy=split)
            T.copy(y, Y)

    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((m, 192), (64, 64)))
    y, expected = np.zeros((m, 64), np.float32), np.zeros((m, 64), np.float32)
    expected[place(np.arange(m), m)] = a.astype(np.float32).reshape(m, 3, 64).sum(1) @ b @ b
    kernel = on_hopper.compile(main)
    on_hopper.run(kernel, a, b, y)
    assert_array_equal(y, expected)
    assert (" + 1, 128);" in kernel.get_kernel_source()) == (is_own and policy == "FullRow")
