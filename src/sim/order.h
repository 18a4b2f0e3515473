// Happens-before among the threads of a cluster and the units that work for them, by vector clocks.
//
// Each agent stamps what it does with a time. A thread's clock holds, for each agent, the latest time that it is known
// to come after. Say thread 0 writes x, arrives on a barrier and writes y, while thread 1 waits on the barrier:
//
//   thread 0   write x, stamp (0, 1)    release: the barrier's signal gets [0] = 1    write y, stamp (0, 2)
//   thread 1                            acquire: its clock gets [0] = 1
//
// Thread 1 now knows (0, 1) and not (0, 2), so it may read x, and reading y is a race, in whichever order the simulator
// happened to run the two. The agents are:
//
//   a thread      its ordinary accesses, and the waits that end its own cp.async and bulk copies;
//   a warp        its convergence. A shuffle, vote or MMA orders the lanes' earlier reads, which must have their values
//                 by then, but publishes no write;
//   a warpgroup   its wgmmas, counted as they are issued;
//   an mbarrier   its phases, which is how the end of a TMA load becomes known.
//
// flags.h adds an agent for a thread's atomics alone, grid_order.h agents for what other clusters release, and
// tcgen05/tensor_order.h agents for the work on tensor memory.
//
// Clocks are immutable and shared: after a barrier all its threads point to the same one.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace tw::sim {

using Time = uint32_t;
using Clock = std::shared_ptr<const std::vector<Time>>;

struct Stamp {
  int agent = -1;  // nobody knows a stamp without an agent
  Time time = 0;
};

inline bool holds(const Clock& clock, Stamp stamp) {
  return clock && static_cast<size_t>(stamp.agent) < clock->size() && (*clock)[stamp.agent] >= stamp.time;
}

// What a thread knew at some moment. It is cheaper to keep than a Signal, since it shares the clock.
struct Knowledge {
  Clock clock;
  std::array<Stamp, 5> stamps{};  // the last is free for the caller's use

  Stamp own() const { return stamps.front(); }
};

enum class Space : uint8_t { shared, global };

// For each space, the time up to which a thread's writes are ready for a barrier to publish.
using Fenced = std::array<Time, 2>;

// What those who arrived on a barrier knew.
class Signal {
 public:
  void add(Stamp stamp);
  void add(const Clock& clock);
  void add(const Knowledge& knowledge);
  bool holds(Stamp stamp) const {
    return static_cast<size_t>(stamp.agent) < times_.size() && times_[stamp.agent] >= stamp.time;
  }
  const Clock& clock();
  bool empty() const { return times_.empty(); }
  void clear();

 private:
  std::vector<Time> times_;
  Clock last_added_, snapshot_;
};

// Threads are numbered through the cluster, each block starting at a multiple of 128.
class Order {
 public:
  // Where a barrier may order one space and not the other, each thread has a second agent for global memory.
  void reset(int threads, int warp_lanes = 32, bool spaces_apart = false);

  Stamp now(int thread) const { return {thread, views_[thread].time}; }
  int agent(int thread, Space space) const { return space == Space::global ? thread + global_agents_ : thread; }
  int warp_agent(int thread) const { return threads_ + (thread >> warp_shift_); }
  int warpgroup_agent(int thread) const { return threads_ + threads_ / 32 + thread / 128; }
  int new_agent() { return agents_++; }
  // The agent that stands for a thread's atomic accesses alone. It is -1 until it is claimed.
  int atomics_agent(int thread) const { return views_[thread].atomics_agent; }
  int claim_atomics_agent(int thread) {
    int& agent = views_[thread].atomics_agent;
    return agent < 0 ? agent = new_agent() : agent;
  }

  const Clock& clock(int thread) const { return views_[thread].clock; }
  // What the thread knows, with its own accesses up to `time`.
  Knowledge knowledge(int thread, Time time) const;

  bool knows(int thread, Stamp stamp) const {
    const View& view = views_[thread];
    if (stamp.agent == thread || stamp.agent == thread + global_agents_ || holds(view.clock, stamp)) return true;
    if (stamp.agent == warp_agent(thread)) return converged_[thread >> warp_shift_] >= stamp.time;
    return stamp.agent == warpgroup_agent(thread) && view.wgmmas_done >= stamp.time;
  }

  // Here `warp` counts groups of 32 threads.
  void release(int warp, uint32_t lanes, Signal& signal);
  void release(int thread, Signal& signal) { release(thread / 32, 1u << thread % 32, signal); }
  // Passes on what the thread knows, but of its own writes only those that it has fenced.
  void release_fenced(int thread, const Fenced& fenced, Signal& signal);
  // Returns a time that all the thread's earlier accesses have, and none of its later ones.
  Time tick(int thread) { return std::exchange(views_[thread].time, ++latest_); }
  void acquire(int thread, const Clock& clock);
  void converge(int warp);
  void finish_wgmmas(int thread, Time count) { views_[thread].wgmmas_done = count; }

  // TMA and wgmma see an ordinary write only if a proxy fence lies between the two, on either side of the barrier.
  void fence_proxy(int thread, Space space);
  bool knows_through_fence(int thread, Stamp write, Space space) const;
  // TMA may likewise overtake an ordinary read of shared memory. A warp's loads keep their order, so any lane's fence
  // serves.
  bool knows_read_through_fence(int thread, int warp, Time when) const;

 private:
  struct Fences {
    std::vector<Time> times;
    Clock known_at_last;
  };
  struct View {
    Clock clock;
    Time time = 1, wgmmas_done = 0;
    int atomics_agent = -1;
  };

  int threads_ = 0, agents_ = 0, global_agents_ = 0, warp_shift_ = 5;
  Time latest_ = 1;  // threads draw their times from one counter, so that lanes that meet can share one
  std::vector<View> views_;
  std::vector<std::array<Fences, 2>> fences_;
  std::vector<Time> converged_;
  std::array<Clock, 3> last_join_;  // two clocks and their join
};

}  // namespace tw::sim
