// The tensor memory of a cluster's blocks: 128 lanes by 512 columns of 32 bits each, allocated by the column.
//
// Every instruction touches whole groups of 16 lanes, so the race check keeps, for each column of each group, the last
// operation that wrote it and those that have read it since. As with shared memory, the data moves at the issue.
#pragma once

#include <string>
#include <vector>

#include "sim/tcgen05/tensor_order.h"

namespace tw::sim {

constexpr int tensor_lanes = 128, tensor_columns = 512;

struct TensorAddress {
  int lane, column;

  // The hardware ignores the bits above the lane's, where some kernels keep other things.
  static TensorAddress from(uint64_t bits) {
    return {static_cast<int>(bits >> 16 & 127), static_cast<int>(bits & 0xFFFF)};
  }
};

class TensorMemory {
 public:
  enum class Use : uint8_t { read, write, update };

  explicit TensorMemory(Cluster& cluster);

  TensorOrder& order() { return order_; }
  // Faults if the kernel has named another `cta_group`, or if the thread's block has no peer. Returns the blocks.
  std::span<Block> group_of(Thread& thread, int size);

  // A warp calls these, through one of its lanes. In a pair, the first warp waits for that of the other block.
  uint32_t allocate(Thread& thread, int group, uint32_t columns);
  void release(Thread& thread, int group, uint32_t address, uint32_t columns);
  void relinquish(const Block& block) { blocks_[block.rank].may_allocate = false; }
  void check_freed(const Block& block) const;

  // Checks and records that the operation with this number uses a rectangle. Call before the cells are touched.
  void access(int operation, Use use, const Block& block, TensorAddress corner, int lanes, int columns);
  uint32_t* at(const Block& block, int lane, int column) {
    return blocks_[block.rank].cells.data() + static_cast<ptrdiff_t>(lane) * tensor_columns + column;
  }

 private:
  struct Allocation {
    uint32_t first, columns;
    int thread;
    Site site;
  };
  struct History {
    int write = -1;
    std::vector<int> reads;
  };
  // A warp that has come to an allocation or a release.
  struct Request {
    Thread* thread = nullptr;
    bool releases = false;
    uint32_t columns = 0, address = 0;
  };
  struct State {
    std::vector<uint32_t> cells;
    std::vector<History> histories;  // by group of lanes, then by column
    std::vector<Allocation> allocations;
    uint32_t last_size = tensor_columns;
    bool may_allocate = true;
    Request* waiting_for_peer = nullptr;
    std::vector<Thread*> waiting_for_columns;
  };

  template <class Work>
  void collectively(Request& request, int group, Work work);
  std::optional<uint32_t> find_room(const State& state, uint32_t columns) const;
  bool is_allocated(const State& state, int column) const;
  std::string describe(const TensorOperation& operation, bool writes) const;
  void check(int earlier, bool earlier_writes, int later, bool later_writes, const Block& block,
             TensorAddress cell) const;

  Cluster& cluster_;
  TensorOrder order_;
  std::vector<State> blocks_;
  int group_ = 0;
};

}  // namespace tw::sim
