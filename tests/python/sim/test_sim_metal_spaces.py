"""Clang checks the address spaces of generated Metal, in code that runs and code that does not."""

import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
import tilelang

ROOT = Path(__file__).parents[3]
CLANG = shutil.which("clang-19")
pytestmark = pytest.mark.skipif(not CLANG, reason="needs clang-19")
# OpenCL tells a literal from a copy in the two arms of a conditional, and Metal does not.
ONLY_IN_OPENCL = re.compile(r"incompatible operand types \('(?:__private )?(\w+)' and '(?:__private )?\1'\)")


def complaints(source):
    flags = (
        "-x clcpp -cl-std=clc++2021 -cl-no-stdinc -target spir64 -cl-ext=-cl_khr_fp64,-__opencl_c_fp64 -fsyntax-only -w"
    )
    flags += " -ferror-limit=0 -fno-caret-diagnostics"
    command = [CLANG, *flags.split(), "-include", Path(__file__).with_name("metal_as_opencl.h"), "-"]
    source = source.replace("#include <metal_stdlib>", "")
    lines = subprocess.run(command, input=source, capture_output=True, text=True).stderr.splitlines()
    return "\n".join(line for line in lines if not ONLY_IN_OPENCL.search(line))


def metal_of(program):
    return tilelang.lower(program, target="metal").kernel_source


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("*(device int*)A = *(threadgroup int*)tile", ""),
        ("*(device int*)tile = 0", "address space"),
        ("thread float* p = A", "cannot initialize"),
        ("float4 v; thread float* p = &v[0]", "address of vector element"),
    ],
)
def test_the_check_finds_mistakes(statement, complaint):
    found = complaints(f"kernel void run(device float* A [[buffer(0)]]) {{ threadgroup uint4 tile[4]; {statement}; }}")
    assert complaint in found and bool(found) == bool(complaint)


def test_gemm_and_attention(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    gemm = runpy.run_path(ROOT / "examples/quickstart.py")["matmul"].get_tir(100, 64, 96, 64, 64, 32, 2, 128)
    attention = runpy.run_path(ROOT / "examples/attention.py")["attention"].get_tir(1, 1, 64, 32, True, 64, 32, 2, 128)
    assert complaints(metal_of(gemm)) + complaints(metal_of(attention)) == ""


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 150), marks=pytest.mark.slow)])
def test_generated_programs(seeds, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/fuzz")
    from fuzz import generate, traced

    for seed in seeds:
        assert complaints(metal_of(traced(generate(seed, "metal").case))) == "", f"seed {seed}"


def test_a_vector_in_memory_meets_one_in_registers():
    T = tilelang.language

    @T.prim_func
    def main(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            T.stg128(Y[t * 4], T.ldg128(X[t * 4], pred=t % 2 == 0))

    assert complaints(metal_of(main)) == ""
