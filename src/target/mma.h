// The matrix instructions of one warp: which types they take, and which lane holds which element of their operands.
#pragma once

#include <optional>
#include <string_view>

#include "ir/fragment.h"
#include "target/target.h"

namespace tw {

struct MmaTypes {
  DType a, b, c;
  bool is_sparse = false;   // A keeps half of each group along k
  int64_t scale_block = 0;  // the elements along k that share a scale, if there are scales
};

// Warps take the rows of one instruction each in turn, and a run of columns each. Any left over repeat the work.
struct WarpGrid {
  int64_t rows, columns;
  ThreadRange threads;
};

// The places of a sparse A are uint16 words, each for four groups. A register in each lane holds this many of 16 rows.
inline constexpr int64_t words_of_places = 4;

struct MatrixInstruction {
  std::string_view name;
  MmaTypes types;               // operands of other types are converted exactly on the way
  Fragment a, b, c;             // in one warp, shaped (m, kept k), (n, k) and (m, n)
  int64_t warps = 1;            // that issue it together, each for its own m rows
  bool reads_shared = false;    // B lies in shared memory, and A may; otherwise both are in registers
  bool takes_mn_major = false;  // an operand in shared memory need not have k as its last axis
  DType scale;                  // of its block scales, if it has any; `types` then has the instruction's own block

  int64_t m() const { return c.shape[0]; }
  int64_t n() const { return c.shape[1]; }
  int64_t k() const { return b.shape[1]; }
  int64_t kept_k() const { return a.shape[1]; }
  // How many instructions along k share one register of places, each in another pair of lanes.
  int64_t selectors() const { return types.a.bits == 8 ? 1 : 2; }

  // The same for whole tiles. The operands of one instruction lie in consecutive registers.
  Fragment a_tile(int64_t rows, int64_t depth, const WarpGrid& warps) const;
  Fragment b_tile(int64_t columns, int64_t depth, const WarpGrid& warps) const;
  Fragment places_tile(int64_t rows, int64_t words, const WarpGrid& warps) const;
  // Of one word of scales for each row of A, and for each column of B.
  Fragment a_scales_tile(int64_t rows, const WarpGrid& warps) const;
  Fragment b_scales_tile(int64_t columns, const WarpGrid& warps) const;
  Fragment c_tile(int64_t rows, int64_t columns, const WarpGrid& warps) const;
};

// Nothing if the target's matrix units cannot compute this product. Only AMD's heed `k_pack`: that many of their
// instructions then count as one, for which each lane holds a run along k that many times as long.
std::optional<MatrixInstruction> warp_instruction(MmaTypes types, const Target& target, int64_t k_pack = 1);
// One warp's part of 8 columns of a WGMMA.
std::optional<MatrixInstruction> warpgroup_instruction(MmaTypes types, const Target& target);
// mma.sync on float16 with float32 sums. All of NVIDIA's instructions lay their sums out as this one does.
MatrixInstruction nvidia_half_instruction();

Fragment transposed(Fragment layout);

}  // namespace tw
