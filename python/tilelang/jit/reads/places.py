"""The guards that one walk has made."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from tilelang import _core
from tilelang.jit.reads.guard import ITEM, MISSING, Guard, address, followed
from tilelang.jit.reads.tensors import TensorState
from tilelang.utils.frameworks import is_tensor

ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None), range, object})  # nothing in these can change


def is_constant(value: Any) -> bool:
    return type(value) in ATOMS or (type(value) is tuple and ATOMS.issuperset(map(type, value)))


class Places:
    """`known` are the tensors that earlier walks found, and `arguments` those that the caller tests itself."""

    def __init__(self, known: Iterable[TensorState], arguments: Iterable[Any]) -> None:
        self.guards: dict[Hashable, Guard] = {}  # by address
        self.shared: dict[Hashable, Guard] = {}  # those in `followed` that held when their places were reached
        self.tensors = {id(state.latest()): state for state in known}
        self._tested = set(map(id, arguments))

    def guard(self, kind: int, owner: Any, key: Any = None) -> Any:
        """Guards a place, and gives its value."""
        value, at = _core.read_place(kind, owner, key, MISSING), address(kind, owner, key)
        if at not in self.guards:
            self.guards[at] = Guard([kind, owner, key, self.expected(value)])
            if (other := followed.get(at)) and other.holds():
                self.shared[at] = other
        return value

    def guard_if_steady(self, kind: int, owner: Any, key: Any) -> tuple[bool, Any]:
        """The same for a value that a library computes, unless it makes a new object each time."""
        value, at = self.guard(kind, owner, key), address(kind, owner, key)
        if not (is_steady := self.guards[at].holds()):
            del self.guards[at]
        return is_steady, value

    def guard_other_tensors(self) -> None:
        """Those in places that cannot change, such as a default or a named tuple."""
        for state in list(self.tensors.values()):
            if (tensor := state.latest()) is not None and id(tensor) not in self._tested:
                self.guard(ITEM, {"tensor": tensor}, "tensor")

    def expected(self, value: Any) -> Any:
        """The value as a guard holds it."""
        if is_constant(value):
            return value
        if type(value) is tuple:
            return tuple(map(self.expected, value))
        if not is_tensor(value):
            return value
        self._tested.add(id(value))
        return self.state_of(value)

    def state_of(self, tensor: Any) -> TensorState:
        state = self.tensors.get(id(tensor))
        if state is None or state.latest() is not tensor:
            state = self.tensors[id(tensor)] = TensorState(tensor)
        return state
