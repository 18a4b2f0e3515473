// For targets on which every copy and product is complete when its statement ends.
#pragma once

#include <optional>

#include "ir/stmt.h"

namespace tw {

// What stands for an asynchronous operation there: nothing for a wait or a fence, else the plain operation. Other
// statements give no answer.
std::optional<Block> done_at_once(const Stmt& stmt);

}  // namespace tw
