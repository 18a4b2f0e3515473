"""What a user of the tile language gets from the simulator."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.errors import SimulationError

NO_BARRIERS = {tilelang.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}
NO_GUARDS = {tilelang.PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: True}


def simulated(func, **options):
    return tilelang.compile(func, execution_backend="simulator", **options)


def place_of(statement):
    """How a report names the line of this file that is `statement`."""
    with open(__file__) as file:
        number = [line.strip() for line in file].index(statement) + 1
    return f"{__file__}:{number}: {statement}\n"


def fault(kernel, *arguments):
    with pytest.raises(SimulationError) as caught:
        kernel(*arguments)
    return str(caught.value)


@T.prim_func
def reverse(A: T.Tensor((64,), "float32"), B: T.Tensor((64,), "float32")):
    with T.Kernel(1, threads=64):
        tile = T.alloc_shared((64,), "float32")
        i = T.get_thread_binding()
        tile[i] = A[i]
        B[i] = tile[63 - i]


def vectors():
    return np.arange(64, dtype=np.float32), np.zeros(64, np.float32)


def test_the_default_target_is_hopper():
    kernel, (a, b) = simulated(reverse), vectors()
    kernel(a, b)
    assert kernel.target.arch == "sm_90a" and (b == a[::-1]).all()


def test_a_planted_race_names_the_buffer_and_both_python_lines():
    message = fault(simulated(reverse, pass_configs=NO_BARRIERS), *vectors())
    assert message.startswith("data race on tile[")
    assert place_of("tile[i] = A[i]") in message and place_of("B[i] = tile[63 - i]") in message


def test_the_seed_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("TILELANG_SIMULATOR_SEED", "41")
    assert "seed 41" in fault(simulated(reverse, pass_configs=NO_BARRIERS), *vectors())


def test_the_source_is_run_as_a_callback_leaves_it(postproc):
    postproc(lambda source, _: source.replace("__syncthreads();", ""))
    assert "data race" in fault(simulated(reverse), *vectors())


def test_a_barrier_that_only_some_threads_reach():
    @T.prim_func
    def main(A: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            if A[T.get_thread_binding()] < 32:
                T.sync_threads()

    message = fault(simulated(main), vectors()[0])
    assert "deadlock" in message and "threads 32-63" in message and place_of("T.sync_threads()") in message


def test_an_index_beyond_its_buffer():
    @T.prim_func
    def main(A: T.Tensor((64,), "float32"), B: T.Tensor((64,), "float32"), read: T.int32, write: T.int32):
        with T.Kernel(1, threads=64):
            first = T.alloc_shared((64,), "float32")
            second = T.alloc_shared((64,), "float32")
            i = T.get_thread_binding()
            first[i] = A[i + read]
            second[i] = 1
            B[i] = first[i + write] + second[i - write]

    kernel = simulated(main, pass_configs=NO_GUARDS)
    kernel(*vectors(), 0, 0)
    message = fault(kernel, *vectors(), 1, 0)
    assert "out-of-bounds access: 4 bytes at A[64]" in message and place_of("first[i] = A[i + read]") in message
    assert re.match(r"out-of-bounds access: (first\[64|second\[-1)\]", fault(kernel, *vectors(), 0, 1))


def test_shared_memory_that_nothing_wrote():
    @T.prim_func
    def main(B: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            counts = T.alloc_shared((64,), "float32")
            T.clear(counts[:32])
            for i in T.Parallel(64):
                counts[i] += 1
            T.copy(counts, B)

    message = fault(simulated(main), vectors()[1])
    assert "uninitialised shared memory: nothing wrote counts[" in message and place_of("counts[i] += 1") in message


def test_print_and_device_assert(capfd):
    @T.prim_func
    def main(A: T.Tensor((64,), "float32"), limit: T.float32):
        with T.Kernel(1, threads=64):
            i = T.get_thread_binding()
            if i == 5:
                T.print(A[i] / 2, "half of it")
            T.device_assert(A[i] < limit, "too large, by 100%s")

    kernel = simulated(main)
    capfd.readouterr()
    kernel(vectors()[0], 64)
    (line,) = capfd.readouterr().out.splitlines()
    assert "half of it" in line and "2.5" in line
    message = fault(kernel, vectors()[0], 63)
    assert "too large, by 100%s" in message and "thread 63 of block" in message
    assert place_of('T.device_assert(A[i] < limit, "too large, by 100%s")') in message


def test_imported_source_is_run_and_checked():
    source = """
    __device__ float neighbour(half_t x, bool careful) {
      __shared__ half_t values[64];
      values[threadIdx.x] = x + x;
      if (careful) __syncthreads();
      return __half2float(values[threadIdx.x ^ 32]);
    }"""

    @T.prim_func
    def main(A: T.Tensor((64,), "float16"), B: T.Tensor((64,), "float32"), careful: T.int32):
        with T.Kernel(1, threads=64):
            T.import_source(source)
            i = T.get_thread_binding()
            B[i] = T.call_extern("float32", "neighbour", A[i], careful)

    kernel, (a, b) = simulated(main), vectors()
    kernel(a.astype(np.float16), b, 1)
    assert (b == 2 * np.roll(a, 32)).all()
    message = fault(kernel, a.astype(np.float16), b, 0)
    assert "of the shared variable values" in message and "values[threadIdx.x] = x + x;" in message
    assert place_of('B[i] = T.call_extern("float32", "neighbour", A[i], careful)') in message


def test_the_manuals_walkthrough(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/simulator.md").read_text()
    script, report = re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL)[:2]

    def run(barrier):
        (path := tmp_path / barrier / "race.py").parent.mkdir(exist_ok=True)
        path.write_text(script.replace("= A[i]\n", f"= A[i]; T.{barrier}()\n") if barrier else script)
        runpy.run_path(str(path))

    texts = fault(run, "").replace(f"{tmp_path}/", ""), report.partition(": ")[2].strip()
    given, promised = (re.sub(r"CUDA line \d+", "", text) for text in texts)
    assert given == promised
    assert "data race" in fault(run, "sync_warp")
    run("sync_threads")
