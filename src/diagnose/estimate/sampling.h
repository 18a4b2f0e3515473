// Which blocks of a grid stand for all.
#pragma once

#include "diagnose/estimate/warp_timer.h"
#include "support/function_ref.h"

namespace tw::estimate {

struct Sample {
  Demand demand;
  double share = 0;  // of the grid
};

// Calls `replay` with the indices of at most `most` blocks, which is at least 2.
std::vector<Sample> sample_blocks(const Ints& grid, bool is_persistent, int64_t most,
                                  FunctionRef<Demand(const Ints&)> replay);

}  // namespace tw::estimate
