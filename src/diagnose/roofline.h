// How much a traced function computes and moves, on any target.
#pragma once

#include <map>

#include "ir/stmt.h"

namespace tw {

struct Work {
  double flops = 0;         // of matrix products
  double global_bytes = 0;  // read and written
  double blocks = 1;        // of the largest grid
};

// An upper bound: both sides of every branch count, and a loop runs as often as it can. A UserError if that is unknown.
Work work_of(const Function& fn, const std::map<std::string, int64_t>& sizes = {});

}  // namespace tw
