"""Writes a page, and a text file, with a kernel's tree after each pass.

python -m tilelang.tools.pass_visualizer.viewer gemm.py --set M=1024 --target cuda --out passes.html
"""

from __future__ import annotations

import argparse
import difflib
import sys
import tokenize
from pathlib import Path
from typing import Any

from tilelang.backend.target import TargetLike
from tilelang.engine.lower import lower
from tilelang.instrumentation import PassContext, compile_pass_instrumentation
from tilelang.tools import kernel_files
from tilelang.tools.lower_trace.report import item_html, viewer_html
from tilelang.tools.pass_descriptions import DESCRIPTIONS
from tilelang.tools.pass_visualizer.core import StructureTreePassTool

Stage = dict[str, Any]
_SIGNS = {"equal": " ", "add": "+", "del": "-"}


def _stage(name: str, flag: str, before: list[str], after: list[str]) -> Stage:
    rows = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        rows += [{"t": "equal" if tag == "equal" else "del", "s": line} for line in before[start:end]]
        rows += [{"t": "add", "s": line} for line in after[new_start:new_end] if tag != "equal"]
    return {"name": name, "flag": flag, "rows": rows}


def build_pass_data(
    path: str, factory: str | None, target: TargetLike, kwargs: dict[str, Any], source: str
) -> tuple[str, list[Stage]]:
    """Lowers the file's kernel, and gives its name and its stages: `source`, the input, and then each pass.

    A stage has a `name`, a `flag` ("source", "input", "changed" or "no-op") and `rows`. A row has its text in `s`, and
    in `t` whether the pass left it ("equal"), added it ("add") or removed it ("del").
    """
    name, kernel = kernel_files.find_kernel(kernel_files.load_user_module(path), factory)
    func, tool = kernel_files.kernel_to_tir(kernel, **kwargs), StructureTreePassTool()
    with compile_pass_instrumentation(name, tools=[tool], include_default_tools=False, reuse_existing=False) as session:
        with PassContext(config=kernel_files.pass_configs_of(kernel), instruments=session.create_pass_instruments()):
            lower(func, target)
    assert tool.instrument is not None
    records, lines = tool.instrument.records, source.splitlines()
    stages = [_stage("source code", "source", lines, lines), _stage("(input)", "input", [], records[0].before_lines)]
    for number, each in enumerate(records, 1):
        label = f"[{number:02d}] {each.name.rpartition('.')[2]}"
        stages.append(_stage(label, "changed" if each.changed else "no-op", each.before_lines, each.after_lines))
    return name, stages


def emit_html(title: str, stages: list[Stage]) -> str:
    """The stages as one page that works offline."""
    texts: dict[str, int] = {}
    records = []
    for index, stage in enumerate(stages, -1):  # the input is 0, and the source has no number
        name, tags = stage["name"].rpartition("] ")[2], [row["t"] for row in stage["rows"]]
        is_changed = stage["flag"] == "changed"
        record = {"index": index, "name": name, "changed": is_changed, "description": DESCRIPTIONS.get(name, "")}
        for side, left_out in (("before_text", "add" if is_changed else "del"), ("after_text", "del")):
            text = "\n".join(row["s"] for row in stage["rows"] if row["t"] != left_out)
            record[side] = texts.setdefault(text, len(texts))
        if is_changed:
            record.update(add_lines=tags.count("add"), del_lines=tags.count("del"))
        records.append(item_html(record=record))
    head = viewer_html() + item_html(title=title, tree=True)
    return head + "".join(item_html(text=text) for text in texts) + "".join(records)


def emit_txt(title: str, stages: list[Stage]) -> str:
    """The stages as text, with `+` and `-` before the lines that a pass added and removed."""
    lines = [f"kernel: {title}"]
    for stage in stages:
        lines += ["", f"== {stage['name']}: {stage['flag']}"]
        lines += [f"{_SIGNS[row['t']]} {row['s']}" for row in stage["rows"]]
    return "\n".join(lines) + "\n"


def _write_pages(arguments: argparse.Namespace) -> None:
    with tokenize.open(arguments.path) as file:
        source = file.read()
    name, stages = build_pass_data(arguments.path, arguments.factory, arguments.target, dict(arguments.set), source)
    page = Path(arguments.out or Path(arguments.path).with_name(f"{name}_passes.html"))
    outputs = {page.with_suffix(".txt"): emit_txt(name, stages), page: emit_html(name, stages)}
    for output in outputs:
        kernel_files.check_not_input(output, arguments.path)
    for output, text in outputs.items():
        output.write_text(text, encoding="utf-8")
        print(f"wrote {output}")


def main(argv: list[str] | None = None) -> int:
    """The command."""
    parser = argparse.ArgumentParser("tilelang.tools.pass_visualizer.viewer", description="Shows each pass as a tree.")
    kernel_files.add_kernel_arguments(parser)
    parser.add_argument("--target", default="auto", help='such as cuda or "cuda -arch=sm_80"; auto by default')
    parser.add_argument("--out", help="the page to write; KERNEL_passes.html beside FILE by default")
    arguments = parser.parse_args(argv)
    return kernel_files.exit_status(parser.prog, lambda: _write_pages(arguments))


if __name__ == "__main__":
    sys.exit(main())
