#include "driver/lower.h"

#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "backends/hip/backend.h"
#include "backends/metal/backend.h"
#include "driver/stored_lowering.h"
#include "driver/switches.h"
#include "ir/limits.h"
#include "ir/text.h"
#include "support/error.h"
#include "toolchain/fingerprints.h"

namespace tw::driver {

using toolchain::Fields;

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
  const Backend backend = backend_for(target.kind);
  check_size(fn);
  PassContext context{.target = target, .options = options};
  Function device = run_phases(fn, backend.phases, context, instruments);
  if (target.is_gpu()) check_unrolling(device);
  Generated generated = backend.generate(device, context);
  return {std::move(generated), std::move(context.remarks), std::move(device)};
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
