#include "sim/order.h"

#include <algorithm>

#include "sim/lanes.h"

namespace tw::sim {
namespace {

void join_into(std::vector<Time>& times, const std::vector<Time>& other) {
  if (times.size() < other.size()) times.resize(other.size());
  Time* __restrict to = times.data();
  const Time* __restrict from = other.data();
  for (size_t i = 0, size = other.size(); i < size; ++i) to[i] = std::max(to[i], from[i]);
}

}  // namespace

void Signal::add(Stamp stamp) {
  if (stamp.time == 0) return;
  if (std::ssize(times_) <= stamp.agent) times_.resize(stamp.agent + 32);
  times_[stamp.agent] = std::max(times_[stamp.agent], stamp.time);
  snapshot_ = nullptr;
}

void Signal::add(const Clock& clock) {
  if (!clock || clock == last_added_) return;
  join_into(times_, *clock);
  last_added_ = clock;
  snapshot_ = nullptr;
}

void Signal::add(const Knowledge& knowledge) {
  add(knowledge.clock);
  for (const Stamp stamp : knowledge.stamps) add(stamp);
}

const Clock& Signal::clock() {
  if (!snapshot_) snapshot_ = std::make_shared<const std::vector<Time>>(times_);
  return snapshot_;
}

void Signal::clear() {
  times_.clear();
  last_added_ = snapshot_ = nullptr;
}

void Order::reset(int threads, int warp_lanes, bool spaces_apart) {
  threads_ = threads;
  agents_ = threads + threads / 32 + threads / 128;
  global_agents_ = spaces_apart ? std::exchange(agents_, agents_ + threads) : 0;
  warp_shift_ = std::countr_zero(static_cast<unsigned>(warp_lanes));
  latest_ = 1;
  views_.assign(threads, {});
  fences_.clear();
  converged_.assign(threads / 32, 0);
  last_join_ = {};
}

Knowledge Order::knowledge(int thread, Time time) const {
  const View& view = views_[thread];
  return {
      view.clock,
      {Stamp{agent(thread, Space::global), time}, Stamp{thread, time},
       Stamp{warp_agent(thread), converged_[thread >> warp_shift_]}, Stamp{warpgroup_agent(thread), view.wgmmas_done}}};
}

void Order::release(int warp, uint32_t lanes, Signal& signal) {
  signal.add(Stamp{warp_agent(warp * 32), converged_[warp * 32 >> warp_shift_]});
  ++latest_;
  for (const int lane : Lanes(lanes)) {
    const int thread = warp * 32 + lane;
    View& view = views_[thread];
    signal.add(view.clock);
    signal.add(Stamp{thread, view.time});
    if (global_agents_) signal.add(Stamp{thread + global_agents_, view.time});
    signal.add(Stamp{warpgroup_agent(thread), view.wgmmas_done});
    view.time = latest_;
  }
}

void Order::release_fenced(int thread, const Fenced& fenced, Signal& signal) {
  signal.add(views_[thread].clock);
  signal.add(Stamp{warp_agent(thread), converged_[thread >> warp_shift_]});
  for (const Space space : {Space::shared, Space::global})
    signal.add(Stamp{agent(thread, space), fenced[static_cast<int>(space)]});
}

void Order::acquire(int thread, const Clock& clock) {
  Clock& known = views_[thread].clock;
  if (!clock || known == clock) return;
  if (!known) {
    known = clock;
    return;
  }
  if (last_join_[0] != known || last_join_[1] != clock) {
    auto joined = std::make_shared<std::vector<Time>>(*clock);
    join_into(*joined, *known);
    last_join_ = {known, clock, *joined == *clock ? clock : joined};
  }
  known = last_join_[2];
}

void Order::converge(int warp) {
  converged_[warp] = latest_++;
  for (int thread = warp << warp_shift_; thread < (warp + 1) << warp_shift_; ++thread) views_[thread].time = latest_;
}

void Order::fence_proxy(int thread, Space space) {
  fences_.resize(threads_);
  Fences& fences = fences_[thread][static_cast<int>(space)];
  fences.times.push_back(views_[thread].time);
  fences.known_at_last = views_[thread].clock;
  views_[thread].time = ++latest_;
}

bool Order::knows_through_fence(int thread, Stamp write, Space space) const {
  if (fences_.empty() || write.agent < 0) return false;
  const auto fences_of = [&](int fencer) -> const Fences& { return fences_[fencer][static_cast<int>(space)]; };
  if (write.agent < threads_) {
    const std::vector<Time>& times = fences_of(write.agent).times;
    const auto next = std::ranges::lower_bound(times, write.time);
    if (next != times.end() && knows(thread, {write.agent, *next + 1})) return true;
  }
  const auto passes_on = [&](int fencer) {
    const Fences& fences = fences_of(fencer);
    return holds(fences.known_at_last, write) && knows(thread, {fencer, fences.times.back() + 1});
  };
  if (passes_on(thread)) return true;
  for (int fencer = 0; fencer < threads_; ++fencer)
    if (passes_on(fencer)) return true;
  return false;
}

bool Order::knows_read_through_fence(int thread, int warp, Time when) const {
  for (int lane = 0; lane < 32; ++lane)
    if (knows_through_fence(thread, {warp * 32 + lane, when}, Space::shared)) return true;
  return knows_through_fence(thread, {warp_agent(warp * 32), when}, Space::shared);
}

}  // namespace tw::sim
