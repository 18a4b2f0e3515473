#include "backends/cuda/backend.h"

#include "backends/cuda/emit/generate.h"
#include "backends/cuda/passes.h"
#include "passes/common.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/phases.h"
#include "passes/lower/expand_tiles.h"

namespace tw::cuda {
namespace {

std::vector<Phase> phases() {
  Phase normalize = gpu::normalize_phase();
  normalize.passes.insert(normalize.passes.begin(), {"ApplyWarpSchedules", apply_warp_schedules});
  normalize.passes.push_back({"ShareRandomBits", share_random_bits});
  return {
      normalize,
      gpu::threads_phase({{"ExpandClusterCopies", expand_cluster_copies},
                          {"PrepareTensorMemory", prepare_tensor_memory},
                          {"ChooseStages", choose_stages},
                          {"PrepareLoads", prepare_loads}},
                         {{"AddThreads", add_threads}, {"NarrowTeams", narrow_teams}}),
      {"layout",
       {
           {"GovernViews", gpu::govern_views},
           {"ChooseSwizzles", gpu::choose_swizzles},
           {"MoveAccumulators", move_accumulators},
           {"PlanTensorMemory", plan_tensor_memory},
           {"PlanGemms", plan_gemms},
           {"ForwardOperands", gpu::forward_operands},
           {"SkipMasks", gpu::skip_masks},
           {"InferLayouts", gpu::infer_layouts},
           {"ShareOperands", share_operands},
           {"BypassShared", gpu::bypass_shared},
           {"PlaceLoops", gpu::place_loops},
           {"DeferSums", gpu::defer_sums},
           {"LowerReductions", gpu::lower_reductions},
           {"SinkAllocations", gpu::sink_allocations},
       },
       {leaves::layouts_of_fragments, leaves::planned_gemms, leaves::no_reduction}},
      {"schedule",
       {
           {"LowerExplicitAsync", lower_explicit_async},
           {"OrderBlocks", gpu::order_blocks},
           {"Schedule", schedule},
           {"WidenAdditions", widen_additions},
           {"UnrollLoads", unroll_loads},
           {"DelegateGemms", delegate_gemms},
           {"CountWaits", count_waits},
       },
       {leaves::layouts_of_fragments, leaves::no_explicit_tma, leaves::explicit_wgmma_waits, leaves::counted_waits}},
      {"lower",
       {
           {"LowerTensorMemory", lower_tensor_memory},
           {"LowerGemms", lower_gemms},
           {"ExpandTiles", expand_tiles},
           {"Distribute", gpu::distribute},
           {"GuardAccesses", guard_accesses},
           {"ApplyLayouts", apply_layouts},
           {"Simplify", simplify},  // the next five match on canonical indices
           {"FindExchanges", gpu::find_exchanges},
           {"UseMatrixMoves", use_matrix_moves},
           {"UnmaskLoads", gpu::unmask_loads},
           {"BatchLoads", gpu::batch_loads},
           {"Vectorize", gpu::vectorize},
       },
       {leaves::no_parallel_loop, leaves::no_fragment, leaves::no_tile_op_but_rings, leaves::no_vectorized_loop}},
      gpu::memory_phase(),
      {"sync",
       {
           {"Synchronize", gpu::synchronize},
           {"FitControlFlow", gpu::fit_control_flow},
           {"LoadAhead", load_ahead},
           {"TakeTurns", take_turns},
           {"SplitRoles", split_roles},
       },
       {leaves::no_ring_op, leaves::only_real_barriers}},
      {"finish",
       {
           {"UnrollNarrowLoops", unroll_narrow_loops},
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
