"""Tables that deal the statements of a straight kernel to roles."""

import numpy as np
import pytest
import tilelang.language as T
from blackwell import product, simulated, small, source_of
from tilelang.errors import CompileError

Sync = T.WSSync
LOAD = [Sync.producer_acquire("tiles"), "load_a", "load_b", Sync.producer_commit("tiles")]
MULTIPLY = [Sync.consumer_wait("tiles"), "multiply", Sync.consumer_release("tiles")]


def label(name):
    return {T.WSID: name}


def in_tensor_memory():
    @T.prim_func
    def main(
        A: T.Tensor((3, 128, 96), "float16"), B: T.Tensor((96, 64), "float16"), C: T.Tensor((3, 128, 64), "float32")
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 64), "float16")
            sums = T.alloc_tmem((128, 64), "float32")
            roles = [
                T.WSRole("left", warps_lo=0, warps_hi=1),
                T.WSRole("mma", warps_lo=1, warps_hi=2),
                T.WSRole("store", warps_lo=4, warps_hi=8),
            ]
            pipelines = [T.WSPipeline("tiles", [a, b], 2), T.WSPipeline("sums", [sums], 2)]
            each_tile = {
                "left": ["steps"],
                "mma": [Sync.producer_acquire("sums"), "steps", Sync.producer_commit("sums")],
                "store": [Sync.consumer_wait("sums"), "store", Sync.consumer_release("sums")],
            }
            scopes = [
                T.WSScope("steps", {"left": LOAD, "mma": MULTIPLY}),
                T.WSScope("tiles", each_tile),
                T.WSScope(T.WSScope.ROOT, {role.name: ["tiles"] for role in roles}),
            ]
            T.annotate_ws_schedule(T.WSSchedule(8, roles, pipelines, scopes))
            for item in T.serial(3, annotations=label("tiles")):
                for step in T.Pipelined(3, annotations=label("steps")):
                    first = step * 32
                    T.copy(A[item, 0, first], a, annotations=label("load_a"))
                    T.copy(B[first, 0], b, annotations=label("load_b"))
                    T.gemm(a, b, sums, clear_accum=step == 0, annotations=label("multiply"))
                with T.ws_op("store"):
                    T.copy(sums, C[item, :, :])

    return main


def in_registers(load=LOAD, multiply=MULTIPLY, ending=("store",), pipelines=None):
    @T.prim_func
    def main(A: T.Tensor((64, 96), "float16"), B: T.Tensor((96, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            sums = T.alloc_fragment((64, 64), "float32")
            roles = [T.WSRole("math", warps_lo=0, warps_hi=4), T.WSRole("load", warps_lo=4, warps_hi=5)]
            scopes = [
                T.WSScope("steps", {"load": load, "math": multiply}),
                T.WSScope(T.WSScope.ROOT, {"load": ["steps"], "math": ["clear", "steps", *ending]}),
            ]
            rings = [
                T.WSPipeline(name, tiles, 2)
                for name, tiles in zip(pipelines or ["tiles"], [[a], [b]] if pipelines else [[a, b]], strict=True)
            ]
            T.annotate_ws_schedule(T.WSSchedule(8, roles, rings, scopes))
            T.clear(sums, annotations=label("clear"))
            for step in T.serial(3, annotations=label("steps")):
                T.copy(A[0, step * 32], a, annotations=label("load_a"))
                T.copy(B[step * 32, 0], b, annotations=label("load_b"))
                T.gemm(a, b, sums, annotations=label("multiply"))
            T.copy(sums, C, annotations=label("store"))

    return main


def test_loads_mmas_and_stores_each_get_a_role(rng):
    kernel = simulated(in_tensor_memory())
    source = kernel.get_kernel_source()
    assert "__launch_bounds__(256" in source and "tw_tma_load" in source and "sums_done" not in source
    a, b = small(rng, 3, 128, 96), small(rng, 96, 64)
    np.testing.assert_array_equal(kernel(a, b), product(a, b))


@pytest.mark.slow
def test_a_later_stage_runs_an_iteration_behind(on, rng):
    if on.name not in ("cpu", "sim", "sim80", "cuda"):
        pytest.skip("one target without mbarriers is enough")
    load = [Sync.producer_acquire("a"), "load_a", Sync.producer_commit("a")]
    load += [Sync.producer_acquire("b", stage=1), "load_b", Sync.producer_commit("b", stage=1)]
    multiply = [Sync.consumer_wait("a"), Sync.consumer_wait("b"), "multiply", *map(Sync.consumer_release, "ab")]
    a, b = small(rng, 64, 96), small(rng, 96, 64)
    kernel = on.compile(in_registers(load, multiply, pipelines="ab"), out_idx=-1)
    np.testing.assert_array_equal(on.run(kernel, a, b), product(a, b))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ending": []}, "no role of the warp schedule runs 'store'"),
        ({"ending": ["store", "other"]}, "runs 'other', but its scope has no such label"),
        ({"load": LOAD[:-1]}, "takes the pipeline 'tiles' and never hands it on"),
        ({"load": LOAD[1:]}, "must take and hand on the pipeline 'tiles' in turn"),
        ({"load": [Sync.producer_acquire("other")]}, "no pipeline called 'other'"),
        ({"multiply": LOAD + MULTIPLY}, "needs one role that fills it, and one other"),
    ],
)
def test_a_table_that_does_not_fit_its_kernel_is_refused(changes, words):
    with pytest.raises(CompileError, match=words):
        source_of(in_registers(**changes), "sm_90a")
