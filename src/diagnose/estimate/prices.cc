#include "diagnose/estimate/prices.h"

namespace tw::estimate {

Price price_of(const Expr& expr, bool fast_math, bool has_constant_operand) {
  const bool is_fast = fast_math || expr->attrs.flag(attr::approximate);
  const DType type = expr->type, from = expr->args.empty() ? type : expr->args[0]->type;
  switch (expr->op) {
    case Op::reinterpret:
    case Op::make_vector:
    case Op::extract_lane:
    case Op::hidden:
    case Op::neg:
    case Op::abs:
    case Op::logical_and:
    case Op::logical_or:
    case Op::logical_not: return {0};
    case Op::cast:
      if (type.code == TypeCode::e2m1 || from.code == TypeCode::e2m1) return {8};  // in software
      return {1, from.is_float() != type.is_float() ? 0.5 : 0.0};
    case Op::add:
    case Op::sub:  // fused with a multiplication
      return {type.is_float() && (expr->args[0]->op == Op::mul || expr->args[1]->op == Op::mul) ? 0.0 : 1.0};
    case Op::floordiv:
    case Op::floormod:
    case Op::truncdiv:
    case Op::truncmod: return has_constant_operand ? Price{2} : Price{20, 2};
    case Op::div: return is_fast ? Price{2, 1} : Price{10, 1, true};
    case Op::exp2:
    case Op::rsqrt:
    case Op::fast_rcp: return {is_fast ? 1.0 : 4.0, 1};
    case Op::exp:
    case Op::exp10: return {is_fast ? 2.0 : 8.0, 1};
    case Op::sqrt: return is_fast ? Price{2, 1} : Price{8, 1, true};
    case Op::log:
    case Op::log2:
    case Op::log10:
    case Op::sin:
    case Op::cos:
    case Op::tanh: return is_fast ? Price{2, 1} : Price{24, 1};
    case Op::floor:
    case Op::ceil:
    case Op::trunc:
    case Op::round_even:
    case Op::popcount:
    case Op::clz:
    case Op::ffs: return {1, 1};
    case Op::isnan:
    case Op::isinf:
    case Op::isfinite:
    case Op::dp4a:
    case Op::warp_uniform:
    case Op::matrix_descriptor:
    case Op::call_pure_extern: return {2};
    default: return info(expr->op).slots <= 2 ? Price{1} : Price{24, 1};
  }
}

}  // namespace tw::estimate
