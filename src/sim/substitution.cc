#include "sim/substitution.h"

#include <utility>

#include "sim/cluster.h"
#include "sim/lanes.h"

namespace tw::sim {

void Substitution::add(uint64_t cluster, std::byte* granule, uint16_t bytes, const std::byte* values) {
  Granule& other = clusters_[cluster][granule];
  for (const int byte : Lanes(bytes & ~other.bytes)) other.values[byte] = values[byte];
  other.bytes |= bytes;
}

void Substitution::Granule::swap_with(std::byte* memory, uint16_t mask) {
  for (const int byte : Lanes(mask)) std::swap(memory[byte], values[byte]);
}

void Substitution::access(const Cluster& cluster, const Access& access, std::byte* begin, size_t bytes) {
  auto& granules = clusters_[cluster.number()];
  for_each_granule(begin, bytes, [&](std::byte* granule, uint16_t mask) {
    const auto found = granules.find(granule);
    if (found == granules.end()) return;
    Granule& other = found->second;
    const bool shows = !writes(access.effect) && cluster.call_stack(access.site) == statement_;
    const uint16_t toggled = mask & (shows ? other.bytes & ~other.shown : other.shown);
    other.swap_with(granule, toggled);
    other.shown ^= toggled;
  });
}

void Substitution::exchange(uint64_t cluster) {
  for (auto& [granule, other] : clusters_[cluster]) other.swap_with(granule, other.shown);
}

}  // namespace tw::sim
