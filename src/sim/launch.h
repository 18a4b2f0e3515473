// Simulates one launch: runs its grid, and runs it again where a doubt remains.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/module.h"
#include "sim/program.h"

namespace tw::sim {

// Throws the first fault, and returns what could not be checked. `check_interrupt` may be null.
std::vector<std::string> run_launch(const Program& program, const runtime::Launch& launch, uint64_t seed,
                                    void (*check_interrupt)());

}  // namespace tw::sim
