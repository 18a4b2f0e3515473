#include "backends/cuda/backend.h"

#include "backends/cuda/emit/generate.h"
#include "backends/cuda/passes.h"
#include "passes/common.h"
#include "passes/gpu/passes.h"
#include "passes/lower/expand_tiles.h"
#include "passes/normalize/alignment.h"
#include "passes/threads/allow_overlap.h"

namespace tw::cuda {
namespace {

std::vector<Phase> phases() {
  return {
      {"normalize",
       {
           {"CheckProgram", check_program},
           {"AssumeAlignment", assume_alignment},
           {"ClearAccumulators", clear_accumulators},
           {"ExpandSparse", expand_sparse},
           {"InlineIndices", inline_indices},
           {"FitFragments", fit_fragments},
           {"Simplify", simplify},
       },
       {leaves::no_sparse_gemm}},
      {"threads",
       {
           {"ExpandOwnTiles", expand_own_tiles},
           {"AllowOverlap", allow_overlap},
           {"ReadBeforeWriting", read_before_writing},
           {"ResolveFragments", resolve_fragments},
           {"ConvergeTileOps", converge_tile_ops},
           {"MarkTensorUpdates", mark_tensor_updates},
           {"ContainForeignCalls", gpu::contain_foreign_calls},
           {"NormalizeThreadBranches", gpu::normalize_thread_branches},
           {"ExpandClusterCopies", expand_cluster_copies},
           {"ChooseStages", choose_stages},
           {"PrepareLoads", prepare_loads},
           {"PrepareTiles", gpu::prepare_tiles},
           {"PutLoopsInStep", gpu::put_loops_in_step},
           {"AddThreads", add_threads},
           {"AssignThreads", gpu::assign_threads},
       },
       {leaves::only_plannable_tile_ops, leaves::static_parallel_loops, leaves::threads_of_fragments}},
      {"layout",
       {
           {"GovernViews", gpu::govern_views},
           {"ChooseSwizzles", gpu::choose_swizzles},
           {"PlanGemms", plan_gemms},
           {"SkipMasks", gpu::skip_masks},
           {"InferLayouts", gpu::infer_layouts},
           {"BypassShared", gpu::bypass_shared},
           {"PlaceLoops", gpu::place_loops},
           {"LowerReductions", gpu::lower_reductions},
           {"SinkAllocations", gpu::sink_allocations},
       },
       {leaves::layouts_of_fragments, leaves::planned_gemms, leaves::no_reduction}},
      {"schedule",
       {
           {"StageStores", stage_stores},
           {"WidenAdditions", widen_additions},
           {"LowerExplicitAsync", lower_explicit_async},
           {"OrderBlocks", gpu::order_blocks},
           {"PlanRings", plan_rings},
           {"PipelineAsyncCopies", pipeline_async_copies},
           {"UnrollLoads", unroll_loads},
           {"ScheduleWgmma", schedule_wgmma},
           {"PlanOccupancy", plan_occupancy},
       },
       {leaves::layouts_of_fragments, leaves::no_explicit_tma, leaves::explicit_wgmma_waits}},
      {"lower",
       {
           {"LowerGemms", lower_gemms},
           {"ExpandTiles", expand_tiles},
           {"Distribute", gpu::distribute},
           {"GuardAccesses", guard_accesses},
           {"ApplyLayouts", apply_layouts},
           {"Simplify", simplify},  // the next five match on canonical indices
           {"FindPrivateLoops", gpu::find_private_loops},
           {"UseMatrixMoves", use_matrix_moves},
           {"UnmaskLoads", gpu::unmask_loads},
           {"BatchLoads", gpu::batch_loads},
           {"Vectorize", gpu::vectorize},
       },
       {leaves::no_parallel_loop, leaves::no_fragment, leaves::no_tile_op_but_rings, leaves::no_vectorized_loop}},
      {"memory",
       {
           {"PlanSharedMemory", gpu::plan_shared_memory},
       },
       {leaves::placed_shared_buffers, leaves::sized_shared_memory}},
      {"sync",
       {
           {"InsertProxyFences", insert_proxy_fences},
           {"FenceReads", fence_reads},
           {"InsertBarriers", gpu::insert_barriers},
           {"WidenBarriers", gpu::widen_barriers},
           {"SplitRoles", split_roles},
           {"LoadAhead", load_ahead},
       },
       {leaves::no_ring_op, leaves::only_real_barriers}},
      {"finish",
       {
           {"ApplySwizzles", gpu::apply_swizzles},
           {"WritePrologue", write_prologue},
           {"Simplify", simplify},
           {"FlattenBranches", gpu::flatten_branches},
           {"AvoidNvrtcFaults", avoid_nvrtc_faults},
       },
       {leaves::placed_shared_buffers, leaves::no_swizzle}},
  };
}

}  // namespace

Backend backend() { return {phases(), generate}; }

}  // namespace tw::cuda
