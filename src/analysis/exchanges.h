// Whether one thread may touch an element that another writes.
#pragma once

#include "analysis/uniformity.h"
#include "arith/analyzer.h"

namespace tw {

enum class Exchange : uint8_t {
  none,
  // One statement stores to places that each thread works out from data. If two of those meet in one step, the threads
  // race whatever barriers there are.
  scatter,
  possible,
};

// Between the `active` threads, which run `code` if `conditions` hold. Each `group` of neighbours in x counts as one.
Exchange find_exchange(const Block& code, const Uniformity& uniformity, const Active& active, const Exprs& conditions,
                       const Analyzer& known, int64_t group, FunctionRef<bool(const Buffer&)> is_judged);

// A branch, or a loop of constant length that no jump leaves. All threads can pass through it without a vote.
bool has_fixed_iterations(const Stmt& stmt);
// Whether it has waits and signals of the user's, which threads outside the statement may be counting on.
bool orders_itself(const Stmt& stmt);

}  // namespace tw
