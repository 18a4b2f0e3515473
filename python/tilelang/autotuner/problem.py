"""What a search is for, in terms that do not depend on the version of Tilewright or on its IR."""

from __future__ import annotations

import enum
import functools
import inspect
import math
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from tilelang.autotuner.sizes import concrete
from tilelang.autotuner.trial import digest, plain
from tilelang.engine.examples import extents
from tilelang.engine.param import KernelParam
from tilelang.language.context import is_library
from tilelang.language.source import closure_values
from tilelang.utils.frameworks import as_number, is_tensor

_DEEPEST = 6  # of the helpers and attributes that a definition follows


class TensorDescription(NamedTuple):
    """What a tensor argument counts as, when a search is chosen."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None


def described(value: Any) -> Any:
    if is_tensor(value):
        strides = value.stride() if hasattr(value, "stride") else getattr(value, "strides", None)
        return TensorDescription(value.dtype, tuple(value.shape), strides)
    if isinstance(value, Mapping):
        return tuple((key, described(item)) for key, item in value.items())
    if isinstance(value, set):
        return frozenset(value)
    return tuple(map(described, value)) if type(value) in (list, tuple) else value


@dataclass(frozen=True)
class Call:
    """The call that a search serves."""

    arguments: Mapping[str, Any] = field(default_factory=dict)  # the compile-time values that choose the search
    unspecialized: Mapping[str, Any] = field(default_factory=dict)  # those that differ among the calls that share it
    buckets: Mapping[str, int] = field(default_factory=dict)  # of the dynamic sizes
    key: tuple[Any, ...] = ()  # holds the result of the user's `key`, if there is one
    inputs: Sequence[Any] | None = None  # the run-time arguments of an eager call


@dataclass(frozen=True)
class Problem:
    """Every field is as JSON holds it."""

    function: str
    target: str  # its kind, or "simulator"
    version: str
    settings: str  # a hash of the configurations and of the options for compiling, checking and timing
    definition: str  # a hash of the function as the user wrote it
    arguments: dict[str, Any]
    unspecialized: dict[str, Any]
    bucket: dict[str, Any]  # what else chose the search: buckets, the user's key, or a hash of the captured inputs
    signature: dict[str, Any]  # the dtype and the shape of each input, as declared
    inputs: dict[str, Any]  # the same with the sizes that were timed, if those are known

    def is_same_search(self, other: Problem) -> bool:
        return (self.settings, self.bucket) == (other.settings, other.bucket)

    def stands_for(self, other: Problem) -> bool:
        """Whether the two are one problem even if their IR differs, because there is a known reason for that."""
        if (self.definition, self.arguments) != (other.definition, other.arguments):
            return False
        if self.unspecialized != other.unspecialized:
            return True
        return self.version != other.version and self.signature == other.signature

    def distance(self, other: Problem) -> tuple[int, bool, float]:
        """How many dtypes, flags and the like differ; whether the buckets do; and the doublings between the sizes."""
        ours, theirs = self._features(), other._features()
        unlike, doublings = 0, 0.0
        for name in ours.keys() & theirs.keys():
            pair = ours[name], theirs[name]
            if all(type(value) is int and value >= 0 for value in pair):
                doublings += abs(math.log2(max(pair[0], 0.5) / max(pair[1], 0.5)))
            else:
                unlike += pair[0] != pair[1]
        unlike += len((self.arguments.keys() | self.inputs.keys()) ^ (other.arguments.keys() | other.inputs.keys()))
        return unlike, (self.bucket, self.arguments) != (other.bucket, other.arguments), doublings

    def _features(self) -> dict[Any, Any]:
        features: dict[Any, Any] = {**self.arguments, **self.unspecialized}
        for name, (dtype, shape) in self.inputs.items():
            features[name] = dtype, len(shape or ())
            features |= {(name, axis): size for axis, size in enumerate(shape or ()) if size is not None}
        return features


def shapes_of(params: Mapping[str, KernelParam], values: Sequence[Any] | None = None) -> dict[str, Any]:
    """A dtype and a shape for each input. A scalar has `None` for its shape, and so has an unknown size."""

    def shape(at: int, param: KernelParam) -> list[int | None] | None:
        is_given = values is not None and at < len(values) and hasattr(values[at], "shape")
        sizes = map(concrete, extents(param, values[at]) if values and is_given else param.shape)
        return None if param.is_scalar() else [size if isinstance(size, int) else None for size in sizes]

    return {name: [str(param.dtype), shape(at, param)] for at, (name, param) in enumerate(params.items())}


def unwrapped(function: Any) -> Any:
    """The user's own function inside partial applications, methods and decorators."""
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(getattr(function, "__func__", function))


def source_of(function: Any) -> str | None:
    """The text of a function; failing that, its name."""
    function = unwrapped(function)
    try:
        return inspect.getsource(function)
    except (OSError, TypeError, SyntaxError, tokenize.TokenError):  # the last two, if its file was edited
        return None if function is None else name_of(function)


def name_of(function: Any) -> str:
    return getattr(unwrapped(function), "__name__", type(function).__name__)


def definition_of(function: Any) -> str:
    """A hash of a function's source, of the user's functions that it names, and of the constants that those name."""
    return digest(_described(function, set(), set(), 0))


def arguments_text(function: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, as every process would give them: an object counts by the attributes that the function names."""
    code = getattr(unwrapped(function), "__code__", None)
    names = set(_names(code)) if code else set()
    return {name: _described(described(value), names, set(), 0) for name, value in arguments.items()}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _described(value: Any, names: set[str], seen: set[int], depth: int) -> Any:
    """Lists and dicts count by their type alone, since programs keep logs and caches in them."""
    kind = type(value)
    if value is None or isinstance(value, bool | str | enum.Enum) or "dtype" in kind.__name__.lower():
        return plain(value)
    if (number := as_number(value)) is not None:
        return repr(number) if isinstance(number, float) and not math.isfinite(number) else number
    if isinstance(value, tuple):
        return [_described(item, names, seen, depth) for item in value]
    if id(value) in seen or depth > _DEEPEST:
        return kind.__name__
    seen.add(id(value))

    def each(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: _described(values[name], names, seen, depth + 1) for name in sorted(values)}

    if isinstance(value, functools.partial):
        return each({**value.keywords, "": (value.func, *value.args)})
    if inspect.ismethod(value):
        names = set(_names(value.__code__)) if hasattr(value, "__code__") else names
        return each({"function": value.__func__, "self": value.__self__})
    attributes = getattr(value, "__dict__", {})
    if "__wrapped__" in attributes:
        return _described(attributes["__wrapped__"], names, seen, depth)
    if isinstance(value, FunctionType | ModuleType | type):
        if is_library(value.__name__ if isinstance(value, ModuleType) else value.__module__):
            return None
    if isinstance(value, FunctionType):
        names = set(_names(value.__code__))
        named = {name: value.__globals__[name] for name in names if name in value.__globals__}
        return [source_of(value), each(named | closure_values(value) | {"": value.__defaults__})]
    if kind.__module__.startswith("tilelang."):
        return None
    return each({name: attributes[name] for name in names if name in attributes}) or kind.__name__
