"""Rewrites a kernel's syntax tree so that running it builds the IR.

Python cannot overload `=`, `if`, `for` or `and`, so each becomes calls on a `Namespace`, here written `_`:

    if x > 0:              c = _.condition(x > 0)
        y = A[x]           if _.enter_then(c):
                               y = _.bind("y", A[x])
                           _.leave_if(c)
    B[0] = y               B[0] = _.use("y", y)

The namespace decides from the values whether a statement is ordinary Python or part of the kernel.
"""

from __future__ import annotations

import ast
import contextlib
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from tilelang.errors import CompileError
from tilelang.language.source import find_definition

NAMESPACE = "_tilelang_"
_OPERATORS = {
    ast.Add: "iadd", ast.Sub: "isub", ast.Mult: "imul", ast.Div: "itruediv", ast.FloorDiv: "ifloordiv",
    ast.Mod: "imod", ast.Pow: "ipow", ast.LShift: "ilshift", ast.RShift: "irshift", ast.BitAnd: "iand",
    ast.BitOr: "ior", ast.BitXor: "ixor", ast.MatMult: "imatmul", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt",
    ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Is: "is_", ast.IsNot: "is_not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
_COLLECTIONS = (ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp)
_LOAD, _STORE = ast.Load(), ast.Store()


def _names_in(target: Any) -> tuple[str, ...]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(name for item in target.elts for name in _names_in(item))
    return (target.id if isinstance(target, ast.Name) else "value",)


def _pattern(target: Any) -> Any:
    """The shape of an assignment's target: a name, or a tuple of patterns."""
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(map(_pattern, target.elts))
    return "*" if isinstance(target, ast.Starred) else _names_in(target)[0]


def _no_arguments() -> ast.arguments:
    return ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])


class _Rewriter:
    """Builds a new tree, and leaves the one it reads unchanged."""

    def __init__(self, code: CodeType, lines: list[str]) -> None:
        self.file, self.lines = code.co_filename, lines
        self.bound: list[str] = []  # every name assigned so far
        self.suspect: set[str] = set()  # those that may be stale: collections, and names from a block that has ended
        self.loops: list[tuple[set[str], set[str]]] = []  # for each open one: names assigned; names read before that
        self.temporaries = 0
        self.place: dict[str, int] = {}

    # ---- Making nodes, at the place of the statement ----

    def node(self, kind: type, *args: Any, **fields: Any) -> Any:
        return kind(*args, **fields, **self.place)

    def name(self, name: str, context: Any = _LOAD) -> ast.Name:
        return self.node(ast.Name, name, context)

    def call(self, method: str, *args: Any) -> ast.Call:
        nodes = [arg if isinstance(arg, ast.AST) else self.node(ast.Constant, arg) for arg in args]
        return self.node(ast.Call, self.node(ast.Attribute, self.name(NAMESPACE), method, _LOAD), nodes, [])

    def do(self, method: str, *args: Any) -> ast.stmt:
        return self.node(ast.Expr, self.call(method, *args))

    def set(self, name: str, value: ast.expr) -> ast.stmt:
        return self.node(ast.Assign, [self.name(name, _STORE)], value)

    def later(self, node: ast.expr) -> ast.Lambda:
        for part in ast.walk(node):
            if isinstance(part, ast.NamedExpr):  # its name would end with the lambda
                raise self.refuse(part, "`:=` in a `while` condition or in an operand that may be skipped")
        return self.node(ast.Lambda, _no_arguments(), self.expr(node))

    def temporary(self) -> str:
        self.temporaries += 1
        return f"{NAMESPACE}{self.temporaries}"

    def at(self, node: Any, *targets: Any) -> ast.stmt:
        """Tells the namespace the place of a statement, and the names that await what it makes."""
        self.place = {"lineno": node.lineno, "col_offset": node.col_offset}
        self.place.update(end_lineno=node.end_lineno, end_col_offset=node.end_col_offset)
        names = tuple(name for target in targets for name in _names_in(target))
        return self.do("at", node.lineno, self.column(node), names)

    def column(self, node: Any) -> int:
        return len(self.lines[node.lineno - 1].encode()[: node.col_offset].decode(errors="replace")) + 1

    def refuse(self, node: Any, what: str) -> CompileError:
        return CompileError(f"{what} is not supported in a kernel", self.file, node.lineno, self.column(node))

    # ---- Expressions ----

    def expr(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.expr(item) for item in node]
        if not isinstance(node, ast.AST) or not node._fields or isinstance(node, ast.Constant):
            return node
        return getattr(self, "expr_" + type(node).__name__, self.copy)(node)

    def copy(self, node: ast.AST) -> Any:
        fields = {field: self.expr(getattr(node, field, None)) for field in node._fields}
        return type(node)(**fields, **{place: getattr(node, place) for place in node._attributes})

    def expr_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return node
        for assigned, read in self.loops:
            if node.id not in assigned:
                read.add(node.id)
        return self.call("use", node.id, node) if node.id in self.suspect else node

    def with_own_names(self, node: Any) -> ast.expr:
        """A lambda or a comprehension, whose variables hide the kernel's."""
        headers = [node.args] if isinstance(node, ast.Lambda) else [each.target for each in node.generators]
        own = {getattr(part, "arg", None) or getattr(part, "id", None) for h in headers for part in ast.walk(h)}
        outer, self.suspect = self.suspect, self.suspect - own
        unread = [own - read for _, read in self.loops]
        result = self.copy(node)
        self.suspect = outer
        for (_, read), names in zip(self.loops, unread, strict=True):
            read -= names
        return result

    expr_Lambda = expr_ListComp = expr_SetComp = expr_DictComp = expr_GeneratorExp = with_own_names

    def expr_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        result = self.expr(node.values[0])
        for value in node.values[1:]:
            result = self.call("logical", isinstance(node.op, ast.And), result, self.later(value))
        return result

    def expr_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return self.call("negate", self.expr(node.operand)) if isinstance(node.op, ast.Not) else self.copy(node)

    def expr_IfExp(self, node: ast.IfExp) -> ast.expr:
        return self.call("choose", self.expr(node.test), self.later(node.body), self.later(node.orelse))

    def expr_Compare(self, node: ast.Compare) -> ast.expr:
        operators = tuple(_OPERATORS[type(op)] for op in node.ops)
        if len(operators) == 1 and operators[0] not in ("in", "not in"):
            return self.copy(node)
        return self.call("compare", operators, self.expr(node.left), *map(self.later, node.comparators))

    def expr_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        self.note_bound(node.target.id)
        return self.node(ast.NamedExpr, node.target, self.call("bind", node.target.id, self.expr(node.value)))

    # ---- Assignments ----

    def note_bound(self, name: str) -> None:
        self.bound.append(name)
        for assigned, _ in self.loops:
            assigned.add(name)

    def assign(self, target: Any, value: ast.expr, method: str = "bind") -> list[ast.stmt]:
        if isinstance(target, ast.Name):
            self.note_bound(target.id)
            self.suspect.discard(target.id)
            if isinstance(value, _COLLECTIONS):
                self.suspect.add(target.id)
            if method == "bind" and any(target.id in read for _, read in self.loops):
                method = "rebind"
            return [self.set(target.id, self.call(method, target.id, value))]
        if isinstance(target, ast.Subscript):
            return [self.node(ast.Assign, [self.copy(target)], value)]
        if not isinstance(target, (ast.Tuple, ast.List)):
            raise self.refuse(target, "assignment to an attribute")
        parts, rest = [], []
        for item in target.elts:
            part = self.temporary()
            is_starred = isinstance(item, ast.Starred)
            parts.append(
                self.node(ast.Starred, self.name(part, _STORE), _STORE) if is_starred else self.name(part, _STORE)
            )
            rest += self.assign(item.value if is_starred else item, self.name(part), method)  # type: ignore[attr-defined]
        values = self.call("snapshot", _pattern(target), value)
        return [self.node(ast.Assign, [self.node(ast.Tuple, parts, _STORE)], values), *rest]

    def stmt_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        head, value = self.at(node, node.targets[0]), self.expr(node.value)
        if len(node.targets) == 1:
            return [head, *self.assign(node.targets[0], value)]
        shared = self.temporary()
        result = [head, self.set(shared, self.call("snapshot", _pattern(node.targets[0]), value))]
        return result + [stmt for target in node.targets for stmt in self.assign(target, self.name(shared))]

    def stmt_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        head = self.at(node, node.target)
        if node.value is not None:
            return [head, *self.assign(node.target, self.expr(node.value))]
        if not isinstance(node.target, ast.Name):
            return [head]
        name, declare = node.target.id, self.call("annotate", node.target.id, self.expr(node.annotation))
        return [head, self.node(ast.If, self.call("is_parameter", name), [self.set(name, declare)], [])]

    def stmt_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        head, target, op = self.at(node), node.target, _OPERATORS[type(node.op)]
        if isinstance(target, ast.Name):
            old = self.expr(self.name(target.id))
            value = self.expr(node.value)
            self.note_bound(target.id)
            return [head, self.set(target.id, self.call("augment", target.id, op, old, value))]
        if not isinstance(target, ast.Subscript):
            raise self.refuse(target, "assignment to an attribute")
        key = self.node(ast.Subscript, self.name(NAMESPACE), self.expr(target.slice), _LOAD)
        return [head, self.do("augment_item", self.expr(target.value), key, op, self.expr(node.value))]

    # ---- Other statements ----

    def block(self, nodes: list[ast.stmt], target: Any = None, index: str = "") -> list[ast.stmt]:
        """The body of a statement, which first assigns the temporary `index` to `target`, if it has one."""
        first_bound = len(self.bound)
        result = self.assign(target, self.name(index), "bind_index") if target else []
        for node in nodes:
            if isinstance(node, (ast.Try, ast.Match, ast.AsyncFor, ast.AsyncWith)):
                raise self.refuse(node, f"`{type(node).__name__.lower()}`")
            rewrite = getattr(self, "stmt_" + type(node).__name__, None)
            result += rewrite(node) if rewrite else [self.at(node), node]
        self.suspect.update(self.bound[first_bound:])
        return result

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        self.loops.append((set(), set()))
        yield
        self.loops.pop()

    def stmt_Expr(self, node: ast.Expr) -> list[ast.stmt]:
        return [self.at(node), self.do("evaluate", self.expr(node.value))]

    def stmt_If(self, node: ast.If) -> list[ast.stmt]:
        test = self.temporary()
        result = [self.at(node), self.set(test, self.call("condition", self.expr(node.test)))]
        for method, body in (("enter_then", node.body), ("enter_else", node.orelse)):
            if body:
                result.append(self.node(ast.If, self.call(method, self.name(test)), self.block(body), []))
        return [*result, self.do("leave_if", self.name(test))]

    def stmt_For(self, node: ast.For) -> list[ast.stmt]:
        if node.orelse:
            raise self.refuse(node, "`else` on a loop")
        head, items, item = self.at(node, node.target), self.expr(node.iter), self.temporary()
        if isinstance(node.iter, ast.Call) and isinstance(items, ast.Call):
            items.func = self.call("loop_function", items.func)
        loop = self.call("iterate", items, _names_in(node.target))
        with self.loop():
            body = self.block(node.body, node.target, item)
        return [head, self.node(ast.For, self.name(item, _STORE), loop, body, [])]

    def stmt_While(self, node: ast.While) -> list[ast.stmt]:
        if node.orelse:
            raise self.refuse(node, "`else` on a loop")
        head = self.at(node)
        has_exit = isinstance(node.test, ast.Constant) and any(
            isinstance(part, ast.Break) or getattr(part, "attr", None) == "loop_break" for part in ast.walk(node)
        )
        with self.loop():
            loop = self.call("repeat_while", self.later(node.test), has_exit)
            return [head, self.node(ast.For, self.name(self.temporary(), _STORE), loop, self.block(node.body), [])]

    def stmt_Break(self, node: ast.stmt) -> list[ast.stmt]:
        op = "break_loop" if isinstance(node, ast.Break) else "continue_loop"
        return [self.at(node), self.node(ast.If, self.call("jump", op), [node], [])]

    stmt_Continue = stmt_Break

    def stmt_With(self, node: ast.With) -> list[ast.stmt]:
        first, *rest = node.items
        target = first.optional_vars
        head, entered = self.at(node, *([target] if target else [])), self.temporary()
        item = ast.withitem(self.expr(first.context_expr), self.name(entered, _STORE))
        body = [self.node(ast.With, rest, node.body)] if rest else node.body
        return [head, self.node(ast.With, [item], self.block(body, target, entered))]

    def stmt_Return(self, node: ast.Return) -> list[ast.stmt]:
        return [self.at(node), self.node(ast.Return, self.call("result", self.expr(node.value)))]

    def stmt_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        return [self.at(node), self.do("check", self.expr(node.test), node.msg and self.later(node.msg))]

    def function(self, node: ast.FunctionDef) -> ast.FunctionDef:
        old = node.args
        body = [self.at(node)]
        for arg in (*old.posonlyargs, *old.args, *old.kwonlyargs, *([old.vararg] if old.vararg else [])):
            body.append(self.set(arg.arg, self.call("argument", arg.arg, self.name(arg.arg))))

        def bare(arg: ast.arg | None) -> Any:
            return arg and self.node(ast.arg, arg.arg)

        arguments = ast.arguments(
            posonlyargs=list(map(bare, old.posonlyargs)),
            args=list(map(bare, old.args)),
            vararg=bare(old.vararg),
            kwonlyargs=[*map(bare, old.kwonlyargs), self.node(ast.arg, NAMESPACE)],
            kw_defaults=[None] * (len(old.kwonlyargs) + 1),
            kwarg=bare(old.kwarg),
            defaults=[],
        )
        return self.node(ast.FunctionDef, node.name, arguments, body + self.block(node.body), [])


_rewritten: weakref.WeakKeyDictionary[CodeType, dict[Any, CodeType]] = weakref.WeakKeyDictionary()


def rewritten_code(function: FunctionType, free_names: frozenset[str]) -> CodeType:
    """The code that traces `function`. It takes a namespace as a keyword, and `free_names` from its closure."""
    code = function.__code__
    # Code objects compare equal across files, and without their annotations.
    definition, lines = find_definition(function)
    variants = _rewritten.setdefault(code, {})
    key = (definition, code.co_filename, free_names)
    if key not in variants:
        rewriter = _Rewriter(code, lines)
        inner = rewriter.function(definition)
        inner.name = NAMESPACE + "function"  # a function that calls itself must not find the rewritten one
        cells = [rewriter.set(name, rewriter.node(ast.Constant, None)) for name in free_names]
        outer = rewriter.node(ast.FunctionDef, "outer", _no_arguments(), [*cells, inner], [])
        compiled = compile(ast.Module([outer], []), code.co_filename, "exec", dont_inherit=True)
        for _ in range(2):
            compiled = next(constant for constant in compiled.co_consts if isinstance(constant, CodeType))
        variants[key] = compiled.replace(co_name=code.co_name)
    return variants[key]
