"""Other spellings of the language's names, and those of earlier releases."""

from tilelang.language import (
    annotations,
    asynchrony,
    buffer,
    dtypes,
    expr,
    function,
    kernel,
    loops,
    mathematics,
    parameters,
    scalars,
    script_forms,
    tiles,
    vectors,
    warps,
)

Serial = loops.serial
Unroll = loops.unroll
Vectorized = loops.vectorized
WarpSpecialize = asynchrony.ws
Min = scalars.min
Max = scalars.max
cdiv = scalars.ceildiv
power = scalars.pow
fabs = scalars.abs
symbolic = parameters.dynamic
handle: type[parameters.ptr] = parameters.ptr
Ptr: type[parameters.ptr] = parameters.ptr
inline = function.macro
gemm_v1 = tiles.gemm
gemm_v2 = tiles.gemm
wgmma_mma = asynchrony.wgmma_gemm
c2d_im2col = tiles.im2col
barrier_arrive = asynchrony.mbarrier_arrive
barrier_wait = asynchrony.mbarrier_wait_parity
get_warp_idx_sync = warps.get_warp_idx
ballot = warps.ballot_sync
disable_warp_group_reg_alloc = annotations.no_set_max_nreg
meta_var = scalars.likely
break_loop = loops.loop_break
FloorDiv = scalars.floordiv
FloorMod = scalars.floormod
Mod = scalars.truncmod
fmul = mathematics.ieee_mul
fadd2 = vectors.add2
fmul2 = vectors.mul2
broadcast = vectors.Broadcast
ramp = buffer.Ramp
SizeVar = expr.Var
KernelLaunchFrame = kernel.Kernel
WarpSpecializeFrame = script_forms.Branch
DataType = dtypes.dtype
DType = dtypes.dtype
AnyDType = dtypes.dtype
get_tvm_dtype = dtypes.dtype
