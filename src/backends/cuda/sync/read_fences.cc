// A barrier does not wait for a thread's earlier loads: it only keeps them ahead of later plain accesses. TMA takes
// another path, and on a busy multiprocessor it overwrites a tile while an ldmatrix of the old one is still queued. So
// a plain read, like a plain write, needs a proxy fence before TMA writes there (PTX manual, "Async proxy").
#include <algorithm>

#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

// Whether the thread that starts a user's TMA load may learn from `call` that the tile is free. That includes the load
// itself, since a barrier of ours may precede it.
bool may_free_tile(const Expr& call) {
  const OpInfo& row = info(call->op);
  return (row.signals && row.scope != SyncScope::stream) || call->op == Op::tma_load;
}

BufferSet written_by(const Block& block, Op op) {
  BufferSet tiles;
  walk_accesses(block, [&](const Expr& access, Access how, Op by) {
    if (by == op && writes(how)) tiles.add(access->buffer);
  });
  return tiles;
}

BufferSet filled(const Block& block) {
  BufferSet tiles;
  walk_accesses(block, [&](const Expr& access, Access how, Op by) {
    if (info(by).engine == Engine::tma && writes(how)) tiles.add(access->buffer);
  });
  return tiles;
}

// Atomics count as writes, which have their own fences.
BufferSet plainly_read(const Block& block) {
  BufferSet buffers;
  walk_accesses(block, [&](const Expr& access, Access how, Op by) {
    const bool is_async = info(by).proxy != Proxy::generic || by == Op::async_done;
    if (reads(how) && !is_async && by != Op::atomic) buffers.add(access->buffer);
  });
  return buffers;
}

// Each reader fences after its last read of a tile, before it hands the tile back.
class TileFencer {
 public:
  explicit TileFencer(const Kernel& kernel) : kernel_(kernel), by_user_(written_by(kernel.body, Op::tma_load)) {}

  // `later` has the tiles that TMA may fill after this block. `exposed` has those that may be handed back before the
  // next fence: from the block's end on entry, and from its start on return.
  Block visit(const Block& block, BufferSet later, BufferSet& exposed) const {
    Block reversed;
    for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
      if (call_of(*stmt, Op::fence_proxy_async)) exposed = {};
      const BufferSet own = filled({*stmt});
      BufferSet around = later;
      if (is_loop(*stmt)) around.add(own);
      const bool runs_beside = is_role(*stmt, kernel_);
      if (runs_beside) around.add(filled(kernel_.body));
      later.add(own);
      const BufferSet handed = handed_back(*stmt, runs_beside ? around : later);
      const bool is_whole = handed.empty() || is_collective(*stmt) || (!is_loop(*stmt) && stmt->as<If>() == nullptr);

      const BufferSet read = is_whole ? plainly_read({*stmt}) : read_by_header(*stmt);
      const Stmt fence = make_call(stmt->span(), Op::fence_proxy_async);
      if (read.meets(handed) || read.meets(exposed)) {
        reversed.push_back(fence);
        exposed = {};
      }
      if (is_whole) {
        reversed.push_back(*stmt);
        exposed.add(handed);
        continue;
      }
      BufferSet at_end = exposed;
      if (is_loop(*stmt)) at_end.add(handed);
      reversed.push_back(map_blocks(*stmt, [&](const Block& inner) {
        BufferSet at_start = at_end;
        Block result = visit(inner, around, at_start);
        if (read.meets(at_start) && !inner.empty()) result.insert(result.begin(), fence);
        exposed.add(at_start);
        return result;
      }));
    }
    return {reversed.rbegin(), reversed.rend()};
  }

 private:
  static BufferSet read_by_header(const Stmt& stmt) {
    return plainly_read({map_blocks(stmt, [](const Block&) { return Block{}; })});
  }

  // Those of `tiles` that `stmt` may hand back. A jump may lead anywhere.
  BufferSet handed_back(const Stmt& stmt, const BufferSet& tiles) const {
    if (tiles.empty() || jumps_out({stmt})) return tiles;
    BufferSet named, result;
    walk_accesses({stmt}, [&](const Expr& access, Access, Op by) {
      if (by == Op::ring_release) named.add(access->buffer);
    });
    if (contains_expr({stmt}, [](const Expr& expr) { return may_free_tile(expr); })) named.add(by_user_);
    for (const Buffer& tile : named) {
      if (tiles.has(tile)) result.add(tile);
    }
    return result;
  }

  const Kernel& kernel_;
  BufferSet by_user_;
};

// Few kernels read a tensor that they store by TMA, so here the thread that starts the store fences for all.
Block fence_stores(const Block& block) {
  if (!has_op(block, Op::tma_store)) return block;
  const BufferSet read = plainly_read(rewrite(block, [](const Stmt& stmt) {
    return call_of(stmt, Op::tma_load) || call_of(stmt, Op::tma_store) ? std::optional(Block{}) : std::nullopt;
  }));
  return rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const Expr store = call_of(stmt, Op::tma_store);
    const auto is_read = [&](const Expr& part) { return part->buffer && read.has(part->buffer); };
    if (!store || !contains(store->args[0]->args[0], is_read)) return std::nullopt;
    return Block{make_call(stmt.span(), Op::fence_proxy_async, {}, {{attr::global, true}}), stmt};
  });
}

}  // namespace

Function fence_reads(const Function& fn, PassContext& context) {
  if (!context.target.has_tma) return fn;
  return rewrite_kernels(fn, [](const Kernel& kernel) {
    Kernel result = kernel;
    BufferSet exposed;
    if (!filled(kernel.body).empty()) result.body = TileFencer(kernel).visit(kernel.body, {}, exposed);
    result.body = fence_stores(result.body);
    return result;
  });
}

}  // namespace tw::cuda
