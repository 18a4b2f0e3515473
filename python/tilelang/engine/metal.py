"""Metal kernels on MPS tensors, through `torch.mps.compile_shader`.

Metal binds buffers, not addresses. So the native launcher is shown each tensor at a made-up address, whose high bits
number its buffer and whose low bits are its offset in that. The launcher checks the arguments, finds the sizes
and chooses the variant as for any target, then lists the launches, which are made here.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tilelang import _core
from tilelang.errors import ArgumentError, ToolchainError
from tilelang.utils import device, frameworks

_OFFSET_BITS = 44
_DLPACK_METAL = 8


class _Tensors(frameworks.Framework):
    """The tensors of one call: its arguments, outputs and scratch."""

    def __init__(self) -> None:
        super().__init__()
        self._torch = sys.modules["torch"]
        self._all: list[Any] = []  # one for each storage
        self._numbers: dict[int, int] = {}  # by the storage's handle
        self._passed: dict[int, Any] = {}  # by their addresses

    def described(self, value: Any) -> Any:
        """What the launcher is shown. Anything but an MPS tensor is itself, for the launcher to take or refuse."""
        if not isinstance(value, self._torch.Tensor):
            if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _DLPACK_METAL:
                raise ArgumentError(f"a Metal kernel takes torch's MPS tensors, not {type(value).__name__}")
            return value
        if value.device.type != "mps":
            return value
        number = self._numbers.setdefault(value.untyped_storage().data_ptr(), len(self._all) + 1)
        if number > len(self._all):
            self._all.append(value)
        address = (number << _OFFSET_BITS) + value.storage_offset() * value.element_size()
        if value.numel():
            self._passed[address] = value
        name = str(value.dtype).removeprefix("torch.").removesuffix("_x2")
        shown: Any = _core.RawArray.describing(name, tuple(value.shape), value.stride(), 0, address, "metal")
        shown.tensor = value
        return shown

    def at(self, address: int) -> Any:
        """A tensor that starts at a made-up address."""
        if address in self._passed:
            return self._passed[address]
        number, offset = divmod(address, 1 << _OFFSET_BITS)
        tensor = self._all[number - 1] if 0 < number <= len(self._all) else None
        if tensor is None or tensor.numel() == 0:  # the kernel does not read it, but Metal wants every slot bound
            return self._torch.empty(16, dtype=self._torch.uint8, device="mps")
        start, rest = divmod(offset, tensor.element_size())
        if rest:
            raise ArgumentError("a Metal kernel cannot be given an address inside an element of a tensor")
        return tensor if start == tensor.storage_offset() else tensor.as_strided((1,), (1,), start)

    def empty(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], gpu: int | None) -> Any:
        placement = {"dtype": frameworks.torch_dtype(dtype), "device": "mps"}
        if strides:
            return self.described(self._torch.empty_strided(shape, strides, **placement))
        return self.described(self._torch.empty(shape, **placement))

    def scratch(self, size: int, gpu: int | None, stream: int | None) -> Any:
        return self.empty("uint8", (size,), (), gpu)

    def current_device(self) -> int:
        return 0


def _is_stand_in(value: Any) -> bool:
    """Whether it is a torch tensor whose memory, if it has any, only an operator can reach."""
    hooks = frameworks.torch_hooks(type(value))
    return hooks is not None and (hooks[1] or value.is_meta)


class MetalExecutable:
    """Stands for a `_core.Executable`. `code(variant)` gives the source and the names of its kernels.

    Where there is a GPU, the usual variant is compiled at once, so that its errors come from the compile.
    """

    def __init__(self, native: _core.Executable, code: Callable[[int], tuple[str, Sequence[str]]]) -> None:
        self._native = native
        self._code = code
        self._kernels: dict[int, list[tuple[str, Any]]] = {}
        if device.has_gpu("metal"):
            self._compiled(0)

    def call(
        self, arguments: Sequence[Any], stream: int | None, validate: bool, framework: None = None, divert: Any = None
    ) -> Any:
        """Check the arguments, allocate the outputs, and put the kernels in torch's queue. Torch always allocates."""
        if divert is not None and (_core.has_dispatch_mode() or any(map(_is_stand_in, arguments))):
            return divert(arguments, stream, validate)
        if stream not in (None, 0, -1):
            raise ArgumentError("torch has one queue for Metal, so a stream cannot be chosen")
        return self.call_allocating(arguments, validate, lambda own: own)

    def call_allocating(self, arguments: Sequence[Any], validate: bool, wrap: Callable[[Any], Any]) -> Any:
        """As `call`, with outputs from the framework that `wrap` makes of ours."""
        if not self._kernels and not device.has_gpu("metal"):
            raise ToolchainError(
                "Metal kernels run on an Apple GPU through torch.mps, which is not available here\n"
                'hint: use a Mac with Apple silicon and torch 2.7 or later, or execution_backend="simulator"'
            )
        tensors = _Tensors()
        shown = tuple(map(tensors.described, arguments))
        results, variant, launches = self._native.record(shown, validate, wrap(tensors))
        for index, grid, block, values in launches:
            name, kernel = self._compiled(variant)[index]
            threads = [blocks * size for blocks, size in zip(grid, block, strict=True)]
            if math.prod(block) > kernel.max_threads_per_threadgroup:
                raise ToolchainError(
                    f"{name} has {math.prod(block)} threads in a block, but its registers leave this GPU room for "
                    f"{kernel.max_threads_per_threadgroup}\nhint: use fewer threads, or smaller fragments"
                )
            if max(threads) >= 2**32:
                raise ArgumentError(f"{name} would have {max(threads)} threads along one axis; Metal counts in 32 bits")
            bound = [tensors.at(value) if is_address else value for is_address, value in values]
            kernel(*bound, threads=threads, group_size=block)
        return [each.tensor for each in results] if isinstance(results, list) else results.tensor

    def _compiled(self, variant: int) -> list[tuple[str, Any]]:
        if variant not in self._kernels:
            source, names = self._code(variant)
            mps = sys.modules["torch"].mps
            if not hasattr(mps, "compile_shader"):
                raise ToolchainError("this torch lacks torch.mps.compile_shader\nhint: pip install --upgrade torch")
            try:
                library = mps.compile_shader(source)
                self._kernels[variant] = [(name, getattr(library, name)) for name in names]
            except (RuntimeError, SyntaxError) as error:  # torch raises the second for an error in the source
                raise ToolchainError(f"{source}\n\nthe Metal compiler failed on the source above:\n{error}") from None
        return self._kernels[variant]
