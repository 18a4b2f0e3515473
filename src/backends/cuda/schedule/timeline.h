// Plays an iteration's steps on a model of the multiprocessor: the threads run one statement after another, and the
// tensor cores take the WGMMAs in turn meanwhile.
#pragma once

#include <bitset>

#include "backends/cuda/schedule/cycles.h"
#include "backends/cuda/schedule/mma_waits.h"

namespace tw::cuda {

class Timeline {
 public:
  // `sequence` must outlive the timeline.
  Timeline(const Sequence& sequence, const Kernel& kernel, const gpu::Layouts& layouts, const Target& target);

  // Of an iteration, once the loop is under way and with this many blocks on the multiprocessor.
  double cycles(const std::vector<Step>& steps, int64_t resident_blocks) const;
  // The most that the fragments and local arrays of these statements take at once.
  int64_t registers(const std::vector<Step>& steps) const;

  bool fills_registers(int node) const { return nodes_[node].overwrites.any(); }
  bool is_fenced(int node) const { return nodes_[node].is_fenced; }

 private:
  static constexpr size_t most_buffers = 128;  // any more count as the last
  using Buffers = std::bitset<most_buffers>;

  struct Node {
    Cycles cycles;
    Buffers uses, overwrites;           // in registers
    Buffers reads_tiles, writes_tiles;  // in shared memory, apart from the rings
    bool is_fenced = false;             // a release of tiles that the threads have read
  };
  struct Period {
    double cycles = 0, starved = 0;  // the second is how much longer a ring takes to come round
    bool has_barrier = false;
  };

  // The threads and the tensor cores have only this `share` of each statement to do.
  Period play(const std::vector<Step>& steps, double share) const;

  const Sequence& sequence_;
  std::vector<Node> nodes_;
  Ints sizes_;  // of the buffers in registers
  double warpgroups_;
};

}  // namespace tw::cuda
