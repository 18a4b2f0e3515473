#include "target/target.h"

#include <charconv>

#include "support/error.h"

namespace tw {
namespace {

struct SimdSet {
  std::string_view name;
  int bytes;
  int registers;
};

constexpr SimdSet simd_sets[] = {{"avx512", 64, 32}, {"avx2", 32, 16}, {"neon", 16, 32}, {"generic", 16, 16}};

std::string_view host_simd_set() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    return "avx512";
  }
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? "avx2" : "generic";
#elif defined(__aarch64__)
  return "neon";
#else
  return "generic";
#endif
}

}  // namespace

Target cuda_target(std::string_view arch) {
  int version = 0;
  std::string_view suffix = "?";
  if (arch.starts_with("sm_")) {
    const char* end = arch.data() + arch.size();
    suffix = {std::from_chars(arch.data() + 3, end, version).ptr, end};
  }
  if (version < 80 || !(suffix.empty() || suffix == "a" || suffix == "f")) {
    throw UserError({}, "the CUDA architecture '{}' is not supported", arch).hint("use sm_80 or later, such as sm_90a");
  }
  Target target{.kind = TargetKind::cuda, .arch = version == 90 ? "sm_90a" : std::string(arch), .warp_lanes = 32};
  target.device = nvidia_device(version);
  target.has_named_barriers = target.has_cp_async = true;
  target.has_fp8_mma = version >= 89;
  target.has_tma = target.has_mbarriers = target.has_clusters = target.has_dependent_launch = version >= 90;
  target.has_elect = target.has_stmatrix = target.has_wide_atomics = target.has_bfloat16_atomics = version >= 90;
  target.has_wgmma = version == 90;
  // Code without a suffix must run on later cards too, which rules out the instructions of one family.
  target.has_register_moves = version == 90 || (version > 90 && !suffix.empty());
  target.has_tensor_memory = version >= 100 && version < 120 && !suffix.empty();
  target.has_int8_tcgen05 = (version == 100 || version == 101 || version == 110) && suffix == "a";
  target.has_scaled_mma = version / 10 == 12 && !suffix.empty();
  target.has_launch_control = target.has_32_byte_accesses = target.has_own_tma_loads = version >= 100;
  return target;
}

Target hip_target(std::string_view arch) {
  const std::string_view name = arch.substr(0, arch.find(':'));
  if (name != "gfx90a" && name != "gfx942") {
    throw UserError({}, "the AMD architecture '{}' is not supported", arch).hint("use gfx90a or gfx942");
  }
  return {.kind = TargetKind::hip,
          .arch = std::string(name),
          .warp_lanes = 64,
          .device = amd_device(),
          .has_fp8_mma = name == "gfx942"};
}

Target metal_target() {
  return {.kind = TargetKind::metal, .arch = "metal", .warp_lanes = 32, .device = apple_device()};
}

Target cpu_target(std::string_view arch) {
  if (arch.empty()) arch = host_simd_set();
  for (const auto& [name, bytes, registers] : simd_sets) {
    if (name == arch) return {.arch = std::string(name), .vector_bytes = bytes, .vector_registers = registers};
  }
  throw UserError({}, "'{}' is not a known SIMD set", arch).hint("use avx512, avx2, neon or generic");
}

}  // namespace tw
