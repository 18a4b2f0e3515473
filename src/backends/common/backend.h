// What each back end gives the driver.
#pragma once

#include <string>
#include <vector>

#include "ir/stmt.h"
#include "passes/pass.h"

namespace tw {

struct Generated {
  std::string source;                // every kernel of the function
  std::vector<std::string> kernels;  // their names in it
  Function host;                     // the function, with a `launch` in place of each kernel
};

struct Backend {
  std::vector<Phase> phases;                             // from traced IR to what `generate` takes
  Generated (*generate)(const Function&, PassContext&);  // makes no decisions, only text
};

}  // namespace tw
