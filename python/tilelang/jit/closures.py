"""The closure of an eager function, which follows its variables as any Python function does.

The exception is a variable that changes between two runs of the `def`, as a loop's does. Each function then keeps the
value that it was defined with:

    for scale in (2, 3):
        @tilelang.jit
        def scaled(X): ... X[i] * scale ...
        kernels.append(scaled)
"""

from __future__ import annotations

import weakref
from typing import Any

from tilelang.language.function import Traceable
from tilelang.language.source import closure_values

_latest: weakref.WeakValueDictionary[int, Closure] = weakref.WeakValueDictionary()  # by the id of their code


class Closure:
    """`fixed` has the variables that are not followed. Those that only postponed annotations name have no cell."""

    def __init__(self, decorated: Any, source: Traceable) -> None:
        self._decorated = decorated
        self.function = function = source.function
        self._source = source
        self._cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self.fixed: dict[str, Any] = {name: value for name, value in source.captured.items() if name not in self._cells}
        earlier = _latest.get(id(function.__code__))
        self._siblings: weakref.WeakSet[Closure] = weakref.WeakSet()  # made by the same `def` in the same scope
        if earlier and earlier.function is not function and earlier._shares_cells(self):
            self._siblings = earlier._siblings
            self._siblings.add(self)
            for name in self._cells.keys() & source.captured.keys() & earlier._source.captured.keys():
                if name in earlier.fixed or earlier._source.captured[name] is not source.captured[name]:
                    self._fix(name, earlier)
        self._siblings.add(self)
        _latest[id(function.__code__)] = self

    def traceable(self) -> Traceable:
        """The function with the closure that it has now."""
        values = closure_values(self.function) | self.fixed
        if all(self._source.captured.get(name, value) is value for name, value in values.items()):
            return self._source
        source = Traceable(self._decorated)
        source.captured = values
        return source

    def _shares_cells(self, other: Closure) -> bool:
        return bool(self._cells) and all(cell is other._cells[name] for name, cell in self._cells.items())

    def _fix(self, name: str, earlier: Closure) -> None:
        for closure in [self] if name in earlier.fixed else self._siblings:
            closure.fixed[name] = closure._source.captured[name]
