// The parts of the list of passes that all GPU back ends share.
#pragma once

#include "passes/pass.h"

namespace tw::gpu {

Phase normalize_phase();
// `own` are the target's passes, which see normalised thread branches and whole tile operations.
Phase threads_phase(const std::vector<Pass>& own, const std::vector<Pass>& after_tiles = {});
Phase memory_phase();

}  // namespace tw::gpu
