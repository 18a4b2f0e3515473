// Hands a kernel's TMA loads to a producer. Each loaded tile gets a ring of slots, as deep as its loop has stages, or
// of one slot outside a pipelined loop. The load becomes a ring_fill where it stood, and a ring_release follows the
// tile's last use. Until `split_roles` these are ordinary statements that write the tile, so dependences keep them in
// order.
#include <algorithm>
#include <unordered_set>

#include "analysis/signals.h"
#include "analysis/slice.h"
#include "backends/cuda/copy/tma.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/occupancy.h"
#include "backends/cuda/passes.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

// Why the block cannot be given more threads; "" if it can.
std::string producer_obstacle(const Kernel& kernel, const PassContext& context) {
  if (!context.options.warp_specialization || !context.options.automatic_barriers) return "it is switched off";
  if (kernel.threads[0] % warpgroup_threads != 0 || kernel.threads[1] * kernel.threads[2] > 1)
    return "the threads are not whole groups of 128";
  if (kernel.threads[0] > 4 * warpgroup_threads) return "the block has too many threads already";
  const bool counts_on_threads = contains_expr(kernel.body, [](const Expr& call) {
    if (call->op == Op::call_extern || call->op == Op::call_pure_extern) return !call->attrs.flag(attr::contained);
    return info(call->op).counts_threads || (call->op == Op::sync_threads && !call->args.empty());
  });
  return counts_on_threads || kernel.attrs.flag(attr::hand_scheduled)
             ? "the kernel orders its threads itself, or calls foreign code"
             : "";
}

bool threads_load_an_operand(const Kernel& planned) {
  return any_stmt(planned.body, [](const Stmt& loop) {
    if (stages_of(loop) == 0 || !has_op({loop}, Op::ring_fill)) return false;
    BufferSet operands;
    walk_accesses({loop}, [&](const Expr& access, Access, Op by) {
      if (by == Op::gemm && access->buffer->scope == Scope::shared) operands.add(access->buffer);
    });
    return any_stmt({loop}, [&](const Stmt& stmt) {
      const Buffer loaded = loaded_buffer(stmt);
      return loaded && operands.has(loaded);
    });
  });
}

// Why cp.async would do better than a producer that can be had; "" if it would not.
std::string producer_drawback(const Kernel& planned, int64_t shared_bytes, const PassContext& context) {
  if (!may_copy_async(planned, context.options)) return "";
  const int64_t by_memory = context.target.device.blocks_with_shared(shared_bytes);
  const std::optional<Ints> grid = as_ints({planned.grid.begin(), planned.grid.end()});
  const int64_t wanted = grid ? ceil_div(product(*grid), context.target.device.multiprocessors) : by_memory;
  // Such threads wait and meet on every trip anyway. Where several blocks could hide each other's waits, a producer's
  // threads would only crowd them out, and in a single wave it only starts later.
  if ((by_memory > 2 || wanted <= 1) && threads_load_an_operand(planned))
    return "the threads load an operand themselves";
  // Tiles this small take each thread only a few instructions to load, and leave registers as the only limit.
  if (const int64_t resident = resident_blocks(planned, context);
      wanted > resident && resident * planned.threads[0] <= 2 * warpgroup_threads && by_memory >= 4 * resident)
    return "the tiles are small, and more blocks need its registers";
  return "";
}

struct Limits {
  int64_t deepest;
  bool outside_loops;
};

void keep_only_declined(PassContext& context, int first) {
  context.remarks.erase(std::remove_if(context.remarks.begin() + first, context.remarks.end(),
                                       [](const Remark& remark) { return !remark.declined; }),
                        context.remarks.end());
}

// The consumers wait for a tile where its load stands. While they first prepare another operand, as in unpacking
// weights, this one can still be on its way.
Block with_late_loads(Block block) {
  const auto is_load = [](const Stmt& stmt) {
    return is_copy_between(call_of(stmt, Op::copy), Scope::global, Scope::shared);
  };
  Block loads;
  std::ranges::copy_if(block, std::back_inserter(loads), is_load);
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
      return !is_load(stmt) && std::ranges::any_of(effects_of(stmt).writes, is_shared);
    });
    if (feeds_product && (prepares || between.reads.meets(loaded))) std::rotate(from, from + 1, to);
  }
  return block;
}

class RingPlanner {
 public:
  RingPlanner(const Kernel& kernel, const Tma& tma, PassContext& context, Limits limits)
      : kernel_(kernel),
        tma_(tma),
        context_(context),
        limits_(limits),
        effects_(effects_of(kernel.body)),
        allocations_(allocations_in(kernel.body)),
        liveness_(kernel.body) {
    Block loads;
    bool has_waited = false;
    for (const Stmt& outer : kernel.body) {
      has_waited = has_waited || awaits_flag({outer});
      walk({outer}, [&](const Stmt& stmt) {
        if (!is_copy_between(call_of(stmt, Op::copy), Scope::global, Scope::shared)) return;
        loads.push_back(stmt);
        if (has_waited) after_flags_.insert(stmt.get());
      });
    }
    find_dependent(loads);
  }

  // Nothing if no pipelined loop gains a ring.
  std::optional<Kernel> run(const Analyzer& known) {
    const Block body = visit(kernel_.body, known, 0);
    if (!feeds_a_loop_) return std::nullopt;
    Kernel result = kernel_;
    result.body = storage_;
    append(result.body, body);
    result.attrs.set({attr::producer, true});
    return result;
  }

 private:
  // Loads can be replayed together only if each can alone, so one slice usually clears them all.
  void find_dependent(std::span<const Stmt> loads) {
    std::unordered_set<const StmtNode*> roots;
    for (const Stmt& load : loads) roots.insert(load.get());
    const auto is_root = [&](const Stmt& stmt) { return roots.contains(stmt.get()); };
    const auto is_stable = [&](const Buffer& buffer) {
      return buffer->scope == Scope::global && !tma_.addresses().may_change(buffer, effects_);
    };
    if (slice(kernel_.body, {is_root, is_stable, true, {kernel_.thread_vars[0]}})) return;
    if (loads.size() == 1) return dependent_.merge(roots);
    find_dependent(loads.first(loads.size() / 2));
    find_dependent(loads.subspan(loads.size() / 2));
  }

  Buffer loads_into(const Stmt& stmt, const Analyzer& known) {
    const Expr copy = call_of(stmt, Op::copy);
    if (!is_copy_between(copy, Scope::global, Scope::shared)) return {};
    const Buffer& tile = copy->args[1]->buffer;
    std::string obstacle = tma_.obstacle(copy, known, context_);
    if (obstacle.empty() && threads_at(kernel_, known).count != kernel_.threads[0])
      obstacle = "only some threads reach it";
    if (obstacle.empty() && dependent_.contains(stmt.get())) {
      obstacle = "it depends on values that the kernel computes, so it cannot run ahead";
    }
    if (obstacle.empty() && after_flags_.contains(stmt.get()))
      obstacle = "the kernel may first wait for a flag in global memory, so it cannot run ahead";
    if (!obstacle.empty()) context_.declined(stmt.span(), "copy", "not TMA: " + obstacle);
    return obstacle.empty() ? tile : Buffer();
  }

  Block visit(const Block& written, Analyzer known, int64_t stages) {
    const Block block = stages > 0 ? with_late_loads(written) : written;
    Block result;
    std::unordered_map<const StmtNode*, Buffer> loads;
    for (const Stmt& stmt : block) {
      if (stages > 0 || limits_.outside_loops) loads[stmt.get()] = loads_into(stmt, known);
      const bool pipelines = stages_of(stmt) > 0 && has_op({stmt}, Op::gemm);
      const auto inside = [&](const Block& inner) {
        return visit(inner, known.inside(stmt, inner), pipelines ? stages_of(stmt) : stages);
      };
      result.push_back(is_collective(stmt) ? stmt : map_blocks(stmt, inside));
      known.learn(stmt);
    }
    const std::vector<LoadedTile> tiles =
        find_loaded_tiles(block, liveness_, [&](const Stmt& stmt) { return loads[stmt.get()]; });
    feeds_a_loop_ |= stages > 0 && !tiles.empty();

    // Tiles that are loaded side by side and last used by one statement share their barriers.
    std::vector<Block> after(block.size());
    for (auto first = tiles.begin(), last = first; first != tiles.end(); first = last) {
      for (++last; last != tiles.end() && last->last_use == first->last_use &&
                   last->loads.front() == last[-1].loads.back() + 1;)
        ++last;
      add_ring({first, last}, std::clamp<int64_t>(stages, 1, limits_.deepest), result, after[first->last_use]);
    }
    Block merged;
    for (size_t i = 0; i < block.size(); ++i) {
      merged.push_back(result[i]);
      append(merged, after[i]);
    }
    return merged;
  }

  void add_ring(std::span<const LoadedTile> tiles, int64_t depth, Block& block, Block& releases) {
    const Attrs ring{{attr::ring, rings_++}};
    const Span span = block[tiles[0].loads[0]].span();
    Ints arrivals(depth, 1);
    arrivals.resize(2 * depth, kernel_.threads[0] / warp_threads);
    const Expr barriers =
        whole_region(add_temporary(storage_, span, tiles[0].buffer->name + "_barriers", dtype::u64, Scope::shared,
                                   {2 * depth}, ring.with({attr::arrivals, arrivals})));
    int64_t slot_bytes = 0;
    for (const LoadedTile& tile : tiles) {
      for (const size_t load : tile.loads) slot_bytes += region_bytes(block[load].as<Eval>()->call->args[1]);
    }
    Exprs released{barriers};
    bool by_threads = false;
    for (const LoadedTile& tile : tiles) {
      const Buffer slots = with_slots(tile.buffer, depth);
      storage_.push_back(make_stmt(
          span,
          Alloc{slots, {}, allocations_.at(tile.buffer).with(*ring.begin()).with({attr::lifetime, "from_start"})}));
      released.push_back(whole_region(slots));
      for (size_t i = tile.loads.front(); i <= tile.last_use; ++i) {
        block[i] = with_leading_index({block[i]}, tile.buffer, slots,
                                      depth == 1 ? make_int(0) : make_op(Op::ring_slot, dtype::i32, {}, ring))[0];
        walk({block[i]}, [&](const Stmt& part) {
          for_each_access(part, [&](const Expr& access, Access, Op) {
            by_threads |= i >= tile.first_use && access->buffer == slots && !is_wgmma(part);
          });
        });
      }
      for (const size_t load : tile.loads) {
        const Expr copy = block[load].as<Eval>()->call;
        Attrs attrs = ring.with({attr::slot_bytes, load == tiles[0].loads[0] ? slot_bytes : 0})
                          .with({attr::closes, load == tiles.back().loads.back()});
        if (const Attr* policy = copy->attrs.find(attr::eviction_policy)) attrs.set(*policy);
        context_.chose(block[load].span(), "copy", format("TMA load by the producer, into a ring of {}", depth));
        block[load] = make_call(block[load].span(), Op::ring_fill, {copy->args[0], copy->args[1], barriers}, attrs);
      }
    }
    releases.push_back(make_call(block[tiles[0].last_use].span(), Op::ring_release, released,
                                 ring.with({attr::by_threads, by_threads})));
  }

  const Kernel& kernel_;
  const Tma& tma_;
  PassContext& context_;
  Limits limits_;
  Effects effects_;
  Allocations allocations_;
  Liveness liveness_;
  std::unordered_set<const StmtNode*> dependent_;  // loads that need values which the kernel computes
  std::unordered_set<const StmtNode*> after_flags_;
  Block storage_;
  int64_t rings_ = 0;
  bool feeds_a_loop_ = false;
};

}  // namespace

Function plan_rings(const Function& fn, PassContext& context) {
  if (!context.target.has_tma || !context.options.tma) return fn;
  const Tma tma(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& known) {
    int64_t deepest = 0;
    Span span;
    walk(kernel.body, [&](const Stmt& stmt) {
      if (stages_of(stmt) > deepest && has_op({stmt}, Op::gemm)) deepest = stages_of(stmt), span = stmt.span();
    });
    if (deepest == 0) return kernel;
    if (const std::string obstacle = producer_obstacle(kernel, context); !obstacle.empty()) {
      context.declined(span, "pipeline", "no producer warpgroup: " + obstacle);
      return kernel;
    }
    const auto remarks = static_cast<int>(context.remarks.size());
    for (int64_t depth = std::min<int64_t>(deepest, 32); depth >= 1; --depth) {
      for (const bool outside_loops : {true, false}) {
        const std::optional<Kernel> planned = RingPlanner(kernel, tma, context, {depth, outside_loops}).run(known);
        if (!planned) {
          keep_only_declined(context, remarks);
          return kernel;
        }
        const int64_t bytes = least_shared_bytes(*planned, context.options.shared_reuse);
        if (const std::string drawback = producer_drawback(*planned, bytes, context); !drawback.empty()) {
          keep_only_declined(context, remarks);
          context.declined(span, "pipeline", "no producer warpgroup: " + drawback);
          return kernel;
        }
        if (bytes <= context.target.device.shared_bytes_per_block) {
          if (depth < deepest)
            context.declined(span, "pipeline", format("{} stages do not fit in shared memory; {} do", deepest, depth));
          return *planned;
        }
        context.remarks.resize(remarks);
      }
    }
    context.declined(span, "pipeline", "no producer warpgroup: its tiles do not fit in shared memory");
    return kernel;
  });
}

}  // namespace tw::cuda
