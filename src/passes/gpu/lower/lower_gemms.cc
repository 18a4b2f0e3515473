// Each step along k loads its slice of the shared operands, with zeros past their edges, and multiplies.
#include <algorithm>

#include "ir/rounding.h"
#include "passes/gpu/gemm.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::gpu {
namespace {

// The word of scales for one row of A (side 0) or column of B, shifted so that it starts with those for `k`.
Expr scales_at(const Gemm& gemm, const MatrixInstruction& instruction, size_t side, const Expr& row, const Expr& k) {
  const Expr& region = gemm.scales[side];
  const int64_t block = gemm.attrs.integers(attr::scale_blocks)[side], words = region->args.back()->integer;
  const Expr first_k = words * 4 * block == gemm.k ? make_int(0) : gemm.first_k;
  const Expr number = make_cast(dtype::i32, (first_k + k) / block % (4 * words));
  Exprs at{row, number / 4};
  if (gemm.attrs.flag(attr::scales_in_chunks)) {
    const Expr place = (row / 128 * words + at[1]) * 128 + row % 32 * 4 + row % 128 / 32;
    at = {place / words, place % words};
  }
  const Expr word = make_cast(dtype::u32, make_load(region->buffer, element_at(region, at)));
  Expr shifted = make_binary(Op::shift_right, word, make_cast(dtype::u32, number % 4 * 8));
  if (block == instruction.types.scale_block) return shifted;
  return make_binary(Op::bit_and, shifted, make_int(0xff, dtype::u32)) * 0x01010101;
}

Block lower(Span span, const Gemm& gemm, const MatrixInstruction& instruction) {
  const WarpGrid warps = gemm.warps();
  const MmaTypes& types = instruction.types;
  const int64_t band = instruction.m() * warps.rows, width = instruction.n(), depth = instruction.k();
  const int64_t steps_m = ceil_div(gemm.m, band), steps_n = ceil_div(gemm.n, width * warps.columns);
  const auto zero = [&](const Exprs& at) { return Block{make_store(span, gemm.c, at, make_constant(0, types.c))}; };
  Block result =
      guarded(span, gemm.clear,
              {make_parallel(span, {gemm.m, gemm.n}, zero, {layout_attr(instruction.c_tile(gemm.m, gemm.n, warps))})});

  const auto step = [&](const Expr& step_k) {
    Block body;
    const auto load = [&](const GemmOperand& operand, int64_t rows, DType type, const Fragment& layout) {
      const Expr first_k = step_k * layout.shape[1];
      if (operand.in_registers()) return std::pair(operand, first_k);
      if (type.bits == operand.buffer()->type.bits) type = operand.buffer()->type;
      const Buffer slice = add_fragment(body, span, operand.buffer()->name + "_slice", type, layout);
      body.push_back(make_parallel(
          span, layout.shape,
          [&](const Exprs& at) {
            const Expr value = make_cast(type, make_load(operand.buffer(), operand.element(at[0], first_k + at[1])));
            const Expr inside =
                logical_and(less(at[0], rows), less(first_k + at[1], &operand == &gemm.a ? gemm.kept_k() : gemm.k));
            return Block{make_store(span, slice, at, make_select(inside, value, make_constant(0, type)))};
          },
          {layout_attr(layout)}));
      return std::pair(GemmOperand{whole_region(slice), true}, make_int(0));
    };
    const auto a = load(gemm.a, gemm.m, types.a, instruction.a_tile(steps_m * band, instruction.kept_k(), warps));
    const auto b = load(gemm.b, gemm.n, types.b, instruction.b_tile(steps_n * width * warps.columns, depth, warps));
    std::vector<Buffer> scales;
    for (size_t side = 0; side < gemm.scales.size(); ++side) {
      const Fragment layout = side == 0 ? instruction.a_scales_tile(steps_m * band, warps)
                                        : instruction.b_scales_tile(steps_n * width * warps.columns, warps);
      scales.push_back(add_fragment(body, span, gemm.scales[side]->buffer->name + "_slice", dtype::u32, layout));
      const auto fetch = [&](const Exprs& at) {
        const Expr row = minimum(at[0], (side == 0 ? gemm.m : gemm.n) - 1);
        return Block{make_store(span, scales[side], at, scales_at(gemm, instruction, side, row, step_k * depth))};
      };
      body.push_back(make_parallel(span, layout.shape, fetch, {layout_attr(layout)}));
    }
    body.push_back(make_unrolled(span, "m", steps_m, [&](const Expr& m) {
      return Block{make_unrolled(span, "n", steps_n, [&](const Expr& n) {
        Exprs args{a.first.registers_at(m * band, a.second), b.first.registers_at(n * width, b.second),
                   element_region(gemm.c, {m * band, n * width})};
        std::ranges::copy(gemm.sparse_operands(instruction, m * band, step_k), std::back_inserter(args));
        const Attr shape{attr::shape, format("m{}n{}k{}", instruction.m(), width, depth)};
        Attrs attrs = type_attrs(types).with(shape);
        if (!scales.empty()) {
          args.insert(args.end(), {element_region(scales[0], {m * band}), element_region(scales[1], {n * width})});
          attrs.set({attr::scale_type, to_string(instruction.scale)});
        }
        return Block{make_call(span, Op::mma, args, attrs)};
      })};
    }));
    return body;
  };
  result.push_back(make_unrolled(span, "k", ceil_div(gemm.k, depth), step, {{attr::collective, true}}));
  return result;
}

}  // namespace

Function lower_gemms(const Function& fn, PassContext& context) {
  return rewrite(fn, [&](const Stmt& stmt) -> std::optional<Block> {
    const Expr call = call_of(stmt, Op::gemm);
    if (!call) return std::nullopt;
    const Gemm gemm(call);
    return lower(stmt.span(), gemm, gemm.instruction(context.target));
  });
}

}  // namespace tw::gpu
