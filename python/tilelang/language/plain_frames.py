"""Run-time blocks that an undecorated function opens, with `for i in T.serial(n)` or `with T.If(c)`.

Such a function is not rewritten, so `flow` does not see its names. Its locals are compared at both ends of the block,
and its bytecode tells whether one that changed is read before it is assigned again.
"""

from __future__ import annotations

import dis
from types import FrameType
from typing import Any

from tilelang.language.context import NAMESPACE, instruction_at, is_library
from tilelang.language.flow import Scope, fix_for, in_doubt, is_same, not_carried
from tilelang.language.objects import has_other_numbers


def _items(value: Any) -> dict[Any, Any]:
    return dict(enumerate(value)) if type(value) is list else dict(value) if type(value) is dict else {}


class PlainBlock:
    """The locals of `frame` at the start of a block."""

    def __init__(self, frame: FrameType) -> None:
        code = frame.f_code
        is_plain = NAMESPACE not in (*code.co_varnames, *code.co_freevars)
        is_watched = is_plain and not is_library(frame.f_globals.get("__name__"))
        self._frame, self._start = frame, frame.f_lasti
        self._place = (code.co_filename, frame.f_lineno, 0)
        self._before = {name: (value, _items(value)) for name, value in frame.f_locals.items()} if is_watched else {}

    def check(self, scope: Scope) -> None:
        """Refuses a local whose value would depend on how the block, which ends here, runs."""
        for name, (old, items) in self._before.items():
            new = self._frame.f_locals.get(name, old)
            if is_same(old, new) and not (new is old and has_other_numbers(items, _items(new))):
                continue
            last = instruction_at(self._frame)
            end = last.argval if last.opname == "FOR_ITER" else last.offset
            is_loop, hint = scope.kind == "loop", fix_for(name, old, scope.kind)
            hint = f"decorate {self._frame.f_code.co_name} with @T.macro, and {hint}"
            if is_loop and scope.may_repeat and self._next_read(name, self._start, end):
                raise not_carried(name, self._place, hint)
            if scope.may_skip and (line := self._next_read(name, end, len(self._frame.f_code.co_code))):
                error = in_doubt(name, scope.kind, self._place, hint)
                error.file, error.line = self._place[0], line
                raise error

    def _next_read(self, name: str, start: int, end: int) -> int | None:
        """The line of the first instruction from `start` to `end` that has `name`, if it reads it."""
        code = self._frame.f_code
        for each in dis.get_instructions(code):
            # From Python 3.13 on, one instruction may do two things, as STORE_FAST_LOAD_FAST does.
            verbs = each.opname.split("_FAST") if "_FAST" in each.opname else each.opname.split("_DEREF")[:-1]
            names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            for verb, operand in zip(verbs, names, strict=False):
                if start <= each.offset < end and operand == name and "CLEAR" not in each.opname:
                    lines = (line for first, stop, line in code.co_lines() if first <= each.offset < stop)
                    return next(lines) if verb.endswith("LOAD") else None
        return None
