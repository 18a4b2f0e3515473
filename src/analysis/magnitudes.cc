#include "analysis/magnitudes.h"

#include <algorithm>
#include <cmath>

#include "ir/visit.h"

namespace tw {
namespace {

// Larger than any row that has an odd length.
bool is_hash_factor(const Expr& expr) {
  const int64_t value = as_int(expr).value_or(0);
  return value % 2 != 0 && (value > 1 << 24 || value < -(1 << 24));
}

std::optional<double> magnitude_of(Op op, std::optional<double> a, std::optional<double> b, bool b_is_constant) {
  if (op == Op::floormod || op == Op::truncmod) return b;
  if (op == Op::floordiv || op == Op::truncdiv) return a && b_is_constant && b >= 1 ? *a / *b : a;
  if (!a || !b) return std::nullopt;
  switch (op) {
    case Op::add:
    case Op::sub: return *a + *b;
    case Op::mul: return *a * *b;
    case Op::min:
    case Op::max: return std::max(*a, *b);
    case Op::shift_left: return *a * std::exp2(*b);
    default: return b_is_constant ? *a / std::exp2(*b) : a;
  }
}

}  // namespace

Magnitudes::Magnitudes(const Function& fn) {
  walk(fn.body, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) known_[let->var] = of(let->value);
    if (const auto* loop = stmt.as<For>()) bind_below(loop->var, loop->extent);
    if (const auto* loop = stmt.as<Parallel>()) {
      for (size_t axis = 0; axis < loop->vars.size(); ++axis) bind_below(loop->vars[axis], loop->extents[axis]);
    }
    if (const auto* kernel = stmt.as<Kernel>()) {
      for (size_t axis = 0; axis < 3; ++axis) {
        bind_below(kernel->block_vars.at(axis), kernel->grid.at(axis));
        bind_below(kernel->thread_vars.at(axis), make_int(kernel->threads.at(axis)));
      }
    }
  });
}

void Magnitudes::bind_below(const Expr& var, const Expr& extent) {
  std::optional<double> count = of(extent).magnitude;
  if (count) count = std::clamp(*count - 1, 0.0, std::ldexp(1, var->type.bits - 1) - 1);
  known_[var] = {count};
}

Magnitudes::Bound Magnitudes::of(const Expr& expr) {
  if (const auto found = known_.find(expr); found != known_.end()) return found->second;
  if (expr->type != dtype::i32 && expr->type != dtype::i64) return {};
  if (const std::optional<int64_t> value = as_int(expr)) return {std::abs(static_cast<double>(*value))};
  // A size is declared as int64 because it may need that.
  if (expr->op == Op::var) return expr->type == dtype::i64 ? Bound{0x1p48} : Bound{};
  if (expr->op == Op::cast) return {of(expr->args[0]).magnitude};
  const Bound bound = of_arithmetic(expr);
  return known_[expr] = bound;
}

Magnitudes::Bound Magnitudes::of_arithmetic(const Expr& expr) {
  static constexpr Op ops[] = {Op::add,      Op::sub, Op::mul, Op::floordiv,   Op::floormod,   Op::truncdiv,
                               Op::truncmod, Op::min, Op::max, Op::shift_left, Op::shift_right};
  if (std::ranges::count(ops, expr->op) == 0) return {};
  const Bound a = of(expr->args[0]), b = of(expr->args[1]);
  if (a.is_hash || b.is_hash || (expr->op == Op::mul && std::ranges::any_of(expr->args, is_hash_factor)))
    return {.is_hash = true};
  const std::optional<double> magnitude =
      magnitude_of(expr->op, a.magnitude, b.magnitude, as_int(expr->args[1]).has_value());
  return {magnitude, expr->type == dtype::i32 && (a.outgrows || b.outgrows || magnitude > INT32_MAX)};
}

}  // namespace tw
