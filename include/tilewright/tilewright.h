// Tilewright from C++: build or parse a function, compile it, launch it.
//
//   tw::Function fn = tw::parse_function(text);  // or from a tw::build::Builder
//   tw::CompiledKernel kernel(fn, {.target = tw::cpu_target()});
//   kernel({tw::Tensor{x.data(), tw::dtype::f32, {n}}, 2.0, tw::Tensor{y.data(), tw::dtype::f32, {n}}});
//
// Failures are exceptions derived from tw::Error.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "builder/builder.h"
#include "ir/text.h"
#include "passes/options.h"
#include "support/exceptions.h"
#include "target/target.h"

namespace tw {

// A view of the caller's memory.
struct Tensor {
  void* data = nullptr;
  DType type;
  Ints shape;
  Ints strides;            // in elements; empty means contiguous
  std::optional<int> gpu;  // the CUDA or HIP device that holds it; nothing for the CPU
};

// A tensor, a scalar, or `nullptr` for a tensor that the function does not use.
struct KernelArgument {
  KernelArgument(Tensor tensor) : value(std::move(tensor)) {}
  KernelArgument(std::nullptr_t) {}
  KernelArgument(double scalar) : value(scalar) {}
  template <std::integral T>
  KernelArgument(T scalar) {
    value.emplace<std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>(scalar);
  }

  std::variant<std::monostate, Tensor, int64_t, uint64_t, double> value;
};

struct CompileOptions {
  Target target = cpu_target();
  Options options;
  std::vector<std::string> flags;  // for the device compiler
  bool simulate = false;           // run GPU code in the simulator, on CPU tensors
  std::string cache_folder;        // none if empty
  int64_t cache_limit_bytes = int64_t{2} << 30;
};

// The target of the current GPU, NVIDIA's before AMD's. A ToolchainError if there is none.
Target current_gpu_target();

// Copies share one compiled function. Any number of threads may call it.
class CompiledKernel {
 public:
  CompiledKernel(const Function& fn, const CompileOptions& options);

  // Checks the arguments, one for each parameter, and launches. On a GPU the work goes on `stream`, a CUstream or a
  // hipStream_t, and is not waited for. Metal kernels run only in the simulator: see `source`.
  void operator()(const std::vector<KernelArgument>& arguments, void* stream = nullptr) const;

  const std::string& source() const;

  // The bytes of a shared library that needs nothing of Tilewright, and the C header that declares it.
  std::string library() const;
  std::string library_header() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace tw
