"""A few of the fuzzer's programs, and proof that it notices a fault and shrinks it."""

import importlib
import os
import re
from pathlib import Path

import pytest
import tilelang
from tilelang.engine import callback

SEEDS = {"cpu": range(4), "sim": range(4, 16), "sim80": range(16, 22), "cuda": range(4, 16), "cuda80": range(16, 22)}
ONCE_FAILED = {
    "cpu": [81886, 91671],
    "cuda": [50034, 50311, 50328, 50370, 70090, 80362],
    "sim": [
        *(10141, 30368, 30770, 30863, 30982, 40004, 40130, 50328, 60112),
        *(61226, 67880, 70250, 72680, 80362, 85381, 100244, 100779),
    ],
    "sim80": [677, 30577, 31406, 40039, 40223, 60732, 70027, 70067, 70147, 70207, 101011],
    "simhip": [452, 20168, 30202, 70223, 75476],
    "simhip90a": [60861, 84489],
    "simmetal": [5, 91, 187, 189, 719, 75114],
}


@pytest.fixture
def fuzz(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "tools/fuzz")
    return importlib.import_module("fuzz")


@pytest.mark.fits
@pytest.mark.filterwarnings("ignore:tl.disable_tma_lower is deprecated")
def test_generated_programs_match_their_references(on, fuzz):
    seeds = [seed + 30_000 * (seed % 3) for seed in SEEDS.get(on.name, range(22, 30))]  # from three series
    failures = {seed: fuzz.failure_of(fuzz.generate(seed, on.name), on) for seed in seeds}
    assert not {seed: failure for seed, failure in failures.items() if failure}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:tl.disable_tma_lower is deprecated")
@pytest.mark.parametrize(("name", "seed"), [(name, seed) for name, seeds in ONCE_FAILED.items() for seed in seeds])
def test_a_seed_that_once_failed(places, fuzz, name, seed):
    if name == "cuda" and name not in os.environ.get("TILEWRIGHT_TEST_ON", ""):
        pytest.skip("needs a card")
    assert not fuzz.failure_of(fuzz.generate(seed, name), places[name])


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
        return fuzz.failure_of(program, Simulator())

    monkeypatch.setattr(callback, "_registered", {"cuda": lambda source, _: re.sub(*PLANTED[fault], source)})
    short = (program for program in map(fuzz.generate, range(400)) if len(program.steps) < 8)
    program = fuzz.shrink(next(filter(fails, short)), fails)
    assert fails(program) and len(program.steps) <= 6
    monkeypatch.setattr(callback, "_registered", {})
    assert not fails(program)
