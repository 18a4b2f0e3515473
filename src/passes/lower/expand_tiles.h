// What every faster path falls back on: a tile op as a loop over its elements.
#pragma once

#include <optional>

#include "arith/analyzer.h"
#include "passes/pass.h"

namespace tw {

// One copy, fill, transpose, im2col or atomic_tile as a Parallel loop, with an index for each axis whose extent is not
// 1; nothing for any other statement. With a local buffer the loops run in each thread, and a single element needs
// none. Bounds and values that read memory are bound by Lets in front.
//
// On-chip buffers are checked here. Global ones are left to guard_accesses, which the loop's attribute [checked] tells
// to guard them even when guards are switched off.
std::optional<Block> expand_tile_op(const Stmt& stmt, const Analyzer& known);

// Leaves: none of those five ops.
Function expand_tiles(const Function& fn, PassContext& context);

bool is_elementwise_tile_op(Op op);
// Whether a copy or a fill is of a single element, so that it becomes a plain store.
bool moves_one_element(const Expr& call);
// Whether each thread does all of a tile operation, on a buffer of its own.
bool works_on_local_buffer(const Expr& call);
// An elementwise tile operation as serial loops, whatever its buffers.
Block expand_in_thread(const Stmt& stmt, const Analyzer& known);

}  // namespace tw
