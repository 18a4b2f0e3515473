"""Rewrites a kernel's syntax tree so that running it builds the IR.

Python cannot overload `=`, `if`, `for` or `and`, so each becomes calls on a `Namespace`, here written `_`:

    if x > 0:              c = _.condition(_.use("x", x) > 0)
        y = A[x]           if _.enter_then(c):
                               y = _.bind("y", _.path("A", A, "[", _.use("x", x)))
                           _.leave_if(c)

The namespace decides from the values whether a statement is ordinary Python or part of the kernel.
"""

from __future__ import annotations

import ast
import weakref
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tilelang.errors import CompileError
from tilelang.language.context import NAMESPACE, is_library
from tilelang.language.patterns import alternatives, captured_names
from tilelang.language.source import find_definition, last_name, own_statements

_OPERATORS = {
    ast.Add: "iadd", ast.Sub: "isub", ast.Mult: "imul", ast.Div: "itruediv", ast.FloorDiv: "ifloordiv",
    ast.Mod: "imod", ast.Pow: "ipow", ast.LShift: "ilshift", ast.RShift: "irshift", ast.BitAnd: "iand",
    ast.BitOr: "ior", ast.BitXor: "ixor", ast.MatMult: "imatmul", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt",
    ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Is: "is_", ast.IsNot: "is_not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
_LOAD, _STORE = ast.Load(), ast.Store()


def _names_in(target: Any) -> tuple[str, ...]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(name for item in target.elts for name in _names_in(item))
    return (target.id if isinstance(target, ast.Name) else "value",)


def _pattern(target: Any) -> Any:
    """The shape of an assignment's target: a name, "" for a subscript, or a tuple of patterns."""
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(map(_pattern, target.elts))
    return "*" if isinstance(target, ast.Starred) else target.id if isinstance(target, ast.Name) else ""


def _no_arguments() -> ast.arguments:
    return ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])


def _is_at_most_zero(node: Any) -> bool:
    """Whether `node` is a literal such as `0` or `-2`."""
    is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    literal = node.operand if is_negated else node
    return isinstance(literal, ast.Constant) and (is_negated or literal.value == 0)


def _inner_functions(code: CodeType) -> list[CodeType]:
    """Those of the `def` and `class` statements, which are not rewritten."""
    return [each for each in code.co_consts if isinstance(each, CodeType) and not each.co_name.startswith("<")]


class _Rewriter:
    """Builds a new tree, and leaves the one it reads unchanged."""

    def __init__(self, code: CodeType, lines: list[str], libraries: frozenset[str]) -> None:
        self.file, self.lines = code.co_filename, lines
        self.code, self.libraries = code, libraries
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

    def name(self, name: str, context: Any = _LOAD) -> ast.Name:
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
            self.methods[method] = self.node(ast.Attribute, self.name(NAMESPACE), method, _LOAD)
        nodes = [arg if isinstance(arg, ast.expr) else self.constant(arg) for arg in args]
        return ast.Call(self.methods[method], nodes, [], **self.place)

    def do(self, method: str, *args: Any) -> ast.stmt:
        return self.node(ast.Expr, self.call(method, *args))

    def set(self, name: str, value: ast.expr) -> ast.stmt:
        return self.node(ast.Assign, [self.name(name, _STORE)], value)

    def later(self, node: ast.expr, rewrite: Any = None) -> ast.Lambda:
        outer, self.is_late = self.is_late, True
        body = (rewrite or self.expr)(node)
        self.is_late = outer
        return self.node(ast.Lambda, _no_arguments(), body)

    def temporary(self) -> str:
        self.temporaries += 1
        return f"{NAMESPACE}{self.temporaries}"

    def at(self, node: Any, *targets: Any) -> ast.stmt:
        """Tells the namespace the place of a statement, and the names that await what it makes."""
        self.place = {"lineno": node.lineno, "col_offset": node.col_offset}
        self.place.update(end_lineno=node.end_lineno, end_col_offset=node.end_col_offset)
        self.methods = {}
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
            return self.node(ast.Subscript, self.name(NAMESPACE), self.expr(node), _LOAD)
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
        callee = self.call("function", self.expr(function)) if isinstance(function, ast.Name) else self.expr(function)
        keeps = isinstance(function, ast.Attribute) and function.attr in ("append", "insert", "extend")
        args = [self.kept(arg) if keeps else self.expr(arg) for arg in node.args]
        early = [at for at, arg in enumerate(node.args) if self.may_change(arg, node.args[at + 1 :])]
        if early:
            values = (self.call("early", arg) if at in early else arg for at, arg in enumerate(args))
            args = [self.node(ast.Starred, self.call("arguments", *values), _LOAD)]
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
            return self.node(type(node), [self.kept(item) for item in node.elts], _LOAD)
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
        operators = tuple(_OPERATORS[type(op)] for op in node.ops)
        left = self.expr(node.left) if operators[0].startswith("is") else self.before(node.left, *node.comparators)
        if len(operators) == 1:
            return self.call("relate", operators[0], left, self.expr(node.comparators[0]))
        return self.call("compare", operators, left, *map(self.later, node.comparators))

    def expr_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        value = self.call("bind", node.target.id, self.expr(node.value))
        if self.is_late:
            self.late_names.add(node.target.id)
        return value if self.is_late else self.node(ast.NamedExpr, node.target, value)

    # ---- Assignments ----

    def assign(self, target: Any, value: ast.expr, method: str = "bind") -> list[ast.stmt]:
        if isinstance(target, ast.Name):
            return [self.set(target.id, self.call(method, target.id, value))]
        if isinstance(target, (ast.Subscript, ast.Attribute)):
            return [self.do("store", value, *self.path(target))]
        parts, rest = [], []
        for item in target.elts:
            part = self.temporary()
            is_starred = isinstance(item, ast.Starred)
            parts.append(
                self.node(ast.Starred, self.name(part, _STORE), _STORE) if is_starred else self.name(part, _STORE)
            )
            rest += self.assign(item.value if is_starred else item, self.name(part), method)
        values = self.call("snapshot", _pattern(target), value)
        return [self.node(ast.Assign, [self.node(ast.Tuple, parts, _STORE)], values), *rest]

    def assigned(self, target: Any, node: Any) -> ast.expr:
        """The right side of an assignment to `target`."""
        if not isinstance(target, (ast.Tuple, ast.List)):
            return self.kept(node, is_held=False)
        if not isinstance(node, ast.Tuple):
            return self.expr(node)
        return self.node(
            ast.Tuple, [self.before(item, *node.elts[at + 1 :]) for at, item in enumerate(node.elts)], _LOAD
        )

    def adopt(self, names: list[str]) -> list[ast.stmt]:
        """Tells the namespace of names that Python itself has just assigned."""
        return [stmt for name in names for stmt in self.assign(self.name(name), self.name(name), "bind_index")]

    def stmt_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        head, value = self.at(node, node.targets[0]), self.assigned(node.targets[0], node.value)
        if len(node.targets) == 1:
            return [head, *self.assign(node.targets[0], value)]
        shared = self.temporary()
        patterns = [_pattern(target) for target in node.targets]
        result = [head, self.set(shared, self.call("snapshot", "" if "" in patterns else patterns[0], value))]
        return result + [stmt for target in node.targets for stmt in self.assign(target, self.name(shared))]

    def stmt_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        head = self.at(node, node.target)
        if node.value is not None:
            return [head, *self.assign(node.target, self.assigned(node.target, node.value))]
        if not isinstance(node.target, ast.Name):
            return [head]
        name, declare = node.target.id, self.call("annotate", node.target.id, self.expr(node.annotation))
        return [head, self.node(ast.If, self.call("is_parameter", name), [self.set(name, declare)], [])]

    def stmt_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        head, target, op = self.at(node), node.target, _OPERATORS[type(node.op)]
        if isinstance(target, ast.Name):
            old = self.call("operand", target.id, self.load(target))
            return [
                head,
                self.set(target.id, self.call("augment", target.id, op, old, self.assigned(target, node.value))),
            ]
        return [head, self.do("augment_part", self.call("part", *self.path(target)), op, self.expr(node.value))]

    # ---- Other statements ----

    def block(self, nodes: list[ast.stmt], target: Any = None, index: str = "") -> list[ast.stmt]:
        """The body of a statement, which first assigns the temporary `index` to `target`, if it has one."""
        result = self.assign(target, self.name(index), "bind_index") if target else []
        for node in nodes:
            if isinstance(node, (ast.AsyncFor, ast.AsyncWith)):
                raise self.refuse(node, "`async`")
            rewrite = getattr(self, "stmt_" + type(node).__name__, None)
            result += rewrite(node) if rewrite else [self.at(node), self.copy(node)]
        return result

    def stmt_Expr(self, node: ast.Expr) -> list[ast.stmt]:
        return [self.at(node), self.do("evaluate", self.call("progress"), self.expr(node.value))]

    def branch(self, condition: ast.expr, then: list[ast.stmt], otherwise: list[ast.stmt]) -> list[ast.stmt]:
        test = self.temporary()
        result = [self.set(test, self.call("condition", condition))]
        for method, body in (("enter_then", then), ("enter_else", otherwise)):
            if body:
                result.append(self.node(ast.If, self.call(method, self.name(test)), body, []))
        return [*result, self.do("leave_if", self.name(test))]

    def stmt_If(self, node: ast.If) -> list[ast.stmt]:
        head, test = self.at(node), self.test(node.test)
        return [head, *self.branch(test, self.block(node.body), self.block(node.orelse))]

    def stmt_Match(self, node: ast.Match) -> list[ast.stmt]:
        head, subject = self.at(node), self.temporary()
        first = self.set(subject, self.call("snapshot", "", self.expr(node.subject)))
        cases = [(*each, case) for case in node.cases for each in alternatives(case.pattern, self.temporary)]
        return [head, first, *self.cases(subject, cases)]

    def cases(self, subject: str, cases: list[Any]) -> list[ast.stmt]:
        """A chain of branches. Python matches the structure of each pattern, and the namespace compares its values."""
        if not cases:
            return []
        (pattern, leaves, case), matched = cases[0], self.temporary()
        head = [self.at(case.pattern), self.set(matched, self.node(ast.Constant, False))]
        names = [name for name in captured_names(pattern) if not name.startswith(NAMESPACE)]
        found = [self.set(matched, self.node(ast.Constant, True)), *self.adopt(names)]
        head.append(self.node(ast.Match, self.name(subject), [ast.match_case(pattern, None, found)]))
        test: ast.expr = self.name(matched)
        for name, options in leaves:
            values = [self.expr(each.value) for each in options if isinstance(each, ast.MatchValue)]
            singletons = tuple(each.value for each in options if isinstance(each, ast.MatchSingleton))
            holds = self.call("matches", self.name(name), singletons, *values)
            test = self.call("logical", True, test, self.node(ast.Lambda, _no_arguments(), holds))
        if case.guard:
            test = self.call("logical", True, test, self.later(case.guard, self.test))
        return [*head, *self.branch(test, self.block(case.body), self.cases(subject, cases[1:]))]

    def loop(self, node: Any, iterations: ast.expr, target: Any = None) -> list[ast.stmt]:
        """`iterations` is a call that still lacks its last argument: whether the loop has an `else`."""
        assert isinstance(iterations, ast.Call)
        iterations.args.append(self.node(ast.Constant, bool(node.orelse)))
        item, place = self.temporary(), self.place
        body = self.block(node.body, target, item)
        otherwise = self.branch(self.call("completed"), self.block(node.orelse), []) if node.orelse else []
        self.place = place
        return [self.node(ast.For, self.name(item, _STORE), iterations, body, otherwise)]

    def stmt_For(self, node: ast.For) -> list[ast.stmt]:
        head, items, is_negative = self.at(node, node.target), self.expr(node.iter), False
        if isinstance(node.iter, ast.Call) and isinstance(items, ast.Call):
            items.func = self.call("loop_function", items.func)
            is_negative = len(node.iter.args) == 2 and _is_at_most_zero(node.iter.args[1])
            is_negative = is_negative and last_name(node.iter) in ("range", "serial", "Serial", "unroll", "Unroll")
            is_negative = is_negative and not any(keyword.arg == "step" for keyword in node.iter.keywords)
        return [head, *self.loop(node, self.call("iterate", items, _names_in(node.target), is_negative), node.target)]

    def stmt_While(self, node: ast.While) -> list[ast.stmt]:
        head = self.at(node)
        has_exit = isinstance(node.test, ast.Constant) and any(
            isinstance(part, ast.Break) or getattr(part, "attr", None) == "loop_break" for part in ast.walk(node)
        )
        return [head, *self.loop(node, self.call("repeat_while", self.later(node.test, self.test), has_exit))]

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
        depth = self.temporary()
        statement = self.node(ast.With, [item], self.block(body, target, entered))
        return [head, self.set(depth, self.call("depth")), statement, self.do("check_depth", self.name(depth))]

    def stmt_Try(self, node: Any) -> list[ast.stmt]:
        head, depth = self.at(node), self.temporary()
        start, body, handlers = self.set(depth, self.call("depth")), self.block(node.body), []
        for handler in node.handlers:
            first = [self.do("caught", self.name(depth)), *self.adopt([handler.name] if handler.name else [])]
            handlers.append(self.node(ast.ExceptHandler, handler.type, handler.name, first + self.block(handler.body)))
        if handlers:
            body = [self.node(type(node), body, handlers, self.block(node.orelse), [])]
        if node.finalbody:
            first = [self.do("enter_finally", self.name(depth))]
            body = [self.node(ast.Try, body, [], [], first + self.block(node.finalbody))]
        return [head, start, *body]

    stmt_TryStar = stmt_Try

    def stmt_FunctionDef(self, node: Any) -> list[ast.stmt]:
        """Its body stays ordinary Python. If it is a macro, its decorator reads the names that it captures."""
        first_line = min(each.lineno for each in (node, *node.decorator_list))
        inner = (code for code in _inner_functions(self.code) if code.co_firstlineno == first_line)
        captured = tuple(name for code in inner for name in code.co_freevars) if node.decorator_list else ()
        return [self.at(node), self.do("capture", captured), node, *self.adopt([node.name])]

    stmt_ClassDef = stmt_AsyncFunctionDef = stmt_FunctionDef

    def stmt_Import(self, node: Any) -> list[ast.stmt]:
        return [self.at(node), node, *self.adopt([each.asname or each.name.partition(".")[0] for each in node.names])]

    stmt_ImportFrom = stmt_Import

    def stmt_Global(self, _node: ast.stmt) -> list[ast.stmt]:
        return [self.node(ast.Pass)]  # `function` puts it first

    stmt_Nonlocal = stmt_Global

    def stmt_Return(self, node: ast.Return) -> list[ast.stmt]:
        return [self.at(node), self.node(ast.Return, self.call("result", self.expr(node.value)))]

    def stmt_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        return [self.at(node), self.do("check", self.test(node.test), node.msg and self.later(node.msg))]

    def declarations(self, node: ast.FunctionDef) -> list[ast.stmt]:
        """Tells the namespace which names other functions share."""
        statements = [each for each in own_statements(node.body) if isinstance(each, (ast.Global, ast.Nonlocal))]
        shared = {name for each in statements if isinstance(each, ast.Nonlocal) for name in each.names}
        shared |= {name for code in _inner_functions(self.code) for name in code.co_freevars} & set(
            self.code.co_cellvars
        )
        cells = self.node(ast.Tuple, [self.name(name) for name in sorted(shared)], _LOAD)
        own = (*self.code.co_varnames, *self.code.co_cellvars)
        return [
            *statements,
            self.do("start", self.node(ast.Lambda, _no_arguments(), cells), own, self.code.co_freevars),
        ]

    def function(self, node: ast.FunctionDef) -> ast.FunctionDef:
        old = node.args
        body = [self.at(node), *self.declarations(node)]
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
    named = ((name, function.__globals__.get(name)) for name in code.co_names)
    own = {*code.co_varnames, *code.co_cellvars, *free_names}
    libraries = (
        frozenset(name for name, value in named if isinstance(value, ModuleType) and is_library(value.__name__)) - own
    )
    key = (definition, code.co_filename, free_names, libraries)
    if key not in variants:
        rewriter = _Rewriter(code, lines, libraries)
        inner = rewriter.function(definition)
        inner.name = NAMESPACE + "function"  # a function that calls itself must not find the rewritten one
        cells = [rewriter.set(name, rewriter.node(ast.Constant, None)) for name in free_names]
        outer = rewriter.node(ast.FunctionDef, "outer", _no_arguments(), [*cells, inner], [])
        compiled = compile(ast.Module([outer], []), code.co_filename, "exec", dont_inherit=True)
        for _ in range(2):
            compiled = next(constant for constant in compiled.co_consts if isinstance(constant, CodeType))
        variants[key] = compiled.replace(co_name=code.co_name)
    return variants[key]
