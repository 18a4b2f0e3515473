// Indices, extents and conditions are put in canonical form. Other integer values may wrap on purpose, and stay as they
// were written.
#include <algorithm>
#include <unordered_set>

#include "arith/analyzer.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "passes/operands.h"

namespace tw {
namespace {

// Operands of these names, in ops that are not pure, are data. The others are counts, coordinates and the like.
constexpr std::string_view data_operands[] = {"value", "argument", "init", "combine", "seed", "sequence", "offset"};

Exprs simplify_indices(const Buffer& buffer, Exprs indices, const Analyzer& known) {
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    const bool is_long = !std::in_range<int32_t>(as_int(buffer->shape[axis]).value_or(0));
    if (is_long && indices[axis]->type == dtype::i32) indices[axis] = make_cast(dtype::i64, indices[axis]);
  }
  return known.simplify(indices);
}

Expr simplify_value(const Expr& expr, const Analyzer& known) {
  if (expr->args.empty() || info(expr->op).effect == Effect::annotation) return expr;
  if (expr->buffer) {
    Exprs args = simplify_indices(expr->buffer, expr->args, known);
    const bool stays_whole = expr->op == Op::region && is_whole(expr) && !as_ints(args);
    return stays_whole ? expr : with_args(expr, std::move(args));
  }
  if (expr->type == dtype::boolean && !expr->args[0]->type.is_float() && !has_effects(expr))
    return known.simplify(expr);
  const OpInfo& op = info(expr->op);
  Exprs args;
  for (size_t i = 0; i < expr->args.size(); ++i) {
    const Expr& arg = expr->args[i];
    const std::string_view role = op.operands[std::min(i, op.operands.size() - 1)].name;
    const bool is_count =
        op.effect != Effect::pure && arg->type.is_integer() && std::ranges::count(data_operands, role) == 0;
    args.push_back(is_count ? known.simplify(arg) : simplify_value(arg, known_at_operand(expr, i, known)));
    if (expr->op == Op::select && as_int(args[0])) return simplify_value(expr->args[is_int(args[0], 0) ? 2 : 1], known);
  }
  return with_args(expr, std::move(args));
}

// Whether `body` has a break or a continue that belongs to the loop around it.
bool has_own_jump(const Block& body) {
  return std::ranges::any_of(body, [](const Stmt& stmt) {
    const auto* branch = stmt.as<If>();
    if (branch != nullptr) return has_own_jump(branch->then) || has_own_jump(branch->otherwise);
    return call_of(stmt, Op::break_loop) || call_of(stmt, Op::continue_loop);
  });
}

std::optional<Block> simplify_stmt(const Stmt& original, const Analyzer& known) {
  if (const auto* store = original.as<Store>()) {
    Store result{store->buffer, simplify_indices(store->buffer, store->indices, known),
                 simplify_value(store->value, known)};
    if (result.indices == store->indices && result.value == store->value) return std::nullopt;
    return Block{make_stmt(original.span(), std::move(result))};
  }
  if (original.as<Let>() != nullptr || original.as<Eval>() != nullptr || original.as<Alloc>() != nullptr) {
    return Block{map_operands(original, [&](const Expr& expr) { return simplify_value(expr, known); })};
  }
  const Stmt stmt = map_operands(original, [&](const Expr& expr) { return known.simplify(expr); });
  const auto is_empty = [&](const Expr& extent) { return known.range(extent).high <= 0; };
  if (const auto* branch = stmt.as<If>()) {
    if (const std::optional<int64_t> taken = as_int(branch->condition)) {
      return *taken != 0 ? branch->then : branch->otherwise;
    }
  } else if (const auto* loop = stmt.as<For>()) {
    if (is_empty(loop->extent)) return Block{};
    const bool is_serial = loop->kind == LoopKind::serial || loop->kind == LoopKind::unrolled;
    if (is_serial && is_int(loop->extent, 1) && !has_own_jump(loop->body)) {
      // The binding goes with the other unused ones, unless a buffer's shape names it.
      Block body{make_stmt(stmt.span(), Let{loop->var, make_int(0, loop->var->type)})};
      append(body, substitute(loop->body, {{loop->var, make_int(0, loop->var->type)}}));
      return body;
    }
  } else if (const auto* parallel = stmt.as<Parallel>()) {
    if (std::ranges::any_of(parallel->extents, is_empty)) return Block{};
  } else if (const auto* repeat = stmt.as<While>()) {
    if (is_int(repeat->condition, 0)) return Block{};
  }
  return Block{stmt};
}

// Goes backwards, so that every use is seen before the binding.
class DeadCode {
 public:
  Block remove(const Block& block) {
    Block kept;
    for (auto original = block.rbegin(); original != block.rend(); ++original) {
      const Stmt stmt = map_blocks(*original, [&](const Block& inner) { return remove(inner); });
      if (!is_needed(stmt)) continue;
      note_uses(stmt);
      kept.push_back(stmt);
    }
    std::ranges::reverse(kept);
    return kept;
  }

 private:
  bool is_needed(const Stmt& stmt) const {
    bool needed = stmt.as<Store>() != nullptr || stmt.as<While>() != nullptr || stmt.as<Kernel>() != nullptr;
    if (const auto* let = stmt.as<Let>()) needed = used_.contains(let->var.get());
    if (const auto* alloc = stmt.as<Alloc>()) needed = used_.contains(alloc->buffer.get());
    for_each_block(stmt, [&](const Block& inner) { needed = needed || !inner.empty(); });
    for_each_operand(stmt, [&](const Expr& expr) { needed = needed || has_effects(expr); });
    return needed;
  }

  void note_uses(const Stmt& stmt) {
    const auto note = [&](const Expr& expr) {
      walk(expr, [&](const Expr& part) {
        if (part->op == Op::var) used_.insert(part.get());
        if (part->buffer) used_.insert(part->buffer.get());
      });
    };
    for_each_operand(stmt, note);
    if (const auto* store = stmt.as<Store>()) used_.insert(store->buffer.get());
    if (const auto* loop = stmt.as<Parallel>(); loop != nullptr && loop->map) note(loop->map);
    if (const auto* alloc = stmt.as<Alloc>()) {
      used_.insert(alloc->buffer->base.get());
      std::ranges::for_each(alloc->buffer->shape, note);
      std::ranges::for_each(alloc->buffer->strides, note);
    }
  }

  std::unordered_set<const void*> used_;  // variables and buffers
};

}  // namespace

Function simplify(const Function& fn, PassContext&) {
  Function result =
      rewrite_with_facts(fn, [](const Stmt& stmt, const Analyzer& known) { return simplify_stmt(stmt, known); });
  result.body = DeadCode().remove(result.body);
  return result;
}

}  // namespace tw
