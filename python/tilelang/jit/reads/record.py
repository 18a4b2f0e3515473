"""The guards of one call, kept true across the changes that its own traces make."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from tilelang import _core
from tilelang.jit.reads.calls import listening
from tilelang.jit.reads.guard import ATTRIBUTE, CELL, GLOBAL, MISSING, Guard, followed, never
from tilelang.jit.reads.tensors import TensorReads, TensorState
from tilelang.jit.reads.walk import Start, Walk


class Reads:
    """What the traces of a call have read. `hold()` tells whether it is unchanged, but for tensor arguments."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        states = {id(tensor): TensorState(tensor) for tensor in tensors}
        self.arguments = [states[id(tensor)] for tensor in tensors]
        self._tensors = list(states.values())
        self._by_address: dict[Hashable, Guard] = {}
        self._guards: list[Guard] = []
        self.hold = functools.partial(_core.unchanged, self._guards, MISSING, TensorState)

    def hold_for(self, tensors: Sequence[Any]) -> bool:
        return self.hold() and all(state(tensor) for state, tensor in zip(self.arguments, tensors, strict=True))

    def change(self) -> str:
        """In words, something that is not as it was."""
        return next((str(guard) for guard in self._guards if not guard.holds()), "a tensor")

    @contextlib.contextmanager
    def tracing(self, start: Start) -> Iterator[None]:
        """Adds what a trace reads. It must begin while the reads hold."""
        walk, tensors = Walk(start, self._tensors), TensorReads()
        try:
            with tensors.watching(), listening(walk.wake):
                yield
        finally:
            guards = walk.finish() | self._by_address
            if changed := [at for at, guard in guards.items() if not guard.holds()]:
                shared = walk.places.shared
                walk = Walk(start, walk.places.tensors.values())  # a changed place may lead to new ones
                guards = _after_changes(guards, changed, shared, walk)
            for state in walk.places.tensors.values():
                tensors.tighten(state)
            self._tensors = list(dict.fromkeys([*self._tensors, *walk.places.tensors.values()]))
            self._by_address |= guards
            self._guards[:] = self._by_address.values()


def _after_changes(
    guards: dict[Hashable, Guard], changed: list[Hashable], shared: dict[Hashable, Guard], walk: Walk
) -> dict[Hashable, Guard]:
    """`shared` has the guards in `followed` that held before the trace, and `walk` was made after it."""
    result = walk.finish() | guards
    for at in changed:
        kind, owner, key, _ = guard = shared.get(at, guards[at])
        if kind in (GLOBAL, CELL, ATTRIBUTE) and walk.assigned.isdisjoint((key, "*")):
            result[at] = never(key)  # another thread did it, and the trace may have seen either value
        else:
            guard[3] = walk.places.expected(_core.read_place(kind, owner, key, MISSING))
            followed[at] = result[at] = guard
    return result
