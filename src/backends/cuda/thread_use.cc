#include "backends/cuda/thread_use.h"

#include "passes/gpu/tiles.h"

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

}  // namespace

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

}  // namespace tw::cuda
