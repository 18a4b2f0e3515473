// The loads of a block that could be made at its top: their tensors do not change, and their indices follow from what
// is known there and from the variables of unrolled loops.
#pragma once

#include <vector>

#include "arith/enumerate.h"
#include "ir/stmt.h"
#include "support/function_ref.h"

namespace tw::gpu {

struct ForeseenLoad {
  Expr access;                // a load, or the element at which a wide one starts
  int64_t bytes = 0;          // that go to registers; 0 for a cp.async
  std::vector<Domain> loops;  // that it depends on
  Expr condition;             // holds wherever it runs, and only where it is within its tensor
  Span span;
  size_t position = 0;        // of its statement in the block
  bool is_delegated = false;  // an added role makes it

  // `stmt` in each trip of `loops`, if `where` holds.
  Block each(const Stmt& stmt, const Expr& where) const;
  int64_t count() const;
};

// Needs: thread IR. `replace` sees each load once, and gives what is read in its place, or a null expression.
Block rewrite_foreseen_loads(const Block& block, FunctionRef<bool(const Buffer&)> is_fixed,
                             FunctionRef<Expr(const ForeseenLoad&)> replace);

}  // namespace tw::gpu
