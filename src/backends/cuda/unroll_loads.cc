// A thread waits for a load only where it uses the result. In a rolled loop that is once in every trip; unrolled, the
// loads of several trips are in flight together.
#include <algorithm>

#include "analysis/effects.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/loaded_tiles.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

constexpr int64_t factor = 8, long_factor = 16, most_inner_trips = 32;

// Whether the loop's body loads from global memory, and stays small when its own loops are unrolled.
bool is_short_load(const For& loop) {
  int64_t inner_trips = 0;
  walk(loop.body, [&](const Stmt& inner) {
    if (inner.as<While>() != nullptr) inner_trips += most_inner_trips + 1;
    if (const auto* part = inner.as<Parallel>()) {
      const bool is_flat = !any_stmt(part->body, is_loop) && part->attrs.has("layout");
      inner_trips += is_flat ? gpu::layout_of(part->attrs).registers() : most_inner_trips + 1;
    } else if (is_collective(inner)) {
      inner_trips += most_inner_trips + 1;
    } else if (const auto* part = inner.as<For>()) {
      const bool is_innermost = !any_stmt(part->body, [](const Stmt& deeper) { return deeper.as<For>() != nullptr; });
      inner_trips += (is_innermost ? as_int(part->extent) : std::nullopt).value_or(most_inner_trips + 1);
    }
  });
  const Effects effects = effects_of(loop.body);
  const auto is_global = [](const Buffer& buffer) { return buffer->scope == Scope::global; };
  return inner_trips <= most_inner_trips && !effects.is_fence() && std::ranges::any_of(effects.reads, is_global) &&
         std::ranges::none_of(effects.writes, is_global);
}

// Whether it only gathers from global memory into a few registers.
bool only_gathers(const For& loop) {
  bool gathers = true;
  walk_accesses(loop.body, [&](const Expr& access, Access how, Op) {
    const Scope scope = access->buffer->scope;
    gathers &= scope == Scope::global || (scope == Scope::shared ? !writes(how) : !uses(access, loop.var));
  });
  return gathers;
}

// `choose` gives the factor for a loop of so many iterations, or 0.
Block unroll_where(const Block& block, FunctionRef<int64_t(const For&, int64_t trips)> choose) {
  return rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || loop->kind != LoopKind::serial || is_collective(stmt)) return std::nullopt;
    const int64_t chosen = choose(*loop, as_int(loop->extent).value_or(0));
    if (chosen == 0 || !is_short_load(*loop)) return std::nullopt;
    return Block{
        make_stmt(stmt.span(), For{loop->var, loop->extent, LoopKind::unrolled, loop->body, {{"factor", chosen}}})};
  });
}

}  // namespace

Function unroll_loads(const Function& fn, PassContext& context) {
  if (!context.options.vectorize) return fn;
  return rewrite_kernels(fn, [](Kernel kernel) {
    // A producer's kernel has no registers to spare for a long stream.
    if (!kernel.attrs.flag("producer")) {
      kernel.body = unroll_where(kernel.body, [](const For& loop, int64_t trips) {
        if (trips < 2 || !only_gathers(loop)) return int64_t{0};
        return trips <= factor                                             ? trips
               : trips >= 4 * long_factor && !any_stmt(loop.body, is_loop) ? long_factor
                                                                           : factor;
      });
    }
    // Here the matrix units would wait as well.
    kernel.body = rewrite(kernel.body, [](const Stmt& stmt) -> std::optional<Block> {
      if (gpu::stages_of(stmt) == 0 || !has_op({stmt}, Op::gemm)) return std::nullopt;
      return Block{map_blocks(stmt, [](const Block& body) {
        return unroll_where(body, [](const For& loop, int64_t trips) {
          const bool is_innermost_load = !any_stmt(loop.body, [](const Stmt& inner) {
            return inner.as<For>() != nullptr && inner.as<For>()->attrs.has("factor");
          });
          const bool divides = trips > 1 && (trips <= factor || trips % factor == 0);
          return is_innermost_load && divides && !has_collective(loop.body) ? factor : 0;
        });
      })};
    });
    return kernel;
  });
}

}  // namespace tw::cuda
