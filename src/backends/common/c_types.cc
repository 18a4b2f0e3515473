#include "backends/common/c_types.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "ir/rounding.h"
#include "support/error.h"

namespace tw {
namespace {

struct TypeRow {
  DType type;
  std::string_view tag;
  std::string_view c_type;
  std::string_view suffix;  // of a literal; "?" if it needs a cast instead
};

constexpr TypeRow type_rows[] = {
    {dtype::none, "void", "void", "?"},
    {dtype::handle, "ptr", "void*", "?"},
    {dtype::boolean, "bool", "bool", "?"},
    {dtype::i4, "s4", "signed char", "?"},
    {dtype::i8, "s8", "signed char", "?"},
    {dtype::i16, "s16", "short", "?"},
    {dtype::i32, "s32", "int", ""},
    {dtype::i64, "s64", "long long", "ll"},
    {dtype::u4, "u4", "unsigned char", "?"},
    {dtype::u8, "u8", "unsigned char", "?"},
    {dtype::u16, "u16", "unsigned short", "?"},
    {dtype::u32, "u32", "unsigned", "u"},
    {dtype::u64, "u64", "unsigned long long", "ull"},
    {dtype::f16, "f16", "tw_f16", "?"},
    {dtype::bf16, "bf16", "tw_bf16", "?"},
    {dtype::tf32, "tf32", "float", "f"},
    {dtype::f32, "f32", "float", "f"},
    {dtype::f64, "f64", "double", ""},
    {dtype::e4m3, "e4m3", "tw_e4m3", "?"},
    {dtype::e5m2, "e5m2", "tw_e5m2", "?"},
    {dtype::e4m3fnuz, "e4m3fnuz", "tw_e4m3fnuz", "?"},
    {dtype::e5m2fnuz, "e5m2fnuz", "tw_e5m2fnuz", "?"},
    {dtype::e8m0, "e8m0", "tw_e8m0", "?"},
    {dtype::e2m1, "e2m1", "tw_e2m1", "?"},
    {dtype::e2m1_padded, "e2m1_padded", "unsigned char", "?"},
};

constexpr std::pair<DType, std::string_view> foreign_rows[] = {
    {dtype::f16, "half_t"},
    {dtype::bf16, "bfloat16_t"},
    {dtype::e4m3, "fp8_e4_t"},
    {dtype::e5m2, "fp8_e5_t"},
    {dtype::f32.with_lanes(2), "float2"},
    {dtype::f32.with_lanes(4), "float4"},
    {dtype::f64.with_lanes(2), "double2"},
    {dtype::i32.with_lanes(2), "int2"},
    {dtype::i32.with_lanes(4), "int4"},
    {dtype::u32.with_lanes(2), "uint2"},
    {dtype::u32.with_lanes(4), "uint4"},
};

struct Encoding {
  DType type;
  int mantissa_bits;
  int bias;
  unsigned infinity;  // or the largest value
  unsigned nan;
};

constexpr Encoding encodings[] = {{dtype::f16, 10, 15, 0x7c00, 0x7fff}, {dtype::bf16, 7, 127, 0x7f80, 0x7fff},
                                  {dtype::e4m3, 3, 7, 0x7e, 0x7f},      {dtype::e5m2, 2, 15, 0x7c, 0x7f},
                                  {dtype::e8m0, 0, 127, 0xfe, 0xff},    {dtype::e2m1, 1, 1, 7, 7},
                                  {dtype::e4m3fnuz, 3, 8, 0x7f, 0x80},  {dtype::e5m2fnuz, 2, 16, 0x7f, 0x80}};

const TypeRow& row_of(DType type) {
  const auto* row = std::ranges::find(type_rows, type.element(), &TypeRow::type);
  TW_CHECK(row != std::end(type_rows));
  return *row;
}

unsigned bits_of(double value, DType type) {
  const Encoding& form = *std::ranges::find(encodings, type, &Encoding::type);
  if (std::isnan(value)) return form.nan;
  const bool has_sign = type != dtype::e8m0;
  const unsigned sign = has_sign && std::signbit(value) ? 1U << (type.bits - 1) : 0;
  if (std::isinf(value)) return sign | form.infinity;
  if (value == 0) return sign;
  if (!has_sign) return std::ilogb(value) + form.bias;
  const int exponent = std::max(std::ilogb(value), 1 - form.bias);
  const auto digits = static_cast<unsigned>(std::ldexp(std::abs(value), form.mantissa_bits - exponent));
  return sign | (((exponent + form.bias - 1) << form.mantissa_bits) + digits);
}

template <class Number, class... Options>
std::string digits_of(Number value, Options... options) {
  std::array<char, 40> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, options...).ptr};
}

std::string float_literal(double value, DType type) {
  if (is_narrow_float(type)) return format("({})0x{}", scalar_c_type(type), digits_of(bits_of(value, type), 16));
  if (!std::isfinite(value)) {
    const std::string_view name = std::isnan(value) ? "tw_nan()" : value < 0 ? "-tw_infinity()" : "tw_infinity()";
    return format("{}{}", type.bits == 64 ? "(double)" : "", name);
  }
  std::string text = type.bits == 64 ? digits_of(value) : digits_of(static_cast<float>(value));
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return text + std::string(row_of(type).suffix);
}

}  // namespace

std::string type_tag(DType type) {
  return std::string(row_of(type).tag) + (type.lanes > 1 ? "x" + std::to_string(type.lanes) : "");
}

std::string_view scalar_c_type(DType type) { return row_of(type).c_type; }

std::string_view foreign_c_type(DType type) {
  for (const auto& [known, name] : foreign_rows) {
    if (known == type) return name;
  }
  return {};
}

int natural_alignment(DType type) { return std::min(16, type.bytes() & -type.bytes()); }

DType word_of(DType vector) {
  return vector.bits >= 32 ? vector.element() : unsigned_of(std::min(32, 8 * natural_alignment(vector)));
}

std::string c_literal(const Expr& constant) {
  const DType type = constant->type.element();
  const int64_t value = constant->integer;
  if (type.is_float()) return float_literal(constant->real, type);
  if (type.is_bool()) return value != 0 ? "true" : "false";
  const TypeRow& row = row_of(type);
  if (row.suffix == "?") return format("({}){}", row.c_type, value);
  if (!type.is_signed()) return format("{}{}", static_cast<uint64_t>(value), row.suffix);
  // The lowest value's magnitude is no literal of its type.
  const bool lowest = value == std::numeric_limits<int64_t>::min() >> (64 - type.bits);
  return lowest ? format("({}{} - 1)", value + 1, row.suffix) : format("{}{}", value, row.suffix);
}

}  // namespace tw
