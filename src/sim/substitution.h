// Shows one statement other values at some bytes of global memory, in a run in which one cluster runs at a time.
//
// The kernel's own code does the loads, so the values are swapped into memory just before them, and out again before
// anything else touches those bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "sim/shadow.h"
#include "sim/source_map.h"

namespace tw::sim {

class Cluster;

class Substitution {
 public:
  explicit Substitution(const CallStack& statement) : statement_(statement) {}

  // `values` has the whole granule. A byte keeps the first value that it is given.
  void add(uint64_t cluster, std::byte* granule, uint16_t bytes, const std::byte* values);

  // Call before the bytes are touched.
  void access(const Cluster& cluster, const Access& access, std::byte* begin, size_t bytes);
  // Call before and after the cluster runs for a while, so that the others see the true values.
  void exchange(uint64_t cluster);

 private:
  struct Granule {
    uint16_t bytes = 0, shown = 0;
    std::array<std::byte, 16> values{};

    void swap_with(std::byte* memory, uint16_t mask);
  };

  CallStack statement_;
  std::unordered_map<uint64_t, std::unordered_map<std::byte*, Granule>> clusters_;
};

}  // namespace tw::sim
