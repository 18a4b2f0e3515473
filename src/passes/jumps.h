// Flags in place of jumps, so that threads which would have left stay with the others.
#pragma once

#include "ir/stmt.h"

namespace tw {

// `body` with a flag in place of each thread_return. With `returns_at_end`, flagged threads return after it.
Block without_returns(const Block& body, bool returns_at_end = false);

// `stmt` with flags in place of the jumps that leave it, or of its returns if it has any. Those jumps follow it.
Block with_jumps_last(const Stmt& stmt);

// A loop with flags in place of the `break`s and `continue`s that belong to it, after the flags' declarations.
Block without_jumps(const Stmt& loop);

}  // namespace tw
