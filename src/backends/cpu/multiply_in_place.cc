// A copy from memory leaves the arithmetic units idle. The micro-kernel reads its left operand an element at a time,
// along rows, so it may as well read the tensor, and wait for memory while it multiplies.
//
//     copy(A[i, k], a)          if the tile lies inside A: gemm(A[i, k], b, c)
//     gemm(a, b, c)        ->   else: copy(A[i, k], a); gemm(a, b, c)
#include <algorithm>

#include "analysis/liveness.h"
#include "analysis/threads.h"
#include "backends/cpu/loops.h"
#include "backends/cpu/passes.h"
#include "ir/visit.h"
#include "passes/bounds.h"
#include "support/format.h"

namespace tw::cpu {
namespace {

// The operand is read once for every few vectors of a row of the result, and a tensor's rows share sets of the caches.
constexpr int64_t most_vectors = 32;

// Whether the micro-kernel can take the source of this copy for the tile that it fills.
bool is_plain_load(const Expr& copy, const Buffer& tile) {
  const Expr& source = copy->args[0];
  if (copy->args[1]->buffer != tile || !is_whole(copy->args[1]) || source->buffer->scope != Scope::global ||
      source->buffer->type != tile->type || !std::ranges::all_of(source->args, is_stable))
    return false;
  const Exprs strides = strides_of(source->buffer), extents = region_extents(source);
  const size_t rank = extents.size();
  return rank >= 2 && as_int(strides[rank - 2]) && is_int(strides.back(), 1) &&
         same(extents[rank - 2], tile->shape[0]) && same(extents.back(), tile->shape[1]) &&
         std::all_of(extents.begin(), extents.end() - 2, [](const Expr& extent) { return is_int(extent, 1); });
}

bool may_change_tensors(const Stmt& stmt) {
  const Effects effects = effects_of(stmt);
  return effects.is_fence() || std::ranges::count(effects.writes, Scope::global, &BufferNode::scope) != 0;
}

Expr lies_inside(const Expr& region, const Analyzer& known) {
  const Exprs first = region_starts(region), extents = region_extents(region);
  Exprs last;
  for (size_t axis = 0; axis < first.size(); ++axis) last.push_back(first[axis] + (extents[axis] - 1));
  return logical_and(in_bounds(region->buffer, first, known), in_bounds(region->buffer, last, known));
}

class Rewriter {
 public:
  Rewriter(const Kernel& kernel, Analyzer known, const BufferSet& laid_out, PassContext& context)
      : liveness_(kernel.body), known_(std::move(known)), laid_out_(laid_out), context_(context) {}

  Block run(const Block& block) const {
    Block result;
    for (const Stmt& stmt : block) {
      const auto load = find_load(stmt, result);
      if (load == result.end()) {
        result.push_back(map_blocks(stmt, [&](const Block& inner) { return run(inner); }));
        continue;
      }
      const Expr &gemm = stmt.as<Eval>()->call, source = load->as<Eval>()->call->args[0];
      Exprs operands = gemm->args;
      operands[0] = source;
      const Block in_place{make_call(stmt.span(), Op::gemm, operands, gemm->attrs)}, copied{*load, stmt};
      context_.chose(stmt.span(), "gemm", format("whole tiles of {} are read in place", source->buffer->name));
      result.erase(load);
      result.push_back(make_stmt(stmt.span(), If{lies_inside(source, known_), in_place, copied}));
    }
    return result;
  }

 private:
  // The copy among the statements before a gemm that only that gemm needs, if it may be left out.
  Block::const_iterator find_load(const Stmt& stmt, const Block& before) const {
    const Expr gemm = call_of(stmt, Op::gemm);
    if (!gemm || gemm->attrs.flag(attr::transpose_a)) return before.end();
    const Buffer& tile = gemm->args[0]->buffer;
    const int64_t row_bytes = as_int(region_extents(gemm->args[2]).back()).value_or(0) * tile->type.bytes();
    if (tile->base || tile->shape.size() != 2 || !is_whole(gemm->args[0]) || liveness_.count_accesses(tile) != 2 ||
        row_bytes > most_vectors * context_.target.vector_bytes)
      return before.end();
    for (auto earlier = before.end(); earlier != before.begin() && !may_change_tensors(*--earlier);) {
      const Expr copy = call_of(*earlier, Op::copy);
      if (copy && is_plain_load(copy, tile) && !laid_out_.has(copy->args[0]->buffer)) return earlier;
    }
    return before.end();
  }

  Liveness liveness_;
  Analyzer known_;
  const BufferSet& laid_out_;
  PassContext& context_;
};

}  // namespace

Function multiply_in_place(const Function& fn, PassContext& context) {
  if (!context.options.operand_forwarding) return fn;
  const BufferSet laid_out = laid_out_in(fn.body);
  return rewrite_kernels(fn, [&](Kernel kernel, const Analyzer& known) {
    // Rows of threads may load a tile together and multiply it apart.
    if (kernel.threads[1] * kernel.threads[2] == 1)
      kernel.body = Rewriter(kernel, known, laid_out, context).run(kernel.body);
    return kernel;
  });
}

}  // namespace tw::cpu
