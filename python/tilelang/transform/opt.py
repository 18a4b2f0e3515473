"""`python -m tilelang opt`: runs passes of the compiler, by name, on IR text."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from tilelang import _core
from tilelang.transform.passes import native_pass_info


def pass_names(arch: str) -> list[str]:
    """The passes of a target, in order, named as instruments know them but without `tl.`."""
    return [native_pass_info(name).name.removeprefix("tl.") for name in _core.pass_names(_core.target_named(arch))]


def _positions(selection: str, names: list[str], arch: str) -> range:
    """Where `NAME` or `FIRST..LAST` lies in `names`. A range may leave out either end."""

    def find(name: str, start: int) -> int:
        if name not in names[start:]:
            place = f" after {names[start]}" if name in names else ""
            raise ValueError(f"{arch} has no pass named {name!r}{place}\nhint: --list shows its passes in order")
        return names.index(name, start)

    first, dots, last = selection.partition("..")
    begin = find(first, 0) if first or not dots else 0
    if not dots:
        return range(begin, begin + 1)
    return range(begin, find(last, begin) + 1 if last else len(names))


def run_passes(text: str, selections: Iterable[str], arch: str, any_arguments: bool = False) -> tuple[str, list[str]]:
    """The IR after the selected passes, each followed by the verifier, and their remarks as comments."""
    target, names = _core.target_named(arch), pass_names(arch)
    native_names = _core.pass_names(target)
    chosen = [native_names[position] for one in selections for position in _positions(one, names, arch)]
    options = _core.Options()
    options.verify_each_pass = True
    options.unaligned = 2**64 - 1 if any_arguments else 0
    result = _core.run_named_passes(_core.parse_function(text), chosen, target, options)
    remarks = [f"// {'declined' if one.declined else 'chose'} ({one.topic}): {one.text}" for one in result.remarks]
    return result.function.script().rstrip(), remarks


def _run(arguments: argparse.Namespace) -> None:
    if arguments.list:
        print(*pass_names(arguments.arch), sep="\n")
        return
    text = sys.stdin.read() if arguments.file == "-" else Path(arguments.file).read_text()
    script, remarks = run_passes(text, arguments.passes, arguments.arch, arguments.any_arguments)
    print(script, *remarks, sep="\n")


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", nargs="?", default="-", help="IR text; - reads standard input")
    command.add_argument("passes", metavar="PASS", nargs="*", help="a name, or FIRST..LAST with either end optional")
    command.add_argument("--arch", default="sm_90a", help="such as sm_80, gfx942, metal or avx2; sm_90a by default")
    command.add_argument("--any-arguments", action="store_true", help="tensors may be unaligned, and may overlap")
    command.add_argument("--list", action="store_true", help="print the target's passes in order")
    command.set_defaults(run=_run)
