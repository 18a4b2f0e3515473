"""Names, items and attributes in traced code: what reading and assigning them means."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from tilelang.errors import CompileError, KernelTypeError, KernelValueError
from tilelang.language.buffer import Buffer, BufferLoad, BufferRegion, Pointer, Variable
from tilelang.language.context import current, is_library
from tilelang.language.expr import (
    Call,
    IntImm,
    Ir,
    Operators,
    PrimExpr,
    Var,
    as_tuple,
    is_static,
    refuse_key,
    shared_value,
    wrap,
)
from tilelang.language.flow import UNSET, Read, Scope, Slot
from tilelang.language.python_calls import is_known
from tilelang.language.tracer import Tracer

_METHODS = (MethodType, BuiltinMethodType)


class _HeldVariable(Variable):
    """A named variable in a list or another object. Python would keep its old value there when the name is assigned."""

    __slots__ = ("since", "version")
    since: int
    version: Any

    @property
    def ir(self) -> Ir:
        slot = self.versions
        if slot.binding.value is not self.version:
            raise CompileError(
                f"{self.buffer.name} has been assigned, at line {slot.binding.place[1]}, since an object took it: "
                "Python would give its old value here, and a T.alloc_var its new one",
                hint=f"for the old value, name it first, as in `old = {self.buffer.name}`; for the new one, add `[0]`",
            )
        flow = current().flow
        slot.reads.append(Read(flow.time, self.since, flow.scopes[-1], self.version))
        return self.written

    @ir.setter
    def ir(self, ir: Ir) -> None:
        self.written = ir


class _Early(NamedTuple):
    """A variable as an argument, with its value at that time."""

    variable: Variable
    value: BufferLoad
    changes: int


class _Part(NamedTuple):
    """An item or an attribute that is about to be updated."""

    holder: Any
    key: Any
    is_attribute: bool
    slot: Slot | None
    old: Any


class Names:
    """The names of one call of a traced function or macro."""

    def __init__(self, tracer: Tracer, file: str, references: frozenset[str] | None) -> None:
        """`references` are a macro's by-reference parameters; with None, arguments are taken as they are."""
        self.tracer, self.builder, self.file = tracer, tracer.builder, file
        self.flow, self.objects = tracer.flow, tracer.objects
        self.references = references
        self.home = tracer.scopes[-1]
        self.slots: dict[str, Slot] = {}
        self.globals: dict[str, Any] = {}
        self.own: tuple[str, ...] = ()  # the names that are not globals

    def start(self, shared: FunctionType, own: tuple[str, ...], outer: tuple[str, ...]) -> None:
        """The closure of `shared` has the variables that other functions see too. `outer` are enclosing functions'."""
        self.globals, self.own = shared.__globals__, (*own, *outer)
        for name, cell in zip(shared.__code__.co_freevars, shared.__closure__ or (), strict=True):
            self.slots[name] = self.objects.variable(
                cell, "cell_contents", name, 0 if name in outer else self.home.opened
            )

    def at(self, line: int, column: int, names: tuple[str, ...]) -> None:
        self.end_statement()
        self.tracer.move_to((self.file, line, column), names)

    def end_statement(self, has_effect: bool = True) -> None:
        if self.objects.mentions:
            self.objects.settle(self, has_effect)

    def __getitem__(self, key: Any) -> Any:
        """The subscript itself, as only this syntax can write slices."""
        return key

    # ---- Reading names ----

    def _slot(self, name: str) -> Slot:
        slot = self.slots.get(name)
        if slot is None:
            is_own = name in self.own
            slot = (
                self.flow.slot(name, self.home.opened) if is_own else self.objects.variable(self.globals, name, name, 0)
            )
            self.slots[name] = slot
        return slot

    def _value(self, slot: Slot, value: Any) -> Any:
        """Python's `value` may be from the other side of a branch."""
        binding = slot.binding
        if slot.peek is None and binding.value is not UNSET:
            value = binding.value
        if not binding.scope.is_open and (isinstance(value, Buffer) or not is_static(value)):
            raise CompileError(
                f"{slot.label} is used after the end of the {binding.scope.kind} that gave it its value",
                hint=f"to carry a value out, write `{slot.label} = T.alloc_var(dtype)` before that block",
            )
        return value

    def _read(self, name: str, value: Any) -> Any:
        slot = self.slots.get(name) or self._slot(name)
        value = self._value(slot, value)
        self.flow.read(slot)
        return value

    def _born(self, name: str) -> int:
        """A time by which the value of `name` existed."""
        return self.slots[name].binding.scope.opened if name else self.flow.scopes[-1].opened

    def _mention(self, value: Any, label: str, born: int) -> None:
        if self.objects.matters(value):
            self.objects.mention(value, label, born, self, self.tracer.place)

    def use(self, name: str, value: Any) -> Any:
        value = self._read(name, value)
        if self.objects.matters(value):
            self._mention(value, name, self._born(name))
        return value

    def late(self, name: str) -> Any:
        """A name that `:=` assigns where Python cannot see it."""
        value = self._slot(name).binding.value
        if value is UNSET:
            raise NameError(f"name {name!r} is not defined")
        return value

    def capture(self, names: tuple[str, ...]) -> None:
        for name in names:
            self.flow.read(self._slot(name))

    def now(self, value: Any) -> Any:
        return value.read() if isinstance(value, Variable) else value

    def early(self, value: Any) -> Any:
        """An argument that is followed by a call."""
        return _Early(value, value.read(), self.builder.changes()) if isinstance(value, Variable) else value

    def arguments(self, *values: Any) -> list[Any]:
        """A variable among them is passed as itself, unless a later one may have changed it."""
        changes = self.builder.changes()
        return [
            (each.variable if each.changes == changes else each.value) if type(each) is _Early else each
            for each in values
        ]

    def hold(self, value: Any) -> Any:
        """`value` as an item of a list, or as another part of an object."""
        if type(value) is Variable and not value.is_new:
            value.versions = value.versions or self.flow.slot(value.buffer.name, 0, object(), is_name=False)
            held = _HeldVariable.at(value.buffer, value.written)
            held.versions, held.version, held.since = value.versions, value.versions.binding.value, self.flow.time
            return held
        return shared_value(value) if type(value) is Call and not value.is_formula() else value

    # ---- Assigning names ----

    def snapshot(self, pattern: Any, value: Any) -> Any:
        """`value` as it is now, whatever is stored later. `pattern` is its name, "", or a tuple of patterns."""
        if isinstance(pattern, tuple):
            items = (value,) if isinstance(value, PrimExpr) else tuple(value)
            if len(pattern) != len(items) and "*" not in pattern:
                raise KernelValueError(f"the left side has {len(pattern)} names, but is given {len(items)} values")
            names = pattern if len(pattern) == len(items) else ("",) * len(items)
            return tuple(map(self.snapshot, names, items))
        if not isinstance(value, Operators) or isinstance(value, Var):
            return value
        if isinstance(value, Variable) and value.is_new:
            return value
        if isinstance(value, BufferRegion):
            return BufferRegion(value.buffer, self.builder.fix_indices(value.bounds))
        if isinstance(value, Pointer):
            return Pointer(self.snapshot(pattern, value.target), value.access)
        ir = value.ir
        if not isinstance(value, BufferLoad):
            # Only a name narrows the result of arithmetic on int8 or int16.
            is_named = pattern and not (pattern in self.slots and self._place(pattern) is not None)
            return wrap(self.builder.let(pattern, ir) if is_named else self.builder.snapshot(ir))
        element = BufferLoad.of(value.buffer, self.builder.fix_indices(value.access))
        result: Any = wrap(self.builder.let(pattern or "value", element.ir if ir.op == "load" else ir))
        result.source = element
        return result

    def _place(self, name: str) -> Variable | BufferRegion | None:
        """What an assignment to `name` stores to, if it does."""
        value, scope = self._slot(name).binding[:2]
        is_place = type(value) is Variable or (isinstance(value, BufferRegion) and name in (self.references or ()))
        return value if is_place and scope.is_open else None

    def bind(self, name: str, value: Any, is_update: bool = False) -> Any:
        place = self._place(name)
        if place is None or isinstance(value, Buffer) or (isinstance(value, Variable) and value.is_new):
            return self.bind_index(name, value, is_update)
        place.assign(value)
        if isinstance(place, Variable) and place.versions:
            self.flow.write(place.versions, object(), self.tracer.place)
        return place

    def bind_index(self, name: str, value: Any, is_update: bool = False) -> Any:
        """Binds `name` afresh, even if it names a variable."""
        value = self.snapshot(name, value)
        if type(value) is IntImm and value.ir.type == "int32":
            value = value.value
        if isinstance(value, Variable):
            value.is_new = False
        return self._record(name, value, is_update)

    def _record(self, name: str, value: Any, is_update: bool = False) -> Any:
        slot = self._slot(name)
        if slot.peek is None:
            self.flow.write(slot, value, self.tracer.place, is_update, self._final_side() if slot.reads else None)
        else:
            self.objects.write(slot, value, self.tracer.place, is_update)
        return value

    def _final_side(self) -> Scope | None:
        for scope in self.flow.scopes[-1].outwards():
            if scope.kind != "branch":
                break
            if scope.other_side is not None and self.builder.keeps_side(scope.depth):
                return scope
        return None

    def operand(self, name: str, value: Any) -> Any:
        """The left side of `+=`. The kernel depends on it only if it reads the result."""
        value = self._value(self._slot(name), value)
        self._mention(value, name, self._born(name))
        return self.now(value)

    def augment(self, name: str, op: str, old: Any, value: Any) -> Any:
        result = getattr(operator, op)(old, value)
        self.end_statement(has_effect=result is not old)
        return self.bind(name, result, is_update=True)

    # ---- Parameters ----

    def argument(self, name: str, value: Any) -> Any:
        if self.references is None:
            return self._record(name, value)
        if name not in self.references:
            return self.bind_index(name, self.snapshot((name,) * len(value), value) if type(value) is tuple else value)
        if isinstance(value, BufferLoad):
            return self._record(name, Variable.at(value.buffer, self.builder.fix_indices(value.access)))
        if isinstance(value, BufferRegion):
            return self._record(name, self.snapshot(name, value))
        raise KernelValueError(f"{name} is a T.Ref, so it takes a T.alloc_var, an element or a region, not {value!r}")

    def is_parameter(self, name: str) -> bool:
        return self.references is None and name in self.tracer.undeclared

    def annotate(self, name: str, annotation: Any) -> Any:
        return self.bind_index(name, self.tracer.declare(name, annotation))

    # ---- Items and attributes. `kinds` has a "." or a "[" for each of the `steps`, or a "#" for `len`. ----

    def _part_slot(self, holder: Any, label: str, born: int, kind: str, key: Any, is_read: bool = True) -> Slot | None:
        """The slot of one part. Where there is none, all of `holder` counts as handed to code that is not traced."""
        if (
            kind == "["
            and isinstance(holder, dict)
            and not is_known(key)
            and not isinstance(key, (BufferRegion, Pointer))
        ):
            if any(map(is_known, holder)) or (is_read and key not in holder):  # else it is a table of symbols
                raise refuse_key(key)
        if isinstance(holder, ModuleType):
            is_watched = kind == "." and self.objects.is_active and not is_library(holder.__name__)
            return self.objects.variable(vars(holder), key, f"{label}.{key}", 0) if is_watched else None
        if not self.objects.matters(holder):
            return None
        watched = self.objects.watch(holder, label, born)
        if kind == "#":
            slot = self.objects.size(watched) if key is len and isinstance(holder, (list, dict)) else None
        else:
            slot = self.objects.part(watched, key, kind == ".")
        if slot is None and not isinstance(holder, tuple):
            self._mention(holder, label, born)
        return slot

    def _follow(self, name: str, value: Any, kinds: str, steps: tuple[Any, ...]) -> tuple[Any, str, int]:
        """What the steps lead to, with a label and a time by which it existed."""
        value = self._read(name, value) if name else value
        label, born = name or "an object", self._born(name)
        for kind, step in zip(kinds, steps, strict=False):
            slot = self._part_slot(value, label, born, kind, step)
            if slot is not None:
                self.flow.read(slot)
                label, born = slot.label, max(slot.born, slot.binding.scope.opened)
            value = _STEPS[kind](value, step)
        return value, label, born

    def path(self, name: str, value: Any, kinds: str, *steps: Any) -> Any:
        if name and kinds == "[" and type(value) is Buffer:
            return self._read(name, value)[steps[0]]
        holder, label, born = self._follow(name, value, kinds, steps)
        is_method = isinstance(holder, _METHODS) and self.objects.is_mentioned(holder.__self__)
        if is_method and isinstance(holder, MethodType):
            self.objects.narrow(holder)
        if not self.objects.is_mentioned(holder):
            self._mention(getattr(holder, "__func__", None) if is_method else holder, label, born)
        return holder

    def part(self, name: str, value: Any, kinds: str, *steps: Any, is_read: bool = True) -> _Part:
        holder, label, born = self._follow(name, value, kinds[:-1], steps)
        kind, key = kinds[-1], steps[-1]
        if isinstance(holder, (Buffer, Operators)):
            if kind == ".":
                raise KernelTypeError(f"the attribute {key} of {holder} cannot be assigned")
            if is_read:
                key = tuple(shared_value(k) if isinstance(k, PrimExpr) else k for k in as_tuple(key))
            return _Part(holder, key, False, None, _STEPS[kind](holder, key) if is_read else None)
        slot = self._part_slot(holder, label, born, kind, key, is_read)
        if slot is not None and not isinstance(holder, ModuleType) and _lacks(holder, kind, key):
            size = self.objects.size(self.objects.watch(holder, label, born))
            self.objects.write(size, size.binding.value + 1, self.tracer.place, False)
        old = _STEPS[kind](holder, key) if is_read else None
        self._mention(old, slot.label if slot else label, born)
        return _Part(holder, key, kind == ".", slot, self.now(old) if type(old) is _HeldVariable else old)

    def _assign_part(self, part: _Part, value: Any, is_update: bool) -> None:
        if not isinstance(part.holder, (Buffer, Operators)):
            value = self.hold(value)
        (setattr if part.is_attribute else operator.setitem)(part.holder, part.key, value)
        if part.slot is not None:
            self.objects.write(part.slot, value, self.tracer.place, is_update)

    def store(self, value: Any, *path: Any) -> None:
        self._assign_part(self.part(*path, is_read=False), value, False)

    def augment_part(self, part: _Part, op: str, value: Any) -> None:
        result = getattr(operator, op)(part.old, value)
        self._assign_part(part, result, True)
        self.end_statement(has_effect=result is not part.old)


def _lacks(holder: Any, kind: str, key: Any) -> bool:
    return not hasattr(holder, key) if kind == "." else isinstance(holder, dict) and key not in holder


_STEPS: dict[str, Callable[[Any, Any], Any]] = {
    ".": getattr,
    "[": operator.getitem,
    "#": lambda items, function: function(items),
}
