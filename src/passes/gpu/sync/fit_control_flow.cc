// A barrier must be reached by all the threads that it counts. So they all go through a branch or a loop that has one
// inside, and those that did not take it skip the work between the barriers:
//
//     if tx < 96:                        for k in 0..n:
//       for k in 0..n:                     if tx < 96: a(k)
//         a(k); barrier of 96; b(k)        barrier
//                                          if tx < 96: b(k)
//
// If the others cannot work out when such a loop ends, the workers tell them on each trip, through shared memory.
//
// The threads that reach a statement marked [converge] do so for the barriers with that mark. The whole block does so
// for those marked [widen].
#include <algorithm>

#include "arith/enumerate.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "passes/jumps.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

bool is_barrier(const Stmt& stmt, AttrKey<bool> mark) {
  return stmt.as<Eval>() != nullptr && attrs_of(stmt).flag(mark);
}

bool has_barrier(const Block& block, AttrKey<bool> mark) {
  return any_stmt(block, [&](const Stmt& stmt) { return is_barrier(stmt, mark); });
}

// The variables that stand for a loop's jumps where all threads go round it, and those that have left it sit out.
struct LoopFlags {
  Expr running, in_trip;

  Block cleared_by(const Stmt& jump) const {
    Block result{assign(jump.span(), in_trip, make_bool(false))};
    if (call_of(jump, Op::break_loop)) result.push_back(assign(jump.span(), running, make_bool(false)));
    return result;
  }
};

class Converger {
 public:
  // `barrier` is that of all the threads that pass through. It takes the place of each one that has `mark`.
  Converger(const Kernel& kernel, const Uniformity& uniformity, AttrKey<bool> mark, Stmt barrier)
      : thread_(kernel.thread_vars[0]),
        uniformity_(uniformity),
        written_(effects_of(kernel.body).writes),
        mark_(mark),
        barrier_(std::move(barrier)) {}

  // Those who do the work, among all the threads that pass through.
  struct Workers {
    Expr condition = make_bool(true);
    bool exist = true;  // if not, a load on their behalf may be out of range
    LoopFlags flags;    // of the innermost loop, if it ends by a vote
  };

  Block visit(Block block, const Workers& workers) {
    Block out, work;
    const auto flush = [&](Span span) {
      if (!work.empty()) append(out, guarded(span, workers.condition, std::exchange(work, {})));
    };
    const bool is_split = !is_int(workers.condition, 1);
    for (size_t i = 0; i < block.size(); ++i) {
      const Stmt stmt = block[i];
      const Span span = stmt.span();
      const auto* let = stmt.as<Let>();
      const bool concerns_all =
          any_stmt({stmt}, [&](const Stmt& part) { return is_meeting(part); }) || (is_split && jumps_out({stmt}));
      if (!concerns_all && let == nullptr && stmt.as<Alloc>() == nullptr) {
        work.push_back(stmt);
        continue;
      }
      flush(span);
      if (concerns_all) {
        pass_through(stmt, workers, out);
      } else if (let == nullptr || !is_split || is_open_to_all(let->value, workers)) {
        out.push_back(stmt);
      } else {
        block = substitute(block, {{let->var, keep(span, let->var->text, let->value, workers, out)}});
      }
    }
    if (!work.empty()) flush(work[0].span());
    return out;
  }

  // The word that votes need, if there are any.
  const Buffer& ballot() const { return ballot_; }

 private:
  // A plain barrier of the user's, among ours, is for the same threads.
  bool is_meeting(const Stmt& stmt) const {
    const Expr sync = call_of(stmt, Op::sync_threads);
    return is_barrier(stmt, mark_) || (mark_.id == attr::converge.id && sync && sync->args.empty());
  }

  // Whether the other threads can evaluate it too.
  bool is_open_to_all(const Expr& expr, const Workers& workers) const {
    return !contains(expr, [&](const Expr& part) {
      if (info(part->op).effect != Effect::pure || part->op == Op::call_pure_extern) return true;
      if (part->type.is_integer() && part->args.size() == 2 && info(part->op).slots > 2 && !part->buffer)
        return !as_int(part->args[1]) &&
               (!workers.exist || uniformity_.varies(part->args[1]));  // a division, which their condition may protect
      return part->op == Op::load && (part->buffer->scope != Scope::global || written_.has(part->buffer) ||
                                      !workers.exist || uniformity_.varies(part));
    });
  }

  bool is_agreed(const Expr& expr, const Workers& workers) const {
    return !uniformity_.varies(expr) && (is_int(workers.condition, 1) || is_open_to_all(expr, workers));
  }

  // `value` for the workers, and zero for the others.
  static Expr keep(Span span, const std::string& name, const Expr& value, const Workers& workers, Block& out) {
    Expr kept = make_load(add_temporary(out, span, name, value->type, Scope::local, {1}), {make_int(0)});
    if (value->type.is_bool()) out.push_back(make_store(span, kept->buffer, kept->args, make_bool(false)));
    append(out, guarded(span, workers.condition, {make_store(span, kept->buffer, kept->args, value)}));
    return kept;
  }

  void pass_through(const Stmt& stmt, const Workers& workers, Block& out) {
    const Span span = stmt.span();
    if (is_meeting(stmt)) return out.push_back(is_barrier(stmt, mark_) ? barrier_at(span) : stmt);
    if (const auto* branch = stmt.as<If>()) return pass_through_branch(span, *branch, workers, out);
    if (stmt.as<Eval>() != nullptr)
      return append(
          out, workers.flags.running ? guarded(span, workers.condition, workers.flags.cleared_by(stmt)) : Block{stmt});
    bool agreed = true;
    for_each_operand(stmt, [&](const Expr& operand) { agreed = agreed && is_agreed(operand, workers); });
    for_each_block(stmt, [&](const Block& body) { agreed = agreed && jumps_together(body, workers, {}); });
    if (!agreed) return go_round_by_vote(stmt, workers, out);
    const Workers inside{workers.condition, workers.exist, {}};
    out.push_back(map_blocks(stmt, [&](const Block& body) { return visit(body, inside); }));
  }

  Stmt barrier_at(Span span) const { return make_stmt(span, *barrier_.as<Eval>()); }

  // Whether every thread can tell when the workers leave this loop body. Only they know the `hidden` names.
  bool jumps_together(const Block& block, const Workers& workers, Exprs hidden) const {
    const auto is_known = [&](const Expr& expr) { return is_agreed(expr, workers) && !uses_any(expr, hidden); };
    return std::ranges::all_of(block, [&](const Stmt& stmt) {
      if (const auto* let = stmt.as<Let>(); let != nullptr && !is_known(let->value)) hidden.push_back(let->var);
      const auto* branch = stmt.as<If>();
      return branch == nullptr || !effects_of(stmt).jumps ||
             (is_known(branch->condition) && jumps_together(branch->then, workers, hidden) &&
              jumps_together(branch->otherwise, workers, hidden));
    });
  }

  // All threads go round for as long as any worker does.
  void go_round_by_vote(const Stmt& stmt, const Workers& workers, Block& out) {
    const Span span = stmt.span();
    const Expr running = add_variable(out, span, "running", workers.condition);
    Block step, body;
    if (const auto* counted = stmt.as<For>()) {
      const Expr trips = keep(span, "trips", counted->extent, workers, out);
      const Expr trip = add_variable(out, span, "trip", make_int(-1, trips->type));
      step = {assign(span, trip, trip + 1), assign(span, running, less(trip, trips))};
      body = substitute(counted->body, {{counted->var, trip}});
    } else {
      step = {assign(span, running, stmt.as<While>()->condition)};
      body = stmt.as<While>()->body;
    }
    Block round = guarded(span, running, step);
    const Expr in_trip = add_variable(round, span, "in_trip", running), is_over = is_nobody(span, running, round);
    append(round, guarded(span, is_over, {make_call(span, Op::break_loop)}));
    append(round, visit(body, {in_trip, false, {running, in_trip}}));
    out.push_back(make_stmt(span, While{make_bool(true), std::move(round)}));
  }

  // Whether `condition` is false in every thread.
  Expr is_nobody(Span span, const Expr& condition, Block& out) {
    if (!ballot_) ballot_ = make_buffer("anyone_running", dtype::i32, Scope::shared, {make_int(1)}, span);
    const Expr anyone = make_load(ballot_, {make_int(0)});
    Expr result = make_var("is_over", dtype::boolean);
    const Stmt barrier = barrier_at(span);
    append(out, {assign(span, anyone, make_int(0)), barrier});
    append(out, guarded(span, condition, {assign(span, anyone, make_int(1))}));
    append(out, {barrier, make_stmt(span, Let{result, equal(anyone, 0)}), barrier});
    return result;
  }

  void pass_through_branch(Span span, const If& branch, const Workers& workers, Block& out) {
    Expr agreed = make_bool(true), rest = make_bool(true);
    for (const Expr& part : conjuncts(branch.condition)) {
      Expr& side = is_agreed(part, workers) ? agreed : rest;
      side = logical_and(side, part);
    }
    if (is_int(rest, 1)) {
      return out.push_back(make_stmt(span, If{agreed, visit(branch.then, workers), visit(branch.otherwise, workers)}));
    }
    if (!branch.otherwise.empty() || !depends_only_on(rest, {thread_}))
      agreed = make_bool(true), rest = branch.condition;
    const bool is_range = depends_only_on(rest, {thread_});
    if (!is_range) rest = keep(span, "taken", rest, workers, out);
    const auto among = [&](const Expr& test) {
      return Workers{logical_and(workers.condition, test), workers.exist && is_range, workers.flags};
    };
    append(out, guarded(span, agreed, visit(branch.then, among(rest))));
    append(out, visit(branch.otherwise, among(logical_not(rest))));
  }

  Expr thread_;
  const Uniformity& uniformity_;
  BufferSet written_;
  AttrKey<bool> mark_;
  Stmt barrier_;
  Buffer ballot_;
};

// Puts the word of a vote after the kernel's other shared memory.
void add_ballot(const Buffer& ballot, Kernel& kernel, const Target& target) {
  const int64_t offset = kernel.attrs.integer(attr::shared_bytes), bytes = offset + size_bytes(ballot);
  if (bytes > target.device.shared_bytes_per_block) {
    throw UserError(ballot->span,
                    "with a word that tells all threads when this loop ends, the kernel needs {} bytes of shared "
                    "memory, and {} has {}",
                    bytes, target.arch, target.device.shared_bytes_per_block)
        .hint("move the branch on the thread index inside the loop, or compute what decides it before the branch");
  }
  const Alloc alloc{ballot, {}, {{attr::internal, true}, {attr::offset_bytes, offset}}};
  kernel.body.insert(kernel.body.begin(), make_stmt(ballot->span, alloc));
  kernel.attrs.set({attr::shared_bytes, bytes});
}

bool is_root(const Stmt& stmt) { return stmt.as<Eval>() == nullptr && attrs_of(stmt).flag(attr::converge); }

// The barrier of the threads that reach `root`.
Stmt barrier_of(const Stmt& root) {
  Expr found;
  walk({root}, [&](const Stmt& stmt) { found = is_barrier(stmt, attr::converge) ? stmt.as<Eval>()->call : found; });
  return make_call(root.span(), found->op, found->args, found->attrs.without(attr::converge));
}

// Threads that would jump out of a root stay to its end, and jump afterwards.
Block with_jumps_after_roots(const Block& body) {
  return rewrite(body, [](const Stmt& stmt) -> std::optional<Block> {
    return is_root(stmt) && jumps_out({stmt}) ? std::optional(with_jumps_last(stmt)) : std::nullopt;
  });
}

Kernel converge_teams(Kernel kernel, const Target& target) {
  kernel.body = with_jumps_after_roots(kernel.body);
  const Uniformity uniformity(kernel);
  std::vector<Buffer> ballots;
  kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    if (!is_root(stmt)) return std::nullopt;
    Converger converger(kernel, uniformity, attr::converge, barrier_of(stmt));
    Block result = converger.visit({with_attr(stmt, {attr::converge, false})}, {});
    if (converger.ballot()) ballots.push_back(converger.ballot());
    return result;
  });
  for (const Buffer& ballot : ballots) add_ballot(ballot, kernel, target);
  return kernel;
}

Kernel converge_block(Kernel kernel, const Target& target) {
  kernel.body = without_returns(kernel.body);
  const Uniformity uniformity(kernel);
  Converger converger(kernel, uniformity, attr::widen, make_call({}, Op::sync_threads));
  kernel.body = converger.visit(kernel.body, {});
  if (converger.ballot()) add_ballot(converger.ballot(), kernel, target);
  return kernel;
}

}  // namespace

Function fit_control_flow(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](Kernel kernel) {
    if (has_barrier(kernel.body, attr::converge)) kernel = converge_teams(std::move(kernel), context.target);
    if (has_barrier(kernel.body, attr::widen)) kernel = converge_block(std::move(kernel), context.target);
    return kernel;
  });
}

}  // namespace tw::gpu
