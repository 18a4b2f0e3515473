"""Tensor-core kernels written instruction by instruction."""

from typing import Any

from tilelang.language.mma_emitter import TensorCoreIntrinEmitter
from tilelang.language.mma_index_maps import (
    get_ldmatrix_offset,
    get_mma_micro_size,
    get_swizzle_layout,
    make_mma_swizzle_layout,
    mma_store_index_map,
)
from tilelang.language.unsupported import unsupported


def __getattr__(name: str) -> Any:
    return unsupported(name, __name__)
