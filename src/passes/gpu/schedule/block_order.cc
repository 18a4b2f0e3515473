#include "passes/gpu/schedule/block_order.h"

#include <algorithm>
#include <cmath>

#include "analysis/signals.h"
#include "arith/enumerate.h"
#include "ir/visit.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::gpu {
namespace {

// Below, `wave` is about how many blocks run at once. The orders are not sensitive to it.

// Blocks that run together load h tiles that follow y and wave / h that follow x. This h makes the sum smallest.
std::optional<BlockOrder> order_for_reuse(const Kernel& kernel, int64_t wave) {
  std::array<double, 2> bytes{};
  walk(kernel.body, [&](const Stmt& stmt) {
    if (stmt.as<For>() == nullptr) return;
    walk_accesses({stmt}, [&](const Expr& access, Access how, Op) {
      if (access->op != Op::region || access->buffer->scope != Scope::global || how != Access::read) return;
      const bool by_x = uses(access, kernel.block_vars[0]), by_y = uses(access, kernel.block_vars[1]);
      const std::optional<Ints> extents = as_ints(region_extents(access));
      if (extents && by_x != by_y)
        bytes[by_x ? 0 : 1] += static_cast<double>(product(*extents) * access->buffer->type.bits);
    });
  });
  if (bytes[0] == 0 || bytes[1] == 0) return std::nullopt;
  const double exponent = std::round(std::log2(static_cast<double>(wave) * bytes[0] / bytes[1]) / 2);
  return BlockOrder{0, make_int(int64_t{1} << static_cast<int>(std::clamp(exponent, 1.0, 6.0)))};
}

// Long blocks go first, in bands of about two waves, so that the last ones to finish are short.
std::optional<BlockOrder> order_for_balance(const Kernel& kernel, int64_t wave) {
  std::optional<BlockOrder> result;
  walk(kernel.body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || loop->kind != LoopKind::pipelined) return;
    for (int axis = 0; axis < 3 && !result; ++axis) {
      const auto trips_at = [&](int64_t position) {
        return evaluate_at(
            rewrite(loop->extent,
                    [&](const Expr& part) {
                      if (part->op != Op::var) return part;
                      const bool is_block = std::ranges::count(kernel.block_vars, part) != 0;
                      return make_int(part == kernel.block_vars[axis] ? position : is_block ? 0 : 1 << 14, part->type);
                    }),
            {}, {});
      };
      const std::optional<int64_t> first = trips_at(0), later = trips_at(8);
      if (!first || !later || first == later) continue;
      result = {axis, (2 * wave - 1) / maximum(make_cast(dtype::i32, kernel.grid[axis]), 1) + 1, *later > *first};
    }
  });
  return result;
}

// Whether every pipelined loop is known to be short, whatever the block.
bool has_short_blocks(const Stmt& kernel, const Analyzer& outside) {
  bool is_short = true;
  walk_with_facts({kernel}, outside, [&](const Stmt& stmt, const Analyzer& known) {
    if (stages_of(stmt) > 0) is_short &= known.range(stmt.as<For>()->extent).high <= 16;
    return true;
  });
  return is_short;
}

// Whether a pipelined loop's trip count, or whether it runs at all, may depend on the block.
bool has_uneven_blocks(const Kernel& kernel) {
  const auto is_pipelined = [](const Stmt& stmt) { return stages_of(stmt) > 0; };
  if (!any_stmt(kernel.body, is_pipelined)) return false;
  const Uniformity uniformity(kernel);
  return any_stmt(kernel.body, [&](const Stmt& stmt) {
    return any_stmt({stmt}, is_pipelined) && uniformity.of_operands(stmt, uniformity.everyone()).has(Dependence::block);
  });
}

}  // namespace

Kernel with_linear_grid(const Kernel& kernel, const BlockOrder& order) {
  const int inner = order.axis == 0 ? 1 : 0, outer = order.axis == 2 ? 1 : 2;
  const auto size = [&](int axis) { return maximum(make_cast(dtype::i32, kernel.grid[axis]), 0); };
  const Expr steps = size(order.axis), rows = size(inner) * size(outer);

  Kernel result = kernel;
  result.block_vars = {make_var("tile"), make_var("unused_y"), make_var("unused_z")};
  result.grid = {steps * rows, make_int(1), make_int(1)};
  result.body.clear();
  const auto bind = [&](const Expr& var, const Expr& value, const Expr& extent) {
    result.body.push_back(make_stmt({}, Let{var, make_cast(var->type, value)}));
    result.body.push_back(make_call({}, Op::assume, {logical_and(less_equal(0, var), less(var, extent))}));
    return var;
  };
  const Expr &tile = result.block_vars[0], &band = order.band;
  const Expr first = tile / (band * steps) * band, position = tile % (band * steps);
  Expr height = band;
  if (!is_int(band, 1) && !is_int(rows % band, 0)) {
    height = bind(make_var("band_height"), minimum(band, rows - first), band + 1);
    result.body.push_back(make_call({}, Op::assume, {less(0, height)}));
  }
  const Expr row = bind(make_var("band_row"), first + position % height, rows);
  bind(kernel.block_vars[order.axis], order.reversed ? steps - 1 - position / height : position / height,
       kernel.grid[order.axis]);
  bind(kernel.block_vars[inner], row % size(inner), kernel.grid[inner]);
  bind(kernel.block_vars[outer], row / size(inner), kernel.grid[outer]);
  append(result.body, kernel.body);
  return result;
}

bool has_independent_blocks(const Kernel& kernel) {
  const bool may_spin =
      awaits_flag(kernel.body) || any_stmt(kernel.body, [](const Stmt& stmt) { return stmt.as<While>() != nullptr; });
  return !may_spin && !kernel.attrs.has(attr::cluster) && !kernel.attrs.has(attr::entry) &&
         !effects_of(kernel.body).opaque && !has_op(kernel.body, Op::sync_grid) &&
         !has_op(kernel.body, Op::cancel_cluster) && !contains_expr(kernel.body, [](const Expr& call) {
           return call->op == Op::call_pure_extern && !call->attrs.flag(attr::contained);
         });
}

Function order_blocks(const Function& fn, PassContext& context) {
  const int64_t wave = context.target.device.multiprocessors;
  return rewrite_with_facts(fn, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
    if (stmt.as<Kernel>() == nullptr) return std::nullopt;
    Kernel kernel = *stmt.as<Kernel>();
    std::optional<BlockOrder> order = order_for_balance(kernel, wave);
    // Short blocks, sorted by length, can be dealt out evenly enough in advance.
    const bool can_be_dealt = order && context.options.rasterization && has_short_blocks(stmt, known);
    if (has_uneven_blocks(kernel) && !can_be_dealt) kernel.attrs.set({attr::uneven, true});
    if (!order) order = order_for_reuse(kernel, wave);
    if (!order && kernel.attrs.integer(attr::swizzle_panel) > 1) {
      order = {kernel.attrs.flag(attr::swizzle_by_column) ? 1 : 0, make_int(kernel.attrs.integer(attr::swizzle_panel))};
    }
    if (order && context.options.rasterization && has_independent_blocks(kernel)) {
      context.chose(
          stmt.span(), "grid",
          format("blocks go in bands along axis {}{}", order->axis, order->reversed ? ", longest first" : ""));
      kernel = with_linear_grid(kernel, *order);
    }
    return Block{make_stmt(stmt.span(), kernel)};
  });
}

}  // namespace tw::gpu
