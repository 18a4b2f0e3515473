// The steps that apply a plan, in their order. The planner also runs them, to learn what a candidate would need.
#pragma once

#include <optional>

#include "backends/cuda/schedule/plan.h"

namespace tw::cuda {

// Shared tiles are stored by TMA, and accumulators as `stores` says.
Kernel with_staged_stores(const Kernel& kernel, Stores stores, const Surroundings& around, PassContext& context);

// Each load is delegated to the producer, with a ring_wait where it stood and a ring_release after its tile's last use.
// Nothing if no pipelined loop gains a ring.
std::optional<Kernel> with_rings(const Kernel& kernel, const std::vector<RingLoad>& loads, const Surroundings& around,
                                 PassContext& context);

// The other loads of shared tiles become cp.async loops, ahead of their use.
Kernel with_copy_stages(const Kernel& kernel, CopyStages stages, const Surroundings& around, PassContext& context);

// Each of `loops_with_mmas` gets its order, and each WGMMA a wait as late as dependences allow.
Kernel with_loop_orders(const Kernel& kernel, const std::vector<LoopOrder>& orders, const Surroundings& around);

Kernel with_occupancy(const Kernel& kernel, const Occupancy& occupancy);

}  // namespace tw::cuda
