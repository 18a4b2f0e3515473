"""Which calls of a tuned function share a search."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilelang.autotuner.problem import Call, TensorDescription, described
from tilelang.autotuner.sizes import bucket_of, concrete, guarded, is_symbolic, symbolic_axes
from tilelang.autotuner.trial import digest, plain
from tilelang.engine.examples import extents
from tilelang.engine.param import KernelParam, extract_params
from tilelang.errors import KernelValueError
from tilelang.jit import JITImpl
from tilelang.jit.function import argument_key
from tilelang.utils.frameworks import is_tensor

KeyOption = Callable[..., Any] | Sequence[str] | str | None


@dataclass(frozen=True)
class Axes:
    """The run-time parameters of an eager function, and the size that each (parameter, axis) gives a value to."""

    params: Mapping[str, KernelParam] = field(default_factory=dict)
    dynamic: Mapping[tuple[str, int], str] = field(default_factory=dict)
    constant: Mapping[tuple[str, int], str] = field(default_factory=dict)

    @classmethod
    def traced(cls, function: JITImpl, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Axes:
        params, everything = extract_params(function.get_tir(*args, **kwargs)), list(function.signature.parameters)
        key, passed = function.func.parse_args(*args, **kwargs)
        plan = key.version.plan
        inputs = dict(zip((everything[at] for at in plan.positions), params, strict=False))  # the outputs come last
        return cls(
            inputs,
            symbolic_axes({name: each for name, each in inputs.items() if passed.get(name, each) is not None}),
            {(everything[size.position], size.axis): size.name for size in plan.sizes if not size.is_stride},
        )

    def read(self, places: Mapping[tuple[str, int], str], given: Mapping[str, Any]) -> dict[str, Any]:
        """The sizes at these places, of the tensors that a call gives."""
        sizes: dict[str, Any] = {}
        for (name, axis), size in places.items():
            if hasattr(given.get(name), "shape"):
                shape, rank = extents(self.params[name], given[name]), len(self.params[name].shape)
                if len(shape) != rank:
                    raise KernelValueError(
                        f"{name} must be a tensor with {rank} axes, but has the shape {tuple(shape)}"
                    )
                if isinstance(concrete(shape[axis]), int):  # a `T.Tensor` may leave it symbolic
                    sizes.setdefault(size, getattr(shape[axis], "value", shape[axis]))
        return sizes


def _defaults_of(signature: inspect.Signature) -> dict[str, Any]:
    return {name: each.default for name, each in signature.parameters.items() if each.default is not each.empty}


class Choice(NamedTuple):
    """`search` is equal for calls that share a search. `unspecialized` stands for what may differ among those."""

    search: Hashable
    unspecialized: Hashable
    call: Callable[[], Call]


class Buckets:
    """The rule of one decorator: its `key` and its `do_not_specialize`."""

    def __init__(self, signature: inspect.Signature, key: KeyOption, ignored: Collection[str]) -> None:
        if unknown := set(ignored) - set(signature.parameters):
            raise ValueError(f"do_not_specialize names {sorted(unknown)}, which the function does not take")
        self._ignored = frozenset(ignored)
        self._defaults = _defaults_of(signature)
        self._key: Callable[..., Any] | None = None
        self.key_names: list[str] = []
        if callable(key):
            self._key, self.key_names = key, list(inspect.signature(key).parameters)
            self._defaults = _defaults_of(inspect.signature(key)) | self._defaults
        elif key is not None:
            self._key, self.key_names = dict, list(key) if isinstance(key, list | tuple) else [key]  # type: ignore[list-item]
            if not all(isinstance(name, str) for name in self.key_names):
                raise TypeError(f"key must be a function or a list of names, not {key!r}")

    def choose(self, given: Mapping[str, Any], runtime: Collection[str], axes: Axes) -> Choice:
        """For a call with the arguments `given`. Run-time scalars count only through the key, or as sizes."""
        counted = {name: value for name, value in given.items() if name not in self._ignored}
        keyed = {place: name for place, name in axes.constant.items() if name in self.key_names}
        free = axes.dynamic.keys() | keyed.keys()
        sizes = axes.read(axes.dynamic, counted)
        buckets = {} if self._key else {name: bucket_of(size) for name, size in sizes.items()}
        key = (self._apply_key(given, axes),) if self._key else ()

        exact, unspecialized = dict[str, Any](), axes.read(keyed, given)
        for name, value in given.items():
            is_keyed = name in self.key_names and name not in runtime
            if name not in runtime or value is None:
                (unspecialized if is_keyed or name in self._ignored else exact)[name] = value
            elif is_tensor(value):
                shape = tuple(0 if (name, axis) in free else value.shape[axis] for axis in range(len(value.shape)))
                is_fixed = not any(place[0] == name for place in free)
                description = described(value) if is_fixed else TensorDescription(value.dtype, shape, None)
                (unspecialized if name in self._ignored else exact)[name] = description
        unspecialized |= {name: int(unspecialized[name]) for name in keyed.values() if name in unspecialized}

        def call() -> Call:
            static = {name: value for name, value in exact.items() if name not in runtime or value is None}
            fixed = {place: name for place, name in axes.constant.items() if place not in keyed}
            static |= {name: int(size) for name, size in axes.read(fixed, counted).items()}
            values = {**self._defaults, **given}
            is_whole = bool(axes.params) and axes.params.keys() <= values.keys()
            inputs = [values[name] for name in axes.params] if is_whole else None
            return Call(static, unspecialized, buckets, key, inputs)

        return Choice((keys_of(exact), tuple(buckets.items()), key and digest(key)), keys_of(unspecialized), call)

    def _apply_key(self, given: Mapping[str, Any], axes: Axes) -> Any:
        assert self._key is not None
        sizes = axes.read({**axes.dynamic, **axes.constant}, given)
        values = {**self._defaults, **sizes, **given}
        if missing := [name for name in self.key_names if name not in values]:
            raise ValueError(
                f"key takes {missing[0]}, which is none of the call's arguments and sizes: {', '.join(values)}"
            )
        chosen = {name: values[name] for name in self.key_names}
        if any(map(is_symbolic, chosen.values())):
            # On torch's symbolic sizes, the graph is guarded only on what the key asks. They lack some methods of int.
            with contextlib.suppress(TypeError, AttributeError):
                return plain(guarded(self._key(**chosen)))
        return plain(self._key(**guarded(chosen)))


def keys_of(values: Mapping[str, Any]) -> Hashable:
    def key(name: str, value: Any) -> Hashable:
        if isinstance(value, TensorDescription):
            return value
        return described(value) if is_tensor(value) else argument_key(name, value, [])

    return frozenset((name, key(name, value)) for name, value in values.items())
