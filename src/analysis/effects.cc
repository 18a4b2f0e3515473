#include "analysis/effects.h"

#include <algorithm>
#include <unordered_set>

#include "ir/visit.h"

namespace tw {
namespace {

// What `call` does to the region that is its operand number `index`.
Access access_of(const Expr& call, size_t index) {
  const std::vector<Operand>& operands = info(call->op).operands;
  if (operands.empty()) return Access::none;
  const Operand& operand = operands[std::min(index, operands.size() - 1)];
  if (operand.access_by_attribute) return static_cast<Access>(call->attrs.integer(attr::access, 3));
  const bool is_cleared = call->op == Op::gemm && operand.access == Access::update && is_int(call->args[3], 1);
  return is_cleared ? Access::write : operand.access;
}

void visit_accesses(const Expr& expr, FunctionRef<void(const Expr&, Access, Op)> visit) {
  for (size_t i = 0; i < expr->args.size(); ++i) {
    const Expr& arg = expr->args[i];
    visit_accesses(arg, visit);
    if (arg->op != Op::region) continue;
    if (const Access access = access_of(expr, i); access != Access::none) visit(arg, access, expr->op);
  }
  if (expr->op == Op::load) visit(expr, Access::read, Op::load);
}

bool orders_memory(const Expr& call) {
  const OpInfo& row = info(call->op);
  if (row.exchanges && row.scope == SyncScope::warp) return false;  // it moves only registers
  switch (call->op) {
    case Op::atomic_load:
    case Op::atomic_store: return true;
    case Op::atomic:
    case Op::atomic_tile: return call->attrs.has(attr::order) && call->attrs.text(attr::order) != "relaxed";
    default: return row.effect == Effect::sync;
  }
}

// Whether each iteration of `loop` that runs `block` stores its own element, so that together they fill `buffer`.
bool stores_own_element(const Block& block, const Parallel& loop, const Buffer& buffer) {
  return std::ranges::any_of(block, [&](const Stmt& stmt) {
    if (const auto* branch = stmt.as<If>()) {
      return stores_own_element(branch->then, loop, buffer) && stores_own_element(branch->otherwise, loop, buffer);
    }
    const auto* store = stmt.as<Store>();
    if (store == nullptr || store->buffer != buffer) return false;
    Exprs seen;
    for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
      if (is_int(buffer->shape[axis], 1)) continue;
      const auto var = std::ranges::find(loop.vars, store->indices[axis]);
      if (var == loop.vars.end() || std::ranges::count(seen, *var) != 0) return false;
      if (!same(loop.extents[var - loop.vars.begin()], buffer->shape[axis])) return false;
      seen.push_back(*var);
    }
    return true;
  });
}

bool shares_var(const Exprs& a, const Exprs& b) { return std::ranges::find_first_of(a, b) != a.end(); }

}  // namespace

void BufferSet::add(const Buffer& buffer) {
  constexpr size_t most_unsorted = 16;
  if (has(buffer)) return;
  items_.push_back(storage(buffer));
  while (items_.size() > most_unsorted && sorted_.size() < items_.size()) {
    const BufferNode* next = items_[sorted_.size()].get();
    sorted_.insert(std::ranges::lower_bound(sorted_, next), next);
  }
}

void BufferSet::add(const BufferSet& more) {
  for (const Buffer& buffer : more) add(buffer);
}

bool BufferSet::has(const Buffer& buffer) const {
  if (sorted_.empty()) return std::ranges::count(items_, storage(buffer)) != 0;
  return std::ranges::binary_search(sorted_, storage(buffer).get());
}

bool BufferSet::meets(const BufferSet& other) const {
  if (other.size() < size()) return other.meets(*this);
  return std::ranges::any_of(items_, [&](const Buffer& buffer) { return other.has(buffer); });
}

void for_each_access(const Stmt& stmt, FunctionRef<void(const Expr&, Access, Op)> visit) {
  for_each_operand(stmt, [&](const Expr& expr) { visit_accesses(expr, visit); });
  if (const auto* store = stmt.as<Store>()) {
    visit(make_load(store->buffer, store->indices, store->value->type.lanes), Access::write, Op::load);
  }
}

void walk_accesses(const Block& block, FunctionRef<void(const Expr&, Access, Op)> visit) {
  walk(block, [&](const Stmt& stmt) { for_each_access(stmt, visit); });
}

Exprs first_element(const Expr& access) { return access->op == Op::region ? region_starts(access) : access->args; }

Effects effects_of(const Block& block) {
  Effects result;
  walk_accesses(block, [&](const Expr& access, Access how, Op by) {
    if (reads(how)) result.reads.add(access->buffer);
    if (writes(how)) result.writes.add(access->buffer);
    if (by == Op::address_of) result.escapes.add(access->buffer);
  });
  std::unordered_set<const ExprNode*> needed;
  walk_exprs(block, [&](const Expr& expr) {
    if (expr->op == Op::var && needed.insert(expr.get()).second) result.needs.push_back(expr);
    result.syncs |= orders_memory(expr);
    result.opaque |= info(expr->op).effect == Effect::opaque && !expr->attrs.flag(attr::contained);
  });
  for (const Stmt& stmt : block) {
    if (const auto* let = stmt.as<Let>()) result.defines.push_back(let->var);
    // A declaration must stay before its uses. One of a view changes no global tensor, though.
    const auto* alloc = stmt.as<Alloc>();
    if (alloc != nullptr && !(alloc->buffer->base && alloc->buffer->scope == Scope::global))
      result.writes.add(alloc->buffer);
  }
  result.jumps = jumps_out(block);
  return result;
}

bool conflict(const Effects& a, const Effects& b) {
  return a.is_fence() || b.is_fence() || a.writes.meets(b.writes) || a.writes.meets(b.reads) ||
         a.reads.meets(b.writes) || shares_var(a.defines, b.needs) || shares_var(a.needs, b.defines);
}

bool overwrites(const Stmt& stmt, const Buffer& buffer) {
  bool covered = false;
  if (const auto* loop = stmt.as<Parallel>()) {
    covered = as_ints(loop->extents) && !jumps_out(loop->body) && stores_own_element(loop->body, *loop, buffer);
  } else if (is_collective(stmt)) {
    for_each_access(stmt, [&](const Expr& access, Access how, Op) {
      covered |= how == Access::write && access->buffer == buffer && access->op == Op::region && is_whole(access);
    });
  }
  return covered && !effects_of(stmt).reads.has(buffer);
}

bool jumps_out(const Block& block, bool in_loop) {
  bool found = false;
  for (const Stmt& stmt : block) {
    const auto* eval = stmt.as<Eval>();
    if (eval != nullptr && info(eval->call->op).effect == Effect::jump) {
      found |= !in_loop || eval->call->op == Op::thread_return;
    }
    for_each_block(stmt, [&](const Block& inner) { found |= jumps_out(inner, in_loop || is_loop(stmt)); });
  }
  return found;
}

bool is_collective(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>()) return loop->attrs.flag(attr::collective);
  if (const auto* eval = stmt.as<Eval>()) return info(eval->call->op).effect == Effect::tile;
  return stmt.as<Parallel>() != nullptr;
}

bool has_collective(const Block& block) {
  return any_stmt(block, [](const Stmt& stmt) { return is_collective(stmt); });
}

bool any_stmt(const Block& block, FunctionRef<bool(const Stmt&)> test) {
  bool found = false;
  for (auto stmt = block.begin(); stmt != block.end() && !found; ++stmt) {
    found = test(*stmt);
    for_each_block(*stmt, [&](const Block& inner) { found = found || any_stmt(inner, test); });
  }
  return found;
}

}  // namespace tw
