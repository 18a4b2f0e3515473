// One thread can issue all of a block's tcgen05 MMAs, so they get a role of their own, between the producer that loads
// their tiles and the kernel's own threads, which are left with the epilogue:
//
//     producer              MMA role                            own threads
//     acquire(a, b)         acquire(sums)
//     load a, b             for k: wait(a, b); gemm; release    wait(sums); tmem_copy; release(sums)
//     commit(a, b)          commit(sums)                        store the tile
//
// The role works in stretches: statements in which the own threads touch nothing that its gemms do. A stretch that
// makes its sums from loaded tiles alone fills a ring of them, as above, and so may run ahead. Any other gets a ring of
// one slot that goes the other way. The own threads commit it when they arrive, and drain it before they next touch a
// tile of the stretch.
#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "analysis/hazards.h"
#include "analysis/slice.h"
#include "backends/cuda/copy/tma.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/tensor/sums_ahead.h"
#include "backends/cuda/tensor/tiles.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t mma_role = 2;

Stmt delegated(const Stmt& stmt) {
  return make_stmt(stmt.span(), If{make_op(Op::in_role, dtype::boolean, {make_int(mma_role)}), {stmt}, {}});
}

// The role's MMAs must stay behind a wait for the own threads' loads and stores of tensor memory.
Block awaiting(const Stmt& wait) {
  return {delegated(wait), delegated(make_call(wait.span(), Op::tcgen05_fence, {}, {{attr::kind, "after"}}))};
}

Effects by_threads(const Block& block) {
  Effects found;
  for (const Stmt& stmt : block)
    walk_uses(stmt, [&](const MemoryUse& use) { (writes(use.how) ? found.writes : found.reads).add(use.buffer()); });
  return found;
}

Effects by_mmas(const Block& block) {
  Effects found;
  walk(block, [&](const Stmt& stmt) {
    if (!is_tensor_gemm(stmt)) return;
    for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
      if (by == Op::gemm) (writes(how) ? found.writes : found.reads).add(access->buffer);
    });
  });
  return found;
}

Block part(const Block& block, size_t first, size_t end) {
  return {block.begin() + static_cast<int>(first), block.begin() + static_cast<int>(end)};
}

int count_accesses(const Block& block, const Buffer& buffer) {
  int count = 0;
  walk_accesses(block, [&](const Expr& access, Access, Op) { count += access->buffer == buffer ? 1 : 0; });
  return count;
}

// A stretch that the own threads start.
struct Handshake {
  Effects effects;
  Stmt drain;
};

struct Pending {
  std::set<int64_t> rings;

  void merge(const Pending& other) { rings.insert(other.rings.begin(), other.rings.end()); }
  bool operator==(const Pending&) const = default;
};

// Draining twice does no harm, so it is done wherever some path needs it.
class Drainer : public ForwardWalk<Pending> {
 public:
  explicit Drainer(const std::map<int64_t, Handshake>& handshakes) : handshakes_(handshakes) {}

  Block run(const Block& body) {
    Pending pending;
    Block result = visit(body, pending);
    for (const int64_t ring : pending.rings) result.push_back(handshakes_.at(ring).drain);
    return result;
  }

 private:
  bool starts_one(const Stmt& stmt) const {
    return call_of(stmt, Op::ring_acquire) && handshakes_.contains(attrs_of(stmt).integer(attr::ring));
  }

  void step(const Stmt& stmt, Pending& pending, Block& out) override {
    const int64_t started = starts_one(stmt) ? attrs_of(stmt).integer(attr::ring) : -1;
    const bool is_walked = jumps_out({stmt}) || any_stmt({stmt}, [&](const Stmt& inner) { return starts_one(inner); });
    const Effects next = started >= 0
                             ? handshakes_.at(started).effects
                             : by_threads({is_walked ? map_blocks(stmt, [](const Block&) { return Block{}; }) : stmt});
    std::erase_if(pending.rings, [&](int64_t ring) {
      const bool must_end = ring != started && conflict(handshakes_.at(ring).effects, next);
      if (must_end) out.push_back(handshakes_.at(ring).drain);
      return must_end;
    });
    if (started >= 0) pending.rings.insert(started);
    out.push_back(is_walked ? pass(stmt, pending) : stmt);
  }

  const std::map<int64_t, Handshake>& handshakes_;
};

class Delegator {
 public:
  explicit Delegator(const Kernel& kernel) : kernel_(kernel), allocations_(allocations_in(kernel.body)) {
    body_ = rewrite(kernel.body, [](const Stmt& stmt) -> std::optional<Block> {
      if (!is_tensor_gemm(stmt)) return std::nullopt;
      return Block{delegated(with_attr(stmt, {attr::by_one_thread, true}))};
    });
    threads_ = by_threads(body_), mmas_ = by_mmas(body_);
    for (const auto& [buffer, attrs] : allocations_) rings_ = std::max(rings_, attrs.integer(attr::ring, -1) + 1);
    const auto blocks = static_cast<uint64_t>(std::max<int64_t>(kernel.attrs.integer(attr::most_blocks), 1));
    spare_columns_ = most_tensor_columns / static_cast<int64_t>(std::bit_ceil(blocks)) - tensor_columns_in(body_);
  }

  Kernel run() {
    const Block stretches = with_stretches(with_shared_loads(body_), false);
    const Block body = rewrite(Drainer(handshakes_).run(stretches), [&](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      return alloc != nullptr && replaced_.has(alloc->buffer) ? std::optional(Block{}) : std::nullopt;
    });
    Kernel result = kernel_;
    result.body = storage_;
    append(result.body, with_allocations_first(with_allocations(body, allocations_), shared_tiles_));
    result.attrs.set({attr::roles, Ints{1, 1}});
    return result;
  }

 private:
  int64_t warps() const { return kernel_.threads[0] / warp_threads; }

  // The role takes its turn on each ring of loads that it reads, and the own threads leave those that they do not.
  Block with_shared_loads(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      const bool waits = static_cast<bool>(call_of(stmt, Op::ring_wait));
      const BufferSet tiles = waits || call_of(stmt, Op::ring_release) ? effects_of(stmt).writes : BufferSet();
      if (!tiles.meets(mmas_.reads)) {
        out.push_back(map_blocks(stmt, [&](const Block& inner) { return with_shared_loads(inner); }));
        continue;
      }
      const Expr& call = stmt.as<Eval>()->call;
      const bool threads_stay = tiles.meets(threads_.reads) || tiles.meets(threads_.writes);
      const Attrs ring{{attr::ring, call->attrs.integer(attr::ring)}};
      out.push_back(
          delegated(make_call(stmt.span(), call->op, call->args, waits ? ring : ring.with({attr::after_mmas, true}))));
      if (threads_stay) out.push_back(stmt);
      if (!waits) continue;
      Attrs& barriers = allocations_.at(call->args[0]->buffer);
      Ints arrivals = barriers.integers(attr::arrivals);
      std::fill(arrivals.begin() + std::ssize(arrivals) / 2, arrivals.end(), threads_stay ? warps() + 1 : 1);
      barriers.set({attr::arrivals, arrivals});
      // The own threads learn that a tile has landed only from the end of a gemm that is sure to read it.
      for (const Buffer& tile : tiles) {
        const auto reads_it = [&](const Stmt& other) {
          return delegated_to(other) == mma_role && by_mmas({other}).reads.has(tile);
        };
        if (std::ranges::none_of(block, reads_it)) allocations_.at(tile).set({attr::lifetime, "always"});
      }
    }
    return out;
  }

  static bool is_stretch(const Block& block) {
    return !jumps_out(block) && !conflict(by_threads(block), by_mmas(block));
  }

  Block with_stretches(Block block, bool in_loop) {
    Block out;
    for (size_t first = 0, end = 0; first < block.size(); first = end) {
      const Stmt stmt = block[first];
      end = first + 1;
      const BufferSet sums = by_mmas({stmt}).writes;
      if (sums.empty()) {
        out.push_back(stmt);
      } else if (!is_stretch({stmt})) {
        out.push_back(
            map_blocks(stmt, [&](const Block& inner) { return with_stretches(inner, in_loop || is_loop(stmt)); }));
      } else {
        for (size_t next = end; next < block.size() && is_stretch(part(block, first, next + 1)); ++next)
          end = by_mmas({block[next]}).writes.meets(sums) ? next + 1 : end;
        if (!add_ring_of_sums(block, first, end, in_loop, out)) add_handshake(part(block, first, end), out);
      }
    }
    return out;
  }

  // Both roles must see the tiles.
  void share(const BufferSet& tiles, const Attr& ring) {
    for (const Buffer& tile : tiles) {
      if (allocations_.at(tile).has(attr::ring)) continue;
      allocations_.at(tile).set(ring);
      shared_tiles_.add(tile);
    }
  }

  Expr add_barriers(Span span, const Buffer& named_for, const Attr& ring, int64_t depth, int64_t fillers,
                    int64_t users) {
    Ints arrivals(depth, fillers);
    arrivals.resize(2 * depth, users);
    return whole_region(add_temporary(storage_, span, named_for->name + "_barriers", dtype::u64, Scope::shared,
                                      {2 * depth}, {ring, {attr::arrivals, arrivals}}));
  }

  void add_handshake(const Block& stretch, Block& out) {
    const Span span = stretch.front().span();
    const Effects effects = by_mmas(stretch);
    const Attr ring{attr::ring, rings_};
    Exprs parts{add_barriers(span, *effects.writes.begin(), ring, 1, warps(), 1)};
    bool needs_fence = false;
    for (const BufferSet* tiles : {&effects.reads, &effects.writes}) {
      share(*tiles, ring);
      for (const Buffer& tile : *tiles) {
        parts.push_back(whole_region(tile));
        needs_fence |= tile->scope == Scope::shared && threads_.writes.has(tile);
      }
    }
    handshakes_.emplace(rings_++, Handshake{effects, make_call(span, Op::ring_drain, parts, {ring})});
    out.push_back(make_call(span, Op::ring_acquire, {parts[0]}, {ring}));
    if (needs_fence) out.push_back(make_call(span, Op::fence_proxy_async));
    out.push_back(make_call(span, Op::ring_commit, parts, {ring}));
    append(out, awaiting(make_call(span, Op::ring_wait, {parts[0]}, {ring})));
    append(out, stretch);
    out.push_back(delegated(make_call(span, Op::ring_release, {parts[0]}, {ring, {attr::after_mmas, true}})));
  }

  // Whether `tile` starts its life in the stretch, and only the own threads use it in the rest of the block.
  bool is_fresh(const Buffer& tile, const Block& block, size_t first, size_t end) const {
    const Stmt& start = block[first];
    const bool is_new = allocations_in(part(block, 0, first)).contains(tile) ||
                        (delegated_to(start) != 0 && overwrites(start.as<If>()->then[0], tile));
    return is_new && count_accesses(part(block, first, block.size()), tile) == count_accesses(body_, tile) &&
           !by_mmas(part(block, end, block.size())).touches(tile) && allocations_.at(tile).flag(attr::internal);
  }

  // Appends the stretch to `out`, and puts the own threads' side into the rest of `block`.
  bool add_ring_of_sums(Block& block, size_t first, size_t end, bool in_loop, Block& out) {
    const Effects effects = by_mmas(part(block, first, end));
    if (effects.reads.meets(threads_.writes) || effects.reads.meets(mmas_.writes) ||
        !std::ranges::all_of(effects.writes, [&](const Buffer& tile) { return is_fresh(tile, block, first, end); }))
      return false;
    size_t first_use = end, after_uses = end;
    for (size_t i = end; i < block.size(); ++i) {
      if (!conflict(by_threads({block[i]}), {.writes = effects.writes})) continue;
      if (after_uses == end) first_use = i;
      after_uses = i + 1;
    }
    if (jumps_out(part(block, end, after_uses))) return false;

    const Span span = block[first].span();
    const Attr ring{attr::ring, rings_++};
    int64_t columns = 0;
    for (const Buffer& tile : effects.writes) columns += tile_of(tile, allocations_.at(tile)).columns();
    const int64_t depth = in_loop && columns <= spare_columns_ ? 2 : 1;
    spare_columns_ -= (depth - 1) * columns;
    Exprs parts{add_barriers(span, *effects.writes.begin(), ring, depth, 1, warps())};
    share(effects.reads, ring);
    for (const Buffer& tile : effects.writes) {
      const Buffer slots = with_slots(tile, depth);
      storage_.push_back(make_stmt(span, Alloc{slots, {}, allocations_.at(tile).with(ring)}));
      block = with_leading_index(block, tile, slots, make_op(Op::ring_slot, dtype::i32, {}, {ring}));
      parts.push_back(whole_region(slots));
      replaced_.add(tile);
    }

    Block arrival{make_call(span, Op::ring_wait, parts, {ring})};
    for (const Buffer& tile : effects.reads) arrival.push_back(make_async_done(span, tile, Access::none));
    block.insert(block.begin() + static_cast<int>(after_uses),
                 make_call(span, Op::ring_release, parts, {ring, {attr::by_threads, true}}));
    block.insert(block.begin() + static_cast<int>(first_use), arrival.begin(), arrival.end());
    append(out, awaiting(make_call(span, Op::ring_acquire, {parts[0]}, {ring})));
    append(out, part(block, first, end));
    out.push_back(delegated(make_call(span, Op::ring_commit, {parts[0]}, {ring, {attr::after_mmas, true}})));
    return true;
  }

  const Kernel& kernel_;
  Allocations allocations_;
  Block body_, storage_;
  Effects threads_, mmas_;  // of the whole kernel
  BufferSet shared_tiles_, replaced_;
  std::map<int64_t, Handshake> handshakes_;
  int64_t rings_ = 0, spare_columns_ = 0;
};

// Why one thread cannot replay the kernel to find its gemms; "" if it can.
std::string obstacle(const Kernel& kernel, const Addresses& addresses) {
  if (kernel.attrs.integers(attr::roles) != Ints{1} || kernel.attrs.has(attr::cluster))
    return "the kernel has no producer that only issues TMA loads for its own block";
  const Effects effects = effects_of(kernel.body), mmas = by_mmas(kernel.body);
  if (effects.escapes.meets(mmas.reads)) return "the address of an operand is taken";
  // The role needs only to know where each gemm's tiles lie, and whether it clears.
  const Block outline = rewrite(kernel.body, [](const Stmt& stmt) -> std::optional<Block> {
    if (!is_tensor_gemm(stmt)) return std::nullopt;
    Exprs scalars;
    for (const Expr& arg : stmt.as<Eval>()->call->args) {
      const Exprs more = arg->op == Op::region ? arg->args : Exprs{arg};
      scalars.insert(scalars.end(), more.begin(), more.end());
    }
    return Block{make_call(stmt.span(), Op::tcgen05_mma, scalars)};
  });
  const auto is_root = [](const Stmt& stmt) { return static_cast<bool>(call_of(stmt, Op::tcgen05_mma)); };
  const auto is_stable = [&](const Buffer& buffer) {
    return buffer->scope == Scope::global && !addresses.may_change(buffer, effects);
  };
  return slice(outline, {is_root, is_stable, true, {kernel.thread_vars[0]}})
             ? ""
             : "which gemms run depends on the thread, or on values that the kernel computes";
}

}  // namespace

Function delegate_gemms(const Function& fn, PassContext& context) {
  if (!context.target.has_tensor_memory) return fn;
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel) {
    std::optional<Span> span;
    bool is_by_hand = false;
    walk(kernel.body, [&](const Stmt& stmt) {
      if (!span && is_tensor_gemm(stmt)) span = stmt.span();
      is_by_hand |=
          attrs_of(stmt).flag(attr::unawaited) || call_of(stmt, Op::mma_arrive) || call_of(stmt, Op::tmem_copy_scales);
    });
    if (!span || is_by_hand) return kernel;
    std::string refusal = obstacle(kernel, addresses);
    if (refusal.empty()) {
      Kernel result = Delegator(kernel).run();
      if (least_shared_bytes(result, context.options.shared_reuse) <= context.target.device.shared_bytes_per_block) {
        context.chose(*span, "pipeline", "a warp of its own issues the MMAs");
        result.body = rewrite(result.body, [&](const Stmt& stmt) -> std::optional<Block> {
          const bool may_rotate = stmt.as<For>() != nullptr && context.options.loop_rotation;
          const Block rotated = may_rotate ? with_sums_ahead(stmt, mma_role) : Block();
          if (rotated.empty()) return std::nullopt;
          context.chose(stmt.span(), "schedule", "the first product runs one iteration ahead, beside the scalar work");
          return rotated;
        });
        return result;
      }
      refusal = "the tiles would need their shared memory for too long";
    }
    context.declined(*span, "pipeline", "the threads wait for each MMA: " + refusal);
    return kernel;
  });
}

}  // namespace tw::cuda
