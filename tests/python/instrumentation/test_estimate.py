"""The work and the time that explain() gives. Counts are checked exactly, and times only against each other."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from attention import attention
from quickstart import matmul
from test_explain import said_of
from tilelang.errors import ArgumentError
from traced_kernels import SM80, SM90


def compiled(func, target=SM90, **options):
    return tilelang.compile(func, target=target, execution_backend="simulator", **options)


def estimate(func, target=SM90, **options):
    return compiled(func, target).explain(**options).estimate


@pytest.mark.parametrize("target, card, peak", [(SM90, "H200", 989e12), (SM80, "A100", 312e12)])
def test_the_work_and_the_roofline_of_a_gemm(target, card, peak):
    explanation = compiled(matmul.get_tir(4096, 2048, 1024, 128, 128), target).explain()
    found, flops = explanation.estimate, 2 * 4096 * 2048 * 1024
    assert (found.card, found.matrix_flops, found.assumptions, found.cliffs) == (card, flops, (), ())
    assert found.bytes == 2 * (4096 * 1024 + 1024 * 2048 + 4096 * 2048)
    assert found.requested_bytes == 2 * (4096 * 1024 * 16 + 1024 * 2048 * 32 + 4096 * 2048)
    assert found.roofline_seconds == pytest.approx(flops / peak) and 1 < found.seconds / found.roofline_seconds < 3
    assert "17.2 GFLOP  in matrix products" in str(explanation) and f"one call on the {card}" in str(explanation)


def test_tiles_that_a_causal_mask_skips_are_not_counted():
    found = estimate(attention.get_tir(1, 32, 4096, 128, True, 128, 128))
    assert found.matrix_flops == pytest.approx(32 * (32 * 33 / 2) * 4 * 128**3, rel=0.04)


def scaled(n):
    @T.prim_func
    def main(X: T.Tensor((n + 1, 2048), "float32"), Y: T.Tensor((n, 2048), "float32")):
        with T.Kernel(n, threads=256) as row:
            for j in T.Parallel(2048):
                Y[row, j] = X[row, j] * 3

    return main


def test_dynamic_sizes_come_from_names_or_from_arguments():
    kernel = compiled(scaled(T.dynamic("n")), out_idx=[1])
    assert kernel.explain().estimate is None and "explain(sizes={'n': ...})" in str(kernel.explain())
    found = kernel.explain(sizes={"n": 50_000}).estimate
    assert found == kernel.explain(np.empty((50_001, 2048), np.float32)).estimate
    assert (found.bytes, found.scalar_flops, found.limited_by) == (8 * 50_000 * 2048, 50_000 * 2048, "memory")
    assert found.roofline_seconds == pytest.approx(found.bytes / 4.8e12)
    assert kernel.explain(sizes={"n": 50_000}, card="H100").estimate.seconds > 1.2 * found.seconds
    assert kernel.explain(sizes={"n": 0}).estimate.seconds == 0


@pytest.mark.parametrize(
    "args, options, message",
    [
        ((), {"sizes": {"m": 3}}, "no size or scalar called 'm'; it has n"),
        ((), {"sizes": {"n": -3}}, "cannot be -3"),
        ((), {"sizes": {"n": 3}, "card": "H300"}, "the known ones are A100"),
        ((3,), {}, "X should be a tensor"),
        ((np.empty(3),), {}, "with 2 axes"),
        ((None, None), {}, "takes 1 argument"),
    ],
)
def test_a_question_that_does_not_fit_is_refused(args, options, message):
    with pytest.raises(ArgumentError, match=message):
        compiled(scaled(T.dynamic("n")), out_idx=[1]).explain(*args, **options)


def test_a_trip_count_is_read_from_the_example_or_said_to_be_assumed():
    @T.prim_func
    def main(
        X: T.Tensor((4, 1000, 128), "float32"), Lengths: T.Tensor((4,), "int32"), Y: T.Tensor((4, 128), "float32")
    ):
        with T.Kernel(4, threads=128) as item:
            total = T.alloc_fragment((128,), "float32")
            T.clear(total)
            for row in T.serial(Lengths[item]):
                for j in T.Parallel(128):
                    total[j] += X[item, row, j]
            T.copy(total, Y[item, :])

    kernel = compiled(main)
    assert "cannot tell how often this runs, and assumes once" in said_of(kernel.explain(), "T.serial(Lengths")
    told = kernel.explain(None, np.array([1000, 0, 30, 470], np.int32), None).estimate
    assert not told.assumptions and told.bytes == 1500 * 512 + 4 * 512 + 16
    assert told.seconds > 3 * kernel.explain().estimate.seconds


def test_the_launches_of_a_function_add_up():
    def repeated(times):
        @T.prim_func
        def main(X: T.Tensor((1024, 1024), "float32")):
            for _ in T.serial(times):
                with T.Kernel(1024, threads=256) as row:
                    for j in T.Parallel(1024):
                        X[row, j] += 1

        return estimate(main)

    assert repeated(10).bytes == 10 * repeated(1).bytes and repeated(10).seconds > 5 * repeated(1).seconds


def test_a_cliff_is_named_with_its_line():
    def sums(padding):
        @T.prim_func
        def main(X: T.Tensor((2048, 128, 32), "float32"), Y: T.Tensor((2048, 128), "float32")):
            with T.Kernel(2048, threads=128) as item:
                tile, total = T.alloc_shared((128, 32 + padding), "float32"), T.alloc_var("float32")
                T.copy(X[item, :, :], tile[:, :32])
                total = 0
                for step in T.serial(256):
                    total += tile[T.get_thread_binding(), step * 7 % 32]
                Y[item, T.get_thread_binding()] = total

        return compiled(main).explain()

    slow, padded = sums(0), sums(1)
    assert "far from its roofline, and limited by shared memory" in said_of(slow, "T.Kernel")
    assert "100% of the kernel's demand on shared memory" in said_of(slow, "total += tile")
    assert slow.estimate.seconds > 5 * padded.estimate.seconds


def test_a_grid_that_is_too_small_is_named():
    assert "occupies 4 of 132" in said_of(compiled(matmul.get_tir(256, 256, 16384, 128, 128)).explain(), "T.Kernel")


def test_other_targets_get_no_estimate():
    kernel = tilelang.compile(scaled(4), target="cpu")
    assert kernel.explain().estimate is None
    with pytest.raises(ArgumentError, match="only for CUDA"):
        kernel.explain(card="H100")
