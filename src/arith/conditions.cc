// Conditions in canonical form: negations are pushed down to comparisons, and each side of a comparison has only
// positive terms. The exception is a comparison that could overflow in that form alone: `i - j < window` is sound for
// the largest int32, and `i < j + window` is not.
#include <algorithm>
#include <cstdlib>

#include "arith/solver.h"
#include "ir/rounding.h"
#include "ir/visit.h"

namespace tw::arith {
namespace {

struct Sides {
  Sum positive;
  Sum negative;  // with its signs turned
};

Sides sides_of(const Sum& sum) {
  Sides sides;
  for (const Term& term : sum.terms) {
    (term.coefficient > 0 ? sides.positive : sides.negative).terms.push_back({term.atom, std::abs(term.coefficient)});
  }
  return sides;
}

Expr comparison(Op op, const Sum& left, const Sum& right, DType type) {
  type = narrowest_type(left, right, type);
  return make_op(op, dtype::boolean, {to_expr(left, type), to_expr(right, type)});
}

// Whether `side` adds anything to a value that may be at the limit of its type.
bool may_overflow(const Sum& side) {
  return side.lone_atom() == nullptr && std::ranges::any_of(side.terms, [](const Term& term) {
           return std::abs(term.coefficient) == 1 && term.atom->divisor == 1 && term.atom->range.high == no_high;
         });
}

}  // namespace

Sum reduce_inequality(Sum sum) {
  if (std::optional<Digits> digits = split_digits(sum, 0)) sum = std::move(digits->high);
  const int64_t content = sum.content();
  return content > 1 ? scale_down(std::move(sum), content) : sum;
}

Expr Solver::condition(const Expr& expr, bool negated) const {
  const Exprs& args = expr->args;
  switch (expr->op) {
    case Op::constant: return negated ? logical_not(expr) : expr;
    case Op::logical_not: return condition(args[0], !negated);
    case Op::bit_and:
    case Op::bit_or:
      // `(i < n) & (j < m)` evaluates both sides, which matters only if one reads memory or needs its whole warp.
      for (const auto& [first, second] : {std::pair(args[0], args[1]), std::pair(args[1], args[0])}) {
        if (is_stable(second) && !contains(second, [](const Expr& part) { return part->op == Op::warp_uniform; }))
          return condition(expr->op == Op::bit_and ? logical_and(first, second) : logical_or(first, second), negated);
      }
      break;
    case Op::logical_and:
    case Op::logical_or: {
      const bool is_and = (expr->op == Op::logical_and) != negated;
      Expr first = condition(args[0], negated);
      if (is_int(first, is_and ? 0 : 1)) return first;
      const Expr second = assuming(first, is_and).condition(args[1], negated);
      return is_and ? logical_and(first, second) : unless_known(logical_or(first, second), false);
    }
    case Op::eq:
    case Op::ne:
    case Op::lt:
    case Op::le: {
      const DType type = args[0]->type;
      if (!is_index(type)) break;
      const Sum left = value_of(args[0]), right = value_of(args[1]), gap = right - left;
      if (expr->op == Op::eq || expr->op == Op::ne) return equality(gap, type, (expr->op == Op::ne) != negated);
      const Sum slack = gap + (expr->op == Op::lt ? -1 : 0);
      Expr result = inequality(negated ? Sum(-1) - slack : slack, type);
      const auto is_new_risk = [&](const Expr& operand) {
        const Sum side = sum_of(operand);
        return may_overflow(side) && !(side == left) && !(side == right);
      };
      // A form with fewer terms is worth having, and comes only from what is known of indices.
      if (std::ranges::none_of(result->args, is_new_risk) ||
          (sum_of(result->args[1]) - sum_of(result->args[0])).terms.size() < gap.terms.size())
        return result;
      if (!negated) return comparison(expr->op, left, right, type);
      return comparison(expr->op == Op::lt ? Op::le : Op::lt, right, left, type);
    }
    default: break;
  }
  return unless_known(simplify_operands(expr), negated);
}

Expr Solver::unless_known(const Expr& expr, bool negated) const {
  std::optional<bool> known;
  FactList::about(facts_, expr, [&](const Fact& fact) {
    if (!known && fact.range.low == fact.range.high) known = fact.range.low != 0;
  });
  if (known) return make_bool(*known != negated);
  return negated ? logical_not(expr) : expr;
}

Expr Solver::inequality(const Sum& original, DType type) const {
  if (const Interval bounds = original.range(); bounds.low >= 0 || bounds.high < 0) return make_bool(bounds.low >= 0);
  const Sum sum = reduce_inequality(original);
  if (proves_nonnegative(sum)) return make_bool(true);
  if (proves_nonnegative(Sum(-1) - sum)) return make_bool(false);

  if (sum.terms.size() == 1) {
    const Term& term = sum.terms[0];
    if (const int64_t by = term.atom->by(Atom::Kind::quotient)) {
      const int64_t slack = checked_add(checked_mul(sum.constant, by), term.coefficient < 0 ? by - 1 : 0);
      return inequality(term.atom->operands[0] * term.coefficient + slack, term.atom->expr->type);
    }
  }
  const auto [positive, negative] = sides_of(sum);
  if (positive.is_constant()) return comparison(Op::lt, negative, Sum(sum.constant) + 1, type);
  if (negative.is_constant()) return comparison(Op::le, Sum(-sum.constant), positive, type);
  if (sum.constant >= 0) return comparison(Op::le, negative, positive + sum.constant, type);
  // Both sides move in steps, so `a + step <= b` is `a < b`.
  return comparison(Op::lt, negative + (-round_up(sum.constant + 1, sum.step())), positive, type);
}

Expr Solver::equality(Sum sum, DType type, bool negated) const {
  if (sum.is_constant()) return make_bool(sum.is(0) != negated);
  if (sum.constant % sum.step() != 0 || proves_nonnegative(sum + -1) || proves_nonnegative(Sum(-1) - sum)) {
    return make_bool(negated);
  }
  if (proves_nonnegative(sum) && proves_nonnegative(sum * -1)) return make_bool(!negated);

  const int64_t content = sum.content();
  sum = scale_down(std::move(sum), content);
  const Term* first = sum.terms.data();
  for (const Term& term : sum.terms) {
    if (compare(term.atom->expr, first->atom->expr) < 0) first = &term;
  }
  if (first->coefficient < 0) sum = sum * -1;
  const auto [positive, negative] = sides_of(sum);
  Expr result = unless_known(comparison(Op::eq, positive, negative + -sum.constant, type), false);
  if (!negated) return result;
  return result->op == Op::eq ? make_op(Op::ne, dtype::boolean, result->args) : logical_not(result);
}

}  // namespace tw::arith
