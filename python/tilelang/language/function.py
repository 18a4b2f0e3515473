"""`@T.prim_func` and `@T.macro`."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar, overload

from tilelang import _core
from tilelang.errors import CompileError, KernelTypeError
from tilelang.forks import cached_property
from tilelang.language.buffer import Buffer
from tilelang.language.context import NAMESPACE, current, is_library
from tilelang.language.decorators import layers_of, rewrapped
from tilelang.language.dtypes import dtype, is_dtype_name
from tilelang.language.expr import Var, wrap
from tilelang.language.flow import Place
from tilelang.language.namespace import Namespace
from tilelang.language.parameters import Ref
from tilelang.language.rewrite import rewritten_code
from tilelang.language.source import (
    annotation_names,
    closure_values,
    enclosing_values,
    find_definition,
    last_name,
    own_statements,
)
from tilelang.language.source_text import NoSourceError, file_name, keep_text
from tilelang.language.statements import Stmt, block_of, node_of
from tilelang.language.tracebacks import showing_user_frames
from tilelang.language.tracer import Tracer

__all__ = ["PrimFunc", "prim_func", "macro", "meta_class"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Class = TypeVar("_Class", bound=type)
_POSTPONED_ANNOTATIONS = __import__("__future__").annotations.compiler_flag
_STATIC_ANNOTATIONS = ("int", "float", "bool", "str", "dtype", "tuple", "list", "dict")


class PrimFunc:
    """A traced function, ready for `tilelang.compile`.

    `ir` is the function in the compiler's IR. `params` holds a variable for each parameter, and `buffer_map` the buffer
    behind each that is a tensor. `outputs` are the positions of the `T.empty` tensors, in the order returned.
    """

    ret_type = None

    def __init__(
        self,
        params: Sequence[Any],
        body: Stmt,
        ret_type: None = None,
        buffer_map: Mapping[Var, Buffer] | None = None,
        attrs: Mapping[str, Any] | None = None,
        span: Any = None,
    ) -> None:
        """Puts a function together from the parts of another, as a program does after it has rewritten `body`.

        Args:
            params: A variable for each parameter.
            body: The statements.
            ret_type: It must be `None`.
            buffer_map: The buffer behind each of `params` that is a tensor.
            attrs: The function's attributes. "global_symbol" is its name.
        """
        if ret_type is not None:
            raise KernelTypeError("a kernel returns no value, so `ret_type` must be None")
        values = [(buffer_map or {}).get(param, param) for param in params]
        ir_attrs = self._set_signature(values, {"global_symbol": "main", **(attrs or {})})
        self.ir = _core.make_function(self.name, _parameter_irs(values), block_of(body), ir_attrs)

    @classmethod
    def from_trace(cls, name: str, tracer: Tracer, names: list[str], result: Any) -> PrimFunc:
        """The function `name` that `tracer` has collected. It takes the parameters `names`, and returns `result`."""
        values = [*(tracer.params[each] for each in names if each in tracer.params), *tracer.outputs]
        positions = {id(value): position for position, value in enumerate(values)}
        stated = {
            "out_idx": [positions[id(output)] - len(values) for output in _returned(name, result, tracer.outputs)],
            "pass_configs": tracer.pass_configs,
            "compile_flags": tracer.compile_flags,
            "may_alias": sorted({positions[id(buffer)] for buffer in tracer.may_alias if id(buffer) in positions}),
            "host_mapped": sorted({positions[id(buffer)] for buffer in tracer.host_mapped}),
        }
        attrs = {f"tilelang_{key}": value for key, value in stated.items() if value}
        self = cls.__new__(cls)
        ir_attrs = self._set_signature(values, {"global_symbol": name, **tracer.attrs, **attrs})
        self.name = name
        self.ir = tracer.builder.finish(name, _parameter_irs(values), ir_attrs)
        return self

    def _set_signature(self, values: list[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """Sets all but `ir`, and gives the attributes that `ir` must have."""
        self._set_params(values)
        self.attrs, self.name = attrs, str(attrs["global_symbol"])
        self.outputs = [position % len(values) for position in attrs.get("tilelang_out_idx", ())] or None
        self.pass_configs = attrs.get("tilelang_pass_configs", {})
        self.compile_flags = attrs.get("tilelang_compile_flags", [])
        return {"outputs": self.outputs, **{key: attrs.get(f"tilelang_{key}") for key in ("may_alias", "host_mapped")}}

    @property
    def body(self) -> Stmt:
        """The statements, as nodes that `tvm.tirx.stmt_functor` can walk and rewrite."""
        return node_of(self.ir.body)

    def script(self, **printer_options: Any) -> str:
        """The function's IR as text. TVM's `printer_options` have no effect."""
        return self.ir.script()

    __str__ = __repr__ = script

    def show(self, **printer_options: Any) -> None:
        """Prints `script(**printer_options)`."""
        print(self.script(**printer_options))

    @classmethod
    def from_ir(cls, ir: Any) -> PrimFunc:
        """The function for `ir` that was not traced here, such as `_core.Function.parse` gives."""
        self = cls.__new__(cls)
        self.ir, self.name, self.outputs = ir, ir.name, ir.outputs or None
        self.pass_configs, self.compile_flags, self.attrs = {}, [], {"global_symbol": ir.name}
        self._set_params([Buffer(p, dtype(p.type), "global") if hasattr(p, "shape") else wrap(p) for p in ir.params])
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        kept = ("name", "outputs", "pass_configs", "compile_flags", "attrs")
        return _from_text, (self.ir.script(spans=True),), {name: getattr(self, name) for name in kept}

    def __copy__(self) -> PrimFunc:
        result = type(self).__new__(type(self))
        vars(result).update(vars(self))
        return result

    def _set_params(self, values: list[Any]) -> None:
        self.params = [
            Var(f"{value.name}_handle", "handle") if isinstance(value, Buffer) else value for value in values
        ]
        self.buffer_map = {var: value for var, value in zip(self.params, values, strict=True) if var is not value}

    def with_ir(self, ir: Any) -> PrimFunc:
        """A copy that holds another `ir` with the same parameters, such as a pass gives."""
        result = copy.copy(self)
        result.ir = ir
        return result

    def without_unused_tensors(self) -> PrimFunc:
        """A copy that does not take the tensors of static shape that it never touches."""
        kept = self.ir.needed_params()
        result = self.with_ir(self.ir.with_params(kept))
        result.params = [self.params[position] for position in kept]
        result.buffer_map = {var: self.buffer_map[var] for var in result.params if var in self.buffer_map}
        result.outputs = [kept.index(position) for position in self.outputs or ()] or None
        return result

    def with_attr(self, key: Any, value: Any = None) -> PrimFunc:
        """A copy whose attribute `key` is `value`. A dict as `key` sets several. "global_symbol" renames it."""
        result = copy.copy(self)
        result.attrs = {**self.attrs, **(key if isinstance(key, dict) else {key: value})}
        if result.attrs["global_symbol"] != self.name:
            result.name = str(result.attrs["global_symbol"])
            result.ir = self.ir.renamed(result.name)
        return result


def _parameter_irs(values: list[Any]) -> list[Any]:
    return [value.handle if isinstance(value, Buffer) else value.ir for value in values]


def _from_text(text: str) -> PrimFunc:
    return PrimFunc.from_ir(_core.Function.parse(text))


def _returned(name: str, result: Any, outputs: list[Buffer]) -> tuple[Buffer, ...]:
    returned = () if result is None else tuple(result) if isinstance(result, (tuple, list)) else (result,)
    for value in returned:
        if not any(value is output for output in outputs):
            raise CompileError(f"{name} can only return tensors made by T.empty, not {value!r}")
    for output in outputs:
        if output not in returned:
            raise CompileError(f"{name} does not return {output.name}, which T.empty made", hint="return it")
    return returned


class Traceable:
    """A Python function, with its closure as it was when it was decorated.

    Under the user's own decorators, `function` is the innermost one. The other `layers` are called as they are.
    """

    def __init__(self, function: Callable[..., Any], unwraps: bool = True) -> None:
        self.layers = layers_of(function) if unwraps else [function]
        self.name: str = getattr(function, "__name__", "")
        function = self.layers[-1]
        if not isinstance(function, FunctionType):
            raise KernelTypeError(f"only a function defined with `def` can be traced, not {function!r}")
        self.function = function
        keep_text(function)
        code = function.__code__
        self.is_postponed = bool(code.co_flags & _POSTPONED_ANNOTATIONS)
        self.captured = closure_values(function)
        if self.is_postponed and (around := enclosing_values(function)):
            with contextlib.suppress(NoSourceError):
                self.captured.update({name: around[name] for name in annotation_names(self.definition) & set(around)})
        self.place: Place = (file_name(function), code.co_firstlineno, 0)

    @cached_property
    def definition(self) -> ast.FunctionDef:
        """The syntax tree."""
        return find_definition(self.function)[0]

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """The function's statements at any depth, but not those of the functions that it defines."""
        return list(own_statements(self.definition.body))

    @cached_property
    def annotated_in_body(self) -> set[str]:
        """The parameters that a bare annotation in the body makes run-time ones."""
        code = self.function.__code__
        return {
            node.target.id
            for node in self.statements
            if isinstance(node, ast.AnnAssign) and node.value is None and isinstance(node.target, ast.Name)
            if node.target.id in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            if last_name(node.annotation) not in _STATIC_ANNOTATIONS
        }

    @cached_property
    def _rewritten(self) -> FunctionType:
        old = self.function
        cells = dict(zip(old.__code__.co_freevars, old.__closure__ or (), strict=True))
        assigned = {name for node in self.statements if isinstance(node, ast.Nonlocal) for name in node.names}
        cells.update({name: CellType(value) for name, value in self.captured.items() if name not in assigned})
        code = rewritten_code(old, frozenset(cells))
        closure = tuple(cells[name] for name in code.co_freevars)
        new = FunctionType(code, old.__globals__, old.__name__, old.__defaults__, closure)
        new.__kwdefaults__, new.__qualname__ = old.__kwdefaults__, old.__qualname__
        return new

    def annotation(self, name: str) -> Any:
        """The value of a parameter's annotation, or None."""
        value = self.function.__annotations__.get(name)
        if type(value) is str and (self.is_postponed or not is_dtype_name(value)):
            return eval(value, {**self.function.__globals__, **self.captured})
        return value

    def run(self, tracer: Tracer, references: frozenset[str] | None, /, *args: Any, **kwargs: Any) -> Any:
        """Traces the body."""

        def body(*args: Any, **kwargs: Any) -> Any:
            namespace = Namespace(tracer, self.place[0], references)
            result = self._rewritten(*args, **kwargs, **{NAMESPACE: namespace})
            namespace.end_statement()
            return result

        function = functools.wraps(self.function)(body) if len(self.layers) > 1 else body
        for inner, wrapper in itertools.pairwise(reversed(self.layers)):
            function = rewrapped(wrapper, inner, function)
            if references is not None and isinstance(wrapper, FunctionType):
                function = _as_part_of_macro(function, tracer)
        return function(*args, **kwargs)

    def trace(self, tracer: Tracer, names: list[str], /, *args: Any, **kwargs: Any) -> PrimFunc:
        """Traces the body as a whole function, whose parameters are in the order of `names`."""
        result = self.run(tracer, None, *args, **kwargs)
        tracer.builder.at(*self.place)
        return PrimFunc.from_trace(self.name, tracer, names, result)


def _as_part_of_macro(wrapper: Any, tracer: Tracer) -> Callable[..., Any]:
    """A macro's wrapper is traced too, so that it may put the call under a run-time `if`."""
    if is_library(wrapper.__globals__.get("__name__")):
        return wrapper
    return functools.partial(Traceable(wrapper, unwraps=False).run, tracer, None)


@overload
def prim_func(func: Callable[..., Any], *, private: bool = False, check_well_formed: bool = True) -> PrimFunc: ...
@overload
def prim_func(*, private: bool = False, check_well_formed: bool = True) -> Callable[[Callable[..., Any]], PrimFunc]: ...
@showing_user_frames
def prim_func(func: Callable[..., Any] | None = None, *, private: bool = False, check_well_formed: bool = True) -> Any:
    """A decorator that traces a function and gives a `PrimFunc`, for `tilelang.compile`.

    Args:
        func: A function whose parameters are all annotated, in its signature or its body.
        private: It has no effect.
        check_well_formed: It has no effect: a function is always checked.
    """
    if func is None:
        return prim_func
    source = Traceable(func)
    arguments = source.definition.args
    tracer = Tracer(source.place)
    with tracer.running():
        if arguments.posonlyargs or arguments.vararg or arguments.kwarg:
            raise KernelTypeError("a kernel cannot have positional-only parameters, *args or **kwargs")
        values: dict[str, Any] = {}
        for arg in (*arguments.args, *arguments.kwonlyargs):
            tracer.move_to((source.place[0], arg.lineno, arg.col_offset + 1), ())
            if arg.annotation is None and arg.arg in source.annotated_in_body:
                values[arg.arg] = tracer.await_annotation(arg.arg)
            else:
                values[arg.arg] = tracer.declare(arg.arg, source.annotation(arg.arg))
        keywords = {arg.arg: values[arg.arg] for arg in arguments.kwonlyargs}
        return source.trace(tracer, list(values), *(values[arg.arg] for arg in arguments.args), **keywords)


class Macro:
    """A function that is traced into its caller at each call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._source = Traceable(function)
        self._references = frozenset(
            name
            for name, value in self._source.function.__annotations__.items()
            if value is Ref or value is Var or (isinstance(value, str) and value.rpartition(".")[2] in ("Ref", "Var"))
        )
        functools.update_wrapper(self, function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tracer = current()
        place, names = tracer.place, tracer.names
        tracer.calls.append(place)
        if tracer.objects.mentions:
            tracer.objects.forget([*args, *kwargs.values()])
        result = self._source.run(tracer, self._references, *args, **kwargs)
        tracer.calls.pop()
        tracer.move_to(place, names)
        return result

    def __deepcopy__(self, _memo: Any) -> Macro:
        return self

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)


@overload
def macro(func: _Function) -> _Function: ...
@overload
def macro() -> Callable[[_Function], _Function]: ...
def macro(func: Callable[..., Any] | None = None) -> Any:
    """A decorator that makes the function or method `func` part of the kernels that call it.

    Scalars are passed by value, buffers and regions as aliases, and a parameter annotated `T.Ref` by reference.
    """
    return macro if func is None else Macro(func)


def meta_class(cls: _Class) -> _Class:
    """A decorator that makes a macro of each method of the class `cls` that assigns to a subscript."""
    for name, member in list(vars(cls).items()):
        if isinstance(member, FunctionType) and not name.startswith("__"):
            parts = ast.walk(find_definition(member)[0])
            if any(isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store) for part in parts):
                setattr(cls, name, Macro(member))
    return cls
