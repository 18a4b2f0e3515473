// Scalar expressions, by the rules of ir/expr.h. Every spelling names each operand once.
#include <algorithm>
#include <bit>
#include <utility>

#include "backends/common/c_types.h"
#include "backends/common/emitter.h"
#include "ir/visit.h"
#include "passes/bounds.h"
#include "support/error.h"

namespace tw {
namespace {

struct Operator {
  Op op;
  std::string_view symbol;
  Binding binding;
  Binding left, right;  // tighter than C asks where readers expect parentheses
  bool overflows = false;
};

using enum Binding;
constexpr Operator operators[] = {
    {Op::add, "+", sum, sum, product, true},
    {Op::sub, "-", sum, sum, product, true},
    {Op::mul, "*", product, product, prefix, true},
    {Op::div, "/", product, product, prefix},
    {Op::truncdiv, "/", product, product, prefix},
    {Op::truncmod, "%", product, product, prefix},
    {Op::shift_left, "<<", bitwise, prefix, prefix, true},
    {Op::shift_right, ">>", bitwise, prefix, prefix},
    {Op::bit_and, "&", bitwise, prefix, prefix},
    {Op::bit_or, "|", bitwise, prefix, prefix},
    {Op::bit_xor, "^", bitwise, prefix, prefix},
    {Op::eq, "==", comparison, sum, sum},
    {Op::ne, "!=", comparison, sum, sum},
    {Op::lt, "<", comparison, sum, sum},
    {Op::le, "<=", comparison, sum, sum},
    {Op::logical_and, "&&", logical, comparison, comparison},
    {Op::logical_or, "||", logical, comparison, comparison},
};

// The divisor of a quotient or a remainder by a positive constant, and otherwise 0.
uint64_t constant_divisor(const Expr& expr) {
  const bool divides = expr->op == Op::floordiv || expr->op == Op::floormod;
  return divides ? std::max<int64_t>(as_int(expr->args[1]).value_or(0), 0) : 0;
}

bool is_int32_arithmetic(const Expr& expr) {
  return expr->type == dtype::i32 && (expr->op == Op::add || expr->op == Op::sub || expr->op == Op::mul);
}

bool may_leave_int32(const Expr& expr, const Analyzer& known) {
  const Interval range = known.range(expr);
  return range.low <= INT32_MIN || range.high >= INT32_MAX;
}

int count_tests(const Expr& condition) {
  const bool joins = condition->op == Op::logical_and || condition->op == Op::logical_or;
  return joins ? count_tests(condition->args[0]) + count_tests(condition->args[1]) : 1;
}

// A choice between values that are in registers, by more tests than a bounds check has, such as
// `i < m && j < n && j <= i ? x : -inf`.
bool is_mask(const Expr& select) {
  const auto needs_memory = [](const Expr& part) { return part->buffer && part->buffer->scope != Scope::local; };
  return count_tests(select->args[0]) > 2 && !has_effects(select) && !contains(select, needs_memory);
}

// Whether a condition is defined even where nothing asks for it. Unless it `may_divide`, it is also cheap.
bool is_harmless(const Expr& condition, const Analyzer& known, bool may_divide, bool wraps) {
  constexpr Op simple[] = {Op::var, Op::constant, Op::eq,          Op::ne,         Op::lt,
                           Op::le,  Op::isnan,    Op::logical_and, Op::logical_or, Op::logical_not};
  return !contains(condition, [&](const Expr& part) {
    if (part->op == Op::load)
      return part->buffer->scope != Scope::local || !is_int(in_bounds(part->buffer, part->args, known), 1);
    if (is_int32_arithmetic(part)) return !wraps && may_leave_int32(part, known);
    return std::ranges::count(simple, part->op) == 0 && (!may_divide || constant_divisor(part) == 0);
  });
}

// C's name for float64; float32 adds an `f`.
constexpr std::pair<Op, std::string_view> math_functions[] = {
    {Op::abs, "fabs"},          {Op::exp, "exp"},
    {Op::exp2, "exp2"},         {Op::exp10, "exp10"},
    {Op::log, "log"},           {Op::log2, "log2"},
    {Op::log10, "log10"},       {Op::log1p, "log1p"},
    {Op::sqrt, "sqrt"},         {Op::rsqrt, "rsqrt"},
    {Op::erf, "erf"},           {Op::sin, "sin"},
    {Op::cos, "cos"},           {Op::tan, "tan"},
    {Op::asin, "asin"},         {Op::acos, "acos"},
    {Op::atan, "atan"},         {Op::sinh, "sinh"},
    {Op::cosh, "cosh"},         {Op::tanh, "tanh"},
    {Op::asinh, "asinh"},       {Op::acosh, "acosh"},
    {Op::atanh, "atanh"},       {Op::floor, "floor"},
    {Op::ceil, "ceil"},         {Op::trunc, "trunc"},
    {Op::round_even, "rint"},   {Op::round_away, "round"},
    {Op::pow, "pow"},           {Op::fmod, "fmod"},
    {Op::atan2, "atan2"},       {Op::hypot, "hypot"},
    {Op::copysign, "copysign"}, {Op::nextafter, "nextafter"},
    {Op::ldexp, "ldexp"},       {Op::fma, "fma"},
    {Op::min, "fmin"},          {Op::max, "fmax"},
};

constexpr Spelling portable_spellings[] = {
    {Op::min, "tw_min_or_nan($0, $1)", dtype::none, attr::propagate_nan},
    {Op::max, "tw_max_or_nan($0, $1)", dtype::none, attr::propagate_nan},
    {Op::nextafter, "tw_next_after<0x8000, 0x7c01>($0, $1)", dtype::f16},
    {Op::nextafter, "tw_next_after<0x8000, 0x7f81>($0, $1)", dtype::bf16},
    {Op::nextafter, "tw_next_after<0x80, 0x7f>($0, $1)", dtype::e4m3},
    {Op::nextafter, "tw_next_after<0x80, 0x7d>($0, $1)", dtype::e5m2},
    {Op::nextafter, "tw_next_after<0x80, 0x80>($0, $1)", dtype::e4m3fnuz},
    {Op::nextafter, "tw_next_after<0x80, 0x80>($0, $1)", dtype::e5m2fnuz},
    {Op::nextafter, "tw_next_after<0x100, 0xff>($0, $1)", dtype::e8m0},
    {Op::nextafter, "tw_next_after<0x8, 0x10>($0, $1)", dtype::e2m1},
    {Op::isnan, "tw_is_nan($0)"},
    {Op::isinf, "tw_is_infinite($0)"},
    {Op::isfinite, "tw_is_finite($0)"},
    {Op::fast_rcp, "(1 / ($0))"},
    {Op::warp_uniform, "($0)"},
    {Op::hidden, "($0)"},
    {Op::dp4a, "tw_dp4a($0, $1, $2)"},
};

// Ops whose lanes do not act apart, or that are not arithmetic at all.
bool is_elementwise(const Expr& expr) {
  constexpr Op others[] = {Op::constant, Op::var,          Op::string,      Op::load,
                           Op::region,   Op::address_of,   Op::reinterpret, Op::extract_lane,
                           Op::dp4a,     Op::warp_uniform, Op::make_vector, Op::call_pure_extern};
  if (expr->op == Op::select) return expr->args[0]->type.lanes > 1;
  return info(expr->op).effect == Effect::pure && std::ranges::count(others, expr->op) == 0;
}

Code converted(std::string_view type, const Code& value) { return {format("({}){}", type, value.at(prefix)), prefix}; }

// The same low bits, computed in an unsigned type of at least 32 bits.
Expr as_unsigned(const Expr& expr) {
  const DType type = unsigned_of(std::max<int>(32, expr->type.bits));
  const auto* row = std::ranges::find(operators, expr->op, &Operator::op);
  if (row == std::end(operators) || !row->overflows) return make_cast(type, expr);
  const Expr& right = expr->args[1];
  return make_op(
      expr->op, type,
      {as_unsigned(expr->args[0]), expr->op == Op::shift_left ? make_cast(type, right) : as_unsigned(right)});
}

// As in a hash: no index is scaled by an odd number this large.
bool is_scrambling(const Expr& expr, int64_t least = 0x10000) {
  return expr->op == Op::mul && std::ranges::any_of(expr->args, [&](const Expr& factor) {
           const int64_t value = as_int(factor).value_or(0);
           return value % 2 != 0 && (value >= least || value <= -least);
         });
}

// In an index or a condition, only such a factor shows that a sum is meant to wrap. Offsets in int64 have large ones.
bool is_hash(const Expr& expr, const Analyzer& known) {
  const int64_t least = expr->type.bits == 32 ? 0x10000 : int64_t{1} << 48;
  return contains(expr, [&](const Expr& part) { return is_scrambling(part, least); }) &&
         known.range(expr).high == Interval{}.high;
}

Expr cast_op(DType type, const Expr& value) { return make_op(Op::cast, type, {value}); }

}  // namespace

Expr without_widening(const Expr& expr) {
  return expr->op == Op::cast && expr->type == dtype::i64 && expr->args[0]->type == dtype::i32 ? expr->args[0] : expr;
}

bool changes_memory(const Expr& expr) {
  return contains(expr, [](const Expr& part) {
    return part->op == Op::atomic || part->op == Op::call_extern || part->op == Op::rng_next;
  });
}

std::string math_function_names() {
  std::string names;
  for (const auto& [op, name] : math_functions) names += format("{} {}f ", name, name);
  return names;
}

// Rounding twice is harmless for + - * / and sqrt, since float32 has more than twice the digits of these types.
Expr widen_operation(const Expr& expr) {
  if (!is_elementwise(expr) || expr->args.empty() || !is_narrow_float(expr->args[0]->type)) return expr;
  if (expr->op == Op::nextafter) return expr;
  if (expr->op == Op::cast) {
    if (expr->type == dtype::f32) return expr;
    return cast_op(expr->type, make_cast(dtype::f32, expr->args[0]));
  }
  Exprs args;
  for (const Expr& arg : expr->args) args.push_back(is_narrow_float(arg->type) ? make_cast(dtype::f32, arg) : arg);
  if (!is_narrow_float(expr->type)) return make_op(expr->op, expr->type, std::move(args), expr->attrs);
  return cast_op(expr->type, make_op(expr->op, dtype::f32, std::move(args), expr->attrs));
}

std::string Dialect::math_function(std::string_view function, DType type) const {
  return format("{}{}{}", math_prefix, function, type.bits == 64 ? "" : "f");
}

std::string_view Dialect::foreign_type(DType type) const {
  return is_gpu || type.bits == 16 ? foreign_c_type(type) : std::string_view();
}

std::string Emitter::texts(const Exprs& exprs) {
  std::vector<std::string> parts;
  for (const Expr& expr : exprs) parts.push_back(text(expr));
  return join(parts);
}

std::string Emitter::expand(std::string_view pattern, const Exprs& operands) {
  std::string result;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const char mark = pattern[at], digit = at + 1 < pattern.size() ? pattern[at + 1] : ' ';
    if ((mark != '$' && mark != '&' && mark != '@') || digit < '0' || digit > '9') {
      result += mark;
      continue;
    }
    const Expr& operand = operands.at(digit - '0');
    result += mark == '$' ? text(operand) : mark == '&' ? pointer(operand).text : shared_address(operand).text;
    ++at;
  }
  return result;
}

const Spelling* Emitter::find_spelling(const Expr& expr, DType type) const {
  if (type == dtype::tf32) type = dtype::f32;
  const auto matches = [&](const Spelling& row) {
    if (row.op != expr->op) return false;
    const bool needs_row = type.lanes > 1 || is_narrow_float(type);
    if (row.type.is_none() ? needs_row && is_elementwise(expr) : row.type != type) return false;
    if (const auto* flag = std::get_if<AttrKey<bool>>(&row.when)) return expr->attrs.flag(*flag);
    const std::string_view when = std::get<std::string_view>(row.when);
    if (when == "fast") return context_.options.fast_math || expr->attrs.flag(attr::approximate);
    if (when.empty()) return row.type.is_none() || !expr->attrs.flag(attr::propagate_nan);
    return expr->attrs.text(attr::kind) == when;
  };
  for (const std::span<const Spelling> table : {dialect_.spellings, std::span<const Spelling>(portable_spellings)}) {
    if (const auto row = std::ranges::find_if(table, matches); row != table.end()) return &*row;
  }
  return nullptr;
}

Code Emitter::code(const Expr& expr) {
  if (expr->op == Op::var) return {place_of(expr.get(), expr->text).name};
  if (has_effects_) {
    if (std::optional<Code> ordered = in_order(expr)) return *std::move(ordered);
  }
  if (expr->type.lanes > 1 && is_elementwise(expr)) return lane_by_lane(expr);
  if (std::optional<Code> own = dialect_.spell(expr, *this)) return *std::move(own);
  if (const Spelling* row = find_spelling(expr, expr->args.empty() ? dtype::none : expr->args[0]->type)) {
    return {expand(row->text, expr->args)};
  }
  const Expr wider = widen_operation(expr);
  return wider == expr ? portable(expr) : code(wider);
}

// C++ leaves the order of operands open. Where that shows, they go one by one to variables, which are
// declared before the statement.
std::optional<Code> Emitter::in_order(const Expr& expr) {
  if (expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or) return std::nullopt;
  const auto is_sensitive = [](const Expr& arg) {
    return arg->type != dtype::handle &&
           (changes_memory(arg) || contains(arg, [](const Expr& part) { return part->op == Op::load; }));
  };
  if (std::ranges::count_if(expr->args, is_sensitive) < 2 || std::ranges::none_of(expr->args, changes_memory)) {
    return std::nullopt;
  }
  std::string steps;
  Exprs args = expr->args;
  for (Expr& arg : args) {
    if (!is_sensitive(arg)) continue;
    const std::string value = text(arg);
    arg = temporaries_.emplace_back(make_var("operand", arg->type));
    const std::string& name = bind(arg.get(), arg->text, {.is_data = true}).name;
    line(format("{} {};", type(arg->type), name));
    steps += format("{} = {}, ", name, value);
  }
  return Code{format("({}{})", steps, text(with_args(expr, std::move(args))))};
}

bool Emitter::is_data(const Expr& expr) const {
  return contains(expr, [&](const Expr& part) {
    if (part->op != Op::var)
      return part->op == Op::load || info(part->op).effect != Effect::pure || is_scrambling(part);
    const auto found = places_.find(part.get());
    return found != places_.end() && found->second.is_data;
  });
}

// A C integer expression, cut down to `type`.
Code Emitter::wrapped(DType type, const Code& value) {
  if (type.bits >= 32) return value;
  if (type.bits == 4) return {format("tw_wrap_{}({})", type_tag(type), value.text)};
  return converted(scalar_c_type(type), value);
}

Code Emitter::infix(const Expr& expr) {
  const Operator& row = *std::ranges::find(operators, expr->op, &Operator::op);
  const DType result = expr->type;
  // C's signed overflow is undefined, and it multiplies narrow unsigned values as int.
  const bool may_overflow =
      result.is_integer() && row.overflows && !dialect_.signed_overflow_wraps &&
      (result.bits < 32 ? expr->op == Op::mul || expr->op == Op::shift_left
                        : result.is_signed() && (in_index_ ? is_hash(expr, known_) : is_data(expr)));
  const bool is_speculated = in_mask_ && !in_index_ && is_int32_arithmetic(expr) && may_leave_int32(expr, known_);
  if (may_overflow || is_speculated) return cast(result, as_unsigned(expr));

  // One 64-bit operand is enough for C to widen the other.
  const bool is_offset = in_index_ && result == dtype::i64 && (row.binding == sum || row.binding == Binding::product);
  const bool left_is_implied = is_offset && without_widening(expr->args[1]) == expr->args[1];
  const Code left = code(left_is_implied ? without_widening(expr->args[0]) : expr->args[0]);
  const Code right = code(is_offset ? without_widening(expr->args[1]) : expr->args[1]);
  const bool chains = row.binding == logical && expr->args[0]->op == expr->op;
  const Code value{format("{} {} {}", left.at(chains ? logical : row.left), row.symbol, right.at(row.right)),
                   row.binding};
  if (result.is_bool() && row.binding != comparison && row.binding != logical) return converted("bool", value);
  return result.is_integer() ? wrapped(result, value) : value;
}

// A CPU stops the process where a GPU gives some value, and tiles are padded with zeros.
bool Emitter::may_trap(const Expr& division) const {
  const Expr& divisor = division->args[1];
  if (dialect_.is_gpu) return false;
  return as_int(divisor) ? is_int(divisor, 0) || is_int(divisor, -1)
                         : divisor->type != dtype::i32 || known_.range(divisor).low < 1;
}

Code Emitter::division(const Expr& expr) {
  const Expr &a = expr->args[0], &b = expr->args[1];
  const DType result = expr->type;
  const bool is_quotient = expr->op == Op::floordiv;
  const std::optional<int64_t> divisor = as_int(b);
  if (divisor && *divisor > 0 && std::has_single_bit(static_cast<uint64_t>(*divisor))) {
    const int64_t operand = is_quotient ? std::countr_zero(static_cast<uint64_t>(*divisor)) : *divisor - 1;
    return infix(make_op(is_quotient ? Op::shift_right : Op::bit_and, result, {a, make_int(operand, result)}));
  }
  const Op truncating = is_quotient ? Op::truncdiv : Op::truncmod;
  if (may_trap(expr))
    return wrapped(
        result, {format("tw_{}<{}>({})", result.is_signed() ? expr->op : truncating, type(result), texts(expr->args))});
  if (!result.is_signed()) return infix(make_op(truncating, result, {a, b}));
  if (result.bits >= 32 && known_.range(a).low >= 0 && known_.range(b).low >= 0) {
    // Unsigned division is the cheaper one.
    const DType plain = unsigned_of(result.bits);
    return converted(type(result), infix(make_op(truncating, plain, {make_cast(plain, a), make_cast(plain, b)})));
  }
  return wrapped(result,
                 {format("tw_{}<{}>({}, {})", expr->op, result.bits == 64 ? "long long" : "int", text(a), text(b))});
}

Code Emitter::cast(DType to, const Expr& value) {
  const DType from = value->type;
  if (is_narrow_float(to) && !from.is_float())
    return {format("tw_to_{}({})", type_tag(to), text(cast_op(dtype::f32, value)))};
  Code operand = code(value);
  if (from == to) return operand;
  if (is_narrow_float(from)) return {format("tw_from_{}({})", type_tag(from), operand.text)};
  if (is_narrow_float(to)) {
    const std::string single = from == dtype::f64 ? format("tw_round_to_odd({})", operand.text) : operand.text;
    return {format("tw_to_{}({})", type_tag(to), single)};
  }
  if (to == dtype::handle || from == dtype::handle) return converted(type(to), converted("long long", operand));
  if (to.is_integer() && from.is_float()) {
    const std::string whole = type(to.bits < 32 ? dtype::i32 : to);
    return wrapped(to, {format("tw_truncate({}, ({})0)", operand.text, whole)});
  }
  if (to.is_integer() && to.bits < 32) return wrapped(to, operand);
  return converted(type(to), operand);
}

Code Emitter::bit_cast(DType to, DType from, const Code& value) {
  if (to == from) return value;
  const auto is_plain_bits = [](DType t) { return t.lanes == 1 && (!t.is_float() || is_narrow_float(t)); };
  if (!is_plain_bits(to) || !is_plain_bits(from)) return {format("tw_bit_cast<{}>({})", type(to), value.text)};
  if (to.bits != 4) return converted(type(to), value);
  if (to.is_float()) return converted(type(to), from.is_signed() ? wrapped(dtype::u4, value) : value);
  return wrapped(to, converted("int", value));
}

Code Emitter::math(const Expr& expr) {
  const DType operand = expr->args.empty() ? dtype::none : expr->args[0]->type;
  const auto* row = std::ranges::find(math_functions, expr->op, &std::pair<Op, std::string_view>::first);
  if (row == std::end(math_functions)) {
    if (info(expr->op).effect == Effect::tile) throw InternalError("{}: {} was not lowered", span_, expr->op);
    throw UserError(span_, "the operation {} is not available on {}", expr->op, dialect_.name);
  }
  if (operand.is_float()) {
    return {format("{}({})", dialect_.math_function(row->second, operand), texts(expr->args))};
  }
  if (expr->op == Op::min || expr->op == Op::max || expr->op == Op::abs) {
    const Code result{format("tw_{}<{}>({})", expr->op, type(operand), texts(expr->args))};
    return operand.bits == 4 ? wrapped(operand, result) : result;
  }
  Exprs args = expr->args;
  for (size_t i = 0; i < (expr->op == Op::ldexp ? 1 : args.size()); ++i)
    args[i] = cast_op(dialect_.widest_float, args[i]);
  return cast(expr->type, make_op(expr->op, dialect_.widest_float, std::move(args), expr->attrs));
}

// Users' C++ has types of its own for narrow floats and vectors; values cross over bit for bit.
Code Emitter::external_call(const Expr& expr) {
  const auto their_type = [&](DType ours) {
    return is_foreign_call(expr) ? dialect_.foreign_type(ours) : std::string_view();
  };
  std::vector<std::string> args;
  for (const Expr& arg : expr->args) {
    const Expr& region = arg->op == Op::address_of ? arg->args[0] : arg;
    if (arg->op == Op::address_of || arg->op == Op::region) {
      const std::string_view element = their_type(region->buffer->type);
      args.push_back(element.empty()
                         ? pointer(region).text
                         : format("({}){}", pointer_type(region->buffer->scope, element), pointer(region).text));
    } else {
      const std::string_view theirs = their_type(arg->type);
      args.push_back(theirs.empty() ? text(arg) : format("tw_bit_cast<{}>({})", theirs, text(arg)));
    }
  }
  Code call{format("{}({})", expr->attrs.text(attr::name), join(args))};
  if (expr->type.is_none() || !is_foreign_call(expr)) return call;
  const std::string_view theirs = their_type(expr->type);
  if (theirs.empty() && expr->type.lanes == 1 && !is_narrow_float(expr->type)) return converted(type(expr->type), call);
  return {format("tw_bit_cast<{}>({})", type(expr->type), theirs.empty() ? call.text : converted(theirs, call).text)};
}

Code Emitter::portable(const Expr& expr) {
  const Exprs& args = expr->args;
  const DType result = expr->type;
  switch (expr->op) {
    case Op::constant: {
      if (result.lanes > 1) {
        const Expr lane({.op = Op::constant, .type = result.element(), .integer = expr->integer, .real = expr->real});
        return vector_of(result, Exprs(result.lanes, lane));
      }
      std::string literal = c_literal(expr);
      const bool has_prefix = literal[0] == '-' || literal[0] == '(';
      return {std::move(literal), has_prefix ? prefix : primary};
    }
    case Op::string: return {string_literal(expr->text)};
    case Op::load: return load(expr);
    case Op::load_bits:
    case Op::store_bits:
    case Op::move_bytes: return raw_access(expr);
    case Op::region: return pointer(expr);
    case Op::address_of: return pointer(args[0]);
    case Op::floordiv:
    case Op::floormod: return division(expr);
    case Op::truncdiv:
    case Op::truncmod:
      return may_trap(expr) ? wrapped(result, {format("tw_{}<{}>({})", expr->op, type(result), texts(args))})
                            : infix(expr);
    case Op::shift_left:
    case Op::shift_right: {
      const Interval count = known_.range(args[1]);
      if (count.low >= 0 && count.high < std::max<int>(result.bits, 32)) return infix(expr);
      const DType wide{result.code, std::max<decltype(result.bits)>(result.bits, 32)};
      return wrapped(result,
                     {format("tw_{}<{}, {}>({})", expr->op, type(wide), type(unsigned_of(wide.bits)), texts(args))});
    }
    case Op::neg:
      if (!result.is_float()) return infix(make_op(Op::sub, result, {make_int(0, result), args[0]}));
      return {'-' + code(args[0]).at(primary), prefix};
    case Op::bit_not:
      if (!result.is_bool()) return wrapped(result, {'~' + code(args[0]).at(prefix), prefix});
      [[fallthrough]];
    case Op::logical_not: return {'!' + code(args[0]).at(prefix), prefix};
    case Op::logical_and:
    case Op::logical_or: {
      // A GPU's compiler may make a branch of each short circuit, and then moves no load across it.
      // It does well on the tests of an index, which compare integers alone, unless they divide: a quotient that is
      // computed under a branch is not shared with the neighbouring elements. Nor does it on a mask of several tests.
      const bool divides = contains(expr, [](const Expr& part) { return std::popcount(constant_divisor(part)) > 1; });
      const bool is_logic = contains(expr, [](const Expr& part) {
        return part->type.is_float() || (part->op == Op::var && part->type.is_bool());
      });
      if (!dialect_.is_gpu || in_index_ || !(is_logic || divides || in_mask_) ||
          !is_harmless(args[1], known_, divides || in_mask_, in_mask_))
        return infix(expr);
      const std::string left = code(args[0]).at(prefix), right = code(args[1]).at(prefix);
      return converted("bool", {format("{} {} {}", left, expr->op == Op::logical_and ? '&' : '|', right), bitwise});
    }
    case Op::select: {
      const bool outer = std::exchange(in_mask_, in_mask_ || (dialect_.is_gpu && is_mask(expr)));
      const std::string condition = code(args[0]).at(logical);
      in_mask_ = outer;
      const std::string then = code(args[1]).at(logical);
      return {format("{} ? {} : {}", condition, then, code(args[2]).at(choice)), choice};
    }
    case Op::cast: return cast(result, args[0]);
    case Op::reinterpret: return bit_cast(result, args[0]->type, code(args[0]));
    case Op::make_vector: return vector_of(result, args);
    case Op::extract_lane: return lane_of(args[0], args[1]);
    case Op::clz:
    case Op::popcount:
    case Op::ffs: {
      const int bits = args[0]->type.bits, width = std::max(bits, 32);
      const Code value = bit_cast(bits == 4 ? dtype::u4 : unsigned_of(bits), args[0]->type, code(args[0]));
      Code count{format("tw_{}{}({})", expr->op, width, value.text)};
      if (expr->op == Op::clz && bits < width) count = {format("{} - {}", count.text, width - bits), sum};
      return result == dtype::i32 ? count : converted(type(result), count);
    }
    case Op::call_extern:
    case Op::call_pure_extern: return external_call(expr);
    default: return std::ranges::count(operators, expr->op, &Operator::op) != 0 ? infix(expr) : math(expr);
  }
}

}  // namespace tw
