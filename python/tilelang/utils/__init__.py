"""Helpers around kernels: test tensors, comparisons, deprecation."""

import importlib
from typing import Any

from tilelang.utils.deprecated import deprecated

__all__ = ["TensorSupplyType", "deprecated", "get_tensor_supply", "map_torch_type", "torch_assert_close"]

# These submodules are in higher layers than the rest of the package, so their names are imported on first use.
_LATER = {
    "tensor": "TensorSupplyType get_tensor_supply map_torch_type torch_assert_close",
    "pass_diff": "",
    "target": "determine_target determine_fp8_type determine_torch_fp8_type",
    "language": "is_fragment is_global is_local is_shared is_shared_dynamic retrieve_shape to_buffer_region",
}


def __getattr__(name: str) -> Any:
    for module, names in _LATER.items():
        if name == module or name in names.split():
            found = importlib.import_module(f"{__name__}.{module}")
            return found if name == module else getattr(found, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
