"""The kernel language, used as `import tilelang.language as T`.

Many functions take `span`, as TVM's do. It has no effect, since Tilewright records the place of each statement itself.
"""

# Each module lists its part of the language in `__all__`, which type checkers and the API reference read too.
# ruff: noqa: F403
import typing as _typing
from types import ModuleType as _ModuleType

from tilelang.language import dtypes, parameters
from tilelang.language.aliases import *
from tilelang.language.allocate import *
from tilelang.language.allreduce import *
from tilelang.language.annotations import *
from tilelang.language.asynchrony import *
from tilelang.language.atomics import *
from tilelang.language.blackwell import *
from tilelang.language.buffer import *
from tilelang.language.dtypes import *
from tilelang.language.expr import *
from tilelang.language.foreign import *
from tilelang.language.function import *
from tilelang.language.kernel import *
from tilelang.language.layouts import *
from tilelang.language.loops import *
from tilelang.language.mathematics import *
from tilelang.language.mma_index_maps import *
from tilelang.language.named_dtypes import *
from tilelang.language.old_signatures import *
from tilelang.language.parameters import *
from tilelang.language.raw_memory import *
from tilelang.language.reductions import *
from tilelang.language.scalars import *
from tilelang.language.scheduler import *
from tilelang.language.script_forms import *
from tilelang.language.tiles import *
from tilelang.language.unsupported import unsupported as _unsupported
from tilelang.language.vectors import *
from tilelang.language.warp_schedules import *
from tilelang.language.warps import *

if _typing.TYPE_CHECKING:
    from tilelang.language.mma_emitter import TensorCoreIntrinEmitter as TensorCoreIntrinEmitter

    # A parameter with one of these annotations is a torch tensor to its caller and a buffer to the kernel, but never an
    # instance of the class. Type checkers leave a parameter's type open if its annotation is a variable.
    Tensor: type[parameters.Tensor]  # type: ignore[no-redef]
    StridedTensor: type[parameters.StridedTensor]  # type: ignore[no-redef]
    Buffer: type[parameters.Buffer]  # type: ignore[no-redef]
    SharedBuffer: type[parameters.SharedBuffer]  # type: ignore[no-redef]
    FragmentBuffer: type[parameters.FragmentBuffer]  # type: ignore[no-redef]
    LocalBuffer: type[parameters.LocalBuffer]  # type: ignore[no-redef]
    ptr: type[parameters.ptr]  # type: ignore[no-redef]
    Ref: type[parameters.Ref]  # type: ignore[no-redef]

if not _typing.TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any name
    __all__ = [
        name
        for name, value in globals().items()
        if not isinstance(value, _ModuleType) and not name.endswith("__") and (name[0] != "_" or name[1] == "_")
    ]

    def __getattr__(name: str) -> _typing.Any:
        if name == "TensorCoreIntrinEmitter":
            from tilelang.language.mma_emitter import TensorCoreIntrinEmitter

            return TensorCoreIntrinEmitter
        return _unsupported(name, __name__)
