"""Control flow spelled with `with`, which also works in undecorated functions."""

from __future__ import annotations

import sys
from typing import Any

from tilelang.errors import CompileError, UnsupportedError
from tilelang.language.context import current
from tilelang.language.expr import PrimExpr, shared_value, to_ir, typed, wrap
from tilelang.language.loops import Loop
from tilelang.language.plain_frames import PlainBlock

__all__ = ["If", "Then", "Else", "While", "attr", "evaluate", "let", "bind"]


class Branch:
    """Runs its body where `condition` holds."""

    def __init__(self, condition: Any) -> None:
        self.condition = condition

    def __enter__(self) -> None:
        self._block = PlainBlock(sys._getframe(1))
        current().open_if(self.condition)

    def __exit__(self, error_type: Any, *_: Any) -> None:
        if error_type is None:
            self._block.check(current().scopes[-1])
            current().close()


class _Marker:
    """A statement that those in its body can find among the tracer's frames."""

    def __enter__(self) -> None:
        current().frames.append(self)

    def __exit__(self, error_type: Any, *_: Any) -> None:
        current().frames.pop()


class If(_Marker, Branch):
    """`with T.If(condition):` holds a `with T.Then():`, and perhaps a `with T.Else():`."""

    def __enter__(self) -> None:
        _Marker.__enter__(self)
        Branch.__enter__(self)

    def __exit__(self, error_type: Any, *_: Any) -> None:
        _Marker.__exit__(self, error_type)
        Branch.__exit__(self, error_type)


class Then(_Marker):
    """What runs where the condition of the enclosing `T.If` holds."""

    def __enter__(self) -> None:
        frames = current().frames
        if not frames or not isinstance(frames[-1], If):
            raise CompileError(f"T.{type(self).__name__} must stand directly under T.If")
        super().__enter__()
        self._block = PlainBlock(sys._getframe(1))

    def __exit__(self, error_type: Any, *_: Any) -> None:
        super().__exit__(error_type)
        if error_type is None:
            self._block.check(current().scopes[-1])


class Else(Then):
    """What runs where the condition of the enclosing `T.If` does not hold."""

    def __enter__(self) -> None:
        super().__enter__()
        self._block = PlainBlock(sys._getframe(1))
        current().open_else()


def While(condition: Any) -> Loop:
    """`with T.While(condition):` repeats its body."""

    def open_loop(tracer: Any, _names: Any) -> None:
        tracer.builder.open_while()
        tracer.enter("loop")
        tracer.builder.test_while(condition.written if isinstance(condition, PrimExpr) else to_ir(condition))

    return Loop(open_loop)


class attr(_Marker):
    """`with T.attr(node, attr_key, value):` is its body.

    The key "reduce_scope" puts the `T.comm_reducer` given as `node` in force, and "pragma_import_c" imports the C++
    given as `value`. Other pragmas and "async_scope" have no effect: the compiler chooses which copies are
    asynchronous, and awaits those itself.
    """

    def __init__(self, node: Any, attr_key: str, value: Any) -> None:
        if attr_key not in ("reduce_scope", "async_scope") and not attr_key.startswith("pragma_"):
            raise UnsupportedError(f"T.attr with the key {attr_key!r} is unsupported")
        if attr_key == "pragma_import_c":
            current().import_source(value)
        self.node = node


def evaluate(value: Any) -> None:
    """Runs `value` for its effect."""
    if isinstance(value, PrimExpr):
        current().builder.evaluate(value.written)


def let(v: Any, value: Any, body: Any = None) -> Any:
    """Gives `value` to the symbol `v`, made by `T.int32()` or the like, and returns `body`, which may use it."""
    current().builder.define(to_ir(v), to_ir(value))
    return wrap(body.written) if isinstance(body, PrimExpr) else body


def bind(value: Any, type_annotation: Any = None, *, var: Any = None) -> PrimExpr:
    """`value`, evaluated here, once, as the dtype `type_annotation` and in the symbol `var`, if they are given."""
    if type_annotation is not None:
        value = wrap(typed(value, getattr(type_annotation, "dtype", type_annotation)))
    return shared_value(value, always=True) if var is None else let(var, value, var)
