"""The examples' kernels against their references, on shapes that the tiles divide and on ragged ones."""

import os
import subprocess
import sys
from pathlib import Path

import attention
import numpy as np
import pytest
import quickstart
import rms_norm
import softmax
import tilelang

HOPPER = {"kind": "cuda", "arch": "sm_90a"}

# The examples' own tiles are for Hopper's shared memory.
SMALLER = {
    "matmul": {"hip": {"tile_n": 128}, "metal": {"tile_m": 64, "tile_n": 64, "tile_k": 32, "threads": 128}},
    "attention": {"hip": {"queries": 64, "keys": 64}, "metal": {"queries": 32, "keys": 32, "threads": 128}},
}

pytestmark = pytest.mark.fits


def run(on, factory, arguments, inputs, expected, tolerance=2e-3, **keywords):
    kernel = on.compile(factory.get_tir(*arguments, **keywords), pass_configs=factory.pass_configs)
    result = np.full(expected.shape, np.nan, inputs[0].dtype)
    on.run(kernel, *inputs, result)
    errors = np.linalg.norm(result - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < tolerance


@pytest.mark.parametrize(
    ("m", "n", "k", "transposed"), [(384, 512, 320, False), (333, 520, 72, True), (130, 75, 41, False)]
)
def test_gemm(on, rng, m, n, k, transposed):
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))
    stored = np.ascontiguousarray(b.T) if transposed else b
    run(
        on,
        quickstart.matmul,
        (m, n, k),
        (a, stored),
        a.astype(np.float64) @ b,
        b_transposed=transposed,
        **SMALLER["matmul"].get(on.kind, {}),
    )


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("shape", [(1, 2, 384, 128), (2, 1, 300, 64), (1, 1, 77, 128)])
def test_attention(on, rng, shape, causal):
    q, k, v = (rng.standard_normal(shape).astype(np.float16) for _ in range(3))
    q *= 3  # so that the running maximum matters
    run(
        on,
        attention.attention,
        (*shape, causal),
        (q, k, v),
        attention.reference(q, k, v, causal),
        **SMALLER["attention"].get(on.kind, {}),
    )


@pytest.mark.parametrize(("rows", "width", "tile_rows"), [(5, 4096, 1), (7, 1001, 4)])
def test_rms_norm_and_softmax(on, rng, rows, width, tile_rows):
    x, gain = (rng.standard_normal(shape).astype(np.float16) for shape in ((rows, width), (width,)))
    run(on, rms_norm.rms_norm, (rows, width, tile_rows), (x, gain), rms_norm.reference(x, gain))
    run(on, softmax.softmax, (rows, width, tile_rows), (x,), softmax.reference(x))


@pytest.mark.parametrize(
    ("factory", "arguments"),
    [
        (quickstart.matmul, (4096, 4096, 4096)),
        (quickstart.matmul, (3000, 4104, 1000)),
        (attention.attention, (4, 32, 4096, 128, False)),
        (attention.attention, (4, 32, 4000, 128, True)),
    ],
)
def test_hopper_code_uses_tma_and_wgmma_at_full_speed(factory, arguments):
    kernel = tilelang.compile(factory.get_tir(*arguments), target=HOPPER, pass_configs=factory.pass_configs)
    source = kernel.get_kernel_source()
    for instruction in ("cp.async.bulk.tensor", "wgmma.mma_async", "stmatrix", "setmaxnreg"):
        assert instruction in source
    assert " 0 bytes spill stores" in kernel.compile_log
    assert "C75" not in kernel.compile_log  # ptxas's remarks on WGMMA that it serialised or had to guard


LARGER = [
    "attention_backward",
    "mla_decode",
    "fp8_gemm",
    "int4_gemm",
    "grouped_gemm",
    "paged_decode",
    "moe_up",
    "sparse_gemm",
    "varlen_attention",
]


@pytest.mark.parametrize(
    "name",
    [
        "quickstart",
        "attention",
        "rms_norm",
        "softmax",
        *(pytest.param(name, marks=pytest.mark.slow) for name in LARGER),
    ],
)
def test_script_checks_its_own_result(name):
    script = Path(quickstart.__file__).with_name(f"{name}.py")
    environment = {**os.environ, "PYTHONPATH": str(Path(tilelang.__file__).parent.parent)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "correct on the" in done.stdout
