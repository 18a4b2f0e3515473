#include "driver/lower.h"

#include <algorithm>

#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "backends/hip/backend.h"
#include "backends/metal/backend.h"
#include "driver/stored_lowering.h"
#include "driver/switches.h"
#include "ir/limits.h"
#include "ir/text.h"
#include "passes/gpu/memory/fit_shared_memory.h"
#include "passes/gpu/memory/shared_memory.h"
#include "support/error.h"
#include "toolchain/fingerprints.h"

namespace tw::driver {
namespace {

using toolchain::Fields;

Function fit_shared_memory(const Function& fn, PassContext& context) {
  std::vector<Pass> passes;
  for (const Phase& phase : backend_for(context.target.kind).phases) {
    if (phase.name == "memory") break;
    passes.insert(passes.end(), phase.passes.begin(), phase.passes.end());
  }
  return gpu::fit_shared_memory(fn, {std::ranges::find(passes, gpu::fitting_follows, &Pass::name) + 1, passes.end()},
                                context);
}

void add_fitting(Backend& backend) {
  for (Phase& phase : backend.phases) {
    const auto previous = std::ranges::find(phase.passes, gpu::fitting_follows, &Pass::name);
    if (previous != phase.passes.end()) phase.passes.insert(previous + 1, {"FitSharedMemory", fit_shared_memory});
  }
}

Lowered run_backend(const Backend& backend, const Function& fn, const Target& target, const Options& options,
                    std::span<Instrument* const> instruments) {
  PassContext context{.target = target, .options = options};
  Function device = run_phases(fn, backend.phases, context, instruments);
  if (target.is_gpu()) check_unrolling(device);
  Generated generated = backend.generate(device, context);
  return {std::move(generated), std::move(context.remarks), std::move(device)};
}

}  // namespace

Backend backend_for(TargetKind kind) {
  switch (kind) {
    case TargetKind::cuda: return cuda::backend();
    case TargetKind::hip: return hip::backend();
    case TargetKind::metal: return metal::backend();
    case TargetKind::cpu: break;
  }
  return cpu::backend();
}

Lowered lower(const Function& fn, const Target& target, const Options& options,
              std::span<Instrument* const> instruments) {
  check_size(fn);
  Backend backend = backend_for(target.kind);
  // Whether a kernel fits is known only near the end. Instruments see just the run that counts.
  if (target.is_gpu()) {
    try {
      Lowered lowered = run_backend(backend, fn, target, options, {});
      if (instruments.empty()) return lowered;
    } catch (const Error& error) {
      const auto* refusal = dynamic_cast<const UserError*>(&error);
      if (refusal != nullptr && gpu::is_lack_of_shared_memory(*refusal)) {
        if (target.has_tensor_memory && options.tcgen05) {  // mma.sync takes operands in registers, and no barriers
          Options plainer = options;
          plainer.tcgen05 = false;
          return lower(fn, target, plainer, instruments);
        }
        add_fitting(backend);
      } else if (instruments.empty()) {
        throw;
      }
    }
  }
  return run_backend(backend, fn, target, options, instruments);
}

std::string lowering_key(const Function& fn, const Target& target, const Options& options) {
  // Places in the source count, since remarks, messages and #line directives name them.
  Fields fields = {"source", toolchain::build_fingerprint(), to_string(fn, {.spans = true}), target.arch};
  fields.push_back(planning_figures(target.device));
  fields.push_back(format("{} {}", options.index_bits, options.unaligned));
  for (const Switch& one : switches) fields.push_back(text_of(options.*one.field));
  return toolchain::hash_fields(fields);
}

Lowered lower_cached(const Function& fn, const Target& target, const Options& options, const toolchain::Cache& cache) {
  std::optional<Lowered> result;
  const auto read = [&](const Fields& found) { return (result = from_fields(found)).has_value(); };
  cache.load_or_make(lowering_key(fn, target, options), read, [&] {
    return to_fields(format("source {} {}", target.arch, fn.name), result.emplace(lower(fn, target, options)));
  });
  return std::move(result).value();
}

}  // namespace tw::driver
