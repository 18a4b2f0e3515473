// A Parallel loop becomes a nest of loops, the innermost for SIMD. That one gets a second version without its guards,
// which runs when they hold at both of its ends.
#include <algorithm>
#include <unordered_map>

#include "analysis/threads.h"
#include "backends/cpu/loops.h"
#include "backends/cpu/passes.h"
#include "ir/visit.h"
#include "support/format.h"

namespace tw::cpu {
namespace {

// The step of `index` from one iteration to the next, if it is a constant.
std::optional<int64_t> step_of(const Expr& index, const For& loop, const Exprs& inner_vars, const Analyzer& known) {
  const bool reads_memory =
      contains(index, [](const Expr& e) { return e->buffer || info(e->op).effect != Effect::pure; });
  if (reads_memory || uses_any(index, inner_vars) || !index->type.is_signed() || index->type.bits < 32)
    return std::nullopt;
  const std::optional<Analyzer::Affine> form = known.affine(index, {loop.var});
  return form ? std::optional(form->coefficients[0]) : std::nullopt;
}

// Told that iterations are independent, GCC merges the strided accesses of one iteration, and moves them past any
// access at a distance that it cannot work out. So those of a written buffer must be contiguous, or at fixed distances.
bool keeps_order(const For& loop, const Exprs& inner_vars, const Analyzer& known) {
  const BufferSet written = effects_of(loop.body).writes;
  std::unordered_map<Buffer, Exprs> accesses;
  walk_accesses(loop.body, [&](const Expr& access, Access, Op) {
    if (written.has(access->buffer)) accesses[storage(access->buffer)].push_back(access);
  });
  const auto is_contiguous = [&](const Expr& access) {
    return std::ranges::all_of(access->args, [&](const Expr& index) {
      return step_of(index, loop, {}, known) == int64_t{&index == &access->args.back()};
    });
  };
  const auto is_fixed_from = [&](const Expr& first, const Expr& index) {
    const auto changes = [&](const Expr& part) { return part->buffer && written.has(part->buffer); };
    return !contains(index, changes) && (!uses_any(index, inner_vars) || known.affine(index, inner_vars)) &&
           (same(first, index) || (first->type == index->type && as_int(known.simplify(index - first))));
  };
  return std::ranges::all_of(accesses, [&](const auto& entry) {
    const Expr& first = entry.second.front();
    const auto is_alike = [&](const Expr& access) {
      return access->buffer == first->buffer && std::ranges::equal(first->args, access->args, is_fixed_from);
    };
    return entry.second.size() == 1 || std::ranges::all_of(entry.second, is_alike) ||
           std::ranges::all_of(entry.second, is_contiguous);
  });
}

// Iterations are independent by the language's rules, but reducers and variables do get updated by several of them.
bool may_run_in_lanes(const For& loop, const Analyzer& known) {
  const Exprs inner_vars = bound_in(loop.body);
  BufferSet own;
  bool is_safe = !contains_expr(loop.body, [](const Expr& expr) {
    const Effect effect = info(expr->op).effect;
    return effect != Effect::pure && effect != Effect::annotation && expr->op != Op::continue_loop;
  });
  walk(loop.body, [&](const Stmt& stmt) {
    if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && !alloc->buffer->base) {
      // Anything larger is placed in the workspace, where the lanes would share it.
      is_safe = is_safe && !alloc->pointer && size_bytes(alloc->buffer) <= 8;
      own.add(alloc->buffer);
    }
    const auto* store = stmt.as<Store>();
    if (store == nullptr || own.has(store->buffer)) return;
    is_safe = is_safe && store->buffer->type.bits >= 8 && std::ranges::any_of(store->indices, [&](const Expr& index) {
                return step_of(index, loop, inner_vars, known).value_or(0) != 0;
              });
  });
  return is_safe && keeps_order(loop, inner_vars, known);
}

// The comparisons that decide whether memory is touched, and that can change only once along the loop.
Exprs guards_of(const For& loop, const Analyzer& known) {
  const Exprs inner_vars = bound_in(loop.body);
  Exprs guards;
  const auto add = [&](const auto& self, const Expr& condition) -> void {
    if (condition->op == Op::logical_and) {
      for (const Expr& part : condition->args) self(self, part);
    }
    if (condition->op != Op::lt && condition->op != Op::le) return;
    const auto is_linear = [&](const Expr& side) { return step_of(side, loop, inner_vars, known).has_value(); };
    if (std::ranges::all_of(condition->args, is_linear)) guards.push_back(condition);
  };
  walk(loop.body, [&](const Stmt& stmt) {
    if (const auto* branch = stmt.as<If>()) add(add, branch->condition);
  });
  walk_exprs(loop.body, [&](const Expr& expr) {
    if (expr->op == Op::select && expr->args[1]->op == Op::load) add(add, expr->args[0]);
  });
  return guards;
}

Block in_lanes(For loop, Span span, const Analyzer& known, PassContext& context) {
  if (!context.options.vectorize || !may_run_in_lanes(loop, known)) loop.kind = LoopKind::serial;
  if (context.options.vectorize && loop.kind == LoopKind::serial && !is_int(loop.extent, 1)) {
    context.declined(span, "vector",
                     format("the loop over {} is not marked for SIMD: it has a call, a jump, an array of its own, or "
                            "accesses that may meet",
                            loop.var->text));
  }
  const Stmt guarded_loop = make_stmt(span, loop);
  const Exprs guards = guards_of(loop, known);
  const bool is_fixed = !contains(loop.extent, [](const Expr& e) { return info(e->op).effect != Effect::pure; });
  if (guards.empty() || !is_fixed || loop.kind == LoopKind::serial) return {guarded_loop};
  Expr inside = make_bool(true);
  for (const Expr& guard : guards) {
    for (const Expr& end : {make_int(0, loop.var->type), loop.extent - 1}) {
      inside = logical_and(inside, substitute(guard, {{loop.var, end}}));
    }
  }
  loop.body = rewrite_exprs(loop.body, [&](const Expr& expr) {
    return std::ranges::any_of(guards, [&](const Expr& guard) { return same(guard, expr); }) ? make_bool(true) : expr;
  });
  return {make_stmt(span, If{known.simplify(inside), {make_stmt(span, std::move(loop))}, {guarded_loop}})};
}

// Axes of extent 1 go outside, so that the innermost loop has work to do.
Block as_nest(const Parallel& parallel, Span span) {
  Exprs vars, extents;
  for (const bool is_unit : {true, false}) {
    for (size_t axis = 0; axis < parallel.vars.size(); ++axis) {
      if (is_int(parallel.extents[axis], 1) != is_unit) continue;
      vars.push_back(parallel.vars[axis]);
      extents.push_back(parallel.extents[axis]);
    }
  }
  const bool has_lanes = any_stmt(parallel.body, [](const Stmt& stmt) {
    return stmt.as<For>() != nullptr && stmt.as<For>()->kind == LoopKind::vectorized;
  });
  return nest(span, vars, extents, parallel.body, has_lanes ? LoopKind::serial : LoopKind::vectorized);
}

}  // namespace

Function lower_parallel_loops(const Function& fn, PassContext& context) {
  const Function nested = rewrite(fn, [](const Stmt& stmt) -> std::optional<Block> {
    const auto* parallel = stmt.as<Parallel>();
    return parallel != nullptr ? std::optional(as_nest(*parallel, stmt.span())) : std::nullopt;
  });
  return rewrite_in_kernels(nested,
                            [&](const Stmt& stmt, const Analyzer& known, const Kernel&) -> std::optional<Block> {
                              const auto* loop = stmt.as<For>();
                              if (loop == nullptr || loop->kind != LoopKind::vectorized) return std::nullopt;
                              return in_lanes(*loop, stmt.span(), known, context);
                            });
}

}  // namespace tw::cpu
