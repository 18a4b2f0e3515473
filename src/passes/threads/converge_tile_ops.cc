// A tile operation takes effect if any thread reaches it, but all threads of the row must do their share. So where a
// condition around one may differ between them, they vote, and only scalar code keeps to each thread's own condition:
//
//     if Flags[tx] > 0:             mine = Flags[tx] > 0
//       copy(A, S)           ->     if any thread has mine:
//       count += 1                    copy(A, S)
//                                     if mine: count += 1
//
// That cannot be done if the operation needs a value that only some threads have computed. The threads must then agree
// on the condition, as they always must on the place of a tile, and the kernel tests that as it runs.
#include <algorithm>

#include "analysis/threads.h"
#include "arith/enumerate.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "passes/jumps.h"
#include "passes/lower/expand_tiles.h"
#include "passes/temporaries.h"
#include "support/error.h"

namespace tw {
namespace {

// One thread issues a TMA copy, and each can store a single element.
bool needs_team(const Stmt& stmt) {
  const auto* eval = stmt.as<Eval>();
  if (!is_collective(stmt) || eval == nullptr) return is_collective(stmt);
  const bool fills_tensor = eval->call->op == Op::fill && eval->call->args[0]->buffer->scope == Scope::global;
  return eval->call->op != Op::tma_copy && (!moves_one_element(eval->call) || fills_tensor);
}

bool has_team_work(const Block& block) {
  return any_stmt(block, [](const Stmt& stmt) { return needs_team(stmt); });
}

bool is_plain_barrier(const Stmt& stmt) {
  const Expr barrier = call_of(stmt, Op::sync_threads);
  return barrier && barrier->args.empty();
}

Active unguarded(Active active) {
  active.guard = {};
  return active;
}

// Whether some threads may have returned before a tile operation. `normalize_thread_branches` sees to a return by their
// indices at the top level of the kernel.
bool returns_apart(const Block& block, const Uniformity& uniformity, Active active, bool is_top_level) {
  for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
    if (!has_op({*stmt}, Op::thread_return)) continue;
    const Active after = uniformity.after(unguarded(active), *stmt);
    const bool is_needed_later = has_team_work({is_loop(*stmt) ? stmt : stmt + 1, block.end()});
    bool found = is_needed_later && (after.differ_in(after.guard) ||
                                     (!is_top_level && (after.threads != active.threads || after.rows != active.rows)));
    for_each_block(*stmt, [&](const Block& inner) {
      found = found || returns_apart(inner, uniformity, uniformity.inside(active, *stmt, inner), false);
    });
    if (found) return true;
    active = after;
  }
  return false;
}

class Converger {
 public:
  Converger(const Kernel& kernel, PassContext& context)
      : kernel_(kernel),
        thread_(kernel.thread_vars[0]),
        context_(context),
        uniformity_(kernel, Uniformity::Collectives::unchecked) {}

  const Uniformity& uniformity() const { return uniformity_; }

  // All of the `outer` threads run `block`.
  Block together(const Block& block, const Active& outer) {
    return rewrite_with_threads(block, uniformity_, outer, [&](const Stmt& stmt, const Active& active) {
      if (is_collective(stmt)) return with_places_checked(stmt, active);
      if (!has_collective({stmt})) return Block{jumps_out({stmt}) ? with_plain_condition(stmt) : stmt};
      // A CPU runs a branch under a mask of the threads that take it.
      if (!has_team_work({stmt}) || !may_part(stmt, active) || !context_.target.is_gpu())
        return Block{with_blocks_together(stmt, active)};
      if (is_loop(stmt)) {
        if (const Block flagged = without_jumps(stmt); flagged != Block{stmt}) return together(flagged, active);
      }
      if (std::optional<Block> voted = by_vote(stmt, active, make_bool(true), written_by_threads({stmt}))) {
        context_.declined(stmt.span(), "divergence",
                          "threads may disagree on this condition, so they vote on the tile operations under it");
        return *std::move(voted);
      }
      return with_header_checked(stmt, active);
    });
  }

 private:
  Stmt with_plain_condition(const Stmt& stmt) const {
    if (stmt.as<If>() == nullptr) return stmt;
    return map_operands(stmt, [&](const Expr& condition) { return uniformity_.exactly(condition, stmt); });
  }

  Stmt with_blocks_together(const Stmt& stmt, const Active& active) {
    return with_plain_condition(
        map_blocks(stmt, [&](const Block& inner) { return together(inner, uniformity_.inside(active, stmt, inner)); }));
  }

  static void refuse_if_by_share(const Dependence& value, const ThreadSet& threads, const Stmt& stmt) {
    if (!value.has(Dependence::share) || !value.evidently_differs(threads)) return;
    throw UserError(stmt.span(),
                    "this depends on a variable that was set inside T.Parallel, so each thread has seen only its own "
                    "iterations, but all threads share the tile operations here")
        .hint("combine the iterations with T.alloc_reducer or T.reduce_*, or store the flag in T.alloc_shared");
  }

  // A condition that is written in the thread index is for `normalize_thread_branches`.
  bool may_part(const Stmt& stmt, const Active& active) const {
    const auto* branch = stmt.as<If>();
    const Active inner = branch != nullptr ? uniformity_.inside(unguarded(active), stmt, branch->then) : active;
    const Dependence control = branch != nullptr ? inner.guard : uniformity_.control(stmt, active);
    if (!control.differs(inner.threads)) return false;
    refuse_if_by_share(control, inner.threads, stmt);
    if (const auto* loop = stmt.as<For>())
      return !uses(loop->extent, thread_) || !uniformity_.of_operands(stmt, active).differs(active.threads);
    return branch == nullptr || !uses(parts_of(stmt).second, thread_);
  }

  // The conjuncts of a condition that pick threads by their index, and the others.
  std::pair<Expr, Expr> parts_of(const Stmt& branch) const {
    Expr range = make_bool(true), rest = make_bool(true);
    for (const Expr& part : conjuncts(uniformity_.exactly(branch.as<If>()->condition, branch))) {
      Expr& side = depends_only_on(part, {thread_}) ? range : rest;
      side = logical_and(side, part);
    }
    return {range, rest};
  }

  static BufferSet written_by_threads(const Block& block) {
    BufferSet result;
    for (const Stmt& stmt : block) {
      if (needs_team(stmt)) continue;
      for_each_access(stmt, [&](const Expr& access, Access how, Op) {
        if (writes(how) && access->buffer->scope == Scope::local) result.add(access->buffer);
      });
      for_each_block(stmt, [&](const Block& inner) { result.add(written_by_threads(inner)); });
    }
    return result;
  }

  // A word of shared memory for the threads of each row.
  Expr add_word(Block& out, Span span, const char* name, DType type) const {
    const Buffer words = add_temporary(out, span, name, type, Scope::shared, {uniformity_.everyone().rows.count()});
    return make_load(words, {row_of(kernel_)});
  }

  // The largest `value`, a bool or a count, in any thread.
  Expr largest(Block& out, Span span, const Expr& value) const {
    const Expr word = add_word(out, span, "vote", dtype::i32);
    out.push_back(assign(span, word, make_int(0)));
    if (value->type.is_bool()) {
      append(out, guarded(span, value, {assign(span, word, make_int(1))}));
    } else {
      out.push_back(
          make_call(span, Op::atomic, {element_region(word->buffer, word->args), value}, {{attr::kind, "max"}}));
    }
    Expr result = make_var("voted", value->type);
    out.push_back(make_stmt(span, Let{result, value->type.is_bool() ? not_equal(word, 0) : word}));
    return result;
  }

  // A branch or a loop that all threads enter, though only those with `mine` reach it. Each has the `own` buffers in a
  // state of its own. Nothing if a tile operation needs one of them.
  std::optional<Block> by_vote(const Stmt& stmt, const Active& active, const Expr& mine, const BufferSet& own) {
    const Span span = stmt.span();
    if (jumps_out({stmt})) return std::nullopt;
    Block out;
    bool is_possible = true;
    const auto masked_by = [&](const Expr& mask, const Block& body) {
      std::optional<Block> result = masked(body, uniformity_.inside(active, stmt, body), mask, own);
      is_possible &= result.has_value();
      return std::move(result).value_or(Block{});
    };
    if (const auto* branch = stmt.as<If>()) {
      const Expr range = parts_of(stmt).first;
      const Expr taken = add_variable(out, span, "taken", logical_and(mine, branch->condition));
      const auto add_side = [&](const Expr& mask, const Expr& among, const Block& body) {
        if (!has_team_work(body)) return append(out, body.empty() ? body : guarded(span, mask, body));
        const Expr anyone = largest(out, span, mask);
        append(out, guarded(span, logical_and(among, anyone), masked_by(mask, body)));
      };
      add_side(taken, range, branch->then);
      add_side(logical_and(mine, logical_not(taken)), make_bool(true), branch->otherwise);
    } else if (const auto* counted = stmt.as<For>()) {
      if (counted->extent->type != dtype::i32) return std::nullopt;
      const Expr trips = add_variable(out, span, "trips", make_select(mine, counted->extent, make_int(0)));
      For loop = *counted;
      loop.extent = largest(out, span, trips);
      loop.body = masked_by(less(loop.var, trips), counted->body);
      out.push_back(make_stmt(span, std::move(loop)));
    } else {
      const Expr running = add_variable(out, span, "running", mine);
      Block round{assign(span, running, logical_and(running, stmt.as<While>()->condition))};
      const Expr anyone = largest(round, span, running);
      append(round, guarded(span, logical_not(anyone), {make_call(span, Op::break_loop)}));
      append(round, masked_by(running, stmt.as<While>()->body));
      out.push_back(make_stmt(span, While{make_bool(true), std::move(round)}));
    }
    return is_possible ? std::optional(out) : std::nullopt;
  }

  std::optional<Block> masked(Block block, const Active& active, const Expr& mine, BufferSet own) {
    Block out;
    for (size_t i = 0; i < block.size(); ++i) {
      const Stmt stmt = block[i];
      const Span span = stmt.span();
      bool is_open = !uniformity_.control(stmt, active).differs(active.threads);
      for_each_operand(stmt, [&](const Expr& operand) {
        is_open &= !has_effects(operand) &&
                   !contains(operand, [&](const Expr& part) { return part->buffer && own.has(part->buffer); });
      });
      const auto* let = stmt.as<Let>();
      const auto* alloc = stmt.as<Alloc>();
      if (needs_team(stmt)) {
        if (effects_of(stmt).reads.meets(own) || call_of(stmt, Op::thread_allreduce)) return std::nullopt;
        append(out, with_places_checked(stmt, active));
      } else if (has_team_work({stmt})) {
        if (const Block flagged = is_loop(stmt) ? without_jumps(stmt) : Block{stmt}; flagged != Block{stmt}) {
          own.add(written_by_threads(flagged));
          block.insert(block.begin() + static_cast<int>(i) + 1, flagged.begin(), flagged.end());
          continue;
        }
        bool is_possible = true;
        const auto inside = [&](const Block& inner) {
          std::optional<Block> result = masked(inner, uniformity_.inside(active, stmt, inner), mine, own);
          is_possible &= result.has_value();
          return std::move(result).value_or(Block{});
        };
        const std::optional<Block> result =
            is_open ? Block{map_blocks(stmt, inside)} : by_vote(stmt, active, mine, own);
        if (!result || !is_possible) return std::nullopt;
        append(out, *result);
      } else if (let != nullptr && !is_open) {
        const Expr kept = add_variable(out, span, let->var->text, Expr({.op = Op::constant, .type = let->var->type}));
        append(out, guarded(span, mine, {assign(span, kept, let->value)}));
        own.add(kept->buffer);
        block = substitute(block, {{let->var, kept}});
      } else if (let != nullptr || alloc != nullptr || is_plain_barrier(stmt) || is_layout(stmt)) {
        out.push_back(stmt);
      } else if (effects_of(stmt).syncs) {
        return std::nullopt;
      } else {
        append(out, guarded(span, mine, {stmt}));
      }
    }
    return out;
  }

  static bool is_layout(const Stmt& stmt) {
    return call_of(stmt, Op::annotate_layout) || call_of(stmt, Op::annotate_fragment);
  }

  // Stops the kernel unless `value` is the same in the threads for which `among` holds, the first of which is given.
  void check_agreement(Block& out, Span span, const Expr& value, const Expr& among, int64_t first, const char* what) {
    context_.declined(span, "divergence", format("threads may disagree on {}, so the kernel tests that", what));
    const Expr own = make_cast(value->type.is_bool() ? dtype::i32 : value->type, value);
    const Expr word = add_word(out, span, "agreed", own->type);
    append(out, guarded(span, equal(thread_, first), {assign(span, word, own)}));
    const std::string message = format("threads that share a tile operation disagree on {}", what);
    append(out, guarded(span, among, {make_call(span, Op::check, {equal(word, own)}, {{attr::message, message}})}));
  }

  Block with_header_checked(const Stmt& stmt, const Active& active) {
    const Span span = stmt.span();
    const Stmt inner = with_blocks_together(stmt, active);
    const auto* branch = stmt.as<If>();
    const Expr range = branch != nullptr ? parts_of(stmt).first : make_bool(true);
    const Active team = branch != nullptr ? uniformity_.inside(active, stmt, branch->then) : active;
    Block out;
    const Stmt checked = map_operands(inner, [&](const Expr& header) {
      const Expr value = make_var("header", header->type);
      out.push_back(make_stmt(span, Let{value, header}));
      check_agreement(out, span, value, range, team.threads.hull().first, "the condition around it");
      return logical_and(range, value);
    });
    if (const auto* repeat = checked.as<While>()) {
      append(out, guarded(span, logical_not(repeat->condition), {make_call(span, Op::break_loop)}));
      append(out, repeat->body);
      return {make_stmt(span, While{make_bool(true), std::move(out)})};
    }
    out.push_back(checked);
    return out;
  }

  Block with_places_checked(const Stmt& stmt, const Active& active) {
    if (!needs_team(stmt) || call_of(stmt, Op::thread_allreduce) || call_of(stmt, Op::cluster_copy)) return {stmt};
    Block out;
    const auto checked = [&](const Expr& place) {
      const Dependence dependence = uniformity_.of(place, stmt, active);
      if (!dependence.differs(active.threads)) return place;
      refuse_if_by_share(dependence, active.threads, stmt);
      Expr value = make_var("place", place->type);
      out.push_back(make_stmt(stmt.span(), Let{value, place}));
      check_agreement(out, stmt.span(), value, make_bool(true), active.threads.hull().first, "its place or its size");
      return value;
    };
    const Stmt result = map_operands(stmt, [&](const Expr& operand) {
      if (stmt.as<Parallel>() != nullptr) return operand->op == Op::fragment_map ? operand : checked(operand);
      Exprs args = operand->args;
      for (Expr& arg : args) {
        Exprs bounds = arg->op == Op::region ? arg->args : Exprs();
        std::ranges::transform(bounds, bounds.begin(), checked);
        arg = arg->op == Op::region ? with_args(arg, bounds) : operand->op == Op::gemm ? checked(arg) : arg;
      }
      return with_args(operand, std::move(args));
    });
    out.push_back(result);
    return out;
  }

  const Kernel& kernel_;
  Expr thread_;
  PassContext& context_;
  Uniformity uniformity_;
};

}  // namespace

Function converge_tile_ops(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](Kernel kernel) {
    if (!has_collective(kernel.body) || !(context.target.is_gpu() || tells_threads_apart(kernel))) return kernel;
    if (context.target.is_gpu() && has_op(kernel.body, Op::thread_return)) {
      const Uniformity uniformity(kernel, Uniformity::Collectives::unchecked);
      if (returns_apart(kernel.body, uniformity, uniformity.everyone(), true))
        kernel.body = without_returns(kernel.body);
    }
    Converger converger(kernel, context);
    kernel.body = converger.together(kernel.body, converger.uniformity().everyone());
    return kernel;
  });
}

}  // namespace tw
