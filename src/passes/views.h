// A view shows the bits of its base in row-major order, wherever the base's layout has put them.
#pragma once

#include "ir/expr.h"
#include "support/function_ref.h"

namespace tw {

// The element at this offset of a dense buffer.
Exprs indices_at(Expr offset, const Exprs& shape);

// Where the element at row-major `position` of a view lies, in elements of the view. `place` tells that of an element
// of the base.
Expr offset_in_view(const Expr& position, int view_bits, const Exprs& base_shape, int base_bits,
                    FunctionRef<Expr(const Exprs&)> place);

}  // namespace tw
