// The order that fences and atomics make: flags, counters and locks.
//
// An atomic write publishes what its thread knows, if it is a release or follows a fence, and an atomic read of the
// same bytes acquires that. Any atomic read does, even a relaxed or a volatile one: kernels rely on it, and the
// hardware lets them. A later update passes on what earlier writes published, while a store by another thread drops it.
//
// This class serves the threads of one cluster, and tells a GridOrder, if the run has one, what goes beyond them.
#pragma once

#include <unordered_map>
#include <vector>

#include "sim/thread.h"

namespace tw::sim {

// Who can acquire what a fence or a release publishes.
enum class Scope : uint8_t { none, cluster, grid };

class Flags {
 public:
  enum class Write : uint8_t { store, update };

  explicit Flags(Cluster& cluster) : cluster_(cluster) {}
  void reset();

  void fence(Thread& thread, Scope scope);
  // For a relaxed write, `release` is none.
  void write(Thread& thread, const std::byte* address, size_t bytes, Write how, Scope release);
  void read(Thread& thread, const std::byte* address, size_t bytes);
  // An arrival on a barrier.
  void arrive(Thread& thread, Signal& signal, bool relaxed);

 private:
  struct Publication {
    int thread;
    uint16_t bytes;
    Knowledge knowledge;
  };

  Knowledge published_by(Thread& thread, bool relaxed);
  const Clock& fenced_for_grid(const Clock& known);
  void write_for_grid(Thread& thread, const std::byte* address, size_t bytes, Write how, Scope release);

  Cluster& cluster_;
  std::unordered_map<const std::byte*, std::vector<Publication>> publications_;  // by granule
  std::unordered_map<int, std::vector<Knowledge>> grid_fences_;                  // by thread, oldest first
  Clock last_known_, last_fenced_;                                               // the latest answer of fenced_for_grid
};

}  // namespace tw::sim
