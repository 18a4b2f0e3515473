#include "driver/named_passes.h"

#include <algorithm>

#include "driver/lower.h"
#include "support/error.h"

namespace tw::driver {
namespace {

std::vector<Pass> passes_of(const Target& target) {
  const Backend backend = backend_for(target.kind);
  std::vector<Pass> passes;
  for (const Phase& phase : backend.phases) passes.insert(passes.end(), phase.passes.begin(), phase.passes.end());
  return passes;
}

}  // namespace

std::vector<std::string> pass_names(const Target& target) {
  std::vector<std::string> names;
  for (const Pass& pass : passes_of(target)) names.emplace_back(pass.name);
  return names;
}

Transformed run_named_passes(const Function& fn, const std::vector<std::string>& names, const Target& target,
                             const Options& options) {
  const std::vector<Pass> passes = passes_of(target);
  std::vector<Pass> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(passes, name, &Pass::name);
    if (found == passes.end()) {
      throw UserError({}, "{} has no pass named {}", target.arch, name).hint("it has {}", join(pass_names(target)));
    }
    chosen.push_back(*found);
  }
  PassContext context{.target = target, .options = options};
  Function result = run_passes(fn, chosen, context);
  return {std::move(result), std::move(context.remarks)};
}

}  // namespace tw::driver
