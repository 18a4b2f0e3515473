"""The outputs of a kernel as empty torch tensors, whose sizes may be symbolic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilelang.errors import ArgumentError
from tilelang.jit.kernel_names import Entry
from tilelang.language.dtypes import dtype
from tilelang.utils.frameworks import torch_dtype

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "truncdiv": operator.floordiv,  # the same, for sizes
    "truncmod": operator.mod,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "cast": lambda value: value,
}


def _variables(size: Any) -> list[Any]:
    return [size] if size.op == "var" else [var for arg in size.args for var in _variables(arg)]


class _Sizes:
    """The values of a function's symbols, which may be torch's symbolic integers."""

    def __init__(self) -> None:
        self._known: list[tuple[Any, Any]] = []

    def value(self, size: Any) -> Any:
        if size.op == "constant":
            return size.value
        if size.op == "var":
            return next((value for var, value in self._known if var.same(size)), 0)
        if size.op not in _ARITHMETIC:
            raise ArgumentError(f"the size {size} cannot be computed in a torch graph")
        return _ARITHMETIC[size.op](*map(self.value, size.args))

    def learn(self, size: Any, given: Any) -> None:
        """If `size` has one unknown symbol, solves for it as the launcher will."""
        unknown = [var for var in _variables(size) if not any(var.same(known) for known, _ in self._known)]
        if not unknown or not all(var.same(unknown[0]) for var in unknown):
            return
        at = []
        for trial in (0, 1):
            self._known.append((unknown[0], trial))
            at.append(self.value(size))
            self._known.pop()
        if at[1] != at[0]:
            self._known.append((unknown[0], (given - at[0]) // (at[1] - at[0])))


def _element(param: Any) -> tuple[str, int, int]:
    """A tensor parameter's element type, its bits in all, and the bits of an element of the tensor that holds it."""
    kind = dtype(param.type)
    name = param.type.removesuffix(f"x{kind.lanes}")
    return name, (8 if name == "bool" else kind.bits) * kind.lanes, 8 * torch_dtype(name).itemsize


def empty_outputs(entry: Entry, args: Sequence[Any]) -> list[torch.Tensor]:
    ir = entry.program.ir
    params = ir.params
    facts = []
    for param, arg in zip((p for i, p in enumerate(params) if i not in entry.outputs), args, strict=True):
        if not hasattr(param, "shape"):
            facts += [] if isinstance(arg, torch.Tensor | None) else [(param, arg)]
        elif arg is not None:
            if not isinstance(arg, torch.Tensor) or arg.dim() != len(param.shape):
                raise ArgumentError(f"kernel {ir.name} input {param.name} expected a tensor of {len(param.shape)} axes")
            shape = [*arg.shape[:-1], *(last * 8 * arg.element_size() // _element(param)[1] for last in arg.shape[-1:])]
            facts += [*zip(param.shape, shape, strict=True), *zip(param.strides, arg.stride(), strict=True)]
    sizes = _Sizes()
    for size, given in [fact for fact in facts if fact[0].op == "var"] + facts * 2:
        sizes.learn(size, given)

    on_host = entry.program.settings.simulate or "cpu" in entry.program.settings.target.keys
    gpu = "mps" if entry.program.settings.target.kind.name == "metal" else "cuda"
    device = next((arg.device for arg in args if isinstance(arg, torch.Tensor)), "cpu" if on_host else gpu)
    outputs = []
    for param in (params[index] for index in entry.outputs):
        name, bits, stored_bits = _element(param)
        shape, strides = [*map(sizes.value, param.shape)], [*map(sizes.value, param.strides)]
        if bits == stored_bits:
            outputs.append(torch.empty_strided(shape, strides, dtype=torch_dtype(name), device=device))
        else:
            shape[-1] = (shape[-1] * bits + stored_bits - 1) // stored_bits
            outputs.append(torch.empty(shape, dtype=torch_dtype(name), device=device))
    return outputs
