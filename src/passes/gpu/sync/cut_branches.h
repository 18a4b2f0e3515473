// Ways of taking apart a statement that splits its threads, so that a barrier fits between the pieces. `thread` is the
// x thread index.
#pragma once

#include "ir/stmt.h"

namespace tw::gpu {

// A branch without its `else`, and then a branch for those who did not take it.
Block with_else_apart(const Stmt& stmt, const Expr& thread);

// The same statements with `condition` tested by each, so that all threads pass between them.
Block predicated(Block block, const Expr& condition, const Expr& thread);

}  // namespace tw::gpu
