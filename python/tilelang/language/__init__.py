"""The kernel language, used as `import tilelang.language as T`."""

from types import ModuleType as _ModuleType
from typing import Any as _Any

from tilelang.language import dtypes
from tilelang.language.allocate import (
    alloc_barrier,
    alloc_buffer,
    alloc_cluster_barrier,
    alloc_fragment,
    alloc_global,
    alloc_local,
    alloc_reducer,
    alloc_shared,
    alloc_var,
    make_tensor,
    make_tensor_from_addr,
    reshape,
    view,
)
from tilelang.language.allreduce import comm_reducer, tvm_thread_allreduce
from tilelang.language.annotations import (
    annotate_compile_flags,
    annotate_consumer_reg_alloc,
    annotate_host_mapped_buffers,
    annotate_l2_hit_ratio,
    annotate_layout,
    annotate_min_blocks_per_sm,
    annotate_pass_configs,
    annotate_producer_reg_dealloc,
    annotate_restrict_buffers,
    annotate_safe_value,
    assume,
    func_attr,
    no_set_max_nreg,
    use_swizzle,
)
from tilelang.language.asynchrony import (
    async_copy,
    block_rank_in_cluster,
    cluster_arrive,
    cluster_arrive_relaxed,
    cluster_sync,
    cluster_wait,
    copy_cluster,
    cp_async_barrier_noinc,
    dec_max_nreg,
    fence_proxy_async,
    get_mbarrier,
    inc_max_nreg,
    mbarrier_arrive,
    mbarrier_arrive_expect_tx,
    mbarrier_expect_tx,
    mbarrier_wait_parity,
    pdl_sync,
    pdl_trigger,
    ptx_commit_group,
    ptx_cp_async,
    ptx_fence_barrier_init,
    ptx_wait_group,
    set_max_nreg,
    tma_copy,
    tma_store_arrive,
    tma_store_wait,
    wait_wgmma,
    warpgroup_arrive,
    warpgroup_commit_batch,
    warpgroup_fence_operand,
    warpgroup_wait,
    wgmma_gemm,
    wgmma_gemm_sp,
    ws,
)
from tilelang.language.atomics import (
    atomic_add,
    atomic_addx2,
    atomic_addx4,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
)
from tilelang.language.buffer import BufferLoad, BufferRegion, Ramp, Range, index_to_coordinates
from tilelang.language.dtypes import dtype, is_float4, is_float4_e2m1_unpacked, is_float4_e2m1fn
from tilelang.language.expr import Call, FloatImm, IntImm, PrimExpr, Var
from tilelang.language.foreign import (
    CUDASourceCodeKernel,
    call_extern,
    call_pure_extern,
    device_assert,
    import_source,
    print,
    rng_init,
    rng_rand,
    rng_rand_float,
)
from tilelang.language.function import PrimFunc, macro, meta_class, prim_func
from tilelang.language.kernel import (
    ClusterKernel,
    Kernel,
    get_block_binding,
    get_block_bindings,
    get_block_extent,
    get_block_extents,
    get_cluster_dims,
    get_cluster_extent,
    get_cluster_extents,
    get_cluster_id,
    get_cluster_ids,
    get_cluster_size,
    get_thread_binding,
    get_thread_bindings,
    get_thread_extent,
    get_thread_extents,
    launch_thread,
    thread_binding,
    thread_return,
)
from tilelang.language.layouts import Fragment, Layout
from tilelang.language.loops import (
    Parallel,
    Persistent,
    Pipelined,
    continue_loop,
    grid,
    loop_break,
    parallel,
    serial,
    unroll,
    vectorized,
)
from tilelang.language.old_signatures import (
    create_list_of_mbarrier,
    gemm_sp_v2,
    ptx_ldmatrix,
    shfl_down,
    shfl_sync,
    shfl_up,
    shfl_xor,
)
from tilelang.language.parameters import (
    Buffer,
    FragmentBuffer,
    LocalBuffer,
    Ref,
    SharedBuffer,
    StridedTensor,
    Tensor,
    const,
    dynamic,
    empty,
    match_buffer,
    ptr,
)
from tilelang.language.raw_memory import (
    __ldg,
    access_ptr,
    address_of,
    all_of,
    any_of,
    dp4a,
    handle_add_byte_offset,
    isnullptr,
    ldg32,
    ldg64,
    ldg128,
    lds32,
    lds64,
    lds128,
    prefetch_l1,
    prefetch_l2,
    prefetchu_l1,
    ptx_mma,
    stg32,
    stg64,
    stg128,
    sts32,
    sts64,
    sts128,
    tvm_access_ptr,
    type_annotation,
)
from tilelang.language.scalars import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    Broadcast,
    Cast,
    Div,
    Mul,
    Not,
    Or,
    Select,
    Shuffle,
    Sub,
    __cos,
    __exp,
    __exp10,
    __ffs,
    __log,
    __log2,
    __log10,
    __sin,
    __tan,
    abs,
    abs2,
    acos,
    acosh,
    add2,
    align_up,
    all,
    any,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cast,
    ceil,
    ceildiv,
    clamp,
    clamp_symmetric,
    clz,
    copysign,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    exp10,
    extract_lane,
    fast_rcp,
    floor,
    floordiv,
    floormod,
    fma,
    fma2,
    fmod,
    hypot,
    ieee_add,
    ieee_fdiv,
    ieee_fmaf,
    ieee_frcp,
    ieee_frsqrt,
    ieee_fsqrt,
    ieee_mul,
    ieee_sub,
    if_then_else,
    infinity,
    isfinite,
    isinf,
    isnan,
    ldexp,
    likely,
    log,
    log1p,
    log2,
    log10,
    max,
    max2,
    max_value,
    min,
    min2,
    min_value,
    mul2,
    nearbyint,
    nextafter,
    popcount,
    pow,
    reinterpret,
    round,
    rsqrt,
    shift_left,
    shift_right,
    sigmoid,
    sin,
    sinh,
    sqrt,
    sub2,
    tan,
    tanh,
    trunc,
    truncdiv,
    truncmod,
)
from tilelang.language.scheduler import BaseTileScheduler, PersistentTileScheduler
from tilelang.language.script_forms import Branch as _Branch
from tilelang.language.script_forms import Else, If, Then, While, attr, bind, evaluate, let
from tilelang.language.tiles import (
    GemmWarpPolicy,
    clear,
    copy,
    cummax,
    cumsum,
    fill,
    finalize_reducer,
    gemm,
    gemm_sp,
    im2col,
    reduce,
    reduce_absmax,
    reduce_abssum,
    reduce_bitand,
    reduce_bitor,
    reduce_bitxor,
    reduce_max,
    reduce_min,
    reduce_sum,
    reducer_init,
    reducer_update,
    transpose,
)
from tilelang.language.unsupported import unsupported as _unsupported
from tilelang.language.warps import (
    __fns,
    activemask,
    all_sync,
    any_sync,
    ballot_sync,
    get_lane_idx,
    get_warp_group_idx,
    get_warp_idx,
    match_all_sync,
    match_any_sync,
    named_barrier_arrive,
    shuffle_elect,
    sync_grid,
    sync_threads,
    sync_warp,
    syncthreads_and,
    syncthreads_count,
    syncthreads_or,
    tvm_storage_sync,
    tvm_warp_shuffle,
    tvm_warp_shuffle_down,
    tvm_warp_shuffle_up,
    tvm_warp_shuffle_xor,
    warp_reduce_bitand,
    warp_reduce_bitor,
    warp_reduce_max,
    warp_reduce_min,
    warp_reduce_sum,
)


def _is_public(name: str, value: _Any) -> bool:
    return not isinstance(value, _ModuleType) and not name.endswith("__") and (name[0] != "_" or name[1] == "_")


# Other spellings, and those of earlier releases.
Serial, Unroll, Vectorized, WarpSpecialize = serial, unroll, vectorized, ws
Min, Max, cdiv, power, fabs = min, max, ceildiv, pow, abs
symbolic, handle, inline = dynamic, ptr, macro
gemm_v1 = gemm_v2 = gemm
wgmma_mma, c2d_im2col = wgmma_gemm, im2col
barrier_arrive, barrier_wait = mbarrier_arrive, mbarrier_wait_parity
get_warp_idx_sync, ballot = get_warp_idx, ballot_sync
disable_warp_group_reg_alloc = no_set_max_nreg
meta_var, break_loop = likely, loop_break
FloorDiv, FloorMod, Mod = floordiv, floormod, truncmod
fmul, fadd2, fmul2 = ieee_mul, add2, mul2
broadcast, ramp, SizeVar, Ptr = Broadcast, Ramp, Var, ptr
KernelLaunchFrame, WarpSpecializeFrame = Kernel, _Branch
DataType = DType = AnyDType = get_tvm_dtype = dtype
boolean, void = dtype("bool"), dtype("void")

globals().update({name: dtype(name) for name in dtypes._all_dtypes})
__all__ = [name for name, value in globals().items() if _is_public(name, value)]

_INDEX_MAPS = (
    "get_ldmatrix_offset", "get_mma_micro_size", "get_swizzle_layout", "make_mma_swizzle_layout", "mma_store_index_map",
)  # fmt: skip


def __getattr__(name: str) -> _Any:
    if name == "TensorCoreIntrinEmitter" or name in _INDEX_MAPS:
        from tilelang.language import mma_emitter, mma_index_maps

        return getattr(mma_index_maps if name in _INDEX_MAPS else mma_emitter, name)
    return _unsupported(name, __name__)
