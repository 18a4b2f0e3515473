// Blackwell's tensor memory, and the instructions that work on it (PTX manual, "TensorCore 5th Generation").
//
// A block has 128 lanes of up to 512 columns of 32 bits. A matrix lies there in bands of rows, side by side:
//
//     rows in a band    lane of row r, column c        the manual's layout
//     128               r                              D, and A in a pair of blocks
//     64                r / 16 * 32 + r % 16           F
//     64, in 2 parts    r + c / (N / 2) * 64           E, and B in a pair of blocks
//     32, in 4 parts    r + c / (N / 4) * 32           G
//
// Warp w of a warpgroup reaches only the lanes from 32 * w to 32 * w + 31.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "target/mma.h"

namespace tw {

inline constexpr int64_t tensor_lanes = 128, most_tensor_columns = 512;

// A way to move a tile between tensor memory and registers.
struct TensorAccess {
  std::string_view shape;
  Fragment layout;
  int64_t words;  // that each thread has of one such shape
  int64_t run;    // how many of them lie side by side, and in consecutive registers
};

struct TensorTile {
  Ints shape;  // the last two axes are the matrix
  int64_t cell_bits;
  int64_t parts = 1;
  int64_t first_column = 0;

  int64_t band() const;  // in rows
  int64_t columns() const;
  // The lane in the upper half, and the column in the lower.
  Expr address(const Exprs& element) const;
  // For whole bands and whole warpgroups. First comes a row for each thread, then the layout of mma.sync's sums.
  std::vector<TensorAccess> accesses(const Ints& extents, ThreadRange threads) const;
};

struct TensorInstruction {
  std::string_view kind;
  int64_t k;
  uint32_t type_fields;
  bool takes_mn_major;

  // "Instruction descriptor" in the manual.
  uint32_t description(int64_t m, int64_t n, bool a_k_major, bool b_k_major) const;
  // With block scales, which byte of their words counts.
  static Expr scale_fields(const Expr& a_byte, const Expr& b_byte);
};

// Nothing if tcgen05 cannot compute this product.
std::optional<TensorInstruction> tensor_instruction(MmaTypes types, const Target& target);

}  // namespace tw
