// A copy to another block's shared memory: the threads store the elements there, then one arrives at its barrier.
#include "analysis/effects.h"
#include "analysis/threads.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/bounds.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

Exprs element_at(const Expr& region, const Exprs& offsets) {
  Exprs indices = region_starts(region);
  const Exprs extents = region_extents(region);
  auto offset = offsets.begin();
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (!is_int(extents[axis], 1)) indices[axis] = indices[axis] + *offset++;
  }
  return indices;
}

Block expand(const Expr& call, Span span, const Analyzer& known, const Kernel& kernel) {
  const Expr &source = call->args[0], &destination = call->args[1], &rank = call->args[2];
  const Buffer& tile = destination->buffer;
  if (!kernel.attrs.has(attr::cluster) || tile->scope != Scope::shared || tile->type.total_bits() < 8 ||
      tile->type.total_bits() > 64) {
    throw UserError(span, "a copy to another block needs T.ClusterKernel, and a shared tile of 8- to 64-bit elements");
  }
  Parallel loop;
  for (const Expr& extent : region_extents(destination)) {
    if (is_int(extent, 1)) continue;
    loop.vars.push_back(make_var("i", extent->type));
    loop.extents.push_back(extent);
  }
  const Exprs from = element_at(source, loop.vars), to = element_at(destination, loop.vars);
  if (loop.vars.empty()) loop.vars = {make_var("i")}, loop.extents = {make_int(1)};
  const Expr value = make_select(in_bounds(source->buffer, from, known),
                                 make_cast(tile->type, make_load(source->buffer, from)), make_constant(0, tile->type));
  const DType word{TypeCode::uint, static_cast<uint8_t>(tile->type.total_bits())};
  const Expr bits = word == tile->type ? value : make_op(Op::reinterpret, word, {value});
  loop.body = guarded(span, in_bounds(tile, to, known),
                      {make_call(span, Op::remote_store, {element_region(tile, to), bits, rank})});
  Block block{make_stmt(span, std::move(loop))};
  if (call->args.size() < 4) return block;

  const int64_t threads = threads_at(kernel, known).count;
  if (threads != kernel.threads[0]) {
    throw UserError(span, "a copy with remote_barrier needs all {} threads, but only {} reach it", kernel.threads[0],
                    threads)
        .hint("copy without it, then T.sync_threads and T.mbarrier_arrive(barrier, rank) in one thread");
  }
  const auto& [x, y, z] = kernel.thread_vars;
  block.push_back(make_call(span, Op::sync_threads));
  append(block, guarded(span, logical_and(equal(x, 0), equal(y + z, 0)),
                        {make_call(span, Op::mbarrier_arrive, {call->args[3], rank})}));
  return block;
}

}  // namespace

Function expand_cluster_copies(const Function& fn, PassContext& /*context*/) {
  if (!has_op(fn.body, Op::cluster_copy)) return fn;
  BufferSet written;
  const Function expanded = rewrite_in_kernels(
      fn, [&](const Stmt& stmt, const Analyzer& known, const Kernel& kernel) -> std::optional<Block> {
        const Expr call = call_of(stmt, Op::cluster_copy);
        if (!call) return std::nullopt;
        written.add(call->args[1]->buffer);
        return expand(call, stmt.span(), known, kernel);
      });
  // Another block may write at any time, so these tiles share their memory with no other.
  return rewrite(expanded, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || alloc->buffer->base || !written.has(alloc->buffer)) return std::nullopt;
    return Block{
        make_stmt(stmt.span(), Alloc{alloc->buffer, alloc->pointer, alloc->attrs.with({attr::lifetime, "always"})})};
  });
}

}  // namespace tw::cuda
