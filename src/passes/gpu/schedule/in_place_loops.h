// A loop that updates a tensor piece by piece may load a later piece before it has stored an earlier one:
//
//     for k: copy(X[k * 64 : +64], tile); ...; copy(result, X[k * 64 : +64])
#pragma once

#include "analysis/addressing.h"
#include "arith/analyzer.h"

namespace tw::gpu {

// The tensors that `loop` both loads into tiles and writes, where no iteration reads what it or another has written.
// `known` holds inside the loop.
BufferSet updated_in_place(const For& loop, const Kernel& kernel, const Analyzer& known, const Addresses& addresses);

}  // namespace tw::gpu
