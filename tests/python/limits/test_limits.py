"""Past a limit a kernel is refused at the user's line, and up to it the kernel compiles, with bounded resources."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from tilelang import _core

PROGRAM = Path(__file__).with_name("oversized.py")
TARGETS = ["cuda -arch=sm_90a", "cpu", "metal"]


def outcome(name):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each thread's stack counts
    run = subprocess.run([sys.executable, PROGRAM, name, *TARGETS], capture_output=True, text=True, env=environment)
    assert run.returncode == 0 and run.stdout, run.stderr[-3000:]
    return json.loads(run.stdout.splitlines()[-1])  # warnings come before it


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("endless_python_loop", "more than 20000 statements"),
        ("many_operations", "more than 500000 operations"),
        ("deep_loops", "nested more than 128 deep"),
        ("endless_recursion", "recursion limit"),
        ("deep_expression", "nested more than 2000 deep"),
        ("deep_conditional_loads", "more than 200 deep"),
        ("doubled_assumption", "more than 500000 operations"),
        ("huge_tile", "1048576 x 1048576"),
        ("huge_fragment", "65536 elements in each thread"),
        ("huge_unrolling", "unrolling gives"),
    ],
)
def test_past_a_limit(name, words):
    result = outcome(name)
    assert words in result.get("error", "it compiled") and "hint:" in result["error"]
    assert Path(result["file"]) == PROGRAM
    assert PROGRAM.read_text().splitlines()[result["line"] - 1].endswith(f"# refused: {name}")


@pytest.mark.parametrize(
    "name",
    ["deepest_values", "deepest_indices", "deepest_conditions", "deepest_branches", "deepest_loops"]
    + ["doubled_effects", "doubled_values", "doubled_names", "doubled_slice"],
)
def test_within_the_limits(name):
    result = outcome(name)
    assert len(result.get("sources", ())) == len(TARGETS), result


def test_text_is_held_to_the_limits():
    body = "A[0] = 0\n" * _core.limits["statements"]
    function = _core.parse_function(f"func f(A: global int32[1]) {{ kernel () () {{ {body} }} }}")
    with pytest.raises(tilelang.errors.CompileError, match="statements"):
        _core.lower(function, _core.cpu_target(""), _core.Options())


def test_shared_operands_keep_their_meaning(on, rng):
    def mixed(x):
        for _ in range(24):
            x = (x ^ (x >> 3)) * 5 & 0xFFFF
        return x

    @T.prim_func
    def main(A: T.Tensor((64,), "int32"), B: T.Tensor((64,), "int32"), C: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                B[i] = A[mixed(i) % 64]
                T.atomic_add(C[mixed(A[i]) % 64], mixed(i))

    a, b, c = rng.integers(0, 1000, 64, np.int32), np.zeros(64, np.int32), np.zeros(64, np.int32)
    on.run(on.compile(main), a, b, c)
    np.testing.assert_array_equal(b, a[mixed(np.arange(64)) % 64])
    np.testing.assert_array_equal(c, np.bincount(mixed(a) % 64, mixed(np.arange(64)), 64))


def test_a_deep_expression_keeps_its_meaning(on, rng):
    """Whole, it would crash NVRTC and be refused by clang."""

    def walk(x, term, larger):
        for i in range(400):
            x = larger(x - 3, term(i))
        return x

    @T.prim_func
    def main(A: T.Tensor((8, 32), "int32"), B: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            for j in T.Parallel(32):
                B[j] = walk(B[j], lambda i: T.if_then_else(j % 2 == 0, A[i % 8, j] - 3 * i, -9999), T.max)

    a, b = rng.integers(0, 1000, (8, 32), np.int32), rng.integers(0, 1000, 32, np.int32)
    expected = walk(b, lambda i: np.where(np.arange(32) % 2 == 0, a[i % 8] - 3 * i, -9999), np.maximum)
    on.run(on.compile(main), a, b)
    np.testing.assert_array_equal(b, expected)


def test_the_manual_has_the_same_table():
    page = (Path(__file__).parents[3] / "docs/limits.md").read_text()
    rows = re.findall(r"^\| ([A-Z][a-z ]+) \| ([\d,]+) \|", page, re.MULTILINE)
    assert {name.lower(): int(most.replace(",", "")) for name, most in rows} == _core.limits
