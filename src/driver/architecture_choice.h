// How a library that holds code for several architectures picks one.
#pragma once

#include <string>
#include <vector>

#include "target/target.h"

namespace tw::driver {

// Defines `int architecture(int device)`, which gives the index of the newest target that the device runs, or fails.
// An ArgumentError unless the targets differ, and are of one kind.
std::string architecture_choice_source(const std::vector<Target>& targets);

// "sm_80, sm_90a"
std::string arch_names(const std::vector<Target>& targets);

}  // namespace tw::driver
