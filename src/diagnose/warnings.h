// Checks for likely mistakes. They see one function and no data, so they warn and never refuse.
#pragma once

#include "passes/pass.h"

namespace tw {

// Stores in a parallel loop to an element of shared or global memory that another iteration stores to or reads. The
// first iterations of the first block are tried; an index that comes from memory is not judged.
std::vector<Remark> find_parallel_races(const Function& fn);

// Indices of shared, local and fragment elements that cannot be proved to lie inside their buffer.
std::vector<Remark> find_unproved_indices(const Function& fn);

}  // namespace tw
