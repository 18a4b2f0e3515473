// In attention, the MMA role would sit idle during each softmax, waiting to multiply its result. So the products that
// need nothing of the kernel's own threads go one iteration ahead:
//
//     for k: scores(k); wait for the threads; values(k)    ->    scores(0); for k: scores(k + 1); wait; values(k)
#pragma once

#include "ir/stmt.h"

namespace tw::cuda {

// What replaces a loop in which `role` issues the MMAs; empty if nothing can go ahead.
Block with_sums_ahead(const Stmt& loop, int64_t role);

}  // namespace tw::cuda
