// Ordering TMA stores with the other statements that use their tensor, their rivals. A TMA store lands some time after
// it is issued, and through a proxy of its own, so each rival stands between a wait and a fence:
//
//     for k: tma_store(Y[k])          for k: tma_store(Y[k])
//     Y[tail] = ...             ->    wait until landed; barrier; Y[tail] = ...; proxy fence; barrier
#pragma once

#include <optional>

#include "analysis/threads.h"
#include "backends/cuda/mma/gemm.h"

namespace tw::cuda {

// TMA stores land in any order, even those of one thread, unless it waits like this between them.
inline Stmt wait_until_landed(Span span) { return make_call(span, Op::bulk_wait, {make_int(0)}); }

// Whether `between_stores` can give these threads a barrier of their own.
inline bool can_order_stores(const Kernel& kernel, ThreadRange threads) {
  return threads.count == kernel.threads[0] || threads.made_of(warp_threads);
}

struct Rivals {
  Block statements;     // the outermost that use the tensor and hold none of the stores
  bool in_other_roles;  // or stores are
};

// Nothing if the threads of two statements overlap in part, or a rival runs in each trip of a loop beside a store.
std::optional<Rivals> find_rivals(const Kernel& kernel, const Analyzer& known, const Buffer& tensor,
                                  const Block& stores);

// `rival`, after the TMA stores that its threads have issued and before those that they will.
Block between_stores(const Block& rival);

// Another role can come after a store only by a signal. So a thread whose variable `is_storing` is set waits for its
// stores before its next one.
Block landing_before_signals(const Block& block, const Expr& is_storing);

}  // namespace tw::cuda
