#include "analysis/threads.h"

#include <algorithm>
#include <utility>

#include "arith/enumerate.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {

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

bool is_role(const Stmt& stmt, const Kernel& kernel) {
  const auto* branch = stmt.as<If>();
  return branch != nullptr && uses(branch->condition, kernel.thread_vars[0]) &&
         contains_expr({stmt}, [](const Expr& expr) {
           return expr->op == Op::mbarrier_wait || expr->op == Op::mbarrier_arrive || expr->op == Op::barrier_arrive ||
                  expr->op == Op::atomic_load || (expr->op == Op::sync_threads && !expr->args.empty());
         });
}

bool branches_have_own_barriers(const Kernel& kernel, const Analyzer& known) {
  int64_t earliest_end = kernel.threads[0], latest_start = 0;
  walk_with_facts(kernel.body, known, [&](const Stmt& stmt, const Analyzer& here) {
    if (const Expr barrier = call_of(stmt, Op::sync_threads); barrier && barrier->args.empty()) {
      const ThreadRange threads = threads_at(kernel, here);
      earliest_end = std::min(earliest_end, threads.end());
      latest_start = std::max(latest_start, threads.first);
    }
    return true;
  });
  return earliest_end <= latest_start;
}

Divergence::Divergence(const Kernel& kernel, bool fragments_vary) : fragments_vary_(fragments_vary) {
  for (int axis = 0; axis < 3; ++axis) {
    if (kernel.threads[axis] > 1) vars_.insert(kernel.thread_vars[axis]);
  }
  while (std::exchange(grew_, false)) visit(kernel.body, false);
}

bool Divergence::varies(const Expr& expr) const {
  return contains(expr, [&](const Expr& part) {
    if (part->op == Op::var) return vars_.contains(part);
    if (part->buffer) return buffers_.has(part->buffer) || (fragments_vary_ && part->buffer->scope == Scope::fragment);
    return part->op == Op::call_pure_extern ||
           (info(part->op).effect != Effect::pure && part->op != Op::sync_vote && part->op != Op::multiprocessor_count);
  });
}

// The jumps in an inner loop are that loop's own.
bool Divergence::jumps_apart(const Block& block, bool apart) const {
  return std::ranges::any_of(block, [&](const Stmt& stmt) {
    const auto* branch = stmt.as<If>();
    if (branch == nullptr) return apart && (call_of(stmt, Op::break_loop) || call_of(stmt, Op::continue_loop));
    const bool parted = apart || varies(branch->condition);
    return jumps_apart(branch->then, parted) || jumps_apart(branch->otherwise, parted);
  });
}

bool Divergence::splits(const Stmt& stmt) const {
  if (const auto* branch = stmt.as<If>()) return varies(branch->condition);
  if (const auto* loop = stmt.as<For>()) return varies(loop->extent) || jumps_apart(loop->body);
  if (const auto* loop = stmt.as<While>()) return varies(loop->condition) || jumps_apart(loop->body);
  return stmt.as<Parallel>() != nullptr;
}

void Divergence::visit(const Block& block, bool divergent) {
  for (const Stmt& stmt : block) {
    bool operands_vary = false;
    for_each_operand(stmt, [&](const Expr& operand) { operands_vary = operands_vary || varies(operand); });
    if (const auto* let = stmt.as<Let>(); let != nullptr && operands_vary) grew_ |= vars_.insert(let->var).second;
    for_each_access(stmt, [&](const Expr& access, Access how, Op) {
      if (!writes(how) || access->buffer->scope != Scope::local || !(divergent || operands_vary)) return;
      grew_ |= !buffers_.has(access->buffer);
      buffers_.add(access->buffer);
    });
    // The threads that share a collective take the branches around it together.
    const bool parts = splits(stmt) && (is_collective(stmt) || !has_collective({stmt}));
    for_each_block(stmt, [&](const Block& inner) { visit(inner, divergent || parts); });
  }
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
