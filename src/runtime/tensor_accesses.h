// A kernel's loads and stores of global memory, each with the loops and conditions around it.
#pragma once

#include <vector>

#include "ir/stmt.h"
#include "target/target.h"

namespace tw::runtime {

// The fields are those of overlap::Access.
struct TensorAccess {
  struct Loop {
    Expr var, extent;
  };

  Buffer buffer;
  bool writes = false, is_atomic = false, is_indirect = false;
  Span span;
  int kernel = 0;
  bool blocks_talk = false;
  int statement = -1, vector_loop = -1;
  std::vector<Loop> loops;
  Exprs conditions, indices, block, iteration, lane;
  Expr vector_lane = make_int(0);

  bool is_known = true;  // if not, only the conditions that could be evaluated are listed, and no indices
};

// Whether the launcher can compute `expr` from these variables.
bool is_computable(const Expr& expr, const Exprs& vars);

// `fn` is from `with_plain_accesses`, and `inputs` are its Inputs.
std::vector<TensorAccess> tensor_accesses(const Function& fn, const Exprs& inputs, const Target& target);

}  // namespace tw::runtime
