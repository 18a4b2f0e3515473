// The order in which a grid's tiles are taken.
#pragma once

#include "ir/stmt.h"

namespace tw::gpu {

// Tiles go in bands: `band` positions of the other two axes together, then one step along `axis`.
struct BlockOrder {
  int axis = 0;
  Expr band = make_int(1);
  bool reversed = false;
};

// The same kernel on a one-dimensional grid.
Kernel with_linear_grid(const Kernel& kernel, const BlockOrder& order = {});

// Whether blocks may run in any order, or one after another: none can be waiting for another.
bool has_independent_blocks(const Kernel& kernel);

}  // namespace tw::gpu
