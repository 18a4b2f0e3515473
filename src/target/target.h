// What a target has.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "target/device.h"

namespace tw {

enum class TargetKind : uint8_t { cpu, cuda, hip, metal };

struct Target {
  TargetKind kind = TargetKind::cpu;
  std::string
      arch;  // "sm_90a", "gfx942", "metal"; for the CPU, the widest SIMD set: "avx512", "avx2", "neon", "generic"

  int warp_lanes = 1;
  int max_threads = 1024;
  Device device;          // all zeros for the CPU
  int vector_bytes = 16;  // the widest load
  int vector_registers = 16;

  bool has_named_barriers = false;  // and barriers among some lanes of a warp
  bool has_cp_async = false;
  bool has_tma = false;        // and with it the asynchronous proxy
  bool has_mbarriers = false;  // that count bytes and can be waited for by parity
  bool has_clusters = false;
  bool has_dependent_launch = false;
  bool has_elect = false;
  bool has_stmatrix = false;
  bool has_wide_atomics = false;  // on two or four floats
  bool has_bfloat16_atomics = false;
  bool has_fp8_mma = false;
  bool has_wgmma = false;
  bool has_register_moves = false;  // setmaxnreg
  bool has_tensor_memory = false;   // and tcgen05
  bool has_int8_tcgen05 = false;
  bool has_scaled_mma = false;  // mma.sync with block scales
  bool has_launch_control = false;
  bool has_32_byte_accesses = false;
  bool has_own_tma_loads = false;  // a form that cannot reach other blocks, and so needs no help from the driver

  bool is_gpu() const { return kind != TargetKind::cpu; }
};

// A UserError for an architecture below sm_80, or a name that is none.
Target cuda_target(std::string_view arch);
// A UserError for anything but gfx90a and gfx942. Features after a colon, as in "gfx942:xnack-", are dropped.
Target hip_target(std::string_view arch);
// Apple's GPUs from the M1 on, and Metal Shading Language 3.1.
Target metal_target();
// With no name, the SIMD set of this machine.
Target cpu_target(std::string_view arch = {});

}  // namespace tw
