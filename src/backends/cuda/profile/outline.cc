#include "backends/cuda/profile/outline.h"

#include <algorithm>
#include <span>

#include "analysis/effects.h"
#include "analysis/threads.h"
#include "ir/visit.h"

namespace tw::cuda {
namespace {

constexpr int64_t least_slots = 40;  // that are worth timing
constexpr int64_t usual_trips = 16, most_slots = int64_t{1} << 30;
constexpr int64_t least_slots_of_a_trip = 128;  // of a loop of scalar statements whose lines are timed one by one

// Index arithmetic is left out, since most of it folds once loops are unrolled.
int64_t slots_of(const Expr& expr) {
  if (expr->buffer) return expr->buffer->scope == Scope::local ? 0 : 1;
  if (expr->args.empty() || expr->op == Op::pin_registers || (is_stable(expr) && !expr->type.is_float())) return 0;
  if (info(expr->op).effect == Effect::annotation || expr->op == Op::mbarrier_init) return 0;
  if (expr->op == Op::tma_load || expr->op == Op::tma_store) return least_slots;  // they stall while the queue is full
  int64_t slots = has_effects(expr) ? 2 : info(expr->op).slots;
  for (const Expr& operand : expr->args) slots += slots_of(operand);
  return slots;
}

int64_t slots_of(const Block& block) {
  int64_t slots = 0;
  for (const Stmt& stmt : block) {
    if (const auto* store = stmt.as<Store>()) {
      const bool is_renaming = store->buffer->scope == Scope::local && store->value->op == Op::load;
      slots += std::max<int64_t>(slots_of(store->value), is_renaming ? 0 : 1);
      continue;
    }
    int64_t trips = is_loop(stmt) ? usual_trips : 1;
    if (const auto* loop = stmt.as<For>())
      trips = std::clamp<int64_t>(as_int(loop->extent).value_or(trips), 0, most_slots);
    for_each_operand(stmt, [&](const Expr& operand) { slots += slots_of(operand); });
    for_each_block(stmt, [&](const Block& inner) { slots += trips * slots_of(inner); });
    slots = std::min(slots, most_slots);
  }
  return slots;
}

// An mbarrier counts as a barrier here.
Activity waits_for(Op op) {
  switch (op) {
    case Op::cp_async_wait: return Activity::load;
    case Op::wgmma_fence:
    case Op::wgmma_wait: return Activity::mma;
    case Op::bulk_wait: return Activity::store;
    case Op::mbarrier_wait:
    case Op::sync_threads:
    case Op::sync_vote:
    case Op::sync_grid:
    case Op::cluster_wait:
    case Op::pdl_sync: return Activity::barrier;
    default: return Activity::work;
  }
}

bool has_wait(const Block& block) {
  return contains_expr(block, [](const Expr& expr) { return waits_for(expr->op) != Activity::work; });
}

bool reads_global(const Block& block) {
  bool found = false;
  walk_accesses(block, [&](const Expr& access, Access how, Op by) {
    const bool is_plain = by == Op::load || by == Op::load_bits || by == Op::move_bytes || by == Op::atomic_load;
    found = found || (is_plain && reads(how) && access->buffer->scope == Scope::global);
  });
  return found;
}

bool computes(const Block& block) {
  return contains_expr(block, [](const Expr& expr) {
    constexpr Op moves[] = {Op::cast, Op::reinterpret, Op::select, Op::make_vector, Op::extract_lane, Op::load_bits};
    const bool is_move = expr->buffer || expr->args.empty() || std::ranges::count(moves, expr->op) != 0;
    return expr->op == Op::atomic || (expr->type.is_float() && !is_move);
  });
}

// The one line that all the innermost statements come from, if there is one.
Span only_line(const Stmt& outer) {
  Span line;
  bool differ = false;
  walk({outer}, [&](const Stmt& stmt) {
    const Span span = stmt.span();
    if (!span || (stmt.as<Store>() == nullptr && stmt.as<Eval>() == nullptr)) return;
    if (call_of(stmt, Op::assume) || call_of(stmt, Op::mbarrier_init)) return;
    differ = differ || (line && (line.file != span.file || line.line != span.line));
    line = span;
  });
  if (!line) return outer.span();
  return differ ? Span() : line;
}

// The device's compiler overlaps the trips of a short or unrolled loop, which timing its lines would prevent.
bool is_compound(const Stmt& stmt) {
  Block inner;
  for_each_block(stmt, [&](const Block& block) { append(inner, block); });
  if (inner.empty()) return false;
  if (has_wait(inner)) return true;
  if (only_line(stmt)) return false;
  if (!is_loop(stmt)) return slots_of(inner) >= least_slots || reads_global(inner);
  const auto* loop = stmt.as<For>();
  if (is_collective(stmt) || (loop != nullptr && loop->kind == LoopKind::vectorized)) return false;
  const bool is_unrolled = loop != nullptr && loop->kind == LoopKind::unrolled && !loop->attrs.has(attr::factor);
  return is_unrolled ? slots_of(inner) >= least_slots_of_a_trip && !reads_global(inner)
                     : has_collective(inner) || slots_of(inner) >= least_slots_of_a_trip;
}

bool fills_tile(const Stmt& stmt) {
  const auto is_shared = [](const Buffer& buffer) { return buffer->scope == Scope::shared; };
  return contains_expr({stmt}, [](const Expr& call) { return landing_barrier(call) || call->op == Op::cp_async; }) ||
         (reads_global({stmt}) && std::ranges::any_of(effects_of(stmt).writes, is_shared));
}

// Some of these mbarriers learn when a load or an MMA has ended.
struct Signal {
  Buffer barriers;
  Interval range;
  Activity activity;
};

// Registers that a load from global memory may still be on its way to.
struct PendingLoad {
  Expr last;  // a variable, or the last element of a local buffer
  Span span;

  bool is_named_by(const Expr& expr) const {
    return expr->buffer ? storage(expr->buffer) == last->buffer : expr == last;
  }
};

class Outliner {
 public:
  Outliner(const Block& body, const Analyzer& known) {
    walk_with_facts(body, known, [&](const Stmt& stmt, const Analyzer& facts) {
      if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->attrs.has(attr::ring))
        rings_.add(alloc->buffer);
      const auto* eval = stmt.as<Eval>();
      if (eval == nullptr) return true;
      const bool is_mma = eval->call->op == Op::tcgen05_commit;
      if (const Expr barrier = is_mma ? eval->call->args[0] : landing_barrier(eval->call)) {
        const Interval range = facts.range(first_element(barrier).back());
        signals_.push_back({barrier->buffer, range, is_mma ? Activity::mma : Activity::load});
      }
      return true;
    });
  }

  std::vector<Role> roles{{}};

  std::vector<Step> steps_of(const Block& block, Analyzer known, Span around, int role) {
    std::vector<Step> steps;
    for (auto at = block.begin(); at != block.end(); known.learn(*at++)) {
      const Stmt& stmt = *at;
      Step step{.stmt = stmt, .span = stmt.span() ? stmt.span() : around, .role = role};
      const bool has_parts = is_compound(stmt);
      await_loads(step, has_parts, steps);
      if (has_parts) {
        fill_blocks(step, known);
      } else {
        if (const Span line = only_line(stmt)) step.span = line;
        step.slots = slots_of({stmt});
        step.reads_global = reads_global({stmt});
        step.activity = activity_of(step, known, {at + 1, block.end()});
        note_loads(stmt, step.span);
      }
      steps.push_back(std::move(step));
    }
    return steps;
  }

 private:
  void fill_blocks(Step& step, const Analyzer& known) {
    const Stmt& stmt = step.stmt;
    // The roles that the compiler adds share the first side of its one branch with [role], which has no span.
    const Role around = roles[step.role];
    const bool is_added = around.condition && around.parent == 0 && around.is_taken && !around.span && !stmt.span();
    const bool is_branch_of_roles = is_role(stmt) || (is_added && stmt.as<If>() != nullptr);
    for_each_block(stmt, [&](const Block& inner) {
      // A load at the end of one trip may be used at the start of the next.
      if (is_loop(stmt)) {
        for (const Stmt& part : inner) {
          if (part.as<Let>() == nullptr && !is_compound(part)) note_loads(part, part.span() ? part.span() : step.span);
        }
      }
      const int role = is_branch_of_roles
                           ? role_of({step.role, stmt.as<If>()->condition, step.blocks.empty(), stmt.span()})
                           : step.role;
      step.blocks.push_back(steps_of(inner, known.inside(stmt, inner), step.span, role));
    });
  }

  int role_of(const Role& role) {
    auto found = std::ranges::find_if(roles, [&](const Role& old) {
      return old.condition && old.parent == role.parent && old.is_taken == role.is_taken &&
             same(old.condition, role.condition);
    });
    if (found == roles.end()) found = roles.insert(found, role);
    return static_cast<int>(found - roles.begin());
  }

  Activity activity_of(const Step& step, const Analyzer& known, std::span<const Stmt> rest) const {
    const Block own{step.stmt};
    if (const Expr wait = call_of(step.stmt, Op::mbarrier_wait)) return purpose_of(wait->args[0], known, rest);
    Activity activity = Activity::work;
    walk_exprs(own, [&](const Expr& expr) { activity = std::max(activity, waits_for(expr->op)); });
    if (activity != Activity::work) return activity;
    if (has_op(own, Op::wgmma) || has_op(own, Op::tcgen05_mma)) return Activity::mma;
    if (step.stmt.as<While>() != nullptr && has_op(own, Op::atomic_load)) return Activity::barrier;
    return !step.reads_global ? Activity::work : computes(own) ? Activity::mixed : Activity::load;
  }

  // A wait is for whatever signals its barrier, or for a free slot if the thread goes on to start a load.
  Activity purpose_of(const Expr& barrier, const Analyzer& known, std::span<const Stmt> rest) const {
    const Expr index = first_element(barrier).back();
    const Interval own = known.range(index);
    Activity signaller = Activity::barrier;
    for (const Signal& signal : signals_) {
      if (signal.barriers == barrier->buffer && signal.range.low <= own.high && own.low <= signal.range.high)
        signaller = std::min(signaller, signal.activity);
    }
    if (rings_.has(barrier->buffer)) {
      // The "empty" barriers are the second half, and the role's slot is a variable.
      const Expr first = rewrite(index, [](const Expr& part) { return part->op == Op::load ? make_int(0) : part; });
      return known.range(first).low >= product(static_shape(barrier->buffer)) / 2 ? Activity::slot : signaller;
    }
    const auto next = std::ranges::find_if(
        rest, [](const Stmt& stmt) { return fills_tile(stmt) || slots_of({stmt}) >= least_slots; });
    const bool is_surely_load = signaller == Activity::load && own.low >= 0;
    return next != rest.end() && fills_tile(*next) && !is_surely_load ? Activity::slot : signaller;
  }

  void note_loads(const Stmt& stmt, Span span) {
    if (!reads_global({stmt}) || computes({stmt})) return;
    const auto add = [&](const Expr& last) {
      std::erase_if(pending_, [&](const PendingLoad& old) { return old.is_named_by(last); });
      pending_.push_back({last, span});
    };
    if (const auto* let = stmt.as<Let>()) return add(let->var);
    for (const Buffer& buffer : effects_of(stmt).writes) {
      if (buffer->scope != Scope::local) continue;
      Exprs last;
      for (const Expr& extent : buffer->shape) last.push_back(extent - 1);
      add(make_load(buffer, last));
    }
  }

  // Adds a step for each pending load whose registers `user` reads.
  void await_loads(const Step& user, bool has_parts, std::vector<Step>& steps) {
    if (pending_.empty() || call_of(user.stmt, Op::assume)) return;
    Exprs read;
    const auto note_reads = [&](const Stmt& stmt) {
      for_each_access(stmt, [&](const Expr& access, Access how, Op) {
        if (reads(how)) read.push_back(access);
      });
      for_each_operand(stmt, [&](const Expr& operand) {
        walk(operand, [&](const Expr& part) {
          if (part->op == Op::var) read.push_back(part);
        });
      });
    };
    has_parts ? note_reads(user.stmt) : walk({user.stmt}, note_reads);
    std::erase_if(pending_, [&](const PendingLoad& load) {
      const bool is_declared_here = !has_parts && any_stmt({user.stmt}, [&](const Stmt& stmt) {
        const auto* let = stmt.as<Let>();
        const auto* alloc = stmt.as<Alloc>();
        return (alloc != nullptr && alloc->buffer == load.last->buffer) || (let != nullptr && let->var == load.last);
      });
      if (is_declared_here) return true;
      if (std::ranges::none_of(read, [&](const Expr& expr) { return load.is_named_by(expr); })) return false;
      steps.push_back(
          {.stmt = user.stmt, .span = load.span, .role = user.role, .activity = Activity::load, .awaited = load.last});
      return true;
    });
  }

  BufferSet rings_;
  std::vector<Signal> signals_;
  std::vector<PendingLoad> pending_;
};

}  // namespace

bool Step::is_worth_timing(int64_t slots_before) const {
  return activity != Activity::work || (slots > 0 && slots_before + slots >= least_slots);
}

Expr landing_barrier(const Expr& call) {
  if (call->op == Op::tma_load) return call->args[2];
  return call->op == Op::mbarrier_expect || call->op == Op::cp_async_arrive ? call->args[0] : Expr();
}

Outline outline_of(const Stmt& kernel, const Analyzer& known) {
  const Block& body = kernel.as<Kernel>()->body;
  Outliner outliner(body, known);
  std::vector<Step> steps = outliner.steps_of(body, known, kernel.span(), 0);
  return {std::move(outliner.roles), std::move(steps)};
}

}  // namespace tw::cuda
