// Running passes by name, apart from a compile: for `python -m tilelang opt` and the tests in tests/ir.
#pragma once

#include <string>
#include <vector>

#include "passes/pass.h"

namespace tw::driver {

// The target's passes, in order. One that runs several times is named each time.
std::vector<std::string> pass_names(const Target& target);

struct Transformed {
  Function function;
  std::vector<Remark> remarks;
};

// Runs these passes of the target, in the order given. A UserError for a name that is not in its list.
Transformed run_named_passes(const Function& fn, const std::vector<std::string>& names, const Target& target,
                             const Options& options);

}  // namespace tw::driver
