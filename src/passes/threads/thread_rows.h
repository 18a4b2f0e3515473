// Threads that differ in y or z take no share of a tile operation: each row of threads runs all of it, with fragments
// of its own. What does not depend on the row must still update memory once.
#pragma once

#include "analysis/addressing.h"

namespace tw {

struct RowRules {
  bool updates_once = true;   // without barriers, a row cannot count on another to fill shared memory
  bool has_registers = true;  // if not, each fragment gets an axis for the row
};

// Needs: no tile operation but gemm. Gives the kernel's body with such updates left to the first row that reaches them,
// and with an axis for the row in each [per_row] buffer whose contents depend on it.
Block separate_rows(const Kernel& kernel, const gpu::Addresses& addresses, RowRules rules);

}  // namespace tw
