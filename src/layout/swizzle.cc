#include "layout/swizzle.h"

namespace tw {
namespace {

Expr row_offset(const Swizzle& layout, const Exprs& indices) {
  const size_t row_axis = indices.size() - 2;
  Expr matrix = make_int(0);
  for (size_t axis = 0; axis < row_axis; ++axis) matrix = matrix * layout.shape[axis] + indices[axis];
  const Expr panel = matrix * (layout.shape.back() / layout.span_elems()) + indices.back() / layout.span_elems();
  return (panel * layout.rows() + indices[row_axis]) * layout.span_elems();
}

}  // namespace

Expr Swizzle::offset_without_xor(const Exprs& indices) const {
  return row_offset(*this, indices) + indices.back() % span_elems();
}

Expr Swizzle::offset(const Exprs& indices) const {
  const int64_t chunk_elems = 128 / element_bits, chunks = span_bytes / 16;
  const Expr lines = indices[indices.size() - 2] / (128 / span_bytes);
  const Expr line = is_folded ? (lines % chunks) ^ (lines / 8 % chunks) : lines % chunks;
  const Expr chunk = (indices.back() / chunk_elems % chunks) ^ line;
  return row_offset(*this, indices) + chunk * chunk_elems + indices.back() % chunk_elems;
}

int64_t widest_span_bytes(const Ints& shape, int element_bits) {
  if (shape.size() < 2 || shape[shape.size() - 2] % 8 != 0 || element_bits > 128) return 0;
  for (int64_t span = 128; span >= 16; span /= 2) {
    if (shape.back() * element_bits % (span * 8) == 0) return span;
  }
  return 0;
}

}  // namespace tw
