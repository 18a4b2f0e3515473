// Wide accesses and TMA need addresses and row pitches that are multiples of 16 bytes, and TMA needs pitches that are
// not negative. These are assumed when compiling and tested at each launch; arguments that fail get a variant compiled
// with the failing assumptions left out.
#pragma once

#include <algorithm>
#include <vector>

#include "passes/pass.h"

namespace tw {

inline constexpr int64_t alignment_bytes = 16;

struct AlignmentCondition {
  int param;            // the tensor that it is for
  Expr value;           // a variable of its shape or strides; null for its address
  int64_t divisor;      // the value should be a multiple of this
  bool is_one = false;  // the value, an innermost stride, should be exactly 1
  Exprs strides;        // beside an address: the tensor's outer strides of run-time value, which should not be negative

  bool holds(int64_t actual) const { return is_one ? actual == 1 : actual % divisor == 0; }
};

// Depends on the parameters alone.
std::vector<AlignmentCondition> alignment_conditions(const Function& fn);

// The bit of Options::unaligned for a condition. All from the 40th on share the last.
constexpr uint64_t alignment_bit(size_t condition) { return uint64_t{1} << std::min<size_t>(condition, 39); }
inline constexpr uint64_t any_alignment = 2 * alignment_bit(SIZE_MAX) - 1;

// Leaves: an `assume` at the top of the body for each variable that may be assumed, and the indices of the parameters
// whose addresses are aligned in the function's attribute [aligned].
Function assume_alignment(const Function& fn, PassContext& context);

}  // namespace tw
