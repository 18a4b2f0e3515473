#include "analysis/threads.h"

#include <algorithm>
#include <utility>

#include "arith/enumerate.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

// Whether `test` holds for an expression that every thread evaluates by itself.
bool any_outside_parallel(const Block& block, FunctionRef<bool(const Expr&)> test) {
  bool found = false;
  for (const Stmt& stmt : block) {
    if (stmt.as<Parallel>() != nullptr) continue;
    for_each_operand(stmt, [&](const Expr& operand) { found = found || contains(operand, test); });
    for_each_block(stmt, [&](const Block& inner) { found = found || any_outside_parallel(inner, test); });
  }
  return found;
}

}  // namespace

ThreadRange threads_at(const Kernel& kernel, const Analyzer& known) {
  const Interval range = known.range(kernel.thread_vars[0]);
  const int64_t first = std::max<int64_t>(range.low, 0);
  return {first, std::max<int64_t>(std::min(range.high, kernel.threads[0] - 1) + 1 - first, 1)};
}

std::optional<ThreadRange> threads_where(const Kernel& kernel, const Expr& condition, bool value, ThreadRange among) {
  ThreadRange result{among.first, 0};
  for (int64_t thread = among.first; thread < among.end(); ++thread) {
    const std::optional<int64_t> holds = evaluate_at(condition, {kernel.thread_vars[0]}, {thread});
    if (!holds) return std::nullopt;
    if ((*holds != 0) != value) continue;
    if (result.count == 0) result.first = thread;
    if (result.end() != thread) return std::nullopt;
    ++result.count;
  }
  return result;
}

bool hands_over(const Block& block) {
  return contains_expr(block, [](const Expr& expr) {
    return info(expr->op).hands_over || (expr->op == Op::sync_threads && !expr->args.empty());
  });
}

int64_t delegated_to(const Stmt& stmt) {
  const auto* branch = stmt.as<If>();
  return branch != nullptr && branch->condition->op == Op::in_role ? branch->condition->args[0]->integer : 0;
}

bool branches_have_own_barriers(const Kernel& kernel, const Analyzer& known) {
  int64_t earliest_end = kernel.threads[0], latest_start = 0;
  walk_with_facts(kernel.body, known, [&](const Stmt& stmt, const Analyzer& here) {
    if (const Expr barrier = call_of(stmt, Op::sync_threads);
        barrier && barrier->args.empty() && !barrier->attrs.flag(attr::for_team)) {
      const ThreadRange threads = threads_at(kernel, here);
      earliest_end = std::min(earliest_end, threads.end());
      latest_start = std::max(latest_start, threads.first);
    }
    return true;
  });
  return earliest_end <= latest_start;
}

bool is_exchange(const Expr& expr) { return info(expr->op).exchanges; }

bool names_threads(const Kernel& kernel) {
  return contains_expr(kernel.body, [&](const Expr& expr) {
    return std::ranges::count(kernel.thread_vars, expr) != 0 || is_exchange(expr);
  });
}

bool tells_threads_apart(const Kernel& kernel) {
  const bool is_one = kernel.threads == std::array<int64_t, 3>{1, 1, 1};
  return names_threads(kernel) || has_op(kernel.body, Op::rng_init) ||
         (!is_one && any_outside_parallel(kernel.body, [](const Expr& expr) { return expr->op == Op::atomic; }));
}

bool is_one_team(const Stmt& stmt) {
  return is_collective(stmt) || (!has_collective({stmt}) && !effects_of(stmt).syncs);
}

Expr row_of(const Kernel& kernel) {
  const auto index = [&](int axis) { return kernel.threads[axis] > 1 ? kernel.thread_vars[axis] : make_int(0); };
  return index(2) * kernel.threads[1] + index(1);
}

Function rewrite_kernels(const Function& fn, FunctionRef<Kernel(const Kernel&, const Analyzer&)> change) {
  const auto visit = [&](const auto& self, const Block& block, Analyzer known) -> Block {
    Block result;
    for (const Stmt& stmt : block) {
      if (const auto* kernel = stmt.as<Kernel>()) {
        try {
          result.push_back(make_stmt(stmt.span(), change(*kernel, known.inside(stmt, kernel->body))));
        } catch (const UserError& error) {
          throw error.located(stmt.span());
        }
      } else {
        result.push_back(
            map_blocks(stmt, [&](const Block& inner) { return self(self, inner, known.inside(stmt, inner)); }));
      }
      known.learn(stmt);
    }
    return result;
  };
  Function result = fn;
  result.body = visit(visit, fn.body, Analyzer(fn));
  return result;
}

Function rewrite_in_kernels(const Function& fn, KernelRewriter change) {
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& outside) {
    Kernel result = kernel;
    result.body = rewrite_with_facts(
        kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) { return change(stmt, known, kernel); });
    return result;
  });
}

void walk_with_facts(const Block& block, Analyzer known, FunctionRef<bool(const Stmt&, const Analyzer&)> visit) {
  for (const Stmt& stmt : block) {
    if (visit(stmt, known)) {
      for_each_block(stmt, [&](const Block& inner) { walk_with_facts(inner, known.inside(stmt, inner), visit); });
    }
    known.learn(stmt);
  }
}

}  // namespace tw
