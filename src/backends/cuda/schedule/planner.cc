// Chooses a kernel's plan in three steps, each of which leaves the next its budgets of shared memory and registers:
// who loads the tiles and into how many slots, the order of each loop, and how many blocks are resident. In the first
// two, the model of cycles ranks the candidates, and the best one that fits is taken.
#include <algorithm>
#include <map>

#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/schedule/cycles.h"
#include "backends/cuda/schedule/loop_orders.h"
#include "backends/cuda/schedule/occupancy.h"
#include "backends/cuda/schedule/producer.h"
#include "backends/cuda/schedule/steps.h"
#include "backends/cuda/schedule/store_role.h"
#include "ir/visit.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/schedule/registers.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t most_slots = 32, spare_registers = 8;
constexpr double scattered_store_cycles = 1500;  // that an accumulator takes longer to store without panels
constexpr double bytes_issued_per_cycle = 64;    // by cp.async, with its addresses

enum class Producer : uint8_t { with_gathers, for_tma, none };

struct LoadCandidate {
  Stores stores;
  Producer producer;
  int64_t slots;       // at most; with 0, the loads are plain ones
  bool loads_outside;  // the producer also loads the tiles outside the pipelines
  double cycles = 0;
};

struct Pipeline {
  Stmt loop;
  double iterations, cycles;  // of an iteration, without its loads
};

class Planner {
 public:
  Planner(const Kernel& kernel, const Surroundings& around, PassContext& context)
      : kernel_(kernel), around_(around), context_(context), trial_{context.target, context.options} {
    walk(kernel.body, [&](const Stmt& stmt) {
      if (stages_of(stmt) == 0) return;
      deepest_ = std::clamp(stages_of(stmt), deepest_, most_slots);
      const For& loop = *stmt.as<For>();
      const double iterations = as_int(loop.extent) ? static_cast<double>(*as_int(loop.extent)) : usual_iterations;
      pipelines_.push_back({stmt, iterations, cycles_of(loop.body, kernel, context.target).in_turn()});
    });
  }

  Plan run() {
    const Kernel ordered = choose_orders(choose_loads());
    plan_.occupancy = choose_occupancy(ordered, around_.span, context_);
    if (!plan_.rings.empty() || !plan_.loops.empty())
      plan_.shared_bytes = shared_bytes(with_occupancy(ordered, plan_.occupancy)),
      plan_.registers = estimate_registers(ordered);
    return plan_;
  }

 private:
  int64_t shared_bytes(const Kernel& kernel) const { return least_shared_bytes(kernel, context_.options.shared_reuse); }
  bool fits(const Kernel& kernel) const {
    return shared_bytes(kernel) <= context_.target.device.shared_bytes_per_block;
  }

  // ---- Loads ----

  std::vector<RingLoad> ring_loads(const LoadCandidate& candidate) const {
    std::vector<RingLoad> loads;
    for (const RingLoad& load : producible_) {
      const bool is_taken = load.engine == Engine::tma ? candidate.producer != Producer::none
                                                       : candidate.producer == Producer::with_gathers;
      if (is_taken && (load.slots > 0 || candidate.loads_outside))
        loads.push_back({load.stmt, load.engine, std::clamp<int64_t>(load.slots, 1, candidate.slots), load.threads});
    }
    return loads;
  }

  // A slot is away for the latency of its load and then for its use, so a pipeline is as slow as its work or as that
  // time over its slots. Loads that the consumers issue add to the work.
  double cycles(const LoadCandidate& candidate) const {
    const std::vector<RingLoad> produced = ring_loads(candidate);
    double total = candidate.stores == Stores::by_threads ? scattered_store_cycles : 0;
    if (candidate.producer == Producer::none || !candidate.loads_outside) total += load_latency;
    for (const Pipeline& pipeline : pipelines_) {
      double bytes = 0;
      walk({pipeline.loop}, [&](const Stmt& stmt) {
        const Buffer tile = loaded_buffer(stmt);
        if (tile && as_ints(tile->shape) && std::ranges::count(produced, stmt, &RingLoad::stmt) == 0)
          bytes += static_cast<double>(size_bytes(tile));
      });
      const bool is_relieved = candidate.stores == Stores::by_role;
      const double work = pipeline.cycles - (is_relieved ? std::min(2 * fence_cycles, pipeline.cycles / 2) : 0) +
                          (bytes > 0 ? barrier_cycles + bytes / bytes_issued_per_cycle : 0);
      const auto slots = static_cast<double>(std::min(stages_of(pipeline.loop), candidate.slots));
      const double away = (load_latency + work) / std::max(slots, 0.5);
      // More slots also ride out a load that comes late.
      total += pipeline.iterations * (std::max(work, away) + away / 64);
    }
    return total;
  }

  std::vector<LoadCandidate> load_candidates(const std::map<Stores, std::optional<Kernel>>& ways_to_store) const {
    const auto has = [&](const auto& test) { return std::ranges::any_of(producible_, test); };
    std::vector<Producer> producers{Producer::none};
    if (has([](const RingLoad& load) { return load.engine == Engine::tma && load.slots > 0; }))
      producers.insert(producers.begin(), Producer::for_tma);
    if (has([](const RingLoad& load) { return load.engine != Engine::tma; }))
      producers.insert(producers.begin(), Producer::with_gathers);
    std::vector<LoadCandidate> candidates;
    // The role that stores takes a warp of the producer's group.
    const bool takes_group = has([](const RingLoad& load) { return load.threads == warpgroup_threads; });
    for (const auto& [stores, kernel] : ways_to_store) {
      for (const Producer producer : producers) {
        const bool by_threads = producer == Producer::none;
        if (stores == Stores::by_role && (by_threads || (producer == Producer::with_gathers && takes_group))) continue;
        for (int64_t slots = by_threads && !copies_async_ ? 0 : deepest_; slots >= (by_threads ? 0 : 1); --slots) {
          for (int outside = by_threads ? 0 : 1; outside >= 0; --outside)
            candidates.push_back({stores, producer, slots, outside != 0});
        }
      }
    }
    for (LoadCandidate& candidate : candidates) candidate.cycles = cycles(candidate);
    std::ranges::stable_sort(candidates, {}, &LoadCandidate::cycles);
    return candidates;
  }

  // The span of the deepest pipeline with a gemm, which is what a producer is for.
  const Stmt* pipeline_of_mmas() const {
    const Stmt* found = nullptr;
    for (const Pipeline& pipeline : pipelines_) {
      if ((found == nullptr || stages_of(pipeline.loop) > stages_of(*found)) && has_op({pipeline.loop}, Op::gemm))
        found = &pipeline.loop;
    }
    return found;
  }

  // The ways that make a difference, each with the kernel that it gives if that has been worked out.
  std::map<Stores, std::optional<Kernel>> ways_to_store() {
    const bool may_stage =
        context_.options.staged_epilogue && !has_op(kernel_.body, Op::tma_load) && has_op(kernel_.body, Op::gemm);
    const Kernel in_panels =
        with_staged_stores(kernel_, may_stage ? Stores::in_panels : Stores::by_threads, around_, trial_);
    const auto is_staged = [](const Stmt& stmt) { return attrs_of(stmt).flag(attr::self_ordered); };
    if (!may_stage || !any_stmt(in_panels.body, is_staged)) return {{Stores::by_threads, in_panels}};
    std::map<Stores, std::optional<Kernel>> ways{{Stores::in_panels, in_panels}, {Stores::by_threads, std::nullopt}};
    const auto stages_in_loop = [&](const Stmt& loop) { return stages_of(loop) > 0 && any_stmt({loop}, is_staged); };
    if (context_.options.store_role && context_.target.has_wgmma && !producible_.empty() &&
        any_stmt(in_panels.body, stages_in_loop)) {
      const Kernel by_role = with_staged_stores(kernel_, Stores::by_role, around_, trial_);
      if (has_store_role(by_role, around_.tma.addresses())) ways[Stores::by_role] = by_role;
    }
    return ways;
  }

  // The kernel with its loads and stores as planned.
  Kernel choose_loads() {
    // Our groups would upset the counts in the user's waits.
    copies_async_ = context_.target.has_cp_async && may_copy_async(kernel_, context_.options) &&
                    !has_op(kernel_.body, Op::cp_async_commit) && !has_op(kernel_.body, Op::cp_async);
    const Stmt* pipeline = context_.target.has_tma && context_.options.tma ? pipeline_of_mmas() : nullptr;
    std::string refusal = pipeline != nullptr ? producer_obstacle(kernel_, context_.options) : "";
    if (pipeline != nullptr && refusal.empty()) producible_ = find_ring_loads(kernel_, around_, context_);
    std::map<Stores, std::optional<Kernel>> ways = ways_to_store();
    bool may_produce = true;
    const auto finish = [&](const LoadCandidate& candidate, Kernel result) {
      plan_.stores = candidate.stores;
      plan_.rings = ring_loads(candidate);
      if (plan_.rings.empty() && !refusal.empty())
        context_.declined(pipeline->span(), "pipeline", "no producer warpgroup: " + refusal);
      if (!plan_.rings.empty() && candidate.slots < std::min(stages_of(*pipeline), most_slots))
        context_.declined(
            pipeline->span(), "pipeline",
            format("{} stages do not fit in shared memory; {} do", stages_of(*pipeline), candidate.slots));
      if (plan_.rings.empty() && copies_async_ && plan_.copies.most == 0 && !pipelines_.empty())
        context_.declined(pipelines_[0].loop.span(), "pipeline",
                          "no stage fits in shared memory, so loads do not run ahead");
      return result;
    };
    for (const LoadCandidate& candidate : load_candidates(ways)) {
      std::optional<Kernel>& way = ways.at(candidate.stores);
      if (!way) way = with_staged_stores(kernel_, candidate.stores, around_, trial_);
      const Kernel& stored = *way;
      if (candidate.producer == Producer::none) {
        if (std::optional<Kernel> staged = choose_copies(stored, candidate.slots)) return finish(candidate, *staged);
        continue;
      }
      const std::optional<Kernel> ringed =
          may_produce ? with_rings(stored, ring_loads(candidate), around_, trial_) : std::nullopt;
      if (!ringed || !leaves_registers(*ringed, context_.target.device)) continue;
      refusal = producer_drawback(*ringed, shared_bytes(*ringed), context_);
      may_produce = refusal.empty();
      if (may_produce && !fits(*ringed)) refusal = "its tiles do not fit in shared memory";
      for (int64_t slots = copies_async_ ? deepest_ : 0; slots >= 0 && refusal.empty(); --slots) {
        if (std::optional<Kernel> staged = choose_copies(*ringed, slots)) return finish(candidate, *staged);
      }
    }
    plan_.copies = {};
    return finish({Stores::by_threads, Producer::none},
                  ways.at(Stores::by_threads).value());  // the allocator will say what does not fit
  }

  // Nothing if cp.async pipelines of this depth do not fit.
  std::optional<Kernel> choose_copies(const Kernel& kernel, int64_t slots) {
    const auto with = [&](CopyStages stages) {
      return with_copy_stages(kernel, plan_.copies = stages, around_, trial_);
    };
    Kernel result = with({slots});
    if (slots > 1 && slots == deepest_ && !has_op(kernel.body, Op::sync_grid) && !kernel.attrs.has(attr::roles)) {
      // Further slots are taken if they cost a multiprocessor no block.
      Kernel deeper = with({.most = slots, .deepens = true});
      if (blocks_at_once(deeper, context_) >= std::max<int64_t>(blocks_at_once(result, context_), 1)) return deeper;
      plan_.copies = {slots};
    }
    if (fits(result)) return result;
    result = with({.most = slots, .starts_early = false});
    return slots > 0 && fits(result) ? std::optional(result) : std::nullopt;
  }

  // ---- Loops ----

  int64_t resident(const Kernel& kernel) const {
    return kernel.attrs.has(attr::roles) ? resident_blocks(kernel, context_) : blocks_at_once(kernel, context_);
  }

  // The kernel with its loops in the planned orders.
  Kernel choose_orders(const Kernel& kernel) {
    Kernel current = with_loop_orders(kernel, {}, around_);
    for (const Stmt& loop : loops_with_mmas(kernel.body)) {
      const int64_t blocks = resident(current);
      const int64_t most_registers =
          std::max(register_budget(kernel, context_.target.device) - spare_registers, estimate_registers(current));
      std::string refusal;
      for (const LoopOrder& order :
           rank_orders(loop, kernel, std::max<int64_t>(blocks, 1), around_.tma.addresses(), context_)) {
        plan_.loops.push_back(order);
        if (order.order.empty()) break;
        Kernel changed = with_loop_orders(kernel, plan_.loops, around_);
        if (resident(changed) >= (order.is_worth_blocks ? 1 : blocks) &&
            estimate_registers(changed) <= most_registers) {
          current = std::move(changed);
          break;
        }
        plan_.loops.pop_back();
        if (refusal.empty()) refusal = "there is no room for a schedule in which " + gain_of(order);
      }
      if (!refusal.empty()) context_.declined(loop.span(), "schedule", refusal);
      if (!plan_.loops.back().order.empty()) context_.chose(loop.span(), "schedule", gain_of(plan_.loops.back()));
    }
    return current;
  }

  static std::string gain_of(const LoopOrder& order) {
    if (!order.delayed.empty())
      return "the loop is rotated, so that scalar work runs under the previous iteration's WGMMAs";
    if (!order.doubled.empty())
      return "even and odd iterations have their own buffers, so that one's scalar work runs under the other's WGMMAs";
    if (order.carry != Carry::none) return "one iteration's WGMMAs stay in flight during the next";
    return "statements are reordered, so that scalar work runs under the WGMMAs";
  }

  const Kernel& kernel_;
  const Surroundings& around_;
  PassContext& context_;
  PassContext trial_;  // for the remarks of candidates, which nobody reads
  std::vector<Pipeline> pipelines_;
  int64_t deepest_ = 1;
  bool copies_async_ = false;
  std::vector<RingLoad> producible_;
  Plan plan_;
};

}  // namespace

Plan choose_plan(const Kernel& kernel, const Surroundings& around, PassContext& context) {
  return Planner(kernel, around, context).run();
}

}  // namespace tw::cuda
