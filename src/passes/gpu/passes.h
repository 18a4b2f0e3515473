// The passes that every GPU back end shares, in the order in which they run.
#pragma once

#include "arith/analyzer.h"
#include "ir/fragment.h"
#include "passes/pass.h"

namespace tw::gpu {

// Leaves: [contained] on calls of imported functions that cannot notice other threads or blocks.
Function contain_foreign_calls(const Function& fn, PassContext& context);

// Leaves: each branch on the thread index around a collective or a barrier as comparisons that the analyzer can learn,
// and [role] on those that run beside other branches.
Function normalize_thread_branches(const Function& fn, PassContext& context);

// For GPUs without asynchronous copies. Leaves: the loads of pipelined loops one trip ahead, in registers.
Function prefetch_in_registers(const Function& fn, PassContext& context);

// For GPUs that have no such instruction. Leaves: no sync_vote.
Function expand_block_votes(const Function& fn, PassContext& context);

// Leaves: of the tile operations, only static copies and atomics between global and shared memory, and gemms,
// reductions, scans and reducers on whole fragments or shared tiles. Parallel loops have static extents, and fragments
// have no views.
Function prepare_tiles(const Function& fn, PassContext& context);

// Leaves: on each fragment's allocation, the [threads] that may hold it, and the user's [layout] if there is one.
Function assign_threads(const Function& fn, PassContext& context);

// Leaves: where it can, each shared operand of a gemm as the owner of its storage. Its views have [follows], and are
// accessed by elements.
Function govern_views(const Function& fn, PassContext& context);

// Leaves: on shared allocations, [swizzle_bytes] where a swizzle avoids bank conflicts, [folded] if it is of that kind,
// and [fixed] where the user can see the layout, so that nothing may change it.
Function choose_swizzles(const Function& fn, PassContext& context);

// Leaves: on each gemm its [unit] ("mma") and its [warps], and on its fragments their layouts. A gemm that no matrix
// unit can do becomes a loop.
Function plan_gemms(const Function& fn, PassContext& context);

// Needs: planned gemms. Leaves: a fragment in place of each shared operand of a warp's gemm that a loop converts from
// other tiles.
Function forward_operands(const Function& fn, PassContext& context);

// Needs: anchors such as accumulators to have their [layout]. Leaves: one on every fragment.
Function infer_layouts(const Function& fn, PassContext& context);

// Needs: layouts on fragments. Leaves: a fragment in place of each shared tile of which threads use only their own
// parts, if its layout coalesces the accesses of global memory.
Function bypass_shared(const Function& fn, PassContext& context);

// Leaves: a [layout] on each parallel loop, under which every thread touches only its own part of each fragment.
Function place_loops(const Function& fn, PassContext& context);

// Leaves: loops that mask a tile under a test of whether the mask does anything to it.
Function skip_masks(const Function& fn, PassContext& context);

// Leaves: the block indices computed from a linear tile number, in an order that keeps shared operands in L2
// or starts long blocks first; and [uneven] on kernels whose blocks the hardware must balance.
Function order_blocks(const Function& fn, PassContext& context);

// Needs: placed loops. Leaves: reducers in place of the sums that a loop only accumulates.
Function defer_sums(const Function& fn, PassContext& context);

// Leaves: no reduction, scan or reducer.
Function lower_reductions(const Function& fn, PassContext& context);

// Leaves: in a kernel that would not fit, shared tiles allocated inside the loops whose trips overwrite them.
Function sink_allocations(const Function& fn, PassContext& context);

// Leaves: no gemm.
Function lower_gemms(const Function& fn, PassContext& context);

// Leaves: no parallel loop and no fragment. Each loop became a [collective] loop over one thread's share.
Function distribute(const Function& fn, PassContext& context);

// Leaves: [private] on the loops inside which no thread touches a shared element that another writes, and no store that
// reads what it writes in another thread.
Function find_exchanges(const Function& fn, PassContext& context);

// Needs: guards. Leaves: no vectorized loop; wide accesses wherever they can be proved contiguous and aligned.
Function vectorize(const Function& fn, PassContext& context);

// Needs: guards in place. Leaves: the global loads of a guarded parallel loop in a loop before it, if they are few.
Function batch_loads(const Function& fn, PassContext& context);

// Needs: guards. Leaves: the loads of rows under a mask outside it, where they can be wide.
Function unmask_loads(const Function& fn, PassContext& context);

// Leaves: [offset_bytes] on each shared allocation, and [shared_bytes] on each kernel.
Function plan_shared_memory(const Function& fn, PassContext& context);

// Needs: planned memory. Leaves: barriers and proxy fences between any two conflicting accesses, and no async_done.
Function synchronize(const Function& fn, PassContext& context);

// Leaves: control flow in which all the threads of a barrier reach it, and so no [converge] or [widen].
Function fit_control_flow(const Function& fn, PassContext& context);

// Leaves: selects in place of each short nest of branches that only assigns registers.
Function flatten_branches(const Function& fn, PassContext& context);

// Leaves: shared buffers with [swizzle_bytes] as one-dimensional ones.
Function apply_swizzles(const Function& fn, PassContext& context);

}  // namespace tw::gpu
