#include "passes/normalize/clamp_corners.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/effects.h"
#include "arith/analyzer.h"
#include "ir/visit.h"

namespace tw {
namespace {

class Limiter {
 public:
  explicit Limiter(const Function& fn) {
    for (const Param& param : fn.params) {
      if (param.var) given_.insert(param.var);
    }
    walk(fn.body, [&](const Stmt& stmt) {
      if (const auto* let = stmt.as<Let>(); let != nullptr && is_given(let->value)) given_.insert(let->var);
    });
  }

  Expr limit(const Expr& region, const Analyzer& known) const {
    if (!region || region->op != Op::region || region->buffer->scope != Scope::global) return region;
    Exprs args = region->args;
    const Exprs extents = region_extents(region);
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const Expr start = args[axis], length = region->buffer->shape[axis];
      const int64_t extent = as_int(extents[axis]).value_or(1);
      if (extent <= 1 || start->type.bits < length->type.bits || !is_given(start)) continue;
      if (known.range(start).high <= INT32_MAX - extent) continue;
      const int64_t step = std::max<int64_t>(known.divisor(start), 1);
      args[axis] = minimum(start, make_cast(start->type, (length + (step - 1)) / step * step));
    }
    return with_args(region, std::move(args));
  }

 private:
  // Whether `value` may be, unchanged, a number that the caller chose.
  bool is_given(const Expr& value) const {
    switch (value->op) {
      case Op::load: return true;
      case Op::cast:
      case Op::min:
      case Op::max:
      case Op::select: return std::ranges::any_of(value->args, [&](const Expr& arg) { return is_given(arg); });
      default: return given_.contains(value);
    }
  }

  std::unordered_set<Expr> given_;
};

}  // namespace

Function limit_far_corners(const Function& fn) {
  const Limiter limiter(fn);
  return rewrite_with_facts(fn, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
    if (stmt.as<Eval>() == nullptr || !is_collective(stmt)) return std::nullopt;
    return Block{map_operands(stmt, [&](const Expr& call) {
      Exprs args = call->args;
      for (Expr& arg : args) arg = limiter.limit(arg, known);
      return with_args(call, std::move(args));
    })};
  });
}

}  // namespace tw
