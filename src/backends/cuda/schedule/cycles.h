// About how long statements take, in cycles of one multiprocessor that runs one block. The figures only rank schedules.
#pragma once

#include <algorithm>

#include "passes/gpu/tiles.h"
#include "target/target.h"

namespace tw::cuda {

inline constexpr double load_latency = 1000;  // of a tile, from L2 or memory, on a busy GPU
inline constexpr double barrier_cycles = 40;
inline constexpr double fence_cycles = 150;     // for which a proxy fence holds up its warp while WGMMAs run
inline constexpr double usual_iterations = 16;  // of a loop whose extent is not known

struct Cycles {
  double tensor = 0;   // for which the tensor cores are busy
  double issue = 0;    // for which the warp schedulers are
  double special = 0;  // for which the special function units are
  double latency = 0;  // for which a warp waits, however few there are

  double in_turn() const { return tensor + std::max(issue, special) + latency; }
};

// Needs: layouts. Copies from global memory count as free, since they run ahead.
Cycles cycles_of(const Block& block, const Kernel& kernel, const Target& target);

}  // namespace tw::cuda
