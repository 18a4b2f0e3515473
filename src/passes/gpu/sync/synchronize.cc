#include "passes/gpu/sync/synchronize.h"

#include "analysis/threads.h"
#include "ir/visit.h"
#include "passes/gpu/passes.h"

namespace tw::gpu {

Function synchronize(const Function& fn, PassContext& context) {
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    Block body = with_barriers(kernel, known, context);
    if (context.target.has_tma) body = with_proxy_fences(body);
    Kernel result = kernel;
    result.body = rewrite(
        body, [](const Stmt& stmt) { return call_of(stmt, Op::async_done) ? std::optional(Block{}) : std::nullopt; });
    return result;
  });
}

}  // namespace tw::gpu
