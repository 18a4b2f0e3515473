#include "backends/cuda/schedule/timeline.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/mma/gemm.h"
#include "ir/rounding.h"

namespace tw::cuda {
namespace {

constexpr double start_cycles = 12, drain_cycles = 100;  // before a WGMMA runs, and until a wait sees its end
constexpr double ring_wait_cycles = 20;
// Overlap gains less on a card than an endless queue would give, so threads go on only with this share of a gemm left.
constexpr double queued_share = 0.5;

size_t number_of(const Buffer& buffer, std::vector<Buffer>& known, size_t most) {
  const auto found = std::ranges::find(known, buffer);
  const auto number = static_cast<size_t>(found - known.begin());
  if (found == known.end() && known.size() < most) known.push_back(buffer);
  return std::min(number, most - 1);
}

}  // namespace

Timeline::Timeline(const Sequence& sequence, const Kernel& kernel, const gpu::Layouts& layouts, const Target& target)
    : sequence_(sequence), warpgroups_(std::max(static_cast<double>(kernel.threads[0]) / warpgroup_threads, 1.0)) {
  std::vector<Buffer> arrays, tiles;
  for (int number = 0; number < sequence.size(); ++number) {
    const Block& statements = sequence.graph().statements(number);
    Node& node = nodes_.emplace_back(Node{cycles_of(statements, kernel, target)});
    node.is_fenced =
        sequence.kind(number) == Sequence::Kind::ring_release && attrs_of(statements.back()).flag(attr::by_threads);
    if (sequence.ring(number) >= 0) continue;
    const Effects& effects = sequence.graph().effects(number);
    BufferSet touched = effects.reads;
    touched.add(effects.writes);
    for (const Buffer& buffer : touched) {
      if (buffer->scope == Scope::shared) {
        (effects.writes.has(buffer) ? node.writes_tiles : node.reads_tiles).set(number_of(buffer, tiles, most_buffers));
      } else if (buffer->scope != Scope::global) {
        const bool is_fresh = overwrites(statements.back(), buffer);
        (is_fresh ? node.overwrites : node.uses).set(number_of(buffer, arrays, most_buffers));
      }
    }
  }
  for (const Buffer& array : arrays) {
    const int64_t elements = layouts.contains(array) ? layouts.at(array).registers() : product(static_shape(array));
    sizes_.push_back(ceil_div(elements * array->type.total_bits(), 32));
  }
}

Timeline::Period Timeline::play(const std::vector<Step>& steps, double share) const {
  struct Started {
    double now = 0, before = 0;  // when a WGMMA ends or a ring's slot was taken, in this iteration and the last
    int iteration = -1;
  };
  std::vector<Started> mmas(nodes_.size());
  std::vector<std::pair<int64_t, Started>> rings;
  // Special functions run beside the other arithmetic, up to the next WGMMA or the end of the iteration.
  double now = 0, tensor_is_free = 0, special_is_free = 0;
  Buffers read, written;    // since the last barrier
  bool has_fenced = false;  // and read no tile since
  Period period;
  for (int iteration = 0; iteration < 3; ++iteration) {
    period = {now};
    for (const Step& step : steps) {
      const Node& node = nodes_[step.node];
      Started& mma = mmas[step.node];
      if (step.kind == Step::Kind::wait)
        now = std::max(now, step.is_carried && mma.iteration == iteration ? mma.before : mma.now);
      if (step.kind == Step::Kind::retire) read |= node.reads_tiles;
      if (step.kind != Step::Kind::run) continue;
      if ((node.writes_tiles & (read | written)).any() || (node.reads_tiles & written).any()) {
        now += barrier_cycles, period.has_barrier = has_fenced = true;
        read = written = {};
      }
      read |= node.reads_tiles, written |= node.writes_tiles;
      if (node.cycles.special > 0) special_is_free = std::max(special_is_free, now) + node.cycles.special * share;
      now += node.cycles.issue * share + node.cycles.latency;
      const Sequence::Kind kind = sequence_.kind(step.node);
      if (kind == Sequence::Kind::mma) {
        now = std::max(now, special_is_free) + start_cycles;
        tensor_is_free = std::max(now, tensor_is_free) + node.cycles.tensor * share;
        now = tensor_is_free - node.cycles.tensor * share * queued_share;
        mma = {tensor_is_free + drain_cycles, mma.now, iteration};
      } else if (kind == Sequence::Kind::other) {
        now += node.cycles.tensor * share;
        has_fenced &= node.reads_tiles.none();
      } else {
        if (node.is_fenced && !std::exchange(has_fenced, true)) now += fence_cycles;
        auto ring = std::ranges::find(rings, sequence_.ring(step.node), &std::pair<int64_t, Started>::first);
        if (ring == rings.end()) ring = rings.insert(ring, {sequence_.ring(step.node), {}});
        if (kind == Sequence::Kind::ring_wait) ring->second = {now += ring_wait_cycles, ring->second.now};
        const double held = now - (step.lags ? ring->second.before : ring->second.now);
        if (const auto slots = static_cast<double>(sequence_.slots(step.node)); slots <= 2)
          period.starved = std::max(period.starved, (held + load_latency) / slots);
      }
    }
    now = std::max(now, special_is_free);
    period.cycles = now - period.cycles;
  }
  period.starved = std::max(period.starved - period.cycles, 0.0);
  return period;
}

// Warpgroups and blocks drift apart, and then fill each other's gaps. The truth lies between all of them in step, and
// each as quick as if it were alone.
double Timeline::cycles(const std::vector<Step>& steps, int64_t resident_blocks) const {
  const auto blocks = static_cast<double>(resident_blocks);
  const Period in_step = play(steps, 1);
  const double alone = in_step.has_barrier || warpgroups_ == 1 ? in_step.cycles : play(steps, 1 / warpgroups_).cycles;
  Cycles busy;
  for (const Node& node : nodes_)
    busy.tensor += node.cycles.tensor, busy.issue += node.cycles.issue, busy.special += node.cycles.special;
  return (in_step.cycles + std::max({alone / blocks, busy.tensor, busy.issue, busy.special}) +
          in_step.starved / blocks) /
         2;
}

int64_t Timeline::registers(const std::vector<Step>& steps) const {
  Buffers live;
  int64_t peak = 0;
  for (int round = 0; round < 2; ++round) {
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      if (step->kind == Step::Kind::wait) continue;
      const Node& node = nodes_[step->node];
      // A statement's results take the registers of the operands that it uses up, unless it is a WGMMA.
      live =
          step->kind == Step::Kind::retire ? live | node.uses | node.overwrites : (live & ~node.overwrites) | node.uses;
      int64_t taken = 0;
      for (size_t buffer = 0; buffer < sizes_.size() && round == 1; ++buffer)
        taken += live[buffer] ? sizes_[buffer] : 0;
      peak = std::max(peak, taken);
    }
  }
  return peak;
}

}  // namespace tw::cuda
