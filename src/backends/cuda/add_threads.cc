// Accumulators that overflow the registers of a block's threads spill, and WGMMA then runs one instruction at a time. A
// kernel that never looks at its threads cannot tell how many there are, so it gets twice as many.
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/schedule/occupancy.h"
#include "passes/gpu/schedule/registers.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

// Outside collectives, a statement runs once for each thread, which shows if it has an effect on memory.
bool counts_threads(const Block& block) {
  bool found = false;
  for (const Stmt& stmt : block) {
    if (is_collective(stmt)) continue;
    for_each_access(stmt, [&](const Expr& access, Access how, Op) {
      found |= writes(how) && access->buffer->scope != Scope::local;
    });
    for_each_block(stmt, [&](const Block& inner) { found |= counts_threads(inner); });
  }
  return found;
}

bool sees_threads(const Kernel& kernel) {
  const Exprs indices(kernel.thread_vars.begin(), kernel.thread_vars.end());
  const bool shares_locals = any_stmt(kernel.body, [](const Stmt& stmt) {
    const auto* loop = stmt.as<Parallel>();
    if (loop == nullptr) return false;
    const gpu::Allocations own = gpu::allocations_in(loop->body);
    bool found = static_cast<bool>(loop->map);
    for (const Buffer& buffer : effects_of(stmt).writes)
      found |= buffer->scope == Scope::local && !own.contains(buffer);
    return found;
  });
  return shares_locals || counts_threads(kernel.body) || contains_expr(kernel.body, [&](const Expr& expr) {
           const Effect effect = info(expr->op).effect;
           const bool is_plain_barrier = expr->op == Op::sync_threads && expr->args.empty();
           return (expr->op == Op::var && uses_any(expr, indices)) || (effect == Effect::sync && !is_plain_barrier) ||
                  effect == Effect::opaque || expr->op == Op::call_pure_extern || expr->op == Op::address_of ||
                  expr->op == Op::annotate_fragment || expr->op == Op::print || expr->op == Op::rng_init ||
                  expr->op == Op::thread_allreduce || expr->op == Op::mma || expr->op == Op::ldmatrix;
         });
}

}  // namespace

Function add_threads(const Function& fn, PassContext& context) {
  const bool has_groups = context.target.has_wgmma || context.target.has_tensor_memory;
  if (!has_groups || !context.options.warp_specialization || !context.options.extra_threads) return fn;
  return rewrite(fn, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* found = stmt.as<Kernel>();
    if (found == nullptr || found->threads != std::array<int64_t, 3>{warpgroup_threads, 1, 1} ||
        !has_op(found->body, Op::gemm))
      return std::nullopt;
    if (gpu::estimate_registers(*found) <= register_budget(*found, context.target.device) ||
        found->attrs.has(attr::min_blocks) || sees_threads(*found))
      return std::nullopt;
    Kernel kernel = *found;
    kernel.threads[0] *= 2;
    context.chose(stmt.span(), "threads",
                  format("{} threads, since the fragments would spill from the registers of {}", kernel.threads[0],
                         found->threads[0]));
    return Block{make_stmt(stmt.span(), kernel)};
  });
}

}  // namespace tw::cuda
