// Finds the global memory on which clusters could race, cheaply and while they run on several cores.
//
// As each cluster ends, the global bytes that it read and wrote join those of the clusters before it. A page is
// disputed if two clusters touch one of its bytes and one of them writes, not both atomically. Most launches have no
// such page. The others are run again with a GridShadow, which knows about flags and values.
#pragma once

#include <array>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "sim/shadow.h"

namespace tw::sim {

class Cluster;

class Overlaps {
 public:
  // Several workers may call this at once.
  void add(Cluster& finished);
  const std::unordered_set<const std::byte*>& disputed_pages() const { return disputed_; }

 private:
  using Granule = std::array<uint16_t, 4>;  // a mask of bytes for each Effect

  std::mutex mutex_;
  std::unordered_map<const std::byte*, std::array<Granule, Shadow::page_bytes / 16>> pages_;
  std::unordered_set<const std::byte*> disputed_;
};

}  // namespace tw::sim
