"""Wrong kernels that the tolerances alone would let through, before the profiler and the tuner. And right ones."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang.autotuner import AutoTuner, set_autotune_inputs
from tilelang.utils import frameworks

N = 1000


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILELANG_AUTO_TUNING_DIR", str(tmp_path / "results"))


@pytest.fixture(params=["torch", "numpy"])
def framework(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(frameworks, "has_torch", lambda: False)
    return pytest.importorskip(request.param)


def scaling(fault=None, gain=1, dtype="float32"):
    """Y = X * gain. W is a workspace."""

    @T.prim_func
    def scaled(X: T.Tensor((N,), dtype), W: T.Tensor((1,), "float32"), Y: T.Tensor((N,), dtype)):
        with T.Kernel(N - (fault == "tail"), threads=1) as i:
            if fault == "accumulates":
                Y[i] += X[i] * gain
            elif fault in ("nan", "inf"):
                Y[i] = T.if_then_else(i == 7, float(fault), X[i] * gain)
            elif fault == "outlier":
                Y[i] = T.if_then_else(i == 7, 9, X[i] * gain)
            else:
                Y[i] = X[i] * (gain * 1.05 if fault == "scale" else gain)
            if fault == "scribbles":
                X[i] = 0
            if i == 0 and fault != "no workspace":
                W[0] = 5

    return scaled


def stepping(count=N, step=5.0):
    @T.prim_func
    def stepped(X: T.Tensor((N,), "float32")):
        with T.Kernel(count, threads=1) as i:
            X[i] += step

    return stepped


def profiler(func, out_idx=-1):
    return tilelang.compile(func, out_idx, target="cpu").get_profiler()


@pytest.mark.parametrize(
    "fault, gain, dtype, words",
    [
        ("tail", 1, "float32", r"1 of 1000 elements of output 0 are never written, first at \[999\]"),
        ("tail", 0, "int8", "never written"),
        ("accumulates", 1, "float32", "NaN or infinite"),
        ("nan", 1, "float16", r"NaN or infinite where the reference is not, first at \[7\]"),
        ("inf", 1, "float32", "NaN or infinite"),
        ("scale", 1e-20, "float32", "off by more than 2% of the reference's size"),
    ],
)
def test_the_profiler_refuses(framework, fault, gain, dtype, words):
    with pytest.raises(AssertionError, match=words):
        profiler(scaling(fault, gain, dtype)).assert_allclose(lambda x, w: x * gain)


def test_the_profiler_accepts(framework):
    profiler(scaling("outlier")).assert_allclose(lambda x, w: x)
    profiler(scaling("scale", 1e-20)).assert_allclose(lambda x, w: x * 1e-20, rtol=0.1)
    profiler(scaling("scale")).assert_allclose(lambda x, w: x, atol=0.1)
    profiler(scaling()).assert_allclose(lambda x, w: x.__imul__(2) / 2)  # a reference may spoil its inputs
    poison_like = [framework.full((N,), 127, dtype=framework.int8), framework.ones(1, dtype=framework.float32)]
    profiler(scaling(dtype="int8")).assert_allclose(lambda x, w: x, poison_like)
    undefined = [framework.full((N,), float("nan"), dtype=framework.float32), poison_like[1]]
    profiler(scaling("tail")).assert_allclose(lambda x, w: x, undefined)


def test_the_profiler_compares_what_is_written_in_place(framework):
    def in_place(step):
        return lambda x: x.__iadd__(step) is None or None

    for step in (5.0, 1e-3):
        for reference in (in_place(step), lambda x: x + step):
            profiler(stepping(N, step), None).assert_allclose(reference)
            with pytest.raises(AssertionError, match="1 of 1000 elements of input 0 keep the value"):
                profiler(stepping(N - 1, step), None).assert_allclose(reference)
    with pytest.raises(AssertionError, match="Too many"):
        profiler(stepping(), None).assert_allclose(lambda x: None)


def test_consistency_covers_written_inputs_and_unwritten_outputs(framework):
    profiler(stepping(), None).assert_consistent(2)
    profiler(scaling()).assert_consistent(2)
    with pytest.raises(AssertionError, match=r"\[999\]"):
        profiler(scaling("tail")).assert_consistent(1)


@pytest.mark.parametrize("dtype", ["float4_e2m1fn", "int4"])
def test_four_bit_values_are_compared_one_by_one(framework, dtype):
    def copying(count):
        @T.prim_func
        def copy(X: T.Tensor((N,), dtype), Y: T.Tensor((N,), dtype)):
            with T.Kernel(1, threads=1):
                for i in T.serial(count):
                    Y[i] = X[i]

        return profiler(copy)

    copying(N).assert_allclose(lambda x: x)
    copying(N).assert_consistent(1)
    with pytest.raises(AssertionError, match=r"never written, first at \[999\]"):
        copying(N - 1).assert_allclose(lambda x: x)


def test_the_tuner_refuses_each_and_tells_an_observer(on):
    if on.name == "sim80":
        pytest.skip("the same path as sim")
    faults, records = ["tail", "nan", "scale", "scribbles", None], []
    tuner = AutoTuner(scaling, {"fault": faults, "gain": 2**-12}).set_compile_args(out_idx=-1, **on.options)
    tuner.set_profile_args(ref_prog=lambda x, w: x * 2**-12, warmup=1, rep=2)
    assert tuner.run(on_trial=records.append).config["fault"] is None
    assert [(record["index"], record["config"]["fault"]) for record in records] == list(enumerate(faults))
    assert [record["status"] for record in records] == ["benchmark_error"] * 4 + ["ok"]
    assert "never written" in records[0]["error"] and records[-1]["validation"] == "passed"
    assert tuner.run(on_trial=records.append).latency == pytest.approx(records[-1]["latency_ms"]) and len(records) == 5


def test_a_workspace_may_be_used_by_only_some_candidates():
    tuner = AutoTuner(scaling, {"fault": [None, "no workspace"]}).set_compile_args(out_idx=-1, target="cpu")
    assert all(trial.checked for trial in tuner.set_profile_args(ref_prog=lambda x, w: x, warmup=1, rep=2).run().trials)


def test_the_tuner_compares_what_is_written_in_place(on, monkeypatch):
    if on.name.startswith("sim"):
        pytest.skip("the same path as the CPU's")
    monkeypatch.setattr(frameworks, "has_torch", lambda: False)
    x, tuner = np.zeros(N, np.float32), AutoTuner(stepping, {"count": [1, N - 1, N]}).set_compile_args(**on.options)
    for options in ({}, {"manual_check_prog": lambda ours, theirs: bool((ours[0] == theirs[0]).all())}):
        with set_autotune_inputs(x):
            tuner.set_profile_args(ref_prog=lambda x: x.fill(5), warmup=1, rep=2, **options)
        result = tuner.run(on_trial=lambda record: 1 / 0)
        assert result.config == {"count": N} and sum(bool(trial.failure) for trial in result.trials) == 2
    assert not x.any()
