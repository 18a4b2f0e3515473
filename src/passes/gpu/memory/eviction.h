// Taking a tile out of shared memory where too many live at once, as a register allocator spills a value.
//
// An evicted tile has a home: the tensor that it mirrors (reloads.h), or else a new fragment. Each run of its uses
// between the crowded statements gets a short-lived tile of its own:
//
//     copy(x, S)                       copy(x, S_kept)
//     gemm(big, bigger, y)       ->    gemm(big, bigger, y)
//     gemm(S, w, z)                    alloc S; copy(S_kept, S); gemm(S, w, z)
#pragma once

#include <optional>
#include <string>

#include "analysis/liveness.h"
#include "analysis/uniformity.h"
#include "passes/gpu/memory/reloads.h"

namespace tw::gpu {

// Where a kernel's shared tiles take more than a budget.
class Crowding {
 public:
  Crowding(const Kernel& kernel, int64_t budget_bytes);  // the kernel must outlive this

  // Whether all threads run the blocks of `stmt` together, so that tiles may come and go inside it.
  bool is_open(const Stmt& stmt) const;
  // The most by which any statement in `stmt` passes the budget, of those at which `tile` lives; of all if it is null.
  int64_t excess_bytes(const Stmt& stmt, const Buffer& tile = {}) const;

  const Kernel& kernel;
  const Liveness liveness;

 private:
  Uniformity uniformity_;
  std::unordered_map<const StmtNode*, BufferSet> live_;
  int64_t budget_bytes_;
};

struct Eviction {
  Block body;
  bool takes_registers = false;
  double relief_bytes = 0;   // summed over the crowded statements
  double traffic_bytes = 0;  // that a block moves in addition
  std::string remark;
};

// Needs: a tile that only synchronous operations use, by its own name. Nothing if evicting it would not help.
std::optional<Eviction> evict(const Buffer& tile, const Crowding& crowding, const Origins& origins);

}  // namespace tw::gpu
