// Keeping the buffers that passes made out of what users read.
#pragma once

#include <vector>

#include "passes/pass.h"

namespace tw {

// `lowered` is `traced` after the last pass. A choice for one of our buffers is dropped. Elsewhere such a buffer is
// called after the user's buffer that it serves: `acc_part` becomes "a working copy of acc".
std::vector<Remark> in_users_words(const Function& traced, const Function& lowered, std::vector<Remark> remarks);

}  // namespace tw
