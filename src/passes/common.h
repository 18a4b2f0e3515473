// The passes that every target uses, in the order that they usually run. expand_tiles.h and alignment.h have two more.
#pragma once

#include "passes/pass.h"

namespace tw {

// Needs: traced IR. Changes nothing, and throws a UserError for a program that no target can run, or not this one.
Function check_program(const Function& fn, PassContext& context);

// Leaves: a fill after the allocation of each tile that is accumulated into, or read, before anything writes it.
Function clear_accumulators(const Function& fn, PassContext& context);

// Leaves: no gemm_sparse.
Function expand_sparse(const Function& fn, PassContext& context);

// Leaves: no Let of an integer or a bool that is short and reads no memory, so that analyses see whole indices; no
// Parallel loop whose body is another; no warp_lanes; int64 indices on the axes that need them (long_axes.h); no
// tile whose given corner overflows (clamp_corners.h); the alignment of offsets in variables (known_multiples.h).
Function inline_indices(const Function& fn, PassContext& context);

// Leaves: indices, extents and conditions in canonical form; no decided branch, no loop known not to run, no serial
// loop known to run once unless it holds a jump, no unused Let or Alloc.
Function simplify(const Function& fn, PassContext& context);

// Leaves: no fragment that a parallel loop plainly writes past the end of.
Function fit_fragments(const Function& fn, PassContext& context);

// Leaves: only tile operations that threads share, and on the CPU reductions and scans of local buffers; none whose
// source overlaps its destination (overlapping_tiles.h).
Function expand_own_tiles(const Function& fn, PassContext& context);

// Leaves: no parallel loop that is known to read what another of its iterations writes; it reads the old values.
// Nor, on a GPU, one whose threads certainly update the same element of memory.
Function read_before_writing(const Function& fn, PassContext& context);

// Leaves: a fragment of its own for each role that shares a name with others, in shared memory each fragment in which
// some threads store for the others, and [per_thread] on each in which threads keep values of their own.
Function resolve_fragments(const Function& fn, PassContext& context);

// Leaves: around each collective, only conditions that are written in the x index or on which the threads of a row
// agree. The same goes for the places of its tiles.
Function converge_tile_ops(const Function& fn, PassContext& context);

// Leaves: [by_all] on the loads of each tensor element that several threads read and store with one statement.
Function mark_tensor_updates(const Function& fn, PassContext& context);

// Leaves: no element of a global tensor accessed out of range, and no annotate_safe_value. Such a load gives zero or
// the safe value; such a store or atomic is skipped. Tile ops and bare addresses are left alone.
Function guard_accesses(const Function& fn, PassContext& context);

// Needs: guards in place, and no tile op left on the buffers concerned. Leaves: no annotate_layout with index
// expressions; its buffer is accessed through a 1-D one.
Function apply_layouts(const Function& fn, PassContext& context);

}  // namespace tw
