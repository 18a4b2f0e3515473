// Barriers of a warp, a block and a cluster; fences; and the other instructions that control threads.
#include "sim/ptx/barriers.h"

#include <algorithm>
#include <bit>

#include "sim/grid_shadow.h"
#include "sim/ptx/atomics.h"
#include "sim/ptx/warps.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

Action decode_warp_barrier(Decoder& in) {
  in.require({"sync"});
  return [mask = in.reg(0)](Frame& f) {
    static constexpr char any_statement = 0;  // lanes may come from different places
    Cluster& cluster = *f.thread.cluster;
    Warp& warp = *f.thread.warp;
    const uint32_t met = cluster.meet(f.thread, &any_statement, f[mask], Cluster::Exited::excused);
    if (!met) return;
    Signal signal;
    cluster.order().release(warp.id, met, signal);
    for (const int lane : Lanes(met)) cluster.order().acquire(warp.lanes[lane].id, signal.clock());
    cluster.wake(warp, met & ~f.thread.bit());
  };
}

// ---- named barriers. They count whole warps. ----

std::string describe_barrier(const Thread& thread) {
  const NamedBarrier& barrier = thread.block->barriers[thread.wait.detail];
  return format("barrier {}, where {} of {} threads have arrived", thread.wait.detail, barrier.arrived,
                barrier.expected);
}

void open_barrier(Cluster& cluster, NamedBarrier& barrier, const Thread& running) {
  for (Warp* warp : barrier.waiting) {
    for (const int lane : Lanes(warp->present)) cluster.order().acquire(warp->lanes[lane].id, barrier.signal.clock());
    warp->barrier_votes = barrier.votes;
    warp->barrier_voters = barrier.voters;
    cluster.wake(*warp, warp->present & ~(warp == running.warp ? running.bit() : 0));
  }
  barrier.waiting.clear();
  barrier.signal.clear();
  barrier.arrived = barrier.votes = barrier.voters = 0;
}

struct BarrierUse {
  Reg id, count, vote;  // the last two may be absent
  bool waits, aligned;

  void check(Frame& f, uint32_t expected) const {
    Thread& thread = f.thread;
    Cluster& cluster = *thread.cluster;
    if (f[id] >= thread.block->barriers.size()) fail(thread, format("there is no barrier {}: a block has 16", f[id]));
    if (expected == 0 || expected % 32 != 0)
      fail(thread,
           format("barrier {} is given a count of {} threads, which is not a number of whole warps", f[id], expected));
    const NamedBarrier& barrier = thread.block->barriers[f[id]];
    if (barrier.arrived > 0 && barrier.expected != expected)
      fail(thread, format("barrier {} is given a count of {} threads, while others are using it with {}{}", f[id],
                          expected, barrier.expected, place(cluster, barrier.site)));
    const Site site = cluster.site(thread);
    for (const int lane : Lanes(thread.warp->present)) {
      const Thread& other = thread.warp->lanes[lane];
      if ((*other.frame)[id] != f[id] || (aligned && cluster.site(other) != site))
        fail(thread,
             format("a barrier that only some threads reach: the lanes of a warp are at different barriers\n  {}{}",
                    thread_name(other), place(cluster, cluster.site(other))));
    }
  }

  void run(Frame& f) const {
    Thread& thread = f.thread;
    Cluster& cluster = *thread.cluster;
    Warp& warp = *thread.warp;
    if (!cluster.meet(thread, f.instruction, all_lanes, Cluster::Exited::missed)) return;
    const uint32_t expected = count < 0 ? (thread.block->threads + 31) / 32 * 32 : f[count];
    check(f, expected);
    NamedBarrier& barrier = thread.block->barriers[f[id]];
    barrier.expected = expected;
    barrier.arrived += 32;
    barrier.site = cluster.site(thread);
    barrier.voters += std::popcount(warp.present);
    for (const int lane : Lanes(vote < 0 ? 0 : warp.present)) barrier.votes += frame_of(warp, lane)[vote] != 0;
    cluster.order().release(warp.id, warp.present, barrier.signal);
    if (waits) {
      barrier.waiting.push_back(&warp);
    } else {
      cluster.wake(warp, warp.present & ~thread.bit());
    }
    if (barrier.arrived == expected) return open_barrier(cluster, barrier, thread);
    if (!waits) return;
    const Wait wait{describe_barrier, nullptr, static_cast<uint32_t>(f[id])};
    for (const int lane : Lanes(warp.present)) warp.lanes[lane].wait = wait;
    cluster.block(thread, wait);
  }
};

Action decode_named_barrier(Decoder& in) {
  in.take("cta");
  const bool aligned = in.take("aligned") || in.is("bar");
  const int kind = in.choose({"sync", "arrive", "red"});
  if (kind < 0) in.unknown();
  if (kind < 2) {
    const BarrierUse use{in.reg(0), in.size() > 1 || kind == 1 ? in.reg(1) : -1, -1, kind == 0, aligned};
    return [use](Frame& f) { use.run(f); };
  }
  const int reduction = in.choose({"popc", "and", "or"});
  if (reduction < 0) in.unknown();
  in.type();
  const BarrierUse use{in.reg(1), in.size() > 3 ? in.reg(2) : -1, in.reg(in.size() > 3 ? 3 : 2), true, aligned};
  return [use, reduction, d = in.reg(0)](Frame& f) {
    use.run(f);
    const uint32_t votes = f.thread.warp->barrier_votes;
    f[d] = std::array<uint32_t, 3>{votes, votes == f.thread.warp->barrier_voters, votes != 0}[reduction];
  };
}

// ---- the cluster barrier. It counts the threads that have not exited. ----

void open_cluster_barrier_if_full(Cluster& cluster) {
  ClusterBarrier& barrier = cluster.barrier;
  if (barrier.arrived == 0 || barrier.arrived < cluster.alive()) return;
  barrier.arrived = 0;
  ++barrier.phase;
  barrier.completed = barrier.signal.clock();
  cluster.wake_all(barrier.waiting);
}

std::string describe_cluster_barrier(const Thread& thread) {
  return format("barrier of the cluster, where {} of {} threads have arrived", thread.cluster->barrier.arrived,
                thread.cluster->alive());
}

Action decode_cluster_barrier(Decoder& in) {
  in.needs(90);
  in.ignore({"aligned", "release", "acquire"});
  if (in.take("arrive")) {
    return [relaxed = in.take("relaxed")](Frame& f) {
      Thread& thread = f.thread;
      Cluster& cluster = *thread.cluster;
      if (thread.cluster_arrivals++ != thread.cluster_waits)
        fail(thread, "a second arrival on the cluster barrier, with no wait between");
      cluster.memory().settle();
      cluster.flags.arrive(thread, cluster.barrier.signal, relaxed);
      ++cluster.barrier.arrived;
      open_cluster_barrier_if_full(cluster);
    };
  }
  in.require({"wait"});
  return [](Frame& f) {
    Thread& thread = f.thread;
    ClusterBarrier& barrier = thread.cluster->barrier;
    if (++thread.cluster_waits != thread.cluster_arrivals)
      fail(thread, "deadlock: a wait on the cluster barrier with no arrival before it");
    if (barrier.phase < thread.cluster_waits) {
      barrier.waiting.push_back(&thread);
      thread.cluster->block(thread, {describe_cluster_barrier});
    }
    thread.cluster->order().acquire(thread.id, barrier.completed);
  };
}

// ---- fences ----

Action decode_fence(Decoder& in) {
  if (in.take("proxy")) {
    if (in.take("async::generic")) {
      in.needs(90);
      in.require({in.take("acquire") ? "sync_restrict::shared::cluster" : "sync_restrict::shared::cta", "cluster"});
      return [releases = in.take("release")](Frame& f) {
        f.thread.cluster->order().fence_proxy(f.thread.id, Space::shared);
        if (releases) f.thread.cluster->flags.fence(f.thread, Scope::cluster);
      };
    }
    if (!in.take("async")) {
      in.ignore({"alias", "tensormap::generic", "release", "acquire"});
      in.ignore_scope();
      return do_nothing;
    }
    in.needs(90);
    return [space = in.space()](Frame& f) {
      Order& order = f.thread.cluster->order();
      if (space != StateSpace::global) order.fence_proxy(f.thread.id, Space::shared);
      if (space > StateSpace::global) return;
      order.fence_proxy(f.thread.id, Space::global);
      if (GridShadow* grid = f.thread.cluster->run().grid_shadow) grid->note_proxy_fence();
    };
  }
  const bool for_mbarriers = in.take("mbarrier_init");
  if (for_mbarriers || in.choose({"sync_restrict::shared::cta", "sync_restrict::shared::cluster"}) >= 0) in.needs(90);
  in.ignore({"sc", "acq_rel", "release", "acquire"});
  return [for_mbarriers, scope = decode_scope(in)](Frame& f) {
    f.thread.cluster->flags.fence(f.thread, scope);
    if (!for_mbarriers) return;
    for (auto& [address, barrier] : f.thread.cluster->mbarriers)
      barrier.init_fenced |= barrier.initialised.agent == f.thread.id;
  };
}

// ---- setmaxnreg ----

// What ptxas gives a kernel that moves registers: as many as its launch bounds leave room for.
int registers_at_entry(const Thread& thread) {
  const Kernel& kernel = thread.cluster->run().kernel;
  const int threads = (std::max(kernel.max_threads, thread.block->threads) + 127) / 128 * 128;
  return std::min(65536 / (threads * std::max(kernel.min_blocks, 1)) / 8 * 8, 256);
}

std::string describe_register_wait(const Thread& thread) {
  return format("{} more registers a thread, and the block's other warps have given up {}", thread.wait.detail,
                thread.block->spare_registers);
}

Action decode_register_move(Decoder& in) {
  in.needs_family({90, 100, 110, 120});
  in.require({"sync", "aligned", "u32"});
  const bool grows = in.take("inc");
  if (!grows) in.require({"dec"});
  return [grows, count = in.reg(0)](Frame& f) {
    with_whole_warp(f, [&](Warp& warp) {
      Thread& thread = f.thread;
      const int now = warp.registers ? warp.registers : registers_at_entry(thread),
                more = static_cast<int>(f[count]) - now;
      if (f[count] < 24 || f[count] > 256 || f[count] % 8 != 0)
        fail(thread, format("setmaxnreg needs a multiple of 8 from 24 to 256, not {}", f[count]));
      if (!grows && more > 0)
        fail(thread, format("setmaxnreg.dec to {} registers, but the warp has only {}", f[count], now));
      // With 256 to be had, ptxas takes only what the kernel needs, which is not known here.
      if (grows && more < 0 && now < 256)
        fail(thread, format("setmaxnreg.inc to {} registers, but the warp already has {}", f[count], now));
      while (thread.block->spare_registers < more) {
        const Wait wait{describe_register_wait, nullptr, static_cast<uint32_t>(more)};
        for (int lane = 0; lane < 32; ++lane) warp.lanes[lane].wait = wait;
        thread.block->waiting_for_registers.push_back(&thread);
        thread.cluster->block(thread, wait);
      }
      thread.block->spare_registers -= more;
      warp.registers = now + more;
      thread.cluster->wake_all(thread.block->waiting_for_registers);
    });
  };
}

void trap(Frame& f) {
  std::string printed = f.thread.cluster->last_printed;
  printed.erase(printed.find_last_not_of('\n') + 1);
  fail(f.thread, printed.empty() ? "the kernel trapped" : "the kernel trapped after printing: " + printed);
}

}  // namespace

void leave_barriers(Thread& thread) {
  Cluster& cluster = *thread.cluster;
  if (thread.cluster_arrivals > cluster.barrier.phase) --cluster.barrier.arrived;
  open_cluster_barrier_if_full(cluster);

  if (!thread.bulk_reads.pending.empty())
    fail(cluster,
         format("a thread exits before the wait for its TMA store, which still reads shared memory\n  TMA read by {}{}",
                thread_name(thread), place(cluster, thread.bulk_site)),
         "commit the store, and end with cp.async.bulk.wait_group.read 0");
  if (thread.block->alive > 0) return;
  const Mbarrier* unseen = nullptr;
  for (const auto& [address, barrier] : cluster.mbarriers)
    if (&cluster.memory().owner(address) == thread.block && barrier.phases_seen < barrier.phases_with_copies &&
        (!unseen || address < unseen->address))
      unseen = &barrier;
  if (unseen)
    fail(cluster, format("block {} exits before the wait for a TMA load into its shared memory\n  TMA write by {}{}",
                         block_name(*thread.block), thread_name(cluster.thread(unseen->copy_thread)),
                         place(cluster, unseen->copy_site)));
}

Action decode_barriers(Decoder& in) {
  if (in.is("bar") || in.is("barrier"))
    return in.take("warp")      ? decode_warp_barrier(in)
           : in.take("cluster") ? decode_cluster_barrier(in)
                                : decode_named_barrier(in);
  if (in.is("fence") || in.is("membar")) return decode_fence(in);
  if (in.is("setmaxnreg")) return decode_register_move(in);
  if (in.is("trap") || in.is("brkpt")) return trap;
  if (in.is("pmevent")) return do_nothing;
  if (in.is("nanosleep")) {
    in.type();
    return do_nothing;
  }
  if (!in.is("griddepcontrol")) return {};
  in.needs(90);
  if (in.take("launch_dependents")) return do_nothing;
  in.require({"wait"});
  return [](Frame& f) { f.thread.cluster->follows_previous_launch = false; };
}

}  // namespace tw::sim
