#include "passes/views.h"

#include <algorithm>

namespace tw {

Exprs indices_at(Expr offset, const Exprs& shape) {
  Exprs indices(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset = offset / shape[axis])
    indices[axis] = axis == 0 ? offset : offset % shape[axis];
  return indices;
}

Expr offset_in_view(const Expr& position, int view_bits, const Exprs& base_shape, int base_bits,
                    FunctionRef<Expr(const Exprs&)> place) {
  const int unit_bits = std::min(view_bits, base_bits), per_view = view_bits / unit_bits,
            per_base = base_bits / unit_bits;
  const Expr unit = position * per_view;
  return (place(indices_at(unit / per_base, base_shape)) * per_base + unit % per_base) / per_view;
}

}  // namespace tw
