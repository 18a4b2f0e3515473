#include "backends/cuda/mma/descriptors.h"

#include <numeric>

namespace tw::cuda {

int64_t span_for(const GemmOperand& operand, const Attrs& allocation, int64_t piece_rows, int64_t piece_k,
                 const Analyzer& known) {
  const Buffer& buffer = operand.buffer();
  const Exprs start = region_starts(operand.region);
  const int bits = buffer->type.bits;
  const bool is_fixed = allocation.flag(attr::fixed);
  if (buffer->base || !known.divisible(start[start.size() - 2], 8)) return 0;
  int64_t span = allocation.integer(attr::swizzle_bytes, is_fixed ? 0 : widest_span_bytes(static_shape(buffer), bits));
  // A swizzled row must hold all that one instruction reads of it.
  if (operand.k_major)
    return known.divisible(start.back(), piece_k) && (span <= 16 || span * 8 >= piece_k * bits) ? span : 0;
  const int64_t boundary_bytes = std::gcd(known.divisor(start.back()), piece_rows) * bits / 8;
  while (span >= 16 && boundary_bytes % span != 0 && !is_fixed) span /= 2;
  return span >= 16 && boundary_bytes % span == 0 ? span : 0;
}

int64_t descriptor_high(Engine engine, int64_t stride_bytes, int64_t span_bytes) {
  const int64_t mode = span_bytes == 128 ? 1 : span_bytes == 64 ? 2 : span_bytes == 32 ? 3 : 0;
  const int64_t version = engine == Engine::tcgen05 ? 1 : 0;
  return stride_bytes >> 4 | version << 14 | mode << 30;
}

Descriptor::Descriptor(Span span, Engine engine, const GemmOperand& operand, const Expr& first_row, int64_t span_bytes,
                       Block& block)
    : operand_(operand),
      first_row_(first_row),
      base_(make_var(operand.buffer()->name + "_descriptor", dtype::u32)),
      layout_{static_shape(operand.buffer()), operand.buffer()->type.bits, span_bytes} {
  int64_t leading_bytes = layout_.rows() * span_bytes, stride_bytes = 8 * span_bytes;
  if (!operand.k_major && span_bytes == 16) std::swap(leading_bytes, stride_bytes);
  // Where the field is not used, it gets the values that are known to work on the hardware.
  if (engine == Engine::tcgen05 && span_bytes > 16 && (operand.k_major || layout_.shape.back() == layout_.span_elems()))
    leading_bytes = operand.k_major ? 16 : 0;
  high_ = descriptor_high(engine, stride_bytes, span_bytes);
  Exprs corner = region_starts(operand.region);
  corner.back() = make_int(0);
  const Expr start = make_op(Op::matrix_descriptor, dtype::u32, {element_region(operand.buffer(), corner)},
                             {{attr::leading_bytes, leading_bytes}});
  block.push_back(make_stmt(span, Let{base_, start}));
}

Expr Descriptor::low(const Expr& row, const Expr& k) const {
  Exprs at(layout_.shape.size(), make_int(0));
  at.end()[operand_.k_major ? -2 : -1] = first_row_ + row;
  at.end()[operand_.k_major ? -1 : -2] = k;
  at.back() = at.back() + make_cast(dtype::i32, region_starts(operand_.region).back());
  return base_ + make_cast(dtype::u32, layout_.offset_without_xor(at) / (128 / layout_.element_bits));
}

}  // namespace tw::cuda
