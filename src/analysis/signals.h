// Waiting for other blocks, kernels or devices.
#pragma once

#include "ir/stmt.h"

namespace tw {

// Whether these statements may wait for a flag in global memory, as any opaque call may. A tensor that is read after
// that may have been written meanwhile, even if this kernel never writes it.
bool awaits_flag(const Block& block);

}  // namespace tw
