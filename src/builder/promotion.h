// Integer promotion. Arithmetic on integers of fewer than 32 bits is done in int32, as in C, yet its result has the
// operands' type. With the uint8 values a = 200 and b = 100:
//
//     (a + b) // 2          150    the sum is 300
//     Words[i] = a + b      300    a store or a cast converts the full value
//     total = a + b          44    a name has the type of the sum, uint8
//
// The builder writes such a result as a marked cast of the int32 value, or as a marked constant. It looks through the
// mark when the result is used, and drops it before it emits a statement. So in passes, arithmetic wraps in its type.
#pragma once

#include "ir/expr.h"

namespace tw::build {

// Whether `op`, on operands whose common type is `type`, can only be computed in int32.
bool needs_promotion(Op op, DType type, const Exprs& operands);

// A result of `type` whose value is that of `full`, which is an int32 or has that type already.
Expr promoted(DType type, const Expr& full);
// The int32 value behind such a result. Any other expression is returned as it is.
Expr full_value(const Expr& value);
// `value`, cut down to its own type.
Expr narrowed(const Expr& value);

}  // namespace tw::build
