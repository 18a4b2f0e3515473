"""Tensors that tracing sees as Python objects. Their layout always counts, and their values if they were read."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

# What can be asked of a tensor without reading its values.
LAYOUT_ATTRIBUTES = frozenset(
    {
        *("shape", "size", "ndim", "dim", "numel", "nelement", "__len__", "stride", "strides", "is_contiguous"),
        *("dtype", "itemsize", "element_size", "is_floating_point", "is_complex", "nbytes", "requires_grad"),
        *("device", "get_device", "is_cuda", "is_cpu", "is_meta", "layout", "is_sparse", "__hash__"),
    }
)


def is_torch(tensor: Any) -> bool:
    return hasattr(type(tensor), "data_ptr")


def describe(tensor: Any) -> tuple[Any, ...]:
    """All of a tensor but its values and its address."""
    try:
        strides = tensor.stride() if hasattr(tensor, "stride") else getattr(tensor, "strides", None)
    except RuntimeError:  # it is sparse
        strides = None
    facts = getattr(tensor, "device", None), getattr(tensor, "requires_grad", None)
    return type(tensor), tensor.dtype, tuple(tensor.shape), strides, *facts


def _bytes(tensor: Any) -> bytes:
    if not is_torch(tensor):
        import numpy as np

        return (tensor.get() if hasattr(tensor, "get") else np.asarray(tensor)).tobytes()
    torch = sys.modules["torch"]
    is_intercepted = torch._C._len_torch_dispatch_stack()
    with torch.utils._python_dispatch._disable_current_modes() if is_intercepted else contextlib.nullcontext():
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy().tobytes()


def _stamp(tensor: Any) -> tuple[int, int]:
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


class TensorState:
    """Stands for a tensor in a guard. Called with another, it tells whether tracing would find the same there."""

    def __init__(self, tensor: Any) -> None:
        self.latest = weakref.ref(tensor)  # the last that matched
        self.attributes: dict[str, Any] = {}  # those of the user's own that may be read
        self.address: int | None = None
        self._description = describe(tensor)
        self._values: bytes | None = None
        self._stamp: tuple[int, int] | None = None

    def keep_values(self, tensor: Any) -> None:
        self._values = _bytes(tensor)
        self._stamp = _stamp(tensor) if is_torch(tensor) else None

    def __call__(self, tensor: Any) -> bool:
        if type(tensor) is not self._description[0] or describe(tensor) != self._description:
            return False
        if self.address not in (None, self.address and tensor.data_ptr()) or not self._has_values(tensor):
            return False
        if any(getattr(tensor, name, None) is not value for name, value in self.attributes.items()):
            return False
        self.latest = weakref.ref(tensor)
        return True

    def _has_values(self, tensor: Any) -> bool:
        """Torch's version counter misses writes through `.data` or NumPy, so it serves only where nothing may wait."""
        if self._values is None:
            return True
        if getattr(tensor, "is_cuda", False) and sys.modules["torch"].cuda.is_current_stream_capturing():
            return _stamp(tensor) == self._stamp
        is_same = _bytes(tensor) == self._values
        self._stamp = _stamp(tensor) if is_same and is_torch(tensor) else None
        return is_same


@functools.cache
def _watcher_class() -> Any:
    torch = sys.modules["torch"]

    class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
        def __init__(self, found: TensorReads) -> None:
            super().__init__()
            self.found = found

        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **kwargs or {})
            name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
            if name not in LAYOUT_ATTRIBUTES:
                self.found.note(name, torch.utils._pytree.tree_leaves((args, kwargs)), result)
            return result

    return Watcher


class TensorReads:
    """The torch tensors that one trace computed with."""

    def __init__(self) -> None:
        self._operands: dict[int, Any] = {}
        self._addressed: set[int] = set()
        self._gave_numbers = False  # else only tensors came of it, which no kernel can hold

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with _watcher_class()(self) if "torch" in sys.modules else contextlib.nullcontext():
            yield

    def note(self, operation: str, operands: list[Any], result: Any) -> None:
        tensors = {id(operand): operand for operand in operands if is_torch(operand)}
        if operation in ("data_ptr", "storage_offset"):
            self._addressed |= tensors.keys()
            return
        self._operands |= tensors
        first = result[0] if isinstance(result, tuple) and result else result
        self._gave_numbers |= bool(tensors) and first is not None and not is_torch(first)

    def tighten(self, state: TensorState) -> None:
        """Makes the state cover what was read of its tensor."""
        tensor = state.latest()
        if id(tensor) in self._addressed:
            state.address = tensor.data_ptr()  # type: ignore[union-attr]
        if id(tensor) in self._operands and self._gave_numbers:
            state.keep_values(tensor)
