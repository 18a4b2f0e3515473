// An mbarrier's phase ends when its arrivals and its bytes have all come. Its state is kept apart from its eight bytes
// of shared memory; those hold a mark, so that overwriting them shows.
#include <bitset>
#include <cstring>

#include "sim/cluster.h"
#include "sim/ptx/barriers.h"
#include "sim/ptx/decoder.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

constexpr uint64_t mark = 0x7265697272'61626D;
constexpr int64_t count_limit = (1 << 20) - 1;
constexpr size_t most_warps = size_t{16} * 32;  // in a cluster

std::string name_of(Cluster& cluster, const Mbarrier& barrier) {
  return "the mbarrier at " + cluster.memory().name_of(barrier.address, barrier.init_site);
}

// Notes the first warp that saw the last phase end, and that this phase's end does not depend on. One lane stands for
// its warp.
void note_unawaited_warp(Cluster& cluster, Mbarrier& barrier) {
  std::bitset<most_warps> looked, awaited;
  for (const Stamp look : barrier.looks) {
    const int warp = cluster.thread(look.agent).warp->id;
    looked[warp] = true;
    if (barrier.signal.holds(look) || barrier.signal.holds({cluster.order().warp_agent(look.agent), look.time}))
      awaited[warp] = true;
  }
  barrier.looks.clear();
  if (looked == awaited) return;
  int warp = 0;
  while (looked[warp] == awaited[warp]) ++warp;
  cluster.unawaited_warps.insert(warp);
}

void end_phase_if_complete(Cluster& cluster, Mbarrier& barrier) {
  if (barrier.pending > 0 || barrier.pending_bytes != 0) return;
  note_unawaited_warp(cluster, barrier);
  barrier.signal.add(barrier.current_phase());
  barrier.completed = barrier.signal.clock();
  barrier.pending = barrier.count;
  ++barrier.phase;
  cluster.note_event();
  cluster.wake_all(barrier.waiting);
}

void expect_bytes(Thread& thread, Mbarrier& barrier, int64_t bytes) {
  barrier.pending_bytes += bytes;
  if (std::abs(barrier.pending_bytes) > count_limit)
    fail(thread, format("{} cannot count {} bytes", name_of(*thread.cluster, barrier), barrier.pending_bytes));
  end_phase_if_complete(*thread.cluster, barrier);
}

std::string describe_wait(const Thread& thread) {
  const auto& barrier = *static_cast<const Mbarrier*>(thread.wait.object);
  const int64_t bytes = barrier.pending_bytes;
  return format("phase {} of {}, which lacks {} of {} arrivals{}", barrier.phase, name_of(*thread.cluster, barrier),
                barrier.pending, barrier.count,
                bytes > 0   ? format(" and {} bytes", bytes)
                : bytes < 0 ? format(" and got {} bytes more than it expects", -bytes)
                            : "");
}

Action decode_init(Decoder& in, Address at) {
  return [at, count = in.reg(1)](Frame& f) {
    Thread& thread = f.thread;
    Cluster& cluster = *thread.cluster;
    std::byte* address = at.resolve(f);
    const auto arrivals = static_cast<uint32_t>(f[count]);
    if (!cluster.memory().is_shared(address)) fail(thread, "an mbarrier must be in shared memory");
    if (arrivals < 1 || arrivals > count_limit) fail(thread, format("an mbarrier cannot count {} arrivals", arrivals));
    cluster.memory().access(thread, Effect::write, address, 8, 8);
    std::memcpy(address, &mark, sizeof mark);
    cluster.mbarriers[address] = {.address = address,
                                  .agent = cluster.order().new_agent(),
                                  .count = arrivals,
                                  .pending = arrivals,
                                  .initialised = cluster.order().now(thread.id),
                                  .init_site = cluster.site(thread)};
  };
}

Action decode_arrive(Decoder& in, StateSpace space, bool drops) {
  const bool expects = in.take("expect_tx"), relaxed = in.take("relaxed");
  if (expects) in.needs(90);
  in.ignore({"noComplete"});
  return
      [=, state = in.reg(0), at = in.address(1, space), number = expects || in.size() > 2 ? in.reg(2) : -1](Frame& f) {
        Thread& thread = f.thread;
        Mbarrier& barrier = mbarrier_at(thread, at.resolve(f), Effect::atomic_write);
        const uint32_t given = number < 0 ? 1 : f[number], arrivals = expects ? 1 : given;
        f[state] = barrier.phase;
        if (expects) expect_bytes(thread, barrier, given);
        if (drops) barrier.count -= arrivals;
        thread.cluster->flags.arrive(thread, barrier.signal, relaxed);
        count_arrivals(thread, barrier, arrivals);
      };
}

[[noreturn]] void fail_missed(Thread& thread, const Mbarrier& barrier, uint32_t phase) {
  fail(thread,
       format("missed mbarrier phase: phase {} of {} can end before this wait sees it begin", phase,
              name_of(*thread.cluster, barrier)),
       "a parity tells only the current phase from the one before, so a warp that runs late can wait for ever. Let "
       "only the warps wait that the next phase depends on, or put a barrier after the wait");
}

// A wait that its own statement repeats until it succeeds may as well block.
Action decode_wait(Decoder& in, StateSpace space) {
  in.ignore({"relaxed"});
  return [parity = in.take("parity"), blocks = in.in_loop(), done = in.reg(0), at = in.address(1, space),
          phase = in.reg(2)](Frame& f) {
    Thread& thread = f.thread;
    Cluster& cluster = *thread.cluster;
    Mbarrier& barrier = mbarrier_at(thread, at.resolve(f), Effect::atomic_read);
    if (parity && static_cast<uint32_t>(f[phase]) > 1)
      fail(thread, format("the parity of an mbarrier wait must be 0 or 1, not {}", static_cast<int32_t>(f[phase])));
    const auto has_ended = [&] { return parity ? (barrier.phase ^ f[phase]) & 1 : barrier.phase > f[phase]; };
    const uint32_t due = barrier.phase + !has_ended();  // the phase in which a wait by parity passes
    if (!has_ended() && blocks) {
      barrier.waiting.push_back(&thread);
      cluster.block(thread, {describe_wait, &barrier});
    } else if (!has_ended()) {
      cluster.poll(thread, barrier.address, barrier.phase, {describe_wait, &barrier});
    }
    if (parity && has_ended() && thread.warp->id == cluster.run().late_warp)
      cluster.pause(thread, {describe_wait, &barrier});
    if (parity && barrier.phase > due) fail_missed(thread, barrier, due);
    if (!(f[done] = has_ended())) return;
    if (parity) barrier.looks.push_back(cluster.order().now(thread.id));
    barrier.phases_seen = barrier.phase;
    cluster.order().acquire(thread.id, barrier.completed);
  };
}

}  // namespace

Mbarrier& mbarrier_at(Thread& thread, std::byte* address, Effect effect) {
  Cluster& cluster = *thread.cluster;
  cluster.memory().access(thread, effect, address, 8, 8);
  const auto found = cluster.mbarriers.find(address);
  if (found == cluster.mbarriers.end() || std::memcmp(address, &mark, sizeof mark) != 0)
    fail(thread,
         format("the mbarrier at {} {}", cluster.memory().name_of(address, cluster.site(thread)),
                found == cluster.mbarriers.end() ? "is used before it is initialised"
                                                 : "has been overwritten or invalidated"),
         found == cluster.mbarriers.end() ? "a barrier must lie between mbarrier.init and its use by other threads"
                                          : "");
  return found->second;
}

Mbarrier& mbarrier_for_copy(Thread& thread, std::byte* address) {
  Cluster& cluster = *thread.cluster;
  Mbarrier& barrier = mbarrier_at(thread, address, Effect::atomic_write);
  barrier.init_fenced =
      barrier.init_fenced || cluster.order().knows_through_fence(thread.id, barrier.initialised, Space::shared);
  if (!barrier.init_fenced)
    fail(thread,
         format("missing proxy fence on {}, which a copy signals\n  initialised by {}{}", name_of(cluster, barrier),
                thread_name(cluster.thread(barrier.initialised.agent)), place(cluster, barrier.init_site)),
         "follow mbarrier.init with fence.mbarrier_init or fence.proxy.async");
  return barrier;
}

void deliver_bytes(Thread& thread, Mbarrier& barrier, size_t bytes) {
  barrier.phases_with_copies = barrier.phase + 1;
  barrier.copy_thread = thread.id;
  barrier.copy_site = thread.cluster->site(thread);
  expect_bytes(thread, barrier, -static_cast<int64_t>(bytes));
}

void count_arrivals(Thread& thread, Mbarrier& barrier, uint64_t count) {
  if (count > barrier.pending)
    fail(thread, format("too many arrivals on {}: phase {} lacks {} of {} arrivals and {} bytes, and {} more arrive",
                        name_of(*thread.cluster, barrier), barrier.phase, barrier.pending, barrier.count,
                        barrier.pending_bytes, count));
  barrier.pending -= count;
  end_phase_if_complete(*thread.cluster, barrier);
}

Action decode_mbarriers(Decoder& in) {
  if (!in.is("mbarrier")) return {};
  in.needs(80);
  in.require({"b64"});
  in.ignore({"release", "acquire"});
  in.ignore_scope();
  const StateSpace space = in.space();
  if (in.take("init")) return decode_init(in, in.address(0, space));
  if (const int drops = in.choose({"arrive", "arrive_drop"}); drops >= 0) return decode_arrive(in, space, drops);
  if (const int may_sleep = in.choose({"test_wait", "try_wait"}); may_sleep >= 0) {
    if (may_sleep) in.needs(90);
    return decode_wait(in, space);
  }
  const Address at = in.address(0, space);
  if (in.take("inval"))
    return [at](Frame& f) { std::memset(mbarrier_at(f.thread, at.resolve(f), Effect::write).address, 0, sizeof mark); };
  const int completes = in.choose({"expect_tx", "complete_tx"});
  if (completes < 0) in.unknown();
  in.needs(90);
  in.ignore({"relaxed"});
  return [=, bytes = in.reg(1)](Frame& f) {
    const int64_t count = static_cast<uint32_t>(f[bytes]);
    expect_bytes(f.thread, mbarrier_at(f.thread, at.resolve(f), Effect::atomic_write), completes ? -count : count);
  };
}

}  // namespace tw::sim
