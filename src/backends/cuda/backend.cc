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

constexpr Pass passes[] = {
    {"CheckProgram", check_program},
    {"AssumeAlignment", assume_alignment},
    {"ClearAccumulators", clear_accumulators},
    {"ExpandSparse", expand_sparse},
    {"InlineIndices", inline_indices},
    {"FitFragments", fit_fragments},
    {"Simplify", simplify},

    // Thread sets.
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

    // Layouts.
    {"GovernViews", gpu::govern_views},
    {"ChooseSwizzles", gpu::choose_swizzles},
    {"PlanGemms", plan_gemms},
    {"SkipMasks", gpu::skip_masks},
    {"InferLayouts", gpu::infer_layouts},
    {"BypassShared", gpu::bypass_shared},
    {"PlaceLoops", gpu::place_loops},
    {"LowerReductions", gpu::lower_reductions},
    {"SinkAllocations", gpu::sink_allocations},

    // The schedule.
    {"StageStores", stage_stores},
    {"WidenAdditions", widen_additions},
    {"LowerExplicitAsync", lower_explicit_async},
    {"OrderBlocks", gpu::order_blocks},
    {"PlanRings", plan_rings},
    {"PipelineAsyncCopies", pipeline_async_copies},
    {"UnrollLoads", unroll_loads},
    {"ScheduleWgmma", schedule_wgmma},
    {"PlanOccupancy", plan_occupancy},

    // From tiles to threads.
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

    // Memory and synchronisation.
    {"PlanSharedMemory", gpu::plan_shared_memory},
    {"InsertProxyFences", insert_proxy_fences},
    {"FenceReads", fence_reads},
    {"InsertBarriers", gpu::insert_barriers},
    {"WidenBarriers", gpu::widen_barriers},
    {"SplitRoles", split_roles},
    {"LoadAhead", load_ahead},
    {"ApplySwizzles", gpu::apply_swizzles},
    {"WritePrologue", write_prologue},
    {"Simplify", simplify},
    {"FlattenBranches", gpu::flatten_branches},
    {"AvoidNvrtcFaults", avoid_nvrtc_faults},
};

}  // namespace

Backend backend() { return {passes, generate}; }

}  // namespace tw::cuda
