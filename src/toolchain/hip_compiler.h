// Compiles HIP source to a code object: with hiprtc, loaded on first use, or with clang. Neither needs a GPU.
#pragma once

#include <string>
#include <vector>

namespace tw::toolchain {

struct HipCompiler {
  std::string path;  // empty if there is none
  bool is_hiprtc = false;
  std::string device_libraries;  // the folder of ocml.bc, for clang; empty if there is none
  std::string hipcc;             // empty if there is none

  // Differs between compilers, without loading one; empty if there is none.
  std::string fingerprint() const;
  // A ToolchainError that says how to get a compiler for `arch`, if there is none.
  void require(const std::string& arch) const;
};

// $TILEWRIGHT_HIP_COMPILER, a clang or a hiprtc library; else the first hiprtc that knows `arch`; else the newest clang
// of version 17 or later. Looks in `roots` (folders with lib, as torch's is), $ROCM_PATH, $ROCM_HOME, /opt/rocm, /usr.
HipCompiler find_hip_compiler(const std::vector<std::string>& roots, const std::string& arch);

struct HipBuild {
  std::string code_object;
  std::string log;  // warnings
};

// `flags` are clang's.
HipBuild compile_hip(const HipCompiler& compiler, const std::string& source, const std::string& arch,
                     const std::vector<std::string>& flags, bool fast_math, double timeout_seconds = 0);

}  // namespace tw::toolchain
