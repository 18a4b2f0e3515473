#include "backends/cpu/backend.h"

#include "backends/cpu/passes.h"
#include "passes/common.h"
#include "passes/lower/expand_tiles.h"
#include "passes/threads/allow_overlap.h"

namespace tw::cpu {

Backend backend() {
  static constexpr Pass passes[] = {
      {"default_to_one_thread", default_to_one_thread},
      {"check_program", check_program},
      {"clear_accumulators", clear_accumulators},
      {"expand_sparse", expand_sparse},
      {"inline_indices", inline_indices},
      {"fit_fragments", fit_fragments},
      {"simplify", simplify},
      {"drop_gpu_details", drop_gpu_details},
      {"expand_own_tiles", expand_own_tiles},
      {"allow_overlap", allow_overlap},
      {"read_before_writing", read_before_writing},
      {"resolve_fragments", resolve_fragments},
      {"converge_tile_ops", converge_tile_ops},
      {"mark_tensor_updates", mark_tensor_updates},
      {"lower_reductions", lower_reductions},
      {"stage_gemms", stage_gemms},
      {"expand_tiles", expand_tiles},
      {"separate_threads", separate_threads},
      {"split_at_grid_barriers", split_at_grid_barriers},
      {"guard_accesses", guard_accesses},
      {"apply_layouts", apply_layouts},
      {"serialize_threads", serialize_threads},
      {"lower_parallel_loops", lower_parallel_loops},
      {"simplify", simplify},
      {"prefetch_rows", prefetch_rows},
      {"place_in_workspace", place_in_workspace},
  };
  return {passes, generate};
}

}  // namespace tw::cpu
