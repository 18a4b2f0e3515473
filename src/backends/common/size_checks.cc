// Sums and products are right modulo the type's range, so only the whole of each is checked, and not its terms. It is
// computed again in float64, which is exact up to 2^53 and near enough beyond.
#include "backends/common/size_checks.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "analysis/effects.h"
#include "ir/text.h"
#include "support/format.h"

namespace tw {
namespace {

bool can_wrap(const Expr& expr) {
  const bool scales = expr->op == Op::shift_left && as_int(expr->args[1]);
  return expr->type.is_signed() && (expr->op == Op::add || expr->op == Op::sub || expr->op == Op::mul || scales);
}

// Whether a wrapped operand gives a wrong size. A remainder or a mask may be of a hash, which is meant to wrap.
bool passes_on(const Expr& expr) {
  static constexpr Op ops[] = {Op::floordiv, Op::truncdiv, Op::shift_right, Op::min, Op::max, Op::cast};
  return expr->type.is_integer() && std::ranges::count(ops, expr->op) != 0;
}

// Adds the operands that are no sums or products to `leaves`.
Expr as_real(const Expr& expr, Exprs& leaves) {
  if (!can_wrap(expr)) {
    leaves.push_back(expr);
    return make_cast(dtype::f64, expr);
  }
  const Expr left = as_real(expr->args[0], leaves);
  if (expr->op != Op::shift_left) return make_op(expr->op, dtype::f64, {left, as_real(expr->args[1], leaves)});
  return make_op(Op::mul, dtype::f64, {left, make_float(std::exp2(expr->args[1]->integer), dtype::f64)});
}

Stmt check_range(Span span, const Expr& real, int bits, const std::string& failure) {
  const Expr fits = less(make_op(Op::abs, dtype::f64, {real}), make_float(std::ldexp(1, bits - 1), dtype::f64));
  return make_call(span, Op::check, {fits}, {{attr::message, failure}});
}

Stmt check_part(Span span, const Expr& part, const std::string& place) {
  Exprs leaves;
  return check_range(span, as_real(part, leaves), part->type.bits,
                     format("{}, in {}, does not fit in {}{}", part, place, part->type,
                            part->type.bits < 64 ? R"(: make its symbols int64, as in T.dynamic("n", "int64"))" : ""));
}

// Whether a kernel's arithmetic is worth a check at each call: it is no hash, and more than a size and a margin.
bool may_grow_large(const Expr& part) {
  const int64_t huge = int64_t{1} << (part->type.bits * 3 / 4);
  const bool has_margin = part->op != Op::mul && part->op != Op::shift_left && part->args[0]->op == Op::var;
  return part->type.bits == 32 && !(has_margin && as_int(part->args[1])) &&
         !contains(part, [&](const Expr& term) { return std::abs(as_int(term).value_or(0)) >= huge; });
}

bool is_made_of(const Expr& part, const Exprs& vars) {
  return !contains(part, [&](const Expr& expr) {
    if (expr->op == Op::var) return std::ranges::count(vars, expr) == 0;
    return !can_wrap(expr) && !passes_on(expr) && !as_int(expr);
  });
}

Exprs sizes_of(const Buffer& tensor) {
  Exprs sizes = tensor->shape;
  sizes.insert(sizes.end(), tensor->strides.begin(), tensor->strides.end());
  return sizes;
}

// Views count by themselves too, and so does a tensor that is reached only through a tensor map.
std::vector<Buffer> tensors_of(const DeviceKernel& device) {
  std::vector<Buffer> tensors;
  const auto add = [&](const Buffer& buffer) {
    if (!buffer || buffer->scope != Scope::global) return;
    for (const Buffer& tensor : {buffer, storage(buffer)}) {
      if (std::ranges::count(tensors, tensor) == 0) tensors.push_back(tensor);
    }
  };
  walk_accesses(device.kernel.body, [&](const Expr& access, Access, Op) { add(access->buffer); });
  for (const KernelParam& param : device.params) walk(param.argument, [&](const Expr& part) { add(part->buffer); });
  return tensors;
}

}  // namespace

SizeChecks::SizeChecks(const Function& fn) : params_(fn.params) {
  walk(fn.body, [&](const Stmt& stmt) {
    const auto* let = stmt.as<Let>();
    if (let == nullptr) return;
    const auto [entry, is_first] = values_.try_emplace(let->var, let->value);
    if (!is_first || !is_stable(let->value)) entry->second = {};
  });
}

Exprs SizeChecks::parts_that_can_wrap(const Expr& size, const Exprs* vars) const {
  Exprs parts;
  std::unordered_set<Expr> seen;
  for (Exprs pending{size}; !pending.empty();) {
    const Expr expr = pending.back();
    pending.pop_back();
    if (!expr || !seen.insert(expr).second) continue;
    if (const auto named = values_.find(expr); named != values_.end()) pending.push_back(named->second);
    if (can_wrap(expr) && (vars == nullptr || is_made_of(expr, *vars))) {
      parts.push_back(expr);
      as_real(expr, pending);
    } else if (can_wrap(expr) || passes_on(expr)) {
      pending.insert(pending.end(), expr->args.begin(), expr->args.end());
    }
  }
  return parts;
}

void SizeChecks::add_with_origins(const Expr& value, Exprs& vars) const {
  walk(value, [&](const Expr& part) {
    if (part->op != Op::var || std::ranges::count(vars, part) != 0) return;
    vars.push_back(part);
    if (const auto named = values_.find(part); named != values_.end() && named->second) {
      add_with_origins(named->second, vars);
    }
  });
}

Block SizeChecks::before_launch(const DeviceKernel& device) const {
  Block checks;
  Exprs checked, known, symbols;
  const auto add = [&](Span span, const Expr& part, const std::string& place) {
    if (std::ranges::any_of(checked, [&](const Expr& old) { return same(old, part); })) return;
    checked.push_back(part);
    checks.push_back(check_part(span, part, place));
  };
  for (const Expr& extent : device.kernel.grid) {
    add_with_origins(extent, known);
    for (const Expr& part : parts_that_can_wrap(extent)) add(device.span, part, "the size of the grid");
  }
  // Any other symbol may have no value on the host.
  for (const KernelParam& param : device.params) add_with_origins(param.argument, known);
  for (const Buffer& tensor : tensors_of(device)) {
    // A view's size counts only in its guards, and beside an int64 index those are widened.
    const bool is_parameter = std::ranges::count(params_, tensor, &Param::buffer) != 0;
    for (const Expr& size : sizes_of(tensor)) {
      add_with_origins(size, symbols);
      for (const Expr& part : is_parameter ? parts_that_can_wrap(size, &known) : Exprs{}) {
        add(device.span, part, "the size of " + tensor->name);
      }
    }
  }
  std::erase_if(symbols, [&](const Expr& symbol) { return std::ranges::count(known, symbol) == 0; });
  if (symbols.empty()) return checks;
  walk(device.kernel.body, [&](const Stmt& stmt) {
    const auto add_bound = [&](const Expr& bound) {
      for (const Expr& part : parts_that_can_wrap(bound, &symbols)) {
        if (may_grow_large(part)) add(stmt.span(), part, "a bound of a loop or an index");
      }
    };
    if (const auto* loop = stmt.as<For>()) add_bound(loop->extent);
    for_each_operand(stmt, [&](const Expr& operand) {
      walk(operand, [&](const Expr& expr) {
        if (expr->op == Op::lt || expr->op == Op::le) std::ranges::for_each(expr->args, add_bound);
      });
    });
  });
  return checks;
}

Block SizeChecks::before_allocation(const Buffer& scratch, Span span) const {
  if (as_ints(scratch->shape)) return {};  // the builder has checked it
  Block checks;
  Expr bits = make_float(scratch->type.total_bits(), dtype::f64);
  for (const Expr& extent : scratch->shape) {
    for (const Expr& part : parts_that_can_wrap(extent)) {
      checks.push_back(check_part(span, part, "the size of " + scratch->name));
    }
    bits = make_op(Op::mul, dtype::f64, {bits, make_cast(dtype::f64, extent)});
  }
  checks.push_back(check_range(span, bits, 63, format("{} is too large to allocate", scratch->name)));
  return checks;
}

}  // namespace tw
