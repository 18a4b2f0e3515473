#include "runtime/formula.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/evaluate.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw::runtime {
namespace {

struct MathFunction {
  Op op;
  const char* name;
  double (*apply)(double, double);
};

#define TW_UNARY(op, name)                                       \
  {                                                              \
    Op::op, #name, [](double x, double) { return std::name(x); } \
  }
#define TW_BINARY(name)                                                 \
  {                                                                     \
    Op::name, #name, [](double x, double y) { return std::name(x, y); } \
  }
constexpr MathFunction math_functions[] = {TW_UNARY(exp, exp),
                                           TW_UNARY(exp2, exp2),
                                           TW_UNARY(log, log),
                                           TW_UNARY(log2, log2),
                                           TW_UNARY(log10, log10),
                                           TW_UNARY(log1p, log1p),
                                           TW_UNARY(sqrt, sqrt),
                                           TW_UNARY(erf, erf),
                                           TW_UNARY(sin, sin),
                                           TW_UNARY(cos, cos),
                                           TW_UNARY(tan, tan),
                                           TW_UNARY(asin, asin),
                                           TW_UNARY(acos, acos),
                                           TW_UNARY(atan, atan),
                                           TW_UNARY(sinh, sinh),
                                           TW_UNARY(cosh, cosh),
                                           TW_UNARY(tanh, tanh),
                                           TW_UNARY(asinh, asinh),
                                           TW_UNARY(acosh, acosh),
                                           TW_UNARY(atanh, atanh),
                                           TW_UNARY(floor, floor),
                                           TW_UNARY(ceil, ceil),
                                           TW_UNARY(trunc, trunc),
                                           TW_UNARY(round_even, nearbyint),
                                           TW_UNARY(round_away, round),
                                           TW_BINARY(pow),
                                           TW_BINARY(fmod),
                                           TW_BINARY(atan2),
                                           TW_BINARY(hypot),
                                           TW_BINARY(copysign)};
#undef TW_UNARY
#undef TW_BINARY

const MathFunction* find_math(Op op) {
  const auto* found = std::ranges::find(math_functions, op, &MathFunction::op);
  return found != std::end(math_functions) ? found : nullptr;
}

int64_t integer_result(Op op, DType type, int64_t a, int64_t b) {
  const bool divides = op == Op::floordiv || op == Op::floormod || op == Op::truncdiv || op == Op::truncmod;
  const bool shifts = op == Op::shift_left || op == Op::shift_right;
  return evaluate_integers(op, type, a, divides ? nonzero_divisor(b) : shifts ? b & 63 : b).value_or(0);
}

double real_result(Op op, double a, double b, bool propagate_nan) {
  switch (op) {
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div: return a / b;
    case Op::neg: return -a;
    case Op::abs: return std::fabs(a);
    case Op::rsqrt: return 1 / std::sqrt(a);
    default:
      if (propagate_nan && std::isunordered(a, b)) return NAN;
      return op == Op::min ? std::fmin(a, b) : std::fmax(a, b);
  }
}

Value convert(Value value, DType from, DType to) {
  if (to.is_bool()) return {.integer = from.is_float() ? value.real != 0 : value.integer != 0};
  if (to.is_float()) {
    const double whole = from == dtype::u64 ? static_cast<double>(static_cast<uint64_t>(value.integer))
                                            : static_cast<double>(value.integer);
    return {.real = round_float(from.is_float() ? value.real : whole, to)};
  }
  if (!from.is_float()) return {.integer = wrap_integer(value.integer, to)};
  if (!(value.real >= -0x1p63 && value.real < 0x1p64)) return {.integer = 0};
  const uint64_t bits = value.real < 0 ? static_cast<int64_t>(value.real) : static_cast<uint64_t>(value.real);
  return {.integer = wrap_integer(static_cast<int64_t>(bits), to)};
}

}  // namespace

void fail_toolchain(const std::string& message) { throw ToolchainError(message); }
void fail_launch(const std::string& message) { throw Error(message); }

bool has_formula(const Expr& node) {
  if (node->type.lanes != 1 || node->type.code == TypeCode::e8m0) return false;
  const bool on_floats = !node->args.empty() && node->args[0]->type.is_float();
  switch (node->op) {
    case Op::constant:
    case Op::var:
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::min:
    case Op::max:
    case Op::neg:
    case Op::abs:
    case Op::eq:
    case Op::ne:
    case Op::lt:
    case Op::le:
    case Op::select:
    case Op::cast: return true;
    case Op::floordiv:
    case Op::floormod:
    case Op::truncdiv:
    case Op::truncmod:
    case Op::shift_left:
    case Op::shift_right:
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::bit_not:
    case Op::logical_and:
    case Op::logical_or:
    case Op::logical_not: return !on_floats;
    case Op::reinterpret: return !on_floats && !node->type.is_float();
    case Op::div:
    case Op::rsqrt: return on_floats;
    default: return on_floats && find_math(node->op) != nullptr;
  }
}

const char* math_function(Op op) { return find_math(op) != nullptr ? find_math(op)->name : nullptr; }

std::optional<FloatFormat> float_format(DType type) {
  constexpr std::pair<DType, int> exponent_bits[] = {{dtype::f16, 5},     {dtype::bf16, 8}, {dtype::e4m3, 4},
                                                     {dtype::e5m2, 5},    {dtype::e2m1, 2}, {dtype::e4m3fnuz, 4},
                                                     {dtype::e5m2fnuz, 5}};
  for (const auto& [known, bits] : exponent_bits) {
    if (known == type)
      return FloatFormat{bits, type.bits - 1 - bits, largest_float(type), type.bits <= 8, type.is_fnuz()};
  }
  return std::nullopt;
}

uint64_t encode_value(Value value, DType type) {
  if (!type.is_float()) return value.integer;
  if (type.bits == 64) return std::bit_cast<uint64_t>(value.real);
  if (const std::optional<FloatFormat> narrow = type.bits < 32 ? float_format(type) : std::nullopt) {
    return float_bits(value.real, *narrow);
  }
  return std::bit_cast<uint32_t>(static_cast<float>(value.real));
}

int64_t evaluate_size(const Expr& size, FunctionRef<int64_t(const std::string&)> value_of) {
  Formulas formulas;
  const Expr known = rewrite(
      size, [&](const Expr& node) { return node->op == Op::var ? make_int(value_of(node->text), node->type) : node; });
  return formulas.integer(formulas.add(known), nullptr);
}

int Formulas::slot(const Expr& var) { return slots_.try_emplace(var, slots_.size()).first->second; }

Formulas::Id Formulas::add(const Expr& expr) {
  if (!has_formula(expr)) throw UserError({}, "{} of type {} cannot be computed at launch", expr->op, expr->type);
  Node node{
      .op = expr->op, .type = expr->type, .propagate_nan = expr->attrs.flag(attr::propagate_nan), .args = {-1, -1, -1}};
  for (size_t i = 0; i < expr->args.size(); ++i) node.args[i] = add(expr->args[i]);
  if (!expr->args.empty()) node.operand_type = expr->args[0]->type;
  if (const MathFunction* math = find_math(expr->op)) node.math = math->apply;
  node.constant = expr->type.is_float() ? Value{.real = expr->real} : Value{.integer = expr->integer};
  if (expr->op == Op::var) {
    if (!slots_.contains(expr)) {
      throw UserError({}, "nothing gives {} a value", expr->text)
          .hint("use it in the shape or the strides of a tensor parameter, or make it a scalar parameter");
    }
    node.args[0] = slot(expr);
  }
  nodes_.push_back(node);
  return static_cast<Id>(nodes_.size() - 1);
}

Value Formulas::compute(const Node& node, const Value* frame) const {
  const Op op = node.op;
  const Value a = evaluate(node.args[0], frame);
  if (op == Op::select) return evaluate(node.args[a.integer != 0 ? 1 : 2], frame);
  if (op == Op::logical_and) return a.integer != 0 ? evaluate(node.args[1], frame) : a;
  if (op == Op::logical_or) return a.integer != 0 ? a : evaluate(node.args[1], frame);
  if (op == Op::cast || op == Op::reinterpret) return convert(a, node.operand_type, node.type);

  const Value b = node.args[1] >= 0 ? evaluate(node.args[1], frame) : a;
  if (!node.operand_type.is_float()) {
    const int64_t result = integer_result(op, node.operand_type, a.integer, b.integer);
    return {.integer = node.type.is_bool() ? result & 1 : wrap_integer(result, node.type)};
  }
  if (node.type.is_bool()) return {.integer = evaluate_comparison(op, a.real, b.real).value_or(false)};
  const double result =
      node.math != nullptr ? node.math(a.real, b.real) : real_result(op, a.real, b.real, node.propagate_nan);
  return {.real = round_float(result, node.type)};
}

}  // namespace tw::runtime
