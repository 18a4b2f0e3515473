#include "backends/cpu/backend.h"

#include "backends/cpu/passes.h"
#include "passes/common.h"
#include "passes/lower/expand_tiles.h"
#include "passes/threads/allow_overlap.h"

namespace tw::cpu {
namespace {

std::vector<Phase> phases() {
  return {
      {"normalize",
       {
           {"default_to_one_thread", default_to_one_thread},
           {"check_program", check_program},
           {"clear_accumulators", clear_accumulators},
           {"expand_sparse", expand_sparse},
           {"inline_indices", inline_indices},
           {"fit_fragments", fit_fragments},
           {"simplify", simplify},
       },
       {leaves::no_sparse_gemm}},
      {"threads",
       {
           {"drop_gpu_details", drop_gpu_details},
           {"expand_own_tiles", expand_own_tiles},
           {"allow_overlap", allow_overlap},
           {"read_before_writing", read_before_writing},
           {"resolve_fragments", resolve_fragments},
           {"converge_tile_ops", converge_tile_ops},
           {"mark_tensor_updates", mark_tensor_updates},
       },
       {leaves::no_explicit_tma}},
      {"lower",
       {
           {"lower_reductions", lower_reductions},
           {"stage_gemms", stage_gemms},
           {"multiply_in_place", multiply_in_place},
           {"expand_tiles", expand_tiles},
           {"separate_threads", separate_threads},
           {"split_at_grid_barriers", split_at_grid_barriers},
           {"guard_accesses", guard_accesses},
           {"apply_layouts", apply_layouts},
           {"serialize_threads", serialize_threads},
           {"lower_parallel_loops", lower_parallel_loops},
           {"simplify", simplify},
       },
       {leaves::no_tile_op_but_gemm, leaves::no_reduction, leaves::no_parallel_loop, leaves::one_thread}},
      {"finish",
       {
           {"prefetch_rows", prefetch_rows},
           {"place_in_workspace", place_in_workspace},
       },
       {leaves::sized_shared_memory}},
  };
}

}  // namespace

Backend backend() { return {phases(), generate}; }

}  // namespace tw::cpu
