#include "passes/normalize/long_axes.h"

#include <algorithm>

#include "analysis/magnitudes.h"
#include "arith/analyzer.h"
#include "ir/visit.h"

namespace tw {
namespace {

bool is_among(Op op, std::initializer_list<Op> ops) { return std::ranges::count(ops, op) != 0; }

bool is_long(const Expr& extent) {
  return extent->type == dtype::i64 && as_int(extent).value_or(INT64_MAX) > INT32_MAX;
}

bool is_huge(const Buffer& buffer) {
  double elements = 1;
  for (const Expr& extent : buffer->shape) elements *= static_cast<double>(as_int(extent).value_or(1));
  return elements > INT32_MAX || std::ranges::any_of(buffer->shape, is_long);
}

// Sums and products are right modulo 2^32 whatever their operands lost. These are not.
bool shows_wrapping(const Expr& expr) {
  if (expr->op == Op::cast) return expr->type.bits == 64 || expr->type.is_float();
  return is_among(expr->op, {Op::floordiv, Op::floormod, Op::truncdiv, Op::truncmod, Op::shift_right, Op::min, Op::max,
                             Op::lt, Op::le, Op::eq, Op::ne});
}

// Whether it means the same in int64, as long as nothing overflows.
bool is_arithmetic(const Expr& expr) {
  if (expr->type != dtype::i32 && expr->type != dtype::i64) return false;
  if (expr->op == Op::cast) return expr->type == dtype::i64 && expr->args[0]->type == dtype::i32;
  return is_among(expr->op, {Op::add, Op::sub, Op::mul, Op::floordiv, Op::floormod, Op::truncdiv, Op::truncmod, Op::min,
                             Op::max, Op::shift_left, Op::shift_right, Op::select});
}

// A uint32 index is traced as an int32, which spans any axis but a long one.
Expr before_narrowing(const Expr& index) {
  return index->op == Op::cast && index->args[0]->type == dtype::u32 ? index->args[0] : index;
}

class Widener {
 public:
  explicit Widener(const Block& body) {
    walk(body, [&](const Stmt& stmt) {
      const auto* let = stmt.as<Let>();
      if (let == nullptr || has_effects(let->value)) return;
      if (is_arithmetic(let->value) || twins_.contains(let->value)) twins_[let->var] = {};
    });
  }

  Expr wide(const Expr& expr) {
    if (const auto twin = twins_.find(expr); twin != twins_.end()) {
      return twin->second ? twin->second : twin->second = make_var(expr->text + "_wide", dtype::i64);
    }
    if (const auto before = narrowed_.find(expr); before != narrowed_.end()) return before->second;
    if (!is_arithmetic(expr)) return make_cast(dtype::i64, expr);
    if (expr->op == Op::cast) return wide(expr->args[0]);
    Exprs args = expr->args;
    for (size_t i = expr->op == Op::select ? 1 : 0; i < args.size(); ++i) args[i] = wide(args[i]);
    return make_op(expr->op, dtype::i64, std::move(args), expr->attrs);
  }

  // A comparison, a conversion, or an op such as a division, with its operands in int64.
  Expr with_wide_operands(const Expr& expr) {
    if (expr->op == Op::cast) return make_cast(expr->type, wide(expr->args[0]));
    if (expr->type.is_bool()) return with_args(expr, {wide(expr->args[0]), wide(expr->args[1])});
    Expr exact = wide(expr), narrow = make_cast(expr->type, exact);
    narrowed_[narrow] = exact;
    return narrow;
  }

  // Binds each int64 twin that has been asked for, beside its variable. Later ones ask for earlier ones.
  Block with_twins(const Block& block) {
    Block reversed;
    for (size_t i = block.size(); i-- > 0;) {
      const Stmt& stmt = block[i];
      reversed.push_back(map_blocks(stmt, [&](const Block& inner) { return with_twins(inner); }));
      const auto* let = stmt.as<Let>();
      if (let == nullptr || !twins_.contains(let->var) || !twins_[let->var]) continue;
      reversed.push_back(make_stmt(stmt.span(), Let{twins_[let->var], wide(let->value)}));
    }
    return {reversed.rbegin(), reversed.rend()};
  }

 private:
  Substitution twins_;     // of the variables that name arithmetic; null until one is needed
  Substitution narrowed_;  // our own casts to int32, and their operands
};

}  // namespace

Block widen_long_axes(const Function& fn) {
  Exprs extents;
  bool has_huge_tensor = false;
  const auto note = [&](const Buffer& buffer) {
    if (!buffer) return;
    std::ranges::copy_if(buffer->shape, std::back_inserter(extents), is_long);
    has_huge_tensor = has_huge_tensor || is_huge(buffer);
  };
  for (const Param& param : fn.params) note(param.buffer);
  walk(fn.body, [&](const Stmt& stmt) { note(stmt.as<Alloc>() != nullptr ? stmt.as<Alloc>()->buffer : nullptr); });
  if (!has_huge_tensor) return fn.body;

  Widener widener(fn.body);
  const Block indexed = rewrite_accesses(fn.body, [&](const Expr& access, bool /*stored*/) {
    Exprs indices = access->op == Op::region ? region_starts(access) : access->args;
    const Exprs& shape = access->buffer->shape;
    if (std::ranges::none_of(shape, is_long)) return access;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (is_long(shape[axis])) indices[axis] = widener.wide(before_narrowing(indices[axis]));
    }
    if (access->op != Op::region) return with_args(access, std::move(indices));
    return with_args(access, make_region(access->buffer, std::move(indices), region_extents(access))->args);
  });
  const auto is_about_an_extent = [&](const Expr& expr) {
    return contains(expr, [&](const Expr& part) {
      return (as_int(part) && is_long(part)) || std::ranges::any_of(extents, [&](const Expr& extent) {
               return part->op == Op::var && uses(extent, part);
             });
    });
  };
  const Block compared = rewrite_exprs(indexed, [&](const Expr& expr) {
    if (!is_among(expr->op, {Op::lt, Op::le, Op::eq, Op::ne, Op::min, Op::max, Op::sub})) return expr;
    if (expr->args[0]->type != dtype::i64 || !is_about_an_extent(expr)) return expr;
    return with_args(expr, {widener.wide(expr->args[0]), widener.wide(expr->args[1])});
  });
  Magnitudes magnitudes(fn);
  return widener.with_twins(rewrite_exprs(compared, [&](const Expr& expr) {
    const auto outgrows = [&](const Expr& arg) { return magnitudes.outgrows_int32(arg); };
    if (!shows_wrapping(expr) || std::ranges::none_of(expr->args, outgrows)) return expr;
    Expr exact = widener.with_wide_operands(expr);
    if (exact->type == dtype::i32) magnitudes.equate(exact, expr);
    return exact;
  }));
}

}  // namespace tw
