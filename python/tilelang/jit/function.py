"""The function under `@tilelang.jit`: which arguments select a kernel, and how that kernel is traced."""

from __future__ import annotations

import ast
import functools
import inspect
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

from tilelang._core import static_key
from tilelang.errors import CompileError, KernelTypeError, KernelValueError
from tilelang.forks import cached_property
from tilelang.jit.closures import Closure
from tilelang.jit.reads import Label, Start, describe
from tilelang.jit.versions import Version, Versions
from tilelang.language.buffer import Buffer
from tilelang.language.context import NotTracingError
from tilelang.language.expr import Var
from tilelang.language.function import PrimFunc, Traceable
from tilelang.language.parameters import Tensor, is_runtime_annotation
from tilelang.language.source import NoSourceError, last_name
from tilelang.language.tracer import Launch, Tracer
from tilelang.utils.frameworks import is_tensor

_MISSING: Any = object()


@dataclass(frozen=True)
class _Size:
    """Where a `T.const` stands alone: a tensor's extent or stride."""

    name: str
    position: int
    axis: int
    is_stride: bool
    rank: int
    bits: int


@dataclass(frozen=True)
class _Plan:
    """For one set of static arguments: the positions of the run-time ones, and where each `T.const` is read."""

    positions: tuple[int, ...]
    sizes: tuple[_Size, ...]


class Key(NamedTuple):
    """Equal for calls that need the same kernel."""

    version: Version
    constants: frozenset[tuple[str, Any]] = frozenset()
    tuning: Hashable = None


class _Probed(BaseException):
    """Ends a probe."""


class _Probe(Tracer):
    """Runs an eager function just far enough to learn its parameters, with each `T.const` still a symbol."""

    has_stand_ins = True

    def constant(self, name: str, dtype: Any) -> Any:
        assert self.constants is not None
        return self.constants.setdefault(name, Var(name, dtype))

    def declare(self, name: str, annotation: Any, shown_as: str | None = None) -> Buffer | Var:
        was_awaited = name in self.undeclared
        value = super().declare(name, annotation, shown_as)
        if was_awaited and not self.undeclared:
            raise _Probed
        return value

    def enter_kernel(self, launch: Launch) -> None:
        raise _Probed


def argument_key(name: str, value: Any, tensors: list[Any]) -> Hashable:
    """Equal for compile-time arguments that trace alike, but for the values of tensors. Adds those to `tensors`."""
    known = len(tensors)
    try:
        key = static_key(value, tensors)
    except TypeError:
        raise TypeError(f"{name} selects a kernel, so it must be hashable, but is {type(value)}") from None
    if len(tensors) == known:
        return key
    found = tensors[known:]  # all that has `__dlpack__`, so NumPy's scalars may be among them
    tensors[known:] = filter(is_tensor, found)
    return key, *(describe(each) if is_tensor(each) else each.tobytes() for each in found)


def _read_size(size: _Size, tensor: Any, name: str) -> int:
    shape = getattr(tensor, "shape", None)
    if shape is None or len(shape) != size.rank:
        found = f"has the shape {tuple(shape)}" if shape is not None else f"is of type {type(tensor).__name__}"
        raise KernelValueError(f"{name} must be a tensor with {size.rank} axes, but {found}")
    if isinstance(tensor, Tensor):
        dense = math.prod(shape[size.axis + 1 :])
        return int((tensor.strides[size.axis] if tensor.strides else dense) if size.is_stride else shape[size.axis])
    if not size.is_stride:
        value = shape[size.axis]
    elif hasattr(tensor, "stride"):
        value = tensor.stride(size.axis)
    else:
        value = tensor.strides[size.axis] // tensor.itemsize
    # Types narrower than a byte are packed along the last axis.
    is_packed = size.bits < 8 and (size.axis == size.rank - 1) != size.is_stride
    return value * tensor.itemsize * 8 // size.bits if is_packed else value


class JITFunction:
    """A lazy function returns a `PrimFunc`; an eager one is the kernel's body."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.orig_func = function
        self.signature = inspect.signature(function)
        self.mode = "auto"
        parameters = list(self.signature.parameters.values())
        if any(parameter.kind is parameter.POSITIONAL_ONLY for parameter in parameters):
            raise TypeError(f"{function.__name__} has positional-only parameters, which a jitted function cannot have")
        self._parameters = parameters
        self._names = [parameter.name for parameter in parameters]
        self._source = Traceable(function) if isinstance(function, FunctionType) else None
        self._closure = Closure(function, self._source) if self._source else None
        self.ran: set[Label] = set()  # the functions that its traces have run
        self._versions = Versions(getattr(function, "__name__", "function"))
        self._first_result: tuple[Hashable, Version, PrimFunc] | None = None  # of finding the style

    def __getattr__(self, name: str) -> Any:
        if name in ("__code__", "__globals__", "__closure__"):
            return getattr(self.orig_func, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> PrimFunc:
        return self.get_tir(*args, **kwargs)

    # ---- The style ----

    @cached_property
    def _statements(self) -> list[ast.stmt]:
        try:
            return self._source.statements if self._source else []
        except NoSourceError:
            return []

    @cached_property
    def _annotated_in_body(self) -> set[str]:
        return self._source.annotated_in_body if self._source and self._statements else set()

    @cached_property
    def _annotated_in_signature(self) -> dict[str, Any]:
        found = {}
        for name in self._names if self._source else ():
            assert self._source is not None
            try:
                annotation = self._source.annotation(name)
            except NameError:
                if "Tensor" in str(self.signature.parameters[name].annotation):
                    raise
                continue  # a type imported only for checkers
            if is_runtime_annotation(annotation):
                found[name] = annotation
        return found

    def is_lazy(self, /, *args: Any, **kwargs: Any) -> bool:
        """Whether the function returns a `PrimFunc`. If its text does not tell, it is called with these arguments."""
        if self.mode == "auto":
            self.mode = self._find_mode(args, kwargs)
        return self.mode == "lazy"

    def set_mode(self, mode: str) -> None:
        """Settles the style, "lazy" or "eager", before the first call."""
        self.mode = mode

    def _find_mode(self, args: Any, kwargs: Any) -> str:
        if "prim_func" in getattr(getattr(self.orig_func, "__code__", None), "co_names", ()):
            return "lazy"
        contexts = [last_name(item.context_expr) for node in self._statements for item in getattr(node, "items", ())]
        if self._annotated_in_body or "Kernel" in contexts or "ClusterKernel" in contexts:
            return "eager"
        if any(not isinstance(annotation, str) for annotation in self._annotated_in_signature.values()):
            return "eager"
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError:
            if any(last_name(getattr(node, "value", None)) == "const" for node in self._statements):
                return "eager"
            raise
        bound.apply_defaults()
        key, start = self._start(bound.arguments)
        version = Version(start.tensors)
        try:
            with version.tracing(start):
                result = self.orig_func(*args, **kwargs)
        except NotTracingError:
            return "eager"
        if not isinstance(result, PrimFunc):
            return "eager"
        self._versions.add(key, version)
        self._first_result = (self._start(bound.arguments)[0], version, result)  # the call may change its arguments
        return "lazy"

    # ---- Arguments ----

    @cached_property
    def _runtime_positions(self) -> tuple[int, ...]:
        runtime = () if self.mode == "lazy" else {*self._annotated_in_body, *self._annotated_in_signature}
        return tuple(position for position, name in enumerate(self._names) if name in runtime)

    @cached_property
    def _static_positions(self) -> tuple[int, ...]:
        return tuple(position for position in range(len(self._names)) if position not in self._runtime_positions)

    @cached_property
    def _bind(self) -> Callable[..., tuple[tuple[Any, ...], dict[str, Any]]]:
        """A function of the same signature that gives all arguments in order, and the keywords that name none.

        Python binds arguments many times faster than `inspect` does.
        """
        words: list[str] = []
        defaults, surplus = [], "{}"
        for position, parameter in enumerate(self._parameters):
            stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(parameter.kind.name, "")
            if parameter.kind is parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
                words.append("*")
            defaults.append(_MISSING if parameter.default is parameter.empty else parameter.default)
            words.append(stars + parameter.name if stars else f"{parameter.name}=defaults[{position}]")
        if self.mode == "eager" and not any(word.startswith("**") for word in words):
            surplus = "_constants_"
            words.append("**" + surplus)
        values = "".join(name + ", " for name in self._names)
        bind = eval(f"lambda {', '.join(words)}: (({values}), {surplus})", {"defaults": defaults})
        bind.__qualname__ = getattr(self.orig_func, "__name__", "function")
        return bind

    def _start(self, static: dict[str, Any]) -> tuple[Hashable, Start]:
        """The key of these compile-time arguments, and the call that tracing makes with them."""
        key, tensors = [], list[Any]()
        for name, value in static.items():
            if value is _MISSING:
                raise TypeError(f"{self._bind.__qualname__}() is missing a required argument: {name!r}")
            key.append(value if type(value) is int else argument_key(name, value, tensors))
        captured = {self._closure.function: self._closure.fixed} if self._closure and self.mode == "eager" else {}
        return tuple(key), Start(self.orig_func, static, tensors, captured, self.ran)

    def _version(self, values: tuple[Any, ...]) -> tuple[Version, Start]:
        key, start = self._start({self._names[position]: values[position] for position in self._static_positions})
        if self._runtime_positions:
            key = key, tuple([values[position] is None for position in self._runtime_positions])
        if (first := self._first_result) and first[0] == key and first[1].hold_for(start.tensors):
            return first[1], start
        return self._versions.current(key, start), start

    def _parse(self, args: Any, kwargs: Any) -> tuple[Version, Start, tuple[Any, ...], dict[str, Any]]:
        values, keywords = self._bind(*args, **kwargs)
        version, start = self._version(values)
        if version.plan is None:
            with version.tracing(start):
                version.plan = self._make_plan(values)
        constants = {name: keywords[name] for name in sorted(keywords)} if keywords else {}
        for size in version.plan.sizes:
            tensor = values[size.position]
            if size.name not in constants and tensor is not None and tensor is not _MISSING:
                constants[size.name] = _read_size(size, tensor, self._names[size.position])
        return version, start, values, constants

    def parse_args(self, /, *args: Any, **kwargs: Any) -> tuple[Key, dict[str, Any]]:
        """The key of a call's kernel, and the arguments to pass to it, by name.

        Run-time arguments that were not given are left out: `check_complete` refuses those.
        """
        if self.is_lazy(*args, **kwargs):
            return Key(self._version(self._bind(*args, **kwargs)[0])[0]), {}
        version, _, values, constants = self._parse(args, kwargs)
        passed = {self._names[at]: values[at] for at in version.plan.positions if values[at] is not _MISSING}
        return Key(version, frozenset(constants.items())), passed

    def check_complete(self, /, *args: Any, **kwargs: Any) -> None:
        """Raises `TypeError` if a run-time argument is missing."""
        for name, value in zip(self._names, self._bind(*args, **kwargs)[0], strict=True):
            if value is _MISSING:
                raise TypeError(f"{self._bind.__qualname__}() is missing a required argument: {name!r}")

    # ---- Tracing ----

    def _arguments(
        self, source: Traceable, tracer: Tracer, values: tuple[Any, ...]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Declares the parameters that the signature annotates, and gives what the body is to be called with."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for parameter, value in zip(self._parameters, values, strict=True):
            name = parameter.name
            if name in self._annotated_in_body:
                placeholder = tracer.await_annotation(name)
                value = None if value is None else placeholder
            elif name in self._annotated_in_signature:
                value = tracer.declare(name, source.annotation(name))
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                args.append(value)
            elif parameter.kind is parameter.VAR_POSITIONAL:
                args += value
            else:
                kwargs.update(value if parameter.kind is parameter.VAR_KEYWORD else {name: value})
        return args, kwargs

    def _traceable(self) -> Traceable:
        if self._closure is None:
            raise KernelTypeError(f"{self.orig_func!r} neither returns a PrimFunc nor is defined with `def`")
        return self._closure.traceable()

    def _make_plan(self, values: tuple[Any, ...]) -> _Plan:
        source = self._traceable()
        symbols: dict[str, Var] = {}
        probe = _Probe(source.place, symbols)
        try:
            with probe.running():
                args, kwargs = self._arguments(source, probe, values)
                if probe.undeclared:
                    source.run(probe, None, *args, **kwargs)
        except _Probed:
            pass
        positions = tuple(position for position, name in enumerate(self._names) if name in probe.params)
        sizes = []
        for position in positions:
            tensor = probe.params[self._names[position]]
            if not isinstance(tensor, Buffer):
                continue
            for is_stride, entries in ((False, tensor.shape), (True, tensor.strides)):
                sizes += [
                    _Size(name, position, axis, is_stride, len(entries), tensor.dtype.bits * tensor.dtype.lanes)
                    for axis, entry in enumerate(entries)
                    for name, symbol in symbols.items()
                    if symbol.same_as(entry)
                ]
        return _Plan(positions, tuple(sizes))

    def get_tir(self, /, *args: Any, **kwargs: Any) -> PrimFunc:
        """The function that these arguments select."""
        if self.is_lazy(*args, **kwargs):
            version, start = self._version(self._bind(*args, **kwargs)[0])
            first, self._first_result = self._first_result, None
            if first is not None and first[1] is version:
                return first[2]
            with version.tracing(start):
                result = self.orig_func(*args, **kwargs)
            if not isinstance(result, PrimFunc):
                raise KernelTypeError(f"{self._bind.__qualname__} must return a @T.prim_func, but gave {result!r}")
            return result
        version, start, values, constants = self._parse(args, kwargs)
        source = self._traceable()
        tracer = Tracer(source.place, constants)
        with version.tracing(start), tracer.running():
            body_args, body_kwargs = self._arguments(source, tracer, values)
            function = source.trace(tracer, self._names, *body_args, **body_kwargs)
            if len(tracer.params) != len(version.plan.positions):
                raise CompileError("parameters must be annotated before the first T.Kernel", *source.place)
        for name in constants.keys() - tracer.used_constants:
            raise TypeError(f"{function.name}() got an unexpected keyword argument {name!r}")
        return function
