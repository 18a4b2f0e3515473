// Software pipelines on cp.async. With n stages, a loop's loads run n - 1 trips ahead, into slots taken in turn:
//
//     for k in 0..n-1: load(k); commit
//     for k: wait until n - 2 groups are left; load(k + n - 1); commit; the rest of trip k
//
// That leaves n - 1 loads in flight during a wait, so a shallow pipeline gets more slots where shared memory allows.
// With one stage, a tile's next load starts as soon as its last use is over. A load outside any pipeline is awaited
// just before its first use, and in a loop it starts as early in its trip as it can. Barriers come later, from the
// `async_done` that follows each wait.
#include <algorithm>
#include <utility>

#include "analysis/addressing.h"
#include "analysis/signals.h"
#include "analysis/slice.h"
#include "analysis/threads.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/schedule/steps.h"
#include "ir/visit.h"
#include "passes/gpu/schedule/in_place_loops.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

// A loop without products has nothing but other loads to hide a load behind, so small tiles get several more slots.
int64_t deepened(const For& loop, int64_t stages, int64_t trip_bytes) {
  constexpr int64_t deep = 8, bytes_in_flight = 4096;
  if (stages < 2) return stages;
  int64_t depth = std::max<int64_t>(stages, 3);
  if (!has_op(loop.body, Op::gemm)) depth = std::max(depth, std::min(bytes_in_flight / trip_bytes + 1, deep));
  return std::max(std::min(depth, as_int(loop.extent).value_or(depth) + 1), stages);
}

class Pipeliner {
 public:
  Pipeliner(const Kernel& kernel, const Addresses& addresses, PassContext& context, CopyStages stages)
      : kernel_(kernel),
        liveness_(kernel.body),
        addresses_(addresses),
        context_(context),
        allocations_(allocations_in(kernel.body)),
        stages_(stages) {
    for (const Buffer& buffer : effects_of(kernel.body).writes) {
      if (buffer->scope == Scope::global) written_tensors_.add(buffer);
    }
  }

  Block visit(const Block& written, Analyzer known, bool is_trip = false) {
    const Block block = is_trip && stages_.starts_early ? with_early_loads(written, known) : written;
    const bool is_reordered = block != written;
    Block result, waiting;
    for (const Stmt& stmt : block) {
      if (std::optional<Block> pipelined = stages_of(stmt) > 0 ? pipeline(stmt, known, waiting) : std::nullopt) {
        append(result, *pipelined);
        continue;
      }
      if (!waiting.empty() && must_await(waiting, stmt))
        append(result, is_reordered ? await_before(stmt, written, waiting) : await(waiting));
      if (is_async(stmt, known)) {
        Block loops = as_async_loops(stmt, known);
        if (is_reordered) loops.push_back(commit(stmt.span(), groups_[stmt.get()] = tokens_++));
        result.insert(before_plain_loads(result, effects_of(stmt)), loops.begin(), loops.end());
        waiting.push_back(stmt);  // with no group of its own, it joins the next
      } else {
        const auto inside = [&](const Block& inner) { return visit(inner, known.inside(stmt, inner), is_loop(stmt)); };
        result.push_back(is_collective(stmt) ? stmt : marked(map_blocks(stmt, inside)));
      }
      known.learn(stmt);
    }
    append(result, await(waiting));
    return result;
  }

 private:
  struct Tile {
    Buffer buffer, slots;
    Block loads;
    Stmt first_use, last_use;
    int64_t token = 0;
  };

  static Stmt commit(Span span, int64_t token) {
    return make_call(span, Op::cp_async_commit, {}, {{attr::token, token}});
  }
  static Stmt wait_for(Span span, int64_t token, int64_t back = 0) {
    const Attrs attrs{{attr::token, token}};
    return make_call(span, Op::cp_async_wait, {}, back == 0 ? attrs : attrs.with({attr::back, back}));
  }

  // A loop that is no pipeline waits for its copies in the trip that starts them.
  static Stmt marked(const Stmt& stmt) {
    if (stmt.as<For>() == nullptr || !has_op({stmt}, Op::cp_async_wait)) return stmt;
    For loop = *stmt.as<For>();
    loop.attrs.set({attr::awaits_loads, true});
    return make_stmt(stmt.span(), loop);
  }

  bool is_async(const Stmt& stmt, const Analyzer& known) const {
    const Buffer tile = context_.options.automatic_barriers ? loaded_buffer(stmt) : Buffer();
    return tile && (call_of(stmt, Op::copy) || (!liveness_.escapes(storage(tile)) && copies_rows(stmt, known)));
  }

  // A tile over a pointer may be any of the others.
  bool must_await(const Block& loads, const Stmt& stmt) const {
    const Effects loading = effects_of(loads), effects = effects_of(stmt);
    const auto is_raw = [&](const Buffer& buffer) {
      return buffer->scope == Scope::shared && addresses_.is_raw(buffer);
    };
    return conflict(loading, effects) || std::ranges::any_of(loading.writes, is_raw) ||
           std::ranges::any_of(effects.reads, is_raw) || std::ranges::any_of(effects.writes, is_raw);
  }

  // The tiles of one trip all have storage of their own, so their loads can start together, in their order.
  Block with_early_loads(const Block& trip, const Analyzer& known) const {
    if (awaits_flag(trip)) return trip;
    const auto is_tile = [](const Stmt& stmt) {
      const auto* alloc = stmt.as<Alloc>();
      return alloc != nullptr && alloc->buffer->scope == Scope::shared && !alloc->pointer &&
             as_ints(alloc->buffer->shape);
    };
    Block tiles, rest;
    size_t loads_end = 0;
    bool has_moved = false;
    for (const Stmt& stmt : trip) {
      if (is_tile(stmt) &&
          (!stmt.as<Alloc>()->buffer->base || !allocations_in(rest).contains(storage(stmt.as<Alloc>()->buffer)))) {
        tiles.push_back(stmt);
        continue;
      }
      size_t place = rest.size();
      if (is_async(stmt, known)) {
        const Effects load = effects_of(stmt);
        const Buffer tile = storage(loaded_buffer(stmt));
        const bool has_one_name = !liveness_.escapes(tile) && !addresses_.is_raw(tile);
        while (has_one_name && place > loads_end && may_pass(load, rest[place - 1])) --place;
        has_moved |= has_collective(Block(rest.begin() + static_cast<int>(place), rest.end()));
        loads_end = place + 1;
      }
      rest.insert(rest.begin() + static_cast<int>(place), stmt);
    }
    append(tiles, rest);
    return has_moved ? tiles : trip;
  }

  bool may_pass(const Effects& load, const Stmt& stmt) const {
    const Effects effects = effects_of(stmt);
    const auto* alloc = stmt.as<Alloc>();
    const auto changes = [&](const Buffer& buffer) { return addresses_.may_change(buffer, effects); };
    return (alloc == nullptr || !load.touches(storage(alloc->buffer))) && !effects.is_fence() &&
           !conflict(load, effects) && std::ranges::none_of(load.reads, changes) && !call_of(stmt, Op::assume) &&
           !any_stmt({stmt}, [](const Stmt& inner) { return stages_of(inner) > 0; });
  }

  // Awaits those of `waiting`, each a group of its own, that stood before `stmt` as the block was written.
  Block await_before(const Stmt& stmt, const Block& written, Block& waiting) const {
    const auto later = std::ranges::find_if(
        waiting, [&](const Stmt& load) { return std::ranges::find(written, load) > std::ranges::find(written, stmt); });
    if (later == waiting.begin()) return {};
    Block block{wait_for(waiting[0].span(), groups_.at(later[-1].get()))};
    append(block, landed(Block(waiting.begin(), later)));
    waiting.erase(waiting.begin(), later);
    return block;
  }

  // Loops that wait for global memory come after a load that need not wait for them, so that the two overlap.
  static Block::iterator before_plain_loads(Block& block, const Effects& load) {
    const auto is_passed = [&](const Stmt& stmt) {
      const auto* loop = stmt.as<Parallel>();
      if (loop == nullptr || loop->attrs.flag(attr::async)) return false;
      const Effects effects = effects_of(stmt);
      const auto is_global = [](const Buffer& buffer) { return buffer->scope == Scope::global; };
      return std::ranges::any_of(effects.reads, is_global) && std::ranges::none_of(effects.writes, is_global) &&
             !conflict(effects, load);
    };
    return std::find_if_not(block.rbegin(), block.rend(), is_passed).base();
  }

  static Block landed(const Block& loads) {
    Block block;
    for (const Stmt& load : loads)
      block.push_back(make_async_done(load.span(), storage(loaded_buffer(load)), Access::write));
    return block;
  }

  Block await(Block& waiting) {
    if (waiting.empty()) return {};
    const Span span = waiting[0].span();
    const int64_t token = tokens_++;
    Block block{commit(span, token), wait_for(span, token)};
    append(block, landed(std::exchange(waiting, {})));
    return block;
  }

  std::optional<Block> slice_loads(const Block& body, const Block& loads) const {
    // A barrier in the loop may be what puts its loads after a store that stands before it.
    Effects effects = effects_of(body);
    if (effects.syncs) effects.writes.add(written_tensors_);
    const auto is_root = [&](const Stmt& stmt) { return std::ranges::count(loads, stmt) != 0; };
    const auto is_stable = [&](const Buffer& buffer) {
      return in_place_.has(buffer) || !addresses_.may_change(buffer, effects);
    };
    return slice(body, {is_root, is_stable});
  }

  void find_tiles(const Block& block, const Block& body, bool in_branches, std::vector<Tile>& tiles) {
    const auto loads_into = [&](const Stmt& stmt) {
      Buffer buffer = loaded_buffer(stmt);
      if (!buffer || allocations_.at(buffer).has(attr::user_layout) || allocations_.at(buffer).has(attr::ring))
        return Buffer();
      if (slice_loads(body, {stmt})) return buffer;
      context_.declined(stmt.span(), "pipeline",
                        "this load depends on values that the loop computes, so it cannot run ahead");
      return Buffer();
    };
    for (const LoadedTile& found : find_loaded_tiles(block, liveness_, loads_into)) {
      Tile& tile = tiles.emplace_back(Tile{found.buffer, {}, {}, block[found.first_use], block[found.last_use]});
      for (const size_t load : found.loads) tile.loads.push_back(block[load]);
    }
    for (const Stmt& stmt : block) {
      if (in_branches && stmt.as<If>() != nullptr)
        for_each_block(stmt, [&](const Block& inner) { find_tiles(inner, body, true, tiles); });
    }
  }

  // Loads `tiles` for trip `number`, if there is one, as one group.
  Block start(const For& loop, const std::vector<Tile>& tiles, const Expr& number, int64_t depth, const Analyzer& known,
              Span span) const {
    Block loads;
    for (const Tile& tile : tiles) append(loads, tile.loads);
    Block block = rewrite_with_facts(
        *slice_loads(loop.body, loads), known, [&](const Stmt& stmt, const Analyzer& here) -> std::optional<Block> {
          for (const Tile& tile : tiles) {
            if (std::ranges::count(tile.loads, stmt) == 0) continue;
            return with_leading_index(as_async_loops(stmt, here), tile.buffer, tile.slots, loop.var % depth);
          }
          return std::nullopt;
        });
    block =
        guarded(span, less(number, loop.extent), instantiate(block, {{loop.var, make_cast(loop.var->type, number)}}));
    block.push_back(commit(span, tiles[0].token));
    return block;
  }

  static Block wait(Span span, int64_t back, const std::vector<Tile>& tiles) {
    Block block{wait_for(span, tiles[0].token, back)};
    for (const Tile& tile : tiles) block.push_back(make_async_done(span, tile.slots, Access::write));
    return block;
  }

  // The body without the loads, each tile's uses reading this trip's slot, and with `around` applied to each statement.
  static Block consume(const Block& block, const std::vector<Tile>& tiles, const Expr& slot,
                       FunctionRef<Block(const Stmt& original, const Stmt& changed)> around) {
    Block result;
    std::vector<const Tile*> open;
    for (const Stmt& stmt : block) {
      const auto loaded =
          std::ranges::find_if(tiles, [&](const Tile& tile) { return std::ranges::count(tile.loads, stmt) != 0; });
      if (loaded != tiles.end()) {
        open.push_back(&*loaded);
        continue;
      }
      Block changed{stmt};
      if (stmt.as<If>() != nullptr)
        changed = {map_blocks(stmt, [&](const Block& inner) { return consume(inner, tiles, slot, around); })};
      for (const Tile* tile : open) changed = with_leading_index(changed, tile->buffer, tile->slots, slot);
      std::erase_if(open, [&](const Tile* tile) { return tile->last_use == stmt; });
      append(result, around(stmt, changed[0]));
    }
    return result;
  }

  // The next loads go first, or under the trip's first wgmma if little comes before that. There they would seem to
  // conflict with it, so they are marked [ordered], and the barrier that frees their slot is written out.
  static Block interleave(Span span, Block ahead, Block trip) {
    const auto product = std::ranges::find_if(trip, [](const Stmt& stmt) {
      const Effects effects = effects_of(stmt);
      return effects.is_fence() ||
             std::ranges::any_of(effects.reads, [](const Buffer& buffer) { return buffer->scope == Scope::shared; });
    });
    if (product == trip.end() || !is_wgmma(*product)) {
      append(ahead, trip);
      return ahead;
    }
    ahead = rewrite(ahead, [](const Stmt& stmt) -> std::optional<Block> {
      if (stmt.as<Parallel>() == nullptr) return std::nullopt;
      Parallel loop = *stmt.as<Parallel>();
      loop.attrs.set({attr::ordered, true});
      return Block{make_stmt(stmt.span(), loop)};
    });
    trip.insert(trip.insert(product, make_call(span, Op::sync_threads)) + 2, ahead.begin(), ahead.end());
    return trip;
  }

  // Nothing if no load can run ahead. Otherwise also awaits the earlier loads in `waiting`.
  std::optional<Block> pipeline(const Stmt& stmt, const Analyzer& outside, Block& waiting) {
    const Span span = stmt.span();
    For loop = *stmt.as<For>();
    const Analyzer known = outside.inside(stmt, stmt.as<For>()->body);
    int64_t depth = std::min(stages_of(stmt), stages_.most);
    in_place_ = updated_in_place(loop, kernel_, known, addresses_);
    std::vector<Tile> tiles;
    const Effects effects = effects_of(loop.body);
    const bool has_inner_pipeline = any_stmt(loop.body, [](const Stmt& inner) { return stages_of(inner) > 0; });
    const bool takes_messages =
        awaits_flag(loop.body) || has_op(loop.body, Op::sync_grid) || has_op(loop.body, Op::pdl_sync);
    // Slots get barriers even where the user's tiles get none, so no other thread may be waiting for these tiles.
    const bool may_meet = context_.options.automatic_barriers || threads_at(kernel_, known).count == kernel_.threads[0];
    if (!effects.jumps && !has_inner_pipeline && !takes_messages && may_meet)
      find_tiles(loop.body, loop.body, depth > 1, tiles);
    if (tiles.empty()) return std::nullopt;
    int64_t trip_bytes = 0;
    for (const Tile& tile : tiles) trip_bytes += size_bytes(tile.buffer);
    if (stages_.deepens) depth = deepened(loop, depth, std::max<int64_t>(trip_bytes, 1));

    // The first trip's wait covers earlier loads too, unless the loads ahead of it need them.
    Block loads;
    for (const Tile& tile : tiles) append(loads, tile.loads);
    const bool covers_earlier = depth > 1 && is_stable(loop.extent) &&
                                !conflict(effects_of(waiting), effects_of(*slice_loads(loop.body, loads)));
    Block result = covers_earlier ? Block{} : await(waiting);
    if (!is_stable(loop.extent)) {
      result.push_back(make_stmt(span, Let{make_var("trips", loop.extent->type), loop.extent}));
      loop.extent = result.back().as<Let>()->var;
    }
    const int64_t used_slots = std::clamp<int64_t>(outside.range(loop.extent).high, 1, depth);
    for (Tile& tile : tiles) {
      tile.slots = with_slots(tile.buffer, used_slots);
      tile.token = tokens_++;
      const Attrs attrs = allocations_[tile.slots] = allocations_.at(tile.buffer).with({attr::internal, true});
      result.push_back(make_stmt(span, Alloc{tile.slots, {}, attrs}));
      for (const Stmt& load : tile.loads) context_.chose(load.span(), "copy", format("cp.async, in {} stages", depth));
    }
    if (depth < stages_of(stmt))
      context_.declined(span, "pipeline",
                        format("{} stages do not fit in shared memory; {} do", stages_of(stmt), depth));

    Block body;
    if (depth > 1) {
      result.push_back(make_unrolled(span, "stage", depth - 1,
                                     [&](const Expr& stage) { return start(loop, tiles, stage, depth, known, span); }));
      body = wait(span, depth - 2, tiles);
      append(body, landed(waiting));
      const Block ahead = start(loop, tiles, loop.var + (depth - 1), depth, known, span);
      append(body,
             interleave(span, ahead, consume(loop.body, tiles, loop.var % depth, [](const Stmt&, const Stmt& changed) {
                          return Block{changed};
                        })));
    } else {
      const auto position = [&](const Stmt& use) { return std::ranges::find(loop.body, use) - loop.body.begin(); };
      std::ranges::stable_sort(tiles, {}, [&](const Tile& tile) { return position(tile.last_use); });
      for (const Tile& tile : tiles) append(result, start(loop, {tile}, make_int(0), 1, known, span));
      body = consume(loop.body, tiles, make_int(0), [&](const Stmt& original, const Stmt& changed) {
        Block block;
        for (const Tile& tile : tiles) {
          if (tile.first_use == original) append(block, wait(span, 0, {tile}));
        }
        block.push_back(changed);
        for (const Tile& tile : tiles) {
          if (tile.last_use == original) append(block, start(loop, {tile}, loop.var + 1, 1, known, span));
        }
        return block;
      });
    }
    loop.body = body;
    result.push_back(make_stmt(span, loop));
    append(result, guarded(span, outside.simplify(less_equal(loop.extent, 0)), await(waiting)));

    return result;
  }

  const Kernel& kernel_;
  Liveness liveness_;
  BufferSet written_tensors_;
  const Addresses& addresses_;
  PassContext& context_;
  Allocations allocations_;
  CopyStages stages_;
  int64_t tokens_ = 0;
  std::unordered_map<const StmtNode*, int64_t> groups_;  // the tokens of the loads that have a group of their own
  BufferSet in_place_;                                   // of the loop that is being pipelined
};

}  // namespace

Kernel with_copy_stages(const Kernel& kernel, CopyStages stages, const Surroundings& around, PassContext& context) {
  if (stages.most == 0) return kernel;
  Kernel result = kernel;
  result.body = Pipeliner(kernel, around.tma.addresses(), context, stages).visit(kernel.body, around.known);
  return result;
}

}  // namespace tw::cuda
