// The two steps of the pass Synchronize. Both need planned shared memory.
#pragma once

#include "arith/analyzer.h"
#include "passes/pass.h"

namespace tw::gpu {

// The kernel's body, with a barrier between any two conflicting accesses by different threads.
Block with_barriers(const Kernel& kernel, const Analyzer& known, const PassContext& context);

// `body`, with a proxy fence between a thread's plain access and a later one by TMA or WGMMA. Needs the barriers.
Block with_proxy_fences(const Block& body);

}  // namespace tw::gpu
