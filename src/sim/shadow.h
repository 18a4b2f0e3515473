// The race check: who last wrote each byte, and who has read it since.
//
// Memory is cut into granules of 16 bytes, each with a short list of accesses. A new access is compared with those that
// share a byte with it. Unless both read, or both are atomic, the new one must know the old one (see order.h). Then a
// write replaces what it covers, and a read joins the list. Lanes that did the same at the same time share one entry,
// so a tile that eight warps read has eight entries a granule, not 256:
//
//   write  warp 0  lanes 00000002  bytes 00f0  time 3     thread 1 wrote bytes 4 to 7
//   read   warp 2  lanes ffffffff  bytes 00f0  time 9     all of warp 2 read them
//
// An asynchronous access takes place somewhere between its issue and its wait. So what comes before must be known at
// the issue, and what comes after must know the wait. The simulator moves the data at the issue and records an
// Operation, to which the wait adds its stamp. This covers every moment at which the hardware could do the work.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "sim/order.h"

namespace tw::sim {

enum class Effect : uint8_t { read, write, atomic_read, atomic_write };
enum class Engine : uint8_t { thread, cp_async, tma, wgmma, tcgen05 };

inline bool writes(Effect effect) { return effect == Effect::write || effect == Effect::atomic_write; }
inline bool is_atomic(Effect effect) { return effect >= Effect::atomic_read; }
inline bool clash(Effect a, Effect b) { return (writes(a) || writes(b)) && !(is_atomic(a) && is_atomic(b)); }

using Site = uint16_t;  // a call stack, by its number

// Some bytes of one granule.
struct Bytes {
  const std::byte* granule;
  uint16_t mask;

  // Those of a range that lie in its first granule.
  static Bytes at(const std::byte* begin, size_t bytes) {
    const size_t skipped = reinterpret_cast<uintptr_t>(begin) % 16;
    return {begin - skipped, static_cast<uint16_t>(((1u << std::min<size_t>(bytes, 16)) - 1) << skipped)};
  }
};

// Calls `visit(granule, mask)` for each granule that the range touches.
template <class Visit>
void for_each_granule(std::byte* begin, size_t bytes, Visit visit) {
  while (bytes > 0) {
    const size_t skipped = reinterpret_cast<uintptr_t>(begin) % 16, count = std::min(bytes, 16 - skipped);
    visit(begin - skipped, static_cast<uint16_t>(((1u << count) - 1) << skipped));
    begin += count;
    bytes -= count;
  }
}

struct Access {
  uint32_t when = 0;  // a thread's time; for the other engines, the number of an Operation
  uint32_t lanes = 0;
  Site site = 0;
  uint16_t bytes = 0;  // a mask within the granule
  uint16_t warp = 0;   // a group of 32 threads, however wide the target's warps are
  Effect effect = Effect::read;
  Engine engine = Engine::thread;
};

// Asynchronous work is over for those who know either stamp.
struct Operation {
  Stamp waited;     // its thread's wait, or its number among the wgmmas of its warpgroup
  Stamp signalled;  // the phase of an mbarrier, or its thread's tcgen05.commit
};

struct Conflict {
  enum class Kind : uint8_t {
    unordered,
    unfenced,         // ordered, but with no proxy fence
    unless_same,      // two stores: harmless if the second leaves `earlier.bytes` as they are
    unless_exchanged  // a plain read among atomics: harmless as the first guess of a compare-and-swap loop
  };
  Kind kind;
  Access earlier;  // one lane, and only the bytes in dispute
  std::byte* granule;
};

// One instruction's accesses.
struct Actor {
  Access access;
  int first_observer = 0, observers = 1;  // the threads, 32 apart, that must each know what came before
  Access last_known{};                    // tiles are mostly written all at once, so one check serves many granules
};

class Shadow {
 public:
  explicit Shadow(const Order& order) : order_(order) {}
  void reset();

  uint32_t new_operation(Operation operation = {});
  Operation& operation(uint32_t number) { return operations_[number]; }
  const std::vector<Operation>& operations() const { return operations_; }

  // Checks and records an access, adding to `conflicts`. Returns the first byte it read that nothing has written.
  std::byte* access(Actor& actor, Space space, std::byte* begin, size_t bytes, std::vector<Conflict>& conflicts);

  // Takes back a thread's plain reads of the granule around `address`.
  void forget_reads(int thread, const std::byte* address);

  // What is on record: the starts of the pages that were touched, and the accesses to a granule.
  static constexpr size_t page_bytes = 1024;
  static const std::byte* page_of(const std::byte* address) {
    return address - reinterpret_cast<uintptr_t>(address) % page_bytes;
  }
  std::vector<const std::byte*> pages() const;
  std::span<const Access> accesses_around(const std::byte* address) { return entries(granule_at(address)); }

 private:
  struct Granule {
    uint32_t first = 0;
    uint16_t size = 0, capacity = 0;
  };

  Granule& granule_at(const std::byte* address);
  std::span<Access> entries(const Granule& granule) { return {entries_.data() + granule.first, granule.size}; }
  uint16_t check(Actor& actor, Space space, Granule& granule, std::byte* address, std::vector<Conflict>& conflicts);
  uint32_t unknown_lanes(const Actor& actor, const Access& earlier, Space space, bool& lacks_fence) const;
  void record(Granule& granule, const Access& access, uint16_t kept_bytes);

  const Order& order_;
  std::vector<Operation> operations_;
  std::vector<Access> entries_;
  std::vector<Granule> granules_;
  std::unordered_map<uintptr_t, uint32_t> pages_;  // to the first granule
  std::array<std::pair<uintptr_t, uint32_t>, 256> recent_pages_{};
};

}  // namespace tw::sim
