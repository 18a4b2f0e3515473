// From indices to the offset of an element.
#pragma once

#include "arith/analyzer.h"
#include "ir/expr.h"

namespace tw {

enum class OffsetWidth : uint8_t {
  narrow,  // int32 throughout
  mixed,   // int64, but the small terms are first added up in int32: on a GPU, 64-bit arithmetic costs registers
  wide,    // each term is widened by itself, which lets a CPU compiler see that an address is affine in a loop index
};

// Whether an offset into `buffer` may pass 2^31.
bool may_be_huge(const Buffer& buffer);

// In elements from the start of `buffer`. `counters` are the variables of loops that may be unrolled. A mixed offset
// adds their terms last, so that the unrolled accesses share one address and differ by constants.
Expr flat_offset(const Buffer& buffer, const Exprs& indices, const Analyzer& known, OffsetWidth width,
                 const Exprs& counters);

}  // namespace tw
