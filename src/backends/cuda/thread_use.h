#pragma once

#include "ir/stmt.h"

namespace tw::cuda {

// Whether the kernel could tell how many threads it has, or which of them run a tile operation.
bool sees_threads(const Kernel& kernel);

}  // namespace tw::cuda
