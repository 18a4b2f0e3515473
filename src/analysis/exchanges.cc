#include "analysis/exchanges.h"

#include <algorithm>

#include "analysis/overlap.h"
#include "analysis/threads.h"
#include "ir/visit.h"

namespace tw {

Exchange find_exchange(const Block& code, const Uniformity& uniformity, const Active& active, const Exprs& conditions,
                       const Analyzer& known, int64_t group, FunctionRef<bool(const Buffer&)> is_judged) {
  const ThreadRange threads = active.threads.hull();
  if (threads.count == 0 || std::ranges::none_of(effects_of(code).writes, is_judged)) return Exchange::none;
  const Kernel& kernel = uniformity.kernel();
  const auto& [x, y, z] = kernel.thread_vars;
  const Active all_rows{active.threads, uniformity.everyone().rows};
  const Overlaps overlaps(
      code, {{x, threads.first, threads.count}, {y, 0, kernel.threads[1]}, {z, 0, kernel.threads[2]}}, conditions,
      known, [&](const Expr& value) { return !all_rows.differ_in(uniformity.of(value)); });
  // Warps are numbered through whole rows.
  if (all_rows.rows.count() > 1 && threads.count != kernel.threads[0]) group = 1;
  const bool is_one_store = code.size() == 1 && code[0].as<Store>() != nullptr;
  Exchange found = Exchange::none;
  for (const AccessSite& write : overlaps.sites()) {
    if (!writes(write.how) || !is_judged(write.access->buffer)) continue;
    Dependence place;
    for (const Expr& index : first_element(write.original)) place |= uniformity.of(index);
    for (const AccessSite& other : overlaps.sites()) {
      if ((write.by == Op::atomic && other.by == Op::atomic) || (&write == &other && is_one_store)) continue;
      if (writes(other.how) && &other < &write) continue;  // it has had its turn
      const Overlap overlap = overlaps.between(write, other, group);
      if (overlap == Overlap::disjoint) continue;
      const bool scatters = overlap == Overlap::unknown && (is_one_store || &write == &other) &&
                            same(write.access, other.access) && place.evidently_differs(active.threads);
      if (!scatters) return Exchange::possible;
      found = Exchange::scatter;
    }
  }
  return found;
}

bool has_fixed_iterations(const Stmt& stmt) {
  const auto* counted = stmt.as<For>();
  return counted != nullptr ? as_int(counted->extent) && !jumps_out(counted->body) : !is_loop(stmt);
}

bool orders_itself(const Stmt& stmt) {
  return hands_over({stmt}) || contains_expr({stmt}, [](const Expr& call) {
           const OpInfo& row = info(call->op);
           const bool joins_blocks = row.scope == SyncScope::cluster || row.scope == SyncScope::grid;
           return call->op == Op::sync_vote || (row.effect == Effect::sync && joins_blocks && !row.droppable);
         });
}

}  // namespace tw
