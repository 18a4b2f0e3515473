"""Splits a `case` pattern into its structure, which Python matches, and its values, which may be run-time tests.

case (0 | 1, n)    becomes the pattern    (first, n)    with the test    first == 0 or first == 1
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

Leaves = list[tuple[str, list[Any]]]  # a captured name, and the value patterns of which it must match one


def alternatives(pattern: Any, temporary: Callable[[], str]) -> Iterator[tuple[Any, Leaves]]:
    """Patterns without values, of which `pattern` matches if one does and its leaves hold."""
    options = pattern.patterns if isinstance(pattern, ast.MatchOr) else [pattern]
    if all(isinstance(option, (ast.MatchValue, ast.MatchSingleton)) for option in options):
        name = temporary()
        yield ast.copy_location(ast.MatchAs(None, name), pattern), [(name, options)]
    elif isinstance(pattern, ast.MatchOr):
        for option in options:
            yield from alternatives(option, temporary)
    else:
        parts = [part for part in ast.iter_child_nodes(pattern) if isinstance(part, ast.pattern)]
        for choice in itertools.product(*(alternatives(part, temporary) for part in parts)):
            yield _with_parts(pattern, (part for part, _ in choice)), [leaf for _, own in choice for leaf in own]


def _with_parts(pattern: Any, parts: Iterator[Any]) -> Any:
    result = copy.copy(pattern)
    for field, value in ast.iter_fields(pattern):
        if isinstance(value, ast.pattern):
            setattr(result, field, next(parts))
        elif field in ("patterns", "kwd_patterns"):
            setattr(result, field, [next(parts) for _ in value])
    return result


def captured_names(pattern: Any) -> list[str]:
    """The names that `pattern` assigns."""
    names = (getattr(part, "name", None) or getattr(part, "rest", None) for part in ast.walk(pattern))
    return [name for name in names if name]
