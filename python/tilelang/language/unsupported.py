"""Names of TileLang that exist here only to say that they are unsupported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang.errors import UnsupportedError

# What a group of names is, and the names. A trailing * stands for any ending.
_GROUPS = {
    "use T.tcgen05_gemm, T.gemm_blockscaled, T.tma_copy or T.copy, which emit it and choose the layouts": """tcgen05_*
        alloc_tcgen05_* initialize_tcgen05_descriptor ptx_tcgen05_* make_blockscaled_gemm_layout ptx_mma_block_scale
        tma_load_2sm make_tcgen05mma_swizzled_layout is_f8f6f4_family validate_gemm_ab_dtypes TCGEN05*
        TensorCoreIntrinEmitterSM120 compute_umma_descriptor""",
    "give the depth in a T.WSPipeline": "annotate_ws_pipeline_depth",
    "it is an instruction of AMD, Apple, Ascend or Volta devices": """tvm_mfma* tvm_rdna_wmma* ds_read_tr16_b64
        ds_read_tr8_b64 simdgroup_* cooperative_tensor_* ptx_mma_sm70 make_volta_swizzled_layout
        make_filled_simdgroup_matrix make_mfma_swizzle_layout make_ascend_*""",
    "T.copy and T.tma_copy make their own, and C++ that takes one needs TileLang's private headers (tl_templates), "
    "which Tilewright does not have": "create_tma_descriptor",
    "use T.copy, T.tma_copy, T.gemm or T.wgmma_gemm, which emit it": """tma_load alloc_descriptor
        alloc_wgmma_desc initialize_wgmma_descriptor increase_descriptor_offset ptx_wgmma_* ptx_mma_sp ptx_cp_async_bulk
        ptx_cp_async_barrier ptx_arrive_* ptx_wait_barrier ptx_init_barrier_thread_count mma_fill mma_store
        make_cutlass_metadata_layout make_metadata_layout initialize_descriptor
        create_barriers compute_gmma_descriptor WGMMA* PartialFragment INT4TensorCore*
        SparseTensorCoreIntrinEmitter WGSparseTensorCoreIntrinEmitter TensorCoreIntrinEmitterWithLadderTransform""",
    "it belongs to TVM's script language": """sync_global call_intrin call_packed* undef allocate* has_let_value
        get_let_value block block_attr block_name_suffix_context sblock* reads writes tvm_* Assert CallEffectKind
        CommReducer IterVar Let LetStmt ProducerLoad Reduce StringImm TVMBackend* anylist_* arg axis buffer_decl
        buffer_store buffer_var call_cpacked* call_kernel call_llvm_* decl_buffer env_thread start_profile_intrinsic
        end_profile_intrinsic func_name func_ret get_active_lane_mask ignore_loop_partition index_map init iter_var
        llvm_lookup_intrinsic_id lookup_param q_multiply_shift* realize ret target vectorcombine vectorhigh vectorlow
        vscale where var""",
}


def unsupported(name: str, module: str) -> Callable[..., Any]:
    """A function that refuses to be `name`; an `AttributeError` if TileLang has no such name."""
    for reason, patterns in _GROUPS.items():
        if any(name.startswith(each[:-1]) if each.endswith("*") else name == each for each in patterns.split()):

            def refuse(*args: Any, **kwargs: Any) -> Any:
                raise UnsupportedError(f"{name} is unsupported: {reason}")

            return refuse
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
