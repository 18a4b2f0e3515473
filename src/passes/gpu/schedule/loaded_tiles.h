// Shared tiles that are loaded, used and then dead. Such a tile can be loaded early, into storage of its own.
#pragma once

#include <vector>

#include "analysis/liveness.h"
#include "arith/analyzer.h"
#include "passes/options.h"

namespace tw::gpu {

// Positions in one block.
struct LoadedTile {
  Buffer buffer;
  std::vector<size_t> loads;
  size_t first_use, last_use;
};

// `loads_into` gives the buffer that a statement loads, if it is a load that can run early. `block` lies in `kernel`.
std::vector<LoadedTile> find_loaded_tiles(const Block& block, const Liveness& kernel,
                                          FunctionRef<Buffer(const Stmt&)> loads_into);

// Whether `stmt` is a copy from global to shared memory.
bool is_tile_load(const Stmt& stmt);

// Whether a shared tile lies over a pointer, and so may be any of the others.
bool has_tile_over_pointer(const Block& block);

// The shared buffer that a copy, or a loop of nothing but copying, fills from global memory.
Buffer loaded_buffer(const Stmt& stmt);

// Whether `stmt` is a copy written as a loop, whose last axis runs along the rows on both sides.
bool copies_rows(const Stmt& stmt, const Analyzer& known);

// How many iterations of a loop may have their tiles in memory at once; 0 if it is not pipelined.
int64_t stages_of(const Stmt& stmt);

// `T.im2col` stands for a TMA load, which the switch for cp.async is not meant to stop.
inline bool may_copy_async(const Kernel& kernel, const Options& options) {
  return options.async_copy || (options.tma && kernel.attrs.flag(attr::im2col));
}

// `buffer`, with an axis of `slots` in front.
Buffer with_slots(const Buffer& buffer, int64_t slots);

// `stmt`, after copies to new tiles of the boxes of tensors that it is sure to read and that `is_wanted` accepts.
Block with_loads_apart(const Stmt& stmt, const Analyzer& known, FunctionRef<bool(const Expr& box)> is_wanted);

// Of the shared tiles of static size, with no reuse.
int64_t shared_bytes_in(const Block& block);
// A loop may have to reach the fragments that it reads and writes through shared memory.
int64_t room_for_two_fragments(const Block& block);

}  // namespace tw::gpu
