// The instrumented build. In a few blocks, each warp's first lane writes the clock and the number of a site whenever it
// goes from one step of the outline to another. embedded/profile.h has the form of what it writes.
//
// ptxas moves nothing across a read of the clock, so a marked trip of a hot loop takes up to a third longer. Such a
// loop therefore gets two bodies, and runs the marked one only now and then:
//
//     mark(the loop's gap)
//     while trips are left {
//       for the trips before the next one that is due { body }
//       marked body
//       mark(the loop's gap)
//     }
//
// The first trip of all is due, and then one in `every`.
//
// A loop around such a loop, as over a persistent block's tiles, gets two bodies too, and marks one trip in four. Its
// own marks are few, but they shift the warpgroups against each other as they enter the inner loop. That can leave two
// of them in step for the whole of it, so that both want the same unit at the same time.
#pragma once

#include <string>
#include <vector>

#include "backends/cuda/profile/outline.h"

namespace tw::cuda {

struct Site {
  Span span;
  int role;
  Activity activity;
  int loop = 0;         // the number of the gap of the innermost loop with two bodies that it is in, or 0
  bool is_gap = false;  // it stands for a loop's unmarked trips, and comes before that loop's sites
};

// Where one kernel writes in the record: from `first` on, `launch_entries` for each launch, and in those
// `capacity` for each warp of each block.
struct KernelRecord {
  std::string name;  // which only generating the source decides
  int64_t first = 0, launches = 1, launch_entries = 0, blocks = 0, warps = 0, capacity = 0;
  int64_t usable = 0;       // a warp's entries from this one on have been overwritten
  std::vector<Site> sites;  // none for a kernel that is given as source. Each warp starts at the first.
};

struct Sampling {
  int64_t blocks;  // the most that record, in a launch
  int64_t every;   // one in so many trips of a long loop is marked
};

struct Marked {
  Function function;
  std::vector<KernelRecord> kernels;  // in the order of the function's text
};

// `fn` with the record as its last parameter, which no pass touches before `add_marks`.
Function with_record(const Function& fn, int64_t entries);

// Needs: the IR after the last pass. Leaves: kernels that record, and write `build` to the
// record's last entry, which is one more than `entries`.
Marked add_marks(const Function& fn, Sampling sampling, int build);

}  // namespace tw::cuda
