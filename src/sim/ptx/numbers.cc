#include "sim/ptx/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <vector>

namespace tw::sim {
namespace {

using enum Type::Kind;
using Specials = Type::Specials;

constexpr Type types[] = {
    {"pred", predicate, 1},
    {"b8", bits, 8},
    {"b16", bits, 16},
    {"b32", bits, 32},
    {"b64", bits, 64},
    {"u4", unsigned_integer, 4},
    {"u6", unsigned_integer, 6},
    {"u8", unsigned_integer, 8},
    {"u16", unsigned_integer, 16},
    {"u32", unsigned_integer, 32},
    {"u64", unsigned_integer, 64},
    {"s4", signed_integer, 4},
    {"s8", signed_integer, 8},
    {"s16", signed_integer, 16},
    {"s32", signed_integer, 32},
    {"s64", signed_integer, 64},
    {"f64", floating, 64, 1, 11, 52},
    {"f32", floating, 32, 1, 8, 23},
    {"f32x2", floating, 32, 2, 8, 23},
    {"tf32", floating, 32, 1, 8, 10},
    {"f16", floating, 16, 1, 5, 10},
    {"f16x2", floating, 16, 2, 5, 10},
    {"bf16", floating, 16, 1, 8, 7},
    {"bf16x2", floating, 16, 2, 8, 7},
    {"e4m3", floating, 8, 1, 4, 3, Specials::nan},
    {"e4m3x2", floating, 8, 2, 4, 3, Specials::nan},
    {"e4m3x4", floating, 8, 4, 4, 3, Specials::nan},
    {"e5m2", floating, 8, 1, 5, 2},
    {"e5m2x2", floating, 8, 2, 5, 2},
    {"e5m2x4", floating, 8, 4, 5, 2},
    {"e3m2", floating, 6, 1, 3, 2, Specials::none},
    {"e3m2x2", floating, 6, 2, 3, 2, Specials::none},
    {"e2m3", floating, 6, 1, 2, 3, Specials::none},
    {"e2m3x2", floating, 6, 2, 2, 3, Specials::none},
    {"e2m1", floating, 4, 1, 2, 1, Specials::none},
    {"e2m1x2", floating, 4, 2, 2, 1, Specials::none},
    {"e2m1x4", floating, 4, 4, 2, 1, Specials::none},
    {"ue4m3", floating, 8, 1, 4, 3, Specials::nan},
    {"ue8m0", floating, 8, 1, 8, 0, Specials::nan},
    {"ue8m0x2", floating, 8, 2, 8, 0, Specials::nan},
};

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52); }

int least_exponent(const Type& type) { return 2 - (1 << (type.exponent_bits - 1)); }
int padding_bits(const Type& type) { return type.bits - 1 - type.exponent_bits - type.fraction_bits; }

// The code after that of the largest number: infinity, or NaN in a format that has no infinity.
uint64_t first_special(const Type& type) {
  const uint64_t all = (uint64_t{1} << (type.exponent_bits + type.fraction_bits)) - 1;
  if (type.specials == Specials::none) return all + 1;
  return type.specials == Specials::nan ? all : all >> type.fraction_bits << type.fraction_bits;
}

// A ue8m0 is a power of two, with no sign and no zero.
constexpr uint64_t scale_nan = 255;
constexpr int scale_bias = 127;

uint64_t encode_scale(double magnitude, Rounding rounding, bool saturate) {
  if (std::isnan(magnitude)) return scale_nan;
  magnitude = std::clamp(magnitude, power_of_two(-scale_bias), power_of_two(scale_bias + 1));
  const int exponent = std::ilogb(magnitude);
  const uint64_t code = exponent + scale_bias + (rounding == Rounding::up && magnitude > power_of_two(exponent));
  return std::min(code, scale_nan - saturate);
}

// Whether a magnitude with this whole and fractional part goes to the next whole number.
bool rounds_away(Rounding rounding, bool negative, bool odd, double rest) {
  switch (rounding) {
    case Rounding::nearest_even: return rest > 0.5 || (rest == 0.5 && odd);
    case Rounding::nearest_away: return rest >= 0.5;
    case Rounding::down: return negative && rest > 0;
    case Rounding::up: return !negative && rest > 0;
    case Rounding::toward_zero: break;
  }
  return false;
}

}  // namespace

const Type* find_type(std::string_view name) {
  const Type* found = std::ranges::find(types, name, &Type::name);
  return found == std::end(types) ? nullptr : found;
}

const Type& in_byte(const Type& type) {
  static constexpr Type padded_e2m1{"e2m1", floating, 6, 1, 2, 1, Specials::none};
  return type.bits == 4 ? padded_e2m1 : type;
}

double Type::decode(uint64_t value) const {
  if (bits == 64) return std::bit_cast<double>(value);
  if (fraction_bits == 23) return std::bit_cast<float>(static_cast<uint32_t>(value));
  if (fraction_bits == 0)
    return truncate(value) == scale_nan ? std::numeric_limits<double>::quiet_NaN()
                                        : power_of_two(static_cast<int>(truncate(value)) - scale_bias);
  const uint64_t code = (truncate(value) & ~(uint64_t{1} << (bits - 1))) >> padding_bits(*this);
  const int exponent = std::max(static_cast<int>(code >> fraction_bits), 1) - 1;
  double magnitude = static_cast<double>(code - (static_cast<uint64_t>(exponent) << fraction_bits)) *
                     power_of_two(exponent + least_exponent(*this) - fraction_bits);
  if (code >= first_special(*this))
    magnitude = specials == Specials::infinity_and_nan && code == first_special(*this)
                    ? HUGE_VAL
                    : std::numeric_limits<double>::quiet_NaN();
  return value >> (bits - 1) & 1 ? -magnitude : magnitude;
}

uint64_t Type::encode(double value, Rounding rounding, bool saturate) const {
  if (bits == 64) return std::bit_cast<uint64_t>(value);
  if (fraction_bits == 0) return encode_scale(std::fabs(value), rounding, saturate);
  const int padding = padding_bits(*this);
  if (std::isnan(value)) return truncate(~uint64_t{0}) >> 1 >> padding << padding;
  if (fraction_bits == 23 && rounding == Rounding::nearest_even && !saturate)
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  const bool negative = std::signbit(value);
  const uint64_t special = first_special(*this);
  uint64_t code = special;
  if (std::isfinite(value)) {
    const int exponent =
        std::max(static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 2047) - 1023, least_exponent(*this));
    const double scaled = std::fabs(value) * power_of_two(fraction_bits - exponent);
    const auto whole = static_cast<int64_t>(scaled);
    // The leading one of a normal number, and a carry out of the fraction, both add to the exponent.
    code = (static_cast<uint64_t>(exponent - least_exponent(*this)) << fraction_bits) + whole +
           rounds_away(rounding, negative, whole & 1, scaled - static_cast<double>(whole));
    saturate |= !rounds_away(rounding, negative, true, 0.75);
  }
  if (code >= special) code = special - (saturate || specials == Specials::none);
  return static_cast<uint64_t>(negative) << (bits - 1) | code << padding;
}

double Type::flush_subnormal(double value) const {
  return std::fabs(value) < power_of_two(least_exponent(*this)) ? std::copysign(0.0, value) : value;
}

const float* float_table(const Type& type) {
  static std::mutex mutex;
  static std::map<const Type*, std::vector<float>> tables;
  const std::lock_guard lock(mutex);
  std::vector<float>& table = tables[&type];
  while (table.size() < size_t{1} << type.bits) table.push_back(static_cast<float>(type.decode(table.size())));
  return table.data();
}

double round_to_integer(double value, Rounding rounding) {
  const double whole = std::trunc(std::fabs(value));
  const bool away = rounds_away(rounding, value < 0, std::fmod(whole, 2) != 0, std::fabs(value) - whole);
  return std::copysign(whole + away, value);
}

}  // namespace tw::sim
