// Puts index arithmetic where it is used, and leaves one level of Parallel loops.
#include <algorithm>
#include <unordered_set>

#include "analysis/effects.h"
#include "arith/analyzer.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "passes/normalize/clamp_corners.h"
#include "passes/normalize/known_multiples.h"
#include "passes/normalize/long_axes.h"

namespace tw {
namespace {

// In nodes, after its own variables are replaced. Without a limit, a chain of `x = x * x` would double at each step.
constexpr int largest_inlined = 96;

class Inliner {
 public:
  explicit Inliner(const Block& body) {
    std::unordered_set<Expr> bound;
    const auto pin = [&](const Expr& expr) { walk(expr, [&](const Expr& part) { pinned_.insert(part); }); };
    walk(body, [&](const Stmt& stmt) {
      if (const auto* let = stmt.as<Let>(); let != nullptr && !bound.insert(let->var).second) rebound_.insert(let->var);
      if (const auto* loop = stmt.as<Parallel>(); loop != nullptr && loop->map) pin(loop->map);
      if (const auto* alloc = stmt.as<Alloc>()) {
        std::ranges::for_each(alloc->buffer->shape, pin);
        std::ranges::for_each(alloc->buffer->strides, pin);
      }
    });
  }

  Block block(const Block& stmts) {
    Block result;
    for (const Stmt& original : stmts) {
      const Stmt stmt = map_operands(original, [&](const Expr& expr) { return substitute(expr, values_); });
      if (const auto* let = stmt.as<Let>(); let != nullptr && should_inline(*let)) {
        values_[let->var] = let->value;
        if (!pinned_.contains(let->var)) continue;
      }
      result.push_back(map_blocks(stmt, [&](const Block& inner) { return block(inner); }));
    }
    return result;
  }

 private:
  bool should_inline(const Let& let) const {
    const DType type = let.var->type;
    if (type.lanes != 1 || !(type.is_integer() || type.is_bool()) || rebound_.contains(let.var)) return false;
    int size = 0;
    // A warp_uniform value may be computed only where the warp is converged.
    const auto must_stay = [&](const Expr& part) {
      return ++size > largest_inlined || part->type.is_float() || part->op == Op::warp_uniform ||
             rebound_.contains(part);
    };
    return !contains(let.value, must_stay) && is_stable(let.value);
  }

  Substitution values_;
  std::unordered_set<Expr> pinned_;  // named where substitution does not reach
  std::unordered_set<Expr> rebound_;
};

// `outer` and the Parallel loop that ends its body as one loop, if nothing stands between them but bindings that give
// the same values in each inner iteration.
std::optional<Parallel> merge(const Parallel& outer) {
  const Parallel* inner = outer.body.empty() ? nullptr : outer.body.back().as<Parallel>();
  if (inner == nullptr) return std::nullopt;
  Block body(outer.body.begin(), outer.body.end() - 1);
  Exprs varying = outer.vars;
  for (const Stmt& stmt : body) {
    const auto* let = stmt.as<Let>();
    if (let == nullptr || has_effects(let->value)) return std::nullopt;
    varying.push_back(let->var);
  }
  const BufferSet written = effects_of(inner->body).writes;
  if (effects_of(body).reads.meets(written)) return std::nullopt;
  for (const Expr& extent : inner->extents) {
    const auto is_written = [&](const Expr& part) { return part->buffer && written.has(storage(part->buffer)); };
    if (uses_any(extent, varying) || has_effects(extent) || contains(extent, is_written)) return std::nullopt;
  }
  Parallel merged = outer;
  merged.vars.insert(merged.vars.end(), inner->vars.begin(), inner->vars.end());
  merged.extents.insert(merged.extents.end(), inner->extents.begin(), inner->extents.end());
  append(body, inner->body);
  merged.body = std::move(body);
  for (const Attr& attr : inner->attrs) {
    if (!merged.attrs.has(attr.id())) merged.attrs.set(attr);
  }
  return merged;
}

// One iteration of a Parallel loop belongs to one thread, which runs any loop inside it in order.
std::optional<Block> run_in_order(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->kind == LoopKind::pipelined) {
    return Block{make_stmt(stmt.span(), For{loop->var, loop->extent, LoopKind::serial, loop->body})};
  }
  const auto* loop = stmt.as<Parallel>();
  if (loop == nullptr) return std::nullopt;
  return nest(stmt.span(), loop->vars, loop->extents, loop->body);
}

Block flatten_parallel(const Block& block) {
  Block result;
  for (const Stmt& stmt : block) {
    const auto* outermost = stmt.as<Parallel>();
    if (outermost == nullptr) {
      result.push_back(map_blocks(stmt, [](const Block& inner) { return flatten_parallel(inner); }));
      continue;
    }
    Parallel loop = *outermost;
    while (std::optional<Parallel> merged = merge(loop)) loop = *std::move(merged);
    loop.body = rewrite(loop.body, [](const Stmt& inner) { return run_in_order(inner); });
    result.push_back(make_stmt(stmt.span(), std::move(loop)));
  }
  return result;
}

}  // namespace

Function inline_indices(const Function& fn, PassContext& context) {
  // The CPU runs programs as NVIDIA's GPUs do.
  const Expr lanes = make_int(context.target.is_gpu() ? context.target.warp_lanes : 32);
  const Block body =
      rewrite_exprs(widen_long_axes(fn), [&](const Expr& expr) { return expr->op == Op::warp_lanes ? lanes : expr; });
  Function result = fn;
  result.body = flatten_parallel(Inliner(body).block(body));
  return limit_far_corners(with_known_multiples(result));
}

}  // namespace tw
