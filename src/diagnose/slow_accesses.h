// Finding what makes memory slow in a finished kernel: bank conflicts, scattered accesses, loads that nothing hides.
#pragma once

#include <vector>

#include "passes/pass.h"

namespace tw::gpu {

// `lowered` is `traced` after the last pass, and `made` is what the passes remarked.
// Looks at the first warp of each warpgroup, in the first block and the first trip of each loop,
// with dynamic sizes taken to be large. An access whose addresses depend on data is passed over.
std::vector<Remark> find_slow_accesses(const Function& traced, const Function& lowered,
                                       const std::vector<Remark>& made);

}  // namespace tw::gpu
