"""Runs a program that was written for a GPU on a machine without one: `python -m tilelang simulate script.py`."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import os
import runpy
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from tilelang.backend.target import native_target, resolve_target
from tilelang.errors import Error
from tilelang.utils.device import GPU_KINDS
from tilelang.utils.simulated_cards import card_with_arch

__all__ = ["main", "stand_in_for_gpu"]

USAGE = """usage: python -m tilelang simulate [OPTIONS] (SCRIPT | -m MODULE | -c CODE) [ARGUMENTS...]

Runs a program with its GPU kernels in the simulator, and with torch acting as if there were such a GPU.

  --arch ARCH   the card that device queries describe: sm_90a (H100, the default), sm_100a (B200) or sm_120a (RTX 5090)
  --target GPU  for kernels that name none: cuda (the default), hip, metal, or an architecture such as sm_80 or gfx90a
  --seed N      decides the order in which GPU threads run (default 0)"""


def _adapt_torch() -> None:
    from tilelang.simulator import torch_device

    torch_device.install()


class _TorchWatcher(importlib.abc.MetaPathFinder):
    """Adapts torch when the program imports it, so that a program without torch does not wait for it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            _adapt_torch()

        spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


def stand_in_for_gpu() -> None:
    """From now on, in this process and those that it starts, the simulator is the GPU. This cannot be undone."""
    os.environ.update(TILELANG_EXECUTION_BACKEND="simulator", TILELANG_SIMULATE_TORCH="1")
    if "torch" in sys.modules:
        _adapt_torch()
    elif not any(isinstance(finder, _TorchWatcher) for finder in sys.meta_path):
        sys.meta_path.insert(0, _TorchWatcher())


def _gpu_target(name: str) -> str:
    """The target that `--target name` means. That of "cuda" is left open, for the card to decide."""
    spelled = {"sm_": f"cuda -arch={name}", "gfx": f"hip -mcpu={name}"}.get(name[:3], name)
    target = resolve_target(spelled, simulate=True)
    if target.kind.name not in GPU_KINDS:
        raise Error(f"{name!r} is not a GPU that the simulator has")
    native_target(target)
    return name if name == "cuda" else str(target)


def _arch(name: str) -> str:
    card_with_arch(name)
    return name


def _seed(text: str) -> str:
    if not text.isdecimal():
        raise ValueError("it takes a whole number")
    return text


# The variable that each option sets, and what checks its value.
_OPTIONS = {
    "--arch": ("TILELANG_SIMULATOR_ARCH", _arch),
    "--seed": ("TILELANG_SIMULATOR_SEED", _seed),
    "--target": ("TILELANG_DEFAULT_TARGET", _gpu_target),
}


def _refuse(problem: str) -> int:
    print(f"{USAGE}\n\nerror: {problem}", file=sys.stderr)
    return 2


def main(arguments: Sequence[str]) -> int:
    """The `simulate` command. What follows the program's name is the program's, as with `python` itself."""
    rest = list(arguments)
    if rest[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    settings = {}
    while rest and (name := rest[0].partition("=")[0]) in _OPTIONS:
        rest[:1] = rest[0].split("=", 1)
        value, rest = "".join(rest[1:2]), rest[2:]
        variable, read = _OPTIONS[name]
        try:
            settings[variable] = read(value)
        except (AssertionError, Error, ValueError) as error:
            return _refuse(f"{name}: {error}")
    option = rest.pop(0) if rest[:1] in (["-m"], ["-c"]) else ""
    if not rest:
        return _refuse("name a program to run")
    program = rest[0]
    if not option and not os.path.exists(program):
        return _refuse(f"unknown option {program}" if program.startswith("-") else f"there is no file {program!r}")

    os.environ.update(settings)
    stand_in_for_gpu()
    sys.argv = rest
    if option == "-m":
        if importlib.util.find_spec(program.partition(".")[0]) is None:
            return _refuse(f"there is no module {program!r}")
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    elif option == "-c":
        sys.argv[0] = "-c"
        exec(compile(program, "<string>", "exec"), {"__name__": "__main__"})
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(program))
        runpy.run_path(program, run_name="__main__")
    return 0
