// The ops that stand for a family of PTX instructions. Each member gets a helper of its own on first use.
#pragma once

#include <optional>

#include "backends/common/emitter.h"

namespace tw::cuda {

// ldmatrix, stmatrix, mma, wgmma and their descriptors.
std::optional<Code> spell_matrix_op(const Expr& expr, Emitter& emitter);
// tcgen05, and cluster launch control.
std::optional<Code> spell_tensor_op(const Expr& expr, Emitter& emitter);
// cp.async, TMA, raw loads and stores.
std::optional<Code> spell_copy_op(const Expr& expr, Emitter& emitter);
std::optional<Code> spell_atomic_op(const Expr& expr, Emitter& emitter);
std::optional<Code> spell_packed_op(const Expr& expr, bool has_float8, Emitter& emitter);

// Collects the operands of one `asm` statement, and numbers them. Outputs come first.
class Asm {
 public:
  std::string output(std::string_view constraint, const std::string& value);
  std::string input(std::string_view constraint, const std::string& value);
  // "{%0, %1}" for the first `count` elements of `array`. A constraint with `+` or `=` makes them outputs.
  std::string list(std::string_view constraint, std::string_view array, int64_t count);
  std::string statement(const std::string& instruction, bool touches_memory = true) const;
  std::string pure(const std::string& instruction) const;  // may be moved, merged or dropped

 private:
  std::vector<std::string> outputs_, inputs_;
};

}  // namespace tw::cuda
