// The layouts that inference gave to a function's fragments, as formulas that a user can read or plot.
#pragma once

#include <string>
#include <vector>

#include "ir/fragment.h"
#include "ir/stmt.h"

namespace tw {

struct InferredLayout {
  std::string name;
  Ints shape;
  int64_t copies;
  int64_t registers;
  Exprs vars;  // an index for each axis, then the number of the copy
  Expr thread;
  Expr slot;
};

std::vector<InferredLayout> inferred_layouts(const Function& fn);

// In words: "acc has 64 elements in each of threads 0 to 127".
std::string describe(const std::string& name, const Fragment& layout);

}  // namespace tw
