// What an AMD code object says of its kernels. The format is in LLVM's "User Guide for AMDGPU Backend", under "Code
// Object V3 Metadata": an ELF note that holds a MessagePack map.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tw::toolchain {

struct KernelMetadata {
  std::string name;
  int64_t vector_registers = 0;  // of each thread, the accumulator registers included
  int64_t accumulator_registers = 0;
  int64_t scalar_registers = 0;   // of each wavefront
  int64_t spilled_registers = 0;  // vector ones; scalar ones spill into those
  int64_t scratch_bytes = 0;      // of each thread, spills included
  int64_t static_shared_bytes = 0;
  int64_t max_threads = 0;
};

// A ToolchainError if the bytes are not a code object.
std::vector<KernelMetadata> read_code_object(std::string_view bytes);

}  // namespace tw::toolchain
