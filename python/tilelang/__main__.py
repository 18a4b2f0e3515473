"""`python -m tilelang`: what this machine has, a check of it, the cache, compiling ahead, and the simulator."""

from __future__ import annotations

import argparse
import ast
import os
import runpy
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilewright import commands as environment_commands

import tilelang
from tilelang import installation

if __name__ == "__main__" and (conflict := installation.conflict()):  # the next imports may find TileLang's modules
    sys.exit(f"error: {conflict}")

from tilelang import _core, cache, simulator
from tilelang.backend.target import Target, resolve_backend, target_with_arch
from tilelang.env import cuda_wheel_roots, env, rocm_wheel_roots
from tilelang.errors import Error, ToolchainError
from tilelang.jit.decorator import JITImpl
from tilelang.language import PrimFunc
from tilelang.transform import opt
from tilelang.utils import device


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _gpus() -> str:
    if problem := _core.cuda_problem():
        raise ToolchainError(f"{problem}\nhint: get a driver from https://www.nvidia.com/drivers, or use the simulator")
    lines = [
        f"{_core.cuda_device_name(index)} ({device.arch_name(device.compute_version(index))})"
        for index in range(_core.cuda_device_count())
    ]
    major, rest = divmod(_core.cuda_driver_version(), 1000)
    return "\n".join([*lines, f"driver for CUDA {major}.{rest // 10}"])


def _amd_gpus() -> str:
    if problem := device.hip_problem():
        raise ToolchainError(problem)
    gpus = [device.Gpu("hip", number) for number in range(device.device_count("hip"))]
    major, rest = divmod(_core.hip_driver_version(), 10**7)
    return "\n".join(
        [*(f"{gpu.name()} ({device.hip_arch(gpu.number)})" for gpu in gpus), f"HIP {major}.{rest // 10**5}"]
    )


def _hip_compilers() -> str:
    found = {arch: _core.find_hip_compiler(rocm_wheel_roots(), arch) for arch in device.HIP_ARCHS}
    if not any(compiler.path for compiler in found.values()):
        found[device.HIP_ARCHS[0]].require(" or ".join(found))
    lines = [
        f"{arch}: {'hiprtc in ' * compiler.is_hiprtc}{compiler.path or 'missing'}" for arch, compiler in found.items()
    ]
    if any(one.path and not one.is_hiprtc and not one.device_libraries for one in found.values()):
        lines += ["missing: the device libraries, for most of math and T.print", "hint: apt install rocm-device-libs"]
    return "\n".join(lines)


def _apple_gpu() -> str:
    if not device.has_gpu("metal"):
        raise ToolchainError("it takes a Mac with Apple silicon, and torch")
    return device.Gpu("metal", 0).name()


def _nvrtc(toolkit: _core.CudaToolkit) -> str:
    version = toolkit.nvrtc_version()
    if _core.cuda_problem() or _core.cuda_driver_version() // 1000 >= int(version.partition(".")[0]):
        return f"{version}, {toolkit.nvrtc}"
    return f'{version}, {toolkit.nvrtc}: too new for the driver\nhint: pip install "tilewright[cuda12]"'


def _findings() -> Iterator[tuple[str, Callable[[], object]]]:
    toolkit = _core.find_cuda_toolkit(cuda_wheel_roots())
    headers = [folder for folder in toolkit.headers if os.path.exists(os.path.join(folder, "cuda_fp16.h"))]
    no_headers = 'missing: imported or edited C++ needs them\nhint: pip install "tilewright[cuda]"'
    own = installation.version()
    yield "Tilewright", lambda: f"{own}, build {_core.build_fingerprint()[:12]}, in {os.path.dirname(__file__)}"
    yield "Python", lambda: sys.version.split()[0]
    yield "NumPy", lambda: installation.version("numpy", "missing\nhint: pip install numpy")
    yield "PyTorch", lambda: installation.version("torch", "missing: optional\nhint: pip install torch")
    yield "CPU", lambda: f"{_core.cpu_target('').arch}, {_core.cpu_threads()} threads"
    yield "C++ compiler", lambda: f"{_core.host_compiler().path}: {_core.host_compiler().version.splitlines()[0]}"
    yield "NVRTC", lambda: _nvrtc(toolkit)
    yield "CUDA headers", lambda: headers[0] if headers else no_headers
    yield (
        "nvcc",
        lambda: toolkit.nvcc or "missing: optional, for flags that NVRTC lacks\nhint: set CUDA_HOME to a toolkit",
    )
    yield "NVIDIA GPU", _gpus
    yield "HIP compiler", _hip_compilers
    yield "AMD GPU", _amd_gpus
    yield "Apple GPU", _apple_gpu
    yield "Default target", lambda: _described(*resolve_backend(None, None))
    yield "Cache", _cache_summary


def _described(target: Target, backend: str) -> str:
    return "the CPU" if "cpu" in target.keys else f"{target}{', in the simulator' * (backend == 'simulator')}"


def _cache_summary() -> str:
    entries = cache.disk_cache().entries()
    used, limit = _size(sum(entry.bytes for entry in entries)), _size(env.get_cache_limit_bytes())
    return f"{env.TILELANG_CACHE_DIR}: {len(entries)} entries, {used} of {limit}" + " (off)" * (
        not env.is_cache_enabled()
    )


def _info(_: argparse.Namespace) -> None:
    for label, find in _findings():
        try:
            text = str(find())
        except (Error, ValueError, AssertionError) as error:
            text = f"missing: {error}"
        print(f"{label:16}" + text.replace("\n", "\n" + " " * 16))


def _cache(arguments: argparse.Namespace) -> None:
    store = cache.disk_cache()
    if arguments.action == "clear":
        cache.clear_cache()
        if store.entries():
            raise ToolchainError(f"some entries in {env.TILELANG_CACHE_DIR} could not be removed")
    for entry in store.entries():
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used / 1e9))
        print(f"{entry.key[:12]}  {used}  {_size(entry.bytes):>10}  {store.describe(entry.key)!r}")
    print(_cache_summary())


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _compile(arguments: argparse.Namespace) -> None:
    path, _, name = arguments.kernel.rpartition(":")
    if not os.path.isfile(path):
        raise ValueError(f"expected FILE.py:NAME with a file that exists, not {arguments.kernel!r}")
    if not all("=" in pair for pair in arguments.values):
        raise ValueError("the function's arguments are written as NAME=VALUE")
    values = {key: _literal(value) for key, value in (pair.split("=", 1) for pair in arguments.values)}
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    ours, sys.argv = sys.argv, [path]  # the file may parse arguments of its own
    try:
        namespace = runpy.run_path(os.path.abspath(path))
    finally:
        sys.argv = ours
    if name not in namespace:
        raise ValueError(f"{path} does not define {name}")
    found, options = getattr(namespace[name], "jit_impl", namespace[name]), {}
    if isinstance(found, JITImpl):
        options = found.compile_options()
        found = found.get_tir(**values)
    elif callable(found):
        found = found(**values)
    elif values:
        raise ValueError(f"{name} takes no arguments")
    if not isinstance(found, PrimFunc):
        raise ValueError(f"{name} is not a PrimFunc, a function that returns one, or a function under @tilelang.jit")
    archs = arguments.arch.split(",") if arguments.arch else []
    if len(archs) > 1 and arguments.output is None:
        raise ValueError("several architectures go in a library; name one with -o")
    target = target_with_arch(archs[0]) if archs else arguments.target or options.get("target")
    kernel = tilelang.compile(found, **{**options, "target": target})
    if arguments.output is not None:
        kernel.export_library(arguments.output, arguments.prefix, archs if len(archs) > 1 else ())
    elif not kernel._program.is_stored():
        why = f"{env.TILELANG_CACHE_DIR} did not take it" if env.is_cache_enabled() else "the cache is switched off"
        raise ToolchainError(f"{name} compiles, but is not kept: {why}")
    made_for = ", ".join(archs) if len(archs) > 1 else _described(kernel.target, kernel.execution_backend)
    print(f"{kernel.prim_func.name} for {made_for}: {arguments.output or 'in the cache'}")


def _check(arguments: argparse.Namespace) -> int:
    from tilelang import check

    tilelang.set_log_level("WARNING")
    return check.run(arguments.target, arguments.simulate, arguments.only)


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description="Tilewright's command line.")
    parser.add_argument("--version", action="version", version=f"Tilewright {installation.version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="what was found, what is missing and how to get it").set_defaults(run=_info)

    command = commands.add_parser("cache", help="list or clear the cache")
    command.add_argument("action", choices=("list", "clear"), nargs="?", default="list")
    command.set_defaults(run=_cache)

    command = commands.add_parser("compile", help="compile ahead of time, into the cache or a library")
    command.add_argument(
        "kernel", metavar="FILE.py:NAME", help="a PrimFunc, a function that gives one, or a @jit function"
    )
    command.add_argument("values", metavar="NAME=VALUE", nargs="*", help="the function's arguments")
    where = command.add_mutually_exclusive_group()
    where.add_argument("--arch", help="such as sm_90a, gfx942 or avx2, present or not; with -o, a list: sm_80,sm_90a")
    where.add_argument("--target", help='such as cpu, metal or "cuda -arch=sm_80"')
    command.add_argument("-o", "--output", metavar="LIBRARY.so", help="write a shared library, and a header beside it")
    command.add_argument("--prefix", default="", help="with -o, what the names of the library's functions start with")
    command.set_defaults(run=_compile)

    command = commands.add_parser("check", help="run a set of kernels on this GPU against NumPy, and print a table")
    command.add_argument("--target", help='such as hip, metal or "hip -mcpu=gfx90a"; by default this machine\'s')
    command.add_argument("--simulate", action="store_true", help="run them in the simulator")
    command.add_argument("--only", default="", metavar="TEXT", help="only the checks with this in their name")
    command.set_defaults(run=_check)

    opt.add_arguments(commands.add_parser("opt", help="run passes of the compiler on IR text, and print the IR"))
    commands.add_parser("simulate", help="run a program written for a GPU, in the simulator")
    environment_commands.add_to(commands)
    return parser


def main(argv: Sequence[str] | None = None, program: str = "python -m tilelang") -> int:
    """Run a command, and give its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] == "simulate":  # the program's arguments and exceptions are its own
        return simulator.main(argv[1:])
    parser = _parser(program)
    arguments, rest = parser.parse_known_args(argv)
    if rest and (arguments.run is not _compile or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    elif rest:  # NAME=VALUE after an option
        arguments.values += rest
    try:
        return arguments.run(arguments) or 0
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (Error, ValueError, TypeError, AssertionError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
