// An estimate of the registers that a kernel needs, to choose between schedules before the assembler can tell.
#pragma once

#include "passes/gpu/tiles.h"

namespace tw::gpu {

// The most 32-bit registers that fragments and local arrays take at once, and some for addresses. A fragment that has
// no layout yet counts as spread evenly.
int64_t estimate_registers(const Kernel& kernel, const Layouts& layouts);
inline int64_t estimate_registers(const Kernel& kernel) { return estimate_registers(kernel, layouts_in(kernel.body)); }

}  // namespace tw::gpu
