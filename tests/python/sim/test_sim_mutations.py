"""Every barrier, wait and fence of the generated GEMM and attention is needed: without it, the simulator complains."""

import itertools
import re
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tilelang
from bare_cuda import aligned
from tilelang.engine import callback
from tilelang.errors import SimulationError

EXAMPLES = Path(__file__).parents[3] / "examples"
SYNCHRONISATION = re.compile(r"\s*(__sync\w+|tw_\w*(barrier|wait|fence|commit)\w*)[<(].*;")


def gemm():
    """More tiles for each block than it has accumulators, and more steps than stages."""
    program = runpy.run_path(EXAMPLES / "quickstart.py")["matmul"].get_tir(768, 512, 320, stages=3)
    return program, [(768, 320), (320, 512), (768, 512)]


def attention():
    program = runpy.run_path(EXAMPLES / "attention.py")["attention"].get_tir(1, 3, 256, 64, queries=128, keys=64)
    return program, [(1, 3, 256, 64)] * 4


class Mutants:
    """A callback that lets the environment skip any one statement, so that one build serves all mutants."""

    def __call__(self, source, target):
        head, mark, body = source.partition('extern "C" __global__')
        lines = body.splitlines()
        self.statements = {n: line.strip() for n, line in enumerate(lines) if SYNCHRONISATION.fullmatch(line)}
        for number, statement in self.statements.items():
            lines[number] = f'if (atoi(getenv("SKIPPED_LINE")) != {number}) {statement}'
        return f'extern "C" char* getenv(const char*);\nextern "C" int atoi(const char*);\n{head}{mark}' + "\n".join(
            lines
        )


def survivors(case, arch, postproc, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    program, shapes = case()
    postproc(mutants := Mutants())
    kernel = tilelang.compile(program, target={"kind": "cuda", "arch": arch}, execution_backend="simulator")
    arrays = [aligned(np.random.default_rng(0).standard_normal(shape).astype(np.float16)) for shape in shapes]

    def runs_clean(skipped):
        monkeypatch.setenv("SKIPPED_LINE", str(skipped))
        try:
            kernel(*arrays)
        except SimulationError:
            return False
        return True

    assert runs_clean(-1) and len(mutants.statements) >= 4
    return [statement for number, statement in mutants.statements.items() if runs_clean(number)]


# What the compiler keeps, though the simulator does not miss it.
KEPT_ON_PURPOSE = {
    (attention, "sm_90a"): [
        "tw_wgmma_fence",  # before PV: the one before QK covers it, but ptxas puts it back after an mbarrier wait
        "tw_mbarrier_wait",  # for a tile's first K slot: implied by the wait for Q's; only the producer runs it
    ],
    (gemm, "sm_100a"): [
        "__syncwarp",  # before one lane frees the accumulator: the lanes have just met at tcgen05.wait
        *["tw_barrier_sync"] * 2,  # after each tile, and before the columns are freed: either serves
    ],
    (gemm, "sm_120a"): [
        "__syncwarp",  # before one lane frees a slot: the lanes have just met at an MMA
        "tw_bulk_wait_read",  # before a tile's first panel, though a block has only one tile here
    ],
}


@pytest.mark.parametrize(
    ("case", "arch"),
    [
        *itertools.product([gemm, attention], ["sm_90a", "sm_80"]),
        (gemm, "sm_100a"),
        pytest.param(gemm, "sm_120a", marks=pytest.mark.slow),
    ],
)
def test_each_removal_is_reported(case, arch, postproc, monkeypatch):
    found = survivors(case, arch, postproc, monkeypatch)
    allowed = KEPT_ON_PURPOSE.get((case, arch), [])
    assert Counter(re.match(r"\w+", statement)[0] for statement in found) <= Counter(allowed), found


def small_gemm():
    program = runpy.run_path(EXAMPLES / "quickstart.py")["matmul"].get_tir(
        64, 64, 96, 64, 64, 32, stages=2, threads=128
    )
    return program, [(64, 96), (96, 64), (64, 64)]


def small_attention():
    program = runpy.run_path(EXAMPLES / "attention.py")["attention"].get_tir(
        1, 1, 64, 32, queries=64, keys=32, threads=128
    )
    return program, [(1, 1, 64, 32)] * 4


@pytest.mark.parametrize("target", ["hip", "metal"])
@pytest.mark.parametrize("case", [small_gemm, small_attention])
def test_each_barrier_in_a_loop_of_hip_and_metal_is_needed(case, target, postproc, monkeypatch):
    """Metal has no environment, so the bits of the first input say which barrier to skip."""
    monkeypatch.syspath_prepend(EXAMPLES)
    program, shapes = case()
    barriers = []

    def edit(source, _):
        first = re.search(r"_kernel\(\s*[^,]*?(\w+)( \[\[buffer\(0\)\]\])?,", source)[1]

        def guard(match):
            barriers.append(match[0])
            return f"if ((int){first}[0] != {len(barriers)}) {match[0]}"

        return re.sub(r"(?m)^    +tw_sync_\w+\(\);$", guard, source)

    getattr(callback, f"register_{target}_postproc")(edit)
    kernel = tilelang.compile(program, target=target, execution_backend="simulator")
    arrays = [aligned(np.random.default_rng(0).standard_normal(shape).astype(np.float16)) for shape in shapes]
    kernel(*arrays)
    assert len(barriers) >= 2
    for skipped in range(len(barriers)):
        arrays[0].view(np.uint16).flat[0] = skipped + 1
        with pytest.raises(SimulationError, match="data race"):
            kernel(*arrays)
