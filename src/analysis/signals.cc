#include "analysis/signals.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/visit.h"

namespace tw {
namespace {

bool fetches(const Expr& call) {
  return (call->op == Op::atomic_load || (call->op == Op::atomic && !call->type.is_none())) &&
         call->args[0]->buffer->scope == Scope::global;
}

bool acquires(const Expr& call) {
  const std::string& order = call->attrs.text(attr::order);
  return fetches(call) && (call->op == Op::atomic_load || (!order.empty() && order != "relaxed" && order != "release"));
}

// Whether some statement computes a new state from on-chip memory or registers that these statements write.
bool has_counter(const Block& block) {
  const BufferSet written = effects_of(block).writes;
  return any_stmt(block, [&](const Stmt& stmt) {
    bool reads_state = false;
    for_each_access(stmt, [&](const Expr& access, Access how, Op) {
      reads_state |= reads(how) && access->buffer->scope != Scope::global && written.has(access->buffer);
    });
    return reads_state && stmt.as<If>() == nullptr;
  });
}

}  // namespace

bool awaits_flag(const Block& block) {
  const auto may_wait = [](const Expr& call) {
    return acquires(call) ||
           (call->op == Op::call_extern && !call->attrs.flag(attr::contained) && !call->attrs.flag(attr::helper));
  };
  const auto polls = [](const Stmt& stmt) {
    if (!is_loop(stmt)) return false;
    const auto* repeat = stmt.as<While>();
    if (repeat == nullptr && !jumps_out(stmt.as<For>()->body)) return false;
    if (contains_expr({stmt}, [](const Expr& call) { return fetches(call); })) return true;
    // Only another agent can end a loop in which nothing of the thread's own changes.
    const Effects effects = effects_of(stmt);
    const auto is_global = [](const Buffer& buffer) { return buffer->scope == Scope::global; };
    return repeat != nullptr && std::ranges::any_of(effects.reads, is_global) && !has_counter(repeat->body);
  };
  return contains_expr(block, may_wait) || any_stmt(block, polls);
}

}  // namespace tw
