// The threads of one cluster (for most kernels, one block), each on a fiber, and the order in which they run.
//
// A thread runs until it has to wait. Then another lane of its warp goes on, or, by the seed, another warp.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "sim/flags.h"
#include "sim/memory.h"
#include "sim/program.h"
#include "sim/tensors.h"
#include "sim/thread.h"
#include "sim/unchecked.h"

namespace tw::sim {

class GridOrder;
class GridShadow;
class Substitution;
class TensorMemory;

// One pass over a launch's grid.
struct Run {
  const Program& program;
  const Kernel& kernel;
  const runtime::Launch& launch;
  runtime::Dim3 cluster;
  uint64_t seed;
  Tensors& tensors;
  Unchecked& unchecked;
  std::byte filling;  // of fresh shared memory
  bool prints;
  void (*check_interrupt)();
  int late_warp = -1;  // in each cluster, it lets all others run before it looks at an mbarrier's parity

  // Only for a run in which one cluster runs at a time.
  GridOrder* grid_order = nullptr;
  GridShadow* grid_shadow = nullptr;
  Substitution* substitution = nullptr;
  bool takes_turns = false;  // a cluster gives way to the others after each release

  // The driver gives a cooperative launch some zeroed memory, in which its grid barrier counts.
  mutable std::array<uint64_t, 4> workspace{};

  // Metal has dynamic shared memory only through a parameter.
  uint32_t dynamic_shared_bytes() const { return kernel.has_dynamic_shared ? launch.shared_bytes : 0; }

  // An error's text, ending with what is needed to repeat it.
  std::string conclude(std::string_view message, std::string_view hint) const;
};

class Cluster {
 public:
  explicit Cluster(const Run& run);
  Cluster(const Cluster&) = delete;
  ~Cluster();

  // ---- for the grid ----

  void start(uint64_t number);
  // Returns true once all threads have exited, and false if they give way or only poll memory that others may change.
  // Throws the first fault. Now and then it calls `breathe`, which may throw too.
  bool advance(const std::function<void()>& breathe);
  uint64_t number() const { return number_; }
  uint64_t events() const { return events_; }  // stands still while the threads only poll
  uint64_t idle_polls() const { return idle_polls_; }
  uint64_t steps() const { return steps_; }
  // Takes a cluster that has not started out of the grid, and returns its number.
  std::function<std::optional<uint64_t>()> cancel_another;

  // ---- for the running thread ----

  void block(Thread& thread, Wait wait);
  void wake(Warp& warp, LaneMask lanes);
  void wake_all(std::vector<Thread*>& threads);
  // Lets every other thread run as far as it can.
  void pause(Thread& thread, Wait wait);
  // Notes that the thread read `value` at `address`. If it did so just before, it is spinning, and pauses.
  void poll(Thread& thread, const void* address, uint64_t value, Wait wait = {});
  // An atomic access has read `value`.
  void observe(Thread& thread, const std::byte* address, size_t bytes, uint64_t value);
  // Ends `advance` as soon as the running thread waits.
  void give_way() { gives_way_ = true; }
  void note_event() { ++events_; }
  // Counts a call into the simulator, and once in a while lets `advance` breathe. No other thread runs meanwhile.
  void count_step(Thread& thread) {
    if (++steps_ % (1 << 18) != 0) return;
    breathing_ = &thread;
    switch_fiber(thread.fiber, scheduler_);
  }

  // Waits until the `lanes` of the warp have come to the same `meeting`. One of them gets the lanes that came; the
  // others stay blocked until that one wakes them, and get 0.
  enum class Exited : uint8_t { excused, missed };
  uint32_t meet(Thread& thread, const void* meeting, uint32_t lanes, Exited exited);

  // Lets `lanes`, which are at a meeting, leave it. Apart from the running thread they stay blocked.
  void end_meeting(Warp& warp, LaneMask lanes);

  // Ends the cluster with this error. The threads' stacks are dropped as they are.
  [[noreturn]] void abandon(Thread& thread);
  void keep_error(std::exception_ptr error) { error_ = std::move(error); }

  // Where the thread is.
  Site site(const Thread& thread);
  const CallStack& call_stack(Site site) const { return call_stacks_[site]; }

  const Run& run() const { return run_; }
  const Arch& arch() const { return run_.program.arch(); }
  Order& order() { return order_; }
  Memory& memory() { return memory_; }
  const Memory& memory() const { return memory_; }
  TensorMemory& tensor_memory();  // made on first use
  runtime::Dim3 first_block_of(uint64_t cluster) const;
  std::span<Block> blocks() { return blocks_; }
  std::span<Warp> warps() { return warps_; }
  std::span<Thread> threads() { return threads_; }
  const Thread& thread(int id) const { return threads_[id]; }
  int alive() const { return alive_; }

  std::unordered_map<const std::byte*, Mbarrier> mbarriers;
  std::set<int> unawaited_warps;  // a phase of an mbarrier ended without knowing that they had seen the one before
  ClusterBarrier barrier;
  Flags flags{*this};
  bool follows_previous_launch = false;  // until a thread waits for that launch, it may still be running
  struct {
    int granted = 0;
    Stamp refusal;  // the phase that brings the first one
  } cancellations;
  uint64_t ticks = 0;
  std::string last_printed;

 private:
  static void thread_main();
  void retire(Thread& thread);
  Thread* pick();
  void resume(Fiber& from, Thread* next);
  void settle_on(Thread& thread, std::byte* stack);
  uint64_t random();

  const Run& run_;
  std::vector<Block> blocks_;
  std::vector<Warp> warps_;
  std::vector<Thread> threads_;
  Order order_;
  Memory memory_;
  std::unique_ptr<TensorMemory> tensor_memory_;

  uint64_t number_ = 0, random_ = 0, events_ = 0, idle_polls_ = 0, steps_ = 0;
  Thread* breathing_ = nullptr;
  int alive_ = 0, rounds_left_ = 0;
  bool gives_way_ = false;
  Warp* current_ = nullptr;
  std::vector<Warp*> queue_;
  std::vector<Thread*> paused_;
  std::vector<std::byte*> stacks_, free_stacks_;
  Fiber scheduler_;
  std::exception_ptr error_;

  std::vector<CallStack> call_stacks_;
  std::unordered_map<uint64_t, Site> sites_;  // by the hash of the call stack
  std::array<std::pair<uint64_t, Site>, 256> recent_sites_{};
};

}  // namespace tw::sim
