// What a phase can promise of every kernel that it leaves. The back ends' lists say which phase promises what.
#pragma once

#include <span>
#include <string_view>

#include "ir/stmt.h"

namespace tw {

struct Invariant {
  std::string_view text;            // completes "must leave"
  bool (*holds)(const Stmt& stmt);  // asked of each kernel, and of each statement inside one
};

// Throws an InternalError that shows the first statement to break one.
void verify_invariants(const Function& fn, std::span<const Invariant> invariants);

namespace leaves {

extern const Invariant no_sparse_gemm;

extern const Invariant only_plannable_tile_ops;
extern const Invariant static_parallel_loops;
extern const Invariant threads_of_fragments;

extern const Invariant layouts_of_fragments;
extern const Invariant planned_gemms;
extern const Invariant no_reduction;

extern const Invariant no_explicit_tma;
extern const Invariant explicit_wgmma_waits;
extern const Invariant counted_waits;

extern const Invariant no_parallel_loop;
extern const Invariant no_fragment;
extern const Invariant no_tile_op_but_rings;
extern const Invariant no_tile_op_but_gemm;
extern const Invariant no_vectorized_loop;
extern const Invariant one_thread;

extern const Invariant placed_shared_buffers;
extern const Invariant sized_shared_memory;

extern const Invariant no_ring_op;
extern const Invariant only_real_barriers;

extern const Invariant no_swizzle;

}  // namespace leaves
}  // namespace tw
