// A mask such as `s[i, j] = row + i >= column + j ? s[i, j] : -inf` changes nothing on most tiles. Whether it does is
// one comparison at the tile's corner, so the loop goes under that test. Where the unmasked value is a zero that a gemm
// then accumulates into, the gemm clears instead.
#include "arith/quantify.h"
#include "ir/visit.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

// The condition under which the loop stores, everywhere, an arm of its select for which `wanted` holds.
Expr stores_only(const Parallel& loop, FunctionRef<bool(const Store&, const Expr&)> wanted, const Analyzer& known) {
  const auto* store = loop.body.size() == 1 ? loop.body[0].as<Store>() : nullptr;
  if (store == nullptr || store->value->op != Op::select) return make_bool(false);
  const Exprs& arms = store->value->args;
  if (contains(arms[0], [](const Expr& part) { return part->buffer || info(part->op).effect != Effect::pure; })) {
    return make_bool(false);
  }
  for (const bool value : {true, false}) {
    if (wanted(*store, arms[value ? 1 : 2]))
      return throughout(arms[0], value, loop.vars, *as_ints(loop.extents), known);
  }
  return make_bool(false);
}

// The next statement to touch `buffer`, if it is a gemm that accumulates into it.
Stmt* next_accumulation(Block& block, size_t from, const Buffer& buffer) {
  for (size_t i = from; i < block.size(); ++i) {
    const Expr gemm = call_of(block[i], Op::gemm);
    if (gemm && gemm->args[2]->buffer == buffer && is_int(gemm->args[3], 0)) return &block[i];
    const Effects effects = effects_of(block[i]);
    if (effects.touches(buffer) || effects.jumps) break;
  }
  return nullptr;
}

Stmt with_clear(const Stmt& gemm, const Expr& clear) {
  const Expr& call = gemm.as<Eval>()->call;
  Exprs args = call->args;
  args[3] = clear;
  return make_stmt(gemm.span(), Eval{with_args(call, args)});
}

// Moves a zero fill into the first trip of the loop that accumulates, if the instruction can clear for free. Gives the
// condition under which the fill is then not needed.
Expr clear_in_first_trip(Block& block, size_t after, const Buffer& buffer, const Analyzer& known) {
  size_t i = after + 1;
  while (i < block.size() && !effects_of(block[i]).touches(buffer) && !effects_of(block[i]).jumps) ++i;
  const auto* found = i < block.size() ? block[i].as<For>() : nullptr;
  if (found == nullptr || !is_stable(found->extent) || effects_of(found->body).jumps) return make_bool(false);
  const Block between(block.begin() + static_cast<int>(after), block.begin() + static_cast<int>(i));
  Expr runs = known.simplify(less(0, found->extent));
  if (uses_any(runs, effects_of(between).defines)) return make_bool(false);
  For loop = *found;
  Stmt* gemm = next_accumulation(loop.body, 0, buffer);
  if (gemm == nullptr || !gemm->as<Eval>()->call->attrs.flag(attr::clears_for_free)) return make_bool(false);
  *gemm = with_clear(*gemm, equal(loop.var, 0));
  block[i] = make_stmt(block[i].span(), loop);
  return runs;
}

Block skip_in(Block block, Analyzer known, PassContext& context) {
  Block result;
  for (size_t i = 0; i < block.size(); known.learn(block[i++])) {
    const Stmt stmt = block[i];
    const auto* loop = stmt.as<Parallel>();
    const auto* store = loop != nullptr && loop->body.size() == 1 ? loop->body[0].as<Store>() : nullptr;
    if (store == nullptr) {
      result.push_back(
          map_blocks(stmt, [&](const Block& inner) { return skip_in(inner, known.inside(stmt, inner), context); }));
      continue;
    }
    Expr skipped = stores_only(
        *loop, [](const Store& to, const Expr& arm) { return same(arm, make_load(to.buffer, to.indices)); }, known);
    if (is_int(skipped, 0) && store->buffer->scope == Scope::fragment && overwrites(stmt, store->buffer)) {
      if (Stmt* gemm = next_accumulation(block, i + 1, store->buffer)) {
        skipped = is_zero(store->value) ? make_bool(true)
                                        : stores_only(
                                              *loop, [](const Store&, const Expr& arm) { return is_zero(arm); }, known);
        *gemm = with_clear(*gemm, skipped);
      } else if (is_zero(store->value)) {
        skipped = clear_in_first_trip(block, i, store->buffer, known);
      }
    }
    if (!as_int(skipped) && !is_zero(store->value))
      context.chose(stmt.span(), "mask", "runs only on tiles that it changes");
    append(result, guarded(stmt.span(), logical_not(skipped), {stmt}));
  }
  return result;
}

}  // namespace

Function skip_masks(const Function& fn, PassContext& context) {
  if (!context.options.mask_skipping) return fn;
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    Kernel result = kernel;
    result.body = skip_in(kernel.body, known, context);
    return result;
  });
}

}  // namespace tw::gpu
