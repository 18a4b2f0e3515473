// Shared tiles that only mirror part of a tensor, so that their uses can go back to the tensor.
//
//     copy(Q[0 +: 64, 0 +: 512], q)          pipelined part < 8:
//     ...                              ->      copy(Q[0 +: 64, part * 64 +: 64], q_part)
//     gemm(q, k, scores)                       gemm(q_part, k[0 +: 64, part * 64 +: 64], scores)
//
// The terms are added in the same order, so the result is the same.
#pragma once

#include <optional>
#include <unordered_map>

#include "analysis/addressing.h"

namespace tw::gpu {

// The one statement that writes a tile. It stands before all the tile's uses, and copies from a tensor that nothing
// changes while the kernel runs.
struct Origin {
  Stmt load;

  const Expr& box() const { return load.as<Eval>()->call->args[0]; }
  // The load or the region of the tensor that matches one of the tile.
  Expr in_tensor(const Expr& access) const;
  // Copies this region of the tile, from the tensor, to all of `destination`.
  Stmt reload(Span span, const Expr& region, const Buffer& destination) const;
};
using Origins = std::unordered_map<Buffer, Origin>;

// `block` with a variable for each place of a tile's load that is read from memory, which a reload could not read
// again.
Block with_settled_loads(const Block& block, const BufferSet& tiles);
Origins find_origins(const Block& body, const BufferSet& tiles, const Addresses& addresses);

struct SplitGemm {
  Block block;
  int64_t parts;
  int64_t depth;       // of each, along K
  int64_t part_bytes;  // of the new tiles
};

// The gemm in parts along K, each of which loads its own part of the operands in `streamed`. Two stages of those parts
// should fit in `room_bytes`. Nothing if no part would be smaller than its tile.
std::optional<SplitGemm> split_gemm(const Stmt& stmt, const Origins& streamed, int64_t room_bytes);

// A pipelined loop whose body is only the loop of a split gemm becomes one pipeline, which never drains.
Block with_joined_pipelines(const Block& block);

}  // namespace tw::gpu
