"""Sums whose shares stay in their threads until a loop ends. Values are small whole numbers, so results are exact."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T

DEFERRED = "each thread keeps its share of this sum, and they meet after the loop"
FAST = {"tl.enable_fast_math": True}

# The new total, from the old one, the sum of this step and the largest element of this step.
UPDATES = {
    "added": lambda total, part, peak: total + part,
    "subtracted": lambda total, part, peak: part - total,
    "scaled": lambda total, part, peak: total * peak + part,
    "shifted": lambda total, part, peak: total + part + 1,
    "multiplied": lambda total, part, peak: total * part,
    "with a plain term": lambda total, part, peak: total + part + peak,
}


def running_sums(update, is_logged=False):
    @T.prim_func
    def sums(X: T.Tensor((4, 1, 512), "float32"), Y: T.Tensor((5, 1), "float32"), steps: T.int32):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((1, 512), "float32")
            total, part, peak = (T.alloc_fragment((1,), "float32") for _ in range(3))
            T.fill(total, 3)
            for step in T.serial(steps):
                T.copy(X[step, :, :], x)
                T.reduce_max(x, peak, dim=1)
                T.reduce_sum(x, part, dim=1)
                for i in T.Parallel(1):
                    total[i] = UPDATES[update](total[i], part[i], peak[i])
                if is_logged:
                    T.copy(total, Y[step, :])
            T.copy(total, Y[4, :])

    return sums


def is_deferred(program, configs):
    kernel = tilelang.compile(program, target={"kind": "cuda", "arch": "sm_90a"}, pass_configs=configs)
    return DEFERRED in [remark.text for remark in kernel.explain().remarks]


@pytest.mark.parametrize(("update", "is_logged"), [*((update, False) for update in UPDATES), ("added", True)])
def test_running_sums(on_gpu, rng, update, is_logged):
    kernel = on_gpu.compile(running_sums(update, is_logged), pass_configs=FAST)
    x = rng.integers(-2, 3, (4, 1, 512)).astype(np.float32)
    for steps in (0, 3):
        y, expected, total = np.zeros((5, 1), np.float32), np.zeros((5, 1), np.float32), np.full(1, 3.0)
        for step in range(steps):
            total = UPDATES[update](total, x[step].sum(1), x[step].max(1))
            expected[step] = total * is_logged
        expected[4] = total
        on_gpu.run(kernel, x, y, steps)
        np.testing.assert_array_equal(y, expected)


def test_a_factor_needs_fast_math(on_gpu):
    x, y = np.zeros((4, 1, 512), np.float32), np.zeros((5, 1), np.float32)
    x[0, :, 0] = np.inf
    on_gpu.run(on_gpu.compile(running_sums("scaled")), x, y, 1)
    assert y[4].tolist() == [np.inf]


def test_it_is_explained_and_can_be_switched_off():
    assert is_deferred(running_sums("added"), {})
    assert is_deferred(running_sums("scaled"), FAST)
    assert not is_deferred(running_sums("added"), {"tw.disable_deferred_sums": True})
