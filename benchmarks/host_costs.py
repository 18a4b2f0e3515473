"""What the host pays: for a launch, a lookup, an import and a hit in the disk cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import tilelang
import tilelang.language as T
import torch
from quickstart import matmul


@tilelang.jit
def add(A, B, C):
    n = T.const("n")
    A: T.Tensor((n,), "float32")
    B: T.Tensor((n,), "float32")
    C: T.Tensor((n,), "float32")
    with T.Kernel(T.ceildiv(n, 256), threads=64) as block:
        for i in T.Parallel(256):
            C[block * 256 + i] = A[block * 256 + i] + B[block * 256 + i]


def microseconds(contestants, on_gpu):
    """The median over interleaved bursts, each short enough that a GPU's queue never fills."""
    samples = {name: [] for name in contestants}
    for _ in range(40):
        for name, call in contestants.items():
            if on_gpu:
                torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(200):
                call()
            samples[name].append((time.perf_counter() - start) / 200 * 1e6)
    return {name: statistics.median(times) for name, times in samples.items()}


def disk_hit_seconds(func, target):
    tilelang.compile(func, target=target)
    times = []
    for _ in range(9):
        tilelang.cache.clear_memory_cache()
        start = time.perf_counter()
        tilelang.compile(func, target=target)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def import_seconds():
    script = "import time; start = time.perf_counter(); import tilelang; print(time.perf_counter() - start)"
    # With bytecode, as an installed package has.
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": os.environ["TILELANG_CACHE_DIR"]}
    return statistics.median(
        float(subprocess.check_output([sys.executable, "-c", script], env=variables)) for _ in range(7)
    )


def main():
    tilelang.set_log_level("ERROR")
    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    a, b, c = (torch.ones(256, device=device) for _ in range(3))
    kernel, returning = add.compile(a, b, c), tilelang.compile(add.get_tir(a, b, c), out_idx=2)
    tiles = {"tile_m": 64, "tile_n": 64, "stages": 2, "threads": 128}
    contestants = {
        "torch.add(a, b, out=c)": lambda: torch.add(a, b, out=c),
        "kernel(a, b, c)": lambda: kernel(a, b, c),
        "torch.add(c, b, out=c)": lambda: torch.add(c, b, out=c),
        "kernel(c, b, c), in place": lambda: kernel(c, b, c),
        "eager @jit add(a, b, c)": lambda: add(a, b, c),
        "torch.add(a, b)": lambda: torch.add(a, b),
        "kernel(a, b), allocating": lambda: returning(a, b),
        "@jit lookup, 3 positional": lambda: matmul(128, 256, 128),
        "@jit lookup, 3 positional and 4 keywords": lambda: matmul(64, 64, 128, **tiles),
    }
    if on_gpu:
        gemm, x, y, z = matmul(128, 128, 128, **tiles), *(torch.ones(128, 128, device=device).half() for _ in range(3))
        contestants[f"GEMM with {gemm.get_host_source().count('encode_tensor_map(module')} tensor maps"] = lambda: gemm(
            x, y, z
        )
    print(torch.cuda.get_device_name() if on_gpu else "CPU")
    for name, cost in microseconds(contestants, on_gpu).items():
        print(f"{name:44}{cost:7.2f} us")
    for target in ("cpu", "cuda -arch=sm_90a"):
        seconds = disk_hit_seconds(matmul.get_tir(4096, 4096, 4096), target)
        print(f"{'disk hit, GEMM for ' + target:44}{seconds * 1e3:7.2f} ms")
    print(f"{'import tilelang':44}{import_seconds() * 1e3:7.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILELANG_CACHE_DIR"] = folder
        main()
