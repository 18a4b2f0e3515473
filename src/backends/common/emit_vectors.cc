// Vector types and values. c_types.h says how they are laid out.
#include <algorithm>

#include "backends/common/c_types.h"
#include "backends/common/emitter.h"
#include "support/error.h"

namespace tw {
namespace {

Expr extract(const Expr& vector, int lane) {
  if (vector->type.lanes == 1) return vector;
  return make_op(Op::extract_lane, vector->type.element(), {vector, make_int(lane)});
}

// The float32 that `lane` narrows, if it is such a conversion.
Expr narrowed_float(const Expr& lane) {
  return lane->op == Op::cast && lane->args[0]->type == dtype::f32 ? lane->args[0] : Expr();
}

}  // namespace

std::string Emitter::type(DType type) {
  if (type.lanes == 1) return std::string(scalar_c_type(type));
  std::string name = "tw_" + type_tag(type);
  if (!library_.has(name)) {
    const DType word = word_of(type);
    const int alignment = dialect_.is_gpu ? natural_alignment(type) : word.bytes();
    library_.define(name, format("struct alignas({}) {} {{ {} v[{}]; }}{};\n", alignment, name, scalar_c_type(word),
                                 type.bytes() / word.bytes(), dialect_.aliasing));
  }
  return name;
}

Code Emitter::vector_of(DType vector, const Exprs& lanes) {
  if (vector.lanes == 1) return code(lanes[0]);
  if (vector.bits >= 32) return {format("{}{{{{{}}}}}", type(vector), texts(lanes))};
  const DType word = word_of(vector), lane_bits = vector.bits == 4 ? dtype::u4 : unsigned_of(vector.bits);
  const size_t per_word = word.bits / vector.bits;
  const std::string pair = dialect_.pair_conversion(vector.element());
  std::vector<std::string> words;
  for (size_t first = 0; first < lanes.size(); first += per_word) {
    std::vector<std::string> parts;
    const size_t end = std::min(first + per_word, lanes.size());
    for (size_t lane = first; lane < end; ++lane) {
      const size_t shift = (lane - first) * vector.bits;
      std::string part;
      if (!pair.empty() && lane + 1 < end && narrowed_float(lanes[lane]) && narrowed_float(lanes[lane + 1])) {
        part = format("{}({})", pair, texts({narrowed_float(lanes[lane]), narrowed_float(lanes[lane + 1])}));
        ++lane;
      } else {
        part = "(unsigned)" + bit_cast(lane_bits, vector.element(), code(lanes[lane])).at(Binding::prefix);
      }
      parts.push_back(shift == 0 ? part : format("{} << {}", part, shift));
    }
    words.push_back(word.bits == 32 ? join(parts, " | ") : format("({})({})", type(word), join(parts, " | ")));
  }
  return {format("{}{{{{{}}}}}", type(vector), join(words))};
}

Code Emitter::lane_of(const Expr& vector, const Expr& lane) {
  const DType whole = vector->type;
  if (whole.lanes == 1) return code(vector);
  const std::string words = code(vector).at(Binding::primary) + ".v";
  if (whole.bits >= 32) return {format("{}[{}]", words, text(lane))};
  const int per_word = word_of(whole).bits / whole.bits;
  const Expr shift = lane % per_word * whole.bits;
  Code bits{format("{}[{}]", words, text(lane / per_word))};
  if (!is_int(shift, 0)) bits = {format("{} >> {}", bits.text, code(shift).at(Binding::prefix)), Binding::bitwise};
  const DType lane_bits = whole.bits == 4 ? dtype::u4 : unsigned_of(whole.bits);
  return bit_cast(whole.element(), lane_bits, wrapped(lane_bits, bits));
}

Code Emitter::each_lane(const Expr& expr) {
  const Spelling* pairs = find_spelling(expr, expr->args[0]->type.with_lanes(2));
  if (pairs != nullptr && expr->type.lanes % 2 == 0) {
    std::vector<std::string> results;
    for (int word = 0; word < expr->type.lanes / 2; ++word) {
      std::vector<std::string> words;
      for (const Expr& arg : expr->args) words.push_back(format("{}.v[{}]", text(arg), word));
      results.push_back(format("{}({})", pairs->text, join(words)));
    }
    return {format("{{{{{}}}}}", join(results))};
  }
  Exprs lanes;
  for (int lane = 0; lane < expr->type.lanes; ++lane) {
    Exprs args;
    for (const Expr& arg : expr->args) args.push_back(extract(arg, lane));
    lanes.push_back(widen_operation(make_op(expr->op, expr->type.element(), std::move(args), expr->attrs)));
  }
  return vector_of(expr->type, lanes);
}

std::string Emitter::define_function(const std::string& name, const Expr& value) {
  if (library_.has(name)) return name;
  const DeviceKernel nowhere{.span = span_};
  Emitter helper(dialect_, library_, context_, nowhere, Names());
  std::vector<std::string> params;
  for (const Expr& param : value->args) params.push_back(helper.declare({.var = param, .argument = param}));
  const Code result = value->type.lanes > 1 ? helper.each_lane(value) : helper.code(value);
  library_.define(name,
                  format("TW_FN {} {}({}) {{ return {}; }}\n", type(value->type), name, join(params), result.text));
  return name;
}

std::string Emitter::define_helper(std::string_view result, const std::string& name, std::string_view params,
                                   FunctionRef<std::string()> body) {
  if (!library_.has(name))
    library_.define(name, format("TW_FN {} {}({}) {{\n  {}\n}}\n", result, name, params, body()));
  return name;
}

// A call of a helper that applies the op to each lane, so that the operands are evaluated once.
Code Emitter::lane_by_lane(const Expr& expr) {
  std::string name = format("tw_{}_{}", expr->op, type_tag(expr->type));
  Exprs params;
  for (const Expr& arg : expr->args) {
    if (arg->type != expr->type) name += format("_{}{}", params.size(), type_tag(arg->type));
    params.push_back(make_var(std::string(1, static_cast<char>('a' + params.size())), arg->type));
  }
  for (const Attr& attr : expr->attrs) {
    const AttrLiteral value = attr.literal();
    const auto* text = std::get_if<std::string>(&value);
    name += format("_{}{}", attr.name(), text != nullptr ? "0" + *text : text_of(std::get<int64_t>(value)));
  }
  return {format("{}({})", define_function(name, with_args(expr, params)), texts(expr->args))};
}

}  // namespace tw
