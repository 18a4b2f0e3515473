"""Fills outputs before a run, so that an element which the kernel leaves alone cannot pass for a result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilelang import _core
from tilelang.engine.metal import MetalExecutable


def poison_byte(dtype: str) -> int:
    """Repeated, it reads as NaN in most floats, and as a huge number in an integer."""
    return 0xFF if "float" in dtype else 0x7F


class _Poisoning:
    """A framework (see `tilelang.utils.frameworks`) whose outputs start full of poison or, with `zeros`, of zeros."""

    def __init__(self, framework: Any, zeros: bool) -> None:
        self._framework = framework
        self._zeros = zeros

    def __getattr__(self, name: str) -> Any:
        return getattr(self._framework, name)

    @property
    def for_hip(self) -> _Poisoning:
        return _Poisoning(self._framework.for_hip, self._zeros)

    def empty(self, dtype: str, *layout: Any) -> Any:
        output = self._framework.empty(dtype, *layout)
        memory, byte = getattr(output, "tensor", output), 0 if self._zeros else poison_byte(dtype)  # Metal's wraps one
        if isinstance(memory, _core.RawArray):
            memory.write(bytes([byte]) * memory.nbytes)
        elif hasattr(memory, "untyped_storage"):
            memory.untyped_storage().fill_(byte)
        else:
            memory.view(f"u{memory.itemsize}").fill(int.from_bytes(bytes([byte]) * memory.itemsize, "little"))
        return output


def call_poisoned(executable: Any, arguments: Sequence[Any], zeros: bool, framework: Any) -> Any:
    """Runs a kernel on outputs that are full of poison, or of zeros. `framework` allocates them, except on Metal."""
    if isinstance(executable, MetalExecutable):
        return executable.call_allocating(arguments, True, lambda own: _Poisoning(own, zeros))
    return executable.call(tuple(arguments), None, True, _Poisoning(framework, zeros))
