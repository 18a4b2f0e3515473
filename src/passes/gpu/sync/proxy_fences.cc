// TMA and WGMMA reach shared memory through the asynchronous proxy, which is ordered with a thread's plain accesses
// only by a fence in that thread (PTX manual, "Async proxy"). That holds for reads too: a barrier does not wait for a
// thread's earlier loads, and on a busy multiprocessor TMA overwrites a tile while an ldmatrix of it is still queued.
//
// The walk carries the accesses that have had no fence, up to the statement that may hand their tile over: a use by the
// proxy, the release of a ring's slot, or a signal to other code. The fence goes before the last barrier of ours on the
// way there, since that is where the other threads learn of the access, and otherwise before that statement.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/hazards.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/sync/synchronize.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

struct PlainAccess {
  Buffer buffer;
  bool writes;
  const StmtNode* barrier = nullptr;  // the last one of ours that has told other threads of it
  bool is_fenced = false;             // since that barrier

  bool operator==(const PlainAccess&) const = default;
};

struct Unfenced {
  std::vector<PlainAccess> accesses;

  void add(const PlainAccess& access) {
    if (std::ranges::count(accesses, access) == 0) accesses.push_back(access);
  }
  void merge(const Unfenced& other) {
    for (const PlainAccess& access : other.accesses) add(access);
  }
  bool operator==(const Unfenced&) const = default;

  void pass_fence() {
    for (PlainAccess access : std::exchange(accesses, {})) {
      access.is_fenced = true;
      if (access.barrier != nullptr) add(access);
    }
  }

  // A barrier takes over from an earlier one if it is for the same threads, or for all.
  void pass_barrier(const Stmt& barrier) {
    const Expr& call = barrier.as<Eval>()->call;
    for (PlainAccess access : std::exchange(accesses, {})) {
      const bool takes_over = access.barrier == nullptr || (call->op == Op::sync_threads && call->args.empty()) ||
                              same(call, std::get<Eval>(access.barrier->data).call);
      if (takes_over) access.barrier = barrier.get();
      if (!takes_over || !access.is_fenced) add(access);
    }
  }
};

// Positions count statements, parents first.
struct ProxyUse {
  int last = -1, last_write = -1;  // each reaches to the end of the loops around it
  bool is_loaded_by_user = false;
};

class Fencer : public ForwardWalk<Unfenced> {
 public:
  explicit Fencer(const Block& body) : allocations_(allocations_in(body)) { number(body, false); }

  // A walk finds the barriers that need a fence only once it has passed them, so the next one places those.
  Block run(const Block& body) {
    if (by_proxy_.empty()) return body;
    for (;;) {
      const size_t known = fenced_barriers_.size();
      Unfenced state;
      Block result = visit(body, state);
      if (fenced_barriers_.size() == known) return result;
    }
  }

 private:
  void number(const Block& block, bool in_role, int loop_end = -1, bool is_delegated = false) {
    for (const Stmt& stmt : block) {
      // A role may run before any statement of another.
      const int position = ++count_;
      const auto [entry, is_new] = positions_.try_emplace(stmt.get(), position);
      if (in_role) entry->second = 0;
      int end = std::max(loop_end, position);
      if (is_loop(stmt) && loop_end < 0) walk({stmt}, [&](const Stmt&) { ++end; });
      for_each_use(stmt, false, [&](const MemoryUse& use) {
        if (use.proxy != Proxy::async || use.buffer()->scope != Scope::shared) return;
        ProxyUse& found = by_proxy_[use.buffer()];
        found.last = std::max(found.last, end);
        if (writes(use.how))
          found.last_write = std::max(found.last_write, end), found.is_loaded_by_user |= !is_delegated;
      });
      if (const Expr arrive = call_of(stmt, Op::cp_async_arrive)) copy_barriers_.add(arrive->args[0]->buffer);
      if (attrs_of(stmt).flag(attr::async) || call_of(stmt, Op::cp_async)) copied_.add(effects_of(stmt).writes);
      for_each_block(stmt, [&](const Block& inner) {
        number(inner, in_role || is_role(stmt), is_loop(stmt) ? end : loop_end,
               is_delegated || delegated_to(stmt) != 0);
      });
    }
  }

  // Whether the proxy's use of `other` must be ordered with a plain write of `written`.
  bool meets(const Buffer& written, const Buffer& other) const {
    const Attrs& others = allocations_.at(other);
    if (others.flag(attr::self_ordered)) return false;
    return other == written || (others.has(attr::lifetime) &&
                                bytes_of(written, allocations_.at(written)).overlaps(bytes_of(other, others)));
  }

  // Remembers an access that the proxy may meet from `position` on.
  void note(const Buffer& buffer, Access how, int position, Unfenced& state) const {
    if (buffer->scope != Scope::shared) return;
    const auto comes_later = [&](const auto& entry) {
      return entry.second.last >= position && meets(buffer, entry.first);
    };
    if (writes(how) && std::ranges::any_of(by_proxy_, comes_later)) state.add({buffer, true});
    const auto found = by_proxy_.find(buffer);
    if (how == Access::read && found != by_proxy_.end() && found->second.last_write >= position)
      state.add({buffer, false});
  }

  // A thread that leaves its arrival to its cp.async copies never sees them land, so those who await them fence.
  BufferSet awaited_copies(const Stmt& stmt) const {
    if (call_of(stmt, Op::ring_wait) && attrs_of(stmt).flag(attr::by_threads)) return effects_of(stmt).writes;
    const Expr wait = call_of(stmt, Op::mbarrier_wait);
    return wait && copy_barriers_.has(wait->args[0]->buffer) ? copied_ : BufferSet();
  }

  // What a statement, with those inside it, may hand over.
  struct HandOver {
    BufferSet to_proxy, released;
    bool signals = false;
    bool changes_state = false;  // it has a barrier, a fence or a wait that the walk must see
  };

  void find_hand_overs(const Stmt& stmt, HandOver& found) const {
    if (delegated_to(stmt) != 0) return;
    if (call_of(stmt, Op::ring_release)) found.released.add(effects_of(stmt).writes);
    if (attrs_of(stmt).flag(attr::inserted) || call_of(stmt, Op::fence_proxy_async) || !awaited_copies(stmt).empty()) {
      found.changes_state = true;
      return;
    }
    for_each_use(stmt, false, [&](const MemoryUse& use) {
      if (use.proxy == Proxy::async && use.buffer()->scope == Scope::shared) found.to_proxy.add(use.buffer());
    });
    const auto tells = [](const Expr& call) { return is_signal(call) || call->op == Op::thread_return; };
    for_each_operand(stmt, [&](const Expr& operand) { found.signals = found.signals || contains(operand, tells); });
    for_each_block(stmt, [&](const Block& block) {
      for (const Stmt& part : block) find_hand_overs(part, found);
    });
  }

  // Settles the accesses that are handed over. True if that takes a fence at this point.
  bool settle(const HandOver& handed, Unfenced& state) {
    bool needs_fence = false;
    std::erase_if(state.accesses, [&](const PlainAccess& access) {
      const auto meets_it = [&](const Buffer& other) {
        return access.writes ? meets(access.buffer, other) : other == access.buffer;
      };
      // Each warp releases a slot for itself.
      if (std::ranges::any_of(handed.released, meets_it)) return needs_fence |= !access.is_fenced, true;
      const bool may_be_told = access.writes || by_proxy_.at(access.buffer).is_loaded_by_user;
      if (!may_be_told || !(handed.signals || std::ranges::any_of(handed.to_proxy, meets_it))) return false;
      if (access.barrier != nullptr) fenced_barriers_.insert(access.barrier);
      needs_fence |= access.barrier == nullptr;
      return true;
    });
    return needs_fence;
  }

  void step(const Stmt& stmt, Unfenced& state, Block& out) override {
    HandOver handed;
    find_hand_overs(stmt, handed);
    const bool needs_fence = settle(handed, state) || fenced_barriers_.contains(stmt.get());
    if (needs_fence) out.push_back(make_call(stmt.span(), Op::fence_proxy_async));
    if (needs_fence || call_of(stmt, Op::fence_proxy_async)) state.pass_fence();
    if (attrs_of(stmt).flag(attr::inserted)) state.pass_barrier(stmt);

    const int position = positions_.at(stmt.get());
    for (const Buffer& tile : awaited_copies(stmt)) note(tile, Access::write, position, state);
    const auto note_use = [&](const MemoryUse& use) {
      const bool is_over = use.moment == Moment::at_once || (use.moment == Moment::ends && writes(use.how));
      if (use.proxy == Proxy::generic && is_over) note(use.buffer(), use.how, position, state);
    };
    const bool is_plain =
        !handed.signals && !handed.changes_state && handed.to_proxy.empty() && handed.released.empty();
    if ((is_plain && !jumps_out({stmt})) || is_collective(stmt)) {
      walk_uses(stmt, note_use);
      return out.push_back(stmt);
    }
    for_each_use(stmt, false, note_use);
    out.push_back(pass(stmt, state));
  }

  Allocations allocations_;
  std::unordered_map<const StmtNode*, int> positions_;
  std::unordered_map<Buffer, ProxyUse> by_proxy_;
  std::unordered_set<const StmtNode*> fenced_barriers_;
  BufferSet copy_barriers_, copied_;  // of cp.async
  int count_ = 0;
};

// Few kernels read a tensor that they store by TMA, so here the thread that starts the store fences for all.
Block fence_stores(const Block& block) {
  if (!has_op(block, Op::tma_store)) return block;
  BufferSet read;
  walk(block, [&](const Stmt& stmt) {
    if (call_of(stmt, Op::tma_load) || call_of(stmt, Op::tma_store)) return;
    for_each_use(stmt, false, [&](const MemoryUse& use) {
      if (reads(use.how) && use.by != Op::atomic) read.add(use.buffer());
    });
  });
  return rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const Expr store = call_of(stmt, Op::tma_store);
    const auto is_read = [&](const Expr& part) { return part->buffer && read.has(part->buffer); };
    if (!store || !contains(store->args[0]->args[0], is_read)) return std::nullopt;
    return Block{make_call(stmt.span(), Op::fence_proxy_async, {}, {{attr::global, true}}), stmt};
  });
}

}  // namespace

Block with_proxy_fences(const Block& body) { return fence_stores(Fencer(body).run(body)); }

}  // namespace tw::gpu
