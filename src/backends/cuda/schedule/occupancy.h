// How the registers of a multiprocessor are shared out.
#pragma once

#include "backends/cuda/schedule/plan.h"

namespace tw::cuda {

// Those of the added roles, each in warps of its own, and together in whole warpgroups.
int64_t added_threads(const Kernel& kernel);

// Needs: the kernel with the rest of its plan applied.
Occupancy choose_occupancy(const Kernel& kernel, Span span, PassContext& context);

// False if a producer that gathers would take registers that the consumers need.
bool leaves_registers(const Kernel& kernel, const Device& device);

// The most that a thread of the kernel as written can have, with `blocks` blocks on a multiprocessor and a producer, if
// there is one, giving up all it can.
int64_t register_budget(const Kernel& kernel, const Device& device, int64_t blocks = 1);

// Whether the grid is static, and has too few threads to fill half of the GPU.
bool leaves_gpu_half_empty(const Kernel& kernel, const Device& device);

// About how many blocks of a kernel without a producer a multiprocessor holds at once; 0 if its shared memory is too
// much.
int64_t blocks_at_once(const Kernel& kernel, const PassContext& context);

// How many blocks of a kernel with a producer a multiprocessor holds at once; 0 if its shared memory is too much.
int64_t resident_blocks(const Kernel& kernel, const PassContext& context);

}  // namespace tw::cuda
