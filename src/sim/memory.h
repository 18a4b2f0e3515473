// A cluster's view of memory. Every access comes here, and is checked for bounds, alignment and races.
#pragma once

#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "sim/shadow.h"
#include "sim/thread.h"

namespace tw::sim {

class GridShadow;

// As on an H100: dynamic shared memory starts here, and a shared address has the block's rank in its top byte.
constexpr uint32_t dynamic_shared_begin = 1024;
constexpr int rank_shift = 24;

class Memory {
 public:
  explicit Memory(Cluster& cluster);
  void reset();

  // From shared addresses to host addresses and back. Nothing is checked until the access.
  std::byte* own_shared(const Thread& thread, uint64_t address) const;
  std::byte* cluster_shared(Thread& thread, uint64_t address) const;
  uint32_t shared_address(const Thread& thread, const std::byte* address) const;
  bool is_shared(const std::byte* address) const { return static_cast<size_t>(address - windows_) < window_bytes_; }
  Block& owner(const std::byte* shared) const;

  // The block's copy of a __shared__ variable; with no bytes, its dynamic shared memory.
  std::byte* variable(Thread& thread, int number, const char* name, size_t bytes, size_t alignment);

  Actor actor(Thread& thread, Effect effect, Engine engine = Engine::thread, uint32_t operation = 0) const;
  // Call before the bytes are touched.
  void access(Thread& thread, Actor& actor, std::byte* begin, size_t bytes, size_t alignment);
  void access(Thread& thread, Effect effect, std::byte* begin, size_t bytes, size_t alignment) {
    if (!on_stack_of(thread, begin)) return access_beyond_stack(thread, effect, begin, bytes, alignment);
    const ptrdiff_t end = reinterpret_cast<std::byte*>(thread.self) - begin,
                    start = end - static_cast<ptrdiff_t>(bytes);
    if (!thread.self->watch_stack || start < 0 || bytes == 0) return;
    if (const RegisterWatch::Hold* hold = thread.registers.hold_against(start, end, writes(effect)))
      report_held(thread, *hold, writes(effect));
    thread.registers.note_access(start, end, writes(effect));
  }
  // An asynchronous read of global memory. Tensors that the launch does not write, as most are, need no record.
  void stream_from(Thread& thread, Actor& actor, std::byte* begin, size_t bytes, size_t alignment);

  // Reports the conflicts whose harm depended on what the thread did next. Call before another thread runs.
  void settle() {
    if (!suspects_.empty()) judge_suspects();
    if (grid_shadow_) settle_grid();
  }
  void begin_compare_and_swap(Thread& thread, const std::byte* address);

  Shadow& shadow() { return shadow_; }
  std::string name_of(const std::byte* address, Site site) const;
  // The first read of shared or tensor memory that nothing wrote, in words; empty if there was none.
  const std::string& unwritten_read() const { return unwritten_read_; }
  void note_unwritten_read(std::string_view memory, const std::string& what, const std::string& reader);

 private:
  struct Suspect {
    Conflict conflict;
    Access access;
    std::array<std::byte, 16> before;
  };

  void access_beyond_stack(Thread& thread, Effect effect, std::byte* begin, size_t bytes, size_t alignment);
  void check_shared_bounds(Thread& thread, const Access& access, const std::byte* begin, size_t bytes) const;
  bool check_global_bounds(Thread& thread, const Access& access, std::byte* begin, size_t bytes);
  void check_alignment(const Access& access, const std::byte* begin, size_t bytes, size_t alignment) const;
  void note_early_access(const Access& access, const std::byte* begin) const;
  void judge_suspects();
  void settle_grid();
  [[noreturn]] void report_held(Thread& thread, const RegisterWatch::Hold& hold, bool write) const;
  [[noreturn]] void report(const Conflict& conflict, const Access& access) const;

  Cluster& cluster_;
  std::unique_ptr<std::byte[]> storage_;
  std::byte* windows_;
  size_t window_bytes_;
  Shadow shadow_;
  std::vector<Conflict> conflicts_;
  std::vector<Suspect> suspects_;
  GridShadow* grid_shadow_ = nullptr;
  std::unordered_set<uintptr_t> mapped_pages_;
  std::string unwritten_read_;
};

}  // namespace tw::sim
