// What the passes that send accumulators to global memory share.
#pragma once

#include <optional>

#include "backends/cuda/mma/gemm.h"

namespace tw::cuda {

constexpr int64_t warp_rows = 16;  // of one matrix instruction

// The warps, if `layout` is an accumulator's with nothing ragged or repeated.
std::optional<WarpGrid> warps_of(const Fragment& layout);

// Of 128 rows, tensor memory gives each warp 32 in a row, where WGMMA deals out runs of 16. The first function moves
// the rows of the one layout to make it the other, and the second says which run was moved to `run`.
Fragment with_dealt_rows(Fragment layout);
Expr undealt_run(const Expr& run);

// A relaxed addition of floats whose old value nobody reads, which TMA can do for a whole tile.
bool is_plain_addition(const Expr& call);

}  // namespace tw::cuda
