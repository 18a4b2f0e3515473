// On-chip buffers that are declared above a launch.
#pragma once

#include "ir/stmt.h"

namespace tw::build {

// Moves each shared buffer, fragment or local array that no host statement uses into the kernels that do use it, with
// its views and annotations. Each kernel gets a buffer of its own.
Block move_block_buffers_into_kernels(const Block& body);

}  // namespace tw::build
