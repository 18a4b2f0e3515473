// The device's compiler turns a single short branch into selects, but keeps a nest of them as jumps. Where lanes part
// on their data, as in a search for the largest element, the jumps cost more than the work:
//
//     if a: x = 0                       const bool taken = a, inner = !taken && x > best
//     elif x > best: best = x     ->    x = taken ? 0 : x
//                                       best = inner ? x : best
#include <algorithm>

#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

constexpr int most_stores = 8;

// Arithmetic on indices counts as cheap, since most of it folds or leaves the loop.
bool is_cheap(const Expr& expr) {
  if (expr->type.lanes > 1) return false;
  if (is_stable(expr) && (expr->type.is_integer() || expr->args.empty())) return true;
  const bool is_simple = expr->op == Op::load ? expr->buffer->scope == Scope::local : info(expr->op).slots == 1;
  return is_simple && std::ranges::all_of(expr->args, is_cheap);
}

// Whether the statements only name cheap values and store them in registers that exist whichever way a branch goes.
bool only_assigns(const Block& block, const Analyzer& known) {
  return !any_stmt(block, [&](const Stmt& stmt) {
    if (const auto* branch = stmt.as<If>()) return !is_cheap(branch->condition);
    if (const auto* let = stmt.as<Let>()) return !is_cheap(let->value);
    const auto* store = stmt.as<Store>();
    if (store == nullptr || store->buffer->scope != Scope::local || !is_cheap(store->value)) return true;
    for (size_t axis = 0; axis < store->indices.size(); ++axis) {
      const Expr& index = store->indices[axis];
      if (!is_stable(index) ||
          !known.proves(logical_and(less_equal(0, index), less(index, store->buffer->shape[axis]))))
        return true;
    }
    return false;
  });
}

bool branches_on_registers(const Stmt& stmt) {
  return stmt.as<If>() != nullptr && !is_stable(stmt.as<If>()->condition);
}

// A branch on indices with no `else` usually skips its statements for whole warps.
bool is_guard(const Stmt& stmt) { return !branches_on_registers(stmt) && stmt.as<If>()->otherwise.empty(); }

bool is_short_nest(const Stmt& stmt, const Analyzer& known) {
  if (stmt.as<If>() == nullptr) return false;
  int stores = 0, branches = 0, branches_on_data = 0;
  walk({stmt}, [&](const Stmt& part) {
    stores += part.as<Store>() != nullptr ? 1 : 0;
    branches += part.as<If>() != nullptr ? 1 : 0;
    branches_on_data += branches_on_registers(part) ? 1 : 0;
  });
  return branches > 1 && branches_on_data > 0 && !is_guard(stmt) && stores <= most_stores &&
         only_assigns({stmt}, known);
}

// Values are still computed only where `is_active` holds, since a load may be in bounds only there.
void flatten(const Block& block, const Expr& is_active, Block& out) {
  for (const Stmt& stmt : block) {
    const Span span = stmt.span();
    if (const auto* branch = stmt.as<If>()) {
      const Expr taken = make_var("taken", dtype::boolean);
      out.push_back(make_stmt(span, Let{taken, logical_and(is_active, branch->condition)}));
      flatten(branch->then, taken, out);
      flatten(branch->otherwise, logical_and(is_active, logical_not(taken)), out);
    } else if (const auto* let = stmt.as<Let>()) {
      const Expr zero({.op = Op::constant, .type = let->value->type});
      out.push_back(make_stmt(span, Let{let->var, make_select(is_active, let->value, zero)}));
    } else {
      const Store& store = *stmt.as<Store>();
      const Expr value = make_select(is_active, store.value, make_load(store.buffer, store.indices));
      out.push_back(make_stmt(span, Store{store.buffer, store.indices, value}));
    }
  }
}

Block flatten_nests(const Block& block, Analyzer known) {
  Block out;
  for (const Stmt& stmt : block) {
    if (is_short_nest(stmt, known)) {
      flatten({stmt}, make_bool(true), out);
    } else if (any_stmt({stmt}, &branches_on_registers)) {
      out.push_back(
          map_blocks(stmt, [&](const Block& inner) { return flatten_nests(inner, known.inside(stmt, inner)); }));
    } else {
      out.push_back(stmt);
    }
    known.learn(stmt);
  }
  return out;
}

}  // namespace

Function flatten_branches(const Function& fn, PassContext& /*context*/) {
  return rewrite_kernels(fn, [](Kernel kernel, const Analyzer& known) {
    kernel.body = flatten_nests(kernel.body, known);
    return kernel;
  });
}

}  // namespace tw::gpu
