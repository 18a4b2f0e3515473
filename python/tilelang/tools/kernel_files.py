"""Finding a kernel in a Python file, for the tools that take one on the command line."""

from __future__ import annotations

import argparse
import ast
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from tilelang.jit.decorator import JITImpl
from tilelang.jit.dispatch import Dispatcher
from tilelang.language import PrimFunc


def load_user_module(path: str | os.PathLike[str]) -> ModuleType:
    """Runs a file as a module, not as `__main__`. As in a script, it can import the files beside it."""
    path = os.path.abspath(path)
    loader = importlib.machinery.SourceFileLoader("_tilelang_kernel_file", path)
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    if os.path.dirname(path) not in sys.path:
        sys.path.insert(0, os.path.dirname(path))
    exec(loader.source_to_code(loader.get_data(path), path), vars(module))
    return module


def discover_jit_kernels(module: ModuleType) -> dict[str, Any]:
    """The module's `@tilelang.jit` functions by name, in order. One under `@autotune` is given without its search."""
    return {
        name: getattr(each, "jit_impl", each) for name, each in vars(module).items() if isinstance(each, Dispatcher)
    }


def find_kernel(module: ModuleType, name: str | None = None) -> tuple[str, Any]:
    """The kernel of that name, or else the first `@tilelang.jit` function or `PrimFunc`; and its name."""
    jitted = discover_jit_kernels(module)
    kernels = {
        key: jitted.get(key, each) for key, each in vars(module).items() if key in jitted or isinstance(each, PrimFunc)
    }
    if name is None and kernels:
        return next(iter(kernels.items()))
    if name is None:
        raise ValueError(f"{module.__file__} has no @tilelang.jit function and no PrimFunc")
    if name not in vars(module):
        raise ValueError(f"{module.__file__} has nothing called {name!r}; its kernels are {list(kernels)}")
    return name, kernels.get(name, vars(module)[name])


def kernel_to_tir(kernel: Any, /, **kwargs: Any) -> PrimFunc:
    """The `PrimFunc` that a `@tilelang.jit` function or a plain one gives for these arguments."""
    if isinstance(kernel, PrimFunc):
        if kwargs:
            raise TypeError(f"{kernel.name} is a PrimFunc already, so {', '.join(kwargs)} cannot be set")
        return kernel
    func = kernel.get_tir(**kwargs) if isinstance(kernel, JITImpl) else kernel(**kwargs)
    if not isinstance(func, PrimFunc):
        raise TypeError(f"expected a function that gives a PrimFunc, but it gave {type(func).__name__}")
    return func


def pass_configs_of(kernel: Any) -> Mapping[Any, Any]:
    """Those given to `@tilelang.jit`."""
    return (kernel.pass_configs if isinstance(kernel, JITImpl) else None) or {}


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def add_kernel_arguments(parser: argparse.ArgumentParser) -> None:
    """The file, and `--factory` and `--set`, which choose a kernel in it."""
    parser.add_argument("path", metavar="FILE", help="a Python file with a @tilelang.jit function or a PrimFunc")
    parser.add_argument("--factory", metavar="NAME", help="the kernel's name in the file; the first by default")
    parser.add_argument(
        "--set",
        metavar="NAME=VALUE",
        type=_setting,
        action="append",
        default=[],
        help="an argument of the kernel's function, as a Python literal or a word",
    )


def check_not_input(output: str | os.PathLike[str], path: str) -> None:
    """Refuses an output that would overwrite the kernel's file."""
    if os.path.exists(output) and os.path.samefile(output, path):
        raise ValueError(f"the output {output} is the input file")


def exit_status(program: str, action: Callable[[], None]) -> int:
    """Runs a command. The user's file may raise anything, and each failure is one message."""
    try:
        action()
    except Exception as error:
        print(f"{program}: {type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0
