"""A few of the fuzzer's programs, and proof that it notices a fault and shrinks it."""

import importlib
import re
from pathlib import Path

import pytest
import tilelang
from tilelang.engine import callback

SEEDS = {"cpu": range(4), "sim": range(4, 16), "sim80": range(16, 22), "cuda": range(4, 16), "cuda80": range(16, 22)}
ONCE_FAILED = Path(__file__).with_name("once_failed.jsonl.xz")


@pytest.fixture
def fuzz(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "tools/fuzz")
    return importlib.import_module("fuzz")


@pytest.mark.fits
@pytest.mark.filterwarnings("ignore:tl.disable_tma_lower is deprecated")
def test_generated_programs_match_their_references(on, fuzz):
    seeds = SEEDS.get(on.name, range(22, 30))
    failures = {seed: fuzz.failure_of(fuzz.generate(seed, on.name).case, on) for seed in seeds}
    assert not {seed: failure for seed, failure in failures.items() if failure}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:tl.disable_tma_lower is deprecated")
@pytest.mark.parametrize(("name", "by_hand"), [("sim100", "T.tcgen05_gemm"), ("sim120", "T.gemm_blockscaled")])
def test_programs_for_blackwell(name, by_hand, places, fuzz):
    seeds = (seed for seed in range(1000) if "schedules" in fuzz.themes_of(seed, name))
    cases = [fuzz.generate(seed, name).case for seed in range(6)]
    cases += [next(case for seed in seeds if by_hand in (case := fuzz.generate(seed, name).case).source)]
    assert [fuzz.failure_of(case, places[name]) for case in cases] == [""] * len(cases)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:tl.disable_tma_lower is deprecated")
def test_programs_that_once_failed(on, places, fuzz):
    cases = [(number, *entry) for number, entry in enumerate(fuzz.load(ONCE_FAILED))]
    assert len(cases) >= 49
    own = [(number, name, case) for number, name, case in cases if name.removesuffix("90a") == on.name]
    if not own:
        pytest.skip("none has failed here")
    failures = {number: fuzz.failure_of(case, places[name]) for number, name, case in own}
    assert not {number: failure for number, failure in failures.items() if failure}


def test_any_range_of_seeds_draws_every_feature(fuzz):
    features = ["threads=(", "T.ws(", "named_barrier_arrive", "mbarrier_wait_parity(free", "copy_cluster", "uint16"]
    features += ["starts at", "alloc_global", "T.Pipelined", "while ", "T.tma_copy"]
    for first in (0, 1_000_000):
        text = "".join(fuzz.generate(first + seed, "sim").case.source for seed in range(120))
        assert [feature for feature in features if feature not in text] == []


def test_a_fragment_too_large_to_change_its_layout_is_not_drawn(fuzz):
    program = importlib.import_module("program")
    tile = program.Tile("f0", (192, 128), "float32", "fragment", keeps_layout=True)

    def fits(options):
        step = program.Step(f"for i, j in T.Parallel(192, 128{options}):\n    f0[i, j] = 0", "")
        return program.Kernel((1, 1), (128, 1, 1), (tile,), (step,)).fits()

    assert fits("") and not fits(", loop_layout=layout")


def test_a_saved_program_comes_back_whole(fuzz, tmp_path):
    entries = [(name, fuzz.generate(seed, name).case) for seed in range(12) for name in ("sim", "cpu")]
    for entry in entries:
        fuzz.save(tmp_path / "saved.xz", *entry)
    assert fuzz.load(tmp_path / "saved.xz") == entries


PLANTED = {
    "a lost barrier": (r"__syncthreads\(\);", ""),
    "a wrong swizzle": (r"\^ \(tx & 7\)", "^ (tx & 3)"),
    "a short reduction": (r"(__shfl_xor_sync\(.*), 2, 32\)", r"\1, 1, 32)"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_found_and_shrunk(fuzz, fault, monkeypatch):
    class Simulator:
        name = "sim"

        def compile(self, func, **options):
            return tilelang.compile(func, execution_backend="simulator", **options)

        def run(self, kernel, *arguments):
            kernel(*arguments)

    def fails(program):
        return fuzz.failure_of(program.case, Simulator())

    def count_steps(program):
        return sum(len(kernel.steps) for kernel in program.kernels)

    monkeypatch.setattr(callback, "_registered", {"cuda": lambda source, _: re.sub(*PLANTED[fault], source)})
    short = (program for program in map(fuzz.generate, range(400)) if count_steps(program) < 8)
    program = fuzz.shrink(next(filter(fails, short)), fails)
    assert fails(program) and count_steps(program) <= 6
    monkeypatch.setattr(callback, "_registered", {})
    assert not fails(program)
