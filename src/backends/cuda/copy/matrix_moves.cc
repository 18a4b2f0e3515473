// ldmatrix and stmatrix move 8 x 8 blocks of 16-bit elements in which each group of four lanes has one row, 4 bytes
// each. A loop can use them if its addresses show that pattern. With the thread index as 32 w + 4 g + c, and e counting
// elements within a register, the offset must be
//
//     plain:        base + c * per_register + e      base not depending on c and e
//     transposed:   base + g                         base not depending on g
//
// with base a multiple of 16 bytes. Each lane then gives the address of one row: that of the lane that starts it.
#include <algorithm>

#include "analysis/addressing.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

std::optional<Block> as_matrix_moves(Span span, const For& loop, const Expr& thread, ThreadRange threads,
                                     Analyzer known, bool can_store) {
  const auto* store = loop.body.size() == 1 ? loop.body[0].as<Store>() : nullptr;
  if (store == nullptr || store->value->type.lanes > 1) return std::nullopt;
  const Expr target = make_load(store->buffer, store->indices);
  const bool loads = store->buffer->scope == Scope::local;
  const Expr& tile = loads ? store->value : target;
  if (tile->op != Op::load || tile->buffer->scope != Scope::shared || tile->type.bits > 32 || tile->type.bits < 8)
    return std::nullopt;
  if (loads ? !same(store->indices, {loop.var})
            : !can_store || loop.attrs.flag(attr::async) || has_effects(store->value))
    return std::nullopt;
  if (std::ranges::any_of(tile->args, [](const Expr& index) { return !is_stable(index); })) return std::nullopt;

  const int64_t per_register = 32 / tile->type.bits, elements = as_int(loop.extent).value_or(0);
  if (elements == 0 || elements % per_register != 0) return std::nullopt;
  const int64_t registers = elements / per_register, count = registers % 4 == 0 ? 4 : registers % 2 == 0 ? 2 : 1;
  const Expr w = make_var("w"), g = make_var("g"), c = make_var("c"), e = make_var("e"), block = make_var("block");
  for (const auto& [var, extent] :
       {std::pair(w, threads.end() / warp_threads), {g, 8}, {c, 4}, {e, per_register}, {block, registers}}) {
    known.bind_range(var, make_int(extent));
  }
  known.assume(less_equal(threads.first / warp_threads, w));
  const Expr offset = substitute(element_offset(tile->buffer, tile->args),
                                 {{thread, w * 32 + g * 4 + c}, {loop.var, block * per_register + e}});
  const auto has_pattern = [&](const Exprs& vars, const Ints& steps) {
    const auto affine = known.affine(offset, vars);
    return affine && affine->coefficients == steps && known.divisible(affine->rest, 4 * per_register);
  };
  const bool plain = per_register == 1 ? has_pattern({c}, {1}) : has_pattern({c, e}, {per_register, 1});
  if (!plain && !(per_register == 2 && has_pattern({g}, {1}))) return std::nullopt;

  const int64_t group = count * per_register;
  const Attrs attrs{{attr::count, count}, {attr::transpose, !plain}};
  return Block{make_unrolled(
      span, "r", elements / group,
      [&](const Expr& step) {
        const Expr row = thread % 8, first = step * group;
        const Exprs address = substitute(
            tile->args, {{thread, thread / 32 * 32 + (plain ? row * 4 : row / 2)},
                         {loop.var, first + thread / 8 % count * per_register + (plain ? make_int(0) : thread % 2)}});
        if (loads)
          return Block{make_call(span, Op::ldmatrix,
                                 {element_region(tile->buffer, address), element_region(store->buffer, {first})},
                                 attrs)};
        Block body;
        const Buffer values =
            add_temporary(body, span, tile->buffer->name + "_values", tile->type, Scope::local, {group});
        body.push_back(make_loop(span, "lane", make_int(group), LoopKind::vectorized, [&](const Expr& lane) {
          return Block{make_store(span, values, {lane}, substitute(store->value, {{loop.var, first + lane}}))};
        }));
        body.push_back(make_call(
            span, Op::stmatrix, {element_region(values, {make_int(0)}), element_region(tile->buffer, address)}, attrs));
        return body;
      },
      loop.attrs)};
}

}  // namespace

Function use_matrix_moves(const Function& fn, PassContext& context) {
  if (!context.options.vectorize || !(has_op(fn.body, Op::mma) || has_op(fn.body, Op::wgmma))) return fn;
  const Addresses addresses(fn);
  return rewrite_in_kernels(
      fn, [&](const Stmt& stmt, const Analyzer& known, const Kernel& kernel) -> std::optional<Block> {
        const auto* loop = stmt.as<For>();
        if (loop == nullptr || loop->kind != LoopKind::vectorized || !is_collective(stmt)) return std::nullopt;
        const ThreadRange threads = threads_at(kernel, known);
        const Effects effects = effects_of(stmt);
        const auto is_unsuitable = [&](const Buffer& buffer) {
          return addresses.is_raw(buffer) || (buffer->scope == Scope::global && effects.reads.has(buffer)) ||
                 (buffer->scope == Scope::shared && effects.reads.has(buffer) && effects.writes.has(buffer));
        };
        if (!threads.made_of(warp_threads) || kernel.threads[0] % warp_threads != 0 ||
            kernel.threads[1] * kernel.threads[2] > 1 || std::ranges::any_of(effects.reads, is_unsuitable) ||
            std::ranges::any_of(effects.writes, is_unsuitable)) {
          return std::nullopt;
        }
        return as_matrix_moves(stmt.span(), *loop, kernel.thread_vars[0], threads, known, context.target.has_stmatrix);
      });
}

}  // namespace tw::cuda
