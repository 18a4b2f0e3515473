#include "sim/flags.h"

#include <algorithm>

#include "sim/cluster.h"
#include "sim/grid_shadow.h"

namespace tw::sim {

void Flags::reset() {
  publications_.clear();
  grid_fences_.clear();
  last_known_ = last_fenced_ = nullptr;
}

void Flags::fence(Thread& thread, Scope scope) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  Order& order = cluster_.order();
  thread.fence_time = order.tick(thread.id);
  if (scope == Scope::grid && cluster_.run().grid_order)
    grid_fences_[thread.id].push_back(order.knowledge(thread.id, thread.fence_time));
}

// After a fence, a relaxed write publishes the thread's atomics up to this one, and its other accesses up to the fence.
Knowledge Flags::published_by(Thread& thread, bool relaxed) {
  Order& order = cluster_.order();
  const Time now = order.tick(thread.id);
  Knowledge knowledge = order.knowledge(thread.id, relaxed ? thread.fence_time : now);
  knowledge.stamps.back() = relaxed ? Stamp{order.claim_atomics_agent(thread.id), now} : knowledge.own();
  return knowledge;
}

void Flags::arrive(Thread& thread, Signal& signal, bool relaxed) {
  if (!relaxed) return cluster_.order().release(thread.id, signal);
  if (thread.has_fenced()) signal.add(published_by(thread, true));
}

void Flags::write(Thread& thread, const std::byte* address, size_t bytes, Write how, Scope release) {
  if (cluster_.run().grid_order && !cluster_.memory().is_shared(address))
    write_for_grid(thread, address, bytes, how, release);
  const bool publishes = release != Scope::none || thread.has_fenced();
  if (publishes && cluster_.run().takes_turns && !cluster_.memory().is_shared(address)) cluster_.give_way();
  if (!publishes && (how == Write::update || publications_.empty())) return;
  const auto [granule, mask] = Bytes::at(address, bytes);
  if (!publishes && !publications_.contains(granule)) return;
  std::vector<Publication>& list = publications_[granule];
  std::erase_if(list, [&, mask = mask](const Publication& earlier) {
    const bool superseded = earlier.thread == thread.id ? release != Scope::none : how == Write::store;
    return superseded && !(earlier.bytes & ~mask);
  });
  if (!publishes) return;
  Publication added{thread.id, mask, published_by(thread, release == Scope::none)};
  std::erase_if(list, [&](const Publication& earlier) {
    return earlier.thread == thread.id && earlier.bytes == added.bytes &&
           earlier.knowledge.own().time <= added.knowledge.own().time;
  });
  list.push_back(std::move(added));
}

void Flags::read(Thread& thread, const std::byte* address, size_t bytes) {
  Order& order = cluster_.order();
  const Bytes read = Bytes::at(address, bytes);
  Signal signal;
  if (const auto found = publications_.find(read.granule); found != publications_.end())
    for (const Publication& each : found->second)
      if (each.bytes & read.mask && each.thread != thread.id && !order.knows(thread.id, each.knowledge.stamps.back()))
        signal.add(each.knowledge);
  if (GridOrder* grid = cluster_.run().grid_order) grid->acquire(thread, read, signal);
  if (!signal.empty()) order.acquire(thread.id, signal.clock());
}

// A relaxed write also publishes what other threads fenced before a barrier, as in `__threadfence(); __syncthreads();`.
void Flags::write_for_grid(Thread& thread, const std::byte* address, size_t bytes, Write how, Scope release) {
  Order& order = cluster_.order();
  GridOrder& grid = *cluster_.run().grid_order;
  const Bytes written = Bytes::at(address, bytes);
  if (how == Write::store) grid.store(cluster_, written);
  if (release == Scope::grid || !grid_fences_.empty()) cluster_.run().grid_shadow->note_release();
  if (release == Scope::grid) return grid.release(cluster_, written, order.knowledge(thread.id, order.tick(thread.id)));
  if (const auto own = grid_fences_.find(thread.id); own != grid_fences_.end())
    grid.release(cluster_, written, own->second.back());
  if (const Clock& fenced = fenced_for_grid(order.clock(thread.id))) grid.release(cluster_, written, {fenced});
}

// What was known at the fences of grid scope that come before the holder of this clock.
const Clock& Flags::fenced_for_grid(const Clock& known) {
  if (known == last_known_) return last_fenced_;
  Signal signal;
  for (const auto& [thread, fences] : grid_fences_) {
    const auto end =
        std::ranges::partition_point(fences, [&](const Knowledge& fence) { return holds(known, fence.own()); });
    if (end != fences.begin() && !signal.holds(end[-1].own())) signal.add(end[-1]);
  }
  last_known_ = known;
  return last_fenced_ = signal.empty() ? nullptr : signal.clock();
}

}  // namespace tw::sim
