// The passes of the CUDA back end. backend.cc has their order.
#pragma once

#include "passes/pass.h"

namespace tw::cuda {

// Leaves: more threads in a kernel that cannot tell, if its fragments would not fit their registers.
Function add_threads(const Function& fn, PassContext& context);

// Leaves: a gemm that is too narrow for two warpgroups, and the work on its result, under a branch for the first.
Function narrow_teams(const Function& fn, PassContext& context);

// Leaves: [stages] on the pipelined loops that have none, where the grid is too small to hide their loads.
Function choose_stages(const Function& fn, PassContext& context);

// Leaves: the loads of pipelined loops as plain copies in the loop's own body, where they can be.
Function prepare_loads(const Function& fn, PassContext& context);

// Needs: inlined indices. Leaves: its place on each stochastic rounding whose neighbours have the same random bits.
Function share_random_bits(const Function& fn, PassContext& context);

// Leaves: no warp_schedule and no label. The kernel has the roles and the mbarriers that they describe.
Function apply_warp_schedules(const Function& fn, PassContext& context);

// Leaves: tensor memory named only by gemms, tmem_copy_scales and tmem_copy; and [paired] on kernels that work so.
Function prepare_tensor_memory(const Function& fn, PassContext& context);

// Leaves: in tensor memory, the accumulators all of whose gemms tcgen05 can do. Other statements work on copies.
Function move_accumulators(const Function& fn, PassContext& context);

// Leaves: the [unit] "tcgen05" on each gemm into tensor memory, and a layout on the fragment of each tmem_copy.
Function plan_tensor_memory(const Function& fn, PassContext& context);

// Leaves: as gpu::plan_gemms, with the [unit] "wgmma" where that can be had.
Function plan_gemms(const Function& fn, PassContext& context);

// Needs: layouts. Leaves: in shared memory, the operands of WGMMAs that pass through it and would crowd the registers.
Function share_operands(const Function& fn, PassContext& context);

// Leaves: no cluster_copy.
Function expand_cluster_copies(const Function& fn, PassContext& context);

// Leaves: the user's own tma_copy and async_copy as instructions, and an async_done after each of the user's waits.
Function lower_explicit_async(const Function& fn, PassContext& context);

// Needs: layouts. Leaves: each kernel as its plan says (schedule/plan.h): TMA stores, rings and cp.async stages, loops
// in their orders, a [token] and a wait for each WGMMA, and its [roles] with their registers.
Function schedule(const Function& fn, PassContext& context);

// Leaves: in a kernel with a producer, the gemms into tensor memory in a role of their own, if it can run ahead.
Function delegate_gemms(const Function& fn, PassContext& context);

// Leaves: on each wait, the number of groups that may stay pending.
Function count_waits(const Function& fn, PassContext& context);

// Needs: layouts. Leaves: the additions of accumulators that TMA did not take as atomics of four floats.
Function widen_additions(const Function& fn, PassContext& context);

// Leaves: short loops that load from global memory unrolled, where that has more loads in flight.
Function unroll_loads(const Function& fn, PassContext& context);

// Leaves: the tile ops on tensor memory as instructions, a [first_column] on its tiles, and [tensor_columns].
Function lower_tensor_memory(const Function& fn, PassContext& context);

// Leaves: no gemm.
Function lower_gemms(const Function& fn, PassContext& context);

// Needs: distributed loops. Leaves: ldmatrix and stmatrix wherever a loop's addresses have their pattern.
Function use_matrix_moves(const Function& fn, PassContext& context);

// Needs: barriers. Leaves: two warpgroups taking turns in the loops where their exponentials would coincide.
Function take_turns(const Function& fn, PassContext& context);

// Leaves: no ring op. Each added role replays the kernel's control flow, and runs the blocks that are delegated to it.
Function split_roles(const Function& fn, PassContext& context);

// Needs: barriers. Leaves: the loads of loops with barriers at the top of their trip or of the one before.
Function load_ahead(const Function& fn, PassContext& context);

// Needs: split roles. Leaves: the loops that feed one narrow WGMMA from registers unrolled in part.
Function unroll_narrow_loops(const Function& fn, PassContext& context);

// Leaves: mbarriers initialised, tensor memory allocated, and warp-uniform values computed, at the top of each kernel.
Function write_prologue(const Function& fn, PassContext& context);

// Runs last, since simplification would undo it. Leaves: none of the forms that NVRTC is known to compile wrongly.
Function avoid_nvrtc_faults(const Function& fn, PassContext& context);

}  // namespace tw::cuda
