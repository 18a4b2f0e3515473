// Shared libraries that hold a function's kernels and its launcher, and need nothing of ours.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "driver/build.h"

namespace tw::driver {

// One text for `build_wrapped`. The GPU's compiler and the host's each see their own part of it.
std::string wrap_source(const std::string& device_source, const std::string& launcher, const Target& target);

// The bytes of the library, from what `wrap_source` gave, edited or not. Other GPU source goes to nvcc or hipcc.
std::string build_wrapped(const std::string& wrapped, const BuildSettings& settings);

using Variant = std::pair<Generated, BuildSettings>;

// The same from a launcher and each of its variants, in the launcher's order. `cache` may be null.
std::string build_library(const std::string& launcher, std::vector<Variant> variants, const toolchain::Cache* cache);

struct LoadedLibrary {
  Function host;
  std::string arch;
  std::shared_ptr<runtime::Runner> runner;
  bool checks_overlap;

  // `fn` is the function that the library was built from, or `host`. A ToolchainError if the parameters differ.
  std::unique_ptr<runtime::Executable> executable(const Function& fn, const std::vector<int>& outputs) const;
};

LoadedLibrary load_library(std::string_view bytes);

}  // namespace tw::driver
