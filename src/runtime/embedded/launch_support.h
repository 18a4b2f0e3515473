// Small rules of launching. The headers of this folder serve twice: compiled into our runtime, and as text in exported
// libraries. So they use nothing of ours but module.h and each other.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "runtime/module.h"

namespace tw::runtime {

// Whoever uses these headers defines the two, to throw.
[[noreturn]] void fail_toolchain(const std::string& message);
[[noreturn]] void fail_launch(const std::string& message);

using GpuAddress = unsigned long long;
inline constexpr int max_gpus = 64;

// Where code is loaded and runs: a device's primary context, or one that the caller has made, such as a green context.
struct GpuContext {
  int device = 0;
  void* handle = nullptr;     // null for the primary context
  unsigned long long id = 0;  // tells it from an earlier one with the same handle

  bool operator==(const GpuContext&) const = default;
};

// Stores the grid and says whether it has any block.
inline bool set_grid(Launch& launch, int64_t x, int64_t y, int64_t z) {
  if (x <= 0 || y <= 0 || z <= 0) return false;
  if ((x | y | z) > INT32_MAX) fail_launch("the grid has more than 2147483647 blocks along one axis");
  launch.grid = {static_cast<uint32_t>(x), static_cast<uint32_t>(y), static_cast<uint32_t>(z)};
  return true;
}

// The hardware refuses an extent of zero, so a map over an empty tensor shows one zero element instead. Each `site` has
// its own, so that no map reads what another one stores.
inline void encode_tensor_map(Module& module, TensorMapSpec spec, int site, TensorMap& map) {
  bool empty = false;
  for (int axis = 0; axis < spec.rank; ++axis) empty |= static_cast<int64_t>(spec.extents[axis]) <= 0;
  if (empty) spec.base = module.placeholder(spec.device) + site * 128 % Module::placeholder_bytes;
  for (int axis = 0; axis < spec.rank; ++axis) {
    if (empty) spec.extents[axis] = 1;
    const bool stride_is_invalid = spec.strides_bytes[axis] % 16 != 0 || spec.strides_bytes[axis] == 0;
    if (axis > 0 && (empty || (spec.extents[axis] == 1 && stride_is_invalid))) spec.strides_bytes[axis] = 16;
  }
  module.encode(spec, map);
}

// A binary floating-point format narrower than float.
struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  double largest;
  bool saturates;
  bool is_fnuz = false;  // the bias is one more, and the bits of -0 are NaN

  int bias() const { return (1 << (exponent_bits - 1)) - (is_fnuz ? 0 : 1); }
};

inline int float_exponent(double magnitude, FloatFormat format) {
  const int lowest = 1 - format.bias();
  return magnitude < std::ldexp(1.0, lowest) ? lowest : std::ilogb(magnitude);
}

// The nearest value of the format, ties to even.
inline double narrow_float(double value, FloatFormat format) {
  if (!std::isfinite(value)) return value;
  const double step = std::ldexp(1.0, float_exponent(std::fabs(value), format) - format.mantissa_bits);
  const double rounded = std::nearbyint(value / step) * step;
  if (std::fabs(rounded) <= format.largest) return rounded;
  return std::copysign(format.saturates ? format.largest : HUGE_VAL, value);
}

// The encoding of a value that the format holds. One without infinities has NaN in their place.
inline uint64_t float_bits(double value, FloatFormat format) {
  const int width = format.exponent_bits + format.mantissa_bits, bias = format.bias();
  const uint64_t sign = static_cast<uint64_t>(std::signbit(value)) << width, ones = (uint64_t{1} << width) - 1;
  if (format.is_fnuz && (value == 0 || !std::isfinite(value)))
    return value == 0 ? 0 : std::isnan(value) ? ones + 1 : sign | ones;
  const bool has_infinity = std::ilogb(format.largest) == bias;
  const uint64_t quiet = static_cast<uint64_t>(std::isnan(value)) << (format.mantissa_bits - 1);
  if (!std::isfinite(value))
    return sign | (has_infinity ? ones >> format.mantissa_bits << format.mantissa_bits | quiet : ones);
  const int exponent = float_exponent(std::fabs(value), format);
  // The significand's leading one adds the last unit to the exponent field.
  const auto significand = static_cast<uint64_t>(std::ldexp(std::fabs(value), format.mantissa_bits - exponent));
  return sign | ((static_cast<uint64_t>(exponent + bias - 1) << format.mantissa_bits) + significand);
}

inline int64_t nonzero_divisor(int64_t value) {
  if (value == 0) fail_launch("the arguments lead to a division by zero outside the kernel");
  return value;
}

}  // namespace tw::runtime
