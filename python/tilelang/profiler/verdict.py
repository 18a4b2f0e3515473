"""Judges a run of a kernel against its reference, for the profiler and the tuner alike.

`atol`, `rtol` and a share of mismatches alone let these wrong kernels through, so each has a test of its own:

    a tail of 0.6% that is never written      it holds the poison after one run, and zeros after a run that began so
    one row of NaNs in a thousand             no NaN or infinity may stand where the reference has a number
    a softmax that is 60% off, below `atol`   the error is also measured against the size of the reference
    `X += 5` in place, with no output         inputs that the kernel writes are compared as well
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tilelang.engine.param import KernelParam
from tilelang.profiler.poison import poison_byte
from tilelang.utils.frameworks import numpy_dtype
from tilelang.utils.tensor import as_numbers, index_at, torch_assert_close

_LEAST_RELATIVE_ERROR = 0.02  # that the test against the reference's size allows, however tight `rtol` and `atol` are
_MOST_ROUNDING_ERROR = 0.5
_ROUNDING_STEPS = 8
_LEAST_OUTLIERS = 0.01
_FLOAT4_VALUES = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def output_list(outputs: Any) -> list[Any]:
    return [] if outputs is None else list(outputs) if isinstance(outputs, list | tuple) else [outputs]


class Run(NamedTuple):
    """The outputs of a kernel or a reference, and its inputs afterwards: `None` for those that a kernel only reads."""

    outputs: list[Any]
    inputs: list[Any]


class Pair(NamedTuple):
    """One tensor to compare. `before` is given if the kernel wrote it in place."""

    name: str
    param: KernelParam
    actual: Any
    expected: Any
    before: Any = None


def _bytes(tensor: Any) -> Any:
    """A row for each element."""
    if not hasattr(tensor, "data_ptr"):
        return np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).reshape(-1, tensor.itemsize)
    flat = tensor.detach().contiguous().view(-1).as_strided((tensor.numel(),), (1,))
    return flat.view(sys.modules["torch"].uint8).reshape(-1, tensor.element_size())


def differs(a: Any, b: Any) -> bool:
    """Whether two tensors of one framework, type and shape differ in any bit."""
    return hasattr(a, "itemsize") and not (_bytes(a) == _bytes(b)).all()


def _is_packed(param: KernelParam, tensor: Any) -> bool:
    return not param.is_boolean() and param.tilelang_dtype().bits == 4 and getattr(tensor, "itemsize", 0) == 1


def _nibbles(tensor: Any) -> Any:
    raw = _bytes(tensor)
    raw = raw.cpu().numpy() if hasattr(raw, "data_ptr") else raw
    return np.concatenate([raw & 15, raw >> 4], axis=1).reshape(*tensor.shape[:-1], -1)


def readable(param: KernelParam, tensor: Any) -> Any:
    """The tensor in a type that its framework can compute with."""
    if _is_packed(param, tensor):
        signed = [*range(8), *range(-8, 0)]
        values = _FLOAT4_VALUES if param.is_float4() else range(16) if param.is_unsigned() else signed
        return np.array(values, np.float32)[_nibbles(tensor)]
    if "float8" not in str(getattr(tensor, "dtype", "")):
        return tensor
    return tensor.float() if hasattr(tensor, "float") else tensor.astype("float32")


class _Precision(NamedTuple):
    step: float = 0  # between neighbouring values, relative to them
    least: float = 0  # above zero
    most: float = math.inf


def _precision(param: KernelParam) -> _Precision:
    name = str(param.dtype).removeprefix("torch.").removesuffix(f"x{param.tilelang_dtype().lanes}")
    if "float" not in name:
        return _Precision()
    facts = ml_dtypes.finfo(ml_dtypes.float4_e2m1fn if param.is_float4() else numpy_dtype(name))
    return _Precision(float(facts.eps), float(facts.smallest_subnormal), float(facts.max))


def _is_finite(values: Any) -> Any:
    return abs(values) < math.inf


def _size(values: Any) -> float:
    """The root mean square of the finite values."""
    values = abs(values[_is_finite(values)])
    top = float(values.max()) if len(values) else 0
    return top and top * float(((values / top) ** 2).mean()) ** 0.5


def _refuse(wrong: Any, name: str, shape: Sequence[int], problem: str, allowed: int = 0) -> None:
    if (count := int(wrong.sum())) > allowed:
        raise AssertionError(f"{count} of {len(wrong)} elements of {name} {problem}, first at {index_at(wrong, shape)}")


@dataclass(frozen=True)
class Judge:
    """The parameters of a kernel's inputs and outputs, with the inputs as they were before either side ran."""

    input_params: Sequence[KernelParam]
    output_params: Sequence[KernelParam]
    before: Sequence[Any]
    kept: Collection[int] = ()  # inputs that are known to be no workspace

    def pairs(self, ours: Run, theirs: Run) -> list[Pair]:
        """What is to be compared with what.

        A written input counts if the reference changes it too, or if it is `kept`; otherwise it is a workspace. The
        reference of a kernel with no outputs may also return the written inputs' new values, in order.
        """
        written = [index for index, value in enumerate(ours.inputs) if value is not None]

        def in_place(index: int, expected: Any) -> Pair:
            before = self.before[index]
            actual = before if ours.inputs[index] is None else ours.inputs[index]
            return Pair(f"input {index}", self.input_params[index], actual, expected, before)

        if not ours.outputs and theirs.outputs and len(theirs.outputs) == len(written):
            return list(map(in_place, written, theirs.outputs))
        if len(ours.outputs) != len(theirs.outputs):
            raise AssertionError(
                f"the kernel returns {len(ours.outputs)} outputs, but the reference {len(theirs.outputs)}"
            )
        considered = written if ours.outputs else range(len(self.before))
        changed = [index for index in considered if differs(self.before[index], theirs.inputs[index])]
        changed += [index for index in written if index in self.kept and index not in changed]
        returned = zip(self.output_params, ours.outputs, theirs.outputs, strict=True)
        return [
            *(Pair(f"output {index}", *each) for index, each in enumerate(returned)),
            *(in_place(index, theirs.inputs[index]) for index in (changed if ours.outputs else changed or written)),
        ]

    def check_by(self, check: Callable[[list[Any], list[Any]], Any], ours: Run, theirs: Run) -> None:
        """The user's function judges the outputs; if the kernel has none, the inputs that it writes."""
        pairs = [pair for pair in self.pairs(ours, theirs) if pair.before is None or not ours.outputs]
        if check([pair.actual for pair in pairs], [pair.expected for pair in pairs]) is False:
            raise AssertionError("manual_check_prog returned False")

    def check(self, run: Callable[[bool], Run], theirs: Run, rtol: float, atol: float, ratio: float) -> None:
        """Raises `AssertionError` unless the kernel agrees. `run(zeros)` runs it on outputs of poison or of zeros."""
        rounding = max((_precision(param).step for param in (*self.input_params, *self.output_params)), default=0)
        share = max(_LEAST_RELATIVE_ERROR, rtol + atol, min(_ROUNDING_STEPS * rounding, _MOST_ROUNDING_ERROR))
        for position, pair in enumerate(self.pairs(run(False), theirs)):
            if pair.expected is None:
                continue
            actual, expected = readable(pair.param, pair.actual), readable(pair.param, pair.expected)
            unwritten = None if pair.before is not None else _unwritten(pair, lambda: run(True).outputs[position])
            if hasattr(expected, "shape") and actual.shape == expected.shape:
                with np.errstate(all="ignore"):
                    _check_defined(pair, actual, expected, unwritten)
            torch_assert_close(actual, expected, rtol, atol, ratio, base_name="tilelang", ref_name="ref")
            with np.errstate(all="ignore"):
                _check_size(pair, actual, expected, share, max(ratio, _LEAST_OUTLIERS))


def _unwritten(pair: Pair, from_zeros: Callable[[], Any]) -> Any:
    """Where an output keeps whatever it held at the start; `None` if nowhere."""

    def holds(tensor: Any, byte: int) -> Any:
        if _is_packed(pair.param, tensor):
            return (_nibbles(tensor).reshape(-1, 2) == [byte & 15, byte >> 4]).reshape(-1)
        return (_bytes(tensor) == byte).all(1)

    poisoned = holds(pair.actual, poison_byte(str(pair.param.dtype)))
    return poisoned & holds(from_zeros(), 0) if poisoned.any() else None


def _check_defined(pair: Pair, actual: Any, expected: Any, unwritten: Any) -> None:
    """These faults count even in a single element."""
    ours, theirs = as_numbers(actual, expected)
    if pair.before is not None:
        before = as_numbers(readable(pair.param, pair.before), expected)[0]
        change = abs(theirs - before)
        is_plain = (change > 4 * _precision(pair.param).step * abs(theirs)) & (change > _size(change) / 10)
        _refuse((ours == before) & is_plain, pair.name, actual.shape, "keep the value that the reference changes")
    elif unwritten is not None:
        is_wanted = as_numbers(unwritten, expected)[0] * (theirs == theirs) != 0
        _refuse(is_wanted, pair.name, actual.shape, "are never written")
    is_in_range = abs(theirs) < _precision(pair.param).most / 2  # nearer the limit, rounding may overflow
    is_new = ((ours != ours) & (theirs == theirs)) | (~_is_finite(ours) & is_in_range)
    _refuse(is_new, pair.name, actual.shape, "are NaN or infinite where the reference is not")


def _check_size(pair: Pair, actual: Any, expected: Any, share: float, outliers: float) -> None:
    """`atol` is made for results of about 1. For those this test follows from the usual one, and adds nothing."""
    ours, theirs = as_numbers(actual, expected)
    if not (size := _size(theirs)):
        return
    allowed = abs(theirs).clip(size, None) * share + _precision(pair.param).least
    problem = f"are off by more than {share:.0%} of the reference's size, {size:.3g} (a larger rtol allows that)"
    _refuse(abs(ours - theirs) > allowed, pair.name, actual.shape, problem, int(len(ours) * outliers))
