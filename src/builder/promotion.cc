#include "builder/promotion.h"

#include <algorithm>

#include "ir/rounding.h"

namespace tw::build {
namespace {

bool is_promoted(const Expr& value) { return value->attrs.flag(attr::promoted); }

// Whether the result may lie outside a type that holds the operands.
bool may_leave_type(Op op, DType type) {
  switch (op) {
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::neg:
    case Op::shift_left: return true;
    case Op::bit_not: return !type.is_signed();
    case Op::abs:
    case Op::floordiv:
    case Op::truncdiv: return type.is_signed();  // -128 // -1
    default: return false;
  }
}

}  // namespace

bool needs_promotion(Op op, DType type, const Exprs& operands) {
  // The count of an integer's bits depends on its width, so these take their operand in its own type.
  if (!type.is_integer() || type.bits >= 32 || op == Op::clz || op == Op::popcount || op == Op::ffs) return false;
  return may_leave_type(op, type) || std::ranges::any_of(operands, [&](const Expr& operand) {
           return is_promoted(operand) || (operand->type.is_signed() && !type.is_signed());
         });
}

Expr promoted(DType type, const Expr& full) {
  if (full->type == type) return full;
  const std::optional<int64_t> value = as_int(full);
  if (!value) return make_op(Op::cast, type, {full}, {{attr::promoted, true}});
  if (wrap_integer(*value, type) == *value) return make_int(*value, type);
  return Expr({.op = Op::constant, .type = type, .attrs = {{attr::promoted, true}}, .integer = *value});
}

Expr full_value(const Expr& value) {
  if (!is_promoted(value)) return value;
  return value->op == Op::constant ? make_int(value->integer) : value->args[0];
}

Expr narrowed(const Expr& value) { return make_cast(value->type, full_value(value)); }

}  // namespace tw::build
