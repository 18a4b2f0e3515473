// Whether code that was compiled for separate tensors is also right when one tensor is passed for two of them.
//
//     copy(X[b * 256 : b * 256 + 256], tile)
//     parallel i: tile[i] = tile[i] * 2
//     copy(tile, Y[b * 256 : b * 256 + 256])
//
// Here it is: just one iteration of one block reaches each element, and what it stores in Y is computed from what it
// loaded from X. No compiler can move such a store above its load, and nothing else needs what was loaded.
#pragma once

#include "arith/analyzer.h"

namespace tw {

// `fn` with copies and fills as Parallel loops, and with short values that read no memory in place of their names. A
// function without a kernel gets one of a single thread. The result is for analysis, and not for running.
Function with_plain_accesses(const Function& fn);

// `kernel` is from `with_plain_accesses`, and `known` holds around it.
bool is_elementwise_in_place(const Stmt& kernel, const Analyzer& known, const Buffer& written, const Buffer& other);

}  // namespace tw
