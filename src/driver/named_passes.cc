#include "driver/named_passes.h"

#include <algorithm>

#include "driver/lower.h"
#include "support/error.h"

namespace tw::driver {

std::vector<std::string> pass_names(const Target& target) {
  std::vector<std::string> names;
  for (const Pass& pass : backend_for(target.kind).passes) names.emplace_back(pass.name);
  return names;
}

Transformed run_named_passes(const Function& fn, const std::vector<std::string>& names, const Target& target,
                             const Options& options) {
  const Backend backend = backend_for(target.kind);
  std::vector<Pass> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(backend.passes, name, &Pass::name);
    if (found == backend.passes.end()) {
      throw UserError({}, "{} has no pass named {}", target.arch, name).hint("it has {}", join(pass_names(target)));
    }
    chosen.push_back(*found);
  }
  PassContext context{.target = target, .options = options};
  Function result = run_passes(fn, chosen, context);
  return {std::move(result), std::move(context.remarks)};
}

}  // namespace tw::driver
