"""The inputs of a search, and the judgement of outputs against the reference."""

from __future__ import annotations

import hashlib
import itertools
import math
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

from tilelang.autotuner.bench import Array
from tilelang.autotuner.param import ProfileArgs
from tilelang.autotuner.sizes import concrete
from tilelang.autotuner.trial import plain
from tilelang.engine.examples import extents, has_values
from tilelang.engine.param import KernelParam
from tilelang.forks import cached_property
from tilelang.profiler import do_bench
from tilelang.profiler.verdict import Judge, Run, output_list
from tilelang.utils import frameworks
from tilelang.utils.frameworks import is_tensor
from tilelang.utils.tensor import get_tensor_supply, span

SMALL_BYTES = 4 * 2**20  # tensors up to this size cross between processes in no time worth saving
_numbers = itertools.count()


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def to_array(tensor: Any) -> Array:
    import numpy as np

    shape = tuple(tensor.shape)
    if hasattr(tensor, "data_ptr"):
        strides, address = tuple(tensor.stride()), tensor.data_ptr()
        flat = tensor.detach().as_strided((span(shape, strides),), (1,)).view(sys.modules["torch"].uint8).cpu().numpy()
    else:
        tensor = tensor.get() if hasattr(tensor, "get") else np.asarray(tensor)
        tensor = tensor.copy() if any(stride < 0 for stride in tensor.strides) else tensor
        strides, address = tuple(stride // tensor.itemsize for stride in tensor.strides), tensor.ctypes.data
        flat = np.lib.stride_tricks.as_strided(
            tensor.view(f"V{tensor.itemsize}"), (span(shape, strides),), (tensor.itemsize,)
        )
    return Array(dtype_name(tensor).removesuffix("_x2"), shape, strides, flat.tobytes(), address % 256)


def from_array(array: Array, like: Any) -> Any:
    """A tensor of the framework and on the device of `like`."""
    import numpy as np

    raw = np.frombuffer(bytearray(array.data), np.uint8)
    strides = array.strides or [math.prod(array.shape[axis + 1 :]) for axis in range(len(array.shape))]
    if hasattr(like, "data_ptr"):
        torch, dtype = sys.modules["torch"], frameworks.torch_dtype(array.dtype)
        flat = torch.from_numpy(raw).view(dtype) if raw.size else torch.empty(0, dtype=dtype)
        return flat.to(like.device).as_strided(array.shape, strides)
    dtype = frameworks.numpy_dtype(array.dtype)
    return np.ndarray(array.shape, dtype, raw, 0, [stride * dtype.itemsize for stride in strides])


def describe_inputs(values: Sequence[Any]) -> list[Any]:
    """What of the inputs may decide a time: scalars, layouts, and the contents of index and mask tensors."""

    def describe(value: Any) -> Any:
        if not is_tensor(value):
            return plain(value)
        steers = dtype_name(value) in ("bool", "int32", "int64")
        strides = value.stride() if hasattr(value, "stride") else getattr(value, "strides", None)
        return [
            dtype_name(value),
            list(value.shape),
            strides,
            steers and hashlib.sha256(to_array(value).data).hexdigest(),
        ]

    return list(map(describe, values))


class InputSet:
    """One copy of the inputs. The tensors that it was made from are never passed to anything."""

    def __init__(self, values: Sequence[Any], profile: ProfileArgs) -> None:
        self.number = next(_numbers)
        self.arrays = [to_array(value) if is_tensor(value) else frameworks.as_number(value) for value in values]
        self.is_small = sum(len(array.data) for array in self.arrays if isinstance(array, Array)) <= SMALL_BYTES
        self.values = values
        self._profile = profile

    def _copies(self) -> list[Any]:
        pairs = zip(self.arrays, self.values, strict=True)
        return [from_array(array, value) if isinstance(array, Array) else value for array, value in pairs]

    @cached_property
    def expected(self) -> Run:
        assert self._profile.ref_prog is not None
        copies = self._copies()
        return Run(output_list(self._profile.ref_prog(*copies)), copies)

    def check(
        self,
        inputs: Sequence[KernelParam],
        outputs: Sequence[KernelParam],
        kept: Collection[int],
        run: Callable[[bool], Any],
    ) -> None:
        """Raises unless a kernel agrees with the reference. `run` is its `Bench.run`; `Judge` explains the rest."""
        profile, expected = self._profile, self.expected
        example = next(filter(is_tensor, [*self.values, *expected.outputs]), None)

        def fetched(zeros: bool) -> Run:
            return Run(*([array and from_array(array, example) for array in arrays] for arrays in run(zeros)))

        judge = Judge(inputs, outputs, self._unchanged, kept)
        if profile.manual_check_prog is not None:
            judge.check_by(profile.manual_check_prog, fetched(False), expected)
        else:
            judge.check(fetched, expected, profile.rtol, profile.atol, profile.max_mismatched_ratio)

    @cached_property
    def _unchanged(self) -> list[Any]:
        return self._copies()

    def time_reference(self, device: Any, budget_ms: float) -> float | None:
        """With the search's counts of calls, or fewer if those would overrun the budget. `None` with no reference."""
        profile, reference = self._profile, self._profile.ref_prog
        if reference is None:
            return None
        copies = self._copies()

        def timed(warmup: int, calls: int) -> float:
            counts: Any = {"_n_warmup": max(warmup, 1), "_n_repeat": max(calls, 1)}
            return do_bench(lambda: reference(*copies), backend=profile.backend, device=device, **counts)

        if budget_ms == math.inf:
            return timed(profile.warmup, profile.rep)
        first = timed(1, 1)
        calls = min(int(budget_ms / max(first, 1e-3)), profile.rep)
        return timed(1, calls) if calls > 1 else first


def can_be_made_up(params: Sequence[KernelParam]) -> bool:
    return not any(param.is_scalar() or not all(isinstance(size, int) for size in param.shape) for param in params)


class Inputs:
    """Gives each candidate its inputs.

    They are those captured; else from `supply_prog`; else `own`, the arguments of an eager call, if those are given;
    else made up by `supply_type`.
    """

    def __init__(
        self, profile: ProfileArgs, captured: Sequence[Any] | None, own: Sequence[Any] | None, device: Any
    ) -> None:
        self._profile = profile
        self.captured = captured
        self._own = None if captured is not None or profile.supply_prog else own
        self._make_up = get_tensor_supply(profile.supply_type, device)
        self._sets: dict[str, InputSet] = {}
        self._lock = threading.Lock()

    @property
    def given(self) -> Sequence[Any] | None:
        """The values that serve all candidates, if there are such."""
        return self._own if self.captured is None else self.captured

    def are_possible(self, params: Sequence[KernelParam]) -> bool:
        return self.given is not None or self._profile.supply_prog is not None or can_be_made_up(params)

    def for_params(self, params: Sequence[KernelParam]) -> InputSet:
        """Small inputs are made anew for each candidate, unless `cache_input_tensors` is set; large ones are shared."""
        key = "" if self.given is not None else repr(params)
        with self._lock:
            known = self._sets.get(key)
            if known is None or (key and known.is_small and not self._profile.cache_input_tensors):
                known = self._sets[key] = InputSet(self._values(params), self._profile)
            return known

    def _values(self, params: Sequence[KernelParam]) -> Sequence[Any]:
        if self.captured is not None:
            return self.captured
        if self._profile.supply_prog is not None:
            return list(self._profile.supply_prog(list(params)))
        if self._own is None:
            return list(map(self._make_up, params))
        return [self._usable(param, value) for param, value in zip(params, self._own, strict=True)]

    def _usable(self, param: KernelParam, value: Any) -> Any:
        """A tensor that has a shape but no values, as while torch traces, is replaced by a made-up one."""
        if param.is_scalar():
            return concrete(value)
        if value is None or has_values(value):
            return value
        return self._make_up(KernelParam(param.dtype, list(map(concrete, extents(param, value))), param.strides))
