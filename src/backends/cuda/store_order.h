// Ordering TMA stores with the other statements that use their tensor, their rivals. A TMA store lands some time after
// it is issued, and through a proxy of its own, so each rival stands between a wait and a fence:
//
//     for k: tma_store(Y[k])          for k: tma_store(Y[k])
//     Y[tail] = ...             ->    wait until landed; barrier; Y[tail] = ...; proxy fence; barrier
#pragma once

#include <optional>

#include "analysis/threads.h"
#include "passes/options.h"

namespace tw::cuda {

// TMA stores land in any order, even those of one thread, unless it waits like this between them.
inline Stmt wait_until_landed(Span span) { return make_call(span, Op::bulk_wait, {make_int(0)}); }

// Whether `between_stores` can give these threads a barrier of their own.
bool can_order_stores(const Kernel& kernel, ThreadRange threads, const Options& options);

// The outermost statements that use `tensor` and hold none of `stores`. Nothing if one of them runs in other threads
// than the stores, or in each trip of a loop beside them.
std::optional<Block> find_rivals(const Kernel& kernel, const Analyzer& known, const Buffer& tensor, const Block& stores,
                                 const Options& options);

// `rival`, after the TMA stores that `threads` have issued and before those that they will.
Block between_stores(const Block& rival, ThreadRange threads);

}  // namespace tw::cuda
