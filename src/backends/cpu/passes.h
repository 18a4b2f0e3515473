// The CPU's own passes, in the order that they run.
#pragma once

#include "backends/common/backend.h"

namespace tw::cpu {

// Programs written for a CPU may leave out `threads`, or T.Kernel itself. Leaves: at least one kernel, and one thread
// in each that neither says how many it wants nor tells them apart.
Function default_to_one_thread(const Function& fn, PassContext& context);

// Leaves: no op that only orders or tunes a GPU's asynchronous units, and no layout that nothing can observe. Refuses
// the ops that have no meaning on a CPU.
Function drop_gpu_details(const Function& fn, PassContext& context);

// Leaves: no reduce, scan or reducer.
Function lower_reductions(const Function& fn, PassContext& context);

// Leaves: only gemms that the micro-kernel takes: dense operands in the block's memory, all of the type that is summed,
// with whole vectors in each row of the result.
Function stage_gemms(const Function& fn, PassContext& context);

// Needs: staged gemms. Leaves: a tensor as the left operand, where a tile would only have been a copy of part of it.
Function multiply_in_place(const Function& fn, PassContext& context);

// Needs: no tile op but gemm. Leaves: [per_thread] fragments as local buffers, and in the others an axis for the row.
Function separate_threads(const Function& fn, PassContext& context);

// Needs: no tile op but gemm. Leaves: no barrier of a grid or a cluster, and no rank in a cluster.
Function split_at_grid_barriers(const Function& fn, PassContext& context);

// Needs: guards in place, and no tile op but gemm. Leaves: kernels of one thread, with no barrier, shuffle or vote.
Function serialize_threads(const Function& fn, PassContext& context);

// Leaves: no Parallel loop. A loop is `vectorized` only if its iterations may run in the lanes of a vector.
Function lower_parallel_loops(const Function& fn, PassContext& context);

// Needs: no simplification after it, since it names elements past the end of the grid. Leaves: prefetches in the first
// long loop of arithmetic, for the rows that loops of the same shape load and store.
Function prefetch_rows(const Function& fn, PassContext& context);

// Leaves: [offset_bytes] on each buffer that is too large for the stack, and [shared_bytes] on each kernel.
Function place_in_workspace(const Function& fn, PassContext& context);

Generated generate(const Function& fn, PassContext& context);

}  // namespace tw::cpu
