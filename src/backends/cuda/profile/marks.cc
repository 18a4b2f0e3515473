#include "backends/cuda/profile/marks.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "analysis/effects.h"
#include "analysis/threads.h"
#include "backends/cuda/mma/gemm.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/gpu/tiles.h"
#include "passes/temporaries.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

constexpr int64_t least_entries = 16;
constexpr int64_t least_sampled_trips = 8, few_registers = 64;
constexpr int64_t outer_period = 4;       // one in so many trips of a loop around a long loop is marked
constexpr int64_t repeated_launches = 4;  // that are recorded of a kernel in a loop of the host

Expr helper(std::string_view name, DType type, Exprs args) {
  return make_op(Op::call_extern, type, std::move(args), {{attr::name, name}, {attr::helper, true}});
}

int64_t power_of_two_within(int64_t limit) { return std::bit_floor(static_cast<uint64_t>(limit)); }

// Of those that can be run in pieces.
bool is_long_loop(const Step& step) {
  const auto* loop = step.stmt.as<For>();
  if (loop == nullptr || step.blocks.empty() || loop->var->type != dtype::i32) return false;
  const bool is_unrolled = loop->kind == LoopKind::unrolled && !loop->attrs.has(attr::factor);
  return !is_unrolled && !jumps_out(loop->body) && !gpu::indexes_registers(*loop) &&
         as_int(loop->extent).value_or(least_sampled_trips) >= least_sampled_trips;
}

bool holds_long_loop(const Step& step) {
  return std::ranges::any_of(step.blocks, [](const std::vector<Step>& steps) {
    return std::ranges::any_of(steps, [](const Step& inner) { return is_long_loop(inner) || holds_long_loop(inner); });
  });
}

// What two bodies have in common is computed before both and kept, which a producer has no registers for.
bool computes_addresses(const Stmt& loop) {
  bool found = false;
  walk_accesses({loop}, [&](const Expr& access, Access, Op by) {
    found = found || (access->buffer->scope == Scope::global && by != Op::address_of);
  });
  return found;
}

// Moves their declarations from `bodies` to `before`. ptxas keeps an accumulator that starts undefined alive from the
// kernel's start, so there must not be one for each body.
Block share_accumulators(const Block& bodies, Block& before) {
  BufferSet accumulators, declared;
  walk_exprs(bodies, [&](const Expr& call) {
    if (call->op == Op::wgmma) accumulators.add(storage(call->args[2]->buffer));
  });
  return rewrite(bodies, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || alloc->buffer->base || !accumulators.has(alloc->buffer)) return std::nullopt;
    if (!declared.has(alloc->buffer)) before.push_back(stmt);
    declared.add(alloc->buffer);
    return Block{};
  });
}

class Marker {
 public:
  Marker(const Kernel& kernel, const Buffer& record, KernelRecord& layout, int64_t every)
      : uniformity_(kernel), record_(whole_region(record)), layout_(layout), every_(every) {}

  // `first` is where this launch writes, or negative if it does not.
  Block write(const Stmt& kernel, const Outline& outline, const Expr& first, int build) {
    current_ = site_of({kernel.span(), 0, Activity::work});
    Block marked = write(outline.steps);
    // Between two tests of the position, a warp passes each mark at most once.
    layout_.usable = layout_.capacity - marks_ - 1;
    if (layout_.usable < std::max(layout_.capacity / 2, least_entries)) {
      throw UserError(kernel.span(), "the profile has no room for {} blocks of this kernel", layout_.blocks)
          .hint("pass fewer blocks");
    }
    const Stmt finish = call("tw_profile_finish", {make_int(layout_.capacity)});
    Block body{make_stmt({}, Let{run_, helper("tw_profile_run", dtype::i32, {make_int(layout_.blocks)})})};
    append(body, at_.start_at(helper("tw_profile_start", dtype::i32,
                                     {record_, first, run_, make_int(layout_.warps), make_int(layout_.capacity)})));
    body.push_back(make_stmt({}, Let{is_on_, less_equal(0, at_.get())}));
    const Buffer& record = record_->buffer;
    append(body, guarded({}, is_on_, {make_store({}, record, {record->shape[0] - 1, make_int(0)}, make_int(build))}));
    append(body, rewrite(substitute(marked, {{usable_, make_int(layout_.usable)}}), [&](const Stmt& stmt) {
             return call_of(stmt, Op::thread_return) ? std::optional(Block{finish, stmt}) : std::nullopt;
           }));
    body.push_back(finish);
    return body;
  }

 private:
  Stmt call(std::string_view name, const Exprs& more) const {
    Exprs args{record_, at_.get(), is_on_};
    args.insert(args.end(), more.begin(), more.end());
    return make_stmt({}, Eval{helper(name, dtype::none, args)});
  }

  int site_of(const Site& site) {
    std::vector<Site>& sites = layout_.sites;
    auto found = std::ranges::find_if(sites, [&](const Site& old) {
      return old.span.file == site.span.file && old.span.line == site.span.line && old.role == site.role &&
             old.activity == site.activity && old.loop == site.loop && !old.is_gap;
    });
    if (found == sites.end()) found = sites.insert(found, site);
    return static_cast<int>(found - sites.begin());
  }

  Block write(const std::vector<Step>& steps) {
    Block block;
    const bool had_few_registers = has_few_registers_;
    for (const Step& step : steps) {
      if (const Expr limit = call_of(step.stmt, Op::set_max_registers))
        has_few_registers_ = as_int(limit->args[0]).value_or(0) < few_registers;
      if (!step.blocks.empty()) {
        if (is_sampled(step)) {
          write_sampled(step, block);
        } else {
          advance(block);
          block.push_back(write_compound(step));
        }
        current_.reset();
        is_loading_ = false;
        continue;
      }
      // A mark between two loads could keep the second from starting before the first has ended.
      const bool joins_loads = is_loading_ && step.reads_global && step.activity == Activity::load;
      if (step.is_worth_timing(untimed_slots_) && !joins_loads) {
        mark(site_of({step.span, step.role, step.activity, loop_}), block);
        is_loading_ = step.activity == Activity::load && (step.reads_global || step.awaited);
      } else {
        untimed_slots_ += step.slots;
      }
      if (!step.awaited && jumps_out({step.stmt})) advance(block);
      block.push_back(step.awaited ? call("tw_profile_await", {make_int(ahead_), step.awaited}) : step.stmt);
    }
    advance(block);
    has_few_registers_ = had_few_registers;
    return block;
  }

  void advance(Block& block) {
    if (ahead_ != 0) block.push_back(at_.set(at_.get() + std::exchange(ahead_, 0)));
  }

  void mark(int site, Block& block) {
    if (site != current_) {
      block.push_back(call("tw_profile_mark", make_ints({ahead_++, site})));
      ++marks_;
    }
    current_ = site;
    untimed_slots_ = 0;
  }

  Stmt write_compound(const Step& step, int64_t period = 1) {
    const std::optional<int> before = is_loop(step.stmt) ? std::nullopt : current_;
    auto steps = step.blocks.begin();
    const auto* loop = step.stmt.as<For>();
    if (loop != nullptr) counters_.push_back(make_cast(dtype::u32, loop->var) / period);
    Stmt result = map_blocks(step.stmt, [&](const Block&) {
      current_ = before;
      is_loading_ = false;
      Block block;
      if (is_loop(step.stmt))
        block.push_back(
            at_.set(helper("tw_profile_bound", dtype::i32, {at_.get(), make_int(layout_.capacity), usable_})));
      append(block, write(*steps++));
      return block;
    });
    if (loop != nullptr) counters_.pop_back();
    return result;
  }

  // Of a nest, only the innermost and the outermost long loop get two bodies, since each adds a copy of the code.
  // Which outer trips are marked depends on their number, so the threads must agree on it.
  bool is_sampled(const Step& step) const {
    if (every_ == 1 || !is_long_loop(step) || (has_few_registers_ && computes_addresses(step.stmt))) return false;
    return !holds_long_loop(step) || (loop_ == 0 && !uniformity_.varies(step.stmt.as<For>()->extent));
  }

  // How many trips come before the next marked one, from `first` on. All threads that are in one trip choose the same
  // body, as barriers and WGMMAs need. Other blocks and other outer trips mark other trips, so that all get their turn.
  Expr inner_wait(const Expr& first) const {
    Expr outer = make_int(0, dtype::u32);
    for (const Expr& counter : counters_) outer = outer + counter;
    const Expr turn = make_cast(dtype::u32, first) + make_cast(dtype::u32, run_) + outer * 5;
    return make_select(logical_and(equal(first, 0), equal(outer, 0)), make_int(0),
                       make_cast(dtype::i32, (every_ - turn % every_) % every_));
  }

  // Likewise. Each block marks a trip, however few it has.
  Expr outer_wait(const Expr& first, const Expr& end) const {
    const Expr turn = make_cast(dtype::u32, run_) % outer_period;
    const Expr start = turn * make_cast(dtype::u32, minimum(end, outer_period)) / outer_period;
    return make_select(equal(first, 0), make_cast(dtype::i32, start), make_int(outer_period - 1));
  }

  void write_sampled(const Step& step, Block& block) {
    const For& loop = *step.stmt.as<For>();
    const Span span = step.stmt.span();
    const Expr end = make_var("profile_end"), first = make_var("profile_first"), due = make_var("profile_due");
    const auto trip_at = [&](const Expr& number, const Block& body) {
      Block trip{make_stmt(span, Let{loop.var, number}),
                 make_call({}, Op::assume,
                           {logical_and(less_equal(0, loop.var),
                                        less(loop.var, is_stable(loop.extent) ? loop.extent : end))})};
      append(trip, body);
      return trip;
    };
    const bool is_outer = holds_long_loop(step);
    const Expr wait = is_outer ? outer_wait(first, end) : inner_wait(first);
    const Expr unmarked = make_var("profile_unmarked"), left = end - first;

    const int gap = static_cast<int>(layout_.sites.size());
    layout_.sites.push_back({step.span, step.role, Activity::work, loop_, true});
    mark(gap, block);
    advance(block);
    const int around = std::exchange(loop_, gap);
    Block marked = write_compound(step, is_outer ? outer_period : 1).as<For>()->body;
    loop_ = around;
    mark(gap, marked);
    advance(marked);

    const Variable next("profile_trip", dtype::i32, {});
    For plain{make_var("profile_step"), unmarked, loop.kind, {}, loop.attrs};
    plain.body = trip_at(first + plain.var, loop.body);
    Block round{make_stmt({}, Let{first, next.get()}),
                make_stmt({}, Let{unmarked, make_select(less(run_, 0), left, minimum(wait, left))}),
                make_stmt(span, plain), make_stmt({}, Let{due, first + unmarked}),
                make_stmt({}, If{equal(due, end), {make_call({}, Op::break_loop)}})};
    append(round, trip_at(due, marked));
    round.push_back(next.set(due + 1));
    round = share_accumulators(round, block);
    append(block, next.start_at(make_int(0)));
    append(block, {make_stmt(span, Let{end, maximum(loop.extent, 0)}), make_stmt(span, While{make_bool(true), round})});
  }

  Uniformity uniformity_;
  Expr record_;
  KernelRecord& layout_;
  int64_t every_;
  Exprs counters_;  // of the marked trips of the loops around the step
  int loop_ = 0;
  Variable at_{"profile_at", dtype::i32, {}};
  Expr is_on_ = make_var("profile_on", dtype::boolean), run_ = make_var("profile_run"), usable_ = make_var("usable");
  std::optional<int> current_;  // the site, if every path leads here from the same one
  int64_t ahead_ = 0;           // the entries written since `at_` was last moved
  int64_t marks_ = 0, untimed_slots_ = 0;
  bool is_loading_ = false, has_few_registers_ = false;
};

// For each kernel of these statements, the number of its launches to record.
void count_launches(const Block& block, int64_t launches, std::vector<KernelRecord>& kernels) {
  for (const Stmt& stmt : block) {
    if (stmt.as<Kernel>() != nullptr) {
      kernels.push_back({.launches = launches});
      continue;
    }
    for_each_block(stmt, [&](const Block& inner) {
      count_launches(inner, is_loop(stmt) ? repeated_launches : launches, kernels);
    });
  }
}

}  // namespace

Function with_record(const Function& fn, int64_t entries) {
  Function result = fn;
  result.params.push_back({make_buffer("profile", dtype::u32, Scope::global, make_ints({entries + 1, 2}))});
  return result;
}

Marked add_marks(const Function& fn, Sampling sampling, int build) {
  const Buffer& record = fn.params.back().buffer;
  std::vector<KernelRecord> kernels;
  count_launches(fn.body, 1, kernels);
  int64_t launches = 0, first = 0;
  for (const KernelRecord& kernel : kernels) launches += kernel.launches;
  const int64_t entries = power_of_two_within((static_shape(record)[0] - 1) / std::max<int64_t>(launches, 1));

  Block counters;
  auto next = kernels.begin();
  Function result = rewrite_with_facts(fn, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
    if (stmt.as<Kernel>() == nullptr) return std::nullopt;
    Kernel kernel = *stmt.as<Kernel>();
    KernelRecord& layout = *next++;
    if (kernel.attrs.has(attr::entry)) return std::nullopt;
    layout.first = first;
    layout.blocks = sampling.blocks;
    layout.warps = ceil_div(kernel.threads[0] * kernel.threads[1] * kernel.threads[2], warp_threads);
    layout.launch_entries = entries;
    layout.capacity = power_of_two_within(entries / layout.blocks / layout.warps);
    first += entries * layout.launches;

    Block after;
    Expr start = make_int(layout.first);
    if (layout.launches > 1) {
      const Variable launch("profile_launch", dtype::i32, stmt.span());
      append(counters, launch.start_at(make_int(0)));
      start = make_select(less(launch.get(), layout.launches), start + launch.get() * entries, make_int(-1));
      after.push_back(launch.set(launch.get() + 1));
    }
    const Outline outline = outline_of(stmt, known.inside(stmt, kernel.body));
    kernel.body = Marker(kernel, record, layout, sampling.every).write(stmt, outline, start, build);
    after.insert(after.begin(), make_stmt(stmt.span(), kernel));
    return after;
  });
  // Otherwise the record could be a kernel's only `__restrict__` parameter, which backends/common/split.cc avoids.
  if (fn.attrs.flag(attr::pointers_may_alias)) {
    Ints aliased = fn.attrs.integers(attr::may_alias);
    aliased.push_back(std::ssize(fn.params) - 1);
    result.attrs.set({attr::may_alias, aliased});
  }
  result.body.insert(result.body.begin(), counters.begin(), counters.end());
  return {std::move(result), std::move(kernels)};
}

}  // namespace tw::cuda
