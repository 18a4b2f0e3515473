// `if tx // 128 == 1` becomes `if 128 <= tx and tx < 256`, so that later passes read a statement's threads off the
// range of tx. A branch on a thread index that waits for other threads, or signals to them, is marked as a role.
#include <unordered_set>

#include "arith/enumerate.h"
#include "ir/visit.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

[[noreturn]] void refuse(Span span) {
  throw UserError(span, "a tile operation or a parallel loop stands under a condition that splits its threads unevenly")
      .hint(
          "branch on a fixed, contiguous range of the x thread index, such as `tx < 128`, or move it out of the "
          "branch");
}

Expr bounds(const Expr& thread, ThreadRange inner, ThreadRange outer) {
  if (inner.count == 0) return make_bool(false);
  return logical_and(inner.first > outer.first ? less_equal(inner.first, thread) : make_bool(true),
                     inner.end() < outer.end() ? less(thread, inner.end()) : make_bool(true));
}

Block normalize(const Block& block, const Kernel& kernel, ThreadRange threads);

// The `else` of `if 32 <= tx < 64 and rank == 0` is for up to three runs of threads. Each gets its own copy, with just
// the branches that it can take. That is valid if no two of them share a tile operation or a barrier.
Block with_else_in_pieces(const Stmt& stmt, const Expr& rest, const Kernel& kernel, ThreadRange taken,
                          ThreadRange threads) {
  const If& branch = *stmt.as<If>();
  std::unordered_set<const StmtNode*> earlier;
  const auto piece = [&](ThreadRange own) {
    const Block reached = rewrite(branch.otherwise, [&](const Stmt& part) -> std::optional<Block> {
      const auto* inner = part.as<If>();
      for (const Expr& test : inner != nullptr ? conjuncts(inner->condition) : Exprs()) {
        const std::optional<ThreadRange> passing = threads_where(kernel, test, true, own);
        if (passing && passing->count == 0) return inner->otherwise;
      }
      return std::nullopt;
    });
    std::unordered_set<const StmtNode*> own_work;
    walk(own.count > 0 ? reached : Block(), [&](const Stmt& part) {
      if (!is_collective(part) && !call_of(part, Op::sync_threads)) return;
      if (earlier.contains(part.get())) refuse(stmt.span());
      own_work.insert(part.get());
    });
    earlier.merge(own_work);
    return own.count > 0 ? normalize(reached, kernel, own) : Block();
  };
  const auto among = [&](ThreadRange own, const Block& block) {
    return block.empty() ? block : guarded(stmt.span(), bounds(kernel.thread_vars[0], own, threads), block);
  };
  const Block then = normalize(branch.then, kernel, taken);
  Block result = among(taken, is_int(rest, 1) ? then : Block{make_stmt(stmt.span(), If{rest, then, piece(taken)})});
  for (const ThreadRange own :
       {ThreadRange{threads.first, taken.first - threads.first}, ThreadRange{taken.end(), threads.end() - taken.end()}})
    append(result, among(own, piece(own)));
  return result;
}

Block normalize(const Block& block, const Kernel& kernel, ThreadRange threads) {
  const Expr& thread = kernel.thread_vars[0];
  Block result;
  for (const Stmt& stmt : block) {
    const auto* branch = stmt.as<If>();
    if (branch == nullptr || !uses(branch->condition, thread)) {
      const auto* loop = stmt.as<For>();
      if (loop != nullptr && uses(loop->extent, thread) && has_collective(loop->body) &&
          !holds_everywhere(equal(loop->extent, substitute(loop->extent, {{thread, make_int(threads.first)}})),
                            make_bool(true), {{thread, threads.first, threads.count}})) {
        refuse(stmt.span());
      }
      const auto inside = [&](const Block& inner) { return normalize(inner, kernel, threads); };
      result.push_back(stmt.as<Parallel>() != nullptr ? stmt : map_blocks(stmt, inside));
      continue;
    }
    Expr by_thread = make_bool(true), rest = make_bool(true);
    for (const Expr& part : conjuncts(branch->condition)) {
      Expr& side = depends_only_on(part, {thread}) ? by_thread : rest;
      side = logical_and(side, part);
    }
    const std::optional<ThreadRange> taken = threads_where(kernel, by_thread, true, threads);
    const std::optional<ThreadRange> others = threads_where(kernel, by_thread, false, threads);
    const bool is_range = taken && !uses(rest, thread);
    if (!is_range && has_collective(branch->then)) refuse(stmt.span());
    if (!(is_range && others && is_int(rest, 1)) && has_collective(branch->otherwise)) {
      if (!is_range) refuse(stmt.span());
      append(result, with_else_in_pieces(stmt, rest, kernel, *taken, threads));
      continue;
    }
    if (!is_range) {
      result.push_back(stmt);
      continue;
    }
    const Expr condition = logical_and(bounds(thread, *taken, threads), rest);
    // Any thread may fail the rest of the condition.
    const ThreadRange left = is_int(rest, 1) ? others.value_or(threads) : threads;
    result.push_back(make_stmt(stmt.span(), If{condition, normalize(branch->then, kernel, *taken),
                                               normalize(branch->otherwise, kernel, left)}));
  }
  return result;
}

// What follows `if tx >= 32: return` becomes its `else`, so that it is for the threads that are left.
Block with_returns_as_branches(const Block& block, const Kernel& kernel) {
  for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
    const auto* branch = stmt->as<If>();
    if (branch == nullptr || branch->then.empty() || !call_of(branch->then.back(), Op::thread_return) ||
        !(threads_where(kernel, branch->condition, false, {0, kernel.threads[0]}) ||
          depends_only_on(branch->condition, {kernel.thread_vars[1], kernel.thread_vars[2]})))
      continue;
    Block result(block.begin(), stmt), rest = branch->otherwise;
    rest.insert(rest.end(), stmt + 1, block.end());
    if (!has_collective(rest)) break;
    const Block leaving(branch->then.begin(), branch->then.end() - 1);
    result.push_back(
        make_stmt(stmt->span(), If{logical_not(branch->condition), with_returns_as_branches(rest, kernel), leaving}));
    return result;
  }
  return block;
}

Block with_roles_marked(const Block& block, const Kernel& kernel) {
  const Exprs indices(kernel.thread_vars.begin(), kernel.thread_vars.end());
  return rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* branch = stmt.as<If>();
    if (branch == nullptr || !uses_any(branch->condition, indices) || !hands_over({stmt})) return std::nullopt;
    return Block{with_attr(stmt, {attr::role, true})};
  });
}

}  // namespace

Function normalize_thread_branches(const Function& fn, PassContext& /*context*/) {
  return rewrite_kernels(fn, [&](const Kernel& kernel) {
    Kernel result = kernel;
    result.body = normalize(with_returns_as_branches(kernel.body, kernel), kernel, {0, kernel.threads[0]});
    result.body = with_roles_marked(result.body, kernel);
    return result;
  });
}

}  // namespace tw::gpu
