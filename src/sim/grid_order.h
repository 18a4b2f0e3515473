// Happens-before among clusters, for a run in which one cluster runs at a time.
//
// Clusters meet only through atomics in global memory. The releases to one location form a Sequence, and a cluster
// that reads the location gives that sequence an agent in its own vector clocks (order.h), whose time counts releases.
// Barriers then spread this knowledge as they do any other. Say block 0 writes x and releases a flag, which block 1
// acquires before it releases a second flag to block 2:
//
//   block 0   write x, stamp (5, 3)    release 1 of sequence F, with [5] = 3
//   block 1   acquire: [F] = 1         release 1 of sequence G, with [F] = 1
//   block 2   acquire: [G] = 1         read x
//
// To learn whether block 2 knows the write, a search follows G to block 1's release, F to block 0's, and finds (5, 3).
#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "sim/shadow.h"
#include "sim/thread.h"

namespace tw::sim {

class GridOrder {
 public:
  // An atomic store drops what other clusters released to these bytes.
  void store(const Cluster& cluster, Bytes bytes);
  void release(const Cluster& cluster, Bytes bytes, const Knowledge& knowledge);
  // Adds to `signal` what the thread learns by reading these bytes.
  void acquire(Thread& thread, Bytes bytes, Signal& signal);

  // Whether a thread of `cluster` that has this clock comes after a stamp of the cluster numbered `other`.
  bool knows(uint64_t cluster, const Clock& clock, uint64_t other, Stamp stamp, Stamp alternative);

 private:
  struct Release {
    uint64_t cluster;
    Knowledge knowledge;
  };
  struct Sequence {
    uint16_t bytes;
    std::vector<Release> releases;
    bool has_several_clusters = false;
  };
  // What a clock is known to come after. It goes only as far as the questions so far have needed.
  struct Search {
    struct Range {
      const Sequence* sequence;
      Time begin, end;
    };
    uint64_t cluster = 0;
    Clock root;
    std::deque<Range> unvisited;
    std::unordered_map<const Sequence*, Time> reached;
    std::unordered_map<uint64_t, Signal> found;  // by cluster
  };

  void follow(uint64_t cluster, const Clock& clock);

  std::deque<Sequence> sequences_;
  std::unordered_map<const std::byte*, std::vector<Sequence*>> current_;           // by granule
  std::unordered_map<uint64_t, std::unordered_map<const Sequence*, int>> agents_;  // by cluster
  Search search_;
};

}  // namespace tw::sim
