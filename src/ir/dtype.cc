#include "ir/dtype.h"

#include <charconv>
#include <utility>

namespace tw {
namespace {

// The first name of a type is the one printed.
constexpr std::pair<std::string_view, DType> names[] = {
    {"void", dtype::none},
    {"handle", dtype::handle},
    {"bool", dtype::boolean},
    {"int4", dtype::i4},
    {"int8", dtype::i8},
    {"int16", dtype::i16},
    {"int32", dtype::i32},
    {"int64", dtype::i64},
    {"uint4", dtype::u4},
    {"uint8", dtype::u8},
    {"uint16", dtype::u16},
    {"uint32", dtype::u32},
    {"uint64", dtype::u64},
    {"float16", dtype::f16},
    {"float32", dtype::f32},
    {"float64", dtype::f64},
    {"bfloat16", dtype::bf16},
    {"tfloat32", dtype::tf32},
    {"custom[tfloat32]", dtype::tf32},
    {"float8_e4m3fn", dtype::e4m3},
    {"float8_e4m3", dtype::e4m3},
    {"float8_e5m2", dtype::e5m2},
    {"float8_e4m3fnuz", dtype::e4m3fnuz},
    {"float8_e5m2fnuz", dtype::e5m2fnuz},
    {"float8_e8m0fnu", dtype::e8m0},
    {"float4_e2m1fn", dtype::e2m1},
    {"custom[float4_e2m1_unpacked]", dtype::e2m1_padded},
};

}  // namespace

std::string to_string(DType type) {
  for (const auto& [name, known] : names) {
    if (known == type.element()) return std::string(name) + (type.lanes > 1 ? "x" + std::to_string(type.lanes) : "");
  }
  return "invalid";
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (const auto& [prefix, type] : names) {
    if (name == prefix) return type;
    if (!name.starts_with(prefix) || name[prefix.size()] != 'x') continue;
    const char* end = name.data() + name.size();
    int lanes = 0;
    const bool is_number = std::from_chars(name.data() + prefix.size() + 1, end, lanes).ptr == end;
    if (is_number && lanes >= 1 && lanes <= 256) return type.with_lanes(lanes);
  }
  return std::nullopt;
}

}  // namespace tw
