"""Runs Python programs, by default the examples, under each tool of NVIDIA's compute-sanitizer.

python tools/sanitize_gpu.py [PROGRAM...] [--tools memcheck racecheck] [--jobs N] [--timeout SECONDS]
"""

from __future__ import annotations

import argparse
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOLS = ["memcheck", "racecheck", "synccheck"]


def examples() -> list[Path]:
    """Those that launch a kernel."""
    folder = Path(__file__).resolve().parents[1] / "examples"
    return [path for path in sorted(folder.glob("*.py")) if "from device import" in path.read_text(encoding="utf-8")]


def is_clean(program: Path, tool: str, timeout: float) -> bool:
    """Prints the outcome, and the tool's report if there is one."""
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", sys.executable, str(program.resolve())]
    # PyTorch cuts tensors from large blocks, inside which memcheck would see no overrun.
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    start = time.monotonic()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as process:
        try:
            report = process.communicate(timeout=timeout)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            report = f"not finished after {timeout:g} s"
    outcome = "clean" if process.returncode == 0 else f"FAILED\n{report}"
    print(f"{program.name} under {tool}, {time.monotonic() - start:.0f} s: {outcome}", flush=True)
    return process.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="*", type=Path, default=examples())
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--jobs", type=int, default=1, help="the number of programs that run at once")
    parser.add_argument("--timeout", type=float, default=300, help="the seconds that one run may take")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if missing := [str(program) for program in options.programs if not program.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")
    if not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit")
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = itertools.product(options.programs, options.tools)
        outcomes = list(pool.map(lambda run: is_clean(*run, options.timeout), runs))
    print(f"{sum(outcomes)} of {len(outcomes)} runs are clean")
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
