// The layout of a parallel loop, once its fragments have theirs.
#pragma once

#include "analysis/addressing.h"
#include "passes/gpu/layout/placement.h"

namespace tw::gpu {

struct PlacementChoice {
  Placement placement;
  BufferSet foreign;  // fragments whose elements other threads hold: the loop must reach them through shared memory
};

// The placement that leaves the fewest bytes foreign.
PlacementChoice choose_placement(const Parallel& loop, const Layouts& layouts, const Kernel& kernel,
                                 const Addresses& addresses, const Analyzer& known);

// The foreign fragments of scalar code, which every thread runs. A pointer to a fragment is to the thread's own part.
BufferSet foreign_to_scalars(const Block& code, const Layouts& layouts, const Kernel& kernel, const Analyzer& known);

}  // namespace tw::gpu
