// The global memory of a launch. What it writes is copied first, so that the launch can be repeated.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "runtime/module.h"

namespace tw::sim {

class Tensors {
 public:
  struct Contents {
    std::vector<std::vector<std::byte>> tensors;
    std::map<std::byte*, std::byte> elsewhere;
  };

  explicit Tensors(std::span<const runtime::MemoryRange> ranges);

  // The index of a tensor that holds all these bytes, or -1.
  int find(const std::byte* begin, size_t bytes) const {
    for (size_t i = 0; i < ranges_.size(); ++i) {
      const size_t offset = begin - static_cast<const std::byte*>(ranges_[i].begin);
      if (offset < ranges_[i].bytes && bytes <= ranges_[i].bytes - offset) return static_cast<int>(i);
    }
    return -1;
  }
  // Null if there is no tensor.
  const runtime::MemoryRange* nearest(const std::byte* address) const;
  // "A[17]", followed by its name in each other tensor that holds the byte. There must be a tensor.
  std::string name_of(const std::byte* address) const;

  void prepare_write(int index) {
    if (!group(index).is_written) copy_group(index);
  }
  // For bytes in no tensor: a __device__ variable, or what a raw address points to.
  void prepare_write(std::byte* begin, size_t bytes);
  void restore();

  // Whether an asynchronous read of this tensor needs no record, since no run has written it or one that overlaps it.
  bool excuses_read(int index);
  // Whether a tensor was written after all, since the last call.
  bool regrets_excuse();

  // What the memory that was written holds now.
  Contents results() const;
  void assign(const Contents& results);
  // The first byte that differs from `results`, or null.
  const std::byte* difference(const Contents& results) const;

 private:
  struct State {
    std::atomic<bool> is_written = false, has_excused_read = false;  // of a group, in its first tensor
    std::vector<std::byte> backup;
  };
  size_t size() const { return ranges_.size(); }
  std::byte* data(size_t index) const { return static_cast<std::byte*>(const_cast<void*>(ranges_[index].begin)); }
  State& group(int index) { return states_[first_overlapping_[index]]; }
  void copy_group(int index);

  std::span<const runtime::MemoryRange> ranges_;
  std::deque<State> states_;
  std::vector<int> first_overlapping_;  // tensors that overlap form a group
  std::mutex mutex_;
  std::map<std::byte*, std::byte> backup_elsewhere_;
};

// "A[17]"
std::string element_name(std::string_view buffer, ptrdiff_t offset_bytes, int element_bits);

}  // namespace tw::sim
