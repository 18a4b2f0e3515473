"""The statements of a traced function as nodes with TVM's names and fields, for programs that rewrite `func.body`.

A node that was read from the IR remembers its origin, so that what TVM's fields cannot say, such as a loop's stages or
a statement's line, survives the way back. A launch shows as six loops with a `thread_binding`, around an `SBlock`.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tilelang import _core
from tilelang.errors import KernelTypeError, UnsupportedError
from tilelang.language.buffer import Buffer, BufferLoad
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import Call, Ir, PrimExpr, irs, is_static, to_ir, wrap

_AXES = [f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "xyz"]
_ORIGIN = "tilewright.origin"  # in a loop's annotations, which programs copy to the loop that replaces it
_SOURCE = "pragma_import_c"


class StringImm(PrimExpr):
    """A string among a call's arguments."""

    __slots__ = ()

    def __init__(self, value: str, span: Any = None) -> None:
        self.ir = _core.make_string(value)

    @property
    def value(self) -> str:
        """The text."""
        return self.ir.text


class CallNode(Call):
    """An operation, with its operands."""

    __slots__ = ()

    @property
    def op(self) -> str:
        """The name of the operation in the IR."""
        return self.ir.op

    @property
    def args(self) -> list[PrimExpr]:
        """The operands. Those of an external call begin with the function's name."""
        name = [StringImm(self.ir.callee)] if self.ir.callee else []
        return [*name, *map(expression, self.ir.args)]


def _buffer(handle: Any) -> Buffer:
    return Buffer(handle, DType(handle.type), {"fragment": "local.fragment"}.get(handle.scope, handle.scope))


def expression(ir: Ir) -> PrimExpr:
    """The node for an expression of the IR."""
    if ir.op == "load":
        return BufferLoad.of(_buffer(ir.buffer), ir)
    if ir.op == "string":
        return StringImm(ir.text)
    if ir.op in ("constant", "var"):
        return wrap(ir)
    node = CallNode.__new__(CallNode)
    node.ir = ir
    return node


@dataclass(eq=False)
class Stmt:
    """A statement. `children` names the fields that hold statements or expressions, alone or in a list."""

    children: ClassVar[tuple[str, ...]] = ()
    origin: Any = field(default=None, kw_only=True, repr=False)
    span: Any = field(default=None, kw_only=True, repr=False)

    def to_block(self) -> list[Any]:
        """The statements of the IR."""
        raise NotImplementedError

    def _placed(self, stmt: Any) -> list[Any]:
        return [stmt.placed_as(self.origin) if self.origin else stmt]


def block_of(node: Stmt | None) -> list[Any]:
    """The statements of the IR for `node`."""
    if node is not None and not isinstance(node, Stmt):
        raise KernelTypeError(f"expected a statement, but got {node!r}")
    return [] if node is None else node.to_block()


@dataclass(eq=False)
class SeqStmt(Stmt):
    """Statements in order."""

    children = ("seq",)
    seq: Sequence[Stmt]

    def __getitem__(self, index: int) -> Stmt:
        return self.seq[index]

    def __len__(self) -> int:
        return len(self.seq)

    def to_block(self) -> list[Any]:
        return [stmt for node in self.seq for stmt in block_of(node)]


@dataclass(eq=False)
class Evaluate(Stmt):
    """Runs `value` for its effects."""

    children = ("value",)
    value: Any

    def to_block(self) -> list[Any]:
        return [placed for stmt in _core.make_eval(to_ir(self.value)) for placed in self._placed(stmt)]


@dataclass(eq=False)
class Bind(Stmt):
    """Gives `var` its value, until the end of the enclosing block."""

    children = ("value",)
    var: Any
    value: Any

    def to_block(self) -> list[Any]:
        return self._placed(_core.make_let(to_ir(self.var), to_ir(self.value)))


@dataclass(eq=False)
class AllocBuffer(Stmt):
    """Declares `buffer`, until the end of the enclosing block."""

    children = ("operands",)
    buffer: Buffer
    operands: Sequence[Any] = ()  # the address, if it lies over a pointer

    def to_block(self) -> list[Any]:
        if self.origin is None:
            raise UnsupportedError("a new AllocBuffer is unsupported", hint="allocate the buffer in the kernel")
        return [self.origin.rebuilt(irs(list(self.operands)), [])]


@dataclass(eq=False)
class BufferStore(Stmt):
    """`buffer[indices] = value`."""

    children = ("value", "indices")
    buffer: Buffer
    value: Any
    indices: Sequence[Any]

    def to_block(self) -> list[Any]:
        element = _core.make_load(self.buffer.handle, irs(list(self.indices)))
        return self._placed(_core.make_store(element, to_ir(self.value)))


@dataclass(eq=False)
class IfThenElse(Stmt):
    """A branch."""

    children = ("condition", "then_case", "else_case")
    condition: Any
    then_case: Stmt
    else_case: Stmt | None

    def to_block(self) -> list[Any]:
        return self._placed(_core.make_if(to_ir(self.condition), block_of(self.then_case), block_of(self.else_case)))


@dataclass(eq=False)
class While(Stmt):
    """A loop that runs while `condition` holds."""

    children = ("condition", "body")
    condition: Any
    body: Stmt

    def to_block(self) -> list[Any]:
        return self._placed(_core.make_while(to_ir(self.condition), block_of(self.body)))


@dataclass(eq=False)
class SBlock(Stmt):
    """The body of a launch. C++ under "pragma_import_c" in its annotations is added to what the kernel imports."""

    children = ("body",)
    iter_vars: Sequence[Any]
    reads: Sequence[Any]
    writes: Sequence[Any]
    name_hint: str
    body: Stmt
    init: None = None
    alloc_buffers: Sequence[Any] = ()
    match_buffers: Sequence[Any] = ()
    annotations: dict[str, Any] | None = None

    def kernel_body(self) -> list[Any]:
        """The statements of the IR, for the launch around this block."""
        others = set(self.annotations or ()) - {_SOURCE}
        if others or self.iter_vars or self.init is not None or self.alloc_buffers or self.match_buffers:
            raise UnsupportedError(f"an SBlock can have a body and the annotation {_SOURCE}, and nothing else")
        return block_of(self.body)

    def to_block(self) -> list[Any]:
        raise UnsupportedError("an SBlock can only stand directly inside the loops of its launch")


class ForKind(enum.IntEnum):
    """How a loop runs. A pipelined loop is serial."""

    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4


_LOOP_KINDS = [ForKind.SERIAL, ForKind.UNROLLED, ForKind.SERIAL, ForKind.VECTORIZED]  # in the order of the IR's


@dataclass(frozen=True)
class ThreadBinding:
    """The axis of the launch that a loop stands for, such as "blockIdx.x"."""

    thread_tag: str


@dataclass(eq=False)
class For(Stmt):
    """A loop of `extent` iterations from `min`."""

    children = ("extent", "body")
    loop_var: Any
    min: Any
    extent: Any
    kind: int
    body: Stmt
    thread_binding: ThreadBinding | None = None
    annotations: dict[str, Any] | None = None

    def to_block(self) -> list[Any]:
        annotations = dict(self.annotations or {})
        origin = annotations.pop(_ORIGIN, None)
        if annotations:
            raise UnsupportedError(f"a For cannot take the annotations {', '.join(annotations)}")
        nest = self._unchanged_nest(origin) if origin else None
        if nest is None:
            return [self._new_loop()]
        extents, inside = irs([loop.extent for loop in nest]), nest[-1].body
        if origin.kind != "kernel":
            return [origin.rebuilt(extents, [block_of(inside)])]
        if not isinstance(inside, SBlock) or [extent.value for extent in extents[3:]] != origin.threads:
            raise UnsupportedError("a rewrite must keep a launch's threads, and the SBlock directly inside them")
        kernel = origin.rebuilt(extents[:3], [inside.kernel_body()])
        source = (inside.annotations or {}).get(_SOURCE)
        return [kernel.with_source(str(source)) if source else kernel]

    def _unchanged_nest(self, origin: Any) -> list[For] | None:
        """The loops that make up `origin`, if they still have its variables and its kind."""
        nest: list[For] = []
        loop: Any = self
        for var in origin.vars:
            if not isinstance(loop, For) or loop.kind != _kind_of(origin) or not loop._counts(var):
                return None
            nest.append(loop)
            loop = loop.body
        return nest

    def _counts(self, var: Ir) -> bool:
        return to_ir(self.loop_var).same(var) and is_static(self.min) and bool(self.min == 0)

    def _new_loop(self) -> Any:
        kind, counter, body = ForKind(self.kind), to_ir(self.loop_var), block_of(self.body)
        if kind == ForKind.THREAD_BINDING:
            raise UnsupportedError("a rewrite must keep all six loops of a launch, in their order")
        if not self._counts(counter):
            counter = _core.make_var(counter.text, counter.type)
            body.insert(0, _core.make_let(to_ir(self.loop_var), to_ir(wrap(counter) + self.min)))
        if kind == ForKind.PARALLEL:
            return _core.make_parallel(counter, to_ir(self.extent), body)
        return _core.make_for(counter, to_ir(self.extent), kind.name.lower(), body)


def _kind_of(loop: Any) -> ForKind:
    if loop.kind == "for":
        return _LOOP_KINDS[loop.loop_kind]
    return ForKind.PARALLEL if loop.kind == "parallel" else ForKind.THREAD_BINDING


def _nest(stmt: Any, extents: list[Any], body: Stmt) -> Stmt:
    is_launch = stmt.kind == "kernel"
    if is_launch:
        extents, body = extents + [wrap(n) for n in irs(stmt.threads)], SBlock([], [], [], "tilelang_root", body)
    for axis, var in reversed(list(enumerate(stmt.vars))):
        binding, marks = ThreadBinding(_AXES[axis]) if is_launch else None, {} if axis else {_ORIGIN: stmt}
        body = For(wrap(var), wrap(to_ir(0)), extents[axis], _kind_of(stmt), body, binding, marks)
    return body


def _statement(stmt: Any) -> Stmt:
    operands, blocks = [expression(ir) for ir in stmt.operands], stmt.blocks
    match stmt.kind:
        case "let":
            return Bind(wrap(stmt.vars[0]), operands[0], origin=stmt)
        case "alloc":
            return AllocBuffer(_buffer(stmt.buffer), operands, origin=stmt)
        case "store":
            return BufferStore(_buffer(stmt.buffer), operands[0], operands[1:], origin=stmt)
        case "eval":
            return Evaluate(operands[0], origin=stmt)
        case "if":
            return IfThenElse(operands[0], node_of(blocks[0]), node_of(blocks[1]) if blocks[1] else None, origin=stmt)
        case "while":
            return While(operands[0], node_of(blocks[0]), origin=stmt)
    return _nest(stmt, operands, node_of(blocks[0]))


def node_of(block: list[Any]) -> Stmt:
    """The node for statements of the IR."""
    return _statement(block[0]) if len(block) == 1 else SeqStmt([_statement(stmt) for stmt in block])
