// Rewrites that leave a kernel's threads only two ways to affect each other's course: shared memory and branches.
#pragma once

#include "arith/analyzer.h"

namespace tw::cpu {

// A Parallel loop with a shuffle or a vote in it as scalar code, in which thread i runs iteration i.
std::optional<Block> one_iteration_a_thread(const Stmt& stmt, const Analyzer& known, const Kernel& kernel);

// Shuffles, votes and thread_allreduce as stores to a shared buffer and loads from it. `thread` is the linear index.
// Warps have 32 threads, as the programs that use these ops assume.
Block exchange_through_memory(const Block& body, const Kernel& kernel, const Expr& thread);

}  // namespace tw::cpu
