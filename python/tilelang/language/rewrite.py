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

from tilelang.language.context import NAMESPACE, is_library
from tilelang.language.patterns import alternatives, captured_names
from tilelang.language.rewrite_expressions import LOAD, OPERATORS, STORE, ExpressionRewriter, names_in, no_arguments
from tilelang.language.source import find_definition, last_name, own_statements


def _pattern(target: Any) -> Any:
    """The shape of an assignment's target: a name, "" for a subscript, or a tuple of patterns."""
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(map(_pattern, target.elts))
    return "*" if isinstance(target, ast.Starred) else target.id if isinstance(target, ast.Name) else ""


def _is_at_most_zero(node: Any) -> bool:
    """Whether `node` is a literal such as `0` or `-2`."""
    is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    literal = node.operand if is_negated else node
    return isinstance(literal, ast.Constant) and (is_negated or literal.value == 0)


def _inner_functions(code: CodeType) -> list[CodeType]:
    """Those of the `def` and `class` statements, which are not rewritten."""
    return [each for each in code.co_consts if isinstance(each, CodeType) and not each.co_name.startswith("<")]


def _is_stateless_module(value: Any) -> bool:
    """Whether `value` is a module, such as `T`, whose functions change nothing that a kernel reads."""
    name = value.__name__ if isinstance(value, ModuleType) else None
    return name is not None and is_library(name) and not name.endswith("random") and name != "torch"


class _Rewriter(ExpressionRewriter):
    """Rewrites statements too."""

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
                self.node(ast.Starred, self.name(part, STORE), STORE) if is_starred else self.name(part, STORE)
            )
            rest += self.assign(item.value if is_starred else item, self.name(part), method)
        values = self.call("snapshot", _pattern(target), value)
        return [self.node(ast.Assign, [self.node(ast.Tuple, parts, STORE)], values), *rest]

    def assigned(self, target: Any, node: Any) -> ast.expr:
        """The right side of an assignment to `target`."""
        if not isinstance(target, (ast.Tuple, ast.List)):
            return self.kept(node, is_held=False)
        if not isinstance(node, ast.Tuple):
            return self.expr(node)
        return self.node(
            ast.Tuple, [self.before(item, *node.elts[at + 1 :]) for at, item in enumerate(node.elts)], LOAD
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
        head, target, op = self.at(node), node.target, OPERATORS[type(node.op)]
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
            test = self.call("logical", True, test, self.node(ast.Lambda, no_arguments(), holds))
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
        return [self.node(ast.For, self.name(item, STORE), iterations, body, otherwise)]

    def stmt_For(self, node: ast.For) -> list[ast.stmt]:
        head, items, is_negative = self.at(node, node.target), self.expr(node.iter), False
        if isinstance(node.iter, ast.Call) and isinstance(items, ast.Call):
            items.func = self.call("loop_function", items.func)
            is_negative = len(node.iter.args) == 2 and _is_at_most_zero(node.iter.args[1])
            is_negative = is_negative and last_name(node.iter) in ("range", "serial", "Serial", "unroll", "Unroll")
            is_negative = is_negative and not any(keyword.arg == "step" for keyword in node.iter.keywords)
        return [head, *self.loop(node, self.call("iterate", items, names_in(node.target), is_negative), node.target)]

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
        item = ast.withitem(self.expr(first.context_expr), self.name(entered, STORE))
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
        cells = self.node(ast.Tuple, [self.name(name) for name in sorted(shared)], LOAD)
        own = (*self.code.co_varnames, *self.code.co_cellvars)
        return [
            *statements,
            self.do("start", self.node(ast.Lambda, no_arguments(), cells), own, self.code.co_freevars),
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
    libraries = frozenset(name for name, value in named if _is_stateless_module(value)) - own
    key = (definition, code.co_filename, free_names, libraries)
    if key not in variants:
        rewriter = _Rewriter(code, lines, libraries)
        inner = rewriter.function(definition)
        inner.name = NAMESPACE + "function"  # a function that calls itself must not find the rewritten one
        cells = [rewriter.set(name, rewriter.node(ast.Constant, None)) for name in free_names]
        outer = rewriter.node(ast.FunctionDef, "outer", no_arguments(), [*cells, inner], [])
        compiled = compile(ast.Module([outer], []), code.co_filename, "exec", dont_inherit=True)
        for _ in range(2):
            compiled = next(constant for constant in compiled.co_consts if isinstance(constant, CodeType))
        variants[key] = compiled.replace(co_name=code.co_name)
    return variants[key]
