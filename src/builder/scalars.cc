#include "builder/scalars.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "arith/analyzer.h"
#include "builder/promotion.h"
#include "ir/evaluate.h"
#include "ir/text.h"
#include "support/error.h"

namespace tw::build {
namespace {

// What an op asks of its operands.
enum class Domain : uint8_t { numbers, integers, bits, floats };

Domain domain_of(Op op) {
  switch (op) {
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::div:
    case Op::min:
    case Op::max:
    case Op::neg:
    case Op::abs:
    case Op::eq:
    case Op::ne:
    case Op::lt:
    case Op::le: return Domain::numbers;
    case Op::floordiv:
    case Op::floormod:
    case Op::truncdiv:
    case Op::truncmod:
    case Op::shift_left:
    case Op::shift_right:
    case Op::clz:
    case Op::popcount:
    case Op::ffs: return Domain::integers;
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::bit_not: return Domain::bits;
    default: return Domain::floats;
  }
}

bool is_any(Op op, std::initializer_list<Op> ops) { return std::ranges::find(ops, op) != ops.end(); }

DType result_type(Op op, DType operands) {
  if (is_any(op, {Op::eq, Op::ne, Op::lt, Op::le, Op::isnan, Op::isinf, Op::isfinite}))
    return dtype::boolean.with_lanes(operands.lanes);
  return is_any(op, {Op::clz, Op::ffs}) ? dtype::i32.with_lanes(operands.lanes) : operands;
}

bool is_constant(const Expr& expr) { return expr->op == Op::constant; }

// Only what is exact or correctly rounded everywhere, so that folding never changes a result.
std::optional<double> fold_floats(Op op, double a, double b) {
  if (const std::optional<bool> answer = evaluate_comparison(op, a, b)) return *answer;
  switch (op) {
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return a / b;
    case Op::min: return std::fmin(a, b);
    case Op::max: return std::fmax(a, b);
    case Op::neg: return -a;
    case Op::abs: return std::fabs(a);
    case Op::floor: return std::floor(a);
    case Op::ceil: return std::ceil(a);
    case Op::trunc: return std::trunc(a);
    case Op::round_even: return std::nearbyint(a);
    case Op::round_away: return std::round(a);
    default: return std::nullopt;
  }
}

Expr fold(Op op, const Expr& a, const Expr& b) {
  const DType type = result_type(op, a->type);
  if (a->type.is_float()) {
    const std::optional<double> value = fold_floats(op, a->real, b->real);
    return value ? make_constant(*value, type) : Expr();
  }
  const std::optional<int64_t> value = evaluate_integers(op, a->type, a->integer, b->integer);
  return value ? make_int(*value, type) : Expr();
}

void check_right_operand(Op op, const Expr& right) {
  const std::optional<int64_t> value = as_int(right);
  if (!value) return;
  if (*value == 0 && is_any(op, {Op::floordiv, Op::floormod, Op::truncdiv, Op::truncmod}))
    throw UserError({}, "an integer is divided by zero");
  if (is_any(op, {Op::shift_left, Op::shift_right}) && (*value < 0 || *value >= std::max<int>(right->type.bits, 32))) {
    throw UserError({}, "a value of type {} cannot be shifted by {} bits", right->type, *value)
        .hint("cast it to a wider type first");
  }
}

// The type in which `op` works on operands whose common type is `type`.
DType working_type(Op op, DType type) {
  const Domain domain = domain_of(op);
  if (type.code == TypeCode::handle) {
    if (op == Op::eq || op == Op::ne) return type;
    throw UserError({}, "{} is not defined on pointers", op).hint("reinterpret the pointer as int64 first");
  }
  if (type.is_float() && (domain == Domain::integers || domain == Domain::bits)) {
    throw UserError({}, "{} needs integers, but got {}", op, type)
        .hint("convert with T.cast, or take the bits with T.reinterpret");
  }
  if (!type.is_float() && domain == Domain::floats) return dtype::f32.with_lanes(type.lanes);
  if (type.is_bool() && domain != Domain::bits && op != Op::eq && op != Op::ne)
    return dtype::i32.with_lanes(type.lanes);
  return type;
}

Expr choose(const Expr& condition, const Expr& then, const Expr& otherwise) {
  DType type = common_type(then->type, otherwise->type);
  if (condition->type.lanes > 1) type = common_type(type, condition->type);
  const DType working = type_of_choice(type, then, otherwise);
  return promoted(type, make_select(truth(condition), cast(working, then), cast(working, otherwise)));
}

Expr cast_constant(DType type, const Expr& value) {
  if (!value->type.is_float()) {
    if (type.is_bool()) return make_bool(value->integer != 0);
    if (type.is_integer()) return make_int(value->integer, type);
    // A wider integer would be rounded twice on its way through a double.
    constexpr int64_t exact = int64_t{1} << 53;
    const bool is_exact = value->integer < exact && value->integer > (value->type.is_signed() ? -exact : -1);
    return is_exact ? make_float(static_cast<double>(value->integer), type) : Expr();
  }
  if (type.is_bool()) return make_bool(value->real != 0);
  if (type.is_float()) return make_float(value->real, type);
  if (!(std::fabs(value->real) < 0x1p63)) return {};
  const auto whole = static_cast<int64_t>(value->real);
  return wrap_integer(whole, type) == whole ? make_int(whole, type) : Expr();
}

}  // namespace

DType common_type(DType a, DType b) {
  if (a == b) return a;
  const auto is_number = [](DType type) { return type.code >= TypeCode::boolean; };
  const bool lanes_differ = a.lanes != b.lanes && a.lanes > 1 && b.lanes > 1;
  const bool float8s_differ = a.is_float8() && b.is_float8() && a.code != b.code;
  if (!is_number(a) || !is_number(b) || lanes_differ || float8s_differ)
    throw UserError({}, "the types {} and {} cannot be combined", a, b).hint("cast one of them");
  const auto rank = [](DType type) {
    const int family = type.code == TypeCode::fp || type.code == TypeCode::tfloat ? 4
                       : type.code == TypeCode::bfloat                            ? 3
                       : type.is_float()                                          ? 2
                                                                                  : static_cast<int>(type.is_integer());
    return std::tuple(family, type.bits, type.code == TypeCode::uint || type.code == TypeCode::fp);
  };
  return (rank(a) < rank(b) ? b : a).with_lanes(std::max(a.lanes, b.lanes));
}

DType type_of_choice(DType common, const Expr& then, const Expr& otherwise) {
  return needs_promotion(Op::select, common, {then, otherwise}) ? dtype::i32.with_lanes(common.lanes) : common;
}

Expr apply(Op op, Exprs operands, Attrs attrs) {
  TW_CHECK(operands.size() == info(op).operands.size());
  if (op == Op::select) return choose(operands[0], operands[1], operands[2]);
  if (op == Op::logical_not) return logical_not(truth(operands[0]));
  if (op == Op::ldexp) {
    const Expr x = cast(working_type(op, operands[0]->type), operands[0]);
    return make_op(op, x->type, {x, cast(dtype::i32.with_lanes(x->type.lanes), operands[1])});
  }
  const bool is_logical = op == Op::logical_and || op == Op::logical_or;
  if (is_logical) operands = {truth(operands[0]), truth(operands[1])};

  DType type = operands[0]->type;
  for (const Expr& operand : operands) type = common_type(type, operand->type);
  if (!type.is_float()) {
    if (is_any(op, {Op::floor, Op::ceil, Op::trunc, Op::round_even, Op::round_away})) return operands[0];
    if (op == Op::bit_not && type.is_bool()) return logical_not(operands[0]);
    if (op == Op::div) {
      if (std::ranges::none_of(operands, [](const Expr& operand) { return operand->type.code == TypeCode::uint; })) {
        throw UserError({}, "`/` on two integers is ambiguous: {} / {}", operands[0], operands[1])
            .hint("write // to round down, or cast one side to a float type");
      }
      op = Op::truncdiv;
    }
  }
  if (!is_logical) type = working_type(op, type);
  const bool is_promoted = needs_promotion(op, type, operands);
  for (Expr& operand : operands) operand = cast(is_promoted ? dtype::i32.with_lanes(type.lanes) : type, operand);
  if (is_promoted) return promoted(result_type(op, type), apply(op, std::move(operands), std::move(attrs)));
  check_right_operand(op, operands.back());

  if (attrs.empty() && std::ranges::all_of(operands, is_constant)) {
    if (Expr folded = fold(op, operands.front(), operands.back())) return folded;
  }
  if (operands.size() == 2 && !type.is_float() && attrs.empty()) {
    // An identity that gives a constant drops the other operand.
    Expr result = make_binary(op, operands[0], operands[1]);
    if (!is_constant(result) || std::ranges::none_of(operands, has_effects)) return result;
  }
  return make_op(op, result_type(op, type), std::move(operands), std::move(attrs));
}

Expr operation(Op op, DType type, Exprs operands, Attrs attrs) {
  const bool takes_any_type = is_any(op, {Op::call_extern, Op::call_pure_extern, Op::print, Op::shuffle, Op::vote});
  for (Expr& operand : operands) operand = takes_any_type ? full_value(operand) : narrowed(operand);
  const DType result = op == Op::shuffle ? operands.at(1)->type : type;
  return promoted(type, make_op(op, result, std::move(operands), std::move(attrs)));
}

Expr cast(DType type, const Expr& given) {
  const Expr value = full_value(given);
  const DType from = value->type;
  if (from == type) return value;
  if (from.is_none() || type.is_none()) throw UserError({}, "{} has no value", value);
  if (from.lanes == 1 && type.lanes > 1)
    return make_op(Op::make_vector, type, Exprs(type.lanes, cast(type.element(), value)));
  if (from.lanes > 1 && type.lanes == 1) return cast(type.with_lanes(from.lanes), value);
  if (from.lanes != type.lanes) throw UserError({}, "{} cannot be cast to {}: the lane counts differ", from, type);
  if (from == dtype::handle) return cast(type, make_op(Op::reinterpret, dtype::i64, {value}));
  if (type == dtype::handle) return make_op(Op::reinterpret, type, {cast(dtype::i64, value)});
  if (is_constant(value)) {
    if (Expr folded = cast_constant(type, value)) return folded;
  }
  return type.is_bool() ? truth(value) : make_op(Op::cast, type, {value});
}

Expr reinterpret(DType type, const Expr& given) {
  const Expr value = narrowed(given);
  if (value->type == type) return value;
  if (value->type.total_bits() != type.total_bits()) {
    throw UserError({}, "cannot reinterpret {} ({} bits) as {} ({} bits)", value->type, value->type.total_bits(), type,
                    type.total_bits());
  }
  if (is_constant(value) && value->type.is_integer() && type.is_integer() && type.lanes == 1)
    return make_int(value->integer, type);
  return make_op(Op::reinterpret, type, {value});
}

Expr truth(const Expr& value) {
  return value->type.is_bool() ? value : apply(Op::ne, {value, cast(value->type, make_int(0))});
}

Expr as_index(const Expr& value, std::string_view role) {
  if ((!value->type.is_integer() && !value->type.is_bool()) || value->type.lanes > 1)
    throw UserError({}, "{} must be an integer, but {} is {}", role, value, value->type);
  if (const std::optional<int64_t> known = as_int(value)) return make_int_like(*known, dtype::i32);
  return cast(value->type.bits > 32 ? dtype::i64 : dtype::i32, value);
}

Expr count_of_steps(const Expr& distance, const Expr& step) {
  if (is_constant(distance) && is_constant(step)) return ceildiv(distance, step);
  return (distance + (step - make_select(less(step, 0), make_int(-1, step->type), make_int(1, step->type)))) / step;
}

Expr ceildiv(const Expr& a, const Expr& b) {
  const Expr floor = apply(Op::floordiv, {a, b});
  const DType type = floor->type;
  if (needs_promotion(Op::add, type, {})) return promoted(type, ceildiv(cast(dtype::i32, a), cast(dtype::i32, b)));
  const Expr x = cast(type, a), y = cast(type, b);
  // Sizes get a form that analyses know. Like any index arithmetic, it is taken not to overflow.
  if (!is_constant(floor) && (type == dtype::i32 || type == dtype::i64) && is_stable(x) && is_stable(y)) {
    const Expr one = make_int(1, type);
    return (x - make_select(less(y, 0), make_int(-1, type), one)) / y + one;
  }
  return apply(Op::add, {floor, cast(type, truth(apply(Op::floormod, {x, y})))});
}

}  // namespace tw::build
