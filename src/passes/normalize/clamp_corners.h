// Corners of tiles that come straight from memory or from an argument.
#pragma once

#include "ir/stmt.h"

namespace tw {

// Padding is often marked by the largest number of a type. `T.copy(A[Rows[b], 0], tile)` adds to that corner, and the
// sums would wrap into the tensor, or pass for small in a guard. This moves such a corner back to the tensor's end,
// where the tile is just as wholly outside. A corner that the program computes is assumed not to overflow.
Function limit_far_corners(const Function& fn);

}  // namespace tw
