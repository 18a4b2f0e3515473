#include "backends/cuda/schedule/producer.h"

#include <algorithm>
#include <span>
#include <unordered_set>

#include "analysis/signals.h"
#include "analysis/slice.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/schedule/occupancy.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/gpu/schedule/loaded_tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t copy_bytes = 16, smallest_gather_bytes = 4096, longest_vector = 256, long_loop = 32;

bool threads_load_an_operand(const Kernel& planned) {
  return any_stmt(planned.body, [](const Stmt& loop) {
    if (stages_of(loop) == 0 || !has_op({loop}, Op::ring_wait)) return false;
    BufferSet operands;
    walk_accesses({loop}, [&](const Expr& access, Access, Op by) {
      if (by == Op::gemm && access->buffer->scope == Scope::shared) operands.add(access->buffer);
    });
    // A producer that gathers starts later than the threads would, which only a long loop makes up for.
    const bool is_long = as_int(loop.as<For>()->extent).value_or(0) >= long_loop;
    return any_stmt(is_long ? without_delegated({loop}) : Block{loop}, [&](const Stmt& stmt) {
      const Buffer loaded = attrs_of(stmt).flag(attr::async) ? *effects_of(stmt).writes.begin() : loaded_buffer(stmt);
      return loaded && operands.has(loaded);
    });
  });
}

// Whether `stmt` loads rows that cp.async can move 16 bytes at a time, wherever each row comes from. The producer has
// too few registers for any other load.
bool is_gather(const Stmt& stmt, const Analyzer& known, const Addresses& addresses) {
  const Buffer tile = loaded_buffer(stmt);
  const auto* loop = stmt.as<Parallel>();
  if (!tile || loop == nullptr || loop->map || !as_ints(tile->shape) || size_bytes(tile) < smallest_gather_bytes ||
      tile->type.bits < 8)
    return false;
  const int64_t chunk = copy_bytes / tile->type.bytes();
  const Expr& column = loop->vars.back();
  const Expr piece = make_var("piece", column->type), member = make_var("member", column->type);
  bool is_wide = known.divisible(loop->extents.back(), chunk);
  walk_with_facts(loop->body, known.inside(stmt, loop->body), [&](const Stmt& part, const Analyzer& here) {
    const auto runs_along = [&](const Buffer& buffer, const Exprs& indices) {
      Analyzer inside = here;
      inside.bind_range(piece, loop->extents.back() / chunk);
      inside.bind_range(member, make_int(chunk));
      const Expr in_piece = substitute(element_offset(buffer, indices), {{column, piece * chunk + member}});
      const std::optional<Analyzer::Affine> offset = inside.affine(in_piece, {member});
      return addresses.is_aligned(buffer) && offset && offset->coefficients[0] == 1 &&
             inside.divisible(offset->rest, chunk);
    };
    const auto* store = part.as<Store>();
    if (store == nullptr) return is_wide &= part.as<Let>() != nullptr || part.as<If>() != nullptr;
    const Expr& load = store->value->op == Op::select ? store->value->args[1] : store->value;
    const bool is_fill = load->op == Op::constant;
    return is_wide &= runs_along(store->buffer, store->indices) &&
                      (is_fill || (load->op == Op::load && runs_along(load->buffer, load->args)));
  });
  return is_wide;
}

// Whether a copy that TMA cannot do, such as of a row that may start anywhere, takes one warp only a few cp.async.
bool is_short_vector(const Stmt& stmt, const Addresses& addresses) {
  const Expr& copy = stmt.as<Eval>()->call;
  const std::optional<Ints> extents = as_ints(region_extents(copy->args[1]));
  return loaded_buffer(stmt) && copy->args.size() == 2 && extents && product(*extents) <= longest_vector &&
         copy->args[0]->buffer->type.total_bits() == 32 && addresses.is_aligned(copy->args[0]->buffer);
}

class Survey {
 public:
  Survey(const Kernel& kernel, const Tma& tma, PassContext& context)
      : kernel_(kernel), tma_(tma), context_(context), effects_(effects_of(kernel.body)) {
    Block loads;
    bool has_waited = false;
    for (const Stmt& outer : kernel.body) {
      has_waited = has_waited || awaits_flag({outer});
      walk({outer}, [&](const Stmt& stmt) {
        if (!is_tile_load(stmt) && !loaded_buffer(stmt)) return;
        loads.push_back(stmt);
        if (has_waited) after_flags_.insert(stmt.get());
      });
    }
    find_dependent(loads);
  }

  // `for_wgmma` has the operands of the WGMMAs in the pipelined loop around the block.
  void visit(const Block& block, Analyzer known, int64_t stages, const BufferSet& for_wgmma) {
    for (const Stmt& stmt : block) {
      if (is_tile_load(stmt)) {
        const std::string obstacle = tma_.obstacle(stmt.as<Eval>()->call, known, context_);
        const std::string reason = obstacle.empty() ? why_not_ahead(stmt, known) : obstacle;
        if (reason.empty()) found.push_back({stmt, Engine::tma, stages});
        if (!obstacle.empty() && !for_wgmma.empty() && is_short_vector(stmt, tma_.addresses()) &&
            why_not_ahead(stmt, known).empty())
          found.push_back({stmt, Engine::cp_async, stages, warp_threads});
        if (!reason.empty()) context_.declined(stmt.span(), "copy", "not TMA: " + reason);
      } else if (const Buffer tile = loaded_buffer(stmt); tile && for_wgmma.has(tile)) {
        if (is_gather(stmt, known, tma_.addresses()) && why_not_ahead(stmt, known).empty())
          found.push_back({stmt, Engine::cp_async, stages, warpgroup_threads});
      } else if (!is_collective(stmt)) {
        const bool pipelines = stages_of(stmt) > 0 && has_op({stmt}, Op::gemm);
        BufferSet operands = for_wgmma;
        if (pipelines && stages_of(stmt) > 1 && context_.options.producer_gathers &&
            may_copy_async(kernel_, context_.options))
          walk({stmt}, [&](const Stmt& part) { operands.add(is_wgmma(part) ? effects_of(part).reads : BufferSet()); });
        for_each_block(stmt, [&](const Block& inner) {
          visit(inner, known.inside(stmt, inner), pipelines ? stages_of(stmt) : stages, operands);
        });
      }
      known.learn(stmt);
    }
  }

  std::vector<RingLoad> found;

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

  std::string why_not_ahead(const Stmt& load, const Analyzer& known) const {
    if (threads_at(kernel_, known).count != kernel_.threads[0]) return "only some threads reach it";
    if (dependent_.contains(load.get())) return "it depends on values that the kernel computes, so it cannot run ahead";
    if (after_flags_.contains(load.get()))
      return "the kernel may first wait for a flag in global memory, so it cannot run ahead";
    return "";
  }

  const Kernel& kernel_;
  const Tma& tma_;
  PassContext& context_;
  Effects effects_;
  std::unordered_set<const StmtNode*> dependent_;  // loads that need values which the kernel computes
  std::unordered_set<const StmtNode*> after_flags_;
};

}  // namespace

std::string producer_obstacle(const Kernel& kernel, const Options& options) {
  if (!options.warp_specialization || !options.automatic_barriers) return "it is switched off";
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

std::vector<RingLoad> find_ring_loads(const Kernel& kernel, const Surroundings& around, PassContext& context) {
  Survey survey(kernel, around.tma, context);
  survey.visit(kernel.body, around.known, 0, {});
  return std::move(survey.found);
}

std::string producer_drawback(const Kernel& planned, int64_t shared_bytes, const PassContext& context) {
  if (!may_copy_async(planned, context.options)) return "";
  const int64_t by_memory = context.target.device.blocks_with_shared(shared_bytes);
  const std::optional<Ints> grid = as_ints({planned.grid.begin(), planned.grid.end()});
  const int64_t wanted = grid ? ceil_div(product(*grid), context.target.device.multiprocessors) : by_memory;
  // Where several blocks could hide each other's waits, a producer's threads would only crowd them out, and in a single
  // wave it only starts later.
  const bool gathers = std::ranges::max(planned.attrs.integers(attr::roles)) > warp_threads;
  if ((by_memory > 2 || (wanted <= 1 && (grid || !gathers))) && threads_load_an_operand(planned))
    return "the threads load an operand themselves";
  // Tiles this small take each thread only a few instructions to load, and leave registers as the only limit.
  if (const int64_t resident = resident_blocks(planned, context);
      resident > 0 && wanted > resident && resident * planned.threads[0] <= 2 * warpgroup_threads &&
      by_memory >= 4 * resident)
    return "the tiles are small, and more blocks need its registers";
  return "";
}

}  // namespace tw::cuda
