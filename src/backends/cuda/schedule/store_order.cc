#include "backends/cuda/schedule/store_order.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/visit.h"
#include "passes/temporaries.h"

namespace tw::cuda {
namespace {

// Whether another thread may learn from this how far the thread has come.
constexpr auto may_signal = [](const Expr& call) {
  if (call->op == Op::mbarrier_wait || call->op == Op::elect) return false;
  return info(call->op).effect == Effect::sync && info(call->op).scope != SyncScope::thread;
};

class RivalFinder {
 public:
  RivalFinder(const Kernel& kernel, const Buffer& tensor, const Block& stores)
      : kernel_(kernel), tensor_(tensor), stores_(stores) {}

  // False if the rivals in `block` cannot be ordered.
  bool search(const Block& block, Analyzer known, bool is_trip) {
    for (const Stmt& stmt : block) {
      const Effects effects = effects_of(stmt);
      if (effects.touches(tensor_) && !place(stmt, effects, known, is_trip)) return false;
      known.learn(stmt);
    }
    return true;
  }

  Block rivals;
  std::vector<ThreadRange> teams;

 private:
  bool is_store(const Stmt& stmt) const { return std::ranges::count(stores_, stmt) != 0; }

  bool place(const Stmt& stmt, const Effects& effects, const Analyzer& known, bool is_trip) {
    if (is_store(stmt) || !any_stmt({stmt}, [&](const Stmt& part) { return is_store(part); })) {
      const ThreadRange here = threads_at(kernel_, known);
      const auto overlaps = [&](ThreadRange team) { return team != here && team.overlaps(here); };
      if (!can_order_stores(kernel_, here) || std::ranges::any_of(teams, overlaps)) return false;
      if (std::ranges::count(teams, here) == 0) teams.push_back(here);
      if (is_store(stmt)) return true;
      rivals.push_back(stmt);
      return !effects.jumps && effects.defines.empty() && !is_role(stmt) && (!is_trip || stmt.as<If>() != nullptr);
    }
    bool is_possible = true;
    for_each_access(stmt, [&](const Expr& access, Access, Op) { is_possible &= storage(access->buffer) != tensor_; });
    for_each_block(stmt, [&](const Block& inner) {
      const bool has_store = any_stmt(inner, [&](const Stmt& part) { return is_store(part); });
      is_possible = is_possible && search(inner, known.inside(stmt, inner), is_loop(stmt) || (is_trip && has_store));
    });
    return is_possible;
  }

  const Kernel& kernel_;
  const Buffer& tensor_;
  const Block& stores_;
};

}  // namespace

std::optional<Rivals> find_rivals(const Kernel& kernel, const Analyzer& known, const Buffer& tensor,
                                  const Block& stores) {
  RivalFinder finder(kernel, tensor, stores);
  if (effects_of(kernel.body).escapes.has(tensor) || !finder.search(kernel.body, known, false)) return std::nullopt;
  const bool in_other_roles = finder.teams.size() > 1;
  const auto signals_in_condition = [](const Stmt& stmt) {
    return stmt.as<While>() != nullptr && contains(stmt.as<While>()->condition, may_signal);
  };
  // A signal inside a rival would come before its fence.
  if (in_other_roles && (contains_expr(finder.rivals, may_signal) || any_stmt(kernel.body, signals_in_condition)))
    return std::nullopt;
  return Rivals{finder.rivals, in_other_roles};
}

Block between_stores(const Block& rival) {
  const Span span = rival.front().span();
  const Stmt barrier = make_call(span, Op::sync_threads, {}, {{attr::for_team, true}});
  Block result{wait_until_landed(span), barrier};
  append(result, rival);
  result.push_back(make_call(span, Op::fence_proxy_async, {}, {{attr::global, true}}));
  result.push_back(barrier);
  return result;
}

Block landing_before_signals(const Block& block, const Expr& is_storing) {
  Block result;
  for (const Stmt& stmt : block) {
    const Span span = stmt.span();
    const Stmt own = is_collective(stmt) ? stmt : map_blocks(stmt, [](const Block&) { return Block{}; });
    if (contains_expr({own}, may_signal))
      append(result, guarded(span, is_storing, {wait_until_landed(span), assign(span, is_storing, make_bool(false))}));
    const auto inside = [&](const Block& inner) { return landing_before_signals(inner, is_storing); };
    result.push_back(is_collective(stmt) ? stmt : map_blocks(stmt, inside));
  }
  return result;
}

}  // namespace tw::cuda
