"""The kernel language, used as `import tilelang.language as T`.

Many functions take `span`, as TVM's do. It has no effect, since Tilewright records the place of each statement itself.
"""

# Each module lists its part of the language in `__all__`, which type checkers and the API reference read too.
# ruff: noqa: F403, F405
import typing as _typing
from types import ModuleType as _ModuleType

from tilelang.language import dtypes, parameters
from tilelang.language.allocate import *
from tilelang.language.allreduce import *
from tilelang.language.annotations import *
from tilelang.language.asynchrony import *
from tilelang.language.atomics import *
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
from tilelang.language.script_forms import Branch as _Branch
from tilelang.language.tiles import *
from tilelang.language.unsupported import unsupported as _unsupported
from tilelang.language.vectors import *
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

# Other spellings, and those of earlier releases.
Serial = serial
Unroll = unroll
Vectorized = vectorized
WarpSpecialize = ws
Min = min
Max = max
cdiv = ceildiv
power = pow
fabs = abs
symbolic = dynamic
handle = ptr  # noqa: F821
Ptr = ptr  # noqa: F821
inline = macro
gemm_v1 = gemm
gemm_v2 = gemm
wgmma_mma = wgmma_gemm
c2d_im2col = im2col
barrier_arrive = mbarrier_arrive
barrier_wait = mbarrier_wait_parity
get_warp_idx_sync = get_warp_idx
ballot = ballot_sync
disable_warp_group_reg_alloc = no_set_max_nreg
meta_var = likely
break_loop = loop_break
FloorDiv = floordiv
FloorMod = floormod
Mod = truncmod
fmul = ieee_mul
fadd2 = add2
fmul2 = mul2
broadcast = Broadcast
ramp = Ramp
SizeVar = Var
KernelLaunchFrame = Kernel
WarpSpecializeFrame = _Branch
DataType = dtype
DType = dtype
AnyDType = dtype
get_tvm_dtype = dtype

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
