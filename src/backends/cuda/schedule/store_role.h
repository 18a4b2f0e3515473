// A role that stores an accumulator in each iteration of a pipelined loop. The kernel's own threads only write a shared
// tile, and leave the proxy fence, the TMA instructions and the wait for them to that role:
//
//     for i, j: dQ[k, i, j] += dq[i, j]    ->    ring_acquire; for i, j: tile[i, j] = dq[i, j]; ring_commit
//                                                if in_role(2): ring_wait; fence; tma_store(tile); wait; ring_release
#pragma once

#include "backends/cuda/copy/tma.h"

namespace tw::cuda {

// `loop` ends in a statement that writes `value` to `region`. `storage` has the earlier rings, and gains this one.
// Nothing if TMA cannot store the tile.
std::optional<Block> stored_by_role(Span span, const Parallel& loop, const Expr& value, const Expr& region,
                                    const Attrs& store_attrs, const Analyzer& known, Tma& tma, Block& storage);

// Whether the kernel has such stores, and the role can work out by itself when and where they happen.
bool has_store_role(const Kernel& kernel, const gpu::Addresses& addresses);

}  // namespace tw::cuda
