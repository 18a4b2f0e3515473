// Each warpgroup's WGMMA reads its own 64 rows of a left operand. Where the group also wrote those rows, as it does the
// weights of attention, it need not wait for the other groups.
#pragma once

#include "analysis/effects.h"
#include "arith/analyzer.h"

namespace tw::gpu {

constexpr int64_t group_threads = 128;

// The shared left operands of WGMMAs in which warpgroup g of n only ever touches the rows r with r / 64 % n == g.
BufferSet tiles_of_groups(const Kernel& kernel, const Analyzer& known);

}  // namespace tw::gpu
