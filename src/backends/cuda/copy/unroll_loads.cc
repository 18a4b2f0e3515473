// A thread waits for a load only where it uses the result. In a rolled loop that is once in every trip; unrolled, the
// loads of several trips are in flight together.
#include <algorithm>
#include <bit>

#include "analysis/addressing.h"
#include "analysis/effects.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/schedule/occupancy.h"
#include "ir/visit.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/tiles.h"
#include "passes/operands.h"

namespace tw::cuda {
namespace {

constexpr int64_t factor = 8, most_inner_trips = 32, longest_stretch = 32;
// In a small grid, code runs once and is fetched from memory as it runs, so a large body gains nothing from more
// copies.
constexpr int64_t most_nodes = 4000, most_factor = 128;

// Whether the loop's body loads from global memory, and stays small when its own loops are unrolled.
bool is_short_load(const For& loop) {
  int64_t inner_trips = 0;
  walk(loop.body, [&](const Stmt& inner) {
    if (inner.as<While>() != nullptr) inner_trips += most_inner_trips + 1;
    if (const auto* part = inner.as<Parallel>()) {
      const bool is_flat =
          !any_stmt(part->body, [](const Stmt& inner) { return is_loop(inner); }) && part->attrs.has(attr::layout);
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

int64_t nodes_of(const Block& block) {
  int64_t nodes = 0;
  for (const Stmt& stmt : block) {
    for_each_operand(stmt, [&](const Expr& operand) { nodes += operand->tree_size; });
    const auto* serial = stmt.as<For>();
    const auto* parallel = stmt.as<Parallel>();
    const int64_t copies = parallel != nullptr && parallel->attrs.has(attr::layout)
                               ? gpu::layout_of(parallel->attrs).registers()
                           : serial != nullptr ? std::min(as_int(serial->extent).value_or(1), most_factor)
                                               : 1;
    for_each_block(stmt, [&](const Block& inner) { nodes += copies * nodes_of(inner); });
  }
  return nodes;
}

// `choose` gives the factor for a loop of so many iterations, or 0.
Block unroll_where(const Block& block, FunctionRef<int64_t(const For&, int64_t trips)> choose) {
  return rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || loop->kind != LoopKind::serial || is_collective(stmt)) return std::nullopt;
    const int64_t chosen = choose(*loop, as_int(loop->extent).value_or(0));
    if (chosen == 0 || !is_short_load(*loop)) return std::nullopt;
    return Block{
        make_stmt(stmt.span(), For{loop->var, loop->extent, LoopKind::unrolled, loop->body, {{attr::factor, chosen}}})};
  });
}

// A long loop as stretches, each of which first loads what it reads from the tiles that the loop does not write. The
// device's compiler cannot tell those from the others, and would wait for each load after the previous store.
std::optional<Block> in_stretches(Span span, const For& loop, const Effects& effects) {
  const int64_t trips = *as_int(loop.extent);
  int64_t length = longest_stretch;
  while (trips % length != 0) --length;
  if (length < factor || !effects.escapes.empty()) return std::nullopt;
  const Expr stretch = make_var("stretch", loop.var->type), step = make_var(loop.var->text, loop.var->type);
  const Block body = substitute(loop.body, {{loop.var, stretch * length + step}});
  const Exprs own = effects_of(body).defines;
  Block loads;
  const auto load_first = [&](const auto& self, const Expr& expr) -> Expr {
    if (expr->op == Op::load && expr->buffer->scope == Scope::shared && !expr->buffer->base && expr->type.lanes == 1 &&
        !effects.writes.has(expr->buffer) && uses(expr, step) && !uses_any(expr, own) &&
        std::ranges::all_of(expr->args, [](const Expr& index) { return is_stable(index); })) {
      const Buffer values =
          add_temporary(loads, span, expr->buffer->name + "_ahead", expr->type, Scope::local, {length});
      loads.push_back(gpu::make_unrolled(span, "step", length, [&](const Expr& at) {
        return Block{make_store(span, values, {at}, substitute(expr, {{step, make_cast(step->type, at)}}))};
      }));
      return make_load(values, {step});
    }
    Exprs args = expr->args;
    for (size_t i = 0; i < args.size() && !is_lazy_operand(expr, i); ++i) args[i] = self(self, args[i]);
    return with_args(expr, args);
  };
  Block rest;
  for (const Stmt& stmt : body)
    rest.push_back(map_operands(stmt, [&](const Expr& operand) { return load_first(load_first, operand); }));
  if (loads.empty()) return std::nullopt;
  loads.push_back(make_stmt(span, For{step, make_int(length, step->type), LoopKind::unrolled, rest}));
  return Block{make_stmt(span, For{stretch, make_int(trips / length, step->type), LoopKind::serial, loads})};
}

// With few warps, nothing hides the wait for shared memory either. A short loop that only computes on it is unrolled
// whole, so that its loads can be wide and run ahead of their uses.
Block unroll_scalar_loops(const Block& body, const gpu::Addresses& addresses) {
  return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || loop->kind != LoopKind::serial || any_stmt(loop->body, [](const Stmt& inner) {
          return inner.as<Store>() == nullptr && inner.as<Let>() == nullptr;
        }))
      return std::nullopt;
    const int64_t trips = as_int(loop->extent).value_or(0);
    const Effects effects = effects_of(loop->body);
    const auto is_in = [](Scope scope) { return [=](const Buffer& buffer) { return buffer->scope == scope; }; };
    if (trips < 2 || effects.is_fence() || std::ranges::none_of(effects.reads, is_in(Scope::shared)) ||
        std::ranges::any_of(effects.reads, is_in(Scope::global)))
      return std::nullopt;
    if (trips > most_factor || trips * nodes_of(loop->body) > most_nodes) {
      const auto is_raw = [&](const Buffer& buffer) { return addresses.is_raw(buffer); };
      const bool suits = std::ranges::any_of(effects.writes, is_in(Scope::shared)) && !is_collective(stmt) &&
                         std::ranges::none_of(effects.reads, is_raw) && std::ranges::none_of(effects.writes, is_raw) &&
                         longest_stretch * nodes_of(loop->body) <= most_nodes;
      return suits ? in_stretches(stmt.span(), *loop, effects) : std::nullopt;
    }
    return Block{make_stmt(stmt.span(), For{loop->var, loop->extent, LoopKind::unrolled, loop->body, loop->attrs})};
  });
}

}  // namespace

Function unroll_loads(const Function& fn, PassContext& context) {
  if (!context.options.vectorize) return fn;
  const gpu::Addresses addresses(fn);
  return rewrite_kernels(fn, [&](Kernel kernel) {
    // A producer's kernel has no registers to spare for a long stream.
    if (!kernel.attrs.has(attr::roles)) {
      const bool is_small = leaves_gpu_half_empty(kernel, context.target.device);
      if (is_small) kernel.body = unroll_scalar_loops(kernel.body, addresses);
      kernel.body = unroll_where(kernel.body, [&](const For& loop, int64_t trips) {
        if (trips < 2 || !only_gathers(loop)) return int64_t{0};
        const int64_t most =
            is_small ? std::min(most_nodes / std::max<int64_t>(nodes_of(loop.body), 1), most_factor) : factor;
        if (trips <= most) return trips;
        const auto part = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(most / 2, factor))));
        return trips >= 2 * part ? part : 0;
      });
    }
    // Here the matrix units would wait as well.
    kernel.body = rewrite(kernel.body, [](const Stmt& stmt) -> std::optional<Block> {
      const bool is_pipeline = gpu::stages_of(stmt) > 0 || has_op({stmt}, Op::ring_wait);
      if (!is_loop(stmt) || !is_pipeline || !has_op({stmt}, Op::gemm)) return std::nullopt;
      return Block{map_blocks(stmt, [](const Block& body) {
        return unroll_where(body, [](const For& loop, int64_t trips) {
          const bool is_innermost_load = !any_stmt(loop.body, [](const Stmt& inner) {
            return inner.as<For>() != nullptr && inner.as<For>()->attrs.has(attr::factor);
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
