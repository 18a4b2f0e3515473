#include "analysis/hazards.h"

#include "analysis/threads.h"

namespace tw {

void for_each_use(const Stmt& stmt, bool in_async_loop, FunctionRef<void(const MemoryUse&)> visit) {
  for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
    const OpInfo& row = info(by);
    if (row.proxy == Proxy::none) return;
    const bool starts = row.engine == Engine::cp_async || (writes(how) && (row.engine == Engine::tma || in_async_loop));
    visit({access, how, by, row.proxy,
           by == Op::async_done ? Moment::ends
           : starts             ? Moment::starts
                                : Moment::at_once});
  });
}

void walk_uses(const Stmt& stmt, FunctionRef<void(const MemoryUse&)> visit, bool in_async_loop) {
  if (delegated_to(stmt) != 0) return;
  for_each_use(stmt, in_async_loop, visit);
  in_async_loop |= attrs_of(stmt).flag(attr::async);
  for_each_block(stmt, [&](const Block& block) {
    for (const Stmt& part : block) walk_uses(part, visit, in_async_loop);
  });
}

bool is_signal(const Expr& call) {
  const OpInfo& row = info(call->op);
  return row.signals && row.scope != SyncScope::stream && !call->attrs.flag(attr::contained);
}

}  // namespace tw
