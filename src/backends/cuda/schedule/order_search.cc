// Searches for an order that keeps the tensor cores busy. It starts from several forms of the loop:
//
//   - as it is written;
//   - with one WGMMA or a statement that waits for one, and all that depends on it, delayed by an iteration;
//   - with the last WGMMAs left in flight, and two copies of what the next iteration would otherwise overwrite.
//
// From each it moves WGMMAs earlier, and the statements that wait for them later, as far as the dependence graph and
// the registers allow and for as long as the timeline gets shorter.
#include <algorithm>
#include <limits>
#include <utility>

#include "analysis/liveness.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/schedule/loop_orders.h"
#include "backends/cuda/schedule/occupancy.h"
#include "backends/cuda/schedule/timeline.h"
#include "ir/visit.h"
#include "passes/gpu/schedule/registers.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int most_nodes = 160, most_unrolled_nodes = 12, most_moves = 12;
constexpr int64_t spare_registers = 8;
constexpr double cost_of_a_register = 0.01;  // over the budget, as a share of an iteration
// The gains that are worth a move, a new order, and three copies of the loop's code.
constexpr double move_gain = 1.005, order_gain = 1.02, unrolling_gain = 1.08;

// Whether `block` writes the same elements of `tile` whenever it runs. `varying` has the variables that may change.
bool writes_alike(const Block& block, const Buffer& tile, Exprs varying) {
  const auto is_fixed = [&](const Expr& expr) { return is_stable(expr) && !uses_any(expr, varying); };
  for (const Stmt& stmt : block) {
    if (const auto* let = stmt.as<Let>(); let != nullptr && !is_fixed(let->value)) varying.push_back(let->var);
    if (!effects_of(stmt).writes.has(tile) || overwrites(stmt, tile) || stmt.as<Alloc>() != nullptr) continue;
    bool is_alike = stmt.as<Eval>() == nullptr && stmt.as<While>() == nullptr && !has_op({stmt}, Op::break_loop) &&
                    !has_op({stmt}, Op::continue_loop);
    if (const auto* store = stmt.as<Store>()) {
      is_alike = std::ranges::all_of(store->indices, is_fixed);
    } else {
      for_each_operand(stmt, [&](const Expr& header) { is_alike &= is_fixed(header); });
      for_each_block(stmt, [&](const Block& inner) { is_alike = is_alike && writes_alike(inner, tile, varying); });
    }
    if (!is_alike) return false;
  }
  return true;
}

// The buffers of a loop's WGMMAs that each iteration fills for itself alone, so that iterations may take turns in two.
struct FreshBuffers {
  BufferSet tiles, operands, results;  // the last two are fragments

  FreshBuffers(const For& loop, const Sequence& sequence, const Kernel& kernel) {
    const Allocations allocations = allocations_in(kernel.body);
    std::optional<Liveness> everywhere, inside;
    BufferSet seen;
    for (const auto& [buffer, attrs] : allocations) {
      if (buffer->base || attrs.has(attr::ring) || attrs.has(attr::user_layout) || attrs.has(attr::lifetime))
        seen.add(buffer);
    }
    for (int mma = 0; mma < sequence.size(); ++mma) {
      if (sequence.kind(mma) != Sequence::Kind::mma) continue;
      const Effects& effects = sequence.graph().effects(mma);
      BufferSet touched = effects.reads;
      touched.add(effects.writes);
      for (const Buffer& buffer : touched) {
        if (seen.has(buffer)) continue;
        seen.add(buffer);
        if (!is_filled_first(buffer, loop, sequence)) continue;
        if (!everywhere) everywhere.emplace(kernel.body), inside.emplace(loop.body);
        if (everywhere->escapes(buffer) || everywhere->count_accesses(buffer) != inside->count_accesses(buffer))
          continue;
        (buffer->scope == Scope::shared ? tiles : effects.writes.has(buffer) ? results : operands).add(buffer);
      }
    }
  }

  // Whether no statement reads what an earlier iteration has left in it.
  static bool is_filled_first(const Buffer& buffer, const For& loop, const Sequence& sequence) {
    bool is_read = false, is_written = false;
    for (int node = 0; node < sequence.size(); ++node) {
      const Effects& effects = sequence.graph().effects(node);
      if (!is_read && overwrites(sequence.graph().statements(node).back(), buffer)) return true;
      is_read |= effects.reads.has(buffer);
      if (effects.writes.has(buffer) && is_read) return false;
      is_written |= effects.writes.has(buffer);
    }
    return is_written && writes_alike(loop.body, buffer, {loop.var});
  }
};

// What a loop's own buffers may take.
struct RegisterLimits {
  int64_t at_most;
  int64_t without_spills;       // this is less only if the written order already takes too many
  int64_t blocks, with_blocks;  // as many blocks as with the written order stay resident, up to this many registers
};

// One form of a loop's body.
class Form {
 public:
  Form(const For& loop, const LoopOrder& form, const Kernel& kernel, Layouts layouts, const Addresses& addresses,
       const Target& target)
      : form_(form),
        iteration_(loop, form, kernel),
        sequence_(iteration_.statements, addresses, iteration_.alternating),
        timeline_(sequence_, kernel, with_own_layouts(std::move(layouts)), target) {}

  const Sequence& sequence() const { return sequence_; }

  double plain_cycles(RegisterLimits limits) const {
    const std::vector<Step> steps = place_waits(sequence_, {.order = sequence_.as_written()})->each;
    return cycles(steps, timeline_.registers(steps), limits);
  }
  int64_t plain_registers() const {
    return timeline_.registers(place_waits(sequence_, {.order = sequence_.as_written()})->each);
  }

  std::vector<int> waiting_nodes(const std::vector<Step>& steps) const {
    std::vector<int> nodes;
    bool has_waited = false;
    for (const Step& step : steps) {
      has_waited |= step.kind == Step::Kind::wait;
      if (step.kind == Step::Kind::run && sequence_.kind(step.node) != Sequence::Kind::ring_release &&
          std::exchange(has_waited, false))
        nodes.push_back(step.node);
    }
    return nodes;
  }

  // `first`, what depends on it, and the rings that only those use. Empty if that leaves no WGMMA in its own iteration,
  // or needs a variable of that iteration.
  std::vector<int> delayable(int first) const {
    const DependenceGraph& graph = sequence_.graph();
    std::vector<int> delayed{first};
    const auto is_delayed = [&](int node) { return std::ranges::count(delayed, node) != 0; };
    for (int node = first + 1; node < graph.size(); ++node) {
      if (std::ranges::any_of(delayed, [&](int earlier) { return graph.depends(earlier, node); }))
        delayed.push_back(node);
    }
    bool keeps_an_mma = false;
    for (int node = graph.size(); node-- > 0;) {
      if (is_delayed(node)) continue;
      keeps_an_mma |= sequence_.kind(node) == Sequence::Kind::mma;
      bool feeds_others = false, feeds_them = false;
      for (int later = node + 1; later < graph.size(); ++later) {
        if (graph.depends(node, later)) (is_delayed(later) ? feeds_them : feeds_others) = true;
      }
      const bool binds = !graph.effects(node).defines.empty() || graph.statements(node).back().as<Alloc>() != nullptr;
      if (feeds_them && !feeds_others && (binds || sequence_.kind(node) == Sequence::Kind::ring_wait)) {
        delayed.push_back(node);
      } else if (feeds_them && binds) {
        return {};
      }
    }
    std::ranges::sort(delayed);
    return keeps_an_mma ? delayed : std::vector<int>();
  }

  // The best order that moves reach. Nothing if even the first needs too many registers.
  std::optional<LoopOrder> search(std::vector<int> delayed, Carry carry, RegisterLimits limits,
                                  double written_cycles) const {
    LoopOrder best = form_;
    best.delayed = std::move(delayed), best.carry = carry;
    std::vector<bool> is_delayed(sequence_.size());
    for (const int node : best.delayed) is_delayed[node] = true;
    // A delayed statement is from the previous iteration, so it goes before whatever else it depends on.
    const auto precedes = [&](int a, int b) {
      return a != b && sequence_.graph().depends(a, b) && (is_delayed[a] == is_delayed[b] ? a < b : is_delayed[a]);
    };
    best.order = best.delayed;
    for (const int node : sequence_.as_written()) {
      if (!is_delayed[node]) best.order.push_back(node);
    }
    std::vector<Step> steps;
    const auto beats = [&](LoopOrder& order, double bar) {
      std::optional<Steps> placed = place_waits(sequence_, order);
      const int64_t registers = placed ? timeline_.registers(placed->each) : 0;
      if (!placed || registers > limits.at_most) return false;
      order.cycles = cycles(placed->each, registers, limits);
      if (order.cycles >= bar) return false;
      steps = std::move(placed->each);
      return true;
    };
    if (!beats(best, std::numeric_limits<double>::infinity())) return std::nullopt;
    for (int round = 0; round < most_moves; ++round) {
      const LoopOrder start = best;
      for (const auto& [from, to] : moves(start.order, steps)) {
        LoopOrder order = start;
        move(order.order, from, to, precedes);
        if (order.order != start.order && beats(order, std::min(start.cycles / move_gain, best.cycles - 1)))
          best = order;
      }
      if (best.order == start.order) break;
    }
    if (best.is_unrolled) best.cycles /= 2;
    best.is_worth_blocks =
        !best.delayed.empty() && timeline_.cycles(place_waits(sequence_, best)->each, 1) * order_gain < written_cycles;
    return best;
  }

 private:
  using Precedes = FunctionRef<bool(int, int)>;

  double cycles(const std::vector<Step>& steps, int64_t registers, RegisterLimits limits) const {
    const auto excess = static_cast<double>(std::max<int64_t>(registers - limits.without_spills, 0));
    return timeline_.cycles(steps, registers <= limits.with_blocks ? limits.blocks : 1) *
           (1 + excess * cost_of_a_register);
  }

  Layouts with_own_layouts(Layouts layouts) const {
    layouts.merge(layouts_in(iteration_.allocations));
    return layouts;
  }

  // Pairs of positions. A WGMMA may go to any earlier one. A statement that waits, fences or fills registers may
  // go to the end or to either side of a later WGMMA.
  std::vector<std::pair<int, int>> moves(const std::vector<int>& order, const std::vector<Step>& steps) const {
    const auto is_mma = [&](int position) { return sequence_.kind(order[position]) == Sequence::Kind::mma; };
    const int size = sequence_.size();
    std::vector<std::pair<int, int>> found;
    for (int from = 0; from < size; ++from) {
      for (int to = 0; to < from && is_mma(from); ++to) {
        if (sequence_.kind(order[to]) != Sequence::Kind::ring_release) found.emplace_back(from, to);
      }
    }
    const std::vector<int> waiting = waiting_nodes(steps);
    for (int from = 0; from < size; ++from) {
      if (std::ranges::count(waiting, order[from]) == 0 && !timeline_.is_fenced(order[from]) &&
          (is_mma(from) || !timeline_.fills_registers(order[from])))
        continue;
      for (int to = from + 1; to < size; ++to) {
        if (to + 1 == size || is_mma(to) || is_mma(to + 1)) found.emplace_back(from, to);
      }
    }
    return found;
  }

  // Takes the statement at `from` past the one at `to`, with those between them that must stay on its side.
  void move(std::vector<int>& order, int from, int to, Precedes precedes) const {
    const int step = to < from ? -1 : 1;
    std::vector<int> moving{order[from]}, staying;
    for (int position = from + step; position != to + step; position += step) {
      const int node = order[position];
      const auto drags = [&](int mover) { return step < 0 ? precedes(node, mover) : precedes(mover, node); };
      (std::ranges::any_of(moving, drags) ? moving : staying).push_back(node);
    }
    staying.insert(staying.end(), moving.begin(), moving.end());
    for (size_t i = 0; i < staying.size(); ++i) order[from + step * static_cast<int>(i)] = staying[i];
    // A release follows the last use of its tiles at once, unless it stands where it shares a fence.
    for (auto node = order.begin(); node != order.end(); ++node) {
      if (sequence_.kind(*node) != Sequence::Kind::ring_release || timeline_.is_fenced(*node)) continue;
      auto place = node;
      while (place != order.begin() && !precedes(place[-1], *node) &&
             sequence_.kind(place[-1]) != Sequence::Kind::ring_release)
        --place;
      std::rotate(place, node, node + 1);
    }
  }

  LoopOrder form_;
  Iteration iteration_;
  Sequence sequence_;
  Timeline timeline_;
};

}  // namespace

std::vector<LoopOrder> rank_orders(const Stmt& stmt, const Kernel& kernel, int64_t blocks, const Addresses& addresses,
                                   PassContext& context) {
  const For& loop = *stmt.as<For>();
  const Layouts layouts = layouts_in(kernel.body);
  const Form written(loop, {}, kernel, layouts, addresses, context.target);
  const Sequence& sequence = written.sequence();
  const int64_t needed = estimate_registers(kernel, layouts), own = written.plain_registers();
  const auto room = [&](int64_t resident) {
    return own + register_budget(kernel, context.target.device, resident) - needed -
           spare_registers * std::min<int64_t>(resident, 2);
  };
  const auto limits = [&](bool may_lose_blocks) {
    return RegisterLimits{std::max(room(may_lose_blocks ? 1 : blocks), own), room(1), blocks,
                          std::max(room(blocks), own)};
  };
  const double written_cycles = written.plain_cycles(limits(false));
  std::vector<LoopOrder> found;
  const auto finish = [&] {
    std::ranges::stable_sort(found, {}, [](const LoopOrder& order) {
      return order.cycles * (order.is_unrolled ? unrolling_gain : order.delayed.empty() ? 1 : order_gain);
    });
    found.push_back({.cycles = written_cycles});
    return found;
  };
  if (!context.options.loop_rotation || sequence.size() > most_nodes) return finish();

  bool lacks_registers = false;
  const auto consider = [&](const Form& form, std::vector<int> delayed, Carry carry) {
    const bool is_rotation = !delayed.empty();
    const std::optional<LoopOrder> order = form.search(std::move(delayed), carry, limits(is_rotation), written_cycles);
    lacks_registers |= !order && is_rotation;
    if (order && order->cycles * (order->is_unrolled ? unrolling_gain : order_gain) < written_cycles)
      found.push_back(*order);
  };
  // Without roles, ptxas takes the registers that it likes, and a small gain does not make up for a block that is lost.
  const bool has_fixed_registers = kernel.attrs.has(attr::roles);
  if (has_fixed_registers) consider(written, {}, Carry::none);
  const std::vector<int> nodes = sequence.as_written();
  if (std::ranges::any_of(nodes, [&](int node) { return sequence.graph().is_fence(node); })) {
    context.declined(stmt.span(), "schedule",
                     "iterations do not overlap: the loop has barriers, jumps or cp.async loads");
    return finish();
  }
  // ptxas serialises a loop whose registers are all taken, if anything more crosses its iterations.
  if (needed + spare_registers > register_budget(kernel, context.target.device)) {
    context.declined(stmt.span(), "schedule", "iterations do not overlap: that would take too many registers");
    return finish();
  }
  const std::vector<int> waiting = written.waiting_nodes(place_waits(sequence, {.order = nodes})->each);
  for (const int node : nodes) {
    if (sequence.kind(node) != Sequence::Kind::mma && std::ranges::count(waiting, node) == 0) continue;
    if (std::vector<int> delayed = written.delayable(node); !delayed.empty())
      consider(written, std::move(delayed), Carry::none);
  }
  if (lacks_registers) context.declined(stmt.span(), "schedule", "not rotated: that would take too many registers");
  if (!has_fixed_registers) return finish();
  for (const Carry carry : {Carry::to_first_mma, Carry::through_mmas}) consider(written, {}, carry);

  const FreshBuffers fresh(loop, sequence, kernel);
  LoopOrder form{.doubled = fresh.tiles};
  if (!fresh.tiles.empty())
    consider(Form(loop, form, kernel, layouts, addresses, context.target), {}, Carry::to_first_mma);
  if (sequence.size() > most_unrolled_nodes || as_int(loop.extent).value_or(4) < 4) return finish();
  form.is_unrolled = true;
  for (const BufferSet* more : {&fresh.operands, &fresh.results}) {
    if (more->empty()) continue;
    form.doubled.add(*more);
    // Nothing is carried: ptxas serialises a loop that writes an operand while an earlier iteration's WGMMA may run.
    consider(Form(loop, form, kernel, layouts, addresses, context.target), {}, Carry::none);
  }
  return finish();
}

}  // namespace tw::cuda
