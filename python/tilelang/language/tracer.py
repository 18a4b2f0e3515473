"""The state of one function's trace: its builder, parameters and open blocks."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tilelang import _core
from tilelang.errors import CompileError, KernelTypeError, KernelValueError
from tilelang.forks import forks_held_off
from tilelang.language.buffer import Buffer
from tilelang.language.context import active
from tilelang.language.dtypes import dtype as DType
from tilelang.language.expr import Operators, PrimExpr, Var, irs, is_static, to_ir, typed, wrap
from tilelang.language.flow import Flow, Place, Scope
from tilelang.language.objects import Objects
from tilelang.language.parameters import Tensor, ptr


@dataclass
class Launch:
    """The open `T.Kernel`."""

    blocks: list[PrimExpr]
    grid: list[Any]
    threads: list[PrimExpr]
    thread_extents: list[int]
    cluster: list[int]
    is_implicit: bool = False  # opened by a T.thread_binding loop
    numbered_barriers: Buffer | None = None  # from T.create_list_of_mbarrier


class _Undeclared:
    """Stands for a run-time argument until its annotation is reached."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"the parameter {self._name}, which is not annotated yet"

    def __getattr__(self, attribute: str) -> Any:
        raise AttributeError(f"{self._name}.{attribute} is read before the annotation of {self._name}")

    def __getitem__(self, _key: Any) -> Any:
        raise CompileError(f"{self._name} is used before its annotation")


class Tracer:
    """Collects one function. In the eager style, `constants` gives each `T.const` its value."""

    has_stand_ins = False  # whether symbols stand for what will be Python ints, so that the trace is thrown away

    def __init__(self, place: Place, constants: dict[str, Any] | None = None) -> None:
        self.builder = _core.Builder()
        self.flow = Flow()
        self.scopes, self.objects = self.flow.scopes, Objects(self.flow)
        self.params: dict[str, Buffer | Var] = {}
        self.undeclared: set[str] = set()  # parameters that await an annotation in the body
        self.outputs: list[Buffer] = []
        self.constants = constants
        self.used_constants: set[str] = set()
        self.launch: Launch | None = None
        self.attrs: dict[str, Any] = {}
        self.may_alias: list[Buffer] = []
        self.host_mapped: list[Buffer] = []
        self.pass_configs: dict[str, Any] = {}
        self.compile_flags: list[str] = []
        self.frames: list[Any] = []  # the open T.If and T.attr statements
        self.calls: list[Place] = []  # of the macros that have not returned
        self.move_to(place, ())

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Makes this the current tracer, and places errors at the statement that it has reached."""
        outer, active.tracer = active.tracer, self
        try:
            with forks_held_off:
                yield
        except CompileError as error:
            if error.file is None:
                error.file, error.line, error.column = self.place
            raise
        except RecursionError as error:
            hint = "a macro is traced at each call, so only a Python value can end its recursion"
            # Where the stack ran out is chance. The call that fills it is the cause.
            [(place, _)] = Counter([self.place, *self.calls]).most_common(1)
            raise CompileError("tracing reached Python's recursion limit", *place, hint) from error
        finally:
            active.tracer = outer

    def move_to(self, place: Place, names: tuple[str, ...]) -> None:
        """Starts a statement that assigns to `names`."""
        self.place, self.names = place, names
        self.builder.at(*place)

    def take_name(self, otherwise: str) -> str:
        """The next name that the statement assigns to."""
        name, *rest = self.names or (otherwise,)
        self.names = tuple(rest)
        return name

    def import_source(self, source: str) -> None:
        """Puts C++ before the kernel. TileLang's own headers may be missing, since our prelude has their types."""
        optional = r"#if __has_include(\1)\n\g<0>\n#endif"
        self.builder.import_source(
            re.sub(r'(?m)^[ \t]*#[ \t]*include[ \t]*([<"]tl_templates/[\w/.]+[>"])', optional, source)
        )

    def call(self, op: str, *args: Any, **attrs: Any) -> None:
        """Adds a statement that is one op of the IR."""
        self.builder.evaluate(_core.make_op(op, "void", irs(args), attrs))

    # ---- Parameters ----

    def constant(self, name: str, _dtype: Any) -> Any:
        """The value of `T.const(name)`."""
        if self.constants is None:
            raise CompileError("T.const needs an eager @tilelang.jit function", hint="use a Python int or T.dynamic")
        if name not in self.constants:
            raise KernelValueError(
                f"the T.const {name} has no value: no tensor was given in whose shape or strides it stands alone",
                hint=f"pass the tensor, or the keyword {name}=",
            )
        self.used_constants.add(name)
        return self.constants[name]

    def _tensor(self, name: str, annotation: Tensor) -> Buffer:
        shape, strides = (
            [_core.as_index(size, f"a size of {name}") for size in irs(sizes)]
            for sizes in (annotation.shape, annotation.strides or ())
        )
        if any(size.op == "constant" and size.value < 0 for size in shape):
            raise KernelValueError(f"{name} cannot have the shape {annotation.shape}")
        return Buffer(self.builder.declare_tensor(name, annotation.dtype, shape, strides), annotation.dtype, "global")

    def await_annotation(self, name: str) -> Any:
        """What a parameter is until the body annotates it."""
        self.undeclared.add(name)
        return _Undeclared(name)

    def declare(self, name: str, annotation: Any, shown_as: str | None = None) -> Buffer | Var:
        """Makes `name` a run-time parameter."""
        if isinstance(annotation, (Tensor, ptr)) and annotation.scope not in (None, "global"):
            raise KernelValueError(f"the parameter {name} is in global memory, not in {annotation.scope!r}")
        if isinstance(annotation, Tensor):
            if not is_static(annotation.elem_offset) or annotation.elem_offset != 0:
                raise KernelValueError(
                    f"the parameter {name} cannot have an elem_offset",
                    hint=f"pass a slice, or write T.Buffer(..., data={name}.data, elem_offset=) in the kernel",
                )
            self.params[name] = self._tensor(shown_as or name, annotation)
        elif isinstance(annotation, Buffer):
            self.params[name] = self._tensor(name, Tensor(annotation.shape, annotation.dtype))
        elif isinstance(annotation, (ptr, Var)):
            self.params[name] = Var(name, annotation.dtype)
        elif isinstance(annotation, str) or annotation in (ptr, int, float, bool):
            self.params[name] = Var(name, DType(annotation))
        else:
            raise KernelTypeError(
                f"the parameter {name} needs a type, but its annotation is {annotation!r}",
                hint="annotate it with T.Tensor(shape, dtype), T.ptr or a dtype",
            )
        self.undeclared.discard(name)
        return self.params[name]

    def add_output(self, annotation: Tensor) -> Buffer:
        """A tensor that the caller allocates and gets back."""
        if len(self.scopes) > 1:
            raise CompileError("T.empty must stand outside T.Kernel, loops and run-time conditions")
        self.outputs.append(self._tensor(self.take_name("output"), annotation))
        return self.outputs[-1]

    # ---- Blocks ----

    def enter(self, kind: str, trips: int | None = None) -> Scope:
        """Opens the scope of a block that the builder has just opened. `trips` is a loop's, if it is known."""
        self._settle()
        return self.flow.enter(kind, trips)

    def _settle(self) -> None:
        if self.objects.mentions:
            self.objects.settle()

    def _leave(self) -> None:
        self._settle()
        scope = self.flow.leave()
        if scope.is_abandoned:
            raise CompileError(
                "an undecorated function left a run-time loop early, by `break` or `return`",
                hint="decorate it with @T.macro, or call T.loop_break()",
            )
        if scope.kind == "kernel":
            self.launch = None

    def jump(self, op: str) -> None:
        """A run-time "break_loop" or "continue_loop"."""
        self._settle()
        loop = self.flow.jump(op)
        if loop is not None and loop.completed is not None and op == "break_loop":
            loop.completed.assign(False)
        self.call(op)

    def close(self) -> None:
        """Ends the innermost block."""
        self._leave()
        self.builder.close()

    def open_if(self, condition: Any) -> None:
        """Opens a run-time branch."""
        self.builder.open_if(to_ir(condition))
        self.enter("branch")

    def open_else(self) -> None:
        """Goes on to the other side of the open branch."""
        self._settle()
        self.flow.enter_else()
        self.builder.open_else()

    def choose(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> PrimExpr:
        """`then() if condition else otherwise()`, where either may add statements."""

        def arm_of(value: Any) -> Any:
            return value.ir if isinstance(value, Operators) else value

        self.open_if(condition)
        first = arm_of(then())
        self.open_else()
        arms = (first, arm_of(otherwise()))
        self._leave()
        is_double = any(getattr(arm, "dtype", getattr(arm, "type", None)) == "float64" for arm in arms)
        return wrap(self.builder.close_choice(*(typed(arm, "float64") if is_double else to_ir(arm) for arm in arms)))

    def enter_kernel(self, launch: Launch) -> None:
        """Opens the scope of a kernel that the builder has just opened."""
        self.launch = launch
        self.enter("kernel")
