"""Plants one fault at a time in the compiler's passes, and counts the programs until the fuzzer notices it.

It works on a copy of the sources, which it builds once. Arguments go to CMake.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz import Worker, kind_of
from generator import generate

ROOT = Path(__file__).resolve().parents[2]
MOST_PROGRAMS = 500

# What is wrong, where it shows, the file under src, the right text and the wrong one.
FAULTS = [
    (
        "no barrier for what a loop's last trip leaves to its next",
        "sim80",
        "passes/gpu/sync/barriers.cc",
        "for (int trip = 0; trip < 2; ++trip)",
        "for (int trip = 0; trip < 1; ++trip)",
    ),
    (
        "a shared tile's storage is reused inside a loop that still needs it",
        "sim80",
        "passes/gpu/memory/shared_memory.cc",
        "if (repeats && tenant.allocated_at < begin)",
        "if (false)",
    ),
    (
        "a pipeline waits for one group too few",
        "sim80",
        "backends/cuda/schedule/copy_stages.cc",
        "wait(span, depth - 2, tiles)",
        "wait(span, depth - 1, tiles)",
    ),
    (
        "no proxy fence before the barrier that hands a tile over",
        "sim",
        "passes/gpu/sync/proxy_fences.cc",
        "if (access.barrier != nullptr) fenced_barriers_.insert(access.barrier);",
        "",
    ),
    (
        "a WGMMA that stays in flight frees the slot after its own",
        "sim",
        "backends/cuda/schedule/loop_orders.cc",
        "step.lags ? with_attr(stmt, {attr::lag, true}) : stmt",
        "stmt",
    ),
    (
        "a reduction skips its last warp",
        "sim",
        "passes/gpu/layout/lower_reductions.cc",
        '"peer", make_int(count - 1)',
        '"peer", make_int(count - 2)',
    ),
    (
        "every copy of a replicated loop touches memory",
        "sim",
        "passes/gpu/lower/distribute.cc",
        "if (is_int(is_first, 1)) return body;",
        "if (is_first) return body;",
    ),
    (
        "a product reads past the end of K",
        "simmetal",
        "passes/gpu/lower/lower_gemms.cc",
        "gemm.kept_k() : gemm.k)",
        "gemm.k + 1 : gemm.k + 1)",
    ),
    (
        "a prefetch is for the same trip again",
        "simhip",
        "passes/gpu/schedule/prefetch.cc",
        "load_for(loop.var + 1)",
        "load_for(loop.var)",
    ),
    (
        "a wide access need not be aligned",
        "sim",
        "passes/gpu/lower/vectorize.cc",
        " && inside.divisible(affine->rest, length)",
        "",
    ),
]


def first_failure(place):
    worker = Worker()
    for seed in range(MOST_PROGRAMS):
        if failure := worker.run(generate(seed, place).case, place):
            return f"found by program {seed + 1}: {kind_of(failure)}"
    return ""


def main():
    missed = 0
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        copy = Path(folder)
        for part in ("src", "include", "cmake", "python", "third_party"):
            shutil.copytree(ROOT / part, copy / part)
        for part in ("CMakeLists.txt", "pyproject.toml"):
            shutil.copy(ROOT / part, copy)
        sys.path.insert(0, str(copy / "python"))  # which the workers inherit
        os.environ["CCACHE_BASEDIR"] = folder
        build = copy / "build/dev"
        options = ["-DTILEWRIGHT_IN_TREE=ON", f"-DPython_EXECUTABLE={sys.executable}", *sys.argv[1:]]
        subprocess.run(["cmake", "-S", copy, "-B", build, "-G", "Ninja", "--log-level=ERROR", *options], check=True)
        for fault, place, name, right, wrong in FAULTS:
            path = copy / "src" / name
            text = path.read_text()
            if text.count(right) != 1:
                sys.exit(f"src/{name} no longer has exactly one `{right}`")
            path.write_text(text.replace(right, wrong))
            subprocess.run(["cmake", "--build", build, "--target", "_core", "--", "--quiet"], check=True)
            path.write_text(text)
            found = first_failure(place)
            missed += not found
            print(f"{fault} ({place}): {found or 'NOT FOUND'}", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
