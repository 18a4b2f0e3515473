// Indices that int32 cannot span.
#pragma once

#include "ir/stmt.h"

namespace tw {

// `A[block * 4096 + i]` is int32 arithmetic, which is right for any axis that int32 spans: offsets are widened later.
// An axis is long if its extent is above that, or is an int64 symbol. This computes its indices in int64, and likewise
// whatever is compared with its extent.
//
// Beside a tensor of more than 2^31 elements, a count of them may also be cut into short indices, as in
// `A[count // n, count % n]`. Where it is seen to outgrow int32, it is divided, compared and converted in int64.
Block widen_long_axes(const Function& fn);

}  // namespace tw
