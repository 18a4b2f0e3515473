"""`Profiler`, `do_bench`, the tensor supplies and `tilelang.testing`."""

import json
import time
import types

import numpy as np
import pytest
import tilelang
import tilelang.language as T
import tilelang.testing
from host_kernels import add, run_python, scale
from tilelang import TensorSupplyType as Supply
from tilelang.engine.param import KernelParam
from tilelang.profiler import do_bench
from tilelang.utils import frameworks
from tilelang.utils.tensor import get_tensor_supply, torch_assert_close


@pytest.fixture(params=["torch", "numpy"])
def framework(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(frameworks, "has_torch", lambda: False)
    return pytest.importorskip(request.param)


def test_the_profiler_checks_against_a_reference(on):
    pytest.importorskip("torch")
    kernel = on.compile(add(), out_idx=2)
    profiler, seen = kernel.get_profiler(), []
    profiler.assert_allclose(lambda a, b: a + b)
    profiler.assert_consistent(repeat=2)
    profiler.manual_assert_close(lambda a, b: a, manual_check_prog=lambda *sides: seen.extend(map(len, sides)))
    assert seen == [1, 1] and kernel.run_once().shape == (4, 32) and len(profiler._get_inputs(with_output=True)) == 3
    with pytest.raises(AssertionError, match="Too many mismatched elements"):
        profiler.assert_allclose(lambda a, b: a - b)
    with pytest.raises(AssertionError, match="returns 1 outputs, but the reference 0"):
        profiler.assert_allclose(lambda a, b: None)


@pytest.mark.parametrize("backend", ["event", "cupti", "cudagraph"])
def test_the_profiler_times_on_every_backend(on, backend):
    if on.name.startswith("sim"):
        pytest.skip("simulated times mean nothing")
    n = T.dynamic("n")

    @T.prim_func
    def clear(A: T.Tensor((2 * n,), "float32")):
        with T.Kernel(n, threads=2) as i:
            A[2 * i + T.get_thread_binding()] = 0

    profiler, shapes = on.compile(clear).get_profiler(), set()
    options = {"n_warmup": 1, "n_repeat": 3, "backend": backend, "dynamic_symbolic_constraints": {"n": 50}}
    assert profiler.do_bench(lambda a: (shapes.add(tuple(a.shape)), profiler(a)), **options) > 0 and shapes == {(100,)}
    for sizes in (None, {"m": 1}):
        with pytest.raises(ValueError, match="symbolic"):
            profiler.do_bench(dynamic_symbolic_constraints=sizes)


def test_do_bench_counts_and_summaries(monkeypatch):
    clock, costs = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def bench(*milliseconds, **options):
        costs[:] = [2] * 6 + list(milliseconds)  # the first call, then five for the estimate
        result = do_bench(lambda: clock.__setitem__(0, clock[0] + costs.pop(0) / 1e3), device="cpu", **options)
        assert not costs
        return result

    assert bench(9, 9, 1, 2, 6, warmup=5, rep=7) == pytest.approx(3)
    counts = {"_n_warmup": 1, "_n_repeat": 3}
    assert bench(9, 6, 1, 2, return_mode="median", **counts) == pytest.approx(2)
    assert bench(9, 6, 1, 2, quantiles=[0, 0.75], **counts) == pytest.approx([1, 4])
    assert bench(quantiles=[0.5], early_stop_baseline=1) == pytest.approx(2)
    with pytest.raises(AssertionError):
        bench(return_mode="mode")
    with pytest.raises(ValueError):
        bench(backend="clock")


def test_supplies(framework):
    def values(kind, dtype):
        tensor = get_tensor_supply(kind, "cpu")(KernelParam(T.dtype(dtype), [4000]))
        assert str(tensor.dtype).removeprefix("torch.") == dtype
        return np.array(tensor.float().numpy() if hasattr(tensor, "float") else tensor, "float64")

    assert set(values(Supply.Integer, "float16")) == set(values(Supply.Auto, "int32")) == {-2, -1, 0, 1, 2}
    assert set(values(Supply.Auto, "uint8")) == {0, 1, 2} and set(values(Supply.Auto, "bool")) == {0, 1}
    assert (
        0.9 < abs(values(Supply.Auto, "bfloat16")).max() <= 1 < 100 < values(Supply.Auto, "float8_e4m3fn").max() <= 128
    )
    assert values(Supply.Normal, "float32").mean() == pytest.approx(-1, abs=0.15)
    assert values(Supply.Randn, "float32").std() == pytest.approx(1, abs=0.15)
    assert (
        set(values(Supply.Uniform, "int8"))
        == set(values(Supply.One, "float32"))
        == {1}
        != set(values(Supply.Zero, "int8"))
    )
    with pytest.raises(ValueError, match="scalar|symbolic"):
        tilelang.compile(scale(), target="cpu").run_once()


def test_assert_close_allows_a_share_of_mismatches(framework):
    expected = framework.ones((10, 100))
    actual = expected + 0.005
    actual[2, 3] = float("nan")
    assert torch_assert_close(actual, expected)
    actual[7, 0] = 9
    with pytest.raises(AssertionError, match=r"(?s)Too many mismatched elements: 2 > 1.*\[2, 3\]"):
        torch_assert_close(actual, expected)
    for other, attribute in ((expected[:5], "shape"), (expected > 0, "dtype")):
        with pytest.raises(AssertionError, match=attribute):
            torch_assert_close(expected, other)
    assert torch_assert_close(expected, expected > 0, check_dtype=False)


def regression_pair():
    results = [2.5, 0]
    tilelang.testing.process_func(lambda scale: results.pop() * scale, "regression_first", scale=2)
    with pytest.warns(RuntimeWarning):
        tilelang.testing.process_func(lambda: 0)


def regression_other():
    tilelang.testing.process_func(lambda: 1)


def test_assert_close_takes_one_tensor_of_each_framework_and_complex_ones():
    torch = pytest.importorskip("torch")
    a = np.arange(6, dtype="float32").reshape(2, 3)
    assert torch_assert_close(torch.tensor(a), a, check_stride=True) and torch_assert_close(a, torch.tensor(a))
    for first, second, words in (
        (torch.tensor(a), a + 1, "Too many"),
        (torch.tensor(a), a.astype("float16"), "float32 != float16"),
        (torch.tensor([1 + 1j]), torch.tensor([1 + 5j]), r"RHS has 1\+5j"),
        (a, 3, "RHS is not a tensor"),
    ):
        with pytest.raises(AssertionError, match=words):
            torch_assert_close(first, second)


def test_regression_reports_latencies(monkeypatch, capsys):
    tilelang.testing.regression()
    assert capsys.readouterr().out == f"{__name__}: 1.0\nfirst: 5.0\n"
    monkeypatch.setenv("TL_PERF_REGRESSION_ONLY", "pa*")
    monkeypatch.setenv("TL_PERF_REGRESSION_FORMAT", "json")
    tilelang.testing.regression()
    assert json.loads(capsys.readouterr().out.partition("=")[2]) == [{"name": "first", "latency": 5.0, "case": "pair"}]


def test_requirements_skip_what_cannot_run(monkeypatch):
    def skips(decorator):
        return bool(decorator.marks()[0].args[0])

    monkeypatch.setenv("TILELANG_EXECUTION_BACKEND", "simulator")
    testing = tilelang.testing
    assert not any(
        map(
            skips,
            [testing.requires_cuda, testing.requires_cuda_compute_version_eq(9), testing.requires_package("numpy")],
        )
    )
    assert all(
        map(
            skips,
            [testing.requires_rocm, testing.requires_cuda_compute_version(10), testing.requires_package("no.such")],
        )
    )


def test_made_up_inputs_have_the_declared_layout(framework):
    pitch = T.dynamic("pitch")

    @T.prim_func
    def main(
        Padded: T.StridedTensor((4, 8), (12, 1), "float32"),
        Columns: T.StridedTensor((4, 8), (1, pitch), "float32"),
        Rows: T.StridedTensor((4, 8), (0, 1), "float32"),
        Gain: T.Tensor((), "float32"),
        Y: T.Tensor((4, 8), "float32"),
    ):
        with T.Kernel(4, 8, threads=1) as (i, j):
            Y[i, j] = (Padded[i, j] + Columns[i, j] + Rows[i, j]) * Gain[()]

    profiler = tilelang.compile(main, -1, target="cpu").get_profiler()
    profiler.assert_allclose(lambda padded, columns, rows, gain: (padded + columns + rows) * gain)
    assert profiler.params[1].with_sizes({"pitch": 6}).storage_strides() == [1, 6]
    assert profiler.do_bench(n_warmup=1, n_repeat=1, backend="wall") > 0


def test_anything_with_a_dtype_and_a_shape_can_be_supplied(framework):
    tensor = get_tensor_supply(Supply.One, "cpu")(types.SimpleNamespace(dtype="float16", shape=(2, 3)))
    assert tensor.tolist() == [[1] * 3] * 2


def test_output_can_be_suppressed(tmp_path):
    script = """
import os
from tilelang.profiler.bench import suppress_stdout_stderr
print("before")
with suppress_stdout_stderr():
    print("python"), os.write(1, b"native")
print("after")
"""
    assert run_python(tmp_path, script).split() == ["before", "after"]
