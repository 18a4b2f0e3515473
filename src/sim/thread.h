// The state of GPU threads, warps and blocks.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "runtime/module.h"
#include "sim/embedded/abi.h"
#include "sim/fiber.h"
#include "sim/lanes.h"
#include "sim/order.h"
#include "sim/registers.h"

namespace tw::sim {

class Cluster;
struct Block;
struct Frame;
struct Thread;
struct Warp;

// A thread's asynchronous work of one kind, in the groups that its commits form.
struct Groups {
  struct Item {
    uint32_t work, group;
  };
  std::vector<Item> pending;
  uint32_t committed = 0;

  void reset() {
    pending.clear();
    committed = 0;
  }
  bool has_open_work() const { return !pending.empty() && pending.back().group == committed; }
  void add(uint32_t work) { pending.push_back({work, committed}); }

  // Finishes all committed groups but the newest `left`.
  template <class Finish>
  void wait(uint64_t left, Finish finish) {
    auto item = pending.begin();
    for (; item != pending.end() && item->group + left < committed; ++item) finish(item->work);
    pending.erase(pending.begin(), item);
  }
};

// What a blocked thread waits for, put into words only if there is a deadlock.
struct Wait {
  std::string (*describe)(const Thread&) = nullptr;
  const void* object = nullptr;
  uint32_t detail = 0;
};

struct Thread {
  Cluster* cluster;
  Block* block;
  Warp* warp;
  int id;     // in the cluster, as Order counts
  int index;  // in the block
  int lane;

  enum class State : uint8_t { fresh, started, exited } state;
  Fiber fiber;
  std::byte* stack;
  TwSimThread* self;
  const void* caller;  // the frame through which the kernel last called the simulator
  Frame* frame;        // the asm statement that is running
  Wait wait;

  // A meeting of lanes that this thread has come to.
  const void* meeting;
  uint32_t meeting_lanes;

  // For HIP and Metal: the builtin that is running and its place, and the times of the latest fences.
  const TwSimCall* call;
  Site call_site;
  Fenced fenced_for_warp, fenced_for_block;

  std::array<uint64_t, 4> recent_polls;
  Time fence_time;        // its relaxed atomics and arrivals release what it wrote up to then; 0 before its first fence
  bool has_tensor_fence;  // after tcgen05.fence::before_thread_sync they pass on what it knows, but not what it wrote
  uint32_t cluster_arrivals, cluster_waits;
  Groups copies, bulk_reads, bulk_writes, wgmmas;
  Stamp copy_arrivals;  // its latest cp.async.mbarrier.arrive
  Site bulk_site;
  RegisterWatch registers;

  LaneMask bit() const { return LaneMask{1} << lane; }
  bool has_fenced() const { return fence_time || has_tensor_fence; }
};

inline bool on_stack_of(const Thread& thread, const std::byte* address) {
  return static_cast<size_t>(address - thread.stack) >> TW_SIM_STACK_BITS == 0;
}

// Also AMD's wavefront and Apple's SIMD-group.
struct Warp {
  int id;
  Thread* lanes;
  LaneMask present, alive, ready, meeting;
  bool queued;
  int registers;                           // for each thread; setmaxnreg changes it
  uint32_t barrier_votes, barrier_voters;  // of the barrier that last let it go
};

struct NamedBarrier {
  uint32_t expected = 0, arrived = 0, votes = 0, voters = 0;
  Site site = 0;  // of the latest arrival
  std::vector<Warp*> waiting;
  Signal signal;
};

struct Mbarrier {
  std::byte* address = nullptr;
  int agent = 0;
  uint32_t count = 0, pending = 0, phase = 0;
  int64_t pending_bytes = 0;
  Signal signal;
  Clock completed;  // what was known when the last phase ended
  std::vector<Thread*> waiting;
  std::vector<Stamp> looks;  // the waits by parity that have passed during this phase

  Stamp initialised;
  Site init_site = 0, copy_site = 0;
  bool init_fenced = false;
  uint32_t phases_seen = 0, phases_with_copies = 0;  // a block may not end before it has seen its copies arrive
  int copy_thread = 0;

  Stamp current_phase() const { return {agent, phase + 1}; }
};

struct Warpgroup {
  int warps_arrived = 0;
  Time wgmmas = 0;
};

struct SharedVariable {
  int number;
  const char* name;
  uint32_t address, bytes;
};

struct Block {
  runtime::Dim3 index{};
  int rank = 0;  // in the cluster
  int threads = 0, alive = 0;
  std::byte* shared = nullptr;  // where shared address 0 would be
  uint32_t shared_end = 0;
  std::vector<SharedVariable> variables;
  std::array<NamedBarrier, 16> barriers;
  std::array<Warpgroup, 8> warpgroups;
  int spare_registers = 0;  // for each lane
  std::vector<Thread*> waiting_for_registers;
};

struct ClusterBarrier {
  uint32_t phase = 0;
  int arrived = 0;
  Signal signal;
  Clock completed;
  std::vector<Thread*> waiting;
};

}  // namespace tw::sim
