"""Made-up inputs for kernels, and the comparison of results."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

from tilelang.engine.param import KernelParam
from tilelang.utils import frameworks


class TensorSupplyType(enum.Enum):
    """How generated inputs are filled."""

    Integer = 1
    Uniform = 2
    Normal = 3
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7


def map_torch_type(dtype: object) -> Any:
    """The torch dtype that holds elements of `dtype`."""
    return frameworks.torch_dtype(str(dtype))


def is_float8_dtype(dtype: object) -> bool:
    """Whether a dtype, ours or a framework's, is a float of eight bits."""
    return "float8" in str(dtype)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The number of elements from a tensor's first to its last."""
    return 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)) if all(shape) else 0


def _integer_range(param: KernelParam) -> tuple[int, int]:
    """The half-open range that `TensorSupplyType.Integer` draws from."""
    if param.is_boolean():
        return 0, 2
    if param.is_float4():
        return 0, 16
    return (0, 3) if param.is_unsigned() else (-128, 128) if param.is_float8() else (-2, 3)


def _effective(supply: TensorSupplyType, param: KernelParam) -> TensorSupplyType:
    name = str(param.dtype)
    if supply is TensorSupplyType.Auto:
        is_common_float = name in ("float16", "bfloat16", "float32") or "tfloat32" in name
        return TensorSupplyType.Uniform if is_common_float else TensorSupplyType.Integer
    if name == "int8" and supply in (TensorSupplyType.Uniform, TensorSupplyType.Normal):
        return TensorSupplyType.One
    return supply


def _torch_values(supply: TensorSupplyType, param: KernelParam, shape: list[int], device: Any) -> Any:
    import torch

    dtype = param.torch_dtype()
    if supply is TensorSupplyType.Integer:
        values = torch.randint(*_integer_range(param), shape, device=device, dtype=torch.int16)
    else:
        values = torch.empty(
            shape, device=device, dtype=dtype if dtype.is_floating_point and dtype.itemsize > 1 else None
        )
        if supply is TensorSupplyType.Uniform:
            values.uniform_(-1, 1)
        elif supply in (TensorSupplyType.Normal, TensorSupplyType.Randn):
            values.normal_(-1 if supply is TensorSupplyType.Normal else 0, 1)
        else:
            values.fill_(supply is TensorSupplyType.One)
    return values.to(torch.uint8).view(dtype) if param.is_float4() else values.to(dtype)


def _numpy_values(supply: TensorSupplyType, param: KernelParam, shape: list[int]) -> Any:
    import numpy as np

    values: Any
    if supply is TensorSupplyType.Integer:
        values = np.random.randint(*_integer_range(param), shape)
    elif supply is TensorSupplyType.Uniform:
        values = np.random.uniform(-1, 1, shape)
    elif supply in (TensorSupplyType.Normal, TensorSupplyType.Randn):
        values = np.random.normal(-1 if supply is TensorSupplyType.Normal else 0, 1, shape)
    else:
        values = np.full(shape, supply is TensorSupplyType.One)
    return np.asarray(values).astype(frameworks.numpy_dtype(str(param.dtype)))


def get_tensor_supply(
    supply_type: TensorSupplyType = TensorSupplyType.Integer, device: Any = None
) -> Callable[[KernelParam], Any]:
    """The function that makes a tensor for a parameter, on `device` (by default the current GPU, if there is one).

    Tensors are torch's, drawn from its global generator; NumPy arrays if torch is not installed. They have the strides
    that the parameter declares. Any object with a `dtype` and a `shape` serves as a parameter.
    """

    def supply(param: KernelParam) -> Any:
        if not isinstance(param, KernelParam):
            param = KernelParam(param.dtype, list(param.shape))
        if param.is_scalar():
            raise ValueError("a scalar parameter cannot be given a made-up value; pass the inputs yourself")
        if not all(isinstance(extent, int) for extent in param.shape):
            raise ValueError(
                f"a tensor of the symbolic shape {param.shape} cannot be made up; pass the inputs yourself"
            )
        shape, strides, kind = param.storage_shape(), param.storage_strides(), _effective(supply_type, param)
        is_dense = strides == KernelParam(param.dtype, param.shape).storage_strides()
        drawn = shape if is_dense else [span(shape, strides)]
        if not frameworks.has_torch():
            import numpy as np

            values = _numpy_values(kind, param, drawn)
            steps = [stride * values.itemsize for stride in strides]
            return values if is_dense else np.ndarray(shape, values.dtype, values.view(np.uint8), 0, steps)
        import torch

        default = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        values = _torch_values(kind, param, drawn, device or default)
        return values if is_dense else values.as_strided(shape, strides)

    return supply


def _attribute(tensor: Any, name: str) -> Any:
    """In a form that is the same for torch and NumPy."""
    if name == "shape":
        return tuple(tensor.shape)
    if name == "stride":
        return tensor.stride() if hasattr(tensor, "stride") else tuple(n // tensor.itemsize for n in tensor.strides)
    return str(getattr(tensor, name, {"device": "cpu", "layout": "strided"}.get(name))).removeprefix("torch.")


def as_numbers(a: Any, b: Any) -> tuple[Any, Any]:
    """Two tensors, flattened, as floats of one type and framework."""
    names = {_attribute(tensor, "dtype") for tensor in (a, b)}
    common = "complex128" if any("complex" in name for name in names) else "float64"
    if hasattr(a, "data_ptr") and hasattr(b, "data_ptr"):
        import torch

        narrow = all(t.dtype.is_floating_point or t.itemsize < 4 for t in (a, b)) and "float64" not in names
        a, b = (t.detach().to(a.device, getattr(torch, "float32" if narrow else common)).reshape(-1) for t in (a, b))
        return a, b
    import numpy as np

    a, b = (t.detach().cpu().to(frameworks.torch_dtype(common)) if hasattr(t, "data_ptr") else t for t in (a, b))
    return np.asarray(a).astype(common).reshape(-1), np.asarray(b).astype(common).reshape(-1)


def index_at(mask: Any, shape: Sequence[int]) -> list[int]:
    """The index, in a tensor of this shape, of the first element that a flat mask selects."""
    import numpy as np

    return [int(i) for i in np.unravel_index(int((mask * 1).argmax()), tuple(shape))]


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> bool:
    """Assert `|a - b| <= atol + rtol * |b|` in all but `max_mismatched_ratio` of the elements. Takes NumPy too."""
    for name, tensor in ((base_name, tensor_a), (ref_name, tensor_b)):
        if not hasattr(tensor, "shape"):
            raise AssertionError(f"{name} is not a tensor, but of type {type(tensor).__name__}")
    checked = {
        "shape": True,
        "device": check_device,
        "dtype": check_dtype,
        "layout": check_layout,
        "stride": check_stride,
    }
    for name in (name for name, wanted in checked.items() if wanted):
        first, second = _attribute(tensor_a, name), _attribute(tensor_b, name)
        if first != second:
            raise AssertionError(f"The values for attribute '{name}' do not match: {first} != {second}")

    import numpy as np

    a, b = as_numbers(tensor_a, tensor_b)
    wrong = ~(
        a.isclose(b, rtol, atol, equal_nan) if hasattr(a, "data_ptr") else np.isclose(a, b, rtol, atol, equal_nan)
    )
    count, allowed = int(wrong.sum()), math.floor(len(a) * max_mismatched_ratio)
    if verbose:
        print(f"Mismatched elements: {count} of {len(a)} ({allowed} allowed)")
    if count <= allowed:
        return True

    flat, index = int((wrong * 1).argmax()), index_at(wrong, tensor_a.shape)
    with np.errstate(all="ignore"):
        difference = abs(a[wrong] - b[wrong])
        relative = difference / abs(b[wrong])
    raise AssertionError(
        f"Too many mismatched elements: {count} > {allowed} ({max_mismatched_ratio:.2%} of {len(a)} allowed, "
        f"but got {count / len(a):.2%}).\n"
        f"First mismatch at index {index}: {base_name} has {a[flat].item():.6g}, {ref_name} has {b[flat].item():.6g}\n"
        f"Greatest absolute difference: {float(difference.max()):.6g}, "
        f"greatest relative difference: {float(relative.max()):.6g}"
    )
