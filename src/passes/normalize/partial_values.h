// A value that each thread computes from its share of a parallel loop is only a part of the result.
#pragma once

#include "ir/stmt.h"

namespace tw {

// Refuses a kernel that uses one thread's part of a parallel loop's result as if it were the whole.
void check_partial_values(const Kernel& kernel);

}  // namespace tw
