"""What the native launcher needs of each tensor library: memory for outputs and scratch, and the current stream.

`gpu` is a device index, or `None` for the CPU. A stream is a raw handle.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib.util
import math
import numbers
import sys
from collections.abc import Iterator
from typing import Any

from tilelang import _core
from tilelang.errors import ArgumentError
from tilelang.forks import cached_property

# Element types that libraries lack, or keep in another way.
_STORED_AS = {"int4": "int8", "uint4": "uint8", "tfloat32": "float32", "custom[tfloat32]": "float32", "handle": "int64"}
_ALIGNMENT = 64
_DLPACK_CPU, _DLPACK_ROCM = (1, 3, 11), 10
_DEFAULT_STREAMS = (0, 1)  # the second is CUDA's explicit name for the first


@functools.cache
def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


@functools.cache
def torch_dtype(name: str) -> Any:
    import torch

    name = {"float8_e4m3": "float8_e4m3fn", "float4_e2m1fn": "float4_e2m1fn_x2", **_STORED_AS}.get(name, name)
    return getattr(torch, name, torch.uint8) if name.startswith("float4") else getattr(torch, name)


@functools.cache
def numpy_dtype(name: str) -> Any:
    import numpy as np

    name = {"float8_e4m3": "float8_e4m3fn", "float4_e2m1fn": "uint8", **_STORED_AS}.get(name, name)
    return np.dtype(name if hasattr(np, name + "_" * (name == "bool")) else getattr(__import__("ml_dtypes"), name))


class Framework:
    """A library of which only DLPack is known. Its outputs are made by NumPy, torch or CuPy, then handed over."""

    kind = "cuda"
    # Whether freed memory is used again only by later work on the library's current stream. If it is not, the launcher
    # keeps the tensors until the kernel ends.
    frees_in_stream_order = False

    def __init__(self, module: str = "") -> None:
        self.module = module

    @cached_property
    def for_hip(self) -> Framework:
        """The same library, where `gpu` is an AMD one."""
        if self.kind == "hip":
            return self
        twin = copy.copy(self)
        twin.kind = "hip"
        return twin

    def empty(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], gpu: int | None) -> Any:
        if gpu is None:
            return NumPy().empty(dtype, shape, strides, gpu)
        return self.empty_on(self.current_stream(gpu), dtype, shape, strides, gpu)

    def empty_on(self, stream: int, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], gpu: int) -> Any:
        """A tensor from the stream's own pool: freed memory is used again in the order of the stream that took it."""
        allocator = self if self.frees_in_stream_order else _gpu_allocator()
        if allocator is None:
            raise ArgumentError("outputs on a GPU are allocated by torch or CuPy; install one, or pass every tensor in")
        with allocator.using(stream, gpu):
            return allocator.empty(dtype, shape, strides, gpu)

    def scratch(self, size: int, gpu: int | None, stream: int | None) -> Any:
        """`None` leaves it to the driver."""
        if gpu is not None and not self.frees_in_stream_order and "torch" not in sys.modules:
            return None
        if gpu is None or stream is None or stream == self.current_stream(gpu):
            return self.empty("uint8", (size,), (), gpu)
        return self.empty_on(stream, "uint8", (size,), (), gpu)

    def using(self, stream: int, gpu: int) -> contextlib.AbstractContextManager[Any]:
        """A scope in which this is the library's current stream."""
        return contextlib.nullcontext()

    def current_device(self) -> int:
        return _core.hip_current_device() if self.kind == "hip" else _core.cuda_current_device()

    def current_stream(self, gpu: int) -> int:
        return 0

    def export(self, tensor: Any, stream: int | None, caller: Framework) -> tuple[Any, str | None]:
        """A DLPack capsule, and the element type if the capsule names another.

        The tensor is ready for work on `stream`, or else on the current stream of `caller`.
        """
        kind, index = tensor.__dlpack_device__()
        options = {}
        if kind not in _DLPACK_CPU:
            default = 0 if kind == _DLPACK_ROCM else 1  # how DLPack spells each vendor's default stream
            options["stream"] = (caller.current_stream(index) if stream is None else stream) or default
        try:
            return tensor.__dlpack__(max_version=(1, 3), **options), None
        except TypeError:
            return tensor.__dlpack__(**options), None

    def adopt(self, output: Any, gpu: int | None, stream: int) -> Any:
        """An output that `stream` is writing as this library's own tensor, if the library can import one."""
        for name in () if self.frees_in_stream_order else (self.module, f"{self.module}.dlpack"):
            if convert := getattr(sys.modules.get(name), "from_dlpack", None):
                if gpu is None:
                    return convert(output)
                with framework_of(type(output)).using(stream, gpu):  # an importer waits for the current stream
                    return convert(output)
        return output


def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The number of elements from a tensor's first to its last."""
    if not strides or 0 in shape:
        return math.prod(shape)
    return 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


class NumPy(Framework):
    def empty(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], gpu: int | None) -> Any:
        import numpy as np

        element = numpy_dtype(dtype)
        memory = np.empty(_span(shape, strides) * element.itemsize + _ALIGNMENT, np.uint8)
        start = -memory.__array_interface__["data"][0] % _ALIGNMENT
        return np.ndarray(shape, element, memory, start, [stride * element.itemsize for stride in strides] or None)


@functools.cache
def _torch_placement(dtype: str, gpu: int | None) -> tuple[Any, Any, Any]:
    torch = sys.modules["torch"]
    return torch, torch_dtype(dtype), torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


class Torch(Framework):
    frees_in_stream_order = True

    def empty(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], gpu: int | None) -> Any:
        torch, element, device = _torch_placement(dtype, gpu)
        if strides:
            return torch.empty_strided(shape, strides, dtype=element, device=device)
        return torch.empty(size=shape, dtype=element, device=device)  # a positional tuple is parsed more slowly

    def using(self, stream: int, gpu: int) -> contextlib.AbstractContextManager[Any]:
        cuda = sys.modules["torch"].cuda
        return cuda.stream(cuda.default_stream(gpu) if stream in _DEFAULT_STREAMS else cuda.ExternalStream(stream, gpu))

    def current_device(self) -> int:
        return sys.modules["torch"].cuda.current_device()

    def current_stream(self, gpu: int) -> int:
        return sys.modules["torch"].cuda.current_stream(gpu).cuda_stream

    def export(self, tensor: Any, stream: int | None, caller: Framework) -> tuple[Any, str | None]:
        """For a torch without DLPack's C interface. Before 2.9, it exports no floats of 8 bits or fewer."""
        torch, plain, name = sys.modules["torch"], tensor, None
        if tensor.is_floating_point() and tensor.element_size() == 1:
            plain, name = plain.view(torch.uint8), str(tensor.dtype).removeprefix("torch.")
        return torch.utils.dlpack.to_dlpack(plain), name

    def unwrapped(self, tensor: Any) -> Any:
        """For a class with a `__torch_dispatch__` of its own: the tensor that has its memory, or why there is none."""
        if hasattr(type(tensor), "trigger_wait"):  # the result of an asynchronous collective
            return tensor.trigger_wait()
        with contextlib.suppress(RuntimeError):
            storage = tensor.untyped_storage()
            if storage.device.type != "meta" and storage.data_ptr() != 0:
                return tensor
        hint = "; pass its to_local()" if hasattr(type(tensor), "to_local") else ""
        return f"a {type(tensor).__name__}, which has no memory of its own{hint}"


def torch_hooks(cls: Any) -> tuple[bool, bool] | None:
    """Whether a class of torch tensors has its own `__torch_function__` and `__torch_dispatch__`; else `None`."""
    torch = sys.modules.get("torch")
    if torch is None or not issubclass(cls, torch.Tensor):
        return None
    return cls not in (torch.Tensor, torch.nn.Parameter), cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def torch_functions() -> dict[str, Any]:
    """What the launcher asks of torch on each call. See src/bindings/torch_tensors.cc."""
    import torch
    from torch.utils import _python_dispatch

    native = torch._C

    def increment_each(tensors: tuple[Any, ...]) -> None:
        with native.DisableTorchFunction():
            for tensor in tensors:
                if not tensor.is_inference():
                    native._increment_version(tensor)

    return {
        "is_neg": torch.Tensor.is_neg,
        "is_conj": torch.Tensor.is_conj,
        "numel": torch.Tensor.numel,
        "storage_offset": torch.Tensor.storage_offset,
        "increment_versions": native._increment_version if torch.__version__ >= "2.5" else increment_each,
        "dispatch_modes": native._len_torch_dispatch_stack,
        "has_pre_dispatch_mode": functools.partial(
            native._dispatch_tls_is_dispatch_key_included, native.DispatchKey.PreDispatch
        ),
        "is_tracing": native._is_tracing,
        "has_function_mode": native._is_torch_function_mode_enabled,
        "is_deterministic": native._get_deterministic_algorithms,
        "hooks_off": native.DisableTorchFunction,
        "mode_flags": vars(_python_dispatch),
        "any_mode_flag": "_is_in_torch_dispatch_mode",
    }


def torch_allocator(dtype: str, on_gpu: bool) -> tuple[Any, Any, Any]:
    """The `empty_strided` of Inductor's generated code, the dtype to give it, and what tells the GPU that it uses."""
    native = sys.modules["torch"]._C
    if on_gpu:
        return native._dynamo.guards._empty_strided_cuda, torch_dtype(dtype), native._cuda_getDevice
    return native._dynamo.guards._empty_strided_cpu, torch_dtype(dtype), None


class CuPy(Framework):
    frees_in_stream_order = True

    def current_stream(self, gpu: int) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(gpu).ptr

    @contextlib.contextmanager
    def using(self, stream: int, gpu: int) -> Iterator[None]:
        cuda = sys.modules["cupy"].cuda
        with cuda.Device(gpu), cuda.Stream.null if stream in _DEFAULT_STREAMS else cuda.ExternalStream(stream, gpu):
            yield

    def empty(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], gpu: int | None) -> Any:
        cupy, element = sys.modules["cupy"], numpy_dtype(dtype)
        with cupy.cuda.Device(gpu):
            if not strides:
                return cupy.empty(shape, element)
            memory = cupy.empty(_span(shape, strides), element).data
            return cupy.ndarray(shape, element, memory, tuple(stride * element.itemsize for stride in strides))


class Raw(Framework):
    """Our own `RawArray`, which works on the default stream."""

    frees_in_stream_order = True

    def empty(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...], gpu: int | None) -> Any:
        array: Any = _core.RawArray(dtype, shape, strides, gpu, kind=self.kind)
        array.layout = {"dtype": dtype, "shape": shape, "strides": strides}
        return array

    def scratch(self, size: int, gpu: int | None, stream: int | None) -> Any:
        return None if stream else self.empty("uint8", (size,), (), gpu)


_FRAMEWORKS = {"torch": Torch, "numpy": NumPy, "cupy": CuPy}


def _gpu_allocator() -> Framework | None:
    package = "torch" if has_torch() else "cupy"
    try:
        importlib.import_module(package)
    except ModuleNotFoundError:
        return None
    return _framework_named(package)


def default_framework(on_gpu: bool) -> Framework:
    """For a call without tensor arguments: torch if the program uses it."""
    if "torch" in sys.modules:
        return Torch()
    return Framework() if on_gpu else NumPy()


def is_tensor(value: Any) -> bool:
    """Whether `value` is a tensor of any framework. A NumPy scalar is not, although NumPy 2.6 gives it `__dlpack__`."""
    return hasattr(type(value), "__dlpack__") and not isinstance(
        value, getattr(sys.modules.get("numpy"), "generic", ())
    )


def is_numpy_array(cls: type) -> bool:
    return "numpy" in sys.modules and issubclass(cls, sys.modules["numpy"].ndarray)


@functools.cache
def _framework_named(package: str) -> Framework:
    return _FRAMEWORKS.get(package, Framework)(package)


def framework_of(cls: type) -> Framework:
    if cls is _core.RawArray:
        return Raw()
    packages = [base.__module__.partition(".")[0] for base in cls.__mro__]
    known = (package for package in _FRAMEWORKS if package in packages)
    return _framework_named(next(known, {"jaxlib": "jax"}.get(packages[0], packages[0])))


def as_number(value: Any) -> int | float | bool | None:
    """The Python number for a NumPy scalar or the like; `None` for anything else."""
    if "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].generic):
        value = value.item()
        return value if isinstance(value, int | float) else None
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)  # type: ignore[call-overload]
    return None
