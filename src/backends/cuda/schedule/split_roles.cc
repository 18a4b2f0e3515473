// The kernel's own threads keep it as it is, without the blocks that are delegated to added roles. Each of those roles
// runs the slice of the kernel that leads to its blocks. Every role counts its own way round each ring, so trip counts,
// conditions and outer loops need no care: all of them meet the same slots in the same order.
#include <map>

#include "analysis/slice.h"
#include "backends/cuda/copy/tma.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/schedule/occupancy.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "support/error.h"

namespace tw::cuda {
namespace {

using namespace gpu;

// One role's position in a ring. It starts one step before the first slot.
struct Cursor {
  Buffer barriers, slot, phase;
  int64_t depth;
  int64_t fillers;  // the arrivals that make a slot full

  static Expr get(const Buffer& scalar) { return make_load(scalar, {make_int(0)}); }
  static Stmt set(Span span, const Buffer& scalar, const Expr& value) {
    return make_store(span, scalar, {make_int(0)}, value);
  }

  Expr current() const { return depth == 1 ? make_int(0) : get(slot); }
  Expr full() const { return element_region(barriers, {current()}); }
  Expr empty(bool previous = false) const {
    return element_region(
        barriers, {(previous ? make_select(equal(current(), 0), make_int(depth), current()) - 1 : current()) + depth});
  }
  Block advance(Span span) const {
    const Stmt flip = set(span, phase, get(phase) ^ 1);
    if (depth == 1) return {flip};
    return {set(span, slot, get(slot) + 1),
            make_stmt(span, If{equal(get(slot), depth), {set(span, slot, make_int(0)), flip}, {}})};
  }
};

// Turns the ring ops of one role into mbarrier operations.
class RoleWriter {
 public:
  // `threads` work in the role. They are numbered from 0 here.
  RoleWriter(const Block& storage, const Kernel& kernel, int64_t threads, bool is_own = false)
      : kernel_(kernel), threads_(threads), is_own_(is_own) {
    for (const Stmt& stmt : storage) {
      const Alloc& alloc = *stmt.as<Alloc>();
      if (!alloc.attrs.has(attr::arrivals)) continue;
      const std::string name = alloc.buffer->name.substr(0, alloc.buffer->name.rfind('_'));
      const Ints arrivals = alloc.attrs.integers(attr::arrivals);
      const int64_t depth = std::ssize(arrivals) / 2;
      const auto scalar = [&](const char* suffix, int64_t value) {
        Buffer buffer = add_temporary(cursor_storage_, {}, name + suffix, dtype::i32, Scope::local, {1});
        cursor_storage_.push_back(Cursor::set({}, buffer, make_int(value)));
        return buffer;
      };
      cursors_[alloc.attrs.integer(attr::ring)] = {alloc.buffer, depth > 1 ? scalar("_slot", depth - 1) : Buffer(),
                                                   scalar("_phase", 1), depth, arrivals[0]};
    }
  }

  Block write(const Block& block) const {
    const Block lowered = rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* eval = stmt.as<Eval>();
      if (eval == nullptr || !eval->call->attrs.has(attr::ring)) return std::nullopt;
      return lower(stmt.span(), eval->call, cursors_.at(eval->call->attrs.integer(attr::ring)));
    });
    Block result = cursor_storage_;
    append(result, rewrite_exprs(lowered, [&](const Expr& expr) {
             return expr->op == Op::ring_slot ? cursors_.at(expr->attrs.integer(attr::ring)).current() : expr;
           }));
    return result;
  }

  Block in_one_thread(Span span, Block block) const {
    return threads_ == 1 ? block : guarded(span, is_leader(kernel_, {0, threads_}), std::move(block));
  }

 private:
  // One lane arrives for its warp, whose other lanes may have used the slot too.
  Block arrive_by_warps(Span span, const Expr& barrier, bool follows_lanes) const {
    const Stmt arrive = make_call(span, Op::mbarrier_arrive, {barrier});
    if (threads_ == 1) return {arrive};
    Block block = follows_lanes ? Block{make_call(span, Op::sync_warp)} : Block{};
    append(block, guarded(span, equal(kernel_.thread_vars[0] % warp_threads, 0), {arrive}));
    return block;
  }

  Block lower(Span span, const Expr& call, const Cursor& ring) const {
    const bool by_threads = call->attrs.flag(attr::by_threads);
    Block block;
    if (call->op == Op::ring_acquire) {
      block = ring.advance(span);
      const Stmt wait = make_call(span, Op::mbarrier_wait, {ring.empty(), Cursor::get(ring.phase) ^ 1});
      const int64_t bytes = call->attrs.integer(attr::slot_bytes);
      // Only those who fill a slot may wait for it. The ring goes on without the others, and one that fell a phase
      // behind would wait for a parity that has come and gone.
      Block by_leader;
      (bytes != 0 && ring.fillers == 1 ? by_leader : block).push_back(wait);
      if (bytes != 0) {
        by_leader.push_back(
            make_call(span, Op::mbarrier_expect, {ring.full(), make_int(bytes)}, {{attr::arrive, true}}));
        append(block, in_one_thread(span, by_leader));
      }
    } else if (call->attrs.flag(attr::after_mmas)) {
      block.push_back(make_call(span, Op::tcgen05_commit, {call->op == Op::ring_commit ? ring.full() : ring.empty()}));
    } else if (call->op == Op::ring_drain) {
      block.push_back(make_call(span, Op::mbarrier_wait, {ring.empty(), Cursor::get(ring.phase)}));
    } else if (call->op == Op::ring_commit) {
      if (by_threads) return {make_call(span, Op::cp_async_arrive, {ring.full()})};
      if (is_own_) return arrive_by_warps(span, ring.full(), true);
    } else if (call->op == Op::ring_wait) {
      block = ring.advance(span);
      block.push_back(make_call(span, Op::mbarrier_wait, {ring.full(), Cursor::get(ring.phase)}));
    } else {
      block = arrive_by_warps(span, ring.empty(call->attrs.flag(attr::lag)), by_threads);
    }
    return block;
  }

  const Kernel& kernel_;
  int64_t threads_;
  bool is_own_;  // they are the kernel's own threads
  std::map<int64_t, Cursor> cursors_;
  Block cursor_storage_;
};

// The code of an added role, whose working threads are `threads`.
Block write_added_role(int64_t role, ThreadRange threads, const Block& storage, const Block& body,
                       const Kernel& kernel) {
  const auto is_root = [&](const Stmt& stmt) { return delegated_to(stmt) == role || call_of(stmt, Op::pdl_sync); };
  const BufferSet rings = effects_of(storage).writes;
  const auto is_stable = [&](const Buffer& buffer) { return buffer->scope == Scope::global || rings.has(buffer); };
  const std::optional<Block> control = slice(body, {is_root, is_stable, true});
  TW_CHECK(control.has_value());
  const RoleWriter writer(storage, kernel, threads.count);
  Block code = writer.write(rewrite(*control, [&](const Stmt& stmt) -> std::optional<Block> {
    if (call_of(stmt, Op::tma_load)) return writer.in_one_thread(stmt.span(), {stmt});
    return delegated_to(stmt) != 0 ? std::optional(stmt.as<If>()->then) : std::nullopt;
  }));
  if (threads.count == 1) return guarded({}, is_leader(kernel, {threads.first, warp_threads}), code);
  // The copies must land before their threads leave.
  append(code, {make_call({}, Op::cp_async_commit), make_call({}, Op::cp_async_wait, {make_int(0)})});
  const Expr &thread = kernel.thread_vars[0], own = make_var("role_thread");
  Block result{make_stmt({}, Let{own, thread - threads.first}),
               make_call({}, Op::assume, {ThreadRange{0, threads.count}.has(own)})};
  append(result, rewrite_exprs(code, [&](const Expr& expr) {
           if (expr->op == Op::warp_uniform) return warp_index(kernel) - threads.first / warp_threads;
           return expr == thread ? own : expr;
         }));
  return guarded({}, ThreadRange{threads.first / warp_threads, threads.count / warp_threads}.has(warp_index(kernel)),
                 result);
}

Block write_own_role(const Block& storage, const Block& body, const Kernel& kernel) {
  const Block own = rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
    if (delegated_to(stmt) != 0) return Block{};
    const Expr sync = call_of(stmt, Op::sync_threads);
    if (!sync || !sync->args.empty()) return std::nullopt;
    return Block{make_call(stmt.span(), Op::sync_threads, make_ints({0, kernel.threads[0]}))};
  });
  return RoleWriter(storage, kernel, kernel.threads[0], true).write(own);
}

}  // namespace

Function split_roles(const Function& fn, PassContext& /*context*/) {
  return rewrite_kernels(fn, [&](const Kernel& kernel) {
    if (!kernel.attrs.has(attr::roles)) return kernel;
    Kernel result = kernel;
    result.body.clear();
    result.threads[0] += added_threads(kernel);
    result.attrs = kernel.attrs.without(attr::roles);
    const Block body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (stmt.as<Alloc>() == nullptr || !stmt.as<Alloc>()->attrs.has(attr::ring)) return std::nullopt;
      result.body.push_back(stmt);
      return Block{};
    });
    Block added, own{make_call({}, Op::assume, {less(kernel.thread_vars[0], kernel.threads[0])})};
    if (const int64_t registers = kernel.attrs.integer(attr::consumer_registers); registers != 0) {
      added.push_back(make_call({}, Op::set_max_registers, {make_int(kernel.attrs.integer(attr::producer_registers))}));
      own.push_back(make_call({}, Op::set_max_registers, {make_int(registers)}, {{attr::increase, true}}));
    }
    int64_t role = 0, first = kernel.threads[0];
    for (const int64_t threads : kernel.attrs.integers(attr::roles)) {
      append(added, write_added_role(++role, {first, threads}, result.body, body, kernel));
      first += round_up(threads, warp_threads);
    }
    append(own, write_own_role(result.body, body, kernel));
    const Expr is_added = less_equal(kernel.threads[0] / warp_threads, warp_index(kernel));
    result.body.push_back(make_stmt({}, If{is_added, added, own, {{attr::role, true}}}));
    return result;
  });
}

}  // namespace tw::cuda
