// Compiles CUDA source: with NVRTC, loaded on first use, or with nvcc where a flag needs it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tw::toolchain {

struct CudaToolkit {
  std::string nvrtc;                 // the library's path; empty if there is none
  std::string nvcc;                  // likewise
  std::vector<std::string> headers;  // folders
};

// Looks in $TILEWRIGHT_NVRTC, in `roots` (folders with lib and include, as NVIDIA's wheels have), under $CUDA_HOME,
// $CUDA_PATH, nvcc's folder and /usr/local/cuda, then where the system keeps libraries. An NVRTC that is too new for
// the driver is taken only if there is no other.
CudaToolkit find_cuda_toolkit(const std::vector<std::string>& roots);

// As "13.0". A ToolchainError says how to get NVRTC.
std::string nvrtc_version(const CudaToolkit& toolkit);

// NVRTC's spelling of these nvcc flags, less those that mean nothing for device code; nothing if one needs nvcc.
std::optional<std::vector<std::string>> nvrtc_flags(const std::vector<std::string>& nvcc_flags);

// Differs between compilers, without loading one; empty if there is none.
std::string cuda_compiler_fingerprint(const CudaToolkit& toolkit, const std::vector<std::string>& nvcc_flags);

struct CudaBuild {
  std::string cubin;
  std::string ptx;
  std::string log;  // warnings, and ptxas on registers, spills and serialised instructions
};

// The time limit holds for nvcc alone: NVRTC cannot be interrupted.
CudaBuild compile_cuda(const CudaToolkit& toolkit, const std::string& source, const std::string& arch,
                       const std::vector<std::string>& nvcc_flags, double timeout_seconds = 0);

}  // namespace tw::toolchain
