"""Searches with a time budget, on a clock that only timing advances; the order of candidates; and the model."""

import math
import random
from types import SimpleNamespace

import pytest
import tilelang.language as T
from quickstart import matmul
from tilelang.autotuner import AutoTuner, budget, builds
from tilelang.autotuner.candidates import expand_configs
from tilelang.autotuner.model import predicted_cost
from tilelang.autotuner.order import Order
from tilelang.autotuner.search import Search
from tilelang.backend.target import resolve_target
from tilelang.engine.examples import Example
from tilelang.engine.program import Program, Settings

SPACE = expand_configs({"a": range(10), "b": range(10), "c": range(5), "d": ["x", "y"]})


def slowness(config):
    """Least at a=7, b=2, c=3, d=y, and more than 3% above that everywhere else."""
    ridge = abs(config["a"] + config["b"] - 9)
    return math.exp(0.04 * (abs(config["a"] - 7) + ridge + abs(config["c"] - 3) + (config["d"] == "x")))


MODELS = {
    "exact": (slowness, 20),
    "somewhat off": (lambda config: slowness(config | {"a": config["a"] + 2}), 100),
    "noise": (lambda config: 1 + random.Random(str(config)).random(), 150),
    "backwards": (lambda config: 1 / slowness(config), 250),
    "none": (None, 150),
}


@pytest.mark.parametrize(("model", "measurements"), MODELS.values(), ids=MODELS)
def test_the_best_of_a_thousand_is_found_whatever_the_model_says(model, measurements):
    order, taken = Order(SPACE), []
    for turn in range(measurements):
        for _ in range(4 if turn else 64):
            if model and (index := order.to_score()) is not None:
                order.note_score(index, model(SPACE[index]))
        taken.append(order.to_measure())
        for index in taken[-9:-8]:  # eight others are being compiled meanwhile
            order.note_time(index, slowness(SPACE[index]))
    assert min(slowness(SPACE[index]) for index in taken) == 1


@pytest.mark.parametrize("configs", [[{}], [{}, {}], [{"a": None}, {"a": 2, "b": (1, 2)}, {"b": {"c": 1}}, {"a": 0.5}]])
def test_every_configuration_is_handed_out_once(configs):
    order = Order(configs)
    order.note_time(0, 0.0)
    assert sorted(iter(order.to_measure, None)) == list(range(len(configs))) and order.to_score() is None


def adding(amount):
    @T.prim_func
    def add(A: T.Tensor((4,), "float32"), B: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=1):
            for i in T.serial(4):
                B[i] = A[i] + amount

    return add


@pytest.fixture
def search(lab, monkeypatch):
    """Each first timing takes 1000 s, and the model likes the amounts in their order."""
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: 1000 * len({*map(str, lab.timed)})))
    monkeypatch.setattr(builds, "predicted_cost", lambda program, example: 1 + traced[program.func])
    monkeypatch.setenv("TILELANG_AUTO_TUNING_CPU_COUNTS", "1")
    lab.times, traced = lambda config, a: 1 / (1 + config["amount"]), {}

    def make(amount):
        traced[func := adding(amount)] = amount
        return func

    def run(count, ref_prog=None, **options):
        lab.timed.clear()
        traced.clear()
        tuner = AutoTuner(make, {"amount": range(count)}).set_compile_args(1, "cpu")
        return tuner.set_profile_args(ref_prog=ref_prog).run(**options), len(traced)

    return run


def timed(result):
    return sorted(trial.config["amount"] for trial in result.trials if trial.latency)


def test_a_budget_ends_the_search_and_a_larger_one_continues_it(lab, search, monkeypatch):
    first, _ = search(4, time_budget=2000)
    assert timed(first) == [0, 1] and first.config == {"amount": 1} and "2 timed, 2 not tried" in first.table()
    assert first.trials[0].calls == 3  # no time was left for more
    monkeypatch.setenv("TILELANG_AUTO_TUNING_TIME_BUDGET", "1500")
    assert search(4)[0].trials == first.trials and lab.searches == 1
    whole, _ = search(4, time_budget=0)
    assert timed(whole) == [0, 1, 2, 3] and whole.trials[0].calls == 100 and {"amount": 0} not in lab.timed
    assert search(4, time_budget=0)[0].trials == whole.trials and lab.searches == 2


@pytest.mark.parametrize(("seconds", "count"), [(2000, 2), (10**6, 6)])
def test_a_budget_holds_while_compiling_overlaps_timing(search, monkeypatch, seconds, count):
    run = Search.run
    monkeypatch.setattr(Search, "run", lambda self, workers, threads, _, journal: run(self, workers, 2, True, journal))
    result, _ = search(6, time_budget=seconds)
    assert len(timed(result)) == count and result.config == {"amount": timed(result)[-1]}
    assert not any(trial.failure for trial in result.trials)  # as a compile that was cut off would be


def test_a_budget_spares_the_tracing_of_most_configurations(search, monkeypatch):
    monkeypatch.setattr(builds, "_FIRST_SCORES", 0)
    monkeypatch.setattr(Order, "to_measure", lambda self, turns=iter(range(9)): next(turns))
    result, traces = search(1000, time_budget=2000)
    assert timed(result) == [0, 1] and traces < 20


def test_a_search_outlasts_its_budget_until_a_candidate_is_right(search, monkeypatch):
    monkeypatch.setattr("tilelang.autotuner.search.SMALL_BYTES", 0)  # so that only a leader is checked
    result, _ = search(4, ref_prog=lambda a: a + 2, time_budget=1000)
    assert result.config == {"amount": 2} and result.trials[0].checked and "wrong" in result.trials[1].failure


def cycles(m=4096, sizes=None, target=None, **tiles):
    target = resolve_target(target or {"kind": "cuda", "arch": "sm_90a"})
    return predicted_cost(Program(matmul.get_tir(m, 4096, 4096, **tiles), Settings(target)), Example(sizes or {}))


def test_the_model_knows_what_slows_a_gemm():
    small = {"tile_m": 64, "tile_n": 64}
    for worse in (small, {"stages": 1}, {"tile_m": 256, "stages": 2}, {"tile_m": 32}, {"tile_k": 16}):
        assert cycles(**worse) > 1.1 * cycles(), worse
    assert cycles(64, **small) < cycles(64)  # with few rows, large tiles leave most of the GPU idle
    assert cycles(T.dynamic("m"), {"m": 4096}) == pytest.approx(cycles(), rel=0.02)
    assert cycles(target="cpu", **small) > cycles(target="cpu")
