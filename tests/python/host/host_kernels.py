"""Small kernels and helpers for the tests of compiling, calling and caching."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import tilelang.language as T
from tilelang import _core

HERE = Path(__file__).parent
PATIENCE_SECONDS = 550  # only a hang takes this long, however busy the machine
# An editable install's finder would win over a copy of the package beside the script.
HEADER = (
    'import sys; sys.meta_path[:] = [f for f in sys.meta_path if "editable" not in type(f).__module__]; '
    "import faulthandler, signal; faulthandler.register(signal.SIGUSR2); "
    "import numpy as np, tilelang, host_kernels, os\n"
)


def same(a, b):
    """Asserts that two torch tensors, or two sequences of them, are equal."""
    import torch

    torch.testing.assert_close(a, b, rtol=0, atol=0)


def scale(dtype="float32", offset=0):
    """B = A * s + offset, for any length."""
    n = T.dynamic("n")

    @T.prim_func
    def scale(A: T.Tensor((n,), dtype), s: T.float32, B: T.Tensor((n,), dtype)):
        with T.Kernel(T.ceildiv(n, 256), threads=64) as block:
            for i in T.Parallel(256):
                B[block * 256 + i] = A[block * 256 + i] * s + offset

    return scale


def add(rows=4, columns=32):
    @T.prim_func
    def add(
        A: T.Tensor((rows, columns), "float32"),
        B: T.Tensor((rows, columns), "float32"),
        C: T.Tensor((rows, columns), "float32"),
    ):
        with T.Kernel(rows, threads=32) as row:
            for j in T.Parallel(columns):
                C[row, j] = A[row, j] + B[row, j]

    return add


def gemm():
    """C = A @ B for any depth. On Hopper it takes tensor maps."""
    k = T.dynamic("k")

    @T.prim_func
    def gemm(A: T.Tensor((64, k), "float16"), B: T.Tensor((k, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for step in T.Pipelined(k // 64 + 1, num_stages=2):
                T.copy(A[0, step * 64], a)
                T.copy(B[step * 64, 0], b)
                T.gemm(a, b, total)
            T.copy(total, C)

    return gemm


def check_gemm(place, kernel, rng):
    """With aligned rows, with rows that are not, and with empty operands, of which the kernel still loads a tile."""
    for k in (72, 5, 0):
        a, b = (rng.integers(-3, 4, shape).astype("float16") for shape in ((64, k), (k, 64)))
        np.testing.assert_array_equal(place.run(kernel, a, b), a.astype("float32") @ b)


def two_steps():
    """Host control flow, scratch and narrow scalars: B = (A + bias) * 2**times, unless `times` is negative."""
    n = T.dynamic("n")

    @T.prim_func
    def two_steps(A: T.Tensor((n,), "float32"), bias: T.float16, times: T.int32, B: T.Tensor((n,), "float32")):
        T.assume(n < 1000)
        middle = T.alloc_global((n,), "float32")
        with T.Kernel(n, threads=1) as i:
            middle[i] = A[i] + bias
        for _ in T.serial(times):
            with T.Kernel(n, threads=1) as i:
                middle[i] = middle[i] * 2
        if times >= 0:
            with T.Kernel(n, threads=1) as i:
                B[i] = middle[i]

    return two_steps


def wait_until(condition):
    """For what another thread does."""
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.005)


def compile_cpp(*arguments):
    run = subprocess.run(
        [_core.host_compiler().path, "-std=c++20", *map(str, arguments)], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


def start_python(folder, script, *args, **environment):
    """Starts a script in `folder`, with these kernels importable."""
    path = Path(folder) / f"script{abs(hash(script))}.py"
    if not path.exists():
        path.write_text(HEADER + textwrap.dedent(script))
    search = os.pathsep.join([str(HERE), *map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep))])
    return subprocess.Popen(
        [sys.executable, path, *map(str, args)],
        env={**os.environ, "PYTHONPATH": search, **{name: str(value) for name, value in environment.items()}},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    """The output of a script that succeeds. One that hangs is asked for its stacks."""
    try:
        output = process.communicate(timeout=PATIENCE_SECONDS)[0]
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGUSR2)
        try:
            output = process.communicate(timeout=5)[0]
        except subprocess.TimeoutExpired as error:
            output = (error.output or b"").decode(errors="replace")
        raise AssertionError(f"the script hangs:\n{output}") from None
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def run_python(folder, script, *args, **environment):
    return finish(start_python(folder, script, *args, **environment))
