#include <algorithm>

#include "analysis/threads.h"
#include "backends/common/plain_gpu.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/phases.h"
#include "passes/lower/expand_tiles.h"
#include "passes/lower/synchronous.h"
#include "support/error.h"

namespace tw {
namespace {

struct Refusal {
  std::initializer_list<Op> ops;
  std::string_view need;
  std::string_view way_out;
};

const Refusal refusals[] = {
    {{Op::mbarrier_init, Op::mbarrier_arrive, Op::mbarrier_expect, Op::mbarrier_wait, Op::cp_async_arrive,
      Op::barrier_arrive, Op::tma_copy},
     "barriers for groups of threads that run side by side",
     "use T.copy and T.Pipelined"},
    {{Op::sync_grid, Op::cluster_copy, Op::cluster_rank, Op::cluster_arrive, Op::cluster_wait},
     "blocks that wait for each other",
     "end the kernel there and start another"},
    {{Op::ldmatrix, Op::stmatrix, Op::mma, Op::wgmma, Op::tma_load, Op::tma_store},
     "NVIDIA's instructions",
     "use T.copy and T.gemm"},
};

// A vote is as wide as the target's warp.
Expr fit_expression(const Expr& expr, const Target& target) {
  for (const auto& [ops, need, way_out] : refusals) {
    if (std::ranges::count(ops, expr->op) == 0) continue;
    throw UserError({}, "{} is not supported on {}: it needs {}", expr->op, target.arch, need).hint("{}", way_out);
  }
  if (expr->op != Op::cast || expr->type != dtype::u64) return expr;
  const Expr& lanes = expr->args[0];
  const bool is_ballot =
      lanes->op == Op::active_mask || (lanes->op == Op::vote && lanes->attrs.text(attr::kind) == "ballot");
  return is_ballot ? make_op(lanes->op, dtype::u64, lanes->args, lanes->attrs) : expr;
}

// A named barrier for just the threads that reach it is a plain one. Any other joins branches that run side by side.
Stmt as_plain_barrier(const Stmt& stmt, const Analyzer& known, const Kernel& kernel, const Target& target) {
  const Exprs& args = stmt.as<Eval>()->call->args;
  const int64_t rows = kernel.threads[1] * kernel.threads[2], present = threads_at(kernel, known).count * rows;
  if (!args.empty() && !is_int(args.size() > 1 ? args[1] : make_int(kernel.threads[0] * rows), present)) {
    throw UserError({}, "{} has no named barriers, and this one is not for just the {} threads that reach it",
                    target.arch, present)
        .hint("use T.sync_threads() outside the branches on the thread index");
  }
  return make_call(stmt.span(), Op::sync_threads);
}

// Leaves: none of NVIDIA's operations.
Function drop_cuda_details(const Function& fn, PassContext& context) {
  const Target& target = context.target;
  const auto fit = [&](const Stmt& stmt, const Analyzer& known, const Kernel& kernel) {
    if (product(kernel.attrs.integers(attr::cluster)) > 1)
      throw UserError({}, "{} has no clusters of blocks", target.arch);
    if (call_of(stmt, Op::sync_threads)) return Block{as_plain_barrier(stmt, known, kernel, target)};
    return done_at_once(stmt).value_or(Block{stmt});
  };

  return rewrite(rewrite_in_kernels(fn, fit), [&](const Stmt& stmt) {
    return Block{map_operands(stmt, [&](const Expr& operand) {
      return rewrite(operand, [&](const Expr& expr) { return fit_expression(expr, target); });
    })};
  });
}

}  // namespace

std::vector<Phase> plain_gpu_phases() {
  return {
      gpu::normalize_phase(),
      gpu::threads_phase({{"DropCudaDetails", drop_cuda_details},
                          {"ExpandBlockVotes", gpu::expand_block_votes},
                          {"OrderBlocks", gpu::order_blocks},
                          {"PrefetchInRegisters", gpu::prefetch_in_registers}}),
      {"layout",
       {
           {"GovernViews", gpu::govern_views},
           {"ChooseSwizzles", gpu::choose_swizzles},
           {"PlanGemms", gpu::plan_gemms},
           {"SkipMasks", gpu::skip_masks},
           {"InferLayouts", gpu::infer_layouts},
           {"PlaceLoops", gpu::place_loops},
           {"DeferSums", gpu::defer_sums},
           {"LowerReductions", gpu::lower_reductions},
           {"SinkAllocations", gpu::sink_allocations},
       },
       {leaves::layouts_of_fragments, leaves::planned_gemms, leaves::no_reduction}},
      {"lower",
       {
           {"LowerGemms", gpu::lower_gemms},
           {"ExpandTiles", expand_tiles},
           {"Distribute", gpu::distribute},
           {"GuardAccesses", guard_accesses},
           {"ApplyLayouts", apply_layouts},
           {"Simplify", simplify},
           {"FindExchanges", gpu::find_exchanges},
           {"Vectorize", gpu::vectorize},
       },
       {leaves::no_parallel_loop, leaves::no_fragment, leaves::no_tile_op_but_rings, leaves::no_vectorized_loop}},
      gpu::memory_phase(),
      {"sync",
       {
           {"Synchronize", gpu::synchronize},
           {"FitControlFlow", gpu::fit_control_flow},
       },
       {leaves::no_ring_op, leaves::only_real_barriers}},
      {"finish",
       {
           {"ApplySwizzles", gpu::apply_swizzles},
           {"Simplify", simplify},
       },
       {leaves::placed_shared_buffers, leaves::no_swizzle}},
  };
}

}  // namespace tw
