// Tile operations that write what they read.
#pragma once

#include "arith/analyzer.h"

namespace tw {

// A tile operation reads its sources before it writes. So a source that may overlap the destination, other than element
// for element, is first copied to a new buffer in `scope`. A long copy within one global tensor goes a piece at a time.
Block without_overlap(const Stmt& stmt, Scope scope, const Analyzer& known);

}  // namespace tw
