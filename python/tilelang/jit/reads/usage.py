"""The paths that a function's text reads, such as `config.tiles["m"]`, and what it does with the value of each.

Nested functions count as part of the one around them, and the order of statements is ignored. The text is read, not
the bytecode, since the annotations that give a kernel its shapes are not compiled.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import enum
import weakref
from collections import defaultdict
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from tilelang.language.source import NoSourceError, find_definition, last_name

# These read attributes that the text does not name.
_REFLECTIVE = frozenset({"getattr", "hasattr", "vars", "asdict", "astuple", "attrgetter", "dumps", "format_map"})


class Step(NamedTuple):
    """`.key`, or `[key]` and `.get(key)`."""

    is_attribute: bool
    key: Any


class Fate(enum.Enum):
    """What becomes of a value."""

    TESTED = enum.auto()  # only its identity or type matters
    NAMED = enum.auto()  # a local variable takes it
    PASSED = enum.auto()  # it is an argument of a function that a path leads to
    CALLED = enum.auto()
    REFLECTED = enum.auto()  # any of its attributes may be read
    ESCAPES = enum.auto()  # anything else


class Use(NamedTuple):
    """`detail` is the name for NAMED; for PASSED, the callee's root and steps, and the position or keyword."""

    steps: tuple[Step, ...]
    fate: Fate
    detail: Any = None


def attributes_in(steps: Iterable[Step]) -> set[str]:
    return {step.key if step.is_attribute else "get" for step in steps}


def _code_tree(code: CodeType) -> list[CodeType]:
    found = [code]
    for each in found:
        found += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
    return found


def _constant(node: Any) -> Any:
    """The value of a literal that can be a key; else None."""
    return node.value if type(node) is ast.Constant and type(node.value) in (int, str) else None


class Usage:
    """What one function reads and assigns."""

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self.uses: dict[str, set[Use]] = defaultdict(set)  # by the variable at the root of the path
        self.parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self.locals = set(self.parameters)
        self.imports: list[tuple[str, str, str | None]] = []  # the variable, the module, and a name from it
        self.loose: set[str] = set()  # attributes that are read from objects which no path is known to reach
        self.optional: set[str] = set()  # attributes whose absence is no error
        self.assigned: set[str] = set()  # attributes, globals and closure variables
        self.is_reflective = False
        self._codes = _code_tree(code)
        self._compiled_names = {name for each in self._codes for name in each.co_names}
        self._class_depth = 0
        try:
            definition = find_definition(function)[0]
        except NoSourceError:  # a lambda, or a generated method
            self._read_bytecode()
        else:
            self._signature(definition.args)
            self._visit_all(definition.body)
        for name in self.locals & self.uses.keys():
            self.loose |= attributes_in(step for use in self.uses[name] for step in use.steps)
            self.is_reflective |= any(use.fate is Fate.REFLECTED for use in self.uses[name])
        if "AttributeError" in self._compiled_names:
            self.optional |= self.loose
        if "super" in self._compiled_names and self.parameters:
            self.uses[self.parameters[0]].add(Use((), Fate.ESCAPES))
        self.uses = dict(self.uses)
        del self._codes

    def may_be_global(self, name: str) -> bool:
        """A variable of one nested function may be a global in another."""
        return name not in self.locals or name in self._compiled_names

    def _read_bytecode(self) -> None:
        code = self._codes[0]
        roots = {*self.parameters, *code.co_freevars}
        for instruction in (each for inner in self._codes for each in dis.get_instructions(inner)):
            name, value = instruction.opname, instruction.argval
            if name in ("LOAD_GLOBAL", "LOAD_NAME"):
                roots.add(value)
            elif name == "IMPORT_NAME" and value:
                self._import_whole(value)
            elif name in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
                self.assigned.add(value)
        self.loose |= self._compiled_names
        self.is_reflective = not _REFLECTIVE.isdisjoint(self._compiled_names)
        for root in roots:
            self.uses[root].add(Use((), Fate.ESCAPES))

    def _import_whole(self, module: str) -> None:
        """An import whose module is not followed any further."""
        self.imports.append((module, module, None))
        self.locals.add(module)
        self.uses[module].add(Use((), Fate.ESCAPES))

    # ---- Paths ----

    def _attribute(self, name: str) -> str:
        """As the compiler spells it: `__x` in a class becomes `_Class__x`."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        return next((each for each in self._compiled_names if each.endswith(name)), name)

    def _last_step(self, node: Any) -> tuple[Any, Step] | None:
        """What `node` is one step away from, and that step."""
        if type(node) is ast.Attribute:
            return node.value, Step(True, self._attribute(node.attr))
        if type(node) is ast.Subscript:
            return None if (key := _constant(node.slice)) is None else (node.value, Step(False, key))
        if type(node) is not ast.Call or not node.args or node.keywords:
            return None
        if getattr(node.func, "attr", None) == "get" and (key := _constant(node.args[0])) is not None:
            self._visit_all(node.args[1:])
            return node.func.value, Step(False, key)  # type: ignore[attr-defined]
        if getattr(node.func, "id", None) == "len":
            return node.args[0], Step(True, "__len__")
        is_lookup = getattr(node.func, "id", None) in ("getattr", "hasattr") and len(node.args) > 1
        if is_lookup and isinstance(name := _constant(node.args[1]), str):
            self._visit_all(node.args[2:])
            self.optional.add(name)
            return node.args[0], Step(True, name)
        return None

    def _read(self, node: Any, fate: Fate = Fate.ESCAPES, detail: Any = None) -> tuple[str, tuple[Step, ...]] | None:
        """Notes an expression. Gives its root and steps if it is a path."""
        steps: tuple[Step, ...] = ()
        while last := self._last_step(node):
            node, steps = last[0], (last[1], *steps)
        if type(node) is ast.Name:
            self.uses[node.id].add(Use(steps, fate, detail))
            return node.id, steps
        self.loose |= attributes_in(steps)
        self.is_reflective |= fate is Fate.REFLECTED
        if type(node) is ast.Call:
            self._call(node)
        elif type(node) is ast.Subscript:
            self._visit_all([node.value, node.slice])
        else:
            self._visit(node)
        return None

    def _call(self, node: ast.Call) -> None:
        callee, name = self._read(node.func, Fate.CALLED), last_name(node.func)
        if name in ("setattr", "__setattr__"):
            self.assigned.add("*")
        if name in ("import_module", "__import__") and node.args and isinstance(module := _constant(node.args[0]), str):
            self._import_whole(module)
        self.is_reflective |= name == "attrgetter"
        for position, argument in enumerate(node.args):
            if position == 0 and (name == "isinstance" or name in _REFLECTIVE):
                self._read(argument, Fate.TESTED if name == "isinstance" else Fate.REFLECTED)
            else:
                callee = None if type(argument) is ast.Starred else callee
                self._read(argument, *(Fate.PASSED, (*callee, position)) if callee else ())
        for keyword in node.keywords:
            self._read(keyword.value, *(Fate.PASSED, (*callee, keyword.arg)) if callee and keyword.arg else ())

    # ---- Everything else ----

    def _visit_all(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            self._visit(node)

    def _visit(self, node: Any) -> None:
        kind = type(node)
        if kind in (ast.Name, ast.Attribute, ast.Subscript, ast.Call):
            self._read(node) if kind is ast.Call or type(node.ctx) is ast.Load else self._store(node)
        elif special := getattr(self, "_visit_" + kind.__name__, None):
            special(node)
        elif kind is not ast.Constant and node is not None:
            self._visit_all(ast.iter_child_nodes(node))

    def _store(self, node: Any) -> None:
        if type(node) is ast.Name:
            self.locals.update({node.id} - self.assigned)
            return
        if type(node) is ast.Attribute:
            self.assigned.add(self._attribute(node.attr))
        self._read(node.value, Fate.TESTED)
        self._visit(getattr(node, "slice", None))

    def _assign(self, target: Any, value: Any) -> None:
        is_local = type(target) is ast.Name and target.id not in self.assigned and not self._class_depth
        self._read(value, *(Fate.NAMED, target.id) if is_local else ())
        self._visit(target)

    def _annotation(self, node: Any) -> None:
        if isinstance(text := _constant(node), str):
            with contextlib.suppress(SyntaxError, ValueError):
                node = ast.parse(text, mode="eval").body
        if node is not None:
            self._read(node, Fate.TESTED)

    def _signature(self, node: ast.arguments) -> None:
        for parameter in filter(None, [*node.posonlyargs, *node.args, *node.kwonlyargs, node.vararg, node.kwarg]):
            self.locals.add(parameter.arg)
            self._annotation(parameter.annotation)

    def _visit_arguments(self, node: ast.arguments) -> None:
        self._signature(node)
        self._visit_all([*node.defaults, *node.kw_defaults])

    def _visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        self.locals.add(node.name)
        self._visit_all([*node.decorator_list, node.args, *node.body])

    def _visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.locals.add(node.name)
        self._class_depth += 1
        self._visit_all(ast.iter_child_nodes(node))
        self._class_depth -= 1

    def _visit_Assign(self, node: ast.Assign) -> None:
        for target in node.targets:
            self._assign(target, node.value)

    def _visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._annotation(node.annotation)
        self._visit(node.target) if node.value is None else self._assign(node.target, node.value)

    def _visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._read(node.target)
        self._visit_all([node.target, node.value])

    def _visit_Compare(self, node: ast.Compare) -> None:
        is_identity = all(type(op) in (ast.Is, ast.IsNot) for op in node.ops)
        for operand in (node.left, *node.comparators):
            self._read(operand, Fate.TESTED if is_identity else Fate.ESCAPES)

    def _visit_Global(self, node: ast.Global) -> None:
        self.assigned.update(node.names)

    _visit_Nonlocal = _visit_Global

    def _visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            self.locals.add(name)
            if isinstance(node, ast.ImportFrom):
                self.imports.append((name, "." * node.level + (node.module or ""), alias.name))
            else:
                self.imports.append((name, alias.name if alias.asname else name, None))

    _visit_ImportFrom = _visit_Import

    def _visit_MatchAs(self, node: Any) -> None:
        self.locals.update(filter(None, [node.name]))
        self._visit(getattr(node, "pattern", None))

    _visit_MatchStar = _visit_MatchAs

    def _visit_MatchClass(self, node: ast.MatchClass) -> None:
        self.loose.update(node.kwd_attrs)
        self.is_reflective |= bool(node.patterns)
        self._visit_all(ast.iter_child_nodes(node))


# By identity, since code objects compare equal without their annotations.
_known: dict[int, tuple[weakref.ref[CodeType], Usage]] = {}


def usage_of(function: FunctionType) -> Usage:
    key = id(function.__code__)
    if key not in _known:
        _known[key] = weakref.ref(function.__code__, lambda _, forget=_known.pop: forget(key, None)), Usage(function)  # type: ignore[misc]
    return _known[key][1]
