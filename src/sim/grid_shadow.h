// The race check between clusters, for a run in which one cluster runs at a time.
//
// As in shadow.h, a new access must know the earlier ones that it clashes with, here by way of a GridOrder. Two writes
// that fail to are a race, unless the second is a store that changes nothing. A read and a write are only a suspect,
// since kernels often load a whole tile and drop the rows that belong to another block. The suspect holds the value
// that the read would have seen in the other order, so that a further run can tell whether it matters.
#pragma once

#include <array>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "sim/grid_order.h"
#include "sim/source_map.h"
#include "sim/substitution.h"

namespace tw::sim {

class GridShadow {
 public:
  using Pages = std::unordered_set<const std::byte*>;

  struct Race {
    const std::byte* address = nullptr;
    std::string words;  // the element and the two accesses
  };
  // The unordered reads of one statement, and the race at the lowest address among them.
  struct Suspect {
    Race race;
    Substitution other_values;
  };

  GridShadow(const Pages& watched, GridOrder& order) : watched_(watched), order_(order) {}

  // Call before the bytes are touched.
  void access(Thread& thread, const Access& access, std::byte* begin, size_t bytes);
  // The atomic write that was just announced is a release, or follows a fence.
  void note_release();
  void note_proxy_fence() { has_proxy_fence_ = true; }
  // Judges the writes that have taken place since. Call before the next write, and before another cluster runs.
  void settle();
  void finish(Cluster& cluster);

  // The first two writes that nothing orders; it has no address if there are none.
  const Race& race() const { return race_; }
  // The first TMA read of another cluster's ordinary write, if no thread at all had passed a proxy fence by then.
  const Race& unfenced() const { return unfenced_; }
  std::map<CallStack, Suspect>& suspects() { return suspects_; }

 private:
  // What outlives a cluster. The object that ran it goes on to run others, and keeps its call stacks.
  struct History {
    uint64_t number;
    Cluster* host;
    std::vector<runtime::Dim3> blocks;
    bool is_finished = false;
    std::vector<Operation> operations;  // once it is finished
  };
  struct Entry {
    const History* history;
    Access access;
    uint64_t serial;
  };
  struct Write : Entry {
    uint16_t changed = 0;
    std::array<std::byte, 16> before{};
    bool publishes = false;
    const History* follower = nullptr;  // of an atomic: the other cluster whose atomic came next
  };
  struct Granule {
    std::vector<Write> writes;  // oldest first
    std::vector<Entry> reads;
  };
  struct Pending {
    std::byte* granule;
    Write write;
    Clock clock;
  };

  const History& history_of(Cluster& cluster);
  uint32_t unknown_lanes(const Entry& earlier, const Entry& later, const Clock& clock);
  bool was_polled(const Granule& granule, const Write& write, const Entry& later, const Clock& clock);
  void check_read(std::byte* address, const Entry& read, const Clock& clock);
  void check_write(Pending& pending);
  static void record(Granule& granule, Write& write);
  void suspect(std::byte* granule, uint16_t bytes, const std::byte* values, const Entry& earlier, const Entry& later);
  static Race describe(const std::byte* address, const Entry& earlier, const Entry& later);

  const Pages& watched_;
  GridOrder& order_;
  std::unordered_map<uint64_t, History> histories_;
  std::unordered_map<const std::byte*, Granule> granules_;
  std::vector<Pending> pending_;
  uint64_t serial_ = 0;
  bool has_proxy_fence_ = false;
  Race race_, unfenced_;
  std::map<CallStack, Suspect> suspects_;
};

}  // namespace tw::sim
