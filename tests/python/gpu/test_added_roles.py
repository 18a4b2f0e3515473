"""The role that stores, and the producer's warp that loads short vectors. Results are small whole numbers, so exact."""

import re

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from moe_up import moe_up

HOPPER = {"kind": "cuda", "arch": "sm_90a"}
BY_ROLE = "a role of its own stores it by TMA"


def small(rng, *shape, dtype="float16"):
    return rng.integers(-2, 3, shape).astype(dtype)


def remarks(program, **configs):
    kernel = tilelang.compile(program, target=HOPPER, pass_configs=configs)
    return [remark.text for remark in kernel.explain().remarks]


def products_stored(spelling, threads=128):
    """Each block multiplies Trips[block] tiles of A by B, scales the columns, and adds or stores each product."""
    rows = threads // 2

    @T.prim_func
    def stream(
        A: T.Tensor((3, 4, rows, 64), "float16"),
        B: T.Tensor((64, 64), "float16"),
        Scales: T.Tensor((300,), "float32"),
        Starts: T.Tensor((3,), "int32"),
        Trips: T.Tensor((3,), "int32"),
        Y: T.Tensor((9 * rows, 64), "float32"),
    ):
        with T.Kernel(3, threads=threads) as block:
            a, b = T.alloc_shared((rows, 64), "float16"), T.alloc_shared((64, 64), "float16")
            scales, staged = T.alloc_shared((64,), "float32"), T.alloc_shared((rows, 64), "float32")
            y = T.alloc_fragment((rows, 64), "float32")
            start = Starts[block]
            T.copy(B, b)
            for step in T.Pipelined(Trips[block], num_stages=2):
                T.copy(A[block, step, :, :], a)
                T.copy(Scales[block + step * 81], scales)
                T.gemm(a, b, y, clear_accum=True)
                for i, j in T.Parallel(rows, 64):
                    y[i, j] *= scales[j]
                if spelling == "add":
                    T.atomic_add(Y[start + step * rows, 0], y)
                elif spelling == "add a shared tile":
                    T.copy(y, staged)
                    T.atomic_add(Y[start + step * rows, 0], staged)
                elif spelling == "add some rows":
                    for i, j in T.Parallel(rows, 64):
                        if step * rows + i < 2 * rows + 5:
                            T.atomic_add(Y[start + step * rows + i, j], y[i, j])
                else:
                    T.copy(y, Y[block * 4 * rows + step * rows, 0])

    return stream


@pytest.mark.parametrize(
    ("spelling", "threads"), [("add", 256), ("add a shared tile", 128), ("add some rows", 128), ("store", 128)]
)
def test_a_tile_of_each_iteration_reaches_its_tensor(on_gpu, rng, spelling, threads):
    rows, trips = threads // 2, np.array([4, 0, 3], np.int32)
    a, b, scales = small(rng, 3, 4, rows, 64), small(rng, 64, 64), small(rng, 300, dtype="float32")
    starts = np.array([-7, 0, 2 * rows + 3], np.int32)
    y, expected = np.ones((9 * rows, 64), np.float32), np.ones((14 * rows, 64), np.float32)
    for block in range(3):
        for step in range(trips[block]):
            tile = a[block, step].astype(np.float32) @ b * np.pad(scales, (0, 64))[block + step * 81 :][:64]
            if spelling == "add some rows":
                tile[max(2 * rows + 5 - step * rows, 0) :] = 0
            if spelling == "store":
                expected[(1 + block * 4 + step) * rows :][:rows] = tile
            else:
                expected[starts[block] + (1 + step) * rows :][:rows] += tile
    on_gpu.run(on_gpu.compile(products_stored(spelling, threads)), a, b, scales, starts, trips, y)
    np.testing.assert_array_equal(y, expected[rows : 10 * rows])


def test_the_roles_are_explained_and_can_be_switched_off():
    chosen = remarks(products_stored("add"))
    assert BY_ROLE in chosen
    assert "cp.async by the producer, into a ring of 2" in chosen
    plain = remarks(products_stored("add"), **{"tw.disable_store_role": True, "tw.disable_producer_gathers": True})
    assert not [text for text in plain if text == BY_ROLE or text.startswith("cp.async by the producer")]


def test_a_place_that_the_threads_compute_is_stored_by_them(on_gpu, rng):
    @T.prim_func
    def routed(A: T.Tensor((4, 64, 64), "float16"), Y: T.Tensor((3, 64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, y = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            for step in T.Pipelined(4, num_stages=2):
                T.copy(A[step, :, :], a)
                place = T.int32(T.abs(a[0, 0]))
                T.gemm(a, a, y, clear_accum=True)
                T.atomic_add(Y[place, :, :], y)

    a, y, expected = small(rng, 4, 64, 64), np.zeros((3, 64, 64), np.float32), np.zeros((3, 64, 64), np.float32)
    for tile in a.astype(np.float32):
        expected[int(abs(tile[0, 0]))] += tile @ tile
    on_gpu.run(on_gpu.compile(routed), a, y)
    np.testing.assert_array_equal(y, expected)


def test_only_the_thread_that_fills_a_ring_by_tma_waits_for_its_slots():
    """The producer's other warps only gather. The ring could go round without them, and leave them waiting for ever."""
    source = tilelang.compile(moe_up.get_tir(64, 1408, 2048), target=HOPPER).get_kernel_source()
    producer = source[source.index("role_thread = ") : source.index("tw_cp_async_wait<0>();")]
    by_leader = re.compile(r"^( +)if \([^\n]*tw_elect\(\)\) \{.*?^\1\}", re.M | re.S)
    waits = re.compile(r"tw_mbarrier_wait\(.*?, (\w+)_phase")
    assert "gate_weights" in waits.findall(producer)
    assert len(waits.findall(by_leader.sub("", producer))) == 1
    assert "gate_weights" not in waits.findall(by_leader.sub("", producer))
