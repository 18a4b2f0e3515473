// A loop with barriers waits for global memory once for each load between them, since ptxas moves no load across a
// branch or a wait. Where too few warps are resident to hide that, the loads move to the top of the trip, and those
// that are needed soon after it run a trip ahead:
//
//     for k:                           next = X[0]
//       f(X[k]); barriers       ->     for k:
//       g(Y[k])                          now = next; y = Y[k]; next = X[k + 1]
//                                        f(now); barriers; g(y)
//
// What does not fit in registers, and what goes to shared memory, is prefetched into L2 for the next trip.
#include <algorithm>
#include <unordered_set>

#include "analysis/signals.h"
#include "analysis/threads.h"
#include "arith/enumerate.h"
#include "backends/cuda/occupancy.h"
#include "backends/cuda/passes.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/gpu/addressing.h"
#include "passes/gpu/loaded_tiles.h"
#include "passes/gpu/registers.h"
#include "passes/gpu/shared_memory.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t most_resident_threads = 512, most_prefetches = 32, barriers_in_latency = 4;
constexpr int64_t most_held = 64, reserve = 48;  // registers; the reserve is for what the estimate misses

// Where a load stands in its trip.
struct Place {
  std::vector<Domain> loops;  // unrolled
  Expr condition = make_bool(true);
  bool has_other_conditions = false;  // that are not known at the top of an earlier trip

  Block around(Span span, const Stmt& stmt) const {
    Block body = guarded(span, condition, {stmt});
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop)
      body = {make_stmt(span, For{loop->var, make_int(loop->count), LoopKind::unrolled, body})};
    return body;
  }
};

bool is_wide_move(const Stmt& stmt) { return call_of(stmt, Op::move_bytes) || call_of(stmt, Op::cp_async); }

class Planner {
 public:
  Planner(const Stmt& stmt, const Addresses& addresses, const Effects& kernel_effects, int64_t registers,
          PassContext& context)
      : stmt_(stmt),
        loop_(*stmt.as<For>()),
        addresses_(addresses),
        kernel_effects_(kernel_effects),
        effects_(effects_of(stmt)),
        own_(allocations_in({stmt})),
        context_(context),
        registers_(registers) {}

  std::optional<Block> run() {
    const Block trip = visit(loop_.body, {});
    if (top_.empty() && ahead_.empty() && prefetches_.empty()) return std::nullopt;
    const auto for_trip = [&](const Expr& number, const Block& loads) {
      if (loads.empty()) return loads;
      return guarded(stmt_.span(), less(number, loop_.extent), substitute(loads, {{loop_.var, number}}));
    };
    Block result = storage_;
    append(result, for_trip(make_int(0, loop_.var->type), ahead_));
    append(ahead_, prefetches_);
    For loop = loop_;
    loop.body = handover_;
    append(loop.body, top_);
    append(loop.body, for_trip(loop_.var + 1, ahead_));
    append(loop.body, trip);
    result.push_back(make_stmt(stmt_.span(), loop));
    return result;
  }

 private:
  // `expr` in terms of the loops' variables and of what the loop leaves alone; null if it needs more.
  Expr foreseen(const Expr& expr) const {
    const Expr value = substitute(expr, values_);
    constexpr int64_t most_nodes = 512;
    const auto is_unknown = [&](const Expr& part) {
      if (part->op == Op::load)
        return part->buffer->scope != Scope::local || effects_.writes.has(storage(part->buffer)) ||
               own_.contains(part->buffer);
      return part->buffer || part->op == Op::call_pure_extern || part->op == Op::warp_uniform ||
             unknown_.contains(part);
    };
    return has_effects(value) || value->tree_size > most_nodes || contains(value, is_unknown) ? Expr() : value;
  }

  Place under(Place place, const Expr& condition) const {
    for (const Expr& part : conjuncts(condition)) {
      const Expr known = foreseen(part);
      if (known) place.condition = logical_and(place.condition, known);
      place.has_other_conditions |= !known;
    }
    return place;
  }

  Block visit(const Block& block, const Place& place) {
    Block result;
    for (const Stmt& stmt : block) {
      span_ = stmt.span();
      const Stmt own = map_operands(stmt, [&](const Expr& operand) { return visit(operand, place); });
      result.push_back(visit_blocks(stmt, own, place));
      if (&block == &loop_.body)
        walk({stmt}, [&](const Stmt& part) { barriers_ += call_of(part, Op::sync_threads) ? 1 : 0; });
      if (const auto* let = stmt.as<Let>()) {
        const Expr value = foreseen(let->value);
        if (value) values_[let->var] = value;
        if (!value) unknown_.insert(let->var), values_.erase(let->var);
      }
    }
    return result;
  }

  Stmt visit_blocks(const Stmt& original, const Stmt& changed, const Place& place) {
    if (const auto* branch = original.as<If>()) {
      // Such a branch may be there to skip the loads.
      if (!foreseen(branch->condition) && has_op({original}, Op::sync_threads)) return changed;
      If result = *changed.as<If>();
      result.then = visit(branch->then, under(place, branch->condition));
      // The single loads that stand in for a wide one seldom run.
      if (std::ranges::none_of(branch->then, is_wide_move))
        result.otherwise = visit(branch->otherwise, under(place, logical_not(branch->condition)));
      return make_stmt(original.span(), result);
    }
    const auto* loop = original.as<For>();
    if (loop == nullptr || loop->kind != LoopKind::unrolled || loop->attrs.has("factor") ||
        as_int(loop->extent).value_or(0) < 1 || jumps_out(loop->body))
      return changed;
    Place inside = place;
    inside.loops.push_back({loop->var, 0, *as_int(loop->extent)});
    return map_blocks(changed, [&](const Block& body) { return visit(body, inside); });
  }

  Expr visit(const Expr& expr, const Place& place) {
    if (is_stable(expr)) return expr;
    Exprs args = expr->args;
    if (expr->op == Op::move_bytes) {
      args[0] = take_or_visit(args[0], expr->attrs.integer("bytes"), place);
      return with_args(expr, args);
    }
    if (expr->op == Op::load_bits || expr->op == Op::cp_async) {
      const Place guard = under(place, args.back());
      args.back() = visit(args.back(), place);
      if (expr->op == Op::load_bits) args[0] = take_or_visit(args[0], expr->type.bytes(), guard);
      if (expr->op == Op::cp_async)
        args[0] = loop_.attrs.flag("awaits_loads") ? take_or_visit(args[0], 0, guard) : visit(args[0], guard);
      return with_args(expr, args);
    }
    if (expr->op == Op::load && expr->type == expr->buffer->type) {
      if (const Expr value = take(expr, expr->type.bytes(), place)) return value;
    }
    const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
    args.clear();
    for (const Expr& arg : expr->args) {
      const bool is_negated = expr->op == Op::logical_or || args.size() == 2;
      const Expr& first = expr->args[0];
      args.push_back(
          visit(arg, is_lazy && !args.empty() ? under(place, is_negated ? logical_not(first) : first) : place));
    }
    return with_args(expr, args);
  }

  Expr take_or_visit(const Expr& access, int64_t bytes, const Place& place) {
    const Expr held = take(access, bytes, place);
    return held ? held : visit(access, place);
  }

  // The registers that will hold the `bytes` at `access`; null if it stays as it is, as it does with no bytes.
  Expr take(const Expr& access, int64_t bytes, Place place) {
    const Buffer& tensor = access->buffer;
    if (tensor->scope != Scope::global || tensor->type.bits < 8 || own_.contains(tensor) ||
        addresses_.is_raw(storage(tensor)) || addresses_.may_change(storage(tensor), kernel_effects_))
      return {};
    Exprs indices = first_element(access);
    for (Expr& index : indices) {
      index = foreseen(index);
      if (!index) return {};
    }
    const Expr element = element_region(tensor, indices);
    if (!uses(element, loop_.var)) return {};
    const Expr wanted = access->op == Op::load ? with_args(access, indices) : element;
    for (const Taken& earlier : taken_) {
      const auto is_implied = [&](const Expr& part) {
        return is_int(part, 1) ||
               std::ranges::any_of(conjuncts(place.condition), [&](const Expr& known) { return same(known, part); });
      };
      if (same(earlier.access, wanted) && earlier.bytes == bytes &&
          std::ranges::all_of(conjuncts(earlier.condition), is_implied))
        return earlier.held;
    }
    Taken& taken = taken_.emplace_back(Taken{wanted, place.condition, bytes});
    for (size_t axis = 0; axis < indices.size() && place.has_other_conditions; ++axis) {
      const int64_t count = axis + 1 == indices.size() ? std::max<int64_t>(bytes / tensor->type.bytes(), 1) : 1;
      place.condition = logical_and(logical_and(place.condition, less_equal(0, indices[axis])),
                                    less_equal(indices[axis], tensor->shape[axis] - count));
    }
    std::erase_if(place.loops,
                  [&](const Domain& loop) { return !uses(element, loop.var) && !uses(place.condition, loop.var); });
    int64_t count = 1;
    for (const Domain& loop : place.loops) count = std::min(count * loop.count, int64_t{1} << 20);

    if (const int64_t needed = count * ceil_div(bytes, 4); bytes > 0 && needed <= registers_) {
      registers_ -= needed;
      return taken.held = hold(wanted, bytes, place);
    }
    if (count <= prefetches_left_) {
      prefetches_left_ -= count;
      context_.chose(span_, "pipeline", format("the next trip's part of {} is prefetched", tensor->name));
      append(prefetches_, place.around(span_, make_call(span_, Op::prefetch, {element})));
    }
    return {};
  }

  // Wide values are held as whole words: taking one apart would wait for it.
  Expr hold(const Expr& access, int64_t bytes, const Place& place) {
    const bool is_wide = access->op == Op::region;
    Ints shape;
    Exprs first;
    for (const Domain& loop : place.loops) shape.push_back(loop.count), first.push_back(loop.var);
    shape.push_back(is_wide ? ceil_div(bytes, 4) : 1);
    first.push_back(make_int(0));
    const auto add = [&](Block& block, const char* suffix) {
      return add_temporary(block, span_, access->buffer->name + suffix, is_wide ? dtype::u32 : access->type,
                           Scope::local, shape);
    };
    const auto load_into = [&](const Buffer& values) {
      return place.around(
          span_, is_wide ? make_call(span_, Op::move_bytes, {access, element_region(values, first)}, {{"bytes", bytes}})
                         : make_store(span_, values, first, access));
    };
    const bool is_needed_soon = barriers_ < barriers_in_latency;
    context_.chose(
        span_, "pipeline",
        format("{} is loaded {}", access->buffer->name, is_needed_soon ? "a trip ahead" : "as the trip starts"));
    const Buffer now = add(handover_, "_now");
    if (is_needed_soon) {
      const Buffer next = add(storage_, "_next");
      append(ahead_, load_into(next));
      const Stmt hand_over = make_unrolled(span_, "word", shape.back(), [&](const Expr& word) {
        Exprs at = first;
        at.back() = word;
        return Block{make_store(span_, now, at, make_load(next, at))};
      });
      append(handover_, Place{place.loops}.around(span_, hand_over));
    } else {
      append(top_, load_into(now));
    }
    return is_wide ? element_region(now, first) : make_load(now, first);
  }

  const Stmt& stmt_;
  const For& loop_;
  const Addresses& addresses_;
  const Effects& kernel_effects_;
  Effects effects_;
  Allocations own_;
  PassContext& context_;
  int64_t registers_, prefetches_left_ = most_prefetches;
  Span span_;
  int64_t barriers_ = 0;  // so far in the trip
  struct Taken {
    Expr access, condition;
    int64_t bytes;
    Expr held;
  };
  std::vector<Taken> taken_;
  Substitution values_;
  std::unordered_set<Expr> unknown_;
  Block storage_, handover_, top_, ahead_, prefetches_;
};

bool loads_between_barriers(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return loop != nullptr && loop->kind != LoopKind::unrolled && has_op(loop->body, Op::sync_threads) &&
         std::ranges::any_of(effects_of(stmt).reads,
                             [](const Buffer& buffer) { return buffer->scope == Scope::global; });
}

// How many more registers a thread may take without costing the multiprocessor a block; nothing if there are so many
// warps on it that they hide each other's waits.
std::optional<int64_t> spare_registers(const Kernel& kernel, const PassContext& context) {
  const int64_t threads = product({kernel.threads.begin(), kernel.threads.end()});
  const int64_t needed = estimate_registers(kernel) + reserve;
  int64_t blocks = std::min(context.target.blocks_with_shared(least_shared_bytes(kernel, context.options.shared_reuse)),
                            register_file / (threads * needed));
  if (const std::optional<Ints> grid = as_ints({kernel.grid.begin(), kernel.grid.end()}))
    blocks = std::min(blocks, ceil_div(product(*grid), multiprocessors));
  blocks = std::max({blocks, kernel.attrs.integer("min_blocks"), int64_t{1}});
  if (blocks * threads > most_resident_threads) return std::nullopt;
  return std::min(std::min<int64_t>(register_file / (blocks * threads), 255) - needed, most_held);
}

}  // namespace

Function load_ahead(const Function& fn, PassContext& context) {
  if (!context.options.prefetch) return fn;
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](Kernel kernel) {
    if (!any_stmt(kernel.body, loads_between_barriers) || kernel.attrs.flag("producer") || is_role_work(kernel.body) ||
        has_op(kernel.body, Op::set_max_registers))
      return kernel;
    const std::optional<int64_t> registers = spare_registers(kernel, context);
    if (!registers) return kernel;
    const Effects kernel_effects = effects_of(kernel.body);
    kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (!loads_between_barriers(stmt)) return std::nullopt;
      const For& loop = *stmt.as<For>();
      const Effects effects = effects_of(loop.body);
      const bool takes_messages = awaits_flag(loop.body) || has_op(loop.body, Op::sync_grid) ||
                                  has_op(loop.body, Op::pdl_sync) || has_op(loop.body, Op::cluster_wait);
      if (!is_stable(loop.extent) || effects.jumps || effects.opaque || takes_messages ||
          any_stmt(loop.body, loads_between_barriers))
        return std::nullopt;
      return Planner(stmt, addresses, kernel_effects, *registers, context).run();
    });
    return kernel;
  });
}

}  // namespace tw::cuda
