// The rules that every function keeps, before and after each pass.
#pragma once

#include "ir/stmt.h"

namespace tw {

// Checks scopes, types, ranks and each op's operands. Throws an InternalError that shows the statement at fault.
void verify(const Function& fn);
// The same for a function that a user wrote as text or put together from parts. Throws a UserError.
void verify_given(const Function& fn);

}  // namespace tw
