// What the HIP and Metal back ends share. On these GPUs a copy or a product is complete when its statement ends, a
// barrier is for the whole block, and our code needs no assembly.
#pragma once

#include "backends/common/backend.h"
#include "backends/common/emitter.h"
#include "target/mma.h"

namespace tw {

std::vector<Phase> plain_gpu_phases();

// Helpers that are written once, on the few that each dialect defines.
std::string_view plain_gpu_helpers();

class PlainGpu : public Dialect {
 public:
  PlainGpu();

  std::optional<Code> spell(const Expr& expr, Emitter& emitter) const override;
  std::string loop_hint(const For& loop) const override;

  // The source of the kernels, after the helpers that they need. `kernel_text` gives that of one.
  Generated generate(SplitFunction split, Library& library, PassContext& context,
                     FunctionRef<std::string(const DeviceKernel&, Emitter&)> kernel_text) const;
  // Writes a kernel's body, given the spellings of the indices of its block and its thread.
  static void write_body(const Kernel& kernel, const std::array<std::string_view, 3>& block,
                         const std::array<std::string_view, 3>& thread, Emitter& emitter);

 protected:
  // An atomic operation of the hardware on `at`, which points to a `type`.
  struct Atomic {
    std::string_view action;  // a [kind], "load", "store" or "swap"
    DType type;
    Scope scope;
    std::string_view order;
  };
  // An expression, or nothing if there is no such operation. It may use `value`. A swap also takes `expected`, updates
  // it, and tells whether it stored.
  virtual std::string native(const Atomic& atomic) const = 0;
  // Statements that add the product of the arrays `a` and `b` to `c`: one lane's part of a MatrixInstruction.
  virtual std::string multiply(const MmaTypes& types, int64_t k, Emitter& emitter) const = 0;

 private:
  Code matrix_product(const Expr& call, Emitter& emitter) const;
  // plain_gpu_atomics.cc
  Code atomic(const Expr& call, Emitter& emitter) const;
  std::string atomic_helper(const Atomic& atomic, Emitter& emitter) const;
  std::string by_swapping(const Atomic& atomic, Emitter& emitter) const;
};

}  // namespace tw
