// How a kernel overlaps its loads, its MMAs and its other work. `choose_plan` only decides, and `apply_plan` only
// rewrites: it makes no choice that could fail to fit.
#pragma once

#include <string>
#include <vector>

#include "analysis/effects.h"
#include "backends/cuda/copy/tma.h"
#include "passes/pass.h"

namespace tw::cuda {

// The numbers of the added roles.
inline constexpr int64_t producer_role = 1, store_role = 2;

// The statements that the kernel's own threads run.
Block without_delegated(const Block& block);

// How accumulators reach their tensors.
enum class Stores : uint8_t {
  by_role,    // those of a pipelined loop through a shared tile, which an added role stores; the others in panels
  in_panels,  // each warp stores its own rows by TMA, through two small tiles
  by_threads,
};

// A load that the producer issues, into a ring of this many slots.
struct RingLoad {
  Stmt stmt;
  Engine engine;  // TMA, or cp.async in all the producer's threads
  int64_t slots;
  int64_t threads = 1;  // that it keeps busy
};

// The loads that the kernel's own threads issue by cp.async.
struct CopyStages {
  int64_t most = 0;          // slots of a tile; with 0, the loads are plain ones
  bool starts_early = true;  // a load outside any pipeline goes to the top of its loop
  bool deepens = false;      // a pipeline may get more slots than it asks for
};

// How far the WGMMAs of one iteration may run on into the next.
enum class Carry : uint8_t { none, to_first_mma, through_mmas };

// The schedule of a loop with WGMMAs. Its statements are numbered as `Iteration` numbers them.
struct LoopOrder {
  std::vector<int> order;    // empty if the loop stays as it was written
  std::vector<int> delayed;  // these run for the previous iteration, so the loop gets a prologue and an epilogue
  Carry carry = Carry::none;
  BufferSet doubled;             // even and odd iterations each have a copy of these
  bool is_unrolled = false;      // by two, since registers cannot be chosen at run time
  double cycles = 0;             // of an iteration, by the model
  bool is_worth_blocks = false;  // it beats the written order even if only one block stays resident
};

struct Occupancy {
  int64_t blocks = 0;                                      // on a multiprocessor; 0 leaves that to ptxas
  bool is_persistent = false;                              // each block loops over tiles
  int64_t producer_registers = 0, consumer_registers = 0;  // 0 if none move between the roles
};

struct Plan {
  Stores stores = Stores::by_threads;
  std::vector<RingLoad> rings;  // if there are any, the kernel gets a producer
  CopyStages copies;
  std::vector<LoopOrder> loops;  // for each of `loops_with_mmas`
  Occupancy occupancy;
  int64_t shared_bytes = 0, registers = 0;  // that it is expected to need
};

// What every step needs to know of a kernel's surroundings.
struct Surroundings {
  Span span;
  const Analyzer& known;
  Tma& tma;
};

// The context gets the reason for each faster plan that was passed over.
Plan choose_plan(const Kernel& kernel, const Surroundings& around, PassContext& context);
Kernel apply_plan(const Kernel& kernel, const Plan& plan, const Surroundings& around, PassContext& context);

std::string to_string(const Plan& plan);

}  // namespace tw::cuda
