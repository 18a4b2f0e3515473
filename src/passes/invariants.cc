#include "passes/invariants.h"

#include <algorithm>

#include "ir/text.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw {
namespace {

template <Op... ops>
bool calls_none_of(const Stmt& stmt) {
  const auto* eval = stmt.as<Eval>();
  return eval == nullptr || ((eval->call->op != ops) && ...);
}

template <Op... ops>
bool is_no_tile_op_but(const Stmt& stmt) {
  const auto* eval = stmt.as<Eval>();
  return eval == nullptr || info(eval->call->op).effect != Effect::tile || !calls_none_of<ops...>(stmt);
}

// Null unless `stmt` allocates a buffer of this scope.
const Alloc* allocation_in(Scope scope, const Stmt& stmt) {
  const auto* alloc = stmt.as<Alloc>();
  return alloc != nullptr && alloc->buffer->scope == scope ? alloc : nullptr;
}

template <AttrId id>
bool fragment_has(const Stmt& stmt) {
  const Alloc* alloc = allocation_in(Scope::fragment, stmt);
  return alloc == nullptr || alloc->attrs.has(id);
}

bool is_static_if_parallel(const Stmt& stmt) {
  const auto* loop = stmt.as<Parallel>();
  return loop == nullptr || as_ints(loop->extents).has_value();
}

bool is_planned_if_gemm(const Stmt& stmt) {
  const Expr gemm = call_of(stmt, Op::gemm);
  return !gemm || (gemm->attrs.has(attr::unit) && gemm->attrs.has(attr::warps));
}

bool has_own_wait_if_wgmma(const Stmt& stmt) {
  const Attrs& attrs = attrs_of(stmt);
  return attrs.text(attr::unit) != "wgmma" || attrs.flag(attr::unawaited) || attrs.has(attr::token);
}

bool is_counted_if_wait(const Stmt& stmt) {
  const bool is_wait = call_of(stmt, Op::wgmma_wait) || call_of(stmt, Op::cp_async_wait);
  return !is_wait || !stmt.as<Eval>()->call->args.empty();
}

bool is_no_ring_op(const Stmt& stmt) { return stmt.as<Eval>() == nullptr || !attrs_of(stmt).has(attr::ring); }
bool is_ring_op_if_tile_op(const Stmt& stmt) { return !is_no_ring_op(stmt) || is_no_tile_op_but<>(stmt); }

bool is_not_parallel(const Stmt& stmt) { return stmt.as<Parallel>() == nullptr; }
bool is_no_fragment(const Stmt& stmt) { return allocation_in(Scope::fragment, stmt) == nullptr; }

bool is_not_vectorized(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return loop == nullptr || loop->kind != LoopKind::vectorized;
}

bool has_one_thread_if_kernel(const Stmt& stmt) {
  const auto* kernel = stmt.as<Kernel>();
  return kernel == nullptr || std::ranges::max(kernel->threads) == 1;
}

bool is_placed_if_shared(const Stmt& stmt) {
  const Alloc* alloc = allocation_in(Scope::shared, stmt);
  return alloc == nullptr || alloc->buffer->base || alloc->pointer || alloc->attrs.has(attr::offset_bytes) ||
         alloc->attrs.has(attr::run_time_slot);
}

bool is_sized_if_kernel(const Stmt& stmt) {
  const auto* kernel = stmt.as<Kernel>();
  return kernel == nullptr || kernel->attrs.has(attr::shared_bytes);
}

bool is_real_if_barrier(const Stmt& stmt) {
  return !attrs_of(stmt).flag(attr::widen) && !attrs_of(stmt).flag(attr::converge);
}

bool is_not_swizzled(const Stmt& stmt) {
  const Alloc* alloc = allocation_in(Scope::shared, stmt);
  return alloc == nullptr || alloc->attrs.integer(attr::swizzle_bytes) == 0;
}

}  // namespace

void verify_invariants(const Function& fn, std::span<const Invariant> invariants) {
  const auto check = [&](const Stmt& stmt) {
    for (const Invariant& invariant : invariants) {
      if (invariant.holds(stmt)) continue;
      const std::string text = to_string(Block{stmt});
      throw InternalError("it must leave {}, but left\n  {}", invariant.text, text.substr(0, text.find('\n')));
    }
  };
  walk(fn.body, [&](const Stmt& stmt) {
    if (stmt.as<Kernel>() != nullptr) walk({stmt}, check);
  });
}

namespace leaves {

const Invariant no_sparse_gemm{"no sparse gemm", calls_none_of<Op::gemm_sparse>};

const Invariant only_plannable_tile_ops{"no fill, transpose, im2col or cluster_copy",
                                        calls_none_of<Op::fill, Op::transpose, Op::im2col, Op::cluster_copy>};
const Invariant static_parallel_loops{"static extents on each parallel loop", is_static_if_parallel};
const Invariant threads_of_fragments{"[threads] on each fragment", fragment_has<AttrId::threads>};

const Invariant layouts_of_fragments{"a [layout] on each fragment", fragment_has<AttrId::layout>};
const Invariant planned_gemms{"a [unit] and [warps] on each gemm", is_planned_if_gemm};
const Invariant no_reduction{"no reduction, scan or reducer",
                             calls_none_of<Op::reduce, Op::scan, Op::thread_allreduce, Op::reducer_init,
                                           Op::reducer_update, Op::reducer_finalize>};

const Invariant no_explicit_tma{"no tma_copy", calls_none_of<Op::tma_copy>};
const Invariant explicit_wgmma_waits{"a [token] on each WGMMA that the user does not await", has_own_wait_if_wgmma};
const Invariant counted_waits{"a count on each wait", is_counted_if_wait};

const Invariant no_parallel_loop{"no parallel loop", is_not_parallel};
const Invariant no_fragment{"no fragment", is_no_fragment};
const Invariant no_tile_op_but_rings{"no tile op but those of rings", is_ring_op_if_tile_op};
const Invariant no_tile_op_but_gemm{"no tile op but gemm", is_no_tile_op_but<Op::gemm>};
const Invariant no_vectorized_loop{"no vectorized loop", is_not_vectorized};
const Invariant one_thread{"one thread in each kernel", has_one_thread_if_kernel};

const Invariant placed_shared_buffers{"a place for each shared buffer", is_placed_if_shared};
const Invariant sized_shared_memory{"[shared_bytes] on each kernel", is_sized_if_kernel};

const Invariant no_ring_op{"no ring op", is_no_ring_op};
const Invariant only_real_barriers{"nothing marked [widen] or [converge]", is_real_if_barrier};

const Invariant no_swizzle{"no swizzled buffer", is_not_swizzled};

}  // namespace leaves
}  // namespace tw
