#include "sim/arch.h"

#include <charconv>

#include "support/error.h"

namespace tw::sim {
namespace {

constexpr Dialect cuda{
    Language::cuda, "CUDA", "kernel.cu", "warp", 32, 16, "no barrier or wait orders these two accesses"};
constexpr Dialect hip{
    Language::hip,
    "HIP",
    "kernel.hip",
    "wavefront",
    64,
    32,
    "no barrier orders these two accesses; one orders a write only after a release fence of its scope"};
constexpr Dialect metal{
    Language::metal,
    "Metal",
    "kernel.metal",
    "SIMD-group",
    32,
    32,
    "no barrier orders these two accesses; one orders a write only if its mem_flags name that memory"};

}  // namespace

Arch Arch::parse(const std::string& name) {
  if (name == "gfx90a" || name == "gfx942") return {name, &hip, 64 << 10};
  if (name == "metal") return {name, &metal, 32 << 10};
  int number = 0;
  if (name.starts_with("sm_")) std::from_chars(name.data() + 3, name.data() + name.size(), number);
  if (number < 50)
    throw ToolchainError("the simulator needs an architecture such as sm_90a, gfx90a, gfx942 or metal, not '{}'", name);
  const uint32_t shared_kib = number == 90 || number / 10 == 10 || number == 110 ? 227
                              : number == 80 || number == 87                     ? 163
                              : number > 80                                      ? 99
                                                                                 : 96;
  return {name, &cuda, shared_kib << 10, number, name.ends_with('a'), name.ends_with('a') || name.ends_with('f')};
}

}  // namespace tw::sim
