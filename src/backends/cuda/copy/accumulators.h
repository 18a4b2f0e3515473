// What the passes that send accumulators to global memory share.
#pragma once

#include <optional>

#include "backends/cuda/mma/gemm.h"

namespace tw::cuda {

constexpr int64_t warp_rows = 16;  // of one matrix instruction

// The warps, if `layout` is an accumulator's with nothing ragged or repeated.
std::optional<WarpGrid> warps_of(const Fragment& layout);

// A relaxed addition of floats whose old value nobody reads, which TMA can do for a whole tile.
bool is_plain_addition(const Expr& call);

}  // namespace tw::cuda
