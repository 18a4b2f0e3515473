"""Writes the source of a kernel, with no GPU and no device compiler. `#line` directives in it name the Python lines.

python -m tilelang.tools.compile_only --target cuda --output_file kernel.cu example.py
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from tilelang.backend.target import Target, TargetLike
from tilelang.engine.lower import lower
from tilelang.instrumentation import PassContext
from tilelang.language import PrimFunc
from tilelang.tools import kernel_files
from tilelang.transform.pass_config import PassConfigKey

DEFAULT_TARGET = "c"
load_example = kernel_files.load_user_module


def cuda_codegen_available() -> bool:
    """True, since every build has the CUDA back end."""
    return True


def resolve_target(target: TargetLike) -> TargetLike:
    """A target that does not depend on this machine's GPU: "auto" is refused, and CUDA is sm_80 unless it says."""
    if isinstance(target, str):
        target = target.strip()
        if target.lower() in ("", "auto"):
            raise ValueError('name a target, such as "c" or "cuda -arch=sm_90a"; "auto" would depend on the machine')
        if target.startswith("{"):
            target = json.loads(target)
    parsed = Target("cuda" if str(target).lower() == "cuda" else target)
    return {**parsed.export(), "arch": parsed.arch or "sm_80"} if parsed.kind.name == "cuda" else target


def discover_prim_func(module: ModuleType) -> PrimFunc:
    """The module's first `PrimFunc`, or that of its first `@tilelang.jit` function with default arguments."""
    return kernel_files.kernel_to_tir(kernel_files.find_kernel(module)[1])


def compile_kernel_source(
    func: Any, target: TargetLike = DEFAULT_TARGET, pass_configs: Mapping[Any, Any] | None = None
) -> str:
    """The source of a `PrimFunc`, or of a module of one."""
    with PassContext(config={PassConfigKey.TL_EMIT_LINE_DIRECTIVES: True, **(pass_configs or {})}):
        return lower(func, resolve_target(target)).kernel_source


def _write_source(arguments: argparse.Namespace) -> None:
    kernel_files.check_not_input(arguments.output_file, arguments.path)
    target = resolve_target(arguments.target)
    _, kernel = kernel_files.find_kernel(load_example(arguments.path), arguments.factory)
    func = kernel_files.kernel_to_tir(kernel, **dict(arguments.set))
    source = compile_kernel_source(func, target, kernel_files.pass_configs_of(kernel))
    Path(arguments.output_file).write_text(source, encoding="utf-8")


def cli_main(argv: list[str] | None = None) -> int:
    """The command. It gives 1 if there is no source to write, and leaves the output file as it was."""
    parser = argparse.ArgumentParser("tilelang.tools.compile_only", description="Writes the source of a kernel.")
    kernel_files.add_kernel_arguments(parser)
    parser.add_argument("--output_file", required=True, help="where the source goes")
    parser.add_argument("--target", default=DEFAULT_TARGET, help='such as cuda or "cuda -arch=sm_90a"; c by default')
    arguments = parser.parse_args(argv)
    return kernel_files.exit_status(parser.prog, lambda: _write_source(arguments))


if __name__ == "__main__":
    sys.exit(cli_main())
