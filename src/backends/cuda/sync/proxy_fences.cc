// TMA and wgmma reach shared memory through the asynchronous proxy, which sees a plain write only after the writing
// thread has fenced it (PTX manual, "Async proxy"). The fence goes straight after the write, so that it comes before
// whichever barrier hands the tile over, ours or the user's.
#include <algorithm>

#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

// Whether another thread may learn here that a tile is ready. A thread's wait for its own copies tells nobody.
bool may_hand_over(const Stmt& stmt) {
  const auto* eval = stmt.as<Eval>();
  if (eval != nullptr && info(eval->call->op).completion == Completion::copy_group) return false;
  return effects_of(stmt).syncs || has_op({stmt}, Op::ring_release);
}

bool is_async_loop(const Stmt& stmt) { return stmt.as<For>() != nullptr && stmt.as<For>()->attrs.flag(attr::async); }

BufferSet reached(const Block& block) {
  BufferSet buffers;
  walk_accesses(block, [&](const Expr& access, Access, Op by) {
    if (info(by).proxy == Proxy::async && access->buffer->scope == Scope::shared) buffers.add(access->buffer);
  });
  return buffers;
}

// A thread that leaves its arrival to its cp.async copies never sees them land, so those who await them fence instead.
// The fence is slow, so it comes after the threads' own reads: a producer may be about to replace what they read.
Block with_fences_after_waits(const Block& block, const BufferSet& barriers) {
  Block result;
  bool is_due = false;
  for (const Stmt& stmt : block) {
    const bool is_own_work = is_collective(stmt) && reached({stmt}).empty() && !effects_of(stmt).is_fence();
    if (is_due && !is_own_work) result.push_back(make_call(stmt.span(), Op::fence_proxy_async));
    result.push_back(map_blocks(stmt, [&](const Block& inner) { return with_fences_after_waits(inner, barriers); }));
    const Expr wait = call_of(stmt, Op::mbarrier_wait);
    is_due = (is_due && is_own_work) || (wait && barriers.has(wait->args[0]->buffer));
  }
  if (is_due) result.push_back(make_call(block.back().span(), Op::fence_proxy_async));
  return result;
}

Block fence_awaited_copies(const Block& block) {
  BufferSet barriers, copied;
  walk(block, [&](const Stmt& stmt) {
    if (const Expr arrive = call_of(stmt, Op::cp_async_arrive)) barriers.add(arrive->args[0]->buffer);
    if (is_async_loop(stmt) || call_of(stmt, Op::cp_async)) copied.add(effects_of(stmt).writes);
  });
  if (barriers.empty() || !copied.meets(reached(block))) return block;
  return with_fences_after_waits(block, barriers);
}

class Fencer {
 public:
  explicit Fencer(const Kernel& kernel) : kernel_(kernel), allocations_(allocations_in(kernel.body)) {}

  // `later` has the buffers that the proxy may reach after this block.
  Block visit(const Block& block, BufferSet later) const {
    Block reversed;
    bool fence_follows = false;  // with only plain writes in between
    for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
      const BufferSet own = reached({*stmt});
      BufferSet around = later;
      if (stmt->as<If>() == nullptr) add(around, own);
      if (is_role(*stmt, kernel_)) add(around, reached(kernel_.body));
      const bool is_plain = own.empty() && !may_hand_over(*stmt);
      if (is_plain || is_collective(*stmt)) {
        if (!fence_follows && writes_for_proxy(*stmt, later)) {
          reversed.push_back(make_call(stmt->span(), Op::fence_proxy_async));
          fence_follows = true;
        }
        fence_follows &= is_plain && !effects_of(*stmt).jumps;
        reversed.push_back(*stmt);
      } else {
        fence_follows = static_cast<bool>(call_of(*stmt, Op::fence_proxy_async));
        reversed.push_back(map_blocks(*stmt, [&](const Block& inner) { return visit(inner, around); }));
      }
      add(later, own);
    }
    return {reversed.rbegin(), reversed.rend()};
  }

 private:
  static void add(BufferSet& to, const BufferSet& more) {
    for (const Buffer& buffer : more) to.add(buffer);
  }

  // A cp.async writes when it is done, not when it starts.
  bool writes_for_proxy(const Stmt& stmt, const BufferSet& later) const {
    const Block plain =
        rewrite({stmt}, [&](const Stmt& part) { return is_async_loop(part) ? std::optional(Block{}) : std::nullopt; });
    bool found = false;
    walk_accesses(plain, [&](const Expr& access, Access how, Op by) {
      const Buffer& written = storage(access->buffer);
      if (!writes(how) || written->scope != Scope::shared || info(by).proxy != Proxy::generic ||
          info(by).engine == Engine::cp_async)
        return;
      const Attrs& attrs = allocations_.at(written);
      found |= std::ranges::any_of(later, [&](const Buffer& other) {
        const Attrs& others = allocations_.at(other);
        return other == written ? !attrs.flag(attr::self_ordered)
                                : !others.flag(attr::self_ordered) && others.has(attr::lifetime) &&
                                      bytes_of(written, attrs).overlaps(bytes_of(other, others));
      });
    });
    return found;
  }

  const Kernel& kernel_;
  Allocations allocations_;
};

}  // namespace

Function insert_proxy_fences(const Function& fn, PassContext& context) {
  if (!context.target.has_tma) return fn;
  return rewrite_kernels(fn, [](const Kernel& kernel) {
    Kernel result = kernel;
    result.body = fence_awaited_copies(Fencer(kernel).visit(kernel.body, {}));
    return result;
  });
}

}  // namespace tw::cuda
