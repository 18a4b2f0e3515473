// Scalar expressions as users write them: operands are promoted to a common type, checked, and folded if constant.
// The errors have no place yet: the builder's caller knows the line.
#pragma once

#include "ir/expr.h"

namespace tw::build {

// A standard float beats bfloat16, which beats narrower floats, which beat integers, which beat bool. Within a family
// the wider type wins, and at equal width the unsigned one. promotion.h says how narrow integers are computed.
DType common_type(DType a, DType b);
// The type that holds either arm of a conditional expression whose result has the type `common`.
DType type_of_choice(DType common, const Expr& then, const Expr& otherwise);

// Any op of the table's arithmetic and mathematics sections but the casts and the vector ops.
Expr apply(Op op, Exprs operands, Attrs attrs = {});
// Any other op, whose operands have the types that it needs.
Expr operation(Op op, DType type, Exprs operands, Attrs attrs = {});

// A scalar is broadcast to a vector type; a scalar type means that type in each lane.
Expr cast(DType type, const Expr& given);
Expr reinterpret(DType type, const Expr& given);

// `value != 0`, unless it is a bool already.
Expr truth(const Expr& value);
// An integer as int32 or int64, the types that analyses understand. `role` names it in the error.
Expr as_index(const Expr& value, std::string_view role);
// The quotient rounded up, for every sign.
Expr ceildiv(const Expr& a, const Expr& b);
// `ceildiv` of two indices, whose sum is taken not to overflow.
Expr count_of_steps(const Expr& distance, const Expr& step);

}  // namespace tw::build
