"""The part of `rewrite` that makes nodes and rewrites expressions."""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any

from tilelang.errors import CompileError
from tilelang.language.context import NAMESPACE

OPERATORS = {
    ast.Add: "iadd", ast.Sub: "isub", ast.Mult: "imul", ast.Div: "itruediv", ast.FloorDiv: "ifloordiv",
    ast.Mod: "imod", ast.Pow: "ipow", ast.LShift: "ilshift", ast.RShift: "irshift", ast.BitAnd: "iand",
    ast.BitOr: "ior", ast.BitXor: "ixor", ast.MatMult: "imatmul", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt",
    ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Is: "is_", ast.IsNot: "is_not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
LOAD, STORE = ast.Load(), ast.Store()


def names_in(target: Any) -> tuple[str, ...]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(name for item in target.elts for name in names_in(item))
    return (target.id if isinstance(target, ast.Name) else "value",)


def no_arguments() -> ast.arguments:
    return ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])


class ExpressionRewriter:
    """Builds a new tree, and leaves the one it reads unchanged."""

    def __init__(self, code: CodeType, lines: list[str], libraries: frozenset[str]) -> None:
        self.file, self.lines = code.co_filename, lines
        self.code = code
        self.libraries = libraries  # the globals that are modules such as `T`, whose attributes need no tracking
        self.hidden: set[str] = set()  # the variables of the open lambdas and comprehensions
        self.late_names: set[str] = set()  # those that `:=` assigns in a lambda of ours, so Python does not have them
        self.is_late = False
        self.temporaries = 0
        self.strings: dict[str, ast.expr] = {}
        self.methods: dict[str, ast.expr] = {}  # of the namespace, at the place of the statement
        self.place: dict[str, int] = {}

    # ---- Making nodes, at the place of the statement ----

    def node(self, kind: type, *args: Any, **fields: Any) -> Any:
        return kind(*args, **fields, **self.place)

    def name(self, name: str, context: Any = LOAD) -> ast.Name:
        return self.node(ast.Name, name, context)

    def constant(self, value: Any) -> ast.expr:
        """Equal strings share a node: there are many, and their places do not matter."""
        if type(value) is not str:
            return self.node(ast.Constant, value)
        if value not in self.strings:
            self.strings[value] = self.node(ast.Constant, value)
        return self.strings[value]

    def call(self, method: str, *args: Any) -> ast.Call:
        if method not in self.methods:
            self.methods[method] = self.node(ast.Attribute, self.name(NAMESPACE), method, LOAD)
        nodes = [arg if isinstance(arg, ast.expr) else self.constant(arg) for arg in args]
        return ast.Call(self.methods[method], nodes, [], **self.place)

    def do(self, method: str, *args: Any) -> ast.stmt:
        return self.node(ast.Expr, self.call(method, *args))

    def set(self, name: str, value: ast.expr) -> ast.stmt:
        return self.node(ast.Assign, [self.name(name, STORE)], value)

    def later(self, node: ast.expr, rewrite: Any = None) -> ast.Lambda:
        outer, self.is_late = self.is_late, True
        body = (rewrite or self.expr)(node)
        self.is_late = outer
        return self.node(ast.Lambda, no_arguments(), body)

    def temporary(self) -> str:
        self.temporaries += 1
        return f"{NAMESPACE}{self.temporaries}"

    def at(self, node: Any, *targets: Any) -> ast.stmt:
        """Tells the namespace the place of a statement, and the names that await what it makes."""
        self.place = {"lineno": node.lineno, "col_offset": node.col_offset}
        self.place.update(end_lineno=node.end_lineno, end_col_offset=node.end_col_offset)
        self.methods = {}
        names = tuple(name for target in targets for name in names_in(target))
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

    def is_traced(self, node: Any) -> bool:
        """Whether `node` is a name that the namespace keeps track of."""
        return isinstance(node, ast.Name) and node.id not in self.hidden and not node.id.startswith(NAMESPACE)

    def load(self, node: ast.Name) -> ast.expr:
        return self.call("late", node.id) if node.id in self.late_names else self.name(node.id)

    def expr_Name(self, node: ast.Name) -> ast.expr:
        return (
            self.call("use", node.id, self.load(node))
            if isinstance(node.ctx, ast.Load) and self.is_traced(node)
            else node
        )

    def key(self, node: Any) -> ast.expr:
        """A subscript as a value."""
        parts = node.elts if isinstance(node, ast.Tuple) else [node]
        if any(isinstance(part, ast.Slice) for part in parts):
            return self.node(ast.Subscript, self.name(NAMESPACE), self.expr(node), LOAD)
        return self.expr(node)

    def path(self, node: Any) -> list[Any]:
        """`a.b[c]` as the name a, its value, the kinds of the steps (".["), and their operands."""
        if isinstance(node, (ast.Attribute, ast.Subscript)):
            name, root, kinds, *steps = self.path(node.value)
            is_attribute = isinstance(node, ast.Attribute)
            step = node.attr if isinstance(node, ast.Attribute) else self.key(node.slice)
            return [name, root, kinds + ("." if is_attribute else "["), *steps, step]
        return [node.id, self.load(node), ""] if self.is_traced(node) else ["", self.expr(node), ""]

    def expr_Attribute(self, node: Any) -> ast.expr:
        if self.is_in_library(node):
            return node
        return self.call("path", *self.path(node)) if isinstance(node.ctx, ast.Load) else self.copy(node)

    expr_Subscript = expr_Attribute

    def expr_Call(self, node: ast.Call) -> ast.expr:
        function = node.func
        if isinstance(function, ast.Name) and function.id == "len" and len(node.args) == 1 and not node.keywords:
            if not isinstance(node.args[0], ast.Starred):
                name, root, kinds, *steps = self.path(node.args[0])
                return self.call("path", name, root, kinds + "#", *steps, function)
        owner = getattr(function.value, "id", None) if isinstance(function, ast.Attribute) else None
        may_have_stand_in = isinstance(function, ast.Name) or owner in ("math", "np", "numpy")
        callee = self.call("function", self.expr(function)) if may_have_stand_in else self.expr(function)
        keeps = isinstance(function, ast.Attribute) and function.attr in ("append", "insert", "extend")
        args = [self.kept(arg) if keeps else self.expr(arg) for arg in node.args]
        early = [at for at, arg in enumerate(node.args) if self.may_change(arg, node.args[at + 1 :])]
        if early:
            values = (self.call("early", arg) if at in early else arg for at, arg in enumerate(args))
            args = [self.node(ast.Starred, self.call("arguments", *values), LOAD)]
        return ast.copy_location(ast.Call(callee, args, self.expr(node.keywords)), node)

    def may_change(self, node: Any, later: Any) -> bool:
        """Whether `node` may be a variable that a macro among the `later` operands stores to."""
        calls = (part for each in later for part in ast.walk(each) if isinstance(part, ast.Call))
        return isinstance(node, ast.Name) and not all(self.is_in_library(call.func) for call in calls)

    def is_in_library(self, node: Any) -> bool:
        """Whether `node` is like `T.exp`."""
        return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in self.libraries

    def kept(self, node: Any, is_held: bool = True) -> ast.expr:
        """A value that is assigned, or that an object will hold."""
        if isinstance(node, (ast.List, ast.Tuple)):
            return self.node(type(node), [self.kept(item) for item in node.elts], LOAD)
        if isinstance(node, ast.Dict):
            return self.node(ast.Dict, self.expr(node.keys), [self.kept(item) for item in node.values])
        value = self.expr(node)
        return self.call("hold", value) if is_held and not isinstance(node, (ast.Starred, ast.Constant)) else value

    def with_own_names(self, node: Any) -> ast.expr:
        """A lambda or a comprehension, whose variables hide the kernel's."""
        headers = [node.args] if isinstance(node, ast.Lambda) else [each.target for each in node.generators]
        own = {getattr(part, "arg", None) or getattr(part, "id", None) for h in headers for part in ast.walk(h)}
        outer, self.hidden = self.hidden, self.hidden | {name for name in own if name}
        result = self.copy(node)
        if isinstance(node, ast.ListComp):
            result.elt = self.call("hold", result.elt)
        self.hidden = outer
        if isinstance(node, ast.Lambda):
            result.args = self.expr(node.args)  # the defaults are the kernel's
        return result

    expr_Lambda = expr_ListComp = expr_SetComp = expr_DictComp = expr_GeneratorExp = with_own_names

    def before(self, node: Any, *later: Any) -> ast.expr:
        """An operand. If it is a variable, a macro among the `later` ones must not change its value."""
        value = self.expr(node)
        return self.call("now", value) if self.may_change(node, later) else value

    def expr_BinOp(self, node: ast.BinOp) -> ast.expr:
        return self.node(ast.BinOp, self.before(node.left, node.right), node.op, self.expr(node.right))

    def test(self, node: Any) -> ast.expr:
        """An expression of which only the truth matters."""
        return self.expr_BoolOp(node, is_test=True) if isinstance(node, ast.BoolOp) else self.expr(node)

    def expr_BoolOp(self, node: ast.BoolOp, is_test: bool = False) -> ast.expr:
        rewrite = self.test if is_test else self.expr
        result = rewrite(node.values[0])
        for value in node.values[1:]:
            method = "logical" if is_test else "either"
            result = self.call(method, isinstance(node.op, ast.And), result, self.later(value, rewrite))
        return result

    def expr_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return self.call("negate", self.test(node.operand)) if isinstance(node.op, ast.Not) else self.copy(node)

    def expr_IfExp(self, node: ast.IfExp) -> ast.expr:
        return self.call("choose", self.test(node.test), self.later(node.body), self.later(node.orelse))

    def expr_Compare(self, node: ast.Compare) -> ast.expr:
        operators = tuple(OPERATORS[type(op)] for op in node.ops)
        left = self.expr(node.left) if operators[0].startswith("is") else self.before(node.left, *node.comparators)
        if len(operators) == 1:
            return self.call("relate", operators[0], left, self.expr(node.comparators[0]))
        return self.call("compare", operators, left, *map(self.later, node.comparators))

    def expr_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        value = self.call("bind", node.target.id, self.expr(node.value))
        if self.is_late:
            self.late_names.add(node.target.id)
        return value if self.is_late else self.node(ast.NamedExpr, node.target, value)
