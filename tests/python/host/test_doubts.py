"""The checks that pass configs switch on and off."""

import pytest
import tilelang
import tilelang.language as T
from tilelang import PassConfigKey


@pytest.fixture
def warnings_of(caplog):
    def lower(body, **configs):
        @T.prim_func
        def main(A: T.Tensor((T.dynamic("n"),), "int32"), width: T.int32):
            with T.Kernel(2, threads=64) as block:
                S = T.alloc_shared((64,), "int32")
                T.clear(S)
                for i, j in T.Parallel(8, 8):
                    T.macro(body)(A, S, i, j, block, width)

        caplog.clear()
        tilelang.logger.addHandler(caplog.handler)
        try:
            with tilelang.transform.PassContext(config={PassConfigKey[key]: value for key, value in configs.items()}):
                tilelang.lower(main, "cuda -arch=sm_80")
        finally:
            tilelang.logger.removeHandler(caplog.handler)
        return sorted({record.getMessage() for record in caplog.records})

    return lower


def adds_to_one(A, S, i, j, block, width):
    S[i] += A[j]


def reads_its_neighbour(A, S, i, j, block, width):
    at = block * 64 + i * 8 + j
    A[at] = A[at + 1]


def stays_apart(A, S, i, j, block, width):
    A[i * width + j] += 1
    if j == 0:
        S[i] = j
    S[63] = block
    T.atomic_add(S[8 + i], j)


@pytest.mark.parametrize(("body", "words"), [(adds_to_one, "S[0]"), (reads_its_neighbour, "A[1], which another reads")])
def test_a_race_between_iterations_is_named(warnings_of, body, words):
    [warning] = warnings_of(body, TL_DISABLE_DATA_RACE_CHECK=False)
    assert warning.startswith(f"{__file__}:") and "data race" in warning and words in warning
    assert not warnings_of(body)


def test_iterations_that_stay_apart_draw_no_warning(warnings_of):
    assert not warnings_of(stays_apart, TL_DISABLE_DATA_RACE_CHECK=False, TL_DISABLE_OUT_OF_BOUND_WARNING=False)


def test_the_environment_gives_the_default(warnings_of, monkeypatch):
    monkeypatch.setenv("TILELANG_ENABLE_DATA_RACE_CHECK", "1")
    assert warnings_of(adds_to_one) and not warnings_of(adds_to_one, TL_DISABLE_DATA_RACE_CHECK=True)


def test_an_index_that_may_lie_outside_is_named(warnings_of):
    def body(A, S, i, j, block, width):
        at = i * 8 + j
        A[at] = T.if_then_else(at < 63, S[at + 1], 0) + S[at + block]

    [warning] = warnings_of(body, TL_DISABLE_OUT_OF_BOUND_WARNING=False)
    assert "block" in warning and "may lie outside S, whose shape is (64)" in warning
    assert not warnings_of(body)
