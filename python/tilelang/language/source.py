"""Finds a function's syntax tree, and the values that it sees from outside."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from tilelang.language.source_text import NoSourceError, source_lines

_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


@functools.lru_cache(maxsize=256)
def _definitions(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """Every `def` of a file, by its name and the line of its first decorator."""
    found = {}
    pending: list[Any] = [ast.parse(text)]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef):
            found[node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno] = node
        for field in _BLOCKS:
            pending += getattr(node, field, ())
    return found


def _excerpt(lines: list[str], first: int) -> str:
    """The `def` that starts at line `first`, at its own line numbers. It may be cut short, but then does not parse."""
    margin = len(lines[first - 1]) - len(lines[first - 1].lstrip())
    end, in_body = first - 1, False
    for line in lines[first - 1 :]:
        text = line.lstrip()
        if in_body and text and len(line) - len(text) <= margin and not text.startswith(("#", ")")):
            break
        in_body = in_body or text.startswith("def ")
        end += 1
    return ("if 1:" if margin else "") + "\n" * (first - 1) + "".join(lines[first - 1 : end])


def find_definition(function: FunctionType) -> tuple[ast.FunctionDef, list[str]]:
    """The `def` of `function`, which the caller must not change, and the lines of its file."""
    code, lines = function.__code__, source_lines(function)
    for attempt in range(2):
        try:
            text = _excerpt(lines, code.co_firstlineno) if attempt == 0 else "".join(lines)
            return _definitions(text)[code.co_name, code.co_firstlineno], lines
        except (LookupError, SyntaxError):
            continue
    raise NoSourceError(
        f"the source of {code.co_name} is not at {code.co_filename}:{code.co_firstlineno}",
        hint="define kernels with `def`, in a file or a notebook cell that has not changed since it ran",
    )


def enclosing_values(function: FunctionType) -> dict[str, Any]:
    """The locals of the running functions around the `def` of `function`.

    Postponed annotations do not capture the names they use, so those are only to be found here.
    """
    values: dict[str, Any] = {}
    inner: CodeType = function.__code__
    frame: Any = sys._getframe(1)
    while frame is not None:
        if any(constant is inner for constant in frame.f_code.co_consts):
            if frame.f_locals is frame.f_globals:
                break
            values = {**frame.f_locals, **values}
            inner = frame.f_code
        frame = frame.f_back
    return values


def closure_values(function: FunctionType) -> dict[str, Any]:
    """The closure variables of `function` that have a value by now."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def own_statements(body: list[Any]) -> Iterator[ast.stmt]:
    """The statements of a function at any depth, but not those of the functions that it defines."""
    for node in body:
        yield node
        if not isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            for field in filter(node._fields.__contains__, _BLOCKS):
                yield from own_statements(getattr(node, field))


def last_name(node: Any) -> str | None:
    """`Kernel` for `T.Kernel` and for `T.Kernel(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", None)


def annotation_names(definition: ast.FunctionDef) -> set[str]:
    """The names that a function's annotations use, in its signature or its body."""
    annotations = (getattr(node, "annotation", None) for node in ast.walk(definition))
    return {part.id for each in annotations if each for part in ast.walk(each) if isinstance(part, ast.Name)}
