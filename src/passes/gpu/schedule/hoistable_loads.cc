#include "passes/gpu/schedule/hoistable_loads.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/effects.h"
#include "ir/visit.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

struct Place {
  std::vector<Domain> loops;
  Expr condition = make_bool(true);
  bool has_other_conditions = false;  // that are not known at the top
  bool is_delegated = false;
};

bool is_wide_move(const Stmt& stmt) { return call_of(stmt, Op::move_bytes) || call_of(stmt, Op::cp_async); }

bool implies(const Expr& premise, const Expr& claim) {
  const Exprs known = conjuncts(premise);
  return std::ranges::all_of(conjuncts(claim), [&](const Expr& part) {
    return is_int(part, 1) || std::ranges::any_of(known, [&](const Expr& fact) { return same(fact, part); });
  });
}

// The length of the aligned runs of a loop's trips that all make the same load.
int64_t run_length(const ForeseenLoad& load, const Domain& loop) {
  Analyzer known;
  for (const Domain& each : load.loops) known.bind_range(each.var, make_int(each.count));
  const Exprs parts = known.simplify(Exprs{load.access, load.condition});
  int64_t length = 1;
  while (loop.count % (length * 2) == 0 && is_constant_in_runs(parts, loop.var, length * 2, known)) length *= 2;
  return length;
}

class Finder {
 public:
  Finder(const Block& block, FunctionRef<bool(const Buffer&)> is_fixed, FunctionRef<Expr(const ForeseenLoad&)> replace)
      : block_(block),
        is_fixed_(is_fixed),
        replace_(replace),
        effects_(effects_of(block)),
        own_(allocations_in(block)) {}

  Block run() { return visit(block_, {.has_other_conditions = effects_.jumps}); }

 private:
  struct Taken {
    Expr access, condition;
    int64_t bytes;
    Expr replacement;
  };

  // `expr` in terms of the loops' variables and of what the block leaves alone; null if it needs more.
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
      position_ += &block == &block_ ? 1 : 0;
      if (const auto* let = stmt.as<Let>()) {
        const Expr value = foreseen(let->value);
        if (value) values_[let->var] = value;
        if (!value) unknown_.insert(let->var), values_.erase(let->var);
      }
    }
    return result;
  }

  Stmt visit_blocks(const Stmt& original, const Stmt& changed, const Place& place) {
    if (delegated_to(original) != 0) {
      Place inside = place;
      inside.is_delegated = true;
      return map_blocks(changed, [&](const Block& work) { return visit(work, inside); });
    }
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
    if (loop == nullptr || loop->kind != LoopKind::unrolled || loop->attrs.has(attr::factor) ||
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
      args[0] = take_or_visit(args[0], expr->attrs.integer(attr::bytes), place);
      return with_args(expr, args);
    }
    if (expr->op == Op::load_bits || expr->op == Op::cp_async) {
      const Place guard = under(place, args.back());
      args.back() = visit(args.back(), place);
      args[0] = take_or_visit(args[0], expr->op == Op::load_bits ? expr->type.bytes() : 0, guard);
      return with_args(expr, args);
    }
    if (expr->op == Op::load && expr->type == expr->buffer->type) {
      if (Expr value = take(expr, expr->type.bytes(), place)) return value;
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

  Expr take(const Expr& access, int64_t bytes, Place place) {
    const Buffer& tensor = access->buffer;
    if (tensor->scope != Scope::global || tensor->type.bits < 8 || own_.contains(tensor) || !is_fixed_(storage(tensor)))
      return {};
    Exprs indices = first_element(access);
    for (Expr& index : indices) {
      index = foreseen(index);
      if (!index) return {};
    }
    const Expr wanted = access->op == Op::load ? with_args(access, indices) : element_region(tensor, indices);
    for (const Taken& earlier : taken_) {
      if (same(earlier.access, wanted) && earlier.bytes == bytes && implies(place.condition, earlier.condition))
        return earlier.replacement;
    }
    // A condition that is dropped may be what kept the load within its tensor.
    Expr condition = place.condition;
    for (size_t axis = 0; axis < indices.size() && place.has_other_conditions; ++axis) {
      const int64_t count = axis + 1 == indices.size() ? std::max<int64_t>(bytes / tensor->type.bytes(), 1) : 1;
      condition = logical_and(logical_and(condition, less_equal(0, indices[axis])),
                              less_equal(indices[axis], tensor->shape[axis] - count));
    }
    std::erase_if(place.loops,
                  [&](const Domain& loop) { return !uses(wanted, loop.var) && !uses(condition, loop.var); });
    taken_.push_back({wanted, place.condition, bytes,
                      replace_by_runs({wanted, bytes, place.loops, condition, span_, position_, place.is_delegated})});
    return taken_.back().replacement;
  }

  // A producer's trips along one gathered row all load the same index, and count as one.
  Expr replace_by_runs(ForeseenLoad load) {
    Substitution runs;
    for (Domain& loop : load.loops) {
      const int64_t length = load.is_delegated ? run_length(load, loop) : 1;
      if (length == 1) continue;
      const Expr run = make_var(loop.var->text, loop.var->type);
      for (Expr* part : {&load.access, &load.condition}) *part = substitute(*part, {{loop.var, run * length}});
      runs[run] = loop.var / length;
      loop = {run, 0, loop.count / length};
    }
    const Expr held = replace_(load);
    return held ? substitute(held, runs) : held;
  }

  const Block& block_;
  FunctionRef<bool(const Buffer&)> is_fixed_;
  FunctionRef<Expr(const ForeseenLoad&)> replace_;
  Effects effects_;
  Allocations own_;
  Span span_;
  size_t position_ = 0;
  std::vector<Taken> taken_;
  Substitution values_;
  std::unordered_set<Expr> unknown_;
};

}  // namespace

Block ForeseenLoad::each(const Stmt& stmt, const Expr& where) const {
  Block body = guarded(span, where, {stmt});
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop)
    body = {make_stmt(span, For{loop->var, make_int(loop->count), LoopKind::unrolled, body})};
  return body;
}

int64_t ForeseenLoad::count() const {
  int64_t total = 1;
  for (const Domain& loop : loops) total = std::min(total * loop.count, int64_t{1} << 20);
  return total;
}

Block rewrite_foreseen_loads(const Block& block, FunctionRef<bool(const Buffer&)> is_fixed,
                             FunctionRef<Expr(const ForeseenLoad&)> replace) {
  return Finder(block, is_fixed, replace).run();
}

}  // namespace tw::gpu
