#include "sim/grid_order.h"

#include <algorithm>

#include "sim/cluster.h"

namespace tw::sim {

void GridOrder::store(const Cluster& cluster, Bytes bytes) {
  if (const auto found = current_.find(bytes.granule); found != current_.end())
    std::erase_if(found->second, [&](const Sequence* sequence) {
      return !(sequence->bytes & ~bytes.mask) && sequence->releases.back().cluster != cluster.number();
    });
}

void GridOrder::release(const Cluster& cluster, Bytes bytes, const Knowledge& knowledge) {
  std::vector<Sequence*>& list = current_[bytes.granule];
  const auto found = std::ranges::find(list, bytes.mask, &Sequence::bytes);
  Sequence& sequence =
      found != list.end() ? **found : *list.emplace_back(&sequences_.emplace_back(Sequence{bytes.mask}));
  sequence.releases.push_back({cluster.number(), knowledge});
  sequence.has_several_clusters |= sequence.releases.front().cluster != cluster.number();
}

void GridOrder::acquire(Thread& thread, Bytes bytes, Signal& signal) {
  const auto found = current_.find(bytes.granule);
  if (found == current_.end()) return;
  const uint64_t cluster = thread.cluster->number();
  Order& order = thread.cluster->order();
  for (const Sequence* sequence : found->second) {
    const bool is_own = !sequence->has_several_clusters && sequence->releases.front().cluster == cluster;
    if (is_own || !(sequence->bytes & bytes.mask)) continue;
    const auto [agent, added] = agents_[cluster].try_emplace(sequence);
    if (added) agent->second = order.new_agent();
    const Stamp latest{agent->second, static_cast<Time>(sequence->releases.size())};
    if (!order.knows(thread.id, latest)) signal.add(latest);
  }
}

void GridOrder::follow(uint64_t cluster, const Clock& clock) {
  if (!clock) return;
  for (const auto& [sequence, agent] : agents_[cluster]) {
    if (agent >= std::ssize(*clock)) continue;
    Time& reached = search_.reached[sequence];
    if (const Time count = (*clock)[agent]; count > reached)
      search_.unvisited.push_back({sequence, std::exchange(reached, count), count});
  }
}

bool GridOrder::knows(uint64_t cluster, const Clock& clock, uint64_t other, Stamp stamp, Stamp alternative) {
  if (search_.cluster != cluster || search_.root != clock) {
    search_ = {cluster, clock};
    follow(cluster, clock);
  }
  const Signal& wanted = search_.found[other];
  while (!wanted.holds(stamp) && !wanted.holds(alternative)) {
    if (search_.unvisited.empty()) return false;
    // The latest release of a sequence comes first, since under a lock it has all that the others have.
    Search::Range& range = search_.unvisited.front();
    const Release& release = range.sequence->releases[--range.end];
    if (range.end == range.begin) search_.unvisited.pop_front();
    search_.found[release.cluster].add(release.knowledge);
    follow(release.cluster, release.knowledge.clock);
  }
  return true;
}

}  // namespace tw::sim
