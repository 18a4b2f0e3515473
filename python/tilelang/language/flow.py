"""Finds where Python's state would depend on run-time control flow.

The body of a run-time loop is traced once, and both sides of a run-time branch are. So tracing gives a name, a list
item or an attribute one value where Python would have given it several:

    sign = 1                   total = 0
    if x < 0:                  for k in range(4):
        sign = -1                  total += X[k]
    Y[i] = sign                    Y[k] = total

Each such place is a `Slot`. When a block ends, the slots that it assigned are merged over all paths through it. One
whose paths disagree is in doubt, and reading it is an error. A loop is also an error if it read a value from before the
loop, which its next iteration would have found changed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilelang.errors import CompileError
from tilelang.language.buffer import Buffer, Variable
from tilelang.language.expr import Operators, PrimExpr

Place = tuple[str, int, int]
UNSET: Any = object()


class Scope:
    """A run-time block: the "function", a "kernel", a "loop" or one side of a "branch". Its values end with it."""

    def __init__(self, kind: str, parent: Scope | None, opened: int, trips: int | None = None) -> None:
        self.kind, self.parent, self.opened = kind, parent, opened
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_open = True
        self.is_abandoned = False  # Python left it without reaching its end
        self.may_skip, self.may_repeat = not trips, trips is None or trips > 1
        self.before: dict[Slot, Binding] = {}  # on entry, of each slot that it assigns
        self.other_side: Scope | None = None  # of an `else`
        self.after: dict[Slot, Binding] = {}  # of a `then` that has an `else`
        self.jumps: list[tuple[str, dict[Slot, Binding]]] = []  # out of a loop's body
        self.completed: Variable | None = None  # of a loop with an `else`: false after a `break`

    def is_opposite(self, scope: Scope) -> bool:
        """Whether this is the `else` of `scope`."""
        return self.other_side is scope

    def outwards(self) -> Iterator[Scope]:
        """This scope, and those around it."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


class Binding(NamedTuple):
    """What a slot holds."""

    value: Any
    scope: Scope
    place: Place
    since: int  # the time of the oldest assignment that it may come from
    doubt: str = ""  # the kind of the block whose paths disagree on it
    final_side: Scope | None = None  # a side of a branch around it that, once taken, is taken for the rest of the loop


class Read(NamedTuple):
    """One use of a slot."""

    time: int
    since: int
    scope: Scope
    value: Any


@dataclass(eq=False, slots=True)
class Slot:
    """A name, or a part of an object. Blocks that were opened by the time `born` do not outlive it."""

    label: str
    born: int
    binding: Binding
    reads: list[Read]
    peek: Callable[[], Any] | None = None  # gives its value, if code that is not traced can read it too
    is_name: bool = True


def is_same(a: Any, b: Any) -> bool:
    """Whether a kernel cannot tell two values apart."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, (tuple, list)):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, PrimExpr):
        return a.is_formula() and a.same_as(b)
    return isinstance(a, (int, float, str, bytes, frozenset, range)) and a == b


def fix_for(label: str, value: Any, kind: str, is_name: bool = True) -> str:
    """How to keep `value` where a run-time block of this `kind` can change it."""
    if isinstance(value, Variable) and not is_name:
        fix = "to store to a T.alloc_var that an object holds, assign to its `[0]`"
    elif isinstance(value, Buffer):
        fix = "to choose among buffers at run time, allocate one with a leading axis, and index it with a T.alloc_var"
    elif is_name and isinstance(value, (int, float, Operators)):
        fix = f"write `{label} = T.alloc_var(dtype, first_value)` before the {kind}"
    else:
        fix = f"keep what changes in a T.alloc_var or a T.alloc_local from before the {kind}"
    if kind == "loop":
        return f"{fix}; or unroll the loop in Python, as in `for k in list(range(4))`"
    return f"{fix}; or choose a value with `a if condition else b`"


def not_carried(label: str, place: Place, hint: str) -> CompileError:
    """The error for what a loop changes and then reads in its next iteration."""
    return CompileError(
        f"`{label}` changes in a run-time loop, but the loop is traced once, so the change is not carried to the next "
        "iteration",
        *place,
        hint,
    )


def in_doubt(label: str, kind: str, changed_at: Place, hint: str) -> CompileError:
    """The error for reading what a run-time block may have changed."""
    how = "which way the branch goes" if kind == "branch" else "how often the loop runs"
    return CompileError(
        f"`{label}` is changed in a run-time {kind}, at line {changed_at[1]}, so its value here depends on {how}, "
        "which Python does not know while it traces",
        hint=hint,
    )


class Flow:
    """The open scopes, and the slots' bindings along the paths through them."""

    def __init__(self) -> None:
        self.time = 1
        self.scopes = [Scope("function", None, 0, trips=1)]
        self.undecided = 0  # the number of open loops and branches

    def slot(self, label: str, born: int, value: Any = UNSET, **details: Any) -> Slot:
        """A slot that has held `value` since it was born."""
        return Slot(label, born, Binding(value, self.scopes[0], ("", 0, 0), born), [], **details)

    def read(self, slot: Slot) -> None:
        """Notes that the kernel depends on `slot` here."""
        binding = slot.binding
        if binding.doubt:
            hint = fix_for(slot.label, binding.value, binding.doubt, slot.is_name)
            raise in_doubt(slot.label, binding.doubt, binding.place, hint)
        scope = self.scopes[-1]
        if binding.since < scope.opened:
            slot.reads.append(Read(self.time, binding.since, scope, binding.value))

    def write(self, slot: Slot, value: Any, place: Place, is_update: bool = False, side: Scope | None = None) -> None:
        """Notes an assignment. An update is one whose value comes from the old one, and counts as no read."""
        scope, old = self.scopes[-1], slot.binding
        if slot.born < scope.opened:
            scope.before.setdefault(slot, old)
        since, doubt = (old.since, old.doubt) if is_update else (self.time, "")
        slot.binding = Binding(value, scope, old.place if doubt else place, since, doubt, side)

    # ---- Blocks ----

    def enter(self, kind: str, trips: int | None = None) -> Scope:
        """Opens a scope. `trips` is the number of a loop's iterations, if it is known."""
        self.time += 1
        self.undecided += kind != "kernel"
        self.scopes.append(Scope(kind, self.scopes[-1], self.time, trips))
        return self.scopes[-1]

    def _pop(self) -> Scope:
        scope = self.scopes.pop()
        scope.is_open = False
        self.undecided -= scope.kind != "kernel"
        for slot in scope.before:
            if slot.peek is not None and not is_same(value := slot.peek(), slot.binding.value):
                slot.binding = slot.binding._replace(value=value)
        return scope

    def enter_else(self) -> None:
        """Goes on to the other side of the open branch, which starts from the bindings before it."""
        then = self._pop()
        scope = self.enter("branch")
        scope.other_side, scope.before = then, dict(then.before)
        for slot, before in then.before.items():
            then.after[slot] = after = slot.binding
            if slot.peek is not None:  # an object cannot be put back
                slot.binding = _merged([after, before], "branch")
            elif before.value is not UNSET:
                slot.binding = before

    def jump(self, op: str) -> Scope | None:
        """Notes a `break` or a `continue`, and gives its loop."""
        assigned: dict[Slot, Binding] = {}
        for scope in self.scopes[-1].outwards():
            assigned.update({slot: slot.binding for slot in scope.before})
            if scope.kind == "loop":
                scope.jumps.append((op, assigned))
                return scope
        return None

    def leave(self) -> Scope:
        """Ends the innermost scope."""
        scope = self._pop()
        parent = self.scopes[-1]
        for slot, before in scope.before.items():
            if scope.kind == "loop":
                slot.binding = _after_loop(scope, slot, before)
            elif scope.kind == "branch":
                other = scope.other_side.after.get(slot, before) if scope.other_side else before
                slot.binding = _merged([other, slot.binding], "branch")
            if slot.born < parent.opened:
                parent.before.setdefault(slot, before)
        return scope


def _merged(paths: list[Binding], kind: str) -> Binding:
    """On a path that leaves a slot unset, Python could not read it, so that path disagrees with none."""
    assigned = [path for path in paths if path.value is not UNSET] or paths
    last = max(reversed(assigned), key=lambda path: path.scope.opened)
    doubt = next((path.doubt for path in assigned if path.doubt), "")
    if not doubt and not all(is_same(path.value, last.value) for path in assigned):
        doubt = kind
    is_sole = kind == "branch" and all(path is last or (path.scope.is_open and not path.doubt) for path in paths)
    since = min(path.since for path in paths)
    return last._replace(since=since, doubt=doubt, final_side=last.final_side if is_sole else None)


def _after_loop(loop: Scope, slot: Slot, before: Binding) -> Binding:
    ends = [slot.binding, *(assigned.get(slot, before) for op, assigned in loop.jumps if op == "continue_loop")]
    breaks = [assigned.get(slot, before) for op, assigned in loop.jumps if op == "break_loop"]
    if loop.may_repeat:
        for read in slot.reads:
            if read.since < loop.opened <= read.time:
                _check_carried(slot, read, before, ends)
    accumulates = loop.may_repeat and any(end.since < loop.opened for end in ends)
    return _merged([*([before] if loop.may_skip or accumulates else []), *breaks, *ends], "loop")


def _check_carried(slot: Slot, read: Read, before: Binding, ends: list[Binding]) -> None:
    first = read.value if before.value is UNSET else before.value
    for end in ends:
        if end is before or end.value is UNSET or (not end.doubt and is_same(end.value, first)):
            continue
        if isinstance(first, Buffer) and isinstance(end.value, PrimExpr):
            continue  # Python could not subscript the scalar, so the name can only mean two things
        if end.final_side is not None and any(map(end.final_side.is_opposite, read.scope.outwards())):
            continue
        raise not_carried(slot.label, end.place, fix_for(slot.label, first, "loop", slot.is_name))
