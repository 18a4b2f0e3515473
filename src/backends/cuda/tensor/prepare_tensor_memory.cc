// Tensor memory is moved only by whole warps, in fixed shapes, and only to and from registers. So any operation on it
// but a gemm works on a fragment instead:
//
//     copy(sums[...], staging[...])    ->    tmem_copy(sums[...], sums_part[...]);  copy(sums_part[...], staging[...])
#include <algorithm>

#include "backends/cuda/passes.h"
#include "backends/cuda/tensor/tiles.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

using namespace gpu;

bool is_direct(const Expr& tile, const Expr& other) {
  const Buffer& fragment = other->buffer;
  return in_tensor_memory(tile) && fragment->scope == Scope::fragment && !fragment->base && is_whole(other) &&
         fragment->type == tile->buffer->type && fragment->shape.size() == 2 &&
         same(fragment->shape, Exprs(tile->args.end() - 2, tile->args.end())) &&
         product(static_shape(fragment)) == product(as_ints(region_extents(tile)).value_or(Ints{0}));
}

Block through_fragments(const Stmt& stmt) {
  const Span span = stmt.span();
  const Expr& call = stmt.as<Eval>()->call;
  if (call->op == Op::copy && (is_direct(call->args[0], call->args[1]) || is_direct(call->args[1], call->args[0])))
    return {make_call(span, Op::tmem_copy, {call->args[0], call->args[1]})};
  Block before, after;
  Exprs args = call->args;
  for (size_t i = 0; i < args.size(); ++i) {
    const Expr tile = args[i];
    if (!in_tensor_memory(tile)) continue;
    const Buffer& buffer = tile->buffer;
    const std::optional<Ints> extents = as_ints(region_extents(tile));
    if (!extents) throw UserError(span, "this operation needs a part of {} whose size is static", buffer->name);
    args[i] =
        whole_region(add_temporary(before, span, buffer->name + "_part", buffer->type, Scope::fragment, *extents));
    const Access access = info(call->op).operands[i].access;
    if (reads(access)) before.push_back(make_call(span, Op::tmem_copy, {tile, args[i]}));
    if (writes(access)) after.push_back(make_call(span, Op::tmem_copy, {args[i], tile}));
  }
  before.push_back(make_stmt(span, Eval{with_args(call, args)}));
  append(before, after);
  return before;
}

void check_access(const Stmt& stmt, const Expr& access, Op by) {
  const Buffer& buffer = access->buffer;
  if (buffer->type == dtype::e2m1_padded && by != Op::gemm && by != Op::tma_copy) {
    throw UserError(stmt.span(), "{} holds padded 4-bit floats, which only TMA writes and gemms read", buffer->name)
        .hint("load it with T.tma_copy");
  }
  const bool has_staging = by == Op::copy || by == Op::fill || by == Op::transpose || by == Op::atomic_tile ||
                           by == Op::reduce || by == Op::scan;
  if (buffer->scope == Scope::tensor && !has_staging && by != Op::gemm && by != Op::tmem_copy_scales) {
    throw UserError(stmt.span(), "{} is in tensor memory, which only gemms and whole tiles reach", buffer->name)
        .hint("T.copy it to a fragment, and work on that");
  }
}

std::optional<Block> prepare(const Stmt& stmt) {
  bool has_tile = false;
  for_each_access(stmt, [&](const Expr& access, Access, Op by) {
    check_access(stmt, access, by);
    has_tile |= in_tensor_memory(access);
  });
  // Nothing can see the layout.
  if (const Expr layout = call_of(stmt, Op::annotate_layout); layout && in_tensor_memory(layout->args[0]))
    return Block{};
  if (const Expr gemm = call_of(stmt, Op::gemm)) {
    if (has_tile && !is_tensor_gemm(stmt)) {
      throw UserError(stmt.span(), "this gemm reads tensor memory, so {} must be there too",
                      gemm->args[2]->buffer->name)
          .hint("allocate it with T.alloc_tmem");
    }
    return std::nullopt;
  }
  return has_tile && !call_of(stmt, Op::tmem_copy_scales) ? std::optional(through_fragments(stmt)) : std::nullopt;
}

// All of a kernel's tcgen05 instructions must be for one block, or all for two.
bool works_in_pairs(const Kernel& kernel) {
  Block work;
  walk(kernel.body, [&](const Stmt& stmt) {
    if (is_tensor_gemm(stmt) || call_of(stmt, Op::tmem_copy_scales) || attrs_of(stmt).flag(attr::paired))
      work.push_back(stmt);
  });
  const auto is_paired = [](const Stmt& stmt) { return attrs_of(stmt).flag(attr::paired); };
  const auto paired = std::ranges::find_if(work, is_paired), alone = std::ranges::find_if_not(work, is_paired);
  if (paired == work.end()) return false;
  if (alone != work.end()) {
    throw UserError(alone->span(), "this is for one block, but the kernel also has work for a pair of blocks")
        .hint("pass use_2cta=True to all of its gemms and copies of scales, or to none");
  }
  if (product(kernel.attrs.integers(attr::cluster)) != 2) {
    throw UserError(paired->span(), "use_2cta needs clusters of two blocks")
        .hint("launch the kernel with T.ClusterKernel(..., cluster_dims=2)");
  }
  return true;
}

}  // namespace

Function prepare_tensor_memory(const Function& fn, PassContext& context) {
  if (!context.target.has_tensor_memory) return fn;
  return rewrite_kernels(fn, [](Kernel kernel) {
    if (works_in_pairs(kernel)) kernel.attrs.set({attr::paired, true});
    kernel.body = rewrite(kernel.body, [](const Stmt& stmt) { return prepare(stmt); });
    return kernel;
  });
}

}  // namespace tw::cuda
