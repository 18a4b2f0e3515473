// Runs CUDA, HIP or Metal source on the CPU, and reports races, deadlocks and bad accesses as SimulationError.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/module.h"

namespace tw::sim {

struct Settings {
  std::string arch = "sm_90a";  // or "gfx90a", "gfx942", "metal"; it decides the language of the source
  std::vector<std::string>
      flags;          // the GPU compiler's; those that reach the preprocessor (-D, -U, -I) count, others do not
  uint64_t seed = 0;  // decides the order in which threads run; not part of the binary
};

// The bytes of a host shared library that holds the kernels of `source`.
std::string compile(const std::string& source, const std::vector<std::string>& kernel_names, const Settings& settings);

// `binary` comes from `compile`, given the same names and arch.
std::unique_ptr<runtime::Module> load(std::string_view binary, const std::vector<std::string>& kernel_names,
                                      const Settings& settings);

// A simulation can be long. From now on the launching thread calls `check` every few milliseconds, and whatever it
// throws ends the launch.
void on_interrupt_check(void (*check)());

// From now on the launching thread gives `warn` what a launch could not be checked for, once for each module.
void on_unchecked(void (*warn)(const std::string& message));

}  // namespace tw::sim
