// Hands loads to a producer. Each loaded tile gets a ring of slots:
//
//     copy(K[k], keys)             if in_role(1): ring_acquire; tma_load(K[k], keys[ring_slot]); ring_commit
//     gemm(q, keys, scores)   ->   ring_wait(keys)
//                                  gemm(q, keys[ring_slot], scores)
//                                  ring_release(keys)
//
// Until `split_roles`, the producer's blocks stand among the consumers' statements and write the tiles, so dependences
// keep them in order.
#include <algorithm>

#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/schedule/steps.h"
#include "ir/visit.h"
#include "passes/gpu/layout/placement.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t threads_for_a_line = 8;  // of the cache, with 16 bytes each

// The consumers wait for a tile where its load stands. While they first prepare another operand, as in unpacking
// weights, this one can still be on its way.
Block with_late_loads(Block block) {
  Block loads;
  std::ranges::copy_if(block, std::back_inserter(loads), is_tile_load);
  const BufferSet loaded = effects_of(loads).writes;
  for (const Stmt& load : loads) {
    const auto from = std::ranges::find(block, load);
    const Effects effects = effects_of(load);
    const auto to = std::find_if(from + 1, block.end(), [&](const Stmt& stmt) {
      const Effects other = effects_of(stmt);
      const auto is_global = [](const Buffer& buffer) { return buffer->scope == Scope::global; };
      return has_op({stmt}, Op::gemm) || conflict(effects, other) || std::ranges::any_of(other.writes, is_global);
    });
    const bool feeds_product = to != block.end() && call_of(*to, Op::gemm) && conflict(effects, effects_of(*to));
    const Effects between = effects_of(Block(from + 1, to));
    const auto is_shared = [](const Buffer& buffer) { return buffer->scope == Scope::shared; };
    const bool prepares = std::any_of(from + 1, to, [&](const Stmt& stmt) {
      return !is_tile_load(stmt) && std::ranges::any_of(effects_of(stmt).writes, is_shared);
    });
    if (feeds_product && (prepares || between.reads.meets(loaded))) std::rotate(from, from + 1, to);
  }
  return block;
}

// Threads that have read a tile pass a proxy fence before they release it, which is slow. So such a release waits for a
// fence that comes anyway, before a WGMMA on a tile that the threads have written, or else for the last such release.
// That costs nothing as long as the producer must first refill another tile, which is held for longer still.
void share_fences(std::vector<LoadedTile>& tiles, const Block& block) {
  BufferSet in_rings, written;
  for (const LoadedTile& tile : tiles) in_rings.add(tile.buffer);
  std::vector<size_t> fences;
  for (size_t i = 0; i < block.size(); ++i) {
    const Effects effects = effects_of(block[i]);
    if (is_wgmma(block[i]) && effects.reads.meets(written)) fences.push_back(i);
    for (const Buffer& buffer : effects.writes) {
      if (buffer->scope == Scope::shared && !in_rings.has(buffer) && block[i].as<Alloc>() == nullptr)
        written.add(buffer);
    }
  }
  const auto ends_in_threads = [&](const LoadedTile& tile) { return !has_op({block[tile.last_use]}, Op::gemm); };
  size_t last = 0, held_until = 0;
  for (const LoadedTile& tile : tiles) last = std::max(last, ends_in_threads(tile) ? tile.last_use : 0);
  for (LoadedTile& tile : tiles) {
    const auto fence = std::ranges::upper_bound(fences, tile.last_use);
    const size_t place = fence != fences.end() && *fence <= held_until ? *fence : last;
    if (ends_in_threads(tile) && tile.last_use < place && place <= held_until) {
      const Effects passed = effects_of(
          Block(block.begin() + static_cast<int>(tile.last_use) + 1, block.begin() + static_cast<int>(place) + 1));
      if (!passed.touches(tile.buffer) && !passed.jumps) tile.last_use = place;
    }
    held_until = std::max(held_until, tile.last_use);
  }
}

class RingBuilder {
 public:
  RingBuilder(const Kernel& kernel, const std::vector<RingLoad>& loads, Tma& tma, PassContext& context)
      : kernel_(kernel),
        tma_(tma),
        context_(context),
        allocations_(allocations_in(kernel.body)),
        liveness_(kernel.body) {
    for (const RingLoad& load : loads)
      loads_.emplace(load.stmt.get(), &load), threads_ = std::max(threads_, load.threads);
    for (const auto& [buffer, attrs] : allocations_) rings_ = std::max(rings_, attrs.integer(attr::ring, -1) + 1);
  }

  std::optional<Kernel> run(const Analyzer& known) {
    const Block body = visit(kernel_.body, known, false);
    if (!feeds_a_loop_) return std::nullopt;
    Kernel result = kernel_;
    result.body = storage_;
    append(result.body, body);
    const bool stores = any_stmt(body, [](const Stmt& stmt) { return delegated_to(stmt) == store_role; });
    result.attrs.set({attr::roles, stores ? Ints{threads_, 1} : Ints{threads_}});
    return result;
  }

 private:
  // A statement of a block, and what goes around it.
  struct Place {
    Block statements, after;
    const RingLoad* load = nullptr;
    std::optional<Analyzer> known;  // at a load
  };

  Block visit(const Block& written, Analyzer known, bool in_pipeline) {
    const Block block = in_pipeline ? with_late_loads(written) : written;
    std::vector<Place> places;
    for (const Stmt& stmt : block) {
      const bool pipelines = in_pipeline || (stages_of(stmt) > 0 && has_op({stmt}, Op::gemm));
      const auto inside = [&](const Block& inner) { return visit(inner, known.inside(stmt, inner), pipelines); };
      Place& place = places.emplace_back(Place{{is_collective(stmt) ? stmt : map_blocks(stmt, inside)}});
      if (loads_.contains(stmt.get())) place.load = loads_.at(stmt.get()), place.known = known;
      known.learn(stmt);
    }
    std::vector<LoadedTile> tiles = find_loaded_tiles(block, liveness_, [&](const Stmt& stmt) {
      return loads_.contains(stmt.get()) ? *effects_of(stmt).writes.begin() : Buffer();
    });
    if (in_pipeline && tiles.size() > 1) share_fences(tiles, block);
    feeds_a_loop_ |= in_pipeline && !tiles.empty();

    // Tiles that are loaded side by side and last used by one statement share their barriers.
    for (auto first = tiles.begin(), last = first; first != tiles.end(); first = last) {
      for (++last; last != tiles.end() && last->last_use == first->last_use &&
                   last->loads.front() == last[-1].loads.back() + 1;)
        ++last;
      add_ring({first, last}, places);
    }
    Block result;
    for (const Place& place : places) append(result, place.statements), append(result, place.after);
    return result;
  }

  // The instructions of a load whose tile has become a ring. The threads of a gather count from 0.
  Block issue(const Place& place, const Expr& full) {
    const Stmt& stmt = place.statements[0];
    context_.chose(stmt.span(), "copy",
                   format("{} by the producer, into a ring of {}",
                          place.load->engine == Engine::tma ? "TMA load" : "cp.async", place.load->slots));
    if (place.load->engine == Engine::tma) {
      const Expr& copy = stmt.as<Eval>()->call;
      Attrs attrs;
      if (const Attr* policy = copy->attrs.find(attr::eviction_policy)) attrs.set(*policy);
      return tma_.issue(stmt.span(), copy->args[0], copy->args[1], full, attrs);
    }
    const Block loops = rewrite(as_async_loops(stmt, *place.known), [&](const Stmt& part) -> std::optional<Block> {
      if (part.as<Parallel>() == nullptr) return std::nullopt;
      Parallel loop = *part.as<Parallel>();
      // A thread that stays in its rows needs few of their indices, and reaches the rest at constant offsets.
      const LayoutWishes wishes{.row_threads = loop.vars.size() > 1 ? threads_for_a_line : 0};
      loop.attrs.set(layout_attr(follow_memory(loop, {0, threads_}, *place.known, wishes).layout));
      return Block{make_stmt(part.span(), loop)};
    });
    return guarded(stmt.span(), less(kernel_.thread_vars[0], threads_), loops);
  }

  void add_ring(std::span<const LoadedTile> tiles, std::vector<Place>& places) {
    const Attrs ring{{attr::ring, rings_++}};
    const size_t first = tiles[0].loads[0], last = tiles.back().loads.back();
    const Span span = places[first].statements[0].span();
    const int64_t depth = places[first].load->slots;
    int64_t slot_bytes = 0;
    bool has_gather = false, is_used_by_threads = false;
    for (const LoadedTile& tile : tiles) {
      for (const size_t load : tile.loads) {
        const RingLoad& planned = *places[load].load;
        has_gather |= planned.engine != Engine::tma;
        if (planned.engine == Engine::tma) slot_bytes += region_bytes(planned.stmt.as<Eval>()->call->args[1]);
      }
    }
    Ints arrivals(depth, (slot_bytes != 0 ? 1 : 0) + (has_gather ? threads_ : 0));
    arrivals.resize(2 * depth, kernel_.threads[0] / warp_threads);
    const Buffer barriers = add_temporary(storage_, span, tiles[0].buffer->name + "_barriers", dtype::u64,
                                          Scope::shared, {2 * depth}, ring.with({attr::arrivals, arrivals}));
    const Expr slot = depth == 1 ? make_int(0) : make_op(Op::ring_slot, dtype::i32, {}, ring);

    Exprs parts{whole_region(barriers)};
    for (const LoadedTile& tile : tiles) {
      const Buffer slots = with_slots(tile.buffer, depth);
      const Alloc alloc{
          slots, {}, allocations_.at(tile.buffer).with(*ring.begin()).with({attr::lifetime, "from_start"})};
      storage_.push_back(make_stmt(span, alloc));
      tma_.add(alloc);
      parts.push_back(whole_region(slots));
      for (size_t i = tile.loads.front(); i <= tile.last_use; ++i) {
        places[i].statements = with_leading_index(places[i].statements, tile.buffer, slots, slot);
        walk(places[i].statements, [&](const Stmt& part) {
          for_each_access(part, [&](const Expr& access, Access, Op) {
            is_used_by_threads |= i >= tile.first_use && access->buffer == slots && !is_wgmma(part);
          });
        });
      }
    }
    const auto delegate = [&](Place& place, Block work) {
      const Expr is_producer = make_op(Op::in_role, dtype::boolean, {make_int(producer_role)});
      const Span at = place.statements[0].span();
      place.statements = {make_stmt(at, If{is_producer, std::move(work), {}})};
    };
    for (const LoadedTile& tile : tiles) {
      for (const size_t load : tile.loads) {
        Block work;
        if (load == first)
          work.push_back(make_call(span, Op::ring_acquire, {parts[0]}, ring.with({attr::slot_bytes, slot_bytes})));
        append(work, issue(places[load], element_region(barriers, {slot})));
        if (load == last)
          work.push_back(make_call(span, Op::ring_commit, {parts[0]}, ring.with({attr::by_threads, has_gather})));
        delegate(places[load], std::move(work));
      }
    }
    places[last].statements.push_back(
        make_call(places[last].statements[0].span(), Op::ring_wait, parts, ring.with({attr::by_threads, has_gather})));
    Place& last_use = places[tiles[0].last_use];
    last_use.after.push_back(make_call(last_use.statements[0].span(), Op::ring_release, parts,
                                       ring.with({attr::by_threads, is_used_by_threads})));
  }

  const Kernel& kernel_;
  Tma& tma_;
  PassContext& context_;
  Allocations allocations_;
  Liveness liveness_;
  std::unordered_map<const StmtNode*, const RingLoad*> loads_;
  Block storage_;
  int64_t rings_ = 0, threads_ = 1;  // of the producer
  bool feeds_a_loop_ = false;
};

}  // namespace

std::optional<Kernel> with_rings(const Kernel& kernel, const std::vector<RingLoad>& loads, const Surroundings& around,
                                 PassContext& context) {
  return RingBuilder(kernel, loads, around.tma, context).run(around.known);
}

}  // namespace tw::cuda
