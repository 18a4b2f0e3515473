#include "sim/tensors.h"

#include <algorithm>
#include <numeric>

#include "support/format.h"

namespace tw::sim {

Tensors::Tensors(std::span<const runtime::MemoryRange> ranges)
    : ranges_(ranges), states_(ranges.size()), first_overlapping_(ranges.size()) {
  std::iota(first_overlapping_.begin(), first_overlapping_.end(), 0);
  for (size_t i = 0; i < size(); ++i)
    for (size_t j = 0; j < i; ++j)
      if (data(i) < data(j) + ranges[j].bytes && data(j) < data(i) + ranges[i].bytes)
        std::ranges::replace(first_overlapping_, int{first_overlapping_[i]}, int{first_overlapping_[j]});
}

const runtime::MemoryRange* Tensors::nearest(const std::byte* address) const {
  const auto distance = [&](const runtime::MemoryRange& range) {
    const ptrdiff_t offset = address - static_cast<const std::byte*>(range.begin);
    return offset < 0 ? -offset : std::max<ptrdiff_t>(0, offset + 1 - static_cast<ptrdiff_t>(range.bytes));
  };
  return ranges_.empty() ? nullptr : &*std::ranges::min_element(ranges_, {}, distance);
}

std::string Tensors::name_of(const std::byte* address) const {
  const runtime::MemoryRange* first = nearest(address);
  std::string names;
  for (const runtime::MemoryRange& range : ranges_) {
    const ptrdiff_t offset = address - static_cast<const std::byte*>(range.begin);
    if (&range == first || static_cast<size_t>(offset) < range.bytes)
      names += (names.empty() ? "" : ", which is also ") + element_name(range.name, offset, range.element_bits);
  }
  return names;
}

void Tensors::copy_group(int index) {
  const std::lock_guard lock(mutex_);
  if (group(index).is_written) return;
  for (size_t i = 0; i < size(); ++i)
    if (first_overlapping_[i] == first_overlapping_[index])
      states_[i].backup.assign(data(i), data(i) + ranges_[i].bytes);
  group(index).is_written = true;
}

void Tensors::prepare_write(std::byte* begin, size_t bytes) {
  const std::lock_guard lock(mutex_);
  for (std::byte& byte : std::span(begin, bytes)) backup_elsewhere_.try_emplace(&byte, byte);
}

void Tensors::restore() {
  for (size_t i = 0; i < size(); ++i) std::ranges::copy(states_[i].backup, data(i));
  for (const auto& [address, value] : backup_elsewhere_) *address = value;
}

bool Tensors::excuses_read(int index) {
  State& state = group(index);
  if (state.is_written) return false;
  if (!state.has_excused_read) state.has_excused_read = true;
  return true;
}

bool Tensors::regrets_excuse() {
  bool regrets = false;
  for (State& state : states_) regrets |= state.has_excused_read.exchange(false) && state.is_written;
  return regrets;
}

Tensors::Contents Tensors::results() const {
  Contents contents{.elsewhere = backup_elsewhere_};
  for (size_t i = 0; i < size(); ++i) contents.tensors.emplace_back(data(i), data(i) + states_[i].backup.size());
  for (auto& [address, value] : contents.elsewhere) value = *address;
  return contents;
}

void Tensors::assign(const Contents& results) {
  restore();
  for (size_t i = 0; i < size(); ++i) std::ranges::copy(results.tensors[i], data(i));
  for (const auto& [address, value] : results.elsewhere) *address = value;
}

const std::byte* Tensors::difference(const Contents& results) const {
  for (size_t i = 0; i < size(); ++i) {
    const std::vector<std::byte>& expected = results.tensors[i].empty() ? states_[i].backup : results.tensors[i];
    const auto [wanted, found] = std::ranges::mismatch(expected, std::span(data(i), expected.size()));
    if (wanted != expected.end()) return &*found;
  }
  for (const auto& [address, original] : backup_elsewhere_) {
    const auto written = results.elsewhere.find(address);
    if (*address != (written == results.elsewhere.end() ? original : written->second)) return address;
  }
  return nullptr;
}

std::string element_name(std::string_view buffer, ptrdiff_t offset_bytes, int element_bits) {
  const ptrdiff_t bits = std::max(element_bits, 1), offset = offset_bytes * 8;
  return format("{}[{}]", buffer, offset / bits - (offset % bits < 0));
}

}  // namespace tw::sim
