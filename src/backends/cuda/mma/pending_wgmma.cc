#include "backends/cuda/mma/pending_wgmma.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/mma/gemm.h"
#include "ir/visit.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

bool reads_only_global(const Stmt& stmt) {
  const Effects effects = effects_of(stmt);
  return effects.writes.empty() && !effects.is_fence() &&
         std::ranges::all_of(effects.reads, [](const Buffer& buffer) { return buffer->scope == Scope::global; });
}

Block await(Span span, const Block& products) {
  Block block{make_call(span, Op::wgmma_wait, {make_int(0)})};
  for (const Stmt& product : products) retire(product, block);
  return block;
}

// The loop with another body, and the wait for its last trip. That stays inside the test: ptxas serialises a loop whose
// accumulators meet others while in flight.
Block with_last_wait(Span span, const For& loop, Block body, const Block& products, const Block& releases) {
  const Expr trips = make_var("trips", loop.extent->type);
  Block result{make_stmt(span, For{loop.var, trips, LoopKind::serial, std::move(body), {{attr::factor, 1}}})};
  append(result, await(span, products));
  append(result, releases);
  return {make_stmt(span, Let{trips, loop.extent}), make_stmt(span, If{less(0, trips), result, {}})};
}

// Whether `block` writes the same elements of `tile` whenever it runs. `varying` has the variables that may change.
bool writes_alike(const Block& block, const Buffer& tile, Exprs varying) {
  const auto is_fixed = [&](const Expr& expr) { return is_stable(expr) && !uses_any(expr, varying); };
  for (const Stmt& stmt : block) {
    if (const auto* let = stmt.as<Let>(); let != nullptr && !is_fixed(let->value)) varying.push_back(let->var);
    if (!effects_of(stmt).writes.has(tile) || overwrites(stmt, tile)) continue;
    bool is_alike = stmt.as<Eval>() == nullptr && stmt.as<While>() == nullptr && !has_op({stmt}, Op::break_loop) &&
                    !has_op({stmt}, Op::continue_loop);
    if (const auto* store = stmt.as<Store>()) {
      is_alike = std::ranges::all_of(store->indices, is_fixed);
    } else {
      for_each_operand(stmt, [&](const Expr& header) { is_alike &= is_fixed(header); });
      for_each_block(stmt, [&](const Block& inner) { is_alike = is_alike && writes_alike(inner, tile, varying); });
    }
    if (!is_alike) return false;
  }
  return true;
}

// Whether each trip fills this tile for its own products alone, so that trips may take turns in two copies of it.
bool is_filled_anew(const Buffer& tile, const For& loop, const Block& preparation, const Kernel& kernel) {
  const Effects effects = effects_of(preparation);
  if (tile->scope != Scope::shared || !effects.writes.has(tile) || effects.reads.has(tile)) return false;
  const Attrs attrs = allocations_in(kernel.body).at(tile);
  if (attrs.has(attr::ring) || attrs.has(attr::user_layout) || attrs.has(attr::lifetime)) return false;
  const bool has_view = any_stmt(kernel.body, [&](const Stmt& stmt) {
    return stmt.as<Alloc>() != nullptr && stmt.as<Alloc>()->buffer->base == tile;
  });
  const Liveness everywhere(kernel.body), inside(loop.body);
  return !has_view && !everywhere.escapes(tile) && everywhere.count_accesses(tile) == inside.count_accesses(tile) &&
         writes_alike(preparation, tile, {loop.var});
}

// Whether these can be in flight together, and be awaited outside the trip that started them.
bool can_outlast_trip(const Block& products, const For& loop) {
  for (auto product = products.begin(); product != products.end(); ++product) {
    const Effects effects = effects_of(*product);
    const Gemm gemm(product->as<Eval>()->call);
    const auto must_wait = [&](const Stmt& later) {
      return conflict(effects, effects_of(later)) && !continues(*product, later);
    };
    const auto is_allocated = [&](const Stmt& stmt) {
      return stmt.as<Alloc>() != nullptr && effects.touches(stmt.as<Alloc>()->buffer);
    };
    if (std::any_of(product + 1, products.end(), must_wait) || any_stmt(loop.body, is_allocated) ||
        (gemm.a.in_registers() && !as_ints(gemm.a.region->args)))
      return false;
  }
  return true;
}

}  // namespace

bool is_ours(const Stmt& stmt) { return is_wgmma(stmt) && !stmt.as<Eval>()->call->attrs.flag(attr::unawaited); }

Stmt with_flag(const Stmt& call, AttrKey<bool> flag) {
  const Expr& plain = call.as<Eval>()->call;
  return make_call(call.span(), plain->op, plain->args, plain->attrs.with({flag, true}));
}

bool continues(const Stmt& earlier, const Stmt& later) {
  if (!is_ours(later)) return false;
  const Gemm first(earlier.as<Eval>()->call), second(later.as<Eval>()->call);
  return first.c == second.c && first.attrs.integer(attr::n) == second.attrs.integer(attr::n) &&
         first.a.buffer()->type.bits == second.a.buffer()->type.bits && second.a.buffer() != first.c &&
         first.a.buffer() != second.c;
}

void retire(const Stmt& product, Block& out) {
  const Gemm gemm(product.as<Eval>()->call);
  out.push_back(make_call(product.span(), Op::pin_registers, {whole_region(gemm.c)}));
  for (const GemmOperand* operand : {&gemm.a, &gemm.b}) {
    out.push_back(operand->in_registers() ? make_call(product.span(), Op::pin_registers, {operand->region})
                                          : make_async_done(product.span(), operand->buffer(), Access::read));
  }
}

std::optional<Block> keep_in_flight(Span span, const For& loop) {
  Block body, products, releases;
  for (const Stmt& stmt : loop.body) {
    if (is_release(stmt)) {
      if (static_shape(stmt.as<Eval>()->call->args[0]->buffer)[0] < 2 * 3) return std::nullopt;
      releases.push_back(stmt);
    } else if (is_ours(stmt) && !Gemm(stmt.as<Eval>()->call).a.in_registers()) {
      products.push_back(stmt);
      body.push_back(with_flag(stmt, attr::unawaited));
    } else if (is_fill(stmt) || (stmt.as<Let>() != nullptr && reads_only_global(stmt))) {
      body.push_back(stmt);
    } else {
      return std::nullopt;
    }
  }
  if (products.empty() || releases.empty()) return std::nullopt;
  Block lagging;
  for (const Stmt& release : releases) lagging.push_back(with_flag(release, attr::lag));
  body.push_back(make_call(span, Op::wgmma_wait, {make_int(std::ssize(products))}));
  append(body, guarded(span, less(0, loop.var), lagging));
  return with_last_wait(span, loop, body, products, releases);
}

std::optional<Block> prepare_in_flight(Span span, const For& loop, const Kernel& kernel) {
  const auto first_product = std::ranges::find_if(loop.body, is_ours);
  Block preparation(loop.body.begin(), first_product), rest(first_product, loop.body.end()), result;
  const auto is_simple = [](const Stmt& stmt) { return is_ours(stmt) || is_release(stmt) || is_fill(stmt); };
  const auto select = [&](bool (*test)(const Stmt&)) {
    Block chosen;
    std::ranges::copy_if(rest, std::back_inserter(chosen), test);
    return chosen;
  };
  if (!std::ranges::all_of(rest, is_simple) || has_op(preparation, Op::gemm) || has_op(preparation, Op::check) ||
      effects_of(loop.body).is_fence() || !can_outlast_trip(select(is_ours), loop))
    return std::nullopt;

  Effects flight = effects_of(rest);
  const BufferSet operands = std::exchange(flight.reads, {});
  for (const Buffer& operand : operands) {
    if (!is_filled_anew(operand, loop, preparation, kernel)) {
      flight.reads.add(operand);
      continue;
    }
    const Buffer slots = with_slots(operand, 2);
    result.push_back(
        make_stmt(span, Alloc{slots, {}, allocations_in(kernel.body).at(operand).with({attr::internal, true})}));
    for (Block* block : {&preparation, &rest}) *block = with_leading_index(*block, operand, slots, loop.var % 2);
  }
  flight.needs.clear();  // they have been read
  const auto needs_them =
      std::ranges::find_if(preparation, [&](const Stmt& stmt) { return conflict(flight, effects_of(stmt)); });
  Block body(preparation.begin(), needs_them);
  const auto is_work = [&](const Stmt& stmt) { return (is_collective(stmt) || is_loop(stmt)) && !is_simple(stmt); };
  if (std::ranges::none_of(body, is_work)) return std::nullopt;

  // Each ring's next fill needs them done too, so it has not moved on yet.
  const Block products = select(is_ours), releases = select(is_release);
  append(body, await(span, products));
  append(body, guarded(span, less(0, loop.var), releases));
  body.insert(body.end(), needs_them, preparation.end());
  for (const Stmt& stmt : rest) {
    if (!is_release(stmt)) body.push_back(is_ours(stmt) ? with_flag(stmt, attr::unawaited) : stmt);
  }
  append(result, with_last_wait(span, loop, body, products, releases));
  return result;
}

}  // namespace tw::cuda
