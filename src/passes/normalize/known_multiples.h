// The analyzer knows nothing of a value that is read from a variable, so an offset that passes through one would lose
// its alignment, and with it wide accesses and TMA.
#pragma once

#include "ir/stmt.h"

namespace tw {

// Where all that is ever stored in a local buffer of integers is a multiple of a power of two, its loads say so, in the
// last index of each access to memory and in bindings:
//
//     column[0] = 128 * n
//     copy(tile, Y[row, column[0]])   ->   copy(tile, Y[row, column[0] / 128 * 128])
Function with_known_multiples(const Function& fn);

}  // namespace tw
