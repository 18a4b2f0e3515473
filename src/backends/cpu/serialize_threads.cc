// Runs the threads of a block on one core, in step.
//
// A stretch of statements in which threads cannot affect each other becomes one loop over the threads. A stretch ends
// at a barrier, at a collective, and wherever one thread may touch memory that another has written. Values that
// live on past its end are kept in arrays with a slot for each thread:
//
//     x = A[tx]                       for t: x = A[t]; x_of[t] = x; S[t] = x
//     S[tx] = x               ->      for t: x = x_of[t]; B[t] = S[127 - t] + x
//     B[tx] = S[127 - tx] + x
//
// A branch or a loop with such a boundary inside runs once for the block, under a mask of the threads that take it.
// What is the same in all threads runs once. A kernel that never tells its threads apart is all of that kind.
#include <algorithm>
#include <utility>

#include "analysis/threads.h"
#include "backends/common/diagnostics.h"
#include "backends/common/random.h"
#include "backends/cpu/exchanges.h"
#include "backends/cpu/live_values.h"
#include "backends/cpu/loops.h"
#include "backends/cpu/passes.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/jumps.h"
#include "passes/threads/tensor_updates.h"

namespace tw::cpu {
namespace {

constexpr std::string_view printer = "tw_print";

bool is_barrier(const Stmt& stmt) { return call_of(stmt, Op::sync_threads) || call_of(stmt, Op::sync_warp); }
bool is_team_work(const Stmt& stmt) { return stmt.as<Parallel>() != nullptr || call_of(stmt, Op::gemm); }

class Lockstep {
 public:
  // The kernel's threads are all along x, in rows of `width`.
  Lockstep(const Kernel& kernel, int64_t width)
      : thread_(kernel.thread_vars[0]),
        width_(width),
        count_(kernel.threads[0]),
        uniformity_(kernel, Uniformity::Collectives::unchecked),
        tensors_(ordered_tensors(kernel.body)) {}

  // With several steps in place of each statement that cannot be lowered in one.
  Block simplified(const Block& block) const {
    Block result;
    for (const Stmt& stmt : block) {
      const bool stays = stmt.as<Parallel>() != nullptr || (!is_per_thread(stmt) && !jumps_out({stmt}));
      for (const Stmt& step : stays ? Block{stmt} : simpler(stmt)) {
        const auto inside = [&](const Block& inner) { return simplified(inner); };
        result.push_back(!stays && needs_all(step) ? map_blocks(step, inside) : step);
      }
    }
    return result;
  }

  struct Team {
    Buffer mask;  // the threads that are here; null for all
    const Restores* restores = nullptr;
  };

  Block lower(const Block& block, Team team) {
    Restores restores(team.restores);
    team.restores = &restores;
    Agenda later;
    later.push_front(block);
    Block result, stretch;
    Effects so_far;  // the stretch's reads and writes
    const auto finish = [&] {
      end_stretch(std::exchange(stretch, {}), later, team, restores, result);
      so_far = {};
    };
    while (!later.empty()) {
      const Stmt stmt = later.next();
      const Effects effects = effects_of(stmt);
      if (is_barrier(stmt)) {
        finish();
      } else if (!is_per_thread(stmt) && !effects.jumps) {
        if (!may_go_first(stmt)) finish();
        result.push_back(stmt);
      } else if (!needs_all(stmt)) {
        if (meet_in_memory(so_far, effects)) finish();
        stretch.push_back(stmt);
        so_far.reads.add(effects.reads);
        so_far.writes.add(effects.writes);
      } else {
        finish();
        append(result, together(stmt, team));
      }
      later.pop();
    }
    finish();
    return result;
  }

 private:
  bool is_tile(const Buffer& buffer) const {
    return buffer->scope == Scope::shared || buffer->scope == Scope::fragment || tensors_.has(buffer);
  }

  // Whether it needs a thread's index or storage. That includes every local buffer outside a parallel loop.
  bool is_per_thread(const Expr& expr) const { return uniformity_.of(expr).has(Dependence::thread_state); }

  bool is_per_thread(const Stmt& stmt, bool in_parallel = false) const {
    const auto* store = stmt.as<Store>();
    const auto* alloc = stmt.as<Alloc>();
    const Buffer buffer = store != nullptr ? store->buffer : alloc != nullptr ? alloc->buffer : Buffer();
    bool found = buffer && is_per_thread(whole_region(buffer));
    Active active = uniformity_.everyone();
    if (in_parallel) active.guard.sources |= Dependence::iteration;
    found = found || uniformity_.of_operands(stmt, active).has(Dependence::thread_state);
    for_each_block(stmt, [&](const Block& inner) {
      for (const Stmt& part : inner)
        found = found || is_per_thread(part, in_parallel || stmt.as<Parallel>() != nullptr);
    });
    return found;
  }

  static bool may_go_first(const Stmt& stmt) {
    return (stmt.as<Let>() != nullptr || stmt.as<Alloc>() != nullptr) && effects_of(stmt).reads.empty();
  }

  static bool meet_in_memory(const Effects& a, const Effects& b) {
    const auto is_memory = [](const Buffer& buffer) { return buffer->scope != Scope::local; };
    return std::ranges::any_of(b.reads,
                               [&](const Buffer& buffer) { return is_memory(buffer) && a.writes.has(buffer); }) ||
           std::ranges::any_of(b.writes, [&](const Buffer& buffer) { return is_memory(buffer) && a.touches(buffer); });
  }

  // Whether a statement cannot be run by one thread after another.
  bool needs_all(const Stmt& stmt) const {
    if (stmt.as<If>() == nullptr && stmt.as<For>() == nullptr && stmt.as<While>() == nullptr) return is_team_work(stmt);
    return any_stmt({stmt}, [](const Stmt& inner) { return is_barrier(inner) || is_team_work(inner); }) ||
           std::ranges::any_of(effects_of(stmt).writes, [&](const Buffer& buffer) { return is_tile(buffer); });
  }

  Block simpler(const Stmt& stmt) const {
    if (const auto* store = stmt.as<Store>(); store != nullptr && is_tile(store->buffer)) {
      // All threads read before any writes.
      const auto may_change = [&](const Expr& part) {
        return part->op == Op::load && storage(part->buffer) == storage(store->buffer);
      };
      return with_operands_bound(stmt, "value", [&](const Expr& operand) { return contains(operand, may_change); });
    }
    return is_loop(stmt) && needs_all(stmt) ? without_jumps(stmt) : Block{stmt};
  }

  Buffer slots_for(const std::string& name, DType type, Span span, Block& result, int64_t each = 1) const {
    Buffer slots = make_buffer(name + "_of", type, Scope::shared, make_ints({count_, each}));
    result.push_back(make_stmt(span, Alloc{slots}));
    return slots;
  }
  Exprs slot() const { return {thread_, make_int(0)}; }

  static Block restored(const Block& body, const Team& team) {
    return team.restores != nullptr ? team.restores->before(body) : body;
  }

  Stmt each_thread(Span span, const Block& body, const Team& team) const {
    const Expr is_here = team.mask ? make_load(team.mask, slot()) : make_bool(true);
    return make_stmt(span,
                     For{thread_, make_int(count_), LoopKind::serial, guarded(span, is_here, restored(body, team))});
  }

  void end_stretch(const Block& stretch, const Agenda& later, const Team& team, Restores& kept, Block& result) const {
    if (stretch.empty()) return;
    Block body, restores;
    for (const Stmt& stmt : stretch) {
      const Span span = stmt.span();
      const auto* let = stmt.as<Let>();
      const auto* alloc = stmt.as<Alloc>();
      if (!later.needs(stmt)) {
        body.push_back(stmt);
      } else if (let != nullptr) {
        const Buffer slots = slots_for(let->var->text, let->var->type, span, result);
        append(body, {stmt, make_stmt(span, Store{slots, slot(), let->var})});
        restores.push_back(make_stmt(span, Let{let->var, make_load(slots, slot())}));
      } else if (alloc->buffer->base) {
        body.push_back(restores.emplace_back(stmt));
      } else {
        const Buffer& buffer = alloc->buffer;
        const int64_t words = alloc->pointer ? 1 : ceil_div(size_bytes(buffer), 8);
        const Buffer slots = slots_for(buffer->name, dtype::i64, span, result, words);
        Expr pointer = make_op(Op::address_of, dtype::handle, {element_region(slots, slot())});
        if (alloc->pointer) {
          body.push_back(make_stmt(span, Store{slots, slot(), make_cast(dtype::i64, alloc->pointer)}));
          pointer = make_load(slots, slot());
        }
        body.push_back(restores.emplace_back(make_stmt(span, Alloc{buffer, pointer})));
      }
    }
    result.push_back(each_thread(stretch[0].span(), body, team));
    for (const Stmt& restore : restores) kept.add(restore);
  }

  Buffer copy_of_mask(const Team& team, Span span, Block& result) const {
    Buffer mask = slots_for("active", dtype::boolean, span, result);
    const Expr is_here = team.mask ? make_load(team.mask, slot()) : make_bool(true);
    result.push_back(each_thread(span, {make_stmt(span, Store{mask, slot(), is_here})}, {}));
    return mask;
  }

  // Takes the threads for which `condition` fails out of the team's mask. Returns whether any is left.
  Expr narrow(const Team& team, const Expr& condition, Span span, Block& result) const {
    const Variable any("any", dtype::boolean, span);
    append(result, any.start_at(make_bool(false)));
    const Stmt keep = make_stmt(span, Store{team.mask, slot(), condition});
    result.push_back(each_thread(span, {keep, any.set(logical_or(any.get(), make_load(team.mask, slot())))}, team));
    return any.get();
  }

  Block branch_apart(const If& branch, Span span, const Team& team) {
    Block result;
    const Team taken{copy_of_mask(team, span, result), team.restores};
    const Expr any_taken = narrow(taken, branch.condition, span, result);
    append(result, guarded(span, any_taken, lower(branch.then, taken)));
    if (branch.otherwise.empty()) return result;
    const Team rest{copy_of_mask(team, span, result), team.restores};
    const Expr any_left = narrow(rest, logical_not(make_load(taken.mask, slot())), span, result);
    append(result, guarded(span, any_left, lower(branch.otherwise, rest)));
    return result;
  }

  Block repeat_apart(const While& repeat, Span span, const Team& team) {
    Block result, round;
    const Team running{copy_of_mask(team, span, result), team.restores};
    const Expr any = narrow(running, repeat.condition, span, round);
    append(round, guarded(span, logical_not(any), {make_call(span, Op::break_loop)}));
    append(round, lower(repeat.body, running));
    result.push_back(make_stmt(span, While{make_bool(true), std::move(round)}));
    return result;
  }

  Block count_apart(const For& loop, Span span, const Team& team) {
    const Variable trips("trips", loop.var->type, span);
    Block result = trips.start_at(make_int(0, loop.var->type));
    const Buffer ends = slots_for("end", loop.var->type, span, result);
    const Expr end = make_load(ends, slot());
    result.push_back(each_thread(
        span, {make_stmt(span, Store{ends, slot(), loop.extent}), trips.set(maximum(trips.get(), end))}, team));
    Block round = branch_apart({less(loop.var, end), loop.body, {}}, span, team);
    result.push_back(make_stmt(span, For{loop.var, trips.get(), LoopKind::serial, std::move(round)}));
    return result;
  }

  // A collective that uses threads' own values: its iterations go to the team's threads in turn, along x.
  Block deal_out(const Stmt& stmt, const Team& team) const {
    const Span span = stmt.span();
    const Buffer members = make_buffer("members", dtype::i32, Scope::shared, {make_int(width_)});
    const Variable size("size", dtype::i32, span), next("next", dtype::i32, span);
    const auto as_next_member = [&](const Block& body) {
      Block result{make_stmt(span, Let{thread_, make_load(members, {next.get()})})};
      append(result, restored(body, team));
      return result;
    };
    Block work{stmt};
    if (const auto* parallel = stmt.as<Parallel>()) {
      Block body{next.set(make_select(less(next.get() + 1, size.get()), next.get() + 1, make_int(0)))};
      append(body, parallel->body);
      work = nest(span, parallel->vars, parallel->extents, as_next_member(body), LoopKind::serial);
    }
    return {loop(span, LoopKind::serial, "row", make_int(count_ / width_), [&](const Expr& row) {
      Block body = size.start_at(make_int(0));
      append(body, next.start_at(make_int(0)));
      body.push_back(make_stmt(span, Alloc{members}));
      body.push_back(loop(span, LoopKind::serial, "x", make_int(width_), [&](const Expr& x) {
        const Expr member = row * width_ + x;
        return guarded(span, team.mask ? make_load(team.mask, {member, make_int(0)}) : make_bool(true),
                       {make_stmt(span, Store{members, {size.get()}, member}), size.set(size.get() + 1)});
      }));
      append(body, guarded(span, less(0, size.get()), as_next_member(work)));
      return body;
    })};
  }

  Block together(const Stmt& stmt, const Team& team) {
    if (is_team_work(stmt)) return deal_out(stmt, team);
    bool parts = false;
    for_each_operand(stmt, [&](const Expr& control) { parts = parts || is_per_thread(control); });
    if (!parts) return {map_blocks(stmt, [&](const Block& inner) { return lower(inner, team); })};
    if (const auto* branch = stmt.as<If>()) return branch_apart(*branch, stmt.span(), team);
    if (const auto* repeat = stmt.as<While>()) return repeat_apart(*repeat, stmt.span(), team);
    return count_apart(*stmt.as<For>(), stmt.span(), team);
  }

  Expr thread_;
  int64_t width_, count_;
  Uniformity uniformity_;
  BufferSet tensors_;  // that are ordered as tiles are
};

Block in_lockstep(const Kernel& original) {
  const Kernel kernel =
      lower_random(lower_prints(original, {original.thread_vars.begin(), original.thread_vars.end()}, printer));
  const auto [x, y, z] = kernel.threads;
  const Expr thread = make_var("thread");
  const Substitution indices{{kernel.thread_vars[0], y * z == 1 ? thread : thread % x},
                             {kernel.thread_vars[1], thread / x % y},
                             {kernel.thread_vars[2], z == 1 ? make_int(0) : thread / (x * y)}};
  Kernel flat = kernel;
  flat.thread_vars[0] = thread, flat.threads = {x * y * z, 1, 1};
  flat.body = without_returns(exchange_through_memory(substitute(kernel.body, indices), kernel, thread));
  flat.body = Lockstep(flat, x).simplified(flat.body);
  return Lockstep(flat, x).lower(flat.body, {});
}

}  // namespace

Function serialize_threads(const Function& fn, PassContext& context) {
  walk(fn.body, [&](const Stmt& stmt) {
    if (stmt.as<Kernel>() == nullptr || !tells_threads_apart(*stmt.as<Kernel>())) return;
    context.chose(stmt.span(), "threads",
                  "the kernel tells its threads apart, so each block runs them in step, as loops");
  });
  return rewrite_kernels(rewrite_in_kernels(fn, &one_iteration_a_thread), [](Kernel kernel) {
    const Block body =
        tells_threads_apart(kernel) ? in_lockstep(kernel) : lower_prints(kernel, make_ints({0, 0, 0}), printer).body;
    kernel.body =
        rewrite(body, [](const Stmt& stmt) { return is_barrier(stmt) ? std::optional(Block{}) : std::nullopt; });
    kernel.threads = {1, 1, 1};
    kernel.attrs = kernel.attrs.without(attr::cluster);
    return kernel;
  });
}

}  // namespace tw::cpu
