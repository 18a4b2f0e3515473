// A variable that a parallel loop updates holds, in each thread, the result of that thread's iterations alone. That is
// useful if the kernel goes on to combine the threads' parts. If nothing does, the user took the part for the whole:
//
//     for i in T.Parallel(256): top = T.max(top, X[i])
//     for i in T.Parallel(256): Y[i] = X[i] - top
#include "passes/normalize/partial_values.h"

#include <algorithm>

#include "analysis/threads.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

bool writes_locals(const Stmt& stmt) {
  return std::ranges::any_of(effects_of(stmt).writes,
                             [](const Buffer& buffer) { return buffer->scope == Scope::local; });
}

// Whether a thread gets several iterations, so that no value of its own can stand for one of them.
bool outnumbers(const Parallel& loop, const Active& active) {
  const std::optional<Ints> extents = as_ints(loop.extents);
  return extents && product(*extents) > active.threads.count();
}

void check_kernel(const Kernel& kernel) {
  const Uniformity uniformity(kernel);
  std::optional<Stmt> mistaken;
  bool may_combine = false;
  const auto visit = [&](const Stmt& stmt, const Active& active, bool wants_whole) {
    const auto* store = stmt.as<Store>();
    if (store == nullptr && stmt.as<Eval>() == nullptr) return true;
    if (store != nullptr && store->buffer->scope == Scope::local) return true;
    const Dependence value = uniformity.of_operands(stmt, active);
    if (!value.has(Dependence::share) && !active.guard.has(Dependence::share)) return true;
    if (store == nullptr || !wants_whole || value.has(Dependence::mixed)) {
      may_combine = true;
    } else if (!mistaken) {
      mistaken = stmt;
    }
    return true;
  };
  walk_with_threads(kernel.body, uniformity, uniformity.everyone(), [&](const Stmt& stmt, const Active& active) {
    const auto* loop = stmt.as<Parallel>();
    if (loop == nullptr) return visit(stmt, active, active.threads.count() == 1);
    const bool wants_whole = outnumbers(*loop, active) && !writes_locals(stmt);
    walk_with_threads({stmt}, uniformity, active,
                      [&](const Stmt& inner, const Active& inside) { return visit(inner, inside, wants_whole); });
    return false;
  });
  if (!mistaken || may_combine) return;
  throw UserError(
      mistaken->span(),
      "this uses a value that was set inside T.Parallel, where each thread has seen only its own iterations")
      .hint("combine the iterations with T.alloc_reducer or T.reduce_*, or make the loop T.serial");
}

}  // namespace

void check_partial_values(const Kernel& kernel) {
  if (kernel.threads[0] == 1) return;
  // Shuffles and foreign code can combine the parts inside any expression.
  bool may_exchange = false;
  walk_exprs(kernel.body, [&](const Expr& expr) {
    may_exchange |= !expr->type.is_none() && !expr->buffer &&
                    (info(expr->op).effect != Effect::pure || expr->op == Op::call_pure_extern);
  });
  const auto updates_locals = [](const Stmt& stmt) { return stmt.as<Parallel>() != nullptr && writes_locals(stmt); };
  if (!may_exchange && any_stmt(kernel.body, updates_locals)) check_kernel(kernel);
}

}  // namespace tw
