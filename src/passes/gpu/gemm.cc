#include "passes/gpu/gemm.h"

#include <numeric>

#include "passes/gpu/tiles.h"

namespace tw::gpu {

Exprs GemmOperand::element(const Expr& row, const Expr& k) const {
  return element_at(region, k_major ? Exprs{row, k} : Exprs{k, row});
}

Gemm::Gemm(const Expr& call)
    : a{call->args[0], !call->attrs.flag(attr::transpose_a)},
      b{call->args[1], call->attrs.flag(attr::transpose_b)},
      c(call->args[2]->buffer),
      places(call->args.size() == 5 ? call->args[4]->buffer : Buffer()),
      sums(call->args[2]),
      clear(call->args[3]),
      attrs(call->attrs),
      m(sums->args.end()[-2]->integer),
      n(sums->args.back()->integer),
      k(b.region->args.end()[b.k_major ? -1 : -2]->integer) {
  if (attrs.has(attr::scale_blocks)) scales = {call->args[4], call->args[5]}, first_k = call->args[6];
}

MmaTypes Gemm::types() const {
  const Ints& blocks = attrs.integers(attr::scale_blocks);
  return {a.buffer()->type, b.buffer()->type, c->type, static_cast<bool>(places),
          blocks.empty() ? 0 : std::gcd(blocks[0], blocks[1])};
}

WarpGrid Gemm::warps() const {
  const Ints& warps = attrs.integers(attr::warps);
  return {warps[0], warps[1], {warps[2], warps[3]}};
}

MatrixInstruction Gemm::instruction(const Target& target) const {
  return (is_wgmma() ? warpgroup_instruction(types(), target)
                     : warp_instruction(types(), target, attrs.integer(attr::k_pack, 1)))
      .value();
}

Exprs Gemm::sparse_operands(const MatrixInstruction& instruction, const Expr& row, const Expr& step) const {
  if (!places) return {};
  return {element_region(places, {row, step / instruction.selectors() * words_of_places}),
          step % instruction.selectors()};
}

Attrs type_attrs(const MmaTypes& types) {
  return {{attr::a_type, to_string(types.a)}, {attr::b_type, to_string(types.b)}, {attr::c_type, to_string(types.c)}};
}

}  // namespace tw::gpu
