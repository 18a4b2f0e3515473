// Runs the clusters of a launch once, on the machine's cores.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "sim/cluster.h"

namespace tw::sim {

class Overlaps;

inline uint64_t volume(const runtime::Dim3& dims) { return uint64_t{dims[0]} * dims[1] * dims[2]; }

struct Schedule {
  int workers = 1;
  bool is_reversed = false;  // the last cluster starts first
  // For one worker. A run with a limit ends unfinished when it gets there, or when its clusters wait for each other.
  uint64_t most_steps = UINT64_MAX;
};

struct Outcome {
  bool is_finished;
  uint64_t steps;                 // calls into the simulator
  std::string unwritten_read;     // the first read of shared or tensor memory that nothing wrote, if there was one
  std::set<int> unawaited_warps;  // of all clusters
};

// Throws the fault of the first cluster that has one. Adds each cluster to `overlaps`, if there is one.
Outcome run_grid(const Run& run, const Schedule& schedule, Overlaps* overlaps = nullptr);

}  // namespace tw::sim
