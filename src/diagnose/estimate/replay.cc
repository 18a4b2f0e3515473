#include "diagnose/estimate/replay.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "analysis/effects.h"
#include "ir/visit.h"
#include "support/format.h"

namespace tw::estimate {
namespace {

// These bound the replay's own time, in statements.
constexpr int64_t steps_per_loop = 2000, steps_per_block = 200'000;
constexpr int64_t most_samples = 64;
// Up to these sizes, in statements, the device's compiler predicates a branch, unrolls a loop whole, or repeats a body.
constexpr double largest_predicated = 4, largest_unrolled = 128, largest_repeated = 24;

// The statements of a block, with each loop unrolled; huge if one cannot be.
double size_of(const Block& block) {
  double size = 0;
  for (const Stmt& stmt : block) {
    const auto* loop = stmt.as<For>();
    const double copies = !is_loop(stmt) ? 1 : loop != nullptr ? as_int(loop->extent).value_or(1 << 20) : 1 << 20;
    if (stmt.as<Store>() != nullptr || stmt.as<Eval>() != nullptr) ++size;
    for_each_block(stmt,
                   [&](const Block& inner) { size += copies * std::max(size_of(inner), is_loop(stmt) ? 1.0 : 0.0); });
  }
  return size;
}

bool is_rolled(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  if (loop == nullptr) return stmt.as<While>() != nullptr;
  const bool has_hint = loop->kind == LoopKind::unrolled || loop->kind == LoopKind::vectorized;
  return !as_int(loop->extent) || loop->attrs.integer(attr::factor) > 0 ||
         (!has_hint && size_of({stmt}) > largest_unrolled);
}

// The copies of the body in one round of a rolled loop.
int64_t unrolling_of(const For& loop) {
  if (loop.attrs.integer(attr::factor) > 0) return loop.attrs.integer(attr::factor);
  return size_of(loop.body) >= largest_repeated ? 1 : as_int(loop.extent) ? 8 : 4;
}

class Replay {
 public:
  Replay(ThreadValues& values, WarpTimer& timer, int64_t warp_lanes, std::vector<Remark>& assumptions)
      : values_(values), timer_(timer), warp_lanes_(warp_lanes), assumptions_(assumptions) {}

  Demand run(const Kernel& kernel) {
    Ints everyone(threads_of(kernel));
    std::iota(everyone.begin(), everyone.end(), 0);
    jumps_.resize(everyone.size());
    const Active all = Active::of(std::move(everyone), warp_lanes_);
    const Context outermost{&all};
    enter(outermost);
    run(kernel.body, outermost, outermost);
    return timer_.finish();
  }

 private:
  struct Context {
    const Active* active;
    double weight = 1;
    bool is_new_code = true;
  };

  void enter(const Context& context) { timer_.resume(*context.active, context.weight, context.is_new_code); }

  // Runs `body` for the threads of `context` that pass `test`, and have not jumped away.
  template <class Test>
  bool run_those(const Block& body, Context context, const Context& outer, Test test) {
    Ints chosen;
    for (const int64_t thread : context.active->threads) {
      if (!jumps_[thread] && test(thread)) chosen.push_back(thread);
    }
    if (chosen.empty()) return false;
    const Active active = Active::of(std::move(chosen), warp_lanes_);
    context.active = &active;
    run(body, context, outer);
    return true;
  }

  void run(const Block& body, const Context& context, const Context& outer) {
    enter(context);
    for (auto stmt = body.begin(); stmt != body.end(); ++stmt) {
      const int64_t jumps_before = jump_count_;
      run(*stmt, context);
      if (jump_count_ == jumps_before) continue;
      run_those(Block(stmt + 1, body.end()), context, context, [](int64_t) { return true; });
      break;
    }
    enter(outer);
  }

  void run(const Stmt& stmt, const Context& context) {
    ++steps_;
    timer_.reach(stmt.span());
    if (const auto* branch = stmt.as<If>()) return run_branch(stmt, *branch, context);
    if (const auto* loop = stmt.as<For>()) return run_loop(stmt, *loop, context);
    if (const auto* loop = stmt.as<While>()) return run_while(stmt, *loop, context);
    if (const auto* eval = stmt.as<Eval>(); eval != nullptr && info(eval->call->op).effect == Effect::jump) {
      for (const int64_t thread : context.active->threads) jumps_[thread] = eval->call->op;
      ++jump_count_;
      return;
    }
    timer_.execute(stmt);
    values_.execute(stmt, *context.active);
  }

  void run_branch(const Stmt& stmt, const If& branch, const Context& context) {
    timer_.branch_on(branch.condition, size_of({stmt}) <= largest_predicated);
    Values taken = values_.of(branch.condition);
    if (taken.is_guess) {
      // The side that goes on working.
      const bool leaves = jumps_out(branch.then) || branch.then.empty();
      has_unknown_exit_ |= leaves || jumps_out(branch.otherwise);
      taken = {leaves ? 0 : 1};
      if (leaves || any_stmt({stmt}, &is_rolled)) {
        assume_branch(assumptions_, stmt.span(), !leaves);
      }
    }
    if (taken.each.empty()) return run(taken.common != 0 ? branch.then : branch.otherwise, context, context);
    run_those(branch.then, context, context, [&](int64_t thread) { return taken[thread] != 0; });
    if (branch.otherwise.empty()) return;
    run_those(branch.otherwise, context, context, [&](int64_t thread) { return taken[thread] == 0; });
  }

  // Brings back the threads that left by `jump`.
  void rejoin(Op jump, const Context& context) {
    for (const int64_t thread : context.active->threads) {
      if (jumps_[thread] == jump) jumps_[thread].reset();
    }
  }

  void run_loop(const Stmt& stmt, const For& loop, const Context& context) {
    timer_.branch_on(loop.extent);
    Values extents = values_.of(loop.extent);
    if (extents.is_guess) {
      extents = {1};
      assume_trips(assumptions_, stmt.span(), 1);
    }
    int64_t trips = extents.common;
    for (size_t i = 0; i < context.active->threads.size() && !extents.each.empty(); ++i) {
      trips = std::max(i == 0 ? 0 : trips, extents[context.active->threads[i]]);
    }
    const bool rolled = is_rolled(stmt), outer_exit = has_unknown_exit_;
    const int64_t jumps_before = jump_count_;
    const int64_t unrolling = unrolling_of(loop);
    int64_t done = 0;
    const auto iterate = [&](int64_t number, double weight) {
      values_.bind(loop.var, {number});
      timer_.iterate(loop.var, rolled ? done++ % unrolling : number, rolled);
      const bool is_new_code = context.is_new_code && (!rolled || number < unrolling);
      const Context inner{context.active, context.weight * weight, is_new_code};
      if (extents.each.empty() && jump_count_ == jumps_before) {
        run(loop.body, inner, context);
      } else {
        run_those(loop.body, inner, context, [&](int64_t thread) { return number < extents[thread]; });
      }
      if (jump_count_ != jumps_before) rejoin(Op::continue_loop, context);
    };

    const int64_t steps_before = steps_;
    if (trips > 0) iterate(0, 1);
    const int64_t size = std::max<int64_t>(steps_ - steps_before, 1);
    const int64_t samples = steps_ > steps_per_block ? 1 : std::clamp<int64_t>(steps_per_loop / size, 2, most_samples);
    if (!rolled || trips <= samples + 1) {
      for (int64_t number = 1; number < trips; ++number) iterate(number, 1);
    } else {
      // Two runs of neighbours, around the middle of each half, so that work which grows evenly is counted exactly.
      const int64_t runs = std::min<int64_t>(samples, 2), length = samples / runs, rest = trips - 1;
      const int64_t first = 1 + (rest / runs - length) / 2;
      for (int64_t run = 0; run < runs; ++run) {
        const int64_t start = run == 0 ? first : trips + 1 - first - length;
        for (int64_t i = 0; i < length; ++i) iterate(start + i, static_cast<double>(rest) / (runs * length));
      }
    }
    if (jump_count_ != jumps_before) rejoin(Op::break_loop, context);
    has_unknown_exit_ = outer_exit;
  }

  void run_while(const Stmt& stmt, const While& loop, const Context& context) {
    const bool outer_exit = std::exchange(has_unknown_exit_, false);
    const int64_t most_steps = steps_ + (steps_ > steps_per_block ? 0 : steps_per_block);
    for (int64_t trips = 0;; ++trips) {
      timer_.branch_on(loop.condition);
      const Values goes_on = values_.of(loop.condition);
      if (trips > 0 && (goes_on.is_guess || has_unknown_exit_ || ++steps_ > most_steps)) {
        assume_trips(assumptions_, stmt.span(), trips);
        break;
      }
      const Context inner{context.active, context.weight, context.is_new_code && trips == 0};
      const auto test = [&](int64_t thread) { return goes_on.is_guess || goes_on[thread] != 0; };
      if (!run_those(loop.body, inner, context, test)) break;
      rejoin(Op::continue_loop, context);
    }
    rejoin(Op::break_loop, context);
    has_unknown_exit_ = outer_exit;
  }

  ThreadValues& values_;
  WarpTimer& timer_;
  int64_t warp_lanes_;
  std::vector<Remark>& assumptions_;
  std::vector<std::optional<Op>> jumps_;  // by which each thread has left
  int64_t jump_count_ = 0, steps_ = 0;
  bool has_unknown_exit_ = false;
};

void assume(std::vector<Remark>& assumptions, Remark remark) {
  const auto is_same = [&](const Remark& made) { return made.span == remark.span && made.topic == remark.topic; };
  if (std::ranges::none_of(assumptions, is_same)) assumptions.push_back(std::move(remark));
}

}  // namespace

void assume_trips(std::vector<Remark>& assumptions, Span span, int64_t trips) {
  assume(assumptions, {span, "trips",
                       format("the estimate cannot tell how often this runs, and assumes {}",
                              trips == 1 ? "once" : format("{} times", trips))});
}

void assume_branch(std::vector<Remark>& assumptions, Span span, bool is_true) {
  assume(assumptions,
         {span, "branch",
          format("the estimate assumes that {}", is_true ? "no work is skipped here" : "no thread leaves early here")});
}

Demand replay(const Kernel& kernel, ThreadValues values, const Card& card, const Target& target, bool fast_math,
              std::vector<Remark>& assumptions) {
  const auto is_foreign = [](const Expr& call) {
    return (call->op == Op::call_extern || call->op == Op::call_pure_extern) && !call->attrs.flag(attr::helper);
  };
  if (kernel.attrs.has(attr::entry) || contains_expr(kernel.body, is_foreign)) {
    assume(assumptions, {{}, "foreign", "the estimate leaves out the work of imported C++"});
  }
  WarpTimer timer(values, card, target, fast_math, threads_of(kernel));
  return Replay(values, timer, target.warp_lanes, assumptions).run(kernel);
}

}  // namespace tw::estimate
