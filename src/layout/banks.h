// What one warp's access costs.
//
// Shared memory has 32 banks of 4-byte words. The lanes of a warp are served in groups that ask for 128 bytes in all
// (32 lanes of 4 bytes or fewer, 16 of 8, 8 of 16), and a group takes one turn for each distinct word that it needs
// from its busiest bank. A column of a float32[32, 32] tile lies in one bank, and so takes 32 turns.
//
// Global memory moves in sectors of 32 bytes. A warp that reads a column of floats fetches 8 times what it uses.
#pragma once

#include <cstdint>
#include <vector>

namespace tw {

inline constexpr int64_t sector_bytes = 32;

struct Request {
  int64_t lane;
  int64_t offset_bytes;
};
using Requests = std::vector<Request>;

// The turns of the slowest group, where each lane moves `bytes`.
int64_t bank_turns(const Requests& requests, int64_t bytes);
// How many aligned pieces of `piece_bytes` the requests start in.
int64_t count_pieces(const Requests& requests, int64_t piece_bytes);

}  // namespace tw
