// A loop with barriers or rings waits for global memory once for each load between them, since ptxas moves no load
// across a branch or a wait. Where too few warps are resident to hide that, the loads move to the top of the trip, and
// those that are needed soon after it run a trip ahead:
//
//     for k:                           next = X[0]
//       f(X[k]); barriers       ->     for k:
//       g(Y[k])                          now = next; y = Y[k]; next = X[k + 1]
//                                        f(now); barriers; g(y)
//
// In a small grid, what does not fit in registers or goes to shared memory is prefetched into L2 for the next trip.
#include <algorithm>
#include <unordered_set>

#include "analysis/addressing.h"
#include "analysis/signals.h"
#include "analysis/threads.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/schedule/occupancy.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/schedule/hoistable_loads.h"
#include "passes/gpu/schedule/registers.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t most_resident_threads = 512, most_prefetches = 32, barriers_in_latency = 4, unrolled_trips = 4;
constexpr int64_t most_held = 64, reserve = 48;  // registers; the reserve is for what the estimate misses
constexpr int64_t most_held_by_producer = 16, most_held_beside_producer = 16, reserve_beside_producer = 16;

using IsFixed = FunctionRef<bool(const Buffer&)>;

Block prefetch(const ForeseenLoad& load) {
  const Expr element = element_region(load.access->buffer, first_element(load.access));
  return load.each(make_call(load.span, Op::prefetch, {element}), load.condition);
}

class LoopPlanner {
 public:
  LoopPlanner(const Stmt& stmt, const Kernel& kernel, int64_t registers, PassContext& context)
      : span_(stmt.span()),
        loop_(*stmt.as<For>()),
        kernel_(kernel),
        context_(context),
        registers_(registers),
        gathers_(has_op(loop_.body, Op::cp_async)),
        producer_registers_(gathers_ ? most_held_by_producer : 0) {
    for (const Stmt& outer : kernel.body) {
      const auto* let = outer.as<Let>();
      if (let != nullptr && is_stable(let->value)) names_[let->var] = substitute(let->value, names_);
    }
    int64_t barriers = 0;
    for (; first_late_ < loop_.body.size() && barriers < barriers_in_latency; ++first_late_)
      walk({loop_.body[first_late_]}, [&](const Stmt& part) { barriers += call_of(part, Op::sync_threads) ? 1 : 0; });
  }

  std::optional<Block> run(IsFixed is_fixed) {
    const Block trip =
        rewrite_foreseen_loads(loop_.body, is_fixed, [&](const ForeseenLoad& load) { return take(load); });
    if (storage_.empty() && top_.empty() && prefetches_.empty()) return std::nullopt;
    const auto for_trip = [&](const Expr& number, const Block& loads) {
      if (loads.empty()) return loads;
      return guarded(span_, less(number, loop_.extent), substitute(loads, {{loop_.var, number}}));
    };
    Block result = storage_;
    append(result, for_trip(make_int(0, loop_.var->type), ahead_));
    append(ahead_, prefetches_);
    For loop = loop_;
    loop.body = handover_;
    append(loop.body, top_);
    append(loop.body, for_trip(loop_.var + 1, ahead_));
    append(loop.body, trip);
    if (is_worth_unrolling()) loop.kind = LoopKind::unrolled, loop.attrs.set({attr::factor, unrolled_trips});
    result.push_back(make_stmt(span_, loop));
    return result;
  }

 private:
  // Handing a value to the next trip is a move between registers, which ptxas starts so early that it waits for the
  // load. Unrolled trips need no move. That is worth the code where the trip is little more than one gemm.
  bool is_worth_unrolling() const {
    int64_t gemms = 0;
    walk(loop_.body, [&](const Stmt& stmt) { gemms += call_of(stmt, Op::wgmma_commit) ? 1 : 0; });
    return consumers_run_ahead_ && gemms == 1 && kernel_.attrs.has(attr::roles) && !loop_.attrs.has(attr::factor);
  }

  Expr take(const ForeseenLoad& load) {
    // Of the loads that every iteration repeats, only a gather's indices hold it up.
    const bool is_repeated = !uses(load.access, loop_.var) && !uses(load.condition, loop_.var);
    const bool is_index = load.access->op == Op::load && load.access->type.is_integer() && gathers_;
    if (is_repeated ? !is_index : !uses(load.access, loop_.var)) return {};
    if (load.bytes == 0 && !loop_.attrs.flag(attr::awaits_loads)) return {};
    int64_t& spare = load.is_delegated ? producer_registers_ : registers_;
    if (const int64_t needed = load.count() * ceil_div(load.bytes, 4); needed > 0 && needed <= spare) {
      spare -= needed;
      return hold(load, is_repeated);
    }
    if (is_repeated) return {};
    if (load.count() <= prefetches_left_ && !kernel_.attrs.has(attr::roles) && is_worth_prefetching(load)) {
      prefetches_left_ -= load.count();
      context_.chose(load.span, "pipeline",
                     format("the next iteration's part of {} is prefetched", load.access->buffer->name));
      append(prefetches_, prefetch(load));
    }
    return {};
  }

  // Prefetches pass by L1, so those of many blocks queue up at a line that they share. In a grid that fills the GPU
  // they only add to the traffic.
  bool is_worth_prefetching(const ForeseenLoad& load) const {
    const std::optional<Ints> grid = as_ints({kernel_.grid.begin(), kernel_.grid.end()});
    if (!grid || product(*grid) > context_.target.device.multiprocessors) return false;
    if (load.access->op == Op::load && load.count() > 2) return false;
    const Exprs blocks(kernel_.block_vars.begin(), kernel_.block_vars.end());
    const Expr offset = substitute(element_offset(load.access->buffer, first_element(load.access)), names_);
    const Expr by_block = rewrite(offset, [&](const Expr& part) {
      const bool is_other = part->op == Op::load || (part->op == Op::var && std::ranges::count(blocks, part) == 0);
      return is_other && part->type.is_integer() ? make_int(1, part->type) : part;
    });
    std::unordered_set<int64_t> starts;
    for (int64_t block = 0; block < product(*grid); ++block) {
      const int64_t x = (*grid)[0], y = (*grid)[1];
      const std::optional<int64_t> start = evaluate_at(by_block, blocks, {block % x, block / x % y, block / x / y});
      if (!start || !starts.insert(*start).second) return false;
    }
    return true;
  }

  // Wide values are held as whole words: taking one apart would wait for it.
  Expr hold(const ForeseenLoad& load, bool is_repeated) {
    const Span span = load.span;
    const Expr& access = load.access;
    const bool is_wide = access->op == Op::region, is_needed_soon = load.position < first_late_;
    Ints shape;
    Exprs first;
    for (const Domain& loop : load.loops) shape.push_back(loop.count), first.push_back(loop.var);
    shape.push_back(is_wide ? ceil_div(load.bytes, 4) : 1);
    first.push_back(make_int(0));
    const auto add = [&](Block& block, const char* suffix) {
      return add_temporary(block, span, access->buffer->name + suffix, is_wide ? dtype::u32 : access->type,
                           Scope::local, shape);
    };
    const auto load_into = [&](const Buffer& values) {
      const Stmt move = is_wide ? make_call(span, Op::move_bytes, {access, element_region(values, first)},
                                            {{attr::bytes, load.bytes}})
                                : make_store(span, values, first, access);
      return load.each(move, load.condition);
    };
    const char* when = is_repeated      ? "once, before the loop"
                       : is_needed_soon ? "an iteration ahead"
                                        : "as the iteration starts";
    context_.chose(span, "pipeline", format("{} is loaded {}", access->buffer->name, when));
    const Buffer now = add(is_repeated ? storage_ : handover_, "_now");
    if (is_repeated) {
      append(storage_, guarded(span, less(0, loop_.extent), load_into(now)));
    } else if (is_needed_soon) {
      const Buffer next = add(storage_, "_next");
      append(ahead_, load_into(next));
      consumers_run_ahead_ |= !load.is_delegated && !gathers_;
      const Stmt hand_over = make_unrolled(span, "word", shape.back(), [&](const Expr& word) {
        Exprs at = first;
        at.back() = word;
        return Block{make_store(span, now, at, make_load(next, at))};
      });
      append(handover_, load.each(hand_over, make_bool(true)));
    } else {
      append(top_, load_into(now));
    }
    return is_wide ? element_region(now, first) : make_load(now, first);
  }

  Span span_;
  const For& loop_;
  const Kernel& kernel_;
  PassContext& context_;
  int64_t registers_, prefetches_left_ = most_prefetches;
  bool gathers_, consumers_run_ahead_ = false;
  int64_t producer_registers_;
  size_t first_late_ = 0;  // of the statements that a load from the top of the trip reaches in time
  Substitution names_;     // such as those of the block's place in a reordered grid
  Block storage_, handover_, top_, ahead_, prefetches_;
};

bool loads_from_tensors(const Stmt& stmt) {
  bool found = false;
  walk_accesses({stmt}, [&](const Expr& access, Access how, Op by) {
    found |= reads(how) && access->buffer->scope == Scope::global && by != Op::address_of;
  });
  return found;
}

constexpr auto loads_between_barriers = [](const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return loop != nullptr && (loop->kind != LoopKind::unrolled || loop->attrs.integer(attr::factor) == unrolled_trips) &&
         (has_op(loop->body, Op::sync_threads) || has_op(loop->body, Op::ring_wait)) && loads_from_tensors(stmt);
};

// How many more registers a thread may take without costing the multiprocessor a block; nothing if there are so many
// warps on it that they hide each other's waits.
std::optional<int64_t> spare_registers(const Kernel& kernel, const PassContext& context) {
  const Device& device = context.target.device;
  const int64_t threads = product({kernel.threads.begin(), kernel.threads.end()});
  if (kernel.attrs.has(attr::roles)) {
    const int64_t budget = register_budget(kernel, device, kernel.attrs.integer(attr::min_blocks, 1));
    return std::min(budget - estimate_registers(kernel) - reserve_beside_producer, most_held_beside_producer);
  }
  const int64_t needed = estimate_registers(kernel) + reserve;
  int64_t blocks = device.blocks_with_shared(least_shared_bytes(kernel, context.options.shared_reuse));
  // One who schedules the copies has also chosen how many blocks are resident, so the estimate may not lower that.
  if (!kernel.attrs.flag(attr::hand_scheduled)) blocks = std::min(blocks, device.register_file / (threads * needed));
  if (const std::optional<Ints> grid = as_ints({kernel.grid.begin(), kernel.grid.end()}))
    blocks = std::min(blocks, ceil_div(product(*grid), device.multiprocessors));
  blocks = std::max({blocks, kernel.attrs.integer(attr::min_blocks), int64_t{1}});
  if (blocks * threads > most_resident_threads) return std::nullopt;
  return std::min(device.registers_for(blocks * threads) - needed, most_held);
}

}  // namespace

Function load_ahead(const Function& fn, PassContext& context) {
  if (!context.options.prefetch) return fn;
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](Kernel kernel) {
    if (!any_stmt(kernel.body, loads_between_barriers) || hands_over(kernel.body) ||
        has_op(kernel.body, Op::set_max_registers))
      return kernel;
    const std::optional<int64_t> registers = spare_registers(kernel, context);
    if (!registers) return kernel;
    const Effects kernel_effects = effects_of(kernel.body);
    const auto is_fixed = [&](const Buffer& tensor) {
      return !addresses.is_raw(tensor) && !addresses.may_change(tensor, kernel_effects);
    };
    kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (!loads_between_barriers(stmt)) return std::nullopt;
      const For& loop = *stmt.as<For>();
      const Effects effects = effects_of(loop.body);
      const bool takes_messages = awaits_flag(loop.body) || has_op(loop.body, Op::sync_grid) ||
                                  has_op(loop.body, Op::pdl_sync) || has_op(loop.body, Op::cluster_wait);
      if (!is_stable(loop.extent) || effects.jumps || effects.opaque || takes_messages ||
          any_stmt(loop.body, loads_between_barriers))
        return std::nullopt;
      return LoopPlanner(stmt, kernel, *registers, context).run(is_fixed);
    });
    return kernel;
  });
}

}  // namespace tw::cuda
