// What arithmetic costs a warp.
#pragma once

#include "ir/expr.h"

namespace tw::estimate {

// The instructions that an op becomes.
struct Price {
  double slots = 1;
  double special = 0;     // of them, those for the special function units
  bool branches = false;  // to a slow path, so that its neighbours cannot overlap it
};

// For 32 bits of the result. `has_constant_operand` is of the second operand.
Price price_of(const Expr& expr, bool fast_math, bool has_constant_operand);

}  // namespace tw::estimate
