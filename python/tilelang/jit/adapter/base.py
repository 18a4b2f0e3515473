"""What all adapters share."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

from tilelang.engine.library import CachedTextSource
from tilelang.engine.param import KernelParam, legalize_outputs

__all__ = ["BaseKernelAdapter", "CachedTextSource", "legalize_outputs"]


class BaseKernelAdapter(abc.ABC):
    """Makes a compiled module callable. A subclass defines `_convert_torch_func`, whose result is `func`."""

    func: Callable[..., Any]

    def __init__(self, mod: Any, params: Sequence[KernelParam], result_idx: int | Sequence[int] | None) -> None:
        self.mod = mod
        self.params = params
        self.result_idx = self._legalize_result_idx(result_idx)
        self._post_init()

    def _legalize_result_idx(self, result_idx: int | Sequence[int] | None) -> list[int]:
        return legalize_outputs(result_idx, len(self.params))

    @abc.abstractmethod
    def _convert_torch_func(self) -> Callable[..., Any]:
        """The function that serves calls."""

    def _post_init(self) -> None:
        self.func = self._convert_torch_func()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The device source; without `kernel_only`, the launcher's too."""
        return self.mod.inspect_source()
