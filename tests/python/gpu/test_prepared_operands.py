"""Products that run on under the next trip's preparation of their operands."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from numpy.testing import assert_array_equal
from test_schedules import HOPPER, small

TRIPS = [0, 1, 2, 5]


def by_a_loop(raw, Gain, b, k):
    for i, j in T.Parallel(64, 128):
        b[i, j] = raw[i, j] * Gain[k, i]


def by_hand(raw, Gain, b, k):
    tx = T.get_thread_binding()
    for step in T.serial(32):
        row = step * 2 + tx // 128
        b[row, tx % 128] = raw[row, tx % 128] * Gain[k, row]


def keeping_a_half(raw, Gain, b, k):
    for i, j in T.Parallel(64, 128):
        if k == 0 or i < 32:
            b[i, j] = raw[i, j] * Gain[k, i]


def adding_up(raw, Gain, b, k):
    for i, j in T.Parallel(64, 128):
        b[i, j] = T.if_then_else(k == 0, 0, b[i, j]) + raw[i, j] * Gain[k, i]


def prepared_product(prepare, stages, keeps_last=False):
    @T.prim_func
    def main(
        A: T.Tensor((5, 256, 64), "float16"),
        B: T.Tensor((5, 64, 128), "int8"),
        Gain: T.Tensor((5, 64), "float16"),
        Trips: T.Tensor((4,), "int32"),
        C: T.Tensor((4, 256, 128), "float32"),
        Last: T.Tensor((4, 64, 128), "float16"),
    ):
        with T.Kernel(4, threads=256) as block:
            a, raw = T.alloc_shared((256, 64), "float16"), T.alloc_shared((64, 128), "int8")
            b, c = T.alloc_shared((64, 128), "float16"), T.alloc_fragment((256, 128), "float32")
            T.fill(c, 1)
            for k in T.Pipelined(Trips[block], num_stages=stages):
                T.copy(A[k, :, :], a)
                T.copy(B[k, :, :], raw)
                T.macro(prepare)(raw, Gain, b, k)
                T.gemm(a, b, c)
            T.copy(c, C[block, :, :])
            if keeps_last and Trips[block] > 0:
                T.copy(b, Last[block, :, :])

    return main


def overlaps(program, how=""):
    return "in flight across iterations" + how in " ".join(
        remark.text for remark in tilelang.compile(program, target=HOPPER).explain().remarks if not remark.declined
    )


@pytest.mark.parametrize(
    ("prepare", "stages", "keeps_last", "overlapped"),
    [
        (by_a_loop, 1, False, True),
        (by_a_loop, 3, False, True),
        (by_hand, 2, False, True),
        (by_a_loop, 2, True, False),
        (keeping_a_half, 2, False, False),
        (adding_up, 2, False, False),
    ],
)
def test_a_tile_gets_two_slots_only_if_each_trip_fills_it_anew(on_hopper, rng, prepare, stages, keeps_last, overlapped):
    program = prepared_product(prepare, stages, keeps_last)
    a, b, gain = small(rng, 5, 256, 64), small(rng, 5, 64, 128, dtype="int8"), small(rng, 5, 64)
    c, last = np.zeros((4, 256, 128), "float32"), np.zeros((4, 64, 128), "float16")
    on_hopper.run(on_hopper.compile(program), a, b, gain, np.array(TRIPS, "int32"), c, last)
    tiles = (b * gain[..., None]).astype("float32")
    if prepare is keeping_a_half:
        tiles[:, 32:] = tiles[0, 32:]
    if prepare is adding_up:
        tiles = tiles.cumsum(0)
    assert_array_equal(c, [1 + (a @ tiles)[:trips].sum(0) for trips in TRIPS])
    if keeps_last:
        assert_array_equal(last[1:], tiles[[0, 1, 4]])
    assert overlaps(program, ", with two of") == overlapped


def test_an_operand_in_registers_is_replaced_only_after_the_wait(on_hopper, rng):
    @T.prim_func
    def main(
        A: T.Tensor((5, 128, 64), "int8"), B: T.Tensor((5, 64, 256), "float16"), C: T.Tensor((128, 256), "float32")
    ):
        with T.Kernel(1, threads=256):
            raw, b = T.alloc_shared((128, 64), "int8"), T.alloc_shared((64, 256), "float16")
            wide, a = (T.alloc_fragment((128, 64), "float16") for _ in range(2))
            c = T.alloc_fragment((128, 256), "float32")
            T.clear(c)
            for k in T.Pipelined(5, num_stages=2):
                T.copy(A[k, :, :], raw)
                T.copy(B[k, :, :], b)
                for i, j in T.Parallel(128, 64):
                    wide[i, j] = raw[i, j] + k
                T.copy(wide, a)
                T.gemm(a, b, c)
            T.copy(c, C)

    a, b, c = small(rng, 5, 128, 64, dtype="int8"), small(rng, 5, 64, 256), np.zeros((128, 256), "float32")
    on_hopper.run(on_hopper.compile(main), a, b, c)
    assert_array_equal(c, ((a + np.arange(5)[:, None, None]) @ b).sum(0))
    assert overlaps(main)
    assert "C75" not in tilelang.compile(main, target=HOPPER).compile_log
