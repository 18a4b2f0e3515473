#include "sim/grid_shadow.h"

#include <algorithm>
#include <bit>

#include "sim/cluster.h"
#include "sim/lanes.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

bool are_alike(const Access& a, const Access& b) {
  return a.warp == b.warp && a.when == b.when && a.site == b.site && a.effect == b.effect && a.engine == b.engine;
}

}  // namespace

const GridShadow::History& GridShadow::history_of(Cluster& cluster) {
  const auto [found, added] = histories_.try_emplace(cluster.number(), History{cluster.number(), &cluster});
  if (added)
    for (const Block& block : cluster.blocks()) found->second.blocks.push_back(block.index);
  return found->second;
}

void GridShadow::finish(Cluster& cluster) {
  const auto found = histories_.find(cluster.number());
  if (found == histories_.end()) return;
  found->second.is_finished = true;
  found->second.operations = cluster.memory().shadow().operations();
}

void GridShadow::access(Thread& thread, const Access& access, std::byte* begin, size_t bytes) {
  // A plain store may be announced before the load that feeds it, but an atomic is over by now.
  if (!pending_.empty() && is_atomic(pending_.back().write.access.effect)) settle();
  for_each_granule(begin, bytes, [&](std::byte* granule, uint16_t mask) {
    if (!watched_.contains(Shadow::page_of(granule))) return;
    Entry entry{&history_of(*thread.cluster), access, ++serial_};
    entry.access.bytes = mask;
    const Clock& clock = thread.cluster->order().clock(thread.id);
    if (!writes(access.effect)) return check_read(granule, entry, clock);
    Pending& pending = pending_.emplace_back(Pending{granule, {entry}, clock});
    for (const int byte : Lanes(mask)) pending.write.before[byte] = granule[byte];
  });
}

void GridShadow::note_release() {
  for (Pending& pending : pending_) pending.write.publishes = true;
}

void GridShadow::settle() {
  for (Pending& pending : pending_) check_write(pending);
  pending_.clear();
}

// A cluster's own accesses are checked by its Shadow.
uint32_t GridShadow::unknown_lanes(const Entry& earlier, const Entry& later, const Clock& clock) {
  if (earlier.history == later.history) return 0;
  const History& history = *earlier.history;
  const Access& access = earlier.access;
  const auto knows = [&](Stamp stamp, Stamp alternative) {
    return order_.knows(later.history->number, clock, history.number, stamp, alternative);
  };
  if (access.engine != Engine::thread) {
    const Operation& operation =
        (history.is_finished ? history.operations : history.host->memory().shadow().operations())[access.when];
    return knows(operation.waited, operation.signalled) ? 0 : access.lanes;
  }
  const Order& agents = history.host->order();  // those of threads and warps are the same in every cluster
  const Stamp converged = writes(access.effect) ? Stamp{} : Stamp{agents.warp_agent(access.warp * 32), access.when};
  uint32_t unknown = 0;
  for (const int lane : Lanes(access.lanes))
    if (!knows({agents.agent(access.warp * 32 + lane, Space::global), access.when}, converged)) unknown |= 1u << lane;
  return unknown;
}

// An atomic write that an atomic read has seen is over, with or without a release. So a waiter may reset its flag.
bool GridShadow::was_polled(const Granule& granule, const Write& write, const Entry& later, const Clock& clock) {
  return is_atomic(write.access.effect) && std::ranges::any_of(granule.reads, [&](const Entry& read) {
           return is_atomic(read.access.effect) && read.serial > write.serial &&
                  read.access.bytes & write.access.bytes && unknown_lanes(read, later, clock) != read.access.lanes;
         });
}

void GridShadow::check_read(std::byte* address, const Entry& read, const Clock& clock) {
  Granule& granule = granules_[address];
  // Once the reader knows a store or a flag, the writes before it no longer matter. Its own share of a sum says nothing
  // about those of the others.
  uint16_t open = read.access.bytes;
  for (auto next = granule.writes.rbegin(); open && next != granule.writes.rend(); ++next) {
    const Write& write = *next;
    if (!(write.access.bytes & open) || !clash(write.access.effect, read.access.effect)) continue;
    if ((write.follower && write.publishes) || was_polled(granule, write, read, clock)) {
      open &= ~write.access.bytes;
    } else if (unknown_lanes(write, read, clock) != write.access.lanes) {
      if (read.access.engine == Engine::tma && write.access.engine == Engine::thread && !has_proxy_fence_ &&
          !unfenced_.address)
        unfenced_ = describe(address + std::countr_zero<uint16_t>(write.access.bytes & open), write, read);
      if (!is_atomic(write.access.effect)) open &= ~write.access.bytes;
    } else if (write.changed & open) {
      suspect(address, write.changed & open, write.before.data(), write, read);
      open &= ~write.changed;
    }
  }

  if (!granule.reads.empty()) {
    Entry& last = granule.reads.back();
    const bool same_bytes = last.access.bytes == read.access.bytes, same_lanes = last.access.lanes == read.access.lanes;
    if (last.history == read.history && are_alike(last.access, read.access) &&
        (same_bytes || (same_lanes && !is_atomic(read.access.effect)))) {
      last.access.lanes |= read.access.lanes;
      last.access.bytes |= read.access.bytes;
      last.serial = read.serial;
      return;
    }
  }
  granule.reads.push_back(read);
}

void GridShadow::check_write(Pending& pending) {
  Granule& granule = granules_[pending.granule];
  Write& write = pending.write;
  for (const int byte : Lanes(write.access.bytes))
    write.changed |= (write.before[byte] != pending.granule[byte]) << byte;
  const bool is_plain = write.access.effect == Effect::write;
  const auto racing_part = [&](Entry earlier, uint16_t bytes) {
    earlier.access.bytes &= bytes;
    const bool clashes = earlier.access.bytes && clash(earlier.access.effect, write.access.effect);
    const uint32_t lanes = clashes ? unknown_lanes(earlier, write, pending.clock) : 0;
    earlier.access.lanes = lanes & -lanes;
    return earlier;
  };

  if (const uint16_t bytes = is_plain ? write.changed : write.access.bytes; bytes && !race_.address)
    for (const Write& earlier : granule.writes) {
      const Entry part = racing_part(earlier, earlier.follower ? 0 : bytes);
      if (!part.access.lanes || was_polled(granule, earlier, write, pending.clock)) continue;
      race_ = describe(pending.granule + std::countr_zero(part.access.bytes), part, write);
      break;
    }
  if (write.changed) {
    for (Entry& read : granule.reads) {
      const Entry part = racing_part(read, write.changed);
      if (part.access.lanes) suspect(pending.granule, part.access.bytes, pending.granule, part, write);
      if (is_plain) read.access.bytes &= ~write.changed;
    }
    std::erase_if(granule.reads, [](const Entry& read) { return !read.access.bytes; });
  }
  record(granule, write);
}

// A store replaces what it changes. Of the atomics, those of the latest two clusters stand for all: an atomic comes
// after the earlier ones, which is why the last block to count may reset the counter.
void GridShadow::record(Granule& granule, Write& write) {
  const bool is_plain = write.access.effect == Effect::write;
  const uint16_t replaced = is_plain ? write.changed : write.access.bytes;
  if (!replaced && !granule.writes.empty()) {
    Write& last = granule.writes.back();
    if (last.history == write.history && are_alike(last.access, write.access) &&
        last.access.bytes == write.access.bytes) {
      last.access.lanes |= write.access.lanes;
      return;
    }
  }
  for (Write& earlier : replaced ? std::span(granule.writes) : std::span<Write>()) {
    if (!(earlier.access.bytes & replaced) || (!is_plain && !is_atomic(earlier.access.effect))) continue;
    if (!is_plain && earlier.history != write.history && (!earlier.follower || earlier.follower == write.history)) {
      earlier.follower = write.history;
      continue;
    }
    const uint16_t inherited = is_plain ? 0 : earlier.changed & replaced & ~write.changed;
    for (const int byte : Lanes(inherited)) write.before[byte] = earlier.before[byte];
    write.changed |= inherited;
    earlier.access.bytes &= ~replaced;
    earlier.changed &= ~replaced;
  }
  if (replaced) std::erase_if(granule.writes, [](const Write& earlier) { return !earlier.access.bytes; });
  granule.writes.push_back(write);
}

void GridShadow::suspect(std::byte* granule, uint16_t bytes, const std::byte* values, const Entry& earlier,
                         const Entry& later) {
  const Entry& read = writes(earlier.access.effect) ? later : earlier;
  const CallStack& statement = read.history->host->call_stack(read.access.site);
  Suspect& suspect = suspects_.try_emplace(statement, Suspect{{}, Substitution(statement)}).first->second;
  suspect.other_values.add(read.history->number, granule, bytes, values);
  if (const std::byte* address = granule + std::countr_zero(bytes);
      !suspect.race.address || address < suspect.race.address)
    suspect.race = describe(address, earlier, later);
}

GridShadow::Race GridShadow::describe(const std::byte* address, const Entry& earlier, const Entry& later) {
  const auto words = [](const Entry& entry) {
    return sim::describe(*entry.history->host, entry.access, entry.history->blocks);
  };
  const std::string name = later.history->host->memory().name_of(address, later.access.site);
  return {address, format("{}\n  {}\n  {}", name, words(earlier), words(later))};
}

}  // namespace tw::sim
