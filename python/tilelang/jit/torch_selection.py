"""Chooses the kernel of a jitted function while torch is tracing, when sizes may be symbolic."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

_CONCRETE: dict[type, Any] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


class _Specialized(Sequence[int]):
    """Sizes of which only those that are read become constants of the graph."""

    def __init__(self, sizes: Sequence[Any]) -> None:
        self._sizes = sizes

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, axis: Any) -> Any:
        return int(self._sizes[axis])


class _Described:
    """What an eager function, or its tuner, may ask of a tensor with symbolic sizes when it chooses a kernel."""

    __dlpack__ = None  # by which a tensor is known

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self.shape = _Specialized(tensor.shape)
        self._strides = _Specialized(tensor.stride())
        self.dtype = tensor.dtype
        self.itemsize = tensor.element_size()

    def stride(self, axis: int | None = None) -> Any:
        return tuple(self._strides) if axis is None else self._strides[axis]


@contextlib.contextmanager
def _unrecorded() -> Iterator[None]:
    """Tracing a kernel and searching are no part of torch's graph, and need real tensors."""
    jit_trace = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        with _disable_current_modes():
            yield
    finally:
        torch._C._set_tracing_state(jit_trace)  # type: ignore[attr-defined]


def select(wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, list[Any]]:
    """As `Dispatcher._select`."""
    runtime = wrapper.runtime_parameters()

    def plain(parameter: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return _Described(value) if value._has_symbolic_sizes_strides else value
        if type(value) in _CONCRETE:
            return value if parameter in runtime else _CONCRETE[type(value)](value)
        if type(value) in (list, tuple, torch.Size):
            return type(value)(plain("", item) for item in value)
        return {key: plain("", item) for key, item in value.items()} if type(value) is dict else value

    names = [*wrapper.signature.parameters, *[""] * len(args)]
    with _unrecorded():
        key, kernel, values = wrapper._select(
            tuple(map(plain, names, args)), {name: plain(name, value) for name, value in kwargs.items()}
        )
    return key, kernel, [value.tensor if isinstance(value, _Described) else value for value in values]
