#include "passes/gpu/memory/fit_shared_memory.h"

#include <algorithm>

#include "passes/gpu/memory/eviction.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/tiles.h"
#include "support/error.h"

namespace tw::gpu {
namespace {

constexpr int64_t least_step_bytes = 2048;  // by which the budget falls after an attempt that did not fit

// No GPU has room for a larger tile, so its size is a mistake, and the user had better hear of it.
constexpr int64_t largest_tile_bytes = 227 << 10;

// Whether all threads run the kernel together, so that a tile can be moved between any two tile operations.
bool is_one_group(const Kernel& kernel) {
  const Uniformity uniformity(kernel);
  return kernel.threads[1] * kernel.threads[2] == 1 && !hands_over(kernel.body) &&
         !has_op(kernel.body, Op::warp_schedule) &&
         !any_stmt(kernel.body, [&](const Stmt& stmt) { return jumps_out({stmt}) && uniformity.splits(stmt); });
}

// The tiles whose place nobody can see, and whose every use has ended when its statement has.
BufferSet movable_tiles(const Block& body) {
  constexpr Op synchronous[] = {Op::load, Op::copy,   Op::fill,   Op::transpose,   Op::gemm,
                                Op::scan, Op::reduce, Op::atomic, Op::atomic_tile, Op::print};
  std::vector<Buffer> tiles;
  BufferSet pinned;
  walk(body, [&](const Stmt& stmt) {
    if (const auto* alloc = stmt.as<Alloc>()) {
      const Buffer& buffer = alloc->buffer;
      const bool is_plain = buffer->scope == Scope::shared && !buffer->base && !alloc->pointer &&
                            buffer->strides.empty() && as_ints(buffer->shape) && buffer->type.lanes == 1 &&
                            buffer->type.bits >= 8 && !alloc->attrs.has(attr::arrivals) &&
                            !alloc->attrs.has(attr::lifetime);
      is_plain&& size_bytes(buffer) <= largest_tile_bytes ? tiles.push_back(buffer) : pinned.add(buffer);
    }
    const Attrs& attrs = attrs_of(stmt);
    const Expr copy = call_of(stmt, Op::copy);
    if (attrs.flag(attr::unawaited) || attrs.flag(attr::async) || attrs.has(attr::cluster_mask) ||
        (copy && copy->args.size() > 2))
      walk_accesses({stmt}, [&](const Expr& access, Access, Op) { pinned.add(access->buffer); });
    for_each_access(stmt, [&](const Expr& access, Access, Op by) {
      if (std::ranges::count(synchronous, by) == 0) pinned.add(access->buffer);
    });
  });
  BufferSet movable;
  for (const Buffer& tile : tiles) {
    if (!pinned.has(tile)) movable.add(tile);
  }
  return movable;
}

struct Attempt {
  Kernel kernel;
  std::vector<Buffer> evicted;
  std::vector<std::string> remarks;  // one for each
};

class Fitter {
 public:
  Fitter(const Function& fn, const Stmt& stmt, std::span<const Pass> rest, PassContext& context)
      : fn_(fn), stmt_(stmt), rest_(rest), context_(context), addresses_(fn) {}

  std::optional<Kernel> run() {
    const int64_t limit = context_.target.device.shared_bytes_per_block;
    Kernel kernel = *stmt_.as<Kernel>();
    if (!is_one_group(kernel) || needed_bytes(kernel) <= limit) return std::nullopt;
    movable_ = movable_tiles(kernel.body);
    // A layout that was chosen by hand would hold its tile in place, and changes no result.
    kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) {
      const Expr layout = call_of(stmt, Op::annotate_layout);
      return layout && movable_.has(layout->args[0]->buffer) ? std::optional(Block{}) : std::nullopt;
    });
    kernel.body = with_sunk_allocations(with_settled_loads(kernel.body, movable_));

    for (int64_t budget = limit; budget > 0;) {
      const Attempt attempt = evict_fewest(kernel, budget);
      const int64_t tiles = peak_bytes(attempt.kernel);
      const int64_t needed = tiles > limit ? tiles : needed_bytes(attempt.kernel);
      if (needed <= limit) {
        context_.declined(stmt_.span(), "memory",
                          format("the tiles do not fit in {} bytes of shared memory as written, so each has storage "
                                 "only while it is in use",
                                 limit));
        for (size_t i = 0; i < attempt.evicted.size(); ++i)
          context_.declined(attempt.evicted[i]->span, "memory", attempt.remarks[i]);
        return attempt.kernel;
      }
      if (tiles > budget) break;
      budget = tiles - std::max(needed - limit, least_step_bytes);
    }
    return std::nullopt;
  }

 private:
  static int64_t peak_bytes(const Kernel& kernel) {
    const Crowding crowding(kernel, 0);
    int64_t peak = 0;
    for (const Stmt& stmt : kernel.body) peak = std::max(peak, crowding.excess_bytes(stmt));
    return peak;
  }

  int64_t needed_bytes(const Kernel& kernel) const {
    const Function alone = rewrite(fn_, [&](const Stmt& stmt) -> std::optional<Block> {
      if (stmt.as<Kernel>() == nullptr) return std::nullopt;
      return stmt == stmt_ ? Block{make_stmt(stmt.span(), kernel)} : Block{};
    });
    PassContext trial{context_.target, context_.options};
    int64_t bytes = 0;
    try {
      walk(run_passes(alone, rest_, trial).body, [&](const Stmt& stmt) {
        if (const auto* lowered = stmt.as<Kernel>()) bytes = least_shared_bytes(*lowered, true);
      });
    } catch (const UserError&) {  // about code that the user did not write
      return Interval().high;
    }
    return bytes;
  }

  // An early choice may have been made needless by a later one.
  Attempt evict_fewest(const Kernel& kernel, int64_t budget) const {
    Attempt best = evict_down_to(kernel, budget, {movable_.begin(), movable_.end()});
    for (const Buffer& tile : std::vector(best.evicted)) {
      std::vector<Buffer> others = best.evicted;
      if (std::erase(others, tile) == 0) continue;
      Attempt fewer = evict_down_to(kernel, budget, others);
      if (peak_bytes(fewer.kernel) <= budget) best = std::move(fewer);
    }
    return best;
  }

  // Evicts the tile that gives the most relief for its traffic, until none is crowded or none can go.
  Attempt evict_down_to(const Kernel& kernel, int64_t budget, const std::vector<Buffer>& tiles) const {
    Attempt attempt{kernel};
    const int64_t threads = kernel.threads[0];
    int64_t register_bytes = context_.target.device.registers_for(threads) * threads * 4;
    for (;;) {
      const Crowding crowding(attempt.kernel, budget);
      const Origins origins = find_origins(attempt.kernel.body, movable_, addresses_);
      const auto merit = [](const Eviction& one) { return one.relief_bytes / std::max(one.traffic_bytes, 1.0); };
      std::optional<Eviction> best;
      Buffer evicted;
      for (const Buffer& tile : tiles) {
        std::optional<Eviction> eviction = evict(tile, crowding, origins);
        if (!eviction || (eviction->takes_registers && size_bytes(tile) > register_bytes)) continue;
        if (!best || merit(*eviction) > merit(*best)) best = std::move(eviction), evicted = tile;
      }
      if (!best) break;
      if (best->takes_registers) register_bytes -= size_bytes(evicted);
      attempt.evicted.push_back(evicted);
      attempt.remarks.push_back(best->remark);
      attempt.kernel.body = best->body;
    }
    attempt.kernel.body = with_joined_pipelines(attempt.kernel.body);
    return attempt;
  }

  const Function& fn_;
  const Stmt& stmt_;
  std::span<const Pass> rest_;
  PassContext& context_;
  Addresses addresses_;
  BufferSet movable_;
};

}  // namespace

Function fit_shared_memory(const Function& fn, std::span<const Pass> rest, PassContext& context) {
  if (!context.options.shared_reuse || !context.options.automatic_barriers) return fn;
  return rewrite(fn, [&](const Stmt& stmt) -> std::optional<Block> {
    if (stmt.as<Kernel>() == nullptr) return std::nullopt;
    const std::optional<Kernel> fitted = Fitter(fn, stmt, rest, context).run();
    return fitted ? std::optional(Block{make_stmt(stmt.span(), *fitted)}) : std::nullopt;
  });
}

}  // namespace tw::gpu
