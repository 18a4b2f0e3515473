// The instrumented build that `kernel.profile` runs.
#pragma once

#include "backends/cuda/profile/marks.h"
#include "driver/lower.h"

namespace tw::driver {

struct Profiled {
  Lowered lowered;
  std::vector<cuda::KernelRecord> kernels;
};

// As `lower`, with `cuda::add_marks` after the last pass. `fn` comes from `cuda::with_record`.
Profiled lower_profiled(const Function& fn, const Target& target, const Options& options, cuda::Sampling sampling,
                        int build);

}  // namespace tw::driver
