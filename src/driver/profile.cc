#include "driver/profile.h"

#include "backends/cuda/emit/generate.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw::driver {

Profiled lower_profiled(const Function& fn, const Target& target, const Options& options, cuda::Sampling sampling,
                        int build) {
  TW_CHECK(target.kind == TargetKind::cuda && sampling.blocks > 0 && sampling.every > 0);
  cuda::Marked marked = cuda::add_marks(lower(fn, target, options).device.value(), sampling, build);
  PassContext context{.target = target, .options = options};
  Generated generated = cuda::generate(marked.function, context);
  auto kernel = marked.kernels.begin();
  walk_exprs(generated.host.body, [&](const Expr& call) {
    if (call->op == Op::launch) kernel++->name = call->attrs.text(attr::name);
  });
  return {{std::move(generated), {}, std::move(marked.function)}, std::move(marked.kernels)};
}

}  // namespace tw::driver
