// A barrier cannot stand in a loop that threads leave at different times. Where such a loop hands shared memory from
// one thread to another, all threads therefore go round until the last is done, and those that have finished sit out:
//
//     for k in range(n[tx]):          running = true
//       S[tx] = x                     while true:
//       x = S[tx ^ 1]          ->       running = running and k < n[tx]
//                                       leave if no thread is running
//                                       if running: S[tx] = x
//                                       if running: x = S[tx ^ 1]
//
// The usual barriers then fit between the statements. Most such loops, like one that strides over a tile, keep each
// thread to elements of its own, and are left alone once that is proved.
//
// Nor can a barrier stand inside a statement. So `S[tx] += S[tx - 1]`, or `S[0] += x` in every thread, becomes two: all
// threads read, and then all write.
#include <algorithm>
#include <numeric>
#include <span>

#include "analysis/exchanges.h"
#include "analysis/overlap.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "passes/jumps.h"
#include "passes/threads/tensor_updates.h"

namespace tw::gpu {
namespace {

// Waits and signals of the user's, which threads outside the statement may be counting on.
bool has_own_ordering(const Stmt& stmt) {
  return is_role_work({stmt}) || contains_expr({stmt}, [](const Expr& call) {
           const OpInfo& row = info(call->op);
           const bool joins_blocks = row.scope == SyncScope::cluster || row.scope == SyncScope::grid;
           return call->op == Op::sync_vote || (row.effect == Effect::sync && joins_blocks && !row.droppable);
         });
}

// The last value that the `earlier` statements store in a variable, if that is a formula.
Expr value_before(std::span<const Stmt> earlier, const Buffer& variable) {
  for (auto stmt = earlier.rbegin(); stmt != earlier.rend(); ++stmt) {
    if (!effects_of(*stmt).writes.has(variable)) continue;
    const auto* store = stmt->as<Store>();
    return store != nullptr && store->buffer == variable && is_stable(store->value) ? store->value : Expr();
  }
  return {};
}

// `loop` as the overlap test should see it: a variable that only goes up or down in steps, as in `i += 128`, is its
// first value plus some multiple of the step.
Block with_counters_solved(const Stmt& loop, std::span<const Stmt> earlier, const Analyzer& known) {
  const Effects effects = effects_of(loop);
  Block code{loop};
  for (const Buffer& variable : effects.writes) {
    if (variable->scope != Scope::local || variable->type != dtype::i32 || as_ints(variable->shape) != Ints{1})
      continue;
    const Expr first = value_before(earlier, variable), load = make_load(variable, {make_int(0)});
    int64_t step = 0;
    walk({loop}, [&](const Stmt& stmt) {
      for_each_access(stmt, [&](const Expr& access, Access how, Op) {
        if (!writes(how) || storage(access->buffer) != variable) return;
        const Expr value = stmt.as<Store>() != nullptr && access->buffer == variable ? stmt.as<Store>()->value : Expr();
        const bool steps = value && (value->op == Op::add || value->op == Op::sub) && same(value->args[0], load) &&
                           !has_effects(value);
        step = std::gcd(step, steps ? known.divisor(value->args[1]) : 1);
      });
    });
    if (!first || step == 0 || effects.escapes.has(variable)) continue;
    // It is bound as if by a load, since nothing is known of it, not even its sign.
    const Expr steps = make_var("steps");
    code = rewrite_exprs(code, [&](const Expr& part) { return same(part, load) ? first + steps * step : part; });
    code.insert(code.begin(), make_stmt(loop.span(), Let{steps, load}));
  }
  return code;
}

class Stepper {
 public:
  Stepper(const Kernel& kernel, const Analyzer& known, PassContext& context, bool is_staged = false)
      : kernel_(kernel),
        known_(known),
        context_(context),
        uniformity_(kernel),
        tensors_(ordered_tensors(kernel.body)),
        is_staged_(is_staged) {
    for (const auto& [buffer, attrs] : allocations_in(kernel.body)) {
      if (!attrs.flag(attr::internal)) by_user_.add(buffer);
    }
  }

  // Parts each store from its reads, where those may be of what another thread stores.
  Block read_first(const Block& block, const Active& outer, const Exprs& conditions) const {
    return rewrite_with_threads(block, uniformity_, outer, [&](const Stmt& stmt, const Active& active) {
      const auto* store = stmt.as<Store>();
      if (store == nullptr || !is_ordered(store->buffer)) {
        const auto inside = [&](const Block& inner) {
          return read_first(inner, uniformity_.inside(active, stmt, inner), conditions_inside(conditions, stmt, inner));
        };
        return Block{is_collective(stmt) ? stmt : map_blocks(stmt, inside)};
      }
      const auto reads_own_buffer = [&](const Expr& operand) {
        return contains(
            operand, [&](const Expr& part) { return part->buffer && storage(part->buffer) == storage(store->buffer); });
      };
      if ((!reads_own_buffer(store->value) && std::ranges::none_of(store->indices, reads_own_buffer)) ||
          !may_exchange({stmt}, active, conditions))
        return Block{stmt};
      Block out;
      const Stmt parted = map_operands(stmt, [&](const Expr& operand) {
        return reads_own_buffer(operand) ? add_variable(out, stmt.span(), store->buffer->name + "_next", operand)
                                         : operand;
      });
      out.push_back(parted);
      return out;
    });
  }

  // All of the `outer` threads run `block` together.
  Block together(const Block& block, const Active& outer) {
    return rewrite_with_threads(block, uniformity_, outer, [&](const Stmt& stmt, const Active& active) {
      const bool has_loop = any_stmt({stmt}, [](const Stmt& part) { return is_loop(part); });
      const bool returns = stmt.as<If>() != nullptr && has_op({stmt}, Op::thread_return);
      if (is_collective(stmt) || !(has_loop || returns)) return Block{stmt};
      if (has_collective({stmt}) || !splits(stmt, active) || is_for_warps(stmt, active.threads.hull())) {
        return Block{map_blocks(
            stmt, [&](const Block& inner) { return together(inner, uniformity_.inside(active, stmt, inner)); })};
      }
      if (!needs_steps(block, stmt, active, {})) return Block{stmt};
      context_.chose(stmt.span(), "barriers", "threads may exchange shared memory here, so they go through it in step");
      Block flagged = without_returns({stmt}, true);
      if (flagged == Block{stmt}) return in_step(flagged, make_bool(true), {});
      const Stmt leave = flagged.back();
      flagged.pop_back();
      Block out = in_step(flagged, make_bool(true), {});
      out.push_back(leave);
      return out;
    });
  }

  const Active& everyone() const { return uniformity_.everyone(); }

 private:
  bool is_ordered(const Buffer& buffer) const {
    return tensors_.has(buffer) ||
           (buffer->scope == Scope::shared && (context_.options.automatic_barriers || !by_user_.has(buffer)));
  }

  // As the pass that inserts barriers will see it, when fragments have become registers.
  bool splits(const Stmt& stmt, const Active& active) const {
    const Dependence control = uniformity_.control(stmt, active);
    // The shared copy of a fragment is filled by one row, and so what is read from it will seem to depend on the row.
    const bool reads_copy = is_staged_ && active.rows.count() > 1 && control.has(Dependence::trip);
    return active.differ_in(control) || control.has(Dependence::fragment) || reads_copy;
  }

  bool may_exchange(const Block& code, const Active& active, const Exprs& conditions) const {
    // The lanes of a warp that has barriers of its own are the user's to order.
    const int64_t group = has_op(code, Op::sync_warp) ? context_.target.warp_lanes : 1;
    return find_exchange(code, uniformity_, active, conditions, known_, group,
                         [&](const Buffer& buffer) { return is_ordered(buffer); }) == Exchange::possible;
  }

  // Whether a branch only picks runs of threads that can hold a barrier among themselves.
  bool is_for_warps(const Stmt& stmt, ThreadRange threads) const {
    const auto* branch = stmt.as<If>();
    const int64_t lanes = context_.target.warp_lanes;
    const auto can_meet = [&](bool taken) {
      const std::optional<ThreadRange> some = threads_where(kernel_, branch->condition, taken, threads);
      return some && (some->made_of(lanes) || some->first / lanes == (some->end() - 1) / lanes);
    };
    return branch != nullptr && kernel_.threads[1] * kernel_.threads[2] == 1 && can_meet(true) &&
           (branch->otherwise.empty() || can_meet(false));
  }

  // Barriers reach a loop of fixed length under any branch without our help. `stmt` is an element of `block`.
  bool needs_steps(const Block& block, const Stmt& stmt, const Active& active, const Exprs& conditions) const {
    if (has_own_ordering(stmt)) return false;
    const auto* counted = stmt.as<For>();
    const bool is_fixed = counted != nullptr ? as_int(counted->extent) && !jumps_out(counted->body) : !is_loop(stmt);
    if (!is_fixed || (stmt.as<If>() != nullptr && has_op({stmt}, Op::thread_return)))
      return may_exchange(with_counters_solved(stmt, {block.data(), &stmt}, known_), active, conditions);
    bool found = false;
    for_each_block(stmt, [&](const Block& inner) {
      const Exprs holds = conditions_inside(conditions, stmt, inner);
      found = found ||
              std::ranges::any_of(inner, [&](const Stmt& part) { return needs_steps(inner, part, active, holds); });
    });
    return found;
  }

  // The same statements for the threads that are `active`, with all threads passing between them.
  Block in_step(Block block, const Expr& active, const LoopFlags& jumps) const {
    Block out;
    for (size_t i = 0; i < block.size(); ++i) {
      const Stmt stmt = block[i];
      const Span span = stmt.span();
      const auto kept = [&](const std::string& name, const Expr& value) {
        Expr variable = add_variable(out, span, name, Expr({.op = Op::constant, .type = value->type}));
        append(out, guarded(span, active, {assign(span, variable, value)}));
        return variable;
      };
      if (const auto* let = stmt.as<Let>()) {
        block = substitute(block, {{let->var, kept(let->var->text, let->value)}});
      } else if (const auto* branch = stmt.as<If>()) {
        const Expr taken = kept("taken", branch->condition);
        append(out, in_step(branch->then, logical_and(active, taken), jumps));
        append(out, in_step(branch->otherwise, logical_and(active, logical_not(taken)), jumps));
      } else if (const auto* counted = stmt.as<For>()) {
        const Expr extent = kept("trips", counted->extent),
                   trip = add_variable(out, span, "trip", make_int(-1, extent->type));
        append(out, rounds(span, {assign(span, trip, trip + 1)}, less(trip, extent),
                           substitute(counted->body, {{counted->var, trip}}), active));
      } else if (const auto* repeat = stmt.as<While>()) {
        append(out, rounds(span, {}, repeat->condition, repeat->body, active));
      } else if (jumps.running && (call_of(stmt, Op::break_loop) || call_of(stmt, Op::continue_loop))) {
        append(out, guarded(span, active, jumps.cleared_by(stmt)));
      } else {
        const Expr barrier = call_of(stmt, Op::sync_threads);
        append(out, stmt.as<Alloc>() != nullptr || (barrier && barrier->args.empty()) ? Block{stmt}
                                                                                      : guarded(span, active, {stmt}));
      }
    }
    return out;
  }

  Block rounds(Span span, Block round, const Expr& goes_on, const Block& body, const Expr& active) const {
    Block out;
    const Expr running = add_variable(out, span, "running", active);
    const Expr in_trip = add_variable(round, span, "in_trip", logical_and(running, goes_on));
    round.push_back(assign(span, running, in_trip));
    const Expr anyone = add_variable(round, span, "anyone_running", make_int(0), Scope::shared);
    append(round, guarded(span, running, {assign(span, anyone, make_int(1))}));
    const Expr is_over = make_var("is_over", dtype::boolean);
    round.push_back(make_stmt(span, Let{is_over, equal(anyone, 0)}));
    append(round, guarded(span, is_over, {make_call(span, Op::break_loop)}));
    append(round, in_step(body, in_trip, {running, in_trip}));
    out.push_back(make_stmt(span, While{make_bool(true), std::move(round)}));
    return out;
  }

  const Kernel& kernel_;
  const Analyzer& known_;
  PassContext& context_;
  Uniformity uniformity_;
  BufferSet tensors_;  // that are ordered as shared memory is
  bool is_staged_;     // whether fragments have moved into shared memory for this code
  BufferSet by_user_;  // whose barriers can be switched off
};

}  // namespace

Block put_in_step(const Block& block, const Kernel& kernel, ThreadRange threads, const Analyzer& known,
                  PassContext& context) {
  const auto step = [&](const Block& part, bool reads_first) {
    Kernel whole = kernel;
    append(whole.body, part);  // so that its own variables are judged too
    Stepper stepper(whole, known, context, true);
    const Active active{ThreadSet(threads), stepper.everyone().rows};
    return reads_first ? stepper.read_first(part, active, {}) : stepper.together(part, active);
  };
  return step(step(block, true), false);
}

Function put_loops_in_step(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](Kernel kernel, const Analyzer& known) {
    std::optional<Stepper> stepper(std::in_place, kernel, known, context);
    if (Block parted = stepper->read_first(kernel.body, stepper->everyone(), {}); parted != kernel.body) {
      kernel.body = std::move(parted);
      stepper.emplace(kernel, known, context);
    }
    kernel.body = stepper->together(kernel.body, stepper->everyone());
    return kernel;
  });
}

}  // namespace tw::gpu
