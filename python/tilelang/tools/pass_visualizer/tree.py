"""The IR as a tree, with a line for each parameter, attribute and operand of a tile operation.

gemm(a[...], b[...], c[...], false, unit="wgmma")      gemm
                                                       │ a = a[...]
                                                       │ ...
                                                       │ unit = "wgmma"
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

_GUIDE = "│ "
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|`(?:[^`\\]|\\.)*`|[][(),]')
# As in src/ir/ops.def.
_OPERANDS = {
    "copy": "src dst map",
    "fill": "dst value",
    "transpose": "src dst",
    "im2col": "image dst nhw_step c_step",
    "atomic_tile": "dst value",
    "gemm": "a b c clear",
    "gemm_sparse": "a b c clear metadata",
    "reduce": "src dst",
    "scan": "src dst",
    "tma_copy": "src dst barrier",
    "cluster_copy": "src dst rank barrier",
}


def _split_call(text: str) -> tuple[str, list[str]]:
    """What stands before the parentheses that end `text`, and the items in them. With none, `text` and no items."""
    depth, cuts = 0, [len(text)]
    for token in _TOKEN.finditer(text if text.endswith(")") else ""):
        if token[0] in ("(", "[") and (depth := depth + 1) == 1:
            cuts = [token.start()]
        elif (token[0] in (")", "]") and (depth := depth - 1) == 0) or (token[0] == "," and depth == 1):
            cuts.append(token.start())
    items = (text[start + 1 : end].strip() for start, end in zip(cuts, cuts[1:], strict=False))
    return text[: cuts[0]], [*filter(None, items)]


def _node(statement: str) -> tuple[str, list[str]]:
    """The label of a statement, and its fields."""
    head, attributes = _split_call(statement)
    statement, attributes = (head.removesuffix(" with"), attributes) if head.endswith(" with") else (statement, [])
    head, items = _split_call(statement)
    if statement.startswith("func "):
        statement, attributes = f"PrimFunc {head.removeprefix('func ')}", [*items, *attributes]
    elif head in _OPERANDS:
        names = iter(_OPERANDS[head].split())
        statement = head
        attributes = [item if re.match(r"\w+=", item) else f"{next(names, 'operand')}={item}" for item in items]
    return statement, [re.sub(r"^(\w+)=", r"\1 = ", field) for field in attributes]


def _tree(script: str) -> Iterator[str]:
    for line in script.splitlines():
        depth = (len(line) - len(line.lstrip())) // 2
        if statement := line.strip().removeprefix("}").removesuffix("{").strip():
            label, fields = _node(statement)
            yield _GUIDE * depth + label
            yield from (f"{_GUIDE * (depth + 1)}· {field}" for field in fields)


def capture_structure(mod: Any) -> list[str]:
    """The lines of the tree of a module or a function."""
    return [*_tree(mod.script())]


def inspect_structure(mod: Any) -> None:
    """Prints the tree of a module or a function."""
    print(*capture_structure(mod), sep="\n")
