#include "sim/lockstep/builtins.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "sim/cluster.h"
#include "sim/ptx/atomics.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

// ---- what a thread does alone ----

void fence(Thread& thread, int what) {
  if (what & tw_sim_fence_block) {
    // Metal has no other fence for flags between threadgroups than the barrier of one.
    const bool is_wide = what & tw_sim_fence_grid || thread.cluster->arch().is(Language::metal);
    thread.cluster->flags.fence(thread, is_wide && what & tw_sim_fence_global ? Scope::grid : Scope::cluster);
  }
  const Time time = thread.cluster->order().tick(thread.id);
  for (const Space space : {Space::shared, Space::global}) {
    if (!(what & (space == Space::shared ? tw_sim_fence_shared : tw_sim_fence_global))) continue;
    thread.fenced_for_warp[static_cast<int>(space)] = time;
    if (what & tw_sim_fence_block) thread.fenced_for_block[static_cast<int>(space)] = time;
  }
}

void access_atomically(Thread& thread, const TwSimCall& call) {
  static_assert(static_cast<Update>(tw_sim_compare_and_swap) == Update::compare_and_swap);
  Cluster& cluster = *thread.cluster;
  auto* address = static_cast<std::byte*>(const_cast<void*>(call.a));
  uint64_t operand = 0, replacement = 0, old = 0;
  std::memcpy(&operand, call.b, call.bytes);
  std::memcpy(&replacement, call.c, call.bytes);
  const bool only_reads = call.mode == tw_sim_load, only_writes = call.mode == tw_sim_store;
  if (call.mode == tw_sim_compare_and_swap) cluster.memory().begin_compare_and_swap(thread, address);
  cluster.memory().access(thread, only_reads ? Effect::atomic_read : Effect::atomic_write, address, call.bytes,
                          call.bytes);
  if (only_reads) {
    std::memcpy(&old, address, call.bytes);
  } else {
    cluster.flags.write(thread, address, call.bytes, only_writes ? Flags::Write::store : Flags::Write::update,
                        call.number ? Scope::grid : Scope::none);
    const Update update = only_writes ? Update::exchange : static_cast<Update>(call.mode);
    old = update_atomically(address, *find_type(call.type), update, operand, replacement, false);
  }
  std::memcpy(call.result, &old, call.bytes);
  if (!only_writes) cluster.observe(thread, address, call.bytes, old);
}

// ---- which lanes go on together ----

std::string describe_stop(const Thread& thread) {
  return format("the rest of its {}", thread.cluster->arch().dialect->warp);
}

bool comes_before(const CallStack& a, const CallStack& b) {
  const auto outermost = [](const CallStack& stack) { return std::make_reverse_iterator(std::ranges::find(stack, 0)); };
  return std::lexicographical_compare(outermost(a), a.rend(), outermost(b), b.rend());
}

LaneMask earliest_lanes(const Cluster& cluster, const Warp& warp) {
  Site earliest = 0;
  LaneMask lanes = 0;
  for (const int lane : Lanes(warp.alive)) {
    const Site site = warp.lanes[lane].call_site;
    if (!lanes || (site != earliest && comes_before(cluster.call_stack(site), cluster.call_stack(earliest)))) {
      earliest = site;
      lanes = 0;
    }
    if (site == earliest) lanes |= warp.lanes[lane].bit();
  }
  return lanes;
}

// As Cluster::meet: one lane gets the active lanes, and the others get 0 once it has woken them.
LaneMask reconverge(Thread& thread) {
  Cluster& cluster = *thread.cluster;
  Warp& warp = *thread.warp;
  thread.call_site = cluster.site(thread);
  thread.meeting = thread.call;
  warp.meeting |= thread.bit();
  while (thread.meeting) {
    if (warp.meeting == warp.alive) {
      const LaneMask lanes = earliest_lanes(cluster, warp);
      if (lanes & thread.bit()) {
        cluster.end_meeting(warp, lanes);
        return lanes;
      }
      cluster.wake(warp, lanes & -lanes);
    }
    cluster.block(thread, {describe_stop});
  }
  return 0;
}

void require_lanes(Thread& thread, LaneMask active, LaneMask needed, std::string_view fault) {
  if (!(needed & ~active)) return;
  const Warp& warp = *thread.warp;
  std::vector<int> missing;
  for (const int lane : Lanes(needed & ~active)) missing.push_back(warp.lanes[lane].index);
  const Thread& first = warp.lanes[*Lanes(needed & ~active)];
  const std::string where = !(warp.present & first.bit()) ? "the block ends before"
                            : !(warp.alive & first.bit()) ? "it is skipped by"
                                                          : "another branch is taken by";
  fail(thread,
       format("{}: {} needs every lane of the {}, and {} thread{} {}", fault, thread.call->name,
              thread.cluster->arch().dialect->warp, where, missing.size() > 1 ? "s" : "", number_ranges(missing)));
}

void require_uniform(Thread& thread, LaneMask active) {
  for (const int lane : Lanes(active))
    if (const Thread& other = thread.warp->lanes[lane]; other.call->uniform != thread.call->uniform)
      fail(
          thread,
          format(
              "undefined behaviour: {} needs the same argument in every lane, and is given {} here and {} by thread {}",
              thread.call->name, thread.call->uniform, other.call->uniform, other.index));
}

// ---- barriers ----

constexpr std::string_view divergent_barrier = "a barrier that only some threads reach";

void pass_warp_barrier(Thread& thread, LaneMask active) {
  Order& order = thread.cluster->order();
  const Warp& warp = *thread.warp;
  if (thread.call->mode) require_lanes(thread, active, warp.present, divergent_barrier);
  Signal signal;
  for (const int lane : Lanes(active))
    order.release_fenced(warp.lanes[lane].id, warp.lanes[lane].fenced_for_warp, signal);
  for (const int lane : Lanes(active)) order.acquire(warp.lanes[lane].id, signal.clock());
}

// AMD's ISA guides say of S_BARRIER that it waits only for the wavefronts that have not ended, at whichever barrier
// they are. Apple's specification wants all threads at the same one.
uint32_t expected_at_barrier(const Thread& thread) {
  if (thread.cluster->arch().is(Language::metal)) return thread.block->threads;
  uint32_t expected = 0;
  for (const Warp& warp : thread.cluster->warps()) expected += warp.alive ? std::popcount(warp.present) : 0;
  return expected;
}

std::string describe_barrier(const Thread& thread) {
  return format("barrier {}, where {} of {} threads have arrived", thread.call->name, thread.block->barriers[0].arrived,
                expected_at_barrier(thread));
}

// Returns whether all had arrived.
bool open_block_barrier(const Thread& running) {
  Cluster& cluster = *running.cluster;
  NamedBarrier& barrier = running.block->barriers[0];
  if (barrier.arrived == 0 || barrier.arrived < expected_at_barrier(running)) return false;
  for (Warp* warp : barrier.waiting) {
    for (const int lane : Lanes(warp->present)) {
      const Thread& thread = warp->lanes[lane];
      cluster.order().acquire(thread.id, barrier.signal.clock());
      if (thread.call->result) std::memcpy(thread.call->result, &barrier.votes, sizeof barrier.votes);
    }
    cluster.wake(*warp, warp->present & ~(warp == running.warp ? running.bit() : 0));
  }
  barrier = {};
  return true;
}

void pass_block_barrier(Thread& thread, LaneMask active) {
  Cluster& cluster = *thread.cluster;
  Warp& warp = *thread.warp;
  NamedBarrier& barrier = thread.block->barriers[0];
  require_lanes(thread, active, warp.present, divergent_barrier);
  if (cluster.arch().is(Language::metal) && barrier.arrived > 0 && barrier.site != thread.call_site)
    fail(thread, format("{}: the threads of a block are at different barriers\n  {}{}", divergent_barrier,
                        thread_name(barrier.waiting[0]->lanes[0]), place(cluster, barrier.site)));
  barrier.site = thread.call_site;
  barrier.arrived += std::popcount(active);
  barrier.waiting.push_back(&warp);
  for (const int lane : Lanes(active)) {
    Thread& each = warp.lanes[lane];
    cluster.order().release_fenced(each.id, each.fenced_for_block, barrier.signal);
    barrier.votes += each.call->number != 0;
    each.wait = {describe_barrier};
  }
  if (!open_block_barrier(thread)) cluster.block(thread, thread.wait);
}

// ---- values across lanes ----

void ballot(const Warp& warp, LaneMask active) {
  LaneMask votes = 0;
  for (const int lane : Lanes(active)) votes |= warp.lanes[lane].call->number ? warp.lanes[lane].bit() : 0;
  for (const int lane : Lanes(active)) std::memcpy(warp.lanes[lane].call->result, &votes, sizeof votes);
}

void read_lanes(const Warp& warp, LaneMask active) {
  for (const int lane : Lanes(active)) {
    const TwSimCall& call = *warp.lanes[lane].call;
    const long source = call.number < 0 ? *Lanes(active) : call.number;
    if (active >> source & 1) {
      std::memcpy(call.result, warp.lanes[source].call->a, call.bytes);
    } else {
      std::memset(call.result, call.mode, call.bytes);
    }
  }
}

// The combining function is checked code, so it sees only copies on this thread's stack.
void fold(const Thread& thread, LaneMask active) {
  const TwSimCall& own = *thread.call;
  auto* combine = reinterpret_cast<TwSimCombine*>(const_cast<void*>(own.b));
  alignas(16) std::array<std::byte, 16> total{}, value{};
  for (const int lane : Lanes(active)) {
    const TwSimCall& call = *thread.warp->lanes[lane].call;
    const bool first = lane == *Lanes(active);
    if (own.mode == tw_sim_exclusive && !first) std::memcpy(call.result, total.data(), own.bytes);
    std::memcpy((first ? total : value).data(), call.a, own.bytes);
    if (!first) combine(total.data(), value.data());
    if (own.mode == tw_sim_inclusive) std::memcpy(call.result, total.data(), own.bytes);
  }
  for (const int lane : Lanes(own.mode == tw_sim_whole ? active : 0))
    std::memcpy(thread.warp->lanes[lane].call->result, total.data(), own.bytes);
}

void run_together(Thread& thread, LaneMask active) {
  const TwSimBuiltin builtin = thread.call->builtin;
  require_uniform(thread, active);
  if (builtin >= tw_sim_do_mfma)
    require_lanes(thread, active, ~LaneMask{0} >> (64 - thread.cluster->arch().dialect->lanes), "undefined behaviour");
  switch (builtin) {
    case tw_sim_do_warp_barrier: return pass_warp_barrier(thread, active);
    case tw_sim_do_ballot: return ballot(*thread.warp, active);
    case tw_sim_do_read_lane: return read_lanes(*thread.warp, active);
    case tw_sim_do_fold: return fold(thread, active);
    case tw_sim_do_mfma: return run_mfma(thread);
    case tw_sim_do_matrix_multiply: return multiply_matrices(thread);
    default: return move_matrix(thread);
  }
}

}  // namespace

void run_builtin(Thread& thread, const TwSimCall& call) {
  if (call.builtin == tw_sim_do_fence) return fence(thread, call.mode);
  if (call.builtin == tw_sim_do_atomic) return access_atomically(thread, call);
  thread.call = &call;
  const LaneMask active = reconverge(thread);
  if (!active) return;
  Warp& warp = *thread.warp;
  if (call.builtin != tw_sim_do_end_of_trip) {
    if (active == warp.alive) thread.cluster->order().converge(warp.id);
    if (call.builtin == tw_sim_do_block_barrier) return pass_block_barrier(thread, active);
    run_together(thread, active);
  }
  thread.cluster->wake(warp, active & ~thread.bit());
}

void leave_block_barrier(Thread& thread) {
  if (!thread.warp->alive) open_block_barrier(thread);
}

}  // namespace tw::sim
