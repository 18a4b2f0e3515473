"""The lines of Python that IR came from."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import warnings
from typing import Any

Place = tuple[str, int]

_PLACE = re.compile(r' @("(?:[^"\\]|\\.)*"):(\d+):-?\d+(?: \{)?$')


@functools.lru_cache(maxsize=64)
def _unquoted(text: str) -> str:
    return ast.literal_eval(f"b{text}").decode(errors="replace")


def places_of(mod: Any) -> list[Place | None]:
    """For each line of a module's IR, its file and line. A statement with no place has that of the block around it."""
    places: list[Place | None] = []
    blocks: list[Place | None] = [None]
    for line in "\n".join(func.ir.script(spans=True) for func in getattr(mod, "functions", {}).values()).splitlines():
        found = _PLACE.search(line)
        place = (_unquoted(found[1]), int(found[2])) if found else blocks[-1]
        if line.lstrip().startswith("}"):
            blocks.pop()
        if line.endswith("{"):
            blocks.append(place)
        places.append(place)
    return places


@functools.lru_cache(maxsize=16)
def _functions_in(text: str) -> list[range]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they were given at the import
            nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):
        return []
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    return [range(min([f.lineno, *(d.lineno for d in f.decorator_list)]), (f.end_lineno or 0) + 1) for f in functions]


def python_around(place: Place) -> dict[int, str]:
    """The lines of the innermost function that holds `place`, by number. The rest of the file stays out of a report."""
    path, number = place
    holders = [lines for lines in _functions_in("".join(linecache.getlines(path))) if number in lines]
    return {each: linecache.getline(path, each).rstrip() for each in min(holders, key=len, default=[number])}
