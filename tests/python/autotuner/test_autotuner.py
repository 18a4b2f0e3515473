"""Searches on the CPU. Candidates really run, hang and crash, but no outcome depends on how busy the machine is."""

import contextlib
import inspect
import json
import os
import re
import resource
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.autotuner import AutoTuner, autotune, get_autotune_inputs, set_autotune_inputs, workers
from tilelang.autotuner.bench import Array, Bench
from tilelang.autotuner.candidates import Candidate, expand_configs
from tilelang.autotuner.param import AutotuneResult, CompileArgs
from tilelang.autotuner.tuner import TimeoutException, run_with_timeout
from tilelang.errors import ToolchainError
from tilelang.utils import frameworks

HELPERS = """
static int spin(int count) { for (volatile int i = 0; i != count; i = i + (count > 0)) {} return 0; }
static int crash(int) { __builtin_trap(); }
"""
FAST, SLOW = 0, 1_000_000


def doubling(delay=FAST, fault=None, n=64):
    """B = 2 A after `delay` idle steps, or with a fault."""
    if fault == "trace":
        raise KeyError("no such shape")

    @T.prim_func
    def double(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=1):
            T.import_source(HELPERS + "#error broken" * (fault == "compile"))
            zero = T.call_extern("int32", "crash" if fault == "crash" else "spin", -1 if fault == "hang" else delay)
            if fault != "lazy":
                for i in T.serial(n):
                    B[i] = A[i] * (3 if fault == "wrong" else 2) + zero
            A[0] = 5

    return double


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILELANG_AUTO_TUNING_DIR", str(tmp_path / "results"))
    monkeypatch.setattr(frameworks, "has_torch", lambda: False)


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """A call of `doubling` takes a time that follows from its delay, and only one that hangs can time out."""
    request = workers.Worker.request

    def steady(self, method, kernel, package, *args, timeout):
        function = package(0).function
        delay = int(found[1]) if (found := re.search(r"call_extern:int32\((-?\d+), .*spin", function)) else None
        answer = request(
            self, method, kernel, package, *args, timeout=timeout if delay == -1 or "clock64" in function else 0
        )
        if method != "time" or delay is None:
            return answer
        assert min(answer) > 0
        return [0.01 + delay / SLOW] * len(answer)

    monkeypatch.setattr(workers.Worker, "request", steady)


@pytest.fixture
def requests(monkeypatch):
    """What workers are asked to do, as (method, kernel)."""
    seen, request = [], workers.Worker.request
    monkeypatch.setattr(workers.Worker, "request", lambda self, *a, **k: seen.append(a[:2]) or request(self, *a, **k))
    return seen


def tuner(configs, fn=doubling, **profile):
    profile = {"warmup": 1, "rep": 4, "ref_prog": lambda a: a * 2, **profile}
    return AutoTuner(fn, configs).set_compile_args(out_idx=1, target="cpu").set_profile_args(**profile)


def test_every_kind_of_failure_is_survived_and_explained(tmp_path):
    faults = ["trace", "hang", "crash", "wrong", "compile", "lazy"]
    configs = [*({"fault": fault} for fault in faults[:-1]), {"delay": 20 * SLOW}, {"delay": SLOW}, {"fault": "lazy"}]
    a = np.ones(64, np.float32)
    with set_autotune_inputs(a):
        result = tuner(configs, timeout=2).run(report=tmp_path / "report.html")
    assert result.config == {"delay": SLOW} == result.kernel.config and result.trials[0].checked and (a == 1).all()
    assert result.latency > 0 and result.ref_latency > 0 and result.kernel(a)[1] == 2 and "double" in result.libcode
    reasons = {trial.config.get("fault"): trial.failure for trial in result.trials}
    wanted = [
        "no such shape",
        "timed out after 2 s",
        "crashed with SIG",
        "wrong result",
        "#error broken",
        "wrong result",
    ]
    for fault, reason in zip(faults, wanted, strict=True):
        assert (
            reason in reasons[fault] and reason in result.table() and reason in (tmp_path / "report.html").read_text()
        )


def test_a_bench_times_each_call(monkeypatch):
    kernel = tilelang.compile(doubling(), out_idx=1, target="cpu")
    bench, stamps = Bench(None), iter([1.0, 1.5, 3.5])
    bench.put_kernel("k", Candidate({}, kernel._program, [1]).package())
    bench.put_inputs(0, [Array("float32", (64,), (1,), bytes(256))])
    monkeypatch.setattr("tilelang.autotuner.bench.time", SimpleNamespace(perf_counter=lambda: next(stamps)))
    assert bench.time("k", 0, 1, 2) == [500, 2000]


def test_a_gpu_candidate_that_faults_or_hangs_harms_nobody(on):
    if on.name != "cuda":
        pytest.skip("needs a real GPU")
    torch = pytest.importorskip("torch")
    bodies = {"fault": "*(volatile int*)8 = 1;", "hang": "while (clock64() >= 0) {}", "fine": ""}

    def copying(kind):
        @T.prim_func
        def copy(A: T.Tensor((32,), "float32"), B: T.Tensor((32,), "float32")):
            with T.Kernel(1, threads=32):
                T.import_source(f"__device__ int act() {{ {bodies[kind]} return 0; }}")
                B[T.get_thread_binding()] = A[T.get_thread_binding()] * 2 + T.call_extern("int32", "act")

        return copy

    a = torch.ones(32, device="cuda")
    with set_autotune_inputs(a):
        result = tuner({"kind": list(bodies)}, copying, timeout=2).set_compile_args(1, "cuda").run()
    reasons = {trial.config["kind"]: trial.failure for trial in result.trials}
    assert "ILLEGAL_ADDRESS" in reasons["fault"] and "timed out" in reasons["hang"]
    assert result.config == {"kind": "fine"} and result.kernel(a).sum().item() == 64


def test_a_wrong_candidate_with_large_outputs_never_wins():
    result = tuner({"n": 2**21, "fault": ["lazy", None]}).run()
    assert result.config["fault"] is None and "wrong result" in result.trials[1].failure


def test_when_all_fail_the_error_has_the_causes(tmp_path):
    with pytest.raises(RuntimeError, match="(?s)^Auto-tuning failed.*wrong result.*no such shape"):
        tuner({"fault": ["wrong", "trace"]}).run()
    assert not list(tmp_path.glob("results/*"))
    with pytest.raises(ZeroDivisionError):
        tuner([{}], ref_prog=lambda a: 1 / 0).run()


def test_slow_and_equal_candidates_get_few_calls(requests):
    result = tuner([{"delay": SLOW}, {"delay": FAST}, {}, {"fault": "unknown"}], rep=20, skip_check=True).run()
    assert [trial.calls for trial in result.trials] == [20, 20, 20, 3] and len(set(requests)) == 2


def test_a_result_is_recalled_until_something_that_decides_it_changes(requests, tmp_path):
    delays = [SLOW, FAST]

    def search(**profile):
        requests.clear()
        result = tuner({"which": [0, 1]}, lambda which: doubling(delays[which]), ref_prog=None, **profile).run()
        return result.config["which"], bool(requests)

    assert [search(), search()] == [(1, True), (1, False)]
    (path,) = tmp_path.glob("results/double-*.tuning.json")
    saved = json.loads(path.read_text())
    assert (saved["format"], saved["winner"]) == (2, 1) and saved["device"].startswith("CPU")
    delays.reverse()
    assert search() == (0, True) == search(rep=5)


def test_a_recalled_winner_must_still_agree_with_the_reference():
    factor = [2]
    for factor[0], fault in ((2, None), (3, "wrong")):
        assert tuner({"fault": [None, "wrong"]}, ref_prog=lambda a: a * factor[0]).run().config == {"fault": fault}


def test_a_finished_result_outlives_a_run_without_a_compiler(tmp_path, monkeypatch):
    search = tuner({"delay": [SLOW, FAST]})
    search.run()
    (path,) = tmp_path.glob("results/*")
    shipped = path.read_text()
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setenv("TILEWRIGHT_CXX", "/nowhere")
    with pytest.raises(RuntimeError, match="TILEWRIGHT_CXX"):
        search.run()
    assert path.read_text() == shipped


def test_unusual_settings_do_not_cost_the_result(tmp_path, monkeypatch):
    monkeypatch.undo()  # of the steady clock, which passes no time limit on
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(frameworks, "has_torch", lambda: False)
    monkeypatch.setenv("TILELANG_AUTO_TUNING_CPU_COUNTS", "")
    search = tuner({"delay": [FAST]})
    search.cache_dir = "named"
    result = search.run(warmup=0.5, rep=2.5, timeout=float("inf"), report=tmp_path)
    assert result.trials[0].calls == 3 and list(tmp_path.glob("named/*.tuning.json"))


def test_an_annotated_size_still_selects_the_kernel():
    @autotune(configs={"delay": [FAST]}, warmup=1, rep=1)
    @tilelang.jit(out_idx=1, target="cpu")
    def make(n: T.int32, delay=FAST):
        @T.prim_func
        def copy(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
            with T.Kernel(1, threads=1):
                T.copy(A, B)

        return copy

    assert [call(n).params[0].shape for call in (make, make.jit_impl) for n in (4, 5)] == [[4], [5]] * 2


def test_an_interrupted_search_resumes(requests, monkeypatch):
    configs, request = {"delay": [SLOW, 2 * SLOW, 3 * SLOW, 4 * SLOW, FAST]}, workers.Worker.request

    def interrupting(self, *args, **options):
        if len(requests) == 3:
            raise KeyboardInterrupt
        return request(self, *args, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workers.Worker, "request", interrupting)
        patch.setenv("TILELANG_AUTO_TUNING_CPU_COUNTS", "1")
        tuner(configs, ref_prog=None).run()
    before = set(requests)
    requests.clear()
    assert tuner(configs, ref_prog=None).run().config == {"delay": FAST} and not before & set(requests)


def test_a_script_needs_no_main_guard_and_leaves_no_worker_behind(tmp_path):
    (tmp_path / "script.py").write_text(
        f"import sys; sys.path.insert(0, {os.path.dirname(__file__)!r})\n"
        "from test_autotuner import *\n"
        "frameworks.has_torch = lambda: False\n"
        "print('winner', tuner([{}]).run().config, flush=True)\n"
        "exchange = workers.ProcessWorker._exchange\n"
        "def dying(self, request, timeout):\n"
        "    request[0] == 'run' and threading.Timer(0.2, os._exit, [0]).start()\n"
        "    return exchange(self, request, timeout)\n"
        "workers.ProcessWorker._exchange = dying\n"
        "tuner([{'fault': 'hang'}], timeout=0).run()\n"
    )
    # The output ends only when the worker, which shares it, has ended too.
    output = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True).stdout
    assert output.count("winner {}") == 1 and (tmp_path / "autotuner.log").exists()


def test_the_decorator_on_a_lazy_function(requests):
    calls = []

    def configs(n, *more, **rest):
        calls.append(n)
        yield from ({"delay": SLOW}, {"delay": FAST, "pass_configs": {"tl.enable_fast_math": True}})

    @autotune(configs=configs, warmup=1, rep=2, do_not_specialize=["label"], target="cpu")
    @tilelang.jit(out_idx=1, target="webgpu")
    def make(n, delay=7, label=""):
        return doubling(delay, n=n)

    kernel = make(8)
    assert kernel.config["delay"] == FAST and kernel.pass_configs == {"tl.enable_fast_math": True}
    assert make(n=8, label="other") is kernel is make.compile(8) and calls == [8]
    requests.clear()
    assert make(8, 5).config is None and make(8, delay=6).latency is None and not requests


def test_the_decorator_on_an_eager_function(on):
    if on.name == "sim80":
        pytest.skip("the same path as sim")

    @autotune(configs={"block": [32, 64], "threads": 32}, warmup=1, rep=2, ref_prog=lambda a, by: a + by)
    @tilelang.jit(**on.options)
    def shift(A, by: T.float32, block, threads):
        n = T.dynamic("n")
        A: T.Tensor((n,), "float32")
        B = T.empty((n,), "float32")
        with T.Kernel(T.ceildiv(n, block), threads=threads) as b:
            for i in T.Parallel(block):
                B[b * block + i] = A[b * block + i] + by
        return B

    a = np.arange(101, dtype=np.float32)
    with pytest.raises(ValueError, match="set_autotune_inputs"):
        shift.compile()
    np.testing.assert_array_equal(on.run(shift, a, 2), a + 2)
    np.testing.assert_array_equal(on.run(shift, a, 3), a + 3)
    assert get_autotune_inputs() is None and on.run(shift, a, 3, __return_kernel=True).config["threads"] == 32


def test_supply_and_check_programs_get_torch_tensors():
    torch, seen = pytest.importorskip("torch"), []

    def supply(params):
        seen.append([param.shape for param in params])
        return [torch.ones(65)[1:]]

    def check(actual, expected):
        torch.testing.assert_close(actual, expected)

    result = tuner(
        {"fault": ["wrong", None]}, supply_prog=supply, manual_check_prog=check, cache_input_tensors=True
    ).run()
    assert result.config == {"fault": None} and seen == [[[64]]]


def test_a_kernel_that_follows_addresses_is_tuned_in_this_process():
    def reader(delay):
        @T.prim_func
        def read(Table: T.Tensor((1,), T.ptr), B: T.Tensor((1,), "float32")):
            with T.Kernel(1, threads=1):
                B[0] = T.make_tensor(Table[0], (4,), "float32")[delay]

        return read

    data = np.arange(4, dtype=np.float32)
    with set_autotune_inputs(np.array([data.ctypes.data])):
        assert tuner({"delay": [1, 2]}, reader, ref_prog=lambda table: data[2:3]).run().config == {"delay": 2}


def test_results_can_be_saved_and_loaded(tmp_path):
    result = tuner([{"n": 4, "fault": "<script>"}]).run()
    result.save_to_disk(tmp_path / "best")
    loaded = AutotuneResult.load_from_disk(tmp_path / "best", CompileArgs(target="cpu"))
    assert loaded.kernel.get_tuner_result() == result.kernel.get_tuner_result()
    assert loaded.kernel(np.ones(4, np.float32)).tolist() == [2] * 4
    assert AutotuneResult.load_from_disk(tmp_path / "absent", CompileArgs()) is None
    for damaged in ("{", '{"format": 9}', '{"format": 1, "ir": "func"}'):
        (tmp_path / "best/function.json").write_text(damaged)
        with pytest.raises(ValueError, match="best/function.json cannot be read"):
            AutotuneResult.load_from_disk(tmp_path / "best", CompileArgs())


def test_a_tuner_shows_its_inputs_and_compiles_any_configuration():
    search = tuner({"delay": [FAST]})
    assert search.jit_compile is search.jit_input_tensors is search.ref_input_tensors is AutoTuner.jit_compile is None
    result = search.run()
    (a,) = search.jit_input_tensors
    assert a.shape == (64,) and search.ref_input_tensors[0] is a and search.ref_latency_cache == result.ref_latency
    np.testing.assert_array_equal(search.jit_compile(delay=SLOW)(a.copy()), a * 2)


def test_a_tuner_uses_the_compiler_and_the_inputs_that_are_assigned():
    seen, made = set(), {}

    def compile_config(steps):
        return made.setdefault(steps, tilelang.compile(doubling(steps), out_idx=1, target="cpu"))

    search = tuner({"steps": [SLOW, FAST]}, None, ref_prog=lambda a: seen.add(a[1]) or a * 2)
    search.jit_compile = compile_config
    search.jit_input_tensors, search.ref_input_tensors = ([np.full(64, value, np.float32)] for value in (3, 7))
    assert search.run().kernel is made[FAST] and seen == {3, 7}
    search.jit_compile = lambda steps: doubling(steps)
    with pytest.raises(RuntimeError, match="jit_compile must return a compiled kernel, not PrimFunc"):
        search.run()


def test_the_parameters_of_the_call_reach_the_function_and_the_cache_key():
    search = tuner(lambda n, label: {"delay": [FAST], "fault": label}, ref_prog=None)
    search.set_kernel_parameters(("n", "label"), {"n": 4, "label": None})
    assert search.run().shapes == {"A": ["float32", [4]]}
    parameters = inspect.signature(doubling).parameters
    given = [(parameters, {}), (parameters, {"scale": 2}), (parameters, {"scale": 3}), ({"n": 1}, {}), ({}, {"n": 1})]
    keys = [search.generate_cache_key(*each) for each in given]
    search.set_kernel_parameters(("n", "label"), {"n": parameters["n"], "label": None})
    keys.append(search.generate_cache_key(parameters, {}))
    assert len(set(keys)) == len(keys) and keys[-1] == search.generate_cache_key(dict(parameters), {})
    with pytest.raises(ValueError, match="names m, but f_parameters gives it no value"):
        search.set_kernel_parameters(("m",), parameters)


def test_a_worker_that_lacks_file_descriptors_says_so_and_leaks_none():
    search, limits = tuner({"delay": [FAST]}), resource.getrlimit(resource.RLIMIT_NOFILE)
    search.run()
    before = sorted(os.listdir("/dev/fd"))
    for spare in range(1, 8):
        held = []
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, before)) + 16, limits[1]))
            with contextlib.suppress(OSError):
                while True:
                    held.append(os.open(os.devnull, os.O_RDONLY))
            for _ in range(spare):
                os.close(held.pop())
            with pytest.raises(ToolchainError, match="does not start.*Too many open files"):
                search.run()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            for descriptor in held:
                os.close(descriptor)
    assert len(os.listdir("/dev/fd")) <= len(before)


def test_forms_of_configs_and_their_mistakes():
    assert expand_configs({"a": [1, 2], "b": (3, 4)}) == [{"a": 1, "b": (3, 4)}, {"a": 2, "b": (3, 4)}]
    assert expand_configs(lambda args, kwargs: [{"a": (args, kwargs)}], (1, 2)) == [{"a": ((1, 2), ())}]
    assert expand_configs(lambda: {"a": range(1)}, (1,)) == [{"a": 0}]
    for configs in ([], [3], [{"unknown": 1}]):
        with pytest.raises(ValueError):
            tuner(configs).run()
    with pytest.raises(ValueError, match="early_stop_factor"):
        tuner([{}]).run(early_stop_factor=0.5)
    with pytest.raises(AssertionError, match="above @tilelang.jit"):
        autotune(configs=[{}])(doubling)
    with pytest.raises(TypeError):
        autotune(doubling)


def test_run_with_timeout_on_any_thread():
    outcomes, over = [], threading.Event()

    def attempt():
        outcomes.append(run_with_timeout(divmod, 500, 7, 2))
        try:
            run_with_timeout(over.wait, 0.05)
        except TimeoutException:
            outcomes.append("stopped")

    thread = threading.Thread(target=attempt)
    thread.start()
    attempt()
    thread.join()
    over.set()
    assert sorted(outcomes, key=str) == [(3, 1), (3, 1), "stopped", "stopped"]


@pytest.mark.slow
def test_a_search_on_ray_survives_a_killed_worker(monkeypatch, requests):
    # Keep the cluster on the loopback interface. Its dashboard process is left out, since even with usage reports off
    # it asks the cloud providers' metadata services where it is running.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    ray = pytest.importorskip("ray")
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *args, **options: None)
    exchange, killed = workers.RayWorker._exchange, []

    def killing(self, request, timeout):
        if request[0] == "time" and not killed:
            killed.append(ray.kill(self.actor))
            time.sleep(0.5)
        return exchange(self, request, timeout)

    monkeypatch.setattr(workers.RayWorker, "_exchange", killing)
    ray.init(
        address="local",
        num_cpus=2 * tilelang._core.cpu_threads(),
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=2**27,
    )
    try:
        configs = [{"delay": 10 * SLOW}, {"delay": FAST}, {"fault": "hang"}, {"delay": 20 * SLOW}]
        result = tuner(configs, timeout=5).run(ray_workers=2)
    finally:
        ray.shutdown()
    assert killed and result.config == {"delay": FAST}
    assert [trial.failure for trial in result.trials] == [None, None, None, "timed out after 5 s"]
