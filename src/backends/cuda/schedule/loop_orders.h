// The loops whose statements the planner may reorder, and the search for their orders.
#pragma once

#include "backends/cuda/schedule/mma_waits.h"

namespace tw::cuda {

// The innermost pipelined loops with a WGMMA in their own body, in program order.
Block loops_with_mmas(const Block& block);

// The body of such a loop, in the form that an order's `doubled` and `is_unrolled` give it.
struct Iteration {
  Iteration(const For& loop, const LoopOrder& order, const Kernel& kernel);

  Block allocations;      // of static size, which are not numbered
  Block statements;       // those of an unrolled loop are for the iterations 2 * var and 2 * var + 1
  BufferSet alternating;  // the doubled tiles of a loop that is not unrolled
};

// The orders that the model expects to beat the written one, best first, and then the written one. `blocks` share a
// multiprocessor.
std::vector<LoopOrder> rank_orders(const Stmt& loop, const Kernel& kernel, int64_t blocks,
                                   const gpu::Addresses& addresses, PassContext& context);

}  // namespace tw::cuda
