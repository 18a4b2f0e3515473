// Kernels are compiled for tensors that do not overlap, which each launch tests (runtime/embedded/overlap.h). Arguments
// that do overlap get a variant, in which the statements of a block reach those tensors in the order of the program:
//
//     copy(X[0:64, 0:64], tile)           copy(X[0:64, 0:64], tile)
//     parallel i, j:                ->    sync_threads()
//       Y[j, i] = tile[i, j]              parallel i, j: Y[j, i] = tile[i, j]
#pragma once

#include "passes/normalize/alignment.h"

namespace tw {

// The bits of Options::unaligned above those for alignment name the parameters that may overlap.
inline constexpr uint64_t any_overlap = ~any_alignment;
// Far-apart parameters share a bit, which only makes the variant more careful.
uint64_t overlap_bit(const Function& fn, size_t param);
// The bits that the user's own [may_alias] covers.
uint64_t declared_overlap(const Function& fn);

// Needs: only tile operations that threads share. Leaves, in such a variant: those parameters in [may_alias], and a
// barrier between statements that meet in them under different names. A kernel that synchronises by hand gets none.
Function allow_overlap(const Function& fn, PassContext& context);

}  // namespace tw
