// PTX's types, and the bits of its floating-point formats.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tw::sim {

enum class Rounding : uint8_t { nearest_even, toward_zero, down, up, nearest_away };

struct Type {
  enum class Kind : uint8_t { bits, unsigned_integer, signed_integer, floating, predicate };
  enum class Specials : uint8_t { infinity_and_nan, nan, none };

  std::string_view name;
  Kind kind;
  int bits;       // of one element
  int count = 1;  // elements packed into a register
  int exponent_bits = 0, fraction_bits = 0;
  Specials specials = Specials::infinity_and_nan;

  bool is_float() const { return kind == Kind::floating; }
  bool is_signed() const { return kind == Kind::signed_integer; }
  // What an element takes in a register, where each of 6 bits has a byte.
  int slot_bits() const { return bits == 6 ? 8 : bits; }
  int bytes() const { return slot_bits() * count / 8; }

  uint64_t truncate(uint64_t value) const { return value & ~uint64_t{0} >> (64 - bits); }
  // Sign-extended if the type is signed.
  int64_t extend(uint64_t value) const {
    return is_signed() ? static_cast<int64_t>(value << (64 - bits)) >> (64 - bits)
                       : static_cast<int64_t>(truncate(value));
  }
  uint64_t element(uint64_t packed, int index) const { return truncate(packed >> index * slot_bits()); }

  // Exact. The bits of a tf32 below its fraction are ignored.
  double decode(uint64_t value) const;
  // Every NaN becomes the GPU's: all bits set but the sign. In a type with no NaN, that is the largest number.
  uint64_t encode(double value, Rounding rounding = Rounding::nearest_even, bool saturate = false) const;
  double flush_subnormal(double value) const;
};

// Null for a word that is no type.
const Type* find_type(std::string_view name);

// How the kinds f8f6f4 and mxf8f6f4 of MMA keep a type in registers and tensor memory: an e2m1 is in the middle of a
// byte.
const Type& in_byte(const Type& type);

// The value of every code of a type of up to 16 bits.
const float* float_table(const Type& type);

double round_to_integer(double value, Rounding rounding);

}  // namespace tw::sim
