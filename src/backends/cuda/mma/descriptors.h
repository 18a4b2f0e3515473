// Operands that WGMMA and tcgen05 read from shared memory by themselves.
#pragma once

#include "arith/analyzer.h"
#include "backends/cuda/mma/gemm.h"
#include "layout/swizzle.h"

namespace tw::cuda {

// The widest swizzle with which a descriptor can name each piece of an operand; 0 if there is none.
int64_t span_for(const GemmOperand& operand, const Attrs& allocation, int64_t piece_rows, int64_t piece_k,
                 const Analyzer& known);

// The upper word of a descriptor. See "Matrix Descriptor Format" and "Shared memory descriptor" in the PTX manual.
int64_t descriptor_high(Engine engine, int64_t stride_bytes, int64_t span_bytes);

class Descriptor {
 public:
  // `first_row` is that of the threads that use it. Binds the descriptor of the tile's first column in `block`.
  Descriptor(Span span, Engine engine, const GemmOperand& operand, const Expr& first_row, int64_t span_bytes,
             Block& block);

  int64_t high() const { return high_; }
  Expr low(const Expr& row, const Expr& k) const;

 private:
  GemmOperand operand_;
  Expr first_row_, base_;
  Swizzle layout_;
  int64_t high_;
};

}  // namespace tw::cuda
