// An accumulator gives each thread pairs of columns, 8 apart, and L2 takes about as long for an atomic of two floats as
// for one of four. So neighbouring lanes swap a pair. Of 16 columns, the four lanes of a row hold
//
//     before:  0 1 8 9    2 3 10 11    4 5 12 13    6 7 14 15
//     after:   0 1 2 3    8 9 10 11    4 5 6 7      12 13 14 15
#include <algorithm>

#include "analysis/addressing.h"
#include "analysis/threads.h"
#include "backends/cuda/copy/accumulators.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t group_columns = 16;

// The addition that ends `body`, if only bindings and conditions that hold for a whole row lead to it.
Expr addition_in(const Block& body, const Expr& column) {
  const auto binds_for_row = [&](const Stmt& stmt) {
    const auto* let = stmt.as<Let>();
    return let != nullptr && !has_effects(let->value) && !uses(let->value, column);
  };
  if (body.empty() || !std::all_of(body.begin(), body.end() - 1, binds_for_row)) return {};
  const auto* branch = body.back().as<If>();
  if (branch == nullptr) return call_of(body.back(), Op::atomic);
  const bool is_for_row =
      branch->otherwise.empty() && !has_effects(branch->condition) && !uses(branch->condition, column);
  return is_for_row ? addition_in(branch->then, column) : Expr();
}

// Whether every thread can compute `value` before the loop's conditions are tested.
bool is_from_registers(const Expr& value, const Block& body) {
  const bool uses_bindings =
      any_stmt(body, [&](const Stmt& stmt) { return stmt.as<Let>() != nullptr && uses(value, stmt.as<Let>()->var); });
  return !uses_bindings && !has_effects(value) && !contains(value, [](const Expr& part) {
    return part->buffer && (part->buffer->scope != Scope::fragment ||
                            !std::ranges::all_of(part->args, [](const Expr& index) { return is_stable(index); }));
  });
}

// Whether each four columns are 16 aligned bytes, which lie within the tensor or outside it together.
bool runs_along_rows(const Expr& element, const Expr& column, const Analyzer& known) {
  const Buffer& tensor = element->buffer;
  const Exprs at = region_starts(element), strides = strides_of(tensor);
  const std::optional<Analyzer::Affine> last = known.affine(at.back(), {column});
  for (size_t axis = 0; axis + 1 < at.size(); ++axis) {
    if (uses(at[axis], column) || !known.divisible(strides[axis], 4)) return false;
  }
  return last && last->coefficients[0] == 1 && known.divisible(last->rest, 4) &&
         known.proves(equal(strides.back(), 1)) && known.divisible(tensor->shape.back(), 4);
}

Stmt with_pairs_swapped(Span span, const Parallel& loop, const Expr& addition, const WarpGrid& warps) {
  const Ints shape = *as_ints(loop.extents);
  const int64_t count = warps.rows * warps.columns, columns = shape[1] / warps.columns,
                steps = shape[0] / warp_rows / warps.rows, groups = columns / group_columns;
  // The axes are the warp, its step down the rows, the row, the group of columns, and the lane within the row.
  const Fragment layout = Fragment{{count, steps, warp_rows, groups, 4},
                                   {{4, 4, 1}, {8, 2, 1}, {count, 0, 1}},
                                   {{2, 2, 8}, {groups, 3, 1}, {steps, 1, 1}},
                                   warps.threads.first}
                              .normalized();
  const auto add = [&](const Exprs& at) {
    const Expr &warp = at[0], &lane = at[4], is_odd = equal(lane % 2, 1);
    const Expr row = (at[1] * warps.rows + warp % warps.rows) * warp_rows + at[2];
    const Expr first = warp / warps.rows * columns + at[3] * group_columns;
    Block body;
    const auto named = [&](const char* name, const Expr& value) {
      return body.emplace_back(make_stmt(span, Let{make_var(name, dtype::f32), value})).as<Let>()->var;
    };
    const auto own = [&](int64_t offset) {
      return substitute(addition->args[1], {{loop.vars[0], row}, {loop.vars[1], first + lane * 2 + offset}});
    };
    Exprs values(4);
    for (int64_t i = 0; i < 2; ++i) {
      const Expr left = named("left", own(i)), right = named("right", own(8 + i));
      const Exprs operands{make_int(-1, dtype::u32), make_select(is_odd, left, right), make_int(1),
                           make_int(warp_threads)};
      const Expr other = named("other", make_op(Op::shuffle, dtype::f32, operands, {{attr::kind, "xor"}}));
      values[i] = make_select(is_odd, other, left);
      values[2 + i] = make_select(is_odd, right, other);
    }
    const Expr vector = make_op(Op::make_vector, dtype::f32.with_lanes(4), values);
    const Block widened = rewrite(loop.body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (!call_of(stmt, Op::atomic)) return std::nullopt;
      return Block{make_stmt(stmt.span(), Eval{with_args(addition, {addition->args[0], vector})})};
    });
    append(body, substitute(widened, {{loop.vars[0], row}, {loop.vars[1], first + lane % 2 * 8 + lane / 2 * 4}}));
    return body;
  };
  return make_parallel(span, layout.shape, add, {layout_attr(layout)});
}

}  // namespace

Function widen_additions(const Function& fn, PassContext& context) {
  if (!context.target.has_wide_atomics || !context.options.vectorize || !has_op(fn.body, Op::atomic)) return fn;
  const Addresses addresses(fn);
  BufferSet with_layout;
  walk_exprs(fn.body, [&](const Expr& call) {
    if (call->op == Op::annotate_layout) with_layout.add(call->args[0]->buffer);
  });
  return rewrite_in_kernels(
      fn, [&](const Stmt& stmt, const Analyzer& known, const Kernel& kernel) -> std::optional<Block> {
        const auto* loop = stmt.as<Parallel>();
        if (loop == nullptr || loop->vars.size() != 2 || kernel.threads[1] * kernel.threads[2] > 1) return std::nullopt;
        const Expr addition = addition_in(loop->body, loop->vars[1]);
        if (!is_plain_addition(addition) || addition->args[1]->type != dtype::f32) return std::nullopt;
        const Buffer& tensor = addition->args[0]->buffer;
        if (tensor->scope != Scope::global || !addresses.is_aligned(tensor) || with_layout.has(storage(tensor)))
          return std::nullopt;
        const Fragment layout = layout_of(loop->attrs);
        const std::optional<WarpGrid> warps = warps_of(layout);
        if (!warps || threads_at(kernel, known) != warps->threads || as_ints(loop->extents) != layout.shape ||
            layout.shape[1] / warps->columns % group_columns != 0 ||
            !is_from_registers(addition->args[1], loop->body) ||
            !runs_along_rows(addition->args[0], loop->vars[1], known))
          return std::nullopt;
        context.chose(stmt.span(), "vector", "neighbouring threads swap columns, to add 16 bytes at a time");
        return Block{with_pairs_swapped(stmt.span(), *loop, addition, *warps)};
      });
}

}  // namespace tw::cuda
