// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tw {

enum class TypeCode : uint8_t {
  none,
  handle,
  boolean,
  sint,
  uint,
  fp,
  bfloat,
  tfloat,
  e4m3,
  e5m2,
  e8m0,
  e2m1,
  e4m3fnuz,
  e5m2fnuz
};

struct DType {
  TypeCode code = TypeCode::none;
  uint8_t bits = 0;  // of one lane as stored: a bool takes 8
  uint16_t lanes = 1;

  constexpr bool operator==(const DType&) const = default;
  constexpr bool is_none() const { return code == TypeCode::none; }
  constexpr bool is_bool() const { return code == TypeCode::boolean; }
  constexpr bool is_signed() const { return code == TypeCode::sint; }
  constexpr bool is_integer() const { return code == TypeCode::sint || code == TypeCode::uint; }
  constexpr bool is_float() const { return code >= TypeCode::fp; }
  constexpr bool is_float8() const { return is_float() && bits == 8; }
  constexpr bool is_fnuz() const { return code == TypeCode::e4m3fnuz || code == TypeCode::e5m2fnuz; }
  constexpr int total_bits() const { return bits * lanes; }
  constexpr int bytes() const { return (total_bits() + 7) / 8; }
  constexpr DType with_lanes(int count) const { return {code, bits, static_cast<uint16_t>(count)}; }
  constexpr DType element() const { return with_lanes(1); }
};

namespace dtype {
inline constexpr DType none{}, handle{TypeCode::handle, 64}, boolean{TypeCode::boolean, 8};
inline constexpr DType i4{TypeCode::sint, 4}, i8{TypeCode::sint, 8}, i16{TypeCode::sint, 16};
inline constexpr DType i32{TypeCode::sint, 32}, i64{TypeCode::sint, 64};
inline constexpr DType u4{TypeCode::uint, 4}, u8{TypeCode::uint, 8}, u16{TypeCode::uint, 16};
inline constexpr DType u32{TypeCode::uint, 32}, u64{TypeCode::uint, 64};
inline constexpr DType f16{TypeCode::fp, 16}, f32{TypeCode::fp, 32}, f64{TypeCode::fp, 64};
inline constexpr DType bf16{TypeCode::bfloat, 16}, tf32{TypeCode::tfloat, 32};
inline constexpr DType e4m3{TypeCode::e4m3, 8}, e5m2{TypeCode::e5m2, 8}, e8m0{TypeCode::e8m0, 8};
inline constexpr DType e2m1{TypeCode::e2m1, 4};
// As tcgen05 reads it beside 8-bit floats: each 16 elements are packed, and then padded to 16 bytes.
inline constexpr DType e2m1_padded{TypeCode::e2m1, 8};
// AMD's: the bias is one more, there is no infinity, and the bits of -0 are the one NaN.
inline constexpr DType e4m3fnuz{TypeCode::e4m3fnuz, 8}, e5m2fnuz{TypeCode::e5m2fnuz, 8};
}  // namespace dtype

// The names that users write: "float16", "float8_e4m3fn", "int8x4".
std::string to_string(DType type);
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace tw
