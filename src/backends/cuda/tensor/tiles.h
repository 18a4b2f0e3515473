// What the passes on tensor memory share. A tile there is a buffer of the scope `tensor`, with its logical shape.
#pragma once

#include <string>

#include "backends/cuda/mma/gemm.h"
#include "passes/gpu/tiles.h"
#include "target/tensor_memory.h"

namespace tw::cuda {

inline bool in_tensor_memory(const Expr& operand) { return operand->buffer && operand->buffer->scope == Scope::tensor; }

inline bool is_tensor_gemm(const Stmt& stmt) {
  const Expr call = call_of(stmt, Op::gemm);
  return call && in_tensor_memory(call->args[2]);
}

// `allocation` is that of the buffer's storage.
TensorTile tile_of(const Buffer& buffer, const Attrs& allocation);

// The columns that all tiles of `block` take together.
int64_t tensor_columns_in(const Block& block);
// The hardware hands out a power of two, from 32 on.
int64_t allocated_columns(int64_t columns);

// `block` with the allocations of these buffers, and of their views, at its top.
Block with_allocations_first(const Block& block, const BufferSet& buffers);

// How tcgen05 does a gemm into `sums`. An operand in registers counts as its copy in shared memory.
struct TensorGemm {
  TensorGemm(const Gemm& gemm, const TensorTile& sums, const gpu::Allocations& allocations, const Analyzer& known,
             const Target& target);

  std::string obstacle;  // "" if there is none
  int64_t columns = 0;   // of one instruction
  int64_t a_span_bytes = 0, b_span_bytes = 0;
};

}  // namespace tw::cuda
