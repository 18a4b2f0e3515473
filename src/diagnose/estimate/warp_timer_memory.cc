// Registers, shared memory and global memory.
#include <algorithm>
#include <cmath>

#include "diagnose/estimate/warp_timer.h"
#include "ir/rounding.h"
#include "layout/banks.h"

namespace tw::estimate {

std::span<WarpTimer::Value> WarpTimer::registers(const Buffer& buffer, const Exprs& indices, int64_t bytes) {
  Registers& held = registers_[storage(buffer)];
  if (held.elements.empty()) return {};
  if (held.first_use < 0) held.first_use = step_;
  held.last_use = step_;
  demand_.register_accesses += weight_ * active_->warps.size() * bytes / 4;
  const int64_t bits = storage(buffer)->type.total_bits(), size = std::ssize(held.elements);
  const int64_t offset = values_.offset(buffer, indices, active_->threads[0], 1)[0] % (size * bits);
  const int64_t first = floor_mod(offset * buffer->type.total_bits() / bits, size);
  return std::span(held.elements).subspan(first, std::clamp<int64_t>(bytes * 8 / bits, 1, size - first));
}

void WarpTimer::retire(Registers& registers, const Buffer& buffer) {
  if (registers.first_use < 0) return;
  register_changes_[registers.first_use] += size_bytes(buffer);
  register_changes_[registers.last_use] -= size_bytes(buffer);
}

const WarpTimer::Pattern& WarpTimer::pattern(const Buffer& buffer, const Exprs& indices, int64_t bytes) {
  const int64_t first = active_->warps[0] * target_.warp_lanes;
  const auto end = std::ranges::lower_bound(active_->threads, first + target_.warp_lanes);
  const auto [found, is_new] =
      patterns_.try_emplace(mix(reinterpret_cast<uintptr_t>(&indices), end - active_->threads.begin()));
  if (!is_new) return found->second;
  const Values offsets = values_.offset(buffer, indices, first, end[-1] - first + 1);
  Requests requests;
  for (auto thread = active_->threads.begin(); thread != end; ++thread) {
    const int64_t offset = offsets[*thread - first] % (int64_t{1} << 48);
    requests.push_back({*thread - first, floor_div(offset * buffer->type.total_bits(), 8)});
  }
  const double used = count_pieces(requests, 1) * bytes, least = std::ceil(used / line_bytes);
  if (buffer->scope == Scope::shared) return found->second = {least * bank_turns(requests, bytes), used};
  return found->second = {std::max<double>(least, count_pieces(requests, line_bytes)), used,
                          static_cast<double>(count_pieces(requests, sector_bytes))};
}

Traffic& WarpTimer::traffic(const Buffer& buffer) {
  const auto [found, is_new] = demand_.tensors.try_emplace(storage(buffer)->name);
  if (is_new) {
    found->second.size = buffer->type.total_bits() / 8.0;
    for (const Expr& extent : buffer->shape) found->second.size *= values_.of(extent, 0, 1)[0];
  }
  return found->second;
}

// When the last of these bytes have come through the port from L2, not counting the latency.
double WarpTimer::fetch(double start, double bytes) {
  return port_free_ = std::max(port_free_, start) + bytes / l2_bytes_per_cycle;
}

WarpTimer::Value WarpTimer::address_of(const Buffer& buffer, const Exprs& indices) {
  Value all{1};
  for (const Expr& index : std::span(indices).first(buffer->shape.size())) {
    const Value value = evaluate(index);
    all = {mix(all.base, value.base), static_cast<int64_t>(mix(all.offset, value.offset)),
           std::max(all.ready, value.ready)};
  }
  return all;
}

WarpTimer::Value WarpTimer::read(const Buffer& buffer, const Exprs& indices, int64_t bytes, bool is_uncached) {
  if (buffer->scope == Scope::local) {
    const std::span<Value> elements = registers(buffer, indices, bytes);
    if (elements.size() == 1) return elements[0];
    Value all{1};
    for (const Value& one : elements) all = {mix(all.base, one.id()) | 1, 0, std::max(all.ready, one.ready)};
    return all;
  }
  const Value address = address_of(buffer, indices);
  const LastStore& stored = last_stores_[storage(buffer)];
  const bool is_beside = address.base == stored.address.base;
  const uint64_t place = reinterpret_cast<uintptr_t>(storage(buffer).get());
  const uint64_t id = mix(mix(address.id(), place + bytes), mix(stored.value.id(), stretch_)) | 1;
  if (is_beside && address.offset == stored.address.offset && stored.time >= floor_) return stored.value;
  if (const auto known = computed_.find(id); known != computed_.end()) return {id, 0, known->second};

  const Pattern& moved = pattern(buffer, indices, bytes);
  const double start = std::max({floor_, address.ready, is_beside ? 0 : stored.time});
  double ready = start + shared_latency + 2 * moved.turns;
  issue(1, start);
  charge(load_store, moved.turns);
  if (buffer->scope == Scope::global) {
    const int64_t offset = values_.offset(buffer, indices, active_->threads[0], 1)[0] % (int64_t{1} << 48);
    const uint64_t sector = mix(place, offset * buffer->type.total_bits() / 8 / sector_bytes);
    const auto [arrival, is_miss] = arrivals_.try_emplace(sector);
    if (is_miss || is_uncached) ready = std::max(ready, fetch(start, active_->warps.size() * moved.bytes));
    if (is_miss) arrival->second = ready + memory_latency;
    const bool was_stored = stored.address.base != 0 && !is_miss;
    ready = std::max(ready + (was_stored || is_uncached ? l2_latency : 0), arrival->second);
    traffic(buffer).read += weight_ * active_->warps.size() * moved.bytes;
    if (is_miss || is_uncached) charge(l2_port, moved.bytes / l2_bytes_per_cycle);
  }
  return {id, 0, computed_[id] = ready};
}

void WarpTimer::write(const Buffer& buffer, const Exprs& indices, int64_t bytes, Value value) {
  if (buffer->scope == Scope::local) {
    // A constant in a variable is seldom one for long.
    uint64_t base = value.base != 0 ? value.base : mix(value.offset, 1);
    for (Value& element : registers(buffer, indices, bytes)) {
      element = {base, value.offset, value.ready};
      base = mix(base, 2);
    }
    return;
  }
  const Value address = address_of(buffer, indices);
  const Pattern& moved = pattern(buffer, indices, bytes);
  const double start = std::max({floor_, value.ready, address.ready});
  issue(1, start);
  charge(load_store, moved.turns);
  last_stores_[storage(buffer)] = {address, value, start};
  if (buffer->scope != Scope::global) return;
  traffic(buffer).written += weight_ * active_->warps.size() * moved.bytes;
  charge(l2_port, moved.sectors * sector_bytes / l2_bytes_per_cycle);
}

}  // namespace tw::estimate
