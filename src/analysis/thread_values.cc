#include "analysis/thread_values.h"

#include "arith/enumerate.h"
#include "ir/visit.h"

namespace tw {
namespace {

constexpr int largest_followed = 64;  // in nodes; a chain of `x = x * x` would double at each step

}  // namespace

ThreadValues::ThreadValues(const Kernel& kernel, int64_t warp_lanes)
    : thread_(kernel.thread_vars[0]),
      threads_(kernel.threads[0]),
      lanes_(warp_lanes == 1 ? 32 : warp_lanes),  // a CPU imitates warps of 32
      escaped_(effects_of(kernel.body).escapes) {}

void ThreadValues::learn(const Stmt& stmt) {
  Expr name, value;
  if (const auto* let = stmt.as<Let>()) {
    name = let->var, value = let->value;
  } else if (const auto* store = stmt.as<Store>(); store != nullptr && store->buffer->scope == Scope::local &&
                                                   !escaped_.has(store->buffer) && as_ints(store->indices)) {
    name = make_load(store->buffer, store->indices), value = store->value;
  }
  const Expr exact = name ? resolved(value, true) : Expr(), source = name ? origin(value) : Expr();
  if (!values_.empty()) {
    const BufferSet written = effects_of(stmt).writes;
    std::erase_if(values_, [&](const Value& old) { return old.name->buffer && written.has(old.name->buffer); });
  }
  if (!name || name->type != value->type || has_effects(source) || !uses(source, thread_)) return;
  if (source->tree_size <= largest_followed) {
    values_.push_back({name, source, is_of_thread(exact)});
  } else if (name->type.lanes == 1 && name->type != dtype::handle) {
    values_.push_back({name, make_cast(name->type, thread_), false});
  }
}

Expr ThreadValues::exactly(const Expr& expr) const {
  if (expr->op == Op::logical_and) return logical_and(exactly(expr->args[0]), exactly(expr->args[1]));
  const Expr plain = resolved(expr, true);
  return is_of_thread(plain) ? plain : expr;
}

Expr ThreadValues::origin(const Expr& expr) const { return resolved(expr, false); }

bool ThreadValues::is_of_thread(const Expr& expr) const {
  return uses(expr, thread_) && depends_only_on(expr, {thread_});
}

Expr ThreadValues::resolved(const Expr& expr, bool exact) const {
  const auto known = [&](const Expr& part) {
    for (const Value& value : values_) {
      if ((value.is_exact || !exact) && same(value.name, part)) return value.origin;
    }
    return part;
  };
  return rewrite(expr, [&](const Expr& part) {
    if (part->op != Op::shuffle && part->op != Op::warp_uniform) return known(part);
    const Expr& value = part->args[part->op == Op::shuffle ? 1 : 0];
    if (threads_ % lanes_ != 0 || !is_of_thread(value)) return part;
    const Expr in_first_lane = substitute(value, {{thread_, thread_ / lanes_ * lanes_}});
    return holds_everywhere(equal(value, in_first_lane), make_bool(true), {{thread_, 0, threads_}}) ? value : part;
  });
}

}  // namespace tw
