// Accumulators that overflow the registers of a block's threads spill, and WGMMA then runs one instruction at a time. A
// kernel that never looks at its threads cannot tell how many there are, so it gets twice as many.
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/schedule/occupancy.h"
#include "backends/cuda/thread_use.h"
#include "passes/gpu/schedule/registers.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::cuda {

Function add_threads(const Function& fn, PassContext& context) {
  const bool has_groups = context.target.has_wgmma || context.target.has_tensor_memory;
  if (!has_groups || !context.options.warp_specialization || !context.options.extra_threads) return fn;
  return rewrite(fn, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* found = stmt.as<Kernel>();
    if (found == nullptr || found->threads != std::array<int64_t, 3>{warpgroup_threads, 1, 1} ||
        !has_op(found->body, Op::gemm))
      return std::nullopt;
    if (gpu::estimate_registers(*found) <= register_budget(*found, context.target.device) ||
        found->attrs.has(attr::min_blocks) || sees_threads(*found))
      return std::nullopt;
    Kernel kernel = *found;
    kernel.threads[0] *= 2;
    context.chose(stmt.span(), "threads",
                  format("{} threads, since the fragments would spill from the registers of {}", kernel.threads[0],
                         found->threads[0]));
    return Block{make_stmt(stmt.span(), kernel)};
  });
}

}  // namespace tw::cuda
