// Where some threads cannot hold a barrier of their own, all threads go through a branch that has one inside, and those
// that did not take it skip the work between the barriers:
//
//     if tx < 96:                        for k in 0..n:
//       for k in 0..n:                     if tx < 96: a(k)
//         a(k); barrier of 96; b(k)        barrier
//                                          if tx < 96: b(k)
//
// If the others cannot work out when such a loop ends, the workers tell them on each trip, through shared memory.
#include <algorithm>

#include "arith/enumerate.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

bool is_partial_barrier(const Stmt& stmt) {
  const Expr barrier = call_of(stmt, Op::sync_threads);
  return barrier && barrier->attrs.flag(attr::widen);
}

class Widener {
 public:
  Widener(const Kernel& kernel, const Target& target)
      : thread_(kernel.thread_vars[0]),
        target_(target),
        uniformity_(kernel),
        written_(effects_of(kernel.body).writes) {}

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
      const bool concerns_all = any_stmt({stmt}, &is_partial_barrier) || (is_split && effects_of(stmt).jumps);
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
  // Whether the other threads can evaluate it too.
  bool is_open_to_all(const Expr& expr, const Workers& workers) const {
    return !contains(expr, [&](const Expr& part) {
      if (info(part->op).effect != Effect::pure || part->op == Op::call_pure_extern) return true;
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
    if (is_partial_barrier(stmt)) return out.push_back(make_call(span, Op::sync_threads));
    if (const auto* branch = stmt.as<If>()) return pass_through_branch(span, *branch, workers, out);
    if (call_of(stmt, Op::thread_return)) {
      throw UserError(span,
                      "some threads need a barrier around here, and on {} the whole block must reach it, so none may "
                      "return",
                      target_.arch)
          .hint("put the rest of the kernel under an `if` instead");
    }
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
    const Stmt barrier = make_call(span, Op::sync_threads);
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
  const Target& target_;
  Uniformity uniformity_;
  BufferSet written_;
  Buffer ballot_;
};

}  // namespace

Function widen_barriers(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](const Kernel& kernel) {
    if (!any_stmt(kernel.body, &is_partial_barrier)) return kernel;
    Kernel result = kernel;
    Widener widener(kernel, context.target);
    result.body = widener.visit(kernel.body, {});
    if (const Buffer& ballot = widener.ballot()) {
      const int64_t offset = kernel.attrs.integer(attr::shared_bytes), bytes = offset + size_bytes(ballot);
      if (bytes > context.target.device.shared_bytes_per_block) {
        throw UserError(ballot->span,
                        "with a word that tells all threads when this loop ends, the kernel needs {} bytes of shared "
                        "memory, and {} has {}",
                        bytes, context.target.arch, context.target.device.shared_bytes_per_block)
            .hint("move the branch on the thread index inside the loop, or compute what decides it before the branch");
      }
      result.body.insert(
          result.body.begin(),
          make_stmt(ballot->span, Alloc{ballot, {}, {{attr::internal, true}, {attr::offset_bytes, offset}}}));
      result.attrs.set({attr::shared_bytes, bytes});
    }
    return result;
  });
}

}  // namespace tw::gpu
