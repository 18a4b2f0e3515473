"""Gives torch a CUDA or MPS device whose memory is the CPU's.

Every tensor is really a CPU tensor. Those that the program put on the GPU, and whatever it computes from them, have a
mark on their storage; they answer `.device` and `.is_cuda` as CUDA tensors do, and moving to or from the GPU copies.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from tilelang.simulator import torch_cuda
from tilelang.utils import frameworks

Tensor = torch.Tensor
_MARK = "_on_simulated_gpu"

_ANSWERS: dict[Any, Any] = {
    Tensor.device.__get__: torch_cuda.DEVICE,  # type: ignore[attr-defined]
    Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    Tensor.is_mps.__get__: torch_cuda.DEVICE.type == "mps",  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.get_device: 0,
}
# A GPU adds up products of 16-bit floats in float32. Doing so here is also many times faster on most CPUs.
_PRODUCTS = {torch.matmul, torch.mm, torch.bmm, torch.einsum, torch.nn.functional.linear}
_PRODUCTS |= {Tensor.matmul, Tensor.__matmul__, Tensor.mm, Tensor.bmm}
_NORMAL_DRAWS = {torch.randn, torch.randn_like, Tensor.normal_}


def _storage(tensor: Tensor) -> Any:
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def _on_gpu(tensor: Tensor) -> bool:
    return hasattr(_storage(tensor), _MARK)


def _mark(tensor: Tensor) -> Tensor:
    if (storage := _storage(tensor)) is not None:
        setattr(storage, _MARK, True)
    return tensor


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple) and not (value and isinstance(value[0], float)):
        for item in value:
            yield from _tensors(item)


def _cast_by_autocast(dtype: torch.dtype) -> torch.dtype:
    device = "cuda" if torch.is_autocast_enabled("cuda") else torch_cuda.DEVICE.type
    is_cast = torch.is_autocast_enabled(device) and dtype.is_floating_point and dtype != torch.float64
    return torch.get_autocast_dtype(device) if is_cast else dtype


def _widened(value: Any, dtype: torch.dtype) -> Any:
    """Tensors rounded to `dtype`, as float32."""
    if isinstance(value, list | tuple):
        return [_widened(item, dtype) for item in value]
    return value.to(dtype).float() if isinstance(value, Tensor) else value


def _redraw(tensor: Tensor, *moments: float, **options: Any) -> None:
    """A GPU draws in float32 and rounds. The CPU's own bfloat16 draws are 0.6% zeros, and stop at 3.3 deviations."""
    options = {name: options[name] for name in ("mean", "std", "generator") if name in options}
    tensor.detach().copy_(torch.empty_like(tensor, dtype=torch.float32, device="cpu").normal_(*moments, **options))


def _move(func: Callable[..., Any], tensor: Tensor, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
    """`to`, `cuda` and `cpu`."""
    to_gpu = was_on_gpu = _on_gpu(tensor)
    if func is not Tensor.to:
        to_gpu, args, kwargs = func is Tensor.cuda, [], {k: v for k, v in kwargs.items() if k == "memory_format"}
    elif args and isinstance(args[0], Tensor):
        to_gpu = _on_gpu(args[0])
    elif (device := kwargs.get("device", args[0] if args else None)) is not None and not isinstance(
        device, torch.dtype
    ):
        if to_gpu := torch_cuda.is_gpu(device):
            args, kwargs = (args, {**kwargs, "device": "cpu"}) if "device" in kwargs else (["cpu", *args[1:]], kwargs)
    result = tensor.to(*args, **kwargs)
    if result is tensor and to_gpu != was_on_gpu:
        result = tensor.clone()
    return _mark(result) if to_gpu else result


def _dispatch(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if func in (Tensor.to, Tensor.cuda, Tensor.cpu):
        return _move(func, args[0], list(args[1:]), kwargs)
    if func in _ANSWERS and _on_gpu(args[0]):
        return _ANSWERS[func]
    if func is Tensor.pin_memory:
        return args[0].clone()
    if func is Tensor.type_as and len(args) == 2:
        return _move(Tensor.to, args[0], [args[1]], {})
    if func is torch._C._nn._parse_to:
        return func(*args, **kwargs)

    inputs = list(_tensors((args, list(kwargs.values()))))
    device = kwargs.get("device")
    to_gpu = any(map(_on_gpu, inputs)) if device is None else torch_cuda.is_gpu(device)
    kwargs = {name: value for name, value in kwargs.items() if name != "pin_memory"}
    if to_gpu and device is not None:
        kwargs["device"] = "cpu"
    if to_gpu and func in _PRODUCTS and not kwargs:
        dtypes = {_cast_by_autocast(tensor.dtype) for tensor in inputs}
        if dtypes in ({torch.float16}, {torch.bfloat16}):
            dtype = dtypes.pop()
            return _mark(func(*_widened(args, dtype)).to(dtype))

    result = func(*args, **kwargs)
    if to_gpu and func in _NORMAL_DRAWS and result.dtype in (torch.float16, torch.bfloat16):
        _redraw(result, *(args[1:] if func is Tensor.normal_ else ()), **kwargs)
    if func in (torch.as_tensor, torch.asarray) and device is not None and _on_gpu(result) != to_gpu:
        result = result.clone()  # it may share the memory of its argument
    for tensor in _tensors(result) if to_gpu else ():
        if not any(_storage(tensor) is _storage(given) for given in inputs):
            _mark(tensor)
    return result


class _SimulatedDevice(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _dispatch(func, args, kwargs or {})


def _with_default_device(self: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """torch applies a default device last of all, so that step must know the simulated device too."""
    kwargs = kwargs or {}
    if func in _device._device_constructors() and kwargs.get("device") is None:
        return _dispatch(func, args, {**kwargs, "device": self.device})
    return func(*args, **kwargs)


def _enter_in_new_threads() -> None:
    start = threading.Thread.start

    def start_with_device(thread: threading.Thread) -> None:
        run = thread.run

        def run_with_device() -> None:
            with _SimulatedDevice():
                run()

        thread.run = run_with_device  # type: ignore[method-assign]
        start(thread)

    threading.Thread.start = start_with_device  # type: ignore[method-assign,assignment]


def _enter_in_custom_ops() -> None:
    """torch leaves our mode to run an operator, and picks its function by the real device."""
    register = torch.library.CustomOpDef.register_kernel

    def register_with_device(op: Any, device_types: Any, fn: Any = None, /) -> Any:
        if fn is None:
            return functools.partial(register_with_device, op, device_types)

        @functools.wraps(fn)
        def run_with_device(*args: Any, **kwargs: Any) -> Any:
            with torch._C._EnableTorchFunction(), _SimulatedDevice():
                return fn(*args, **kwargs)

        register(op, "cpu" if device_types in ("cuda", ["cuda"], ("cuda",)) else device_types, run_with_device)
        return fn

    torch.library.CustomOpDef.register_kernel = register_with_device  # type: ignore[method-assign,assignment]


def _enter_in_backward() -> None:
    """torch leaves our mode for a backward pass too, and makes its gradients without it."""
    run, apply = torch.autograd._engine_run_backward, BackwardCFunction.apply
    is_on_gpu = ContextVar("is_on_gpu", default=False)

    def run_with_device(roots: Any, *args: Any, **kwargs: Any) -> Any:
        token = is_on_gpu.set(any(map(_on_gpu, _tensors(roots))))
        try:
            with _SimulatedDevice():
                return run(roots, *args, **kwargs)
        finally:
            is_on_gpu.reset(token)

    def apply_with_device(node: Any, *gradients: Any) -> Any:
        for gradient in _tensors(gradients) if is_on_gpu.get() else ():
            _mark(gradient)
        return apply(node, *gradients)

    vars(torch.autograd).update(_engine_run_backward=run_with_device)
    BackwardCFunction.apply = apply_with_device  # type: ignore[method-assign,assignment]


@functools.cache
def install() -> None:
    """Adapt torch, for the rest of the process."""
    torch_cuda.install()
    _device.DeviceContext.__torch_function__ = _with_default_device  # type: ignore[method-assign]
    _SimulatedDevice().__enter__()
    _enter_in_new_threads()
    _enter_in_custom_ops()
    _enter_in_backward()
    allocate = frameworks.Torch.empty
    frameworks.Torch.empty = lambda *args, **kwargs: _mark(allocate(*args, **kwargs))  # type: ignore[method-assign]
