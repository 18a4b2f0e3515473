// Follows the x thread index through variables, local scalars and shuffles, as in `warp = T.shfl_sync(tx // 32, 0)`.
// Like an analyzer, it learns statements in order, and an inner block gets a copy.
#pragma once

#include <vector>

#include "analysis/effects.h"

namespace tw {

class ThreadValues {
 public:
  ThreadValues(const Kernel& kernel, int64_t warp_lanes);

  // Call it before going into the statement's blocks, since it forgets what they write.
  void learn(const Stmt& stmt);

  // An equal expression, with each of its conjuncts in the thread index alone where that is known.
  Expr exactly(const Expr& expr) const;
  // `expr` with its names replaced by what they were made from, where that had the thread index in it. Memory may have
  // changed since, so this only shows whether threads have different values.
  Expr origin(const Expr& expr) const;

 private:
  bool is_of_thread(const Expr& expr) const;

  struct Value {
    Expr name, origin;
    bool is_exact;
  };
  Expr resolved(const Expr& expr, bool exact) const;

  Expr thread_;
  int64_t threads_, lanes_;
  BufferSet escaped_;
  std::vector<Value> values_;
};

}  // namespace tw
