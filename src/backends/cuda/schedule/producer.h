// What a producer could do for a kernel.
#pragma once

#include "backends/cuda/schedule/plan.h"

namespace tw::cuda {

// Why the block cannot be given more threads; "" if it can.
std::string producer_obstacle(const Kernel& kernel, const Options& options);

// The loads that a producer could issue ahead, each with the stages of its loop as its slots, or 0 outside pipelines.
// The context is told why TMA cannot do the others.
std::vector<RingLoad> find_ring_loads(const Kernel& kernel, const Surroundings& around, PassContext& context);

// Why cp.async in the kernel's own threads would do better than the producer of `planned`; "" if it would not.
std::string producer_drawback(const Kernel& planned, int64_t shared_bytes, const PassContext& context);

}  // namespace tw::cuda
