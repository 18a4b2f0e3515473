// From source text to something that launches.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/common/backend.h"
#include "runtime/executable.h"
#include "toolchain/cache.h"

namespace tw::driver {

struct BuildSettings {
  Target target;
  bool simulate = false;  // build a GPU's source for the simulator
  bool fast_math = false;
  std::vector<std::string> flags;          // the user's, for the device's compiler
  std::vector<std::string> toolkit_roots;  // see find_cuda_toolkit and find_hip_compiler
  double timeout_seconds = 0;
  uint64_t simulator_seed = 0;
};

struct Binary {
  std::string image;  // a cubin, a code object, Metal source, or a shared library
  std::string ptx;
  std::string log;
};

// The target whose `arch` this is.
Target target_named(std::string_view arch);

// Where the tensors of a call live.
dlpack::DeviceType device_type(const BuildSettings& settings);

// The user's flags, less those that only nvcc knows.
std::vector<std::string> portable_flags(const BuildSettings& settings);

// The host compiler's flags for CPU kernels. Unless `portable`, they may use all that this very processor has.
std::vector<std::string> cpu_flags(const BuildSettings& settings, bool portable);

// `generated` with this source in place of its own. Edited CUDA or HIP source gets the usual type names.
Generated edited(const Generated& generated, const std::string& source, const Target& target);

Binary build(const Generated& generated, const BuildSettings& settings);

// Equal keys give equal results from one compiler. Nothing if the headers that the source includes cannot be told.
std::optional<std::string> build_key(const Generated& generated, const BuildSettings& settings);
// Differs between compilers; empty if there is none.
std::string compiler_fingerprint(const BuildSettings& settings);

// On a machine with no compiler, takes what any compiler made. `on_miss` is called before compiling.
Binary build_cached(const Generated& generated, const BuildSettings& settings, const toolchain::Cache& cache,
                    FunctionRef<void()> on_miss);

std::shared_ptr<runtime::Runner> load(const Generated& generated, const Binary& binary, const BuildSettings& settings);

// What the launcher must check for `fn`, whose variant for aligned arguments is `generated`.
runtime::Signature make_signature(const Function& fn, const Generated& generated, const std::vector<int>& outputs,
                                  const BuildSettings& settings);

}  // namespace tw::driver
