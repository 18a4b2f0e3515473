#include "passes/gpu/phases.h"

#include "passes/common.h"
#include "passes/gpu/passes.h"
#include "passes/normalize/alignment.h"
#include "passes/threads/allow_overlap.h"

namespace tw::gpu {

Phase normalize_phase() {
  return {"normalize",
          {
              {"CheckProgram", check_program},
              {"AssumeAlignment", assume_alignment},
              {"ClearAccumulators", clear_accumulators},
              {"ExpandSparse", expand_sparse},
              {"InlineIndices", inline_indices},
              {"FitFragments", fit_fragments},
              {"Simplify", simplify},
          },
          {leaves::no_sparse_gemm}};
}

Phase threads_phase(const std::vector<Pass>& own, const std::vector<Pass>& after_tiles) {
  std::vector<Pass> passes{
      {"ExpandOwnTiles", expand_own_tiles},           {"AllowOverlap", allow_overlap},
      {"ReadBeforeWriting", read_before_writing},     {"ResolveFragments", resolve_fragments},
      {"ConvergeTileOps", converge_tile_ops},         {"MarkTensorUpdates", mark_tensor_updates},
      {"ContainForeignCalls", contain_foreign_calls}, {"NormalizeThreadBranches", normalize_thread_branches},
  };
  passes.insert(passes.end(), own.begin(), own.end());
  passes.push_back({"PrepareTiles", prepare_tiles});
  passes.insert(passes.end(), after_tiles.begin(), after_tiles.end());
  passes.push_back({"AssignThreads", assign_threads});
  return {"threads",
          passes,
          {leaves::only_plannable_tile_ops, leaves::static_parallel_loops, leaves::threads_of_fragments}};
}

Phase memory_phase() {
  return {"memory",
          {{"PlanSharedMemory", plan_shared_memory}},
          {leaves::placed_shared_buffers, leaves::sized_shared_memory}};
}

}  // namespace tw::gpu
