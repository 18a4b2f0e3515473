// The tables from which a launcher tells whether its arguments overlap, and whether that matters.
#pragma once

#include <span>

#include "ir/stmt.h"
#include "runtime/embedded/overlap.h"
#include "runtime/host_plan.h"
#include "target/target.h"

namespace tw::runtime {

struct OverlapPlan {
  overlap::Table table;
  Exprs formulas;  // by their numbers
  Exprs slots;     // the variables of a frame

  bool has_work() const;
};

enum class OverlapDetail : uint8_t {
  ranges,   // enough for overlap::may_overlap, and quick to make
  accesses  // also for overlap::Judge; the arguments have the same numbers
};

// `fn` is as it was traced. The parameters in `fresh` are allocated for each call, and so overlap nothing.
OverlapPlan plan_overlap(const Function& fn, const Target& target, std::span<const int> fresh, OverlapDetail detail);

}  // namespace tw::runtime
