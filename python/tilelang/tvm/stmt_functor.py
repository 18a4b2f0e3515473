"""TVM's walks over the statements and expressions of `func.body`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilelang.language.expr import PrimExpr, irs, to_ir
from tilelang.language.statements import Stmt, expression

Change = Callable[[Any], Any]


def _map_children(node: Any, change: Change) -> Any:
    """`node` with each child changed; `node` itself if `change` gives every child back."""

    def changed(child: Any) -> Any:
        if not isinstance(child, (list, tuple)):
            return change(child) if isinstance(child, (Stmt, PrimExpr)) else child
        items = [changed(item) for item in child]
        return child if all(new is old for new, old in zip(items, child, strict=True)) else items

    if isinstance(node, Stmt):
        fields = {name: changed(getattr(node, name)) for name in node.children}
        is_same = all(child is getattr(node, name) for name, child in fields.items())
        return node if is_same else dataclasses.replace(node, **fields)
    before = [expression(operand) for operand in to_ir(node).args]
    after = changed(before)
    return node if after is before else expression(to_ir(node).with_args(irs(after)))


def ir_transform(
    stmt: Any, preorder: Change | None, postorder: Change | None, only_enable: Sequence[str] | None = None
) -> Any:
    """Rewrites `stmt`. A callback gives the node that replaces its argument, or None to keep it.

    What `preorder` gives is not looked into. With `only_enable`, as ["tirx.For"], the callbacks see only those classes.
    """
    wanted = {name.rpartition(".")[2] for name in only_enable or ()}

    def visit(node: Any) -> Any:
        if wanted and wanted.isdisjoint(kind.__name__ for kind in type(node).__mro__):
            return _map_children(node, visit)
        if preorder is not None and (early := preorder(node)) is not None:
            return early
        node = _map_children(node, visit)
        late = None if postorder is None else postorder(node)
        return node if late is None else late

    return visit(stmt)


def post_order_visit(stmt: Any, fvisit: Callable[[Any], Any]) -> None:
    """Calls `fvisit` on each statement and expression, children first."""

    def visit(node: Any) -> None:
        fvisit(node)

    ir_transform(stmt, None, visit)


def pre_order_visit(stmt: Any, fvisit: Callable[[Any], Any]) -> None:
    """Calls `fvisit` on each statement and expression, and then on its children if it returns true."""
    ir_transform(stmt, lambda node: None if fvisit(node) else node, None)


def substitute(node: Any, vmap: Mapping[Any, Any]) -> Any:
    """A statement or an expression, with other values for some variables."""

    def value_of(var: Any) -> Any:
        values = (value for key, value in vmap.items() if key.same_as(var))
        return next((expression(to_ir(value)) for value in values), None)

    return ir_transform(node, None, value_of, ["Var"])
