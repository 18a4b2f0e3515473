"""Python's mutable objects in a kernel: lists, dicts, sets, iterators, instances, and the variables of helpers.

Their parts are slots of `flow`. `acc[0]` and `state.count` in traced code read or write one slot. Anything else that
mentions an object, such as `xs.append(x)` or `ring.advance()`, runs code that is not traced. Then the object, and what
can be reached from it, is compared before and after the statement.
"""

from __future__ import annotations

import collections
import dis
import enum
import functools
import io
import itertools
import operator
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tilelang.errors import CompileError
from tilelang.language.context import NAMESPACE, is_library
from tilelang.language.expr import Operators
from tilelang.language.flow import UNSET, Flow, Place, Read, Slot, is_same

Parts = dict[Any, Any]
WHOLE: Any = object()  # the key of a container's size, or of the state of an object that has no parts

_CONTAINERS = (list, dict, collections.deque, bytearray)
_MISSING = object()  # what a Counter or a defaultdict has for a key that it lacks, which unlike UNSET can be read
_TORCH_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "poisson")  # how their names start
_MOST_PARTS, _MOST_OBJECTS, _MOST_DEPTH = 4096, 256, 6


# ---- The parts of each kind of object ----


def _sequence_parts(items: Any) -> Parts:
    return {**dict(enumerate(itertools.islice(items, _MOST_PARTS))), WHOLE: len(items)}


def _dict_parts(items: Any) -> Parts:
    return {**dict(itertools.islice(items.items(), _MOST_PARTS)), WHOLE: len(items)}


def _class_parts(kind: type) -> Parts:
    """The data attributes of a user's class, with those that it inherits."""
    owners = (vars(each) for each in reversed(kind.__mro__) if not is_library(each.__module__))
    items = (item for owner in owners for item in owner.items())
    return {name: value for name, value in items if not name.startswith("__") and not hasattr(type(value), "__get__")}


def _attributes(instance: Any) -> Parts:
    slots = (name for kind in type(instance).__mro__ for name in vars(kind).get("__slots__", ()))
    named = {name: getattr(instance, name, UNSET) for name in slots if not name.startswith("__")}
    return {**_class_parts(type(instance)), **named, **getattr(instance, "__dict__", {}), WHOLE: size_of(instance)}


def size_of(holder: Any) -> int:
    """The number of a container's items, or of an instance's attributes."""
    return len(holder if isinstance(holder, _CONTAINERS) else getattr(holder, "__dict__", ()))


def _cell_parts(cell: types.CellType) -> Parts:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


def _iterator_parts(iterator: Any) -> Parts:
    if isinstance(iterator, itertools.count):
        return {WHOLE: repr(iterator)}
    return {WHOLE: iterator.__length_hint__() if hasattr(iterator, "__length_hint__") else UNSET}


def _array_parts(array: Any) -> Parts:
    return {WHOLE: array.tobytes() if array.size <= _MOST_PARTS else None}


def _numpy_generator_parts(generator: Any) -> Parts:
    import pickle

    return {WHOLE: pickle.dumps(generator)}


def _no_parts(_holder: Any) -> Parts:
    return {}


def _find_reader(kind: Any) -> Callable[[Any], Parts] | None:
    """What gives the parts of an object of this type; None if it neither changes nor holds what does."""
    readers: tuple[tuple[Any, Callable[[Any], Parts] | None], ...] = (
        ((int, float, str, enum.Enum, enum.EnumMeta, Operators, io.IOBase), None),
        (type, _class_parts),
        (random.Random, lambda generator: {WHOLE: hash(generator.getstate())}),
        ((list, collections.deque, bytearray), _sequence_parts),
        (dict, _dict_parts),
        (set, lambda items: {WHOLE: frozenset(items)}),
        ((tuple, types.FunctionType, types.MethodType, types.BuiltinMethodType, functools.partial), _no_parts),
        (types.CellType, _cell_parts),
        (types.SimpleNamespace, _attributes),
    )
    for kinds, reader in readers:
        if issubclass(kind, kinds):
            return reader
    if kind.__name__ == "ndarray":
        return _array_parts
    if kind.__module__.startswith("numpy.random") and kind.__name__ in ("Generator", "RandomState"):
        return _numpy_generator_parts
    if kind.__module__ == "torch._C" and kind.__name__ == "Generator":
        return lambda generator: {WHOLE: hash(tuple(generator.get_state().tolist()))}
    if kind.__module__ == "torch" and kind.__name__ == "Tensor":
        return lambda tensor: {WHOLE: None if tensor.is_inference() else tensor._version}
    if not is_library(kind.__module__):
        return _attributes
    return _iterator_parts if issubclass(kind, Iterator) else None


_reader: Callable[[Any], Callable[[Any], Parts] | None] = functools.lru_cache(maxsize=512)(_find_reader)


@functools.lru_cache(maxsize=512)
def _attributes_read(code: types.CodeType) -> frozenset[str] | None:
    """Those that a method reads of its `self`; None if it does anything with `self` but read and assign them."""
    if not code.co_argcount or code.co_varnames[0] in code.co_cellvars:
        return None
    read = set()
    for first, second in itertools.pairwise(dis.get_instructions(code)):
        names = first.argval if isinstance(first.argval, tuple) else (first.argval,)
        if "_FAST" in first.opname and code.co_varnames[0] in names:
            if code.co_varnames[0] in names[:-1] or second.opname not in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
                return None
            if second.opname != "STORE_ATTR":
                read.add(second.argval)
    return frozenset(read)


def _random_generators(module: Any, attributes: tuple[str, ...]) -> list[tuple[str, Any]]:
    """The global generator, with a label, from which code that names `module` and these attributes may draw."""
    name = module.__name__ if isinstance(module, types.ModuleType) else None
    if name == "numpy" and "random" in attributes:
        return _random_generators(module.random, attributes)
    if name == "torch" and any(each.startswith(_TORCH_DRAWS) for each in attributes):
        return [("torch's generator", each) for each in (module.default_generator, *module.cuda.default_generators)]
    return [(name, module.random.__self__)] if name in ("random", "numpy.random") else []


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return any(isinstance(item, Operators) for item in value)
    return isinstance(value, (int, float, Operators))


def has_other_numbers(old: Parts, new: Parts) -> bool:
    """Whether numbers or run-time values were added or removed, as opposed to names and records."""
    changed = (key for key in old.keys() | new.keys() if key is not WHOLE and old.get(key) is not new.get(key))
    return any(_holds_numbers(old.get(key)) or _holds_numbers(new.get(key)) for key in changed)


# ---- Watching ----


@dataclass(eq=False)
class _Watched:
    target: Any
    label: str
    born: int
    slots: dict[Any, Slot] = field(default_factory=dict)
    reads: list[Read] = field(default_factory=list)  # of all parts


@dataclass(eq=False)
class _View:
    watched: _Watched
    read_parts: Callable[[], Parts]
    parts: Parts
    is_named: bool  # by the statement itself
    keys_read: frozenset[str] | None = None  # if it is known that the statement reads no other

    def reads(self, key: Any) -> bool:
        return key in self.parts if self.keys_read is None else key in self.keys_read


@dataclass(eq=False)
class _Mention:
    target: Any
    owner: object
    place: Place
    views: list[_View]
    is_read: bool = False


class Objects:
    """The objects that one trace has met."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.mentions: list[_Mention] = []  # by the statements that have not ended
        self._watched: dict[int, _Watched] = {}
        self._has_changes = False

    @property
    def is_active(self) -> bool:
        """Whether run-time control flow may have a bearing on any object here."""
        return self.flow.undecided > 0 or self._has_changes

    def matters(self, target: Any) -> bool:
        """Whether it may have one on `target`."""
        return _reader(type(target)) is not None and self.is_active

    def is_mentioned(self, target: Any) -> bool:
        """Whether the last mention was of `target`."""
        return bool(self.mentions) and self.mentions[-1].target is target

    def watch(self, target: Any, label: str, born: int) -> _Watched:
        """The record of `target`, which was there by the time `born`."""
        if id(target) not in self._watched:
            self._watched[id(target)] = _Watched(target, label, born)
        return self._watched[id(target)]

    def slot(self, watched: _Watched, key: Any, value: Any, peek: Callable[[], Any]) -> Slot:
        """The slot of a part that now holds `value`."""
        slot = watched.slots.get(key)
        if slot is None:
            slot = self.flow.slot(_label(watched, key), watched.born, value, peek=peek, is_name=False)
            slot.reads += [read._replace(value=value) for read in watched.reads]
            watched.slots[key] = slot
        elif not is_same(slot.binding.value, value):
            slot.binding = slot.binding._replace(value=value)
        return slot

    def variable(self, holder: Any, key: str, name: str, born: int) -> Slot:
        """The slot of a variable that other functions share, which a cell or a module's dict holds."""
        peek = functools.partial(_part, holder, key)
        slot = self.slot(self.watch(holder, "" if isinstance(holder, dict) else name, born), key, peek(), peek)
        slot.label, slot.is_name = name, True
        return slot

    def write(self, slot: Slot, value: Any, place: Place, is_update: bool) -> None:
        """Notes an assignment to a part."""
        self._has_changes = self._has_changes or self.flow.undecided > 0
        self.flow.write(slot, value, place, is_update)

    # ---- Single parts, in traced code ----

    def part(self, watched: _Watched, key: Any, is_attribute: bool) -> Slot | None:
        """The slot that a subscript or an attribute names; None if it is not plain data."""
        target = watched.target
        if is_attribute:
            inherited = getattr(type(target), key, None)
            is_computed = hasattr(type(inherited), "__get__") or isinstance(inherited, types.MethodType)
            is_plain = not is_computed or isinstance(inherited, types.MemberDescriptorType)
        elif isinstance(target, (list, collections.deque, bytearray)):
            is_plain = hasattr(key, "__index__") and -len(target) <= key.__index__() < len(target)
            if is_plain and key.__index__() < 0:
                self.flow.read(self.size(watched))
            key = key.__index__() % len(target) if is_plain else key
        else:
            is_plain = isinstance(target, dict)
        if not is_plain:
            return None
        peek = functools.partial(getattr, target, key, UNSET) if is_attribute else functools.partial(_part, target, key)
        return self.slot(watched, key, peek(), peek)

    def size(self, watched: _Watched) -> Slot:
        """The slot of the number of an object's parts."""
        return self.slot(watched, WHOLE, size_of(watched.target), functools.partial(size_of, watched.target))

    # ---- Whole objects ----

    def mention(self, target: Any, label: str, born: int, owner: object, place: Place) -> None:
        """Notes that a statement of `owner` hands `target` to code that is not traced."""
        views: list[_View] = []
        self._reach(target, label, born, 0, views, set())
        if views:
            self.mentions.append(_Mention(target, owner, place, views))

    def _reach(self, target: Any, label: str, born: int, depth: int, views: list[_View], seen: set[int]) -> None:
        reader = _reader(type(target))
        if reader is None or id(target) in seen or depth > _MOST_DEPTH or len(seen) > _MOST_OBJECTS:
            return
        seen.add(id(target))
        if reader is _no_parts:
            for name, held in self._held_by(target, label, views):
                is_own = not isinstance(target, types.FunctionType)
                self._reach(held, name, born if is_own else 0, depth + (not is_own), views, seen)
            return
        watched = self.watch(target, label, born)
        parts = reader(target)
        if watched.born < self.flow.scopes[-1].opened or watched.slots:
            views.append(_View(watched, functools.partial(reader, target), parts, depth == 0))
        if any(map(_reader, set(map(type, parts.values())))):
            for key, part in parts.items():
                if _reader(type(part)) is not None:
                    slot = watched.slots.get(key)
                    born = max(watched.born, slot.binding.scope.opened if slot else 0)
                    self._reach(part, _label(watched, key), born, depth + 1, views, seen)

    def _held_by(self, holder: Any, label: str, views: list[_View]) -> Iterable[tuple[str, Any]]:
        """The labelled objects that a tuple or a callable gives access to. A function's globals get a view."""
        if isinstance(holder, tuple):
            return ((label, item) for item in holder)
        if isinstance(holder, functools.partial):
            return ((label, item) for item in (holder.func, *holder.args, *holder.keywords.values()))
        if not isinstance(holder, types.FunctionType):
            drawn_from = _random_generators(
                sys.modules.get(getattr(holder, "__module__", None) or ""), (getattr(holder, "__name__", ""),)
            )
            return [(label, holder.__self__), (label, getattr(holder, "__func__", None)), *drawn_from]
        code, names = holder.__code__, holder.__globals__
        if is_library(names.get("__name__")) or NAMESPACE in code.co_freevars and code.co_name == "<lambda>":
            return ()
        used = [name for name in code.co_names if name in names]

        def read_parts() -> Parts:
            return {name: names.get(name, UNSET) for name in used}

        views.append(_View(self.watch(names, "", 0), read_parts, read_parts(), False))
        cells = zip(code.co_freevars, holder.__closure__ or (), strict=True)
        generators = (found for name in used for found in _random_generators(names[name], code.co_names))
        return [*cells, *read_parts().items(), (label, holder.__defaults__), *generators]

    def narrow(self, method: types.MethodType) -> None:
        """The last mention, of an instance, is only to call `method`. A plain getter or setter reads few parts."""
        view, function = self.mentions[-1].views[0], method.__func__
        if isinstance(function, types.FunctionType) and view.watched.target is method.__self__:
            keys = _attributes_read(function.__code__)
            view.keys_read = keys if keys is not None and keys <= view.parts.keys() else None
            for key in view.keys_read or ():
                self.part(view.watched, key, is_attribute=True)

    def forget(self, targets: Iterable[Any]) -> None:
        """Takes back the mentions of what is passed to traced code."""
        passed = set(map(id, targets))
        self.mentions = [mention for mention in self.mentions if id(mention.target) not in passed]

    def settle(self, owner: object = None, has_effect: bool = True) -> None:
        """Notes what the open statements have read and changed so far, and ends that of `owner`.

        A statement that has no effect on the kernel, such as `log.append(x)`, reads only what may flow elsewhere.
        """
        changes = [[change for view in each.views for change in self._changes(view)] for each in self.mentions]
        for mention, own in zip(self.mentions, changes, strict=True):
            flows_on = any(changes) and not (own and all(is_update for _, _, is_update in own))
            if not mention.is_read and (has_effect or mention.owner is not owner or flows_on):
                mention.is_read = True
                self._read(mention)
        for mention, own in zip(self.mentions, changes, strict=True):
            for slot, value, is_update in own:
                if not is_same(slot.binding.value, value):
                    self.write(slot, value, mention.place, is_update)
        self.mentions = [mention for mention in self.mentions if mention.owner is not owner]

    def _read(self, mention: _Mention) -> None:
        flow = self.flow
        try:
            for view in mention.views:
                if view.keys_read is None:
                    view.watched.reads.append(Read(flow.time, view.watched.born, flow.scopes[-1], UNSET))
                for key, slot in view.watched.slots.items():
                    if view.reads(key):
                        flow.read(slot)
        except CompileError as error:
            error.file, error.line, error.column = mention.place
            raise

    def _changes(self, view: _View) -> list[tuple[Slot, Any, bool]]:
        """The slots that have changed, their new values, and whether those may come from the old ones."""
        watched, old, new = view.watched, view.parts, view.read_parts()
        if old.get(WHOLE) is UNSET:  # an iterator that hides its position is taken to have moved, once
            view.parts, view.read_parts = {WHOLE: None}, lambda: {WHOLE: None}
            watched.slots.setdefault(WHOLE, self.flow.slot(watched.label, watched.born, None, is_name=False))
            return [(watched.slots[WHOLE], object(), True)]
        view.parts = new
        if len(old) == len(new) and all(map(operator.is_, old.values(), new.values())):
            return []
        keys = [key for key in {**old, **new} if not is_same(old.get(key, UNSET), new.get(key, UNSET))]
        if not view.is_named or not isinstance(watched.target, (*_CONTAINERS, set)):
            keys = _without_bookkeeping(watched.target, keys, old, new)
        changes = []
        for key in keys:
            slot = watched.slots.get(key)
            if slot is None or not is_same(slot.binding.value, new.get(key, UNSET)):  # else traced code did it
                peek = functools.partial(lambda read, key: read().get(key, UNSET), view.read_parts, key)
                is_update = view.keys_read is None or key in view.keys_read
                changes.append((self.slot(watched, key, old.get(key, UNSET), peek), new.get(key, UNSET), is_update))
        return changes


def _without_bookkeeping(target: Any, keys: list[Any], old: Parts, new: Parts) -> list[Any]:
    """Helpers fill caches and registries, and set attributes on first use. A second iteration would find the same."""
    if isinstance(target, (list, collections.deque)):
        return keys if len(old) == len(new) or has_other_numbers(old, new) else []
    if isinstance(target, set):
        return []
    if WHOLE in old and not isinstance(target, dict) and _reader(type(target)) is not _attributes:
        return keys  # the state of an iterator or an array
    known = (key for key in keys if key is not WHOLE and key in old)
    return [key for key in known if old[key] is not None or _holds_numbers(new.get(key))]


def _part(target: Any, key: Any) -> Any:
    if isinstance(target, types.CellType):
        return _cell_parts(target).get(key, UNSET)
    if isinstance(target, dict):
        return dict.get(target, key, _MISSING if hasattr(target, "__missing__") else UNSET)
    return target[key] if key < len(target) else UNSET


def _label(watched: _Watched, key: Any) -> str:
    if key is WHOLE or isinstance(watched.target, types.CellType):
        return watched.label
    if not watched.label:  # a module's globals
        return str(key)
    is_subscript = isinstance(watched.target, _CONTAINERS)
    return f"{watched.label}[{key!r}]" if is_subscript else f"{watched.label}.{key}"
