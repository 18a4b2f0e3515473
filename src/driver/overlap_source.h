// The test for overlapping arguments, as C++ for an exported library.
#pragma once

#include <string>
#include <vector>

#include "runtime/overlap_plan.h"

namespace tw::driver {

// Defines `uint64_t overlap_variant(const int64_t* inputs)`, which fails the call or gives the bits of the tensors that
// overlap. `formulas` are the plan's, written in terms of `frame`.
std::string overlap_source(const runtime::OverlapPlan& plan, const std::vector<std::string>& formulas);

}  // namespace tw::driver
