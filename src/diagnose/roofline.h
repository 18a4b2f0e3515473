// How much a function computes and moves, for a roofline estimate.
#pragma once

#include "ir/stmt.h"

namespace tw {

struct Work {
  double flops = 0;         // of matrix products
  double global_bytes = 0;  // read and written
};

// An upper bound: both sides of every branch count, and a loop runs as often as it can. A UserError if that is unknown.
Work work_of(const Function& fn);

}  // namespace tw
