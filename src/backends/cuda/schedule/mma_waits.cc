#include "backends/cuda/schedule/mma_waits.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/cuda/mma/gemm.h"
#include "ir/visit.h"

namespace tw::cuda {
namespace {

// Holding a slot while the next is awaited would starve a shorter ring.
constexpr int64_t fewest_slots_to_lag = 3;

std::vector<Block> nodes_of(const Block& block) {
  std::vector<Block> nodes;
  for (const Stmt& stmt : block) {
    if (nodes.empty() || delegated_to(nodes.back().back()) == 0 ||
        (delegated_to(stmt) == 0 && !call_of(stmt, Op::ring_wait)))
      nodes.emplace_back();
    nodes.back().push_back(stmt);
  }
  return nodes;
}

// WGMMAs of one shape into one accumulator run in order without a wait.
bool may_follow(const Gemm& first, const Gemm& second) {
  return first.c == second.c && first.attrs.integer(attr::n) == second.attrs.integer(attr::n) &&
         first.a.buffer()->type.bits == second.a.buffer()->type.bits && !first.places == !second.places &&
         second.a.buffer() != first.c && first.a.buffer() != second.c;
}

class Placer {
 public:
  struct Pending {
    Step mma;
    std::vector<Step> releases;

    bool operator==(const Pending&) const = default;
  };

  Placer(const Sequence& sequence, const LoopOrder& order) : sequence_(sequence), order_(order) {}

  // One iteration, after one that left `pending`.
  std::vector<Step> iterate() {
    for (Pending& work : pending) {
      work.mma.is_carried = true;
      for (Step& release : work.releases) release.is_carried = true;
    }
    for (const int node : order_.order) {
      const Sequence::Kind kind = sequence_.kind(node);
      if (kind == Sequence::Kind::mma && order_.carry == Carry::to_first_mma) wait_for(carried());
      const size_t needed = count_to_retire(node);
      if (kind == Sequence::Kind::ring_release && needed > 0) {
        pending[needed - 1].releases.push_back({Step::Kind::run, node});
        continue;
      }
      wait_for(needed);
      steps_.push_back({Step::Kind::run, node});
      if (kind == Sequence::Kind::mma) pending.push_back({steps_.back(), {}});
      if (kind != Sequence::Kind::ring_wait) continue;
      for (Pending& work : pending) {
        for (Step& release : work.releases) release.lags |= sequence_.ring(release.node) == sequence_.ring(node);
      }
    }
    wait_for(order_.carry == Carry::none ? pending.size() : carried());
    return std::exchange(steps_, {});
  }

  std::vector<Step> finish() {
    wait_for(pending.size());
    return std::exchange(steps_, {});
  }

  std::vector<Pending> pending;
  // Across iterations, ptxas counts only on a wait for all. It serialises a loop that needs more to free registers.
  bool is_serialised = false;

 private:
  size_t carried() const {
    return std::ranges::count_if(pending, [](const Pending& work) { return work.mma.is_carried; });
  }

  bool must_await(int node, const Pending& work) const {
    if (sequence_.kind(node) == Sequence::Kind::ring_release) {
      // A tile that an earlier release is waiting to free is in another slot.
      const auto frees_it = [&](const Step& release) { return sequence_.ring(release.node) == sequence_.ring(node); };
      return std::ranges::none_of(work.releases, frees_it) &&
             sequence_.awaits(node, work.mma.node, work.mma.is_carried);
    }
    if (sequence_.kind(node) != Sequence::Kind::ring_wait)
      return sequence_.awaits(node, work.mma.node, work.mma.is_carried);
    const bool may_lag = order_.carry != Carry::to_first_mma && sequence_.slots(node) >= fewest_slots_to_lag;
    return std::ranges::any_of(work.releases, [&](const Step& release) {
      if (sequence_.ring(release.node) == sequence_.ring(node)) return release.lags || !may_lag;
      return sequence_.graph().depends(node, release.node);  // the producer also starts on that ring here
    });
  }

  // How many of the oldest WGMMAs must end before `node`.
  size_t count_to_retire(int node) const {
    size_t count = pending.size();
    while (count > 0 && !must_await(node, pending[count - 1])) --count;
    return count;
  }

  void wait_for(size_t count) {
    if (count == 0) return;
    const auto end = pending.begin() + static_cast<int>(count);
    steps_.push_back({Step::Kind::wait, end[-1].mma.node, end[-1].mma.is_carried});
    for (auto work = pending.begin(); work != end; ++work) {
      is_serialised |= work->mma.is_carried && end != pending.end() && sequence_.shares_registers(work->mma.node);
      steps_.push_back({Step::Kind::retire, work->mma.node, work->mma.is_carried});
      steps_.insert(steps_.end(), work->releases.begin(), work->releases.end());
    }
    pending.erase(pending.begin(), end);
  }

  const Sequence& sequence_;
  const LoopOrder& order_;
  std::vector<Step> steps_;
};

}  // namespace

bool is_ours(const Stmt& stmt) {
  return is_wgmma(stmt) && !attrs_of(stmt).flag(attr::unawaited) && !attrs_of(stmt).has(attr::token);
}

Sequence::Sequence(const Block& block, const gpu::Addresses& addresses, BufferSet alternating)
    : graph_(nodes_of(block), addresses), nodes_(graph_.size()), alternating_(std::move(alternating)) {
  std::vector<std::pair<int, Gemm>> mmas;
  for (int number = 0; number < size(); ++number) {
    const Stmt& stmt = graph_.statements(number).back();
    Node& node = nodes_[number];
    if (is_ours(stmt)) {
      node.kind = Kind::mma;
      mmas.emplace_back(number, stmt.as<Eval>()->call);
    } else if (call_of(stmt, Op::ring_wait) || call_of(stmt, Op::ring_release)) {
      node.kind = call_of(stmt, Op::ring_wait) ? Kind::ring_wait : Kind::ring_release;
      node.ring = attrs_of(stmt).integer(attr::ring);
      node.slots = static_shape(stmt.as<Eval>()->call->args[0]->buffer)[0] / 2;
    } else if (!is_wgmma(stmt)) {
      const Block own = without_delegated({stmt});
      node.awaits_all = has_op(own, Op::gemm) || has_op(own, Op::ring_wait);
      // These order only their own copies.
      const bool is_ordered = any_stmt({stmt}, [](const Stmt& part) { return attrs_of(part).flag(attr::ordered); });
      node.awaits_none = !node.awaits_all && (is_ordered || call_of(stmt, Op::cp_async_commit));
    }
  }
  BufferSet in_plain_use;
  for (int number = 0; number < size(); ++number) {
    if (kind(number) != Kind::mma)
      in_plain_use.add(graph_.effects(number).reads), in_plain_use.add(graph_.effects(number).writes);
  }
  for (const auto& [later, second] : mmas) {
    nodes_[later].shares_registers = in_plain_use.has(second.c) || (second.places && in_plain_use.has(second.places)) ||
                                     (second.a.in_registers() && in_plain_use.has(second.a.buffer()));
    for (const auto& [earlier, first] : mmas) {
      if (may_follow(first, second)) nodes_[later].continues.push_back(earlier);
    }
  }
}

std::vector<int> Sequence::as_written() const {
  std::vector<int> order(nodes_.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

bool Sequence::awaits(int node, int mma, bool is_carried) const {
  const Node& later = nodes_[node];
  if (later.awaits_all || later.awaits_none) return later.awaits_all;
  if (!graph_.depends(mma, node) || std::ranges::binary_search(later.continues, mma)) return false;
  return !is_carried || alternating_.empty() || graph_.depends_apart_from(mma, node, alternating_);
}

std::optional<Steps> place_waits(const Sequence& sequence, const LoopOrder& order) {
  Placer placer(sequence, order);
  std::vector<Step> each = placer.iterate();
  if (order.carry == Carry::none) return Steps{std::move(each), {}};
  const std::vector<Placer::Pending> after_first = placer.pending;
  each = placer.iterate();
  if (after_first.empty() || placer.pending != after_first || placer.is_serialised) return std::nullopt;
  return Steps{std::move(each), placer.finish()};
}

}  // namespace tw::cuda
