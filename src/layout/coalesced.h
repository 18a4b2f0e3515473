// The layout of a tile or a loop that nothing else decides.
#pragma once

#include "ir/fragment.h"

namespace tw {

struct CoalescingHints {
  int64_t vector = 1;               // elements of the last axis that a thread would like side by side
  int64_t least_vector = 1;         // of those, how many it keeps even if other threads are then idle
  int64_t most_row_threads = 1024;  // more on one row would meet in the banks of shared memory
  int64_t row_threads = 1024;       // where it costs nothing, keep a row of the last axis within this many threads
};

// Neighbouring threads take neighbouring vectors, and each thread gets as few as can be. Works for any shape on any
// number of threads; those left over hold copies.
Fragment coalesced_fragment(const Ints& shape, ThreadRange threads, CoalescingHints hints = {});

}  // namespace tw
