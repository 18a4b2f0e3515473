// Under a mask that differs between neighbours, a wide load needs a branch, with single loads on its other side, and
// the thread waits for each branch in turn. Under one that comes from data, as in dropout, all loads are single. Where
// the tensor has the elements anyway, they are loaded whatever the mask says:
//
//     s[r] = column(r) < row(r) ? s[r] * X[row(r), column(r)] : 0
//  -> x = X[row(r), column(r)]; s[r] = column(r) < row(r) ? s[r] * x : 0
#include <algorithm>

#include "analysis/addressing.h"
#include "analysis/threads.h"
#include "arith/enumerate.h"
#include "ir/visit.h"
#include "passes/gpu/passes.h"

namespace tw::gpu {
namespace {

bool is_within_tensor(const Expr& load, const Analyzer& known) {
  for (size_t axis = 0; axis < load->args.size(); ++axis) {
    const Expr& index = load->args[axis];
    if (!is_stable(index) || !known.proves(logical_and(less_equal(0, index), less(index, load->buffer->shape[axis]))))
      return false;
  }
  return true;
}

bool runs_along(const Expr& load, const Expr& var, const Analyzer& known) {
  const Expr offset = element_offset(load->buffer, load->args);
  const auto at = [&](int64_t value) { return substitute(offset, {{var, make_int(value, var->type)}}); };
  return is_int(known.simplify(at(1) - at(0)), 1);
}

class Unmasker {
 public:
  Unmasker(const For& loop, const Kernel& kernel, const Analyzer& known, FunctionRef<bool(const Buffer&)> is_fixed,
           bool has_products)
      : var_(loop.var),
        indices_{loop.var, kernel.thread_vars[0]},
        known_(known),
        is_fixed_(is_fixed),
        has_products_(has_products) {}

  Block run(const Block& body) {
    for (const Stmt& stmt : body) {
      span_ = stmt.span();
      const auto unmasked = [&](const Expr& operand) { return visit(operand, false); };
      const auto in_branch = [&](const Block& inner) {
        Unmasker nested = *this;
        nested.known_ = known_.inside(stmt, inner);
        nested.result_.clear();
        return nested.run(inner);
      };
      const bool computes = stmt.as<Store>() != nullptr || stmt.as<Let>() != nullptr;
      const Stmt changed = computes                   ? map_operands(stmt, unmasked)
                           : stmt.as<If>() != nullptr ? map_blocks(stmt, in_branch)
                                                      : stmt;
      result_.push_back(changed);
      if (const auto* let = stmt.as<Let>(); let != nullptr && is_own_datum(let->value)) data_.push_back(let->var);
    }
    return result_;
  }

 private:
  // Whether `expr` depends on a value that each iteration has for itself, and does not share with its neighbours.
  bool is_own_datum(const Expr& expr) const {
    return uses_any(expr, data_) || contains(expr, [&](const Expr& part) {
             return part->op == Op::rng_next ||
                    (part->op == Op::load && part->buffer->scope == Scope::global && runs_along(part, var_, known_));
           });
  }

  bool is_mask(const Expr& condition) const {
    // Without products, the time goes to the bytes that a fixed mask saves.
    return is_own_datum(condition) || (has_products_ && uses(condition, var_) && depends_only_on(condition, indices_));
  }

  // A load, with or without the guard of its bounds.
  bool may_load_anyway(const Expr& expr) const {
    const bool is_guarded = expr->op == Op::select && is_stable(expr->args[0]) && expr->args[2]->op == Op::constant;
    const Expr& load = is_guarded ? expr->args[1] : expr;
    if (load->op != Op::load || load->type.lanes > 1 || !is_fixed_(load->buffer)) return false;
    Analyzer inside = known_;
    if (is_guarded) inside.assume(expr->args[0]);
    return runs_along(load, var_, known_) && is_within_tensor(load, inside);
  }

  Expr visit(const Expr& expr, bool is_masked) {
    if (is_stable(expr) || has_effects(expr)) return expr;
    if (is_masked && may_load_anyway(expr))
      return result_.emplace_back(make_stmt(span_, Let{make_var("unmasked", expr->type), expr})).as<Let>()->var;
    const bool masks = expr->op == Op::select && is_mask(expr->args[0]);
    const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
    if (expr->buffer || (is_lazy && !masks && !is_masked)) return expr;
    Exprs args;
    for (const Expr& arg : expr->args) args.push_back(visit(arg, is_masked || (masks && !args.empty())));
    return with_args(expr, args);
  }

  Expr var_;
  Exprs indices_, data_;
  Analyzer known_;
  FunctionRef<bool(const Buffer&)> is_fixed_;
  bool has_products_;
  Span span_;
  Block result_;
};

}  // namespace

Function unmask_loads(const Function& fn, PassContext& context) {
  if (!context.options.vectorize) return fn;
  const bool has_products = has_op(fn.body, Op::mma) || has_op(fn.body, Op::wgmma);
  const Addresses addresses(fn);
  const Effects effects = effects_of(fn.body);
  const auto is_fixed = [&](const Buffer& buffer) {
    return buffer->scope == Scope::global && addresses.is_aligned(buffer) && !addresses.may_change(buffer, effects);
  };
  return rewrite_in_kernels(
      fn, [&](const Stmt& stmt, const Analyzer& known, const Kernel& kernel) -> std::optional<Block> {
        const auto* loop = stmt.as<For>();
        if (loop == nullptr || loop->kind != LoopKind::vectorized || loop->attrs.flag(attr::async) ||
            !is_collective(stmt))
          return std::nullopt;
        return Block{map_blocks(stmt, [&](const Block& body) {
          return Unmasker(*loop, kernel, known.inside(stmt, body), is_fixed, has_products).run(body);
        })};
      });
}

}  // namespace tw::gpu
