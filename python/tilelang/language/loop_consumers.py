"""Checks what takes the index from a run-time loop, in code that is not rewritten.

The loop yields one symbolic index, and closes when it is asked for the next. That means "once for each iteration" only
to the body of a `for` statement. A comprehension or `sum` would see one item. A generator may pass the index on:

    def rows(n):                      for row in rows(n):  # a `for` statement, so this is a run-time loop
        for i in T.serial(n):             ...
            yield 2 * i               sum(rows(n))         # refused
"""

from __future__ import annotations

import dis
import itertools
from types import FrameType, GeneratorType

from tilelang.errors import KernelTypeError
from tilelang.language.context import instruction_at, is_library

_APPENDS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_LOOP_ENDS = ("JUMP", "END_FOR", "POP_TOP", "POP_ITER", "NOP", "EXTENDED_ARG")
# These add nothing that depends on an item's position. A generator might, but its locals are checked.
TRANSPARENT_ITERATORS = (GeneratorType, map, itertools.chain)


def refuse_consumer() -> KernelTypeError:
    """The error for iterating a run-time loop with anything but a `for` statement."""
    return KernelTypeError(
        "a run-time loop is traced once, so a comprehension, `sum`, `list`, `enumerate`, `zip` and the like would see "
        "one iteration",
        hint="write a `for` statement, and keep a running result in a T.alloc_var; or, if the bounds are constants, "
        "iterate `range(...)` here, which Python then unrolls",
    )


def _loop_body(frame: FrameType, head: dis.Instruction) -> list[str]:
    """The names of the instructions in the loop that starts at `head`, without those that only end loops."""
    inside = (each for each in dis.get_instructions(frame.f_code) if head.offset < each.offset < head.argval)
    return [each.opname for each in inside if not each.opname.startswith(_LOOP_ENDS)]


def consuming_frames(first: FrameType) -> list[FrameType]:
    """The frames through which the index passes, from `first`, which asks the loop for it, to a `for` statement."""
    frames = [first]
    while True:
        frame = frames[-1]
        instruction = instruction_at(frame)
        if instruction.opname == "FOR_ITER":
            body = _loop_body(frame, instruction)
            if body[-1] in _APPENDS:
                raise refuse_consumer()
            if "YIELD_VALUE" not in body and "YIELD_FROM" not in body:
                if frame is not first and is_library(frame.f_globals.get("__name__")):  # as in `any` and `all`
                    raise refuse_consumer()
                return frames
        elif frame.f_code.co_name == "__enter__":  # of a `contextmanager`, whose `with` statement is the loop's body
            return frames
        elif instruction.opname not in ("SEND", "YIELD_FROM"):
            raise refuse_consumer()
        assert frame.f_back is not None
        frames.append(frame.f_back)
