// The last resort for a kernel that does not fit in shared memory even with no pipeline stages.
#pragma once

#include <span>

#include "passes/pass.h"

namespace tw::gpu {

// The name of the pass after which this one runs.
inline constexpr std::string_view fitting_follows = "NormalizeThreadBranches";

// Evicts tiles from each kernel that does not fit, until it does. Later passes add buffers of their own, so each
// attempt is measured by running `rest`, the passes up to the placing of shared buffers. A kernel that cannot be helped
// is left as it is.
Function fit_shared_memory(const Function& fn, std::span<const Pass> rest, PassContext& context);

}  // namespace tw::gpu
