#include "sim/tcgen05/tensor_order.h"

#include <algorithm>

#include "sim/cluster.h"

namespace tw::sim {
namespace {

using Kind = TensorOperation::Kind;

Clock clock_of(Stamp stamp) {
  Signal signal;
  signal.add(stamp);
  return signal.clock();
}

// Whether the tensor core runs the two in the order of their issue. The manual promises it for products into one
// accumulator, and for a product after a copy. Block-scaled GEMMs also overwrite the scales that earlier products read.
bool is_pipelined(const TensorOperation& earlier, bool earlier_writes, const TensorOperation& later,
                  bool later_writes) {
  if (!earlier.is_queued() || !later.is_queued()) return false;
  return earlier.kind == Kind::copy || !earlier_writes || (later_writes && earlier.accumulator == later.accumulator);
}

}  // namespace

TensorOrder::TensorOrder(Cluster& cluster)
    : cluster_(cluster), queues_(cluster.threads().size()), moves_(cluster.warps().size()) {}

int TensorOrder::issue(Thread& thread, Kind kind, uint64_t accumulator) {
  const int number = static_cast<int>(operations_.size());
  TensorOperation& operation =
      operations_.emplace_back(TensorOperation{kind, thread.warp->lanes->id, cluster_.site(thread), accumulator});
  if (operation.is_move()) moves_[thread.warp->id].pending.push_back(number);
  if (operation.is_queued()) {
    Queue& queue = queues_[thread.id];
    if (queue.done.agent < 0) {
      queue.done = {cluster_.order().new_agent(), 1};
      queue.fenced = {cluster_.order().new_agent(), 1};
    }
    queue.has_unfenced = true;
    operation.thread = thread.id;
    operation.done = queue.done;
    operation.fenced = queue.fenced;
  }
  return number;
}

void TensorOrder::wait(Warp& warp, Kind kind) {
  Order& order = cluster_.order();
  Moves& moves = moves_[warp.id];
  const auto is_awaited = [&](int number) { return operations_[number].kind == kind; };
  if (std::ranges::none_of(moves.pending, is_awaited)) return;
  if (moves.done.agent < 0) {
    moves.done.agent = order.new_agent();
    moves.fenced.agent = order.new_agent();
  }
  moves.fenced.time = ++moves.done.time;
  for (const int number : moves.pending) {
    if (!is_awaited(number)) continue;
    operations_[number].done = moves.done;
    operations_[number].fenced = moves.fenced;
  }
  std::erase_if(moves.pending, is_awaited);
  moves.after_fence = clock_of(moves.fenced);
  const Clock done = clock_of(moves.done);
  for (int lane = 0; lane < 32; ++lane) order.acquire(warp.lanes[lane].id, done);
}

Clock TensorOrder::commit(Thread& thread) {
  fence_before(thread);
  Signal signal;
  cluster_.order().release(thread.id, signal);
  if (Stamp& done = queues_[thread.id].done; done.agent >= 0) signal.add(Stamp{done.agent, done.time++});
  return signal.clock();
}

void TensorOrder::fence_before(Thread& thread) {
  Order& order = cluster_.order();
  thread.has_tensor_fence = true;
  order.acquire(thread.id, moves_[thread.warp->id].after_fence);
  if (Queue& queue = queues_[thread.id]; std::exchange(queue.has_unfenced, false))
    order.acquire(thread.id, clock_of({queue.fenced.agent, queue.fenced.time++}));
}

void TensorOrder::fence_after(Thread& thread) { queues_[thread.id].known_at_fence = cluster_.order().clock(thread.id); }

TensorOrder::Lack TensorOrder::between(const TensorOperation& earlier, bool earlier_writes,
                                       const TensorOperation& later, bool later_writes) const {
  const bool pipelined = is_pipelined(earlier, earlier_writes, later, later_writes);
  // The lanes of a warp issue its operation together, so what one of them knows is enough.
  Lack least = Lack::wait;
  for (int lane = 0; lane < (later.is_queued() ? 1 : 32) && least != Lack::nothing; ++lane)
    least = std::max(least, seen_by(later.thread + lane, earlier, later, pipelined));
  return least;
}

TensorOrder::Lack TensorOrder::seen_by(int thread, const TensorOperation& earlier, const TensorOperation& later,
                                       bool pipelined) const {
  const Clock &known = cluster_.order().clock(thread), &known_at_fence = queues_[thread].known_at_fence;
  const auto after_fence = [&](Stamp stamp) {
    return later.kind == Kind::release || holds(known_at_fence, stamp) ? Lack::nothing : Lack::fence_after;
  };
  if (earlier.is_move()) {
    if (earlier.done.agent < 0) return Lack::wait;
    if (!holds(known, earlier.done)) return Lack::barrier;
    if (later.kind == Kind::release || earlier.thread / 32 == thread / 32) return Lack::nothing;
    return holds(known, earlier.fenced) ? after_fence(earlier.fenced) : Lack::fence_before;
  }
  if (pipelined && earlier.thread == thread) return Lack::nothing;
  if (pipelined && holds(known, earlier.fenced)) return after_fence(earlier.fenced);
  return holds(known, earlier.done) ? after_fence(earlier.done) : Lack::commit;
}

}  // namespace tw::sim
