// The matrix units want neighbouring pairs of an operand in the four lanes of a quad. With 4-bit weights each lane so
// takes one byte of every word in a row, and would issue a load for each. Instead all four load the same 16 bytes, and
// each picks its own byte out of the words.
#pragma once

#include "analysis/addressing.h"
#include "arith/analyzer.h"
#include "ir/stmt.h"

namespace tw::gpu {

// Whether the kernel's products are narrow WGMMAs, so that it is short of issue slots. With wider ones it measured
// slower.
bool is_bound_by_unpacking(const Kernel& kernel);

// `loop`, a collective and vectorized one of whole quads, with such loads replaced by reads of registers. Adds the
// statements that fill those to `before`.
For with_bytes_from_words(Span span, const For& loop, const Expr& thread, const Analyzer& known,
                          const Addresses& addresses, Block& before);

}  // namespace tw::gpu
