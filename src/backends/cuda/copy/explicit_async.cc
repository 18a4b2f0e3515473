// Asynchronous operations that the user wrote keep the user's waits. What is added tells later passes when their tiles
// are in use.
#include <algorithm>
#include <bit>

#include "analysis/signals.h"
#include "backends/cuda/copy/row_copies.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/lower/expand_tiles.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

using namespace gpu;

// By the one thread that would have started it, and in order with that thread's TMA stores.
Block store_without_tma(Span span, const Expr& source, const Expr& destination, const Analyzer& known) {
  Block block = rewrite(expand_in_thread(make_call(span, Op::copy, {source, destination}), known),
                        [](const Stmt& stmt) -> std::optional<Block> {
                          if (stmt.as<For>() == nullptr) return std::nullopt;
                          For loop = *stmt.as<For>();
                          loop.kind = LoopKind::serial;
                          return Block{make_stmt(stmt.span(), loop)};
                        });
  block.push_back(make_call(span, Op::fence_proxy_async, {}, {{attr::global, true}}));
  return block;
}

// For each T.tma_copy, the rows of threads that issue it: all if it depends on the row, else the first to reach it.
std::unordered_map<Expr, Expr> issuing_rows(const Kernel& kernel) {
  std::unordered_map<Expr, Expr> result;
  if (kernel.threads[1] * kernel.threads[2] == 1 || !has_op(kernel.body, Op::tma_copy)) return result;
  const Uniformity uniformity(kernel);
  walk_with_threads(kernel.body, uniformity, uniformity.everyone(), [&](const Stmt& stmt, const Active& active) {
    const Expr copy = call_of(stmt, Op::tma_copy);
    if (!copy) return true;
    const bool is_own = uniformity.of_operands(stmt, active).has(Dependence::row);
    if (!is_own && active.differ_by_row(active.guard)) {
      throw UserError(stmt.span(), "one row of threads issues this T.tma_copy, but it is not known which rows reach it")
          .hint("put it under T.ws, or under a condition on the thread indices alone");
    }
    result[copy] = is_own ? make_bool(true) : equal(row_of(kernel), active.rows.hull().first);
    return false;
  });
  return result;
}

// TMA faults unless a box starts at a multiple of 16 bytes. Where only the user can know that it does, as with an
// offset that was loaded, the kernel tests it.
Expr with_column_tested(Span span, const Expr& call, Analyzer& known, Block& before) {
  Exprs args = call->args;
  Expr& region = args[args[0]->buffer->scope == Scope::global ? 0 : 1];
  const int64_t chunk = std::max(128 / region->buffer->type.total_bits(), 1);
  Exprs starts = region_starts(region);
  if (starts.empty() || known.divisible(starts.back(), chunk) || known.proves(not_equal(starts.back() % chunk, 0)))
    return call;
  const Expr column = make_var("column", starts.back()->type), is_aligned = equal(column % chunk, 0);
  const Attr message{attr::message, "T.tma_copy starts at a column that is no multiple of 16 bytes"};
  before = {make_stmt(span, Let{column, starts.back()}), make_call(span, Op::check, {is_aligned}, {message})};
  known.learn(before.front());
  known.assume(is_aligned);
  starts.back() = column;
  region = make_region(region->buffer, starts, region_extents(region));
  return with_args(call, args);
}

// A load from one of the `unfenced` tensors starts with a proxy fence.
Block lower_tma_copy(Span span, const Expr& call, const Tma& tma, const Kernel& kernel, const Analyzer& known,
                     const BufferSet& unfenced) {
  const Expr &source = call->args[0], &destination = call->args[1];
  // TMA faults on a store that starts before its tensor.
  Expr starts_inside = make_bool(true);
  for (const Expr& start : destination->buffer->scope == Scope::global ? region_starts(destination) : Exprs{}) {
    if (!known.proves(less_equal(0, start))) starts_inside = logical_and(starts_inside, less_equal(0, start));
  }
  Analyzer inside = known;
  inside.assume(starts_inside);
  if (const std::string obstacle = tma.obstacle(source, destination, inside); !obstacle.empty()) {
    throw UserError(span, "TMA cannot copy {} to {}: {}", source->buffer->name, destination->buffer->name, obstacle)
        .hint("use T.copy, which takes any region");
  }
  const ThreadRange threads = threads_at(kernel, known);
  Expr leader = is_leader(kernel, threads);
  if (const int64_t group = call->attrs.integer(attr::leader_threads); group != 0 && threads.made_of(warp_threads)) {
    leader = logical_and(equal(warp_index(kernel) % (group / warp_threads), 0), make_op(Op::elect, dtype::boolean));
  }
  Attrs attrs;
  if (const Attr* policy = call->attrs.find(attr::eviction_policy)) attrs.set(*policy);
  if (destination->buffer->scope == Scope::global) {
    Block body = tma.issue(span, source, destination, {}, attrs);
    if (!is_int(starts_inside, 1))
      body = {make_stmt(span, If{starts_inside, body, store_without_tma(span, source, destination, known)})};
    body.push_back(make_call(span, Op::bulk_commit));
    return guarded(span, leader, body);
  }
  if (call->args.size() < 3)
    throw UserError(span, "a TMA load needs a barrier").hint("pass barrier= from T.alloc_barrier");
  const Expr& barrier = call->args[2];
  // The first block of a pair multiplies for both, so it is the one to learn that their tiles have landed.
  const bool is_paired =
      kernel.attrs.flag(attr::paired) && allocations_in(kernel.body).at(barrier->buffer).flag(attr::for_cluster);
  if (is_paired && call->attrs.integer(attr::cluster_mask) != 0)
    throw UserError(span, "a load on a cluster barrier of a pair of blocks cannot multicast")
        .hint("use T.alloc_barrier");
  if (is_paired) attrs.set({attr::paired, true});
  Block loads = tma.issue(span, source, destination, barrier, attrs);
  if (const int64_t mask = call->attrs.integer(attr::cluster_mask); mask != 0) {
    const Expr rank = make_op(Op::cluster_rank, dtype::i32);
    const Expr outside = equal(make_op(Op::shift_right, dtype::i32, {make_int(mask), rank}) % 2, 0);
    loads = {make_stmt(span, If{equal(rank, std::countr_zero(static_cast<uint64_t>(mask))),
                                tma.issue(span, source, destination, barrier, attrs.with({attr::multicast, mask})),
                                guarded(span, outside, loads)})};
  }
  Exprs expected{barrier, make_int(region_bytes(source))};
  if (is_paired) expected.push_back(make_int(0));
  loads.insert(loads.begin(), make_call(span, Op::mbarrier_expect, expected));
  if (unfenced.has(source->buffer))
    loads.insert(loads.begin(), make_call(span, Op::fence_proxy_async, {}, {{attr::global, true}}));
  return guarded(span, leader, loads);
}

bool is_users_bulk_copy(Op op) { return op == Op::tma_copy || op == Op::tma_rows || op == Op::cancel_cluster; }

// A buffer that some wait of the user's may hand back, and the threads whose work uses it.
struct InFlight {
  Op wait;
  Buffer buffer;
  Access access;
  ThreadRange threads;
  Expr barrier;  // of a TMA load
};

// Whether a wait on `barrier` may be the one for this load.
bool may_announce(const Expr& barrier, const InFlight& load) {
  if (!load.barrier || storage(barrier->buffer) != storage(load.barrier->buffer)) return false;
  const std::optional<Ints> awaited = as_ints(first_element(barrier)), own = as_ints(first_element(load.barrier));
  return !awaited || !own || awaited == own;
}

std::vector<InFlight> find_in_flight(const Kernel& kernel, const Analyzer& outside) {
  std::vector<InFlight> found;
  walk_with_facts(kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) {
    const bool unawaited = stmt.as<Eval>() != nullptr && stmt.as<Eval>()->call->attrs.flag(attr::unawaited);
    for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
      if (access->buffer->scope == Scope::global || access->buffer->scope == Scope::local) return;
      InFlight work{Op::constant, storage(access->buffer), how, threads_at(kernel, known)};
      if (by == Op::cp_async || (by == Op::copy && unawaited)) work.wait = Op::cp_async_wait;
      if (is_users_bulk_copy(by)) work.wait = reads(how) ? Op::bulk_wait : Op::mbarrier_wait;
      if (is_users_bulk_copy(by) && !reads(how) &&
          stmt.as<Eval>()->call->args.size() > (by == Op::cancel_cluster ? 1 : 2))
        work.barrier = stmt.as<Eval>()->call->args.back();
      if (by == Op::gemm && unawaited) work.wait = Op::wgmma_wait;
      const bool is_new = std::ranges::none_of(found, [&](const InFlight& other) {
        return other.wait == work.wait && other.buffer == work.buffer && other.threads == work.threads &&
               (!other.barrier || !work.barrier || same(other.barrier, work.barrier));
      });
      if (work.wait != Op::constant && is_new) found.push_back(work);
    });
    return true;
  });
  return found;
}

// The tensors that the user's TMA copies touch, and those that the kernel writes in any other way.
struct GlobalUses {
  BufferSet by_tma, written;

  explicit GlobalUses(const Kernel& kernel) {
    walk_accesses(kernel.body, [&](const Expr& access, Access how, Op by) {
      if (access->buffer->scope != Scope::global) return;
      if (is_users_bulk_copy(by) || writes(how)) (is_users_bulk_copy(by) ? by_tma : written).add(access->buffer);
    });
  }
};

Kernel lower_kernel(const Kernel& kernel, const Analyzer& outside, const Tma& tma, const Target& target) {
  const std::vector<InFlight> in_flight = find_in_flight(kernel, outside);
  // Where TMA may meet plain writes in global memory, the user's proxy fences cover that too. If there are none, each
  // load of a written tensor gets one.
  const GlobalUses uses(kernel);
  const bool fences_global = uses.by_tma.meets(uses.written) || (!uses.by_tma.empty() && awaits_flag(kernel.body));
  const BufferSet unfenced = has_op(kernel.body, Op::fence_proxy_async) ? BufferSet() : uses.written;
  const std::unordered_map<Expr, Expr> rows = issuing_rows(kernel);
  // The buffers that a wait names must be visible to it, wherever they were allocated.
  Block body;
  const Block lowered =
      rewrite_with_facts(kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) -> std::optional<Block> {
        const Span span = stmt.span();
        if (const auto* alloc = stmt.as<Alloc>()) {
          if (alloc->attrs.has(attr::arrivals) && !target.has_mbarriers) {
            throw UserError(span, "mbarriers need sm_90 or later, and the target is {}", target.arch)
                .hint("use T.copy in a T.Pipelined loop");
          }
          if (std::ranges::count(in_flight, alloc->buffer, &InFlight::buffer) == 0 || alloc->pointer)
            return std::nullopt;
          Attrs attrs = alloc->attrs;
          for (const InFlight& work : in_flight) {
            if (work.buffer != alloc->buffer || attrs.has(attr::arrivals)) continue;
            if (work.wait == Op::mbarrier_wait) attrs.set({attr::lifetime, "from_start"});
            if (work.wait == Op::mbarrier_wait || work.wait == Op::bulk_wait)
              attrs.set({attr::alignment, std::max<int64_t>(attrs.integer(attr::alignment), 128)});
          }
          body.push_back(make_stmt(span, Alloc{alloc->buffer, {}, attrs}));
          return Block{};
        }
        const auto* eval = stmt.as<Eval>();
        if (eval == nullptr) return std::nullopt;
        const Expr& call = eval->call;
        if (call->op == Op::tma_copy) {
          if (!target.has_tma)
            throw UserError(span, "T.tma_copy needs sm_90 or later, and the target is {}", target.arch)
                .hint("use T.copy");
          Block block;
          Analyzer tested = known;
          const Expr copy = with_column_tested(span, call, tested, block);
          append(block, lower_tma_copy(span, copy, tma, kernel, tested, unfenced));
          return guarded(span, rows.empty() ? make_bool(true) : rows.at(call), block);
        }
        if (call->op == Op::tma_rows) {
          Block block = lower_row_copy(span, call, tma, known);
          if (unfenced.has(call->args[0]->buffer) && call->args[0]->buffer->scope == Scope::global)
            block.insert(block.begin(), make_call(span, Op::fence_proxy_async, {}, {{attr::global, true}}));
          return block;
        }
        if (call->op == Op::fence_proxy_async && fences_global)
          return Block{make_call(span, call->op, {}, {{attr::global, true}})};
        if (call->op == Op::copy && call->attrs.flag(attr::unawaited)) {
          Block block = as_async_loops(stmt, known);
          block.push_back(make_call(span, Op::cp_async_commit));
          return block;
        }
        Block block{stmt};
        for (const InFlight& work : in_flight) {
          if (work.wait != call->op) continue;
          if (work.wait == Op::mbarrier_wait) {
            // The barrier orders the accesses. But a tile that nothing reads again needs its storage until now.
            if (may_announce(call->args[0], work)) block.push_back(make_async_done(span, work.buffer, Access::none));
          } else if (!work.threads.overlaps(threads_at(kernel, known))) {
            continue;
          } else if (work.buffer->scope == Scope::fragment) {
            block.push_back(make_call(span, Op::pin_registers, {whole_region(work.buffer)}));
          } else {
            block.push_back(make_async_done(span, work.buffer, work.access));
          }
        }
        return block;
      });
  append(body, lowered);
  // A block's shared memory must outlive the stores that read it.
  if (std::ranges::count(in_flight, Op::bulk_wait, &InFlight::wait) != 0)
    body.push_back(make_call({}, Op::bulk_wait, {make_int(0)}, {{attr::read, true}}));
  for (const InFlight& work : in_flight) {
    if (work.wait == Op::bulk_wait) body.push_back(make_async_done({}, work.buffer, Access::none));
  }
  Kernel result = kernel;
  result.body = body;
  if (!in_flight.empty()) result.attrs.set({attr::hand_scheduled, true});
  return result;
}

}  // namespace

Function lower_explicit_async(const Function& fn, PassContext& context) {
  const Tma tma(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    return lower_kernel(kernel, known, tma, context.target);
  });
}

}  // namespace tw::cuda
