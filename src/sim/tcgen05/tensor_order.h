// When one operation on tensor memory may follow another ("Memory Consistency Model for 5th generation of TensorCore
// operations" in the PTX manual). All but the release of columns are asynchronous, and barriers order them only with
// the help of waits and fences:
//
//   warp 0                       thread 128                   warp 0
//   tcgen05.st
//   tcgen05.wait::st
//   fence::before_thread_sync
//   arrive ------------------->  wait
//                                fence::after_thread_sync
//                                tcgen05.mma
//                                tcgen05.commit ----------->  wait
//                                                             fence::after_thread_sync
//                                                             tcgen05.ld
//
// Each operation gets two stamps, which travel in the clocks of order.h. `done` is known after its wait or its commit.
// `fenced` is known after the next fence::before_thread_sync, which for a load or store must follow the wait. An
// operation is judged by the clock that its thread had at its last fence::after_thread_sync.
#pragma once

#include <vector>

#include "sim/thread.h"

namespace tw::sim {

struct TensorOperation {
  enum class Kind : uint8_t { load, store, copy, product, release };

  Kind kind;
  int thread;  // for the operations of a warp, its first lane
  Site site;
  uint64_t accumulator = 0;  // a product's address and shape
  Stamp done, fenced;

  bool is_move() const { return kind <= Kind::store; }
  bool is_queued() const { return kind == Kind::copy || kind == Kind::product; }
};

class TensorOrder {
 public:
  // What is missing between two operations, from the most to the least.
  enum class Lack : uint8_t { wait, commit, barrier, fence_before, fence_after, nothing };

  explicit TensorOrder(Cluster& cluster);

  // Returns the operation's number.
  int issue(Thread& thread, TensorOperation::Kind kind, uint64_t accumulator = 0);
  const TensorOperation& operator[](int number) const { return operations_[number]; }

  void wait(Warp& warp, TensorOperation::Kind kind);
  // Returns what the commit's mbarriers learn.
  Clock commit(Thread& thread);
  void fence_before(Thread& thread);
  void fence_after(Thread& thread);

  // For two operations on the same cell, of which at least one writes it.
  Lack between(const TensorOperation& earlier, bool earlier_writes, const TensorOperation& later,
               bool later_writes) const;

 private:
  // A thread's copies and products. The stamps are those that the next one gets.
  struct Queue {
    Stamp done, fenced;
    bool has_unfenced = false;
    Clock known_at_fence;
  };
  // A warp's loads and stores. The stamps are those of its last wait.
  struct Moves {
    Stamp done, fenced;
    std::vector<int> pending;
    Clock after_fence;  // holds `fenced` alone
  };

  Lack seen_by(int thread, const TensorOperation& earlier, const TensorOperation& later, bool pipelined) const;

  Cluster& cluster_;
  std::vector<TensorOperation> operations_;
  std::vector<Queue> queues_;
  std::vector<Moves> moves_;
};

}  // namespace tw::sim
