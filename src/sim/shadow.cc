#include "sim/shadow.h"

#include <algorithm>

#include "sim/lanes.h"

namespace tw::sim {
namespace {

bool in_async_proxy(const Access& access) { return access.engine >= Engine::tma; }
bool is_plain(const Access& access, Effect effect) {
  return access.engine == Engine::thread && access.effect == effect;
}
bool same_source(const Access& a, const Access& b) {
  return a.warp == b.warp && a.effect == b.effect && a.engine == b.engine;
}

}  // namespace

void Shadow::reset() {
  operations_.clear();
  entries_.clear();
  granules_.clear();
  pages_.clear();
  recent_pages_ = {};
}

uint32_t Shadow::new_operation(Operation operation) {
  operations_.push_back(operation);
  return operations_.size() - 1;
}

Shadow::Granule& Shadow::granule_at(const std::byte* address) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  const uintptr_t page = number / page_bytes;
  auto& [recent, first] = recent_pages_[(page ^ page >> 8) % recent_pages_.size()];
  if (recent != page) {
    const auto [found, added] = pages_.try_emplace(page, granules_.size());
    if (added) granules_.resize(granules_.size() + page_bytes / 16);
    recent = page;
    first = found->second;
  }
  return granules_[first + number % page_bytes / 16];
}

uint32_t Shadow::unknown_lanes(const Actor& actor, const Access& earlier, Space space, bool& lacks_fence) const {
  const bool needs_fence = in_async_proxy(actor.access) && !in_async_proxy(earlier) && writes(earlier.effect);
  const bool overtakes_read =
      actor.access.engine == Engine::tma && space == Space::shared && is_plain(earlier, Effect::read);
  uint32_t unknown = 0;
  for (int i = 0; i < actor.observers; ++i) {
    const int observer = actor.first_observer + 32 * i;
    const auto check = [&](uint32_t lanes, Stamp first, Stamp second) {
      const bool ordered = order_.knows(observer, first) || order_.knows(observer, second);
      if (ordered && (!needs_fence || order_.knows_through_fence(observer, first, space) ||
                      order_.knows_through_fence(observer, second, space)))
        return;
      if (!unknown) lacks_fence = ordered;
      unknown |= lanes;
    };
    if (earlier.engine != Engine::thread) {
      check(earlier.lanes, operations_[earlier.when].waited, operations_[earlier.when].signalled);
    } else if (writes(earlier.effect) ||
               !order_.knows(observer, {order_.warp_agent(earlier.warp * 32), earlier.when})) {
      for (const int lane : Lanes(earlier.lanes)) {
        const int thread = earlier.warp * 32 + lane;
        check(1u << lane, {order_.agent(thread, space), earlier.when},
              {is_atomic(earlier.effect) ? order_.atomics_agent(thread) : -1, earlier.when});
      }
    }
    if (overtakes_read && !unknown && !order_.knows_read_through_fence(observer, earlier.warp, earlier.when)) {
      lacks_fence = true;
      unknown = earlier.lanes;
    }
  }
  return unknown;
}

// Returns the bytes that nothing has written.
uint16_t Shadow::check(Actor& actor, Space space, Granule& granule, std::byte* address,
                       std::vector<Conflict>& conflicts) {
  const Access& access = actor.access;
  const size_t first_conflict = conflicts.size();
  uint16_t written = 0, known_stores = 0, racing_stores = 0;
  for (const Access& earlier : entries(granule)) {
    const uint16_t common = earlier.bytes & access.bytes;
    if (!common) continue;
    if (writes(earlier.effect)) written |= common;
    if (!clash(earlier.effect, access.effect)) continue;

    const Access& last = actor.last_known;
    const bool as_before = last.when == earlier.when && last.lanes == earlier.lanes && same_source(last, earlier);
    bool lacks_fence = false;
    const uint32_t unknown = as_before ? 0 : unknown_lanes(actor, earlier, space, lacks_fence);
    if (is_plain(earlier, Effect::write) && unknown != earlier.lanes) known_stores |= common;
    if (!unknown) {
      actor.last_known = earlier;
      continue;
    }
    if (is_plain(earlier, Effect::write)) racing_stores |= common;
    Conflict conflict{lacks_fence ? Conflict::Kind::unfenced : Conflict::Kind::unordered, earlier, address};
    conflict.earlier.lanes = unknown & -unknown;
    conflict.earlier.bytes = common;
    conflicts.push_back(conflict);
  }

  // Stores that share a byte in the list all stored the same value, so a reader needs to know only one of them.
  uint16_t kept_bytes = 0;
  for (size_t i = first_conflict; i < conflicts.size(); ++i) {
    Access& earlier = conflicts[i].earlier;
    if (!writes(access.effect) && is_plain(earlier, Effect::write)) earlier.bytes &= ~known_stores;
    if (is_plain(access, Effect::read) && is_plain(earlier, Effect::atomic_write))
      conflicts[i].kind = Conflict::Kind::unless_exchanged;
    if (is_plain(access, Effect::write) && earlier.engine == Engine::thread && !is_atomic(earlier.effect) &&
        !(earlier.bytes & ~racing_stores)) {
      conflicts[i].kind = Conflict::Kind::unless_same;
      kept_bytes |= earlier.bytes;
    }
  }
  if (conflicts.size() > first_conflict) std::erase_if(conflicts, [](const Conflict& c) { return !c.earlier.bytes; });
  record(granule, access, kept_bytes);
  return access.bytes & ~written;
}

void Shadow::record(Granule& granule, const Access& access, uint16_t kept_bytes) {
  const auto is_sibling = [&](const Access& other) {
    return other.when == access.when && other.site == access.site && same_source(other, access);
  };
  const uint16_t replaced = access.effect == Effect::write ? access.bytes & ~kept_bytes : 0;
  Access added = access;
  for (Access& entry : entries(granule)) {
    entry.bytes &= ~replaced;
    if (!(entry.lanes & access.lanes) || !is_sibling(entry)) continue;
    if (!replaced && !(access.bytes & ~entry.bytes)) return;
    if (entry.lanes == access.lanes) added.bytes |= entry.bytes;
  }

  // The lane's earlier accesses of this kind are implied by the new one.
  uint16_t size = 0;
  Access* list = entries_.data() + granule.first;
  for (Access entry : entries(granule)) {
    if (same_source(entry, access) && !(entry.bytes & ~added.bytes)) entry.lanes &= ~access.lanes;
    if (entry.bytes == added.bytes && is_sibling(entry)) {
      added.lanes |= entry.lanes;
    } else if (entry.lanes && entry.bytes) {
      list[size++] = entry;
    }
  }
  if (size == granule.capacity) {
    if (size >= 1 << 15) --size;  // forgetting an entry can hide a race, but never invents one
    granule.capacity = std::clamp(2 * granule.capacity, 2, 1 << 15);
    const size_t first = entries_.size();
    entries_.resize(first + granule.capacity);
    std::copy_n(entries_.data() + granule.first, size, entries_.data() + first);
    granule.first = first;
  }
  entries_[granule.first + size] = added;
  granule.size = size + 1;
}

std::byte* Shadow::access(Actor& actor, Space space, std::byte* begin, size_t bytes, std::vector<Conflict>& conflicts) {
  std::byte* unwritten = nullptr;
  for_each_granule(begin, bytes, [&](std::byte* granule, uint16_t mask) {
    actor.access.bytes = mask;
    const uint16_t fresh = check(actor, space, granule_at(granule), granule, conflicts);
    if (fresh && !unwritten) unwritten = granule + std::countr_zero(fresh);
  });
  return unwritten;
}

std::vector<const std::byte*> Shadow::pages() const {
  std::vector<const std::byte*> starts;
  starts.reserve(pages_.size());
  for (const auto& [page, first] : pages_) starts.push_back(reinterpret_cast<const std::byte*>(page * page_bytes));
  return starts;
}

void Shadow::forget_reads(int thread, const std::byte* address) {
  for (Access& entry : entries(granule_at(address)))
    if (entry.warp == thread / 32 && is_plain(entry, Effect::read)) entry.lanes &= ~(1u << thread % 32);
}

}  // namespace tw::sim
