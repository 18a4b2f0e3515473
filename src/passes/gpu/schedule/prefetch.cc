// A software pipeline for GPUs whose loads can only land in registers. They stall a thread only when it uses their
// result, so the next trip's tile is on its way while this trip computes:
//
//     next = load(0)
//     for k: tile = next; next = load(k + 1); the rest of trip k
//
// The tile is written where the program wrote it, and takes no more shared memory, of which these GPUs have little.
#include "analysis/addressing.h"
#include "analysis/signals.h"
#include "analysis/slice.h"
#include "ir/rounding.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::gpu {
namespace {

// For the tiles of one loop together, in each thread.
constexpr int64_t most_registers = 64;

Block prefetch(const Stmt& stmt, int64_t threads, const Addresses& addresses, PassContext& context) {
  const Span span = stmt.span();
  const For& loop = *stmt.as<For>();
  const Effects effects = effects_of(loop.body);
  if (effects.jumps || awaits_flag(loop.body)) return {stmt};

  Block before, body;
  Expr trips = loop.extent;
  if (!is_stable(trips)) {
    trips = make_var("trips", trips->type);
    before.push_back(make_stmt(span, Let{trips, loop.extent}));
  }
  int64_t registers = 0;
  for (const Stmt& part : loop.body) {
    body.push_back(part);
    const Expr copy = call_of(part, Op::copy);
    if (!is_copy_between(copy, Scope::global, Scope::shared)) continue;
    const Expr &source = copy->args[0], &tile = copy->args[1];
    std::optional<Ints> shape = as_ints(region_extents(tile));
    if (!shape || product(*shape) <= 1 || !as_ints(region_extents(source))) continue;
    std::erase(*shape, 1);

    const auto is_root = [&](const Stmt& other) { return other == part; };
    const auto is_stable = [&](const Buffer& buffer) { return !addresses.may_change(buffer, effects); };
    std::optional<Block> load = slice(loop.body, {is_root, is_stable});
    const int64_t needed = ceil_div(product(*shape) * source->buffer->type.total_bits(), 32 * threads);
    if (!load || registers + needed > most_registers) {
      context.declined(part.span(), "pipeline",
                       load ? format("loading this tile ahead would take {} more registers in each thread", needed)
                            : "this load depends on values that the loop computes, so it cannot run ahead");
      continue;
    }
    registers += needed;
    const Expr next = whole_region(
        add_temporary(before, span, tile->buffer->name + "_next", source->buffer->type, Scope::fragment, *shape));
    load->back() = make_stmt(part.span(), Eval{with_args(copy, {source, next})});
    const auto load_for = [&](const Expr& trip) {
      return guarded(part.span(), less(trip, trips), instantiate(*load, {{loop.var, trip}}));
    };
    append(before, load_for(make_int(0, loop.var->type)));
    body.back() = make_call(part.span(), Op::copy, {next, tile});
    append(body, load_for(loop.var + 1));
    context.chose(part.span(), "copy", "through registers, one iteration ahead");
  }
  before.push_back(make_stmt(span, For{loop.var, trips, loop.kind, body, loop.attrs}));
  return before;
}

}  // namespace

Function prefetch_in_registers(const Function& fn, PassContext& context) {
  if (!context.options.async_copy) return fn;
  const Addresses addresses(fn);
  return rewrite_in_kernels(fn,
                            [&](const Stmt& stmt, const Analyzer& known, const Kernel& kernel) -> std::optional<Block> {
                              if (stages_of(stmt) == 0) return std::nullopt;
                              return prefetch(stmt, threads_at(kernel, known).count, addresses, context);
                            });
}

}  // namespace tw::gpu
