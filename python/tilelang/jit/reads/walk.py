"""Follows the paths that functions read through the live objects, and guards each place on the way.

A value that goes where no path leads, as into a list or out of a function, has escaped. All of an escaped container is
guarded. Of an escaped object, so is each attribute whose name any function reads from an object of unknown origin.
"""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from tilelang import _core
from tilelang.jit.reads import libraries
from tilelang.jit.reads.calls import EVERY, Label, label_of
from tilelang.jit.reads.guard import ATTRIBUTE, CELL, CONTENTS, GLOBAL, ITEM, MISSING, RESULT, Guard, never
from tilelang.jit.reads.objects import definitions, elements, getters, is_users, only_writes, own_dict
from tilelang.jit.reads.places import ATOMS, Places, is_constant
from tilelang.jit.reads.tensors import LAYOUT_ATTRIBUTES, TensorState, is_torch
from tilelang.jit.reads.usage import Fate, Step, Use, attributes_in, usage_of
from tilelang.language.function import Macro
from tilelang.utils.frameworks import is_tensor

_PLAIN_DESCRIPTORS = (FunctionType, classmethod, staticmethod, types.MemberDescriptorType, Macro)
_MOST_CACHED = 16
_MOST_VALUES = 100_000  # objects can make up new attributes without end, as mocks do


class Start(NamedTuple):
    """A call to trace."""

    function: Callable[..., Any]
    arguments: Mapping[str, Any]  # the compile-time ones
    tensors: Sequence[Any]  # those in the arguments
    captured: Mapping[FunctionType, Mapping[str, Any]]  # closure values that no cell holds
    ran: set[Label]  # the functions that the traces of this one have run; a walk adds to it


class Walk:
    """Makes the guards of one trace. `tensors` are those that earlier walks found."""

    def __init__(self, start: Start, tensors: Iterable[TensorState]) -> None:
        self.places = Places(tensors, start.tensors)
        self._guard = self.places.guard
        self._ran = start.ran
        self._dormant: dict[Label, list[tuple[Any, ...]]] = {}  # what to do if a function runs
        self.assigned: set[str] = set()
        self._captured = dict(start.captured)
        self._pending: list[tuple[Any, ...]] = []
        self._seen: dict[Hashable, Any] = {}  # keeps alive the values whose ids are in its keys
        self._loose: set[str] = set()
        self._optional: set[str] = set()
        self._escaped: list[tuple[Any, set[str]]] = []  # each with the attributes that have been looked for
        self._is_reflective = False
        self._caches: list[Any] = []

        function = start.function
        if isinstance(function, FunctionType) and not hasattr(function, "__wrapped__"):
            self._ran.add(label_of(function.__code__))
            self._later(("enter", id(function)), self._enter, function)
            for name, value in start.arguments.items():
                self._attempt(self._bind, function, name, value)
        else:
            self._attempt(self._escape, function, *start.arguments.values())
        self._advance()

    def wake(self, label: Label) -> None:
        """A function is about to run."""
        self._ran.add(label)
        woken = list(self._dormant) if label == EVERY else [label] if label in self._dormant else []
        if woken:
            self._pending += [work for each in woken for work in self._dormant.pop(each)]
            self._advance()

    def finish(self) -> dict[Hashable, Guard]:
        """The guards, by their addresses."""
        while self._caches:  # last, since the trace may have filled them
            self._pending.append((self._read_cache, self._caches.pop()))
            self._advance()
        self.places.guard_other_tensors()
        return self.places.guards

    def _advance(self) -> None:
        while self._pending:
            while self._pending:
                self._attempt(*self._pending.pop())
            for value, tried in self._escaped:
                self._attempt(self._read_escaped, value, tried)

    def _attempt(self, action: Callable[..., None], *operands: Any) -> None:
        """An object may refuse to be looked at. The function is then traced at each call, which is slow but right."""
        try:
            action(*operands)
        except Exception as error:
            self.places.guards["refusal"] = never(f"that cannot be watched ({error!r})")

    def _later(self, key: Hashable, action: Callable[..., None], *operands: Any) -> None:
        if len(self._seen) > _MOST_VALUES:
            self._pending.clear()
            self._escaped.clear()
            raise OverflowError("it leads to too many others")
        if key not in self._seen:
            self._seen[key] = operands
            self._pending.append((action, *operands))

    def _when_run(self, function: FunctionType, key: Hashable, action: Callable[..., None], *operands: Any) -> None:
        if (label := label_of(function.__code__)) in self._ran or EVERY in self._ran:
            self._later(key, action, *operands)
        else:
            self._dormant.setdefault(label, []).append((self._later, key, action, *operands))

    # ---- Functions ----

    def _function_of(self, value: Any) -> FunctionType | None:
        """The user's function that a call of `value` runs with the same arguments."""
        if isinstance(value, Macro):
            function, captured = value._source.function, value._source.captured
            self._captured.setdefault(
                function, {k: v for k, v in captured.items() if k not in usage_of(function).assigned}
            )
            return function if value.__wrapped__ is function else None  # type: ignore[attr-defined]
        return value if isinstance(value, FunctionType) and is_users(value) else None

    def _outer_value(self, function: FunctionType, name: str) -> Any:
        """Of a closure variable or a global."""
        if name in self._captured.get(function, ()):
            return self._captured[function][name]
        if name in function.__code__.co_freevars:
            return self._guard(CELL, function.__closure__[function.__code__.co_freevars.index(name)], name)  # type: ignore[index]
        usage = usage_of(function)
        if usage.may_be_global(name) and (name in function.__globals__ or name not in usage.locals):
            return self._guard(GLOBAL, function.__globals__, name)
        return MISSING

    def _enter(self, function: FunctionType) -> None:
        usage = usage_of(function)
        self._loose |= usage.loose
        self._optional |= usage.optional
        self.assigned |= usage.assigned
        self._is_reflective |= usage.is_reflective
        for name in usage.uses:
            self._bind(function, name, self._outer_value(function, name))
        if "globals" in usage.uses or "eval" in usage.uses:
            self._escape_namespace(function.__globals__)
        for name, module_name, member in usage.imports:
            package = function.__globals__.get("__package__")
            if package or not module_name.startswith("."):
                module_name = importlib.util.resolve_name(module_name, package)
                module = sys.modules.get(module_name) or self._guard(ITEM, sys.modules, module_name)
                self._bind(function, name, self._follow(module, [Step(True, member)] if member else []))

    def _call(self, function: FunctionType) -> None:
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        self._when_run(function, ("enter", id(function)), self._enter, function)
        self._when_run(function, ("code", id(function)), self._guard, ATTRIBUTE, function, "__code__")  # autoreload
        self._when_run(function, ("defaults", id(function)), self._escape, *defaults)

    def _bind(self, function: FunctionType, name: str, value: Any) -> None:
        """The variable `name` may have this value."""
        if type(value) not in ATOMS:
            self._when_run(function, (id(function), name, id(value)), self._use_all, function, name, value)

    def _use_all(self, function: FunctionType, name: str, value: Any) -> None:
        usage = usage_of(function)
        if name not in usage.uses and name not in usage.locals:  # the *args of a lambda
            self._escape(value)
        ends: dict[tuple[Step, ...], Any] = {}
        for use in usage.uses.get(name, ()):
            if use.steps not in ends:
                ends[use.steps] = self._follow(value, use.steps)
            if not is_constant(ends[use.steps]):
                self._use(function, use, ends[use.steps])

    def _use(self, function: FunctionType, use: Use, value: Any) -> None:
        if use.fate is Fate.NAMED:
            self._bind(function, use.detail, value)
        elif use.fate is Fate.PASSED:
            root, steps, slot = use.detail
            is_known = root not in usage_of(function).locals
            self._pass(self._follow(self._outer_value(function, root), steps) if is_known else None, slot, value)
        elif use.fate is Fate.REFLECTED and isinstance(value, ModuleType):
            self._escape_namespace(vars(value) if is_users(value) else {})
        elif use.fate is not Fate.TESTED:
            self._is_reflective |= use.fate is Fate.REFLECTED
            if use.fate is Fate.CALLED and "_modules" in own_dict(value):
                self._escape(self._attribute(value, "forward"))
            self._escape(value)

    def _pass(self, callee: Any, slot: int | str, value: Any) -> None:
        """`value` is the argument of `callee` at a position, or for a keyword."""
        if (function := self._function_of(callee)) is not None:
            code = function.__code__
            names, count = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], code.co_argcount
            if slot in names or (isinstance(slot, int) and slot < count):
                self._call(function)
                return self._bind(function, names[slot] if isinstance(slot, int) else slot, value)
        self._escape(callee, value)

    # ---- Paths ----

    def _follow(self, value: Any, steps: Iterable[Step]) -> Any:
        """The value at the end of a path; `MISSING` if there is none, or only running the user's code would tell."""
        remaining = iter(steps)
        for step in remaining:
            if type(value) in ATOMS:
                self._loose |= attributes_in([step, *remaining])
                return MISSING
            value = self._attribute(value, step.key) if step.is_attribute else self._item(value, step.key)
        return value

    def _item(self, container: Any, key: Any) -> Any:
        if type(container) is dict:
            return self._guard(ITEM, container, key)
        if type(container) in (list, tuple) and isinstance(key, int):
            items = container if type(container) is tuple else self._guard(CONTENTS, container)
            return items[key] if key < len(items) else MISSING
        self._loose.add("get")
        self._escape(container)
        return MISSING

    def _attribute(self, owner: Any, name: str) -> Any:
        cls, own = type(owner), own_dict(owner)
        if isinstance(owner, ModuleType) and name in own:
            is_fixed = not is_users(owner) and (callable(own[name]) or isinstance(own[name], ModuleType))
            return own[name] if is_fixed else self._guard(GLOBAL, own, name)
        if is_tensor(owner):
            return self._tensor_attribute(owner, name)
        if only_writes(owner, name):
            return MISSING
        if isinstance(owner, ModuleType) and self._function_of(own.get("__getattr__")):
            self._escape(own["__getattr__"])
            return self._guard(GLOBAL, own, name)
        found = definitions([*owner.__mro__, *cls.__mro__] if isinstance(owner, type) else cls.__mro__, name)
        descriptor, computing = found[0][1] if found else None, getters(owner, name, found)
        if hasattr(type(descriptor), "__get__") and is_users(type(descriptor)):
            self._escape(descriptor, owner)
            computing.append(type(descriptor).__get__)  # type: ignore[union-attr]
        if computing := list(filter(self._function_of, computing)):
            return self._users_attribute(owner, name, computing, descriptor)
        if name in own:
            is_frozen = getattr(vars(cls).get("__dataclass_params__"), "frozen", False)
            return own[name] if is_frozen else self._guard(ATTRIBUTE, owner, name)
        if callable(descriptor) and not is_users(found[0][0]):
            return getattr(owner, name, MISSING)  # a library's method
        if type(descriptor) is FunctionType and not isinstance(owner, type | threading.local):
            self._guard(ITEM, own, name)  # two guards are quicker than binding the method at each call
            return MethodType(self._guard(ATTRIBUTE, cls, name), owner)
        if isinstance(descriptor, _PLAIN_DESCRIPTORS):
            return self._guard(ATTRIBUTE, owner, name)
        is_steady, value = self.places.guard_if_steady(ATTRIBUTE, owner, name)
        if not is_steady:
            self._escape(owner)
        return value if is_steady else MISSING

    def _users_attribute(self, owner: Any, name: str, computing: list[Any], default: Any) -> Any:
        """An attribute that the user's code computes. What that returns has escaped."""
        self._loose.add(name)
        for getter in computing:
            self._pass(getter, 0, owner)
        own = own_dict(owner)
        self._escape(self._guard(ITEM, own, name) if type(own) is dict else None)
        if default is not None and not hasattr(type(default), "__get__"):
            self._escape(self._guard(ATTRIBUTE, type(owner), name))
        elif isinstance(default, _PLAIN_DESCRIPTORS):
            self._escape(default, owner)
        if "_modules" in own:
            self._escape(*(self._guard(ITEM, own[table], name) for table in libraries.MODULE_TABLES if table in own))
        return MISSING

    def _tensor_attribute(self, tensor: Any, name: str) -> Any:
        own, state = own_dict(tensor), self.places.state_of(tensor)
        if name in own or not hasattr(type(tensor), name):
            state.attributes[name] = own.get(name)
            return own.get(name)
        if name not in LAYOUT_ATTRIBUTES:
            self._escape(tensor)
        return MISSING

    # ---- Escaped values ----

    def _escape(self, *values: Any) -> None:
        for value in values:
            if not is_constant(value):
                self._later(id(value), self._read_whole, value)

    def _escape_namespace(self, names: dict[str, Any]) -> None:
        for name in [name for name in names if not name.startswith("_") or name[1:2].isalpha()]:
            if not isinstance(value := self._guard(GLOBAL, names, name), ModuleType):
                self._escape(value)

    def _read_whole(self, value: Any) -> None:
        cls = type(value)
        if function := self._function_of(value):
            self._call(function)
        elif isinstance(value, MethodType):
            return self._pass(value.__func__, 0, value.__self__)
        elif libraries.is_setting(value):
            return self._guard(RESULT, value)
        elif isinstance(value, FunctionType):  # a library's, which may be a decorator's wrapper around the user's
            cells = (_core.read_place(CELL, cell, None, MISSING) for cell in value.__closure__ or ())
            self._escape(vars(value).get("registry"))  # of functools.singledispatch
            return self._escape(*filter(self._function_of, cells), value is os.getenv and os.environ)
        elif isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
            return self._escape(None if isinstance(value.__self__, ModuleType) else value.__self__)
        elif isinstance(value, classmethod | staticmethod):
            return self._escape(value.__func__)
        elif cls is libraries.CACHED_FUNCTION:
            self._caches.append(value)
        elif is_tensor(value):
            state = self.places.state_of(value)
            if not is_torch(value):  # torch tells when its values are read
                state.keep_values(value)
        else:
            self._escape(*elements(self.places, value))
        if isinstance(value, type):
            return self._read_class(value)
        self._escape(own_dict(value).get("__wrapped__"))
        if libraries.is_opaque(cls) and isinstance(ran := getattr(own_dict(value).get("func"), "ran", None), set):
            for label in list(ran):  # a jitted function that finds its kernel runs nothing
                self._ran.add(label)
                self._pending += self._dormant.pop(label, ())
        if libraries.is_opaque(cls) or cls in (list, tuple, dict, set, frozenset):
            return
        self._escaped.append((value, set()))
        for base in cls.__mro__:
            if not is_users(base):
                self._escape(*(self._attribute(value, name) for name in libraries.HELD_IN.get(base.__name__, ())))
                continue
            for name, member in list(vars(base).items()):
                if name.startswith("__") and name != "__init__" and isinstance(member, FunctionType):
                    self._pass(member, 0, value)

    def _read_cache(self, cached: Any) -> None:
        """A cache of a few results may be where the program keeps its settings, as under `@cache def settings()`."""
        if cached.cache_info().currsize <= _MOST_CACHED:
            table, results = libraries.remembered_by(cached)
            self._escape(*results, *(self._guard(ITEM, table, key) for key in list(table)))

    def _read_class(self, cls: type) -> None:
        """Tracing may make instances of it, whose attributes come from the class or from its methods."""
        bases = list(filter(is_users, cls.__mro__))
        if bases:
            self._escaped.append((cls, set()))
        for base in bases:
            special = (member for name, member in vars(base).items() if name.startswith("__"))
            self._escape(*filter(self._function_of, special))

    def _read_escaped(self, value: Any, tried: set[str]) -> None:
        own, is_class = own_dict(value), isinstance(value, type)
        classes = [cls for cls in (value if is_class else type(value)).__mro__ if is_users(cls)]
        tables = [own, *map(vars, classes), *(own[table] for table in libraries.MODULE_TABLES if table in own)]
        names = {name for table in tables for name in self._loose.intersection(table)} | self._optional
        if "__dict__" in self._loose or (self._is_reflective and not isinstance(value, ModuleType | FunctionType)):
            names |= {name for table in tables for name in table if str(name)[:2] != "__" and isinstance(name, str)}
            if type(own) is dict and not isinstance(value, ModuleType):
                self._guard(CONTENTS, own)
        for name in names - tried:
            tried.add(name)
            self._escape(self._attribute(value, name))
            for _, hidden in definitions(classes, name):  # `super()` or an instance may get to these
                self._escape(getattr(hidden, "fget", None) or getattr(hidden, "func", None), hidden)
