// ptxas 12.8 to 13.5 may overlook that a WGMMA changes its accumulator. Within a basic block, it then takes
//
//     x = acc * 2;  wgmma(acc);  wait;  y = acc * 2;
//
// to compute one value twice, and uses x for y. It forgets such values at a branch, and at an `assembler_fence`.
#pragma once

#include "ir/stmt.h"

namespace tw::cuda {

// Puts an `assembler_fence` before each WGMMA that may lie between two uses of its accumulator in one basic block. A
// fence also stops ptxas from scheduling across it, so a long loop is kept rolled instead, where that parts the uses.
Block fence_stale_accumulators(const Block& body);

}  // namespace tw::cuda
