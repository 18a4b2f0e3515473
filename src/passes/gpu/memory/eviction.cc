#include "passes/gpu/memory/eviction.h"

#include <algorithm>
#include <utility>

#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::gpu {
namespace {

constexpr double usual_iterations = 16;
constexpr int64_t transfer_cost_bytes = 2048;  // for the barriers around one

// Whether `stmt` treats each element of `tile` on its own, so that the element could be anywhere.
bool is_elementwise(const Stmt& stmt, const Buffer& tile) {
  const auto* loop = stmt.as<Parallel>();
  if (loop == nullptr && !is_collective(stmt)) return false;
  bool holds = true;
  walk_accesses({stmt}, [&](const Expr& access, Access, Op by) {
    if (access->buffer != tile) return;
    holds &= loop != nullptr ? by == Op::load && access->type.lanes == 1 && access->args == loop->vars
                             : (by == Op::copy || by == Op::fill) && is_whole(access);
  });
  return holds && (loop == nullptr || (!loop->map && same(loop->extents, tile->shape)));
}

bool uses_fragment(const Stmt& stmt) {
  bool found = false;
  walk_accesses({stmt}, [&](const Expr& access, Access, Op) { found |= access->buffer->scope == Scope::fragment; });
  return found;
}

class Evictor {
 public:
  Evictor(const Buffer& tile, const Crowding& crowding, const Origins& origins)
      : tile_(tile),
        bytes_(size_bytes(tile)),
        crowding_(crowding),
        origins_(origins),
        origin_(origins.contains(tile) ? &origins.at(tile) : nullptr),
        kept_(make_buffer(tile->name + "_kept", tile->type, Scope::fragment, tile->shape, tile->span)) {}

  std::optional<Eviction> run() {
    result_.body = visit(crowding_.kernel.body, 1);
    if (is_stuck_ || result_.relief_bytes == 0) return std::nullopt;
    result_.body = rewrite(result_.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* alloc = stmt.as<Alloc>();
      const auto is_gone = [&](const Buffer& tile) {
        return stmt == origins_.at(tile).load || (alloc != nullptr && alloc->buffer == tile);
      };
      return std::ranges::any_of(streamed_too_, is_gone) ? std::optional(Block{}) : std::nullopt;
    });
    result_.takes_registers = origin_ == nullptr;
    const std::string& name = tile_->name;
    if (origin_ == nullptr) {
      result_.remark = format("{} waits in registers between its uses", name);
    } else if (depth_ == 0) {
      result_.remark = format("{} is read from {} where it is used", name, origin_->box()->buffer->name);
    } else {
      std::string names = name;
      for (const Buffer& other : streamed_too_) names += " and " + other->name;
      result_.remark = format("a GEMM loads {} in parts of {} along K, each time that it runs", names, depth_);
    }
    return result_;
  }

 private:
  bool touches(const Stmt& stmt) const { return effects_of(stmt).touches(tile_); }

  bool is_open(const Stmt& stmt) const {
    bool in_operands = false;
    for_each_access(stmt, [&](const Expr& access, Access, Op) { in_operands |= access->buffer == tile_; });
    return !in_operands && crowding_.is_open(stmt);
  }

  void count_transfer(double trips, int64_t parts = 1) {
    result_.traffic_bytes += trips * static_cast<double>(bytes_ + parts * transfer_cost_bytes);
  }
  void count_relief(const Stmt& stmt, int64_t freed_bytes) {
    if (crowding_.is_open(stmt)) {
      for_each_block(stmt, [&](const Block& inner) {
        for (const Stmt& part : inner) count_relief(part, freed_bytes);
      });
    } else if (stmt.as<Alloc>() == nullptr && stmt.as<Let>() == nullptr) {
      result_.relief_bytes += static_cast<double>(std::min(crowding_.excess_bytes(stmt, tile_), freed_bytes));
    }
  }

  Block visit(const Block& block, double trips) {
    Block result, run;
    const auto finish_run = [&] { append(result, serve(std::exchange(run, {}), trips)); };
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      const auto* alloc = stmt->as<Alloc>();
      const bool is_crowded = crowding_.excess_bytes(*stmt, tile_) > 0;
      if (alloc != nullptr && alloc->buffer == tile_) {
        append(result, declare_home(*stmt, Block(stmt + 1, block.end()), trips));
      } else if (origin_ != nullptr && *stmt == origin_->load) {
        count_transfer(-trips);
        count_relief(*stmt, bytes_);
      } else if (is_open(*stmt) && touches(*stmt) && (is_crowded || holds_start(*stmt))) {
        finish_run();
        const auto* loop = stmt->as<For>();
        const std::optional<int64_t> extent = loop != nullptr ? as_int(loop->extent) : std::nullopt;
        const double times = extent ? static_cast<double>(*extent) : is_loop(*stmt) ? usual_iterations : 1;
        result.push_back(map_blocks(*stmt, [&](const Block& inner) { return visit(inner, trips * times); }));
      } else if (holds_start(*stmt)) {
        is_stuck_ = true;
      } else if (!touches(*stmt) && (is_crowded || run.empty())) {
        finish_run();
        count_relief(*stmt, bytes_);
        result.push_back(*stmt);
      } else if (const std::optional<Block> direct = is_crowded ? without_tile(*stmt, trips) : std::nullopt) {
        finish_run();
        append(result, *direct);
      } else {
        run.push_back(*stmt);
      }
    }
    finish_run();
    return result;
  }

  // Whether the tile is allocated in `stmt`, or loaded there from its home.
  bool holds_start(const Stmt& stmt) const {
    return any_stmt({stmt}, [&](const Stmt& part) {
      const auto* alloc = part.as<Alloc>();
      return (alloc != nullptr && alloc->buffer == tile_) || (origin_ != nullptr && part == origin_->load);
    });
  }

  Block declare_home(const Stmt& alloc, const Block& rest, double trips) {
    if (origin_ != nullptr) return {};
    count_transfer(trips);  // the registers may well spill
    Block block{make_stmt(alloc.span(), Alloc{kept_})};
    // The tile is always moved whole, even if the kernel sets only part of it.
    const auto first = std::ranges::find_if(rest, [&](const Stmt& stmt) { return touches(stmt); });
    if (first != rest.end() && !overwrites(*first, tile_))
      block.push_back(make_call(alloc.span(), Op::fill, {whole_region(kept_), make_constant(0, tile_->type)}));
    return block;
  }

  // `run` starts with a use of the tile. It gets a tile that lives until its last.
  Block serve(const Block& run, double trips) {
    if (run.empty()) return {};
    const auto end = std::find_if(run.rbegin(), run.rend(), [&](const Stmt& stmt) { return touches(stmt); }).base();
    const Block uses(run.begin(), end);
    const bool is_lone = uses.size() == 1 && is_elementwise(uses[0], tile_);
    std::optional<Block> result = is_lone ? without_tile(uses[0], trips) : std::nullopt;
    if (!result) {
      const Span span = uses[0].span();
      const Buffer resident =
          add_temporary(result.emplace(), span, tile_->name, tile_->type, Scope::shared, static_shape(tile_));
      if (!overwrites(uses[0], tile_)) {
        count_transfer(trips);
        result->push_back(origin_ != nullptr
                              ? origin_->reload(span, whole_region(tile_), resident)
                              : make_call(span, Op::copy, {whole_region(kept_), whole_region(resident)}));
      }
      append(*result, replace_buffer(uses, tile_, resident));
      const Effects effects = effects_of(uses);
      is_stuck_ |= effects.writes.has(tile_) && effects.jumps;
      if (effects.writes.has(tile_) && crowding_.liveness.is_live_after(uses.back(), tile_)) {
        count_transfer(trips);
        result->push_back(make_call(uses.back().span(), Op::copy, {whole_region(resident), whole_region(kept_)}));
      }
    }
    result->insert(result->end(), end, run.end());
    return *result;
  }

  // `stmt`, working on the tile's home.
  std::optional<Block> without_tile(const Stmt& stmt, double trips) {
    if (origin_ != nullptr) return call_of(stmt, Op::gemm) ? in_parts(stmt, trips) : on_tensor(stmt, trips);
    if (!is_elementwise(stmt, tile_)) return std::nullopt;
    // The first such statement gives the home its layout. A second might need a conversion, through shared memory.
    if (uses_fragment(stmt) && std::exchange(has_layout_, true)) return std::nullopt;
    count_relief(stmt, bytes_);
    return replace_buffer({stmt}, tile_, kept_);
  }

  std::optional<Block> on_tensor(const Stmt& stmt, double trips) {
    bool is_possible = origin_->box()->buffer->type == tile_->type;
    walk_accesses({stmt}, [&](const Expr& access, Access, Op by) {
      if (access->buffer == tile_)
        is_possible &= by == Op::load ? access->type.lanes == 1 : is_elementwise(stmt, tile_);
    });
    if (!is_possible) return std::nullopt;
    count_transfer(trips);
    count_relief(stmt, bytes_);
    return rewrite_accesses({stmt}, [&](const Expr& access, bool) {
      return access->buffer == tile_ ? origin_->in_tensor(access) : access;
    });
  }

  std::optional<Block> in_parts(const Stmt& stmt, double trips) {
    // The other operand comes in parts too if it is loaded just for this gemm, since that moves no more data.
    Origins streamed{{tile_, *origin_}};
    int64_t freed_bytes = bytes_;
    Buffer other;
    for (const Buffer& operand : effects_of(stmt).reads) {
      if (operand == tile_ || !origins_.contains(operand) || !is_loaded_for(operand, stmt)) continue;
      streamed.emplace(other = operand, origins_.at(operand));
      freed_bytes += size_bytes(operand);
    }
    const std::optional<SplitGemm> split = split_gemm(stmt, streamed, freed_bytes - crowding_.excess_bytes(stmt));
    if (!split) return std::nullopt;
    if (other) streamed_too_.add(other);
    depth_ = split->depth;
    count_transfer(trips, split->parts);
    count_relief(stmt, freed_bytes - split->part_bytes);
    return split->block;
  }

  bool is_loaded_for(const Buffer& operand, const Stmt& gemm) const {
    const auto has_both = [&](const Block& block) {
      return std::ranges::count(block, gemm) != 0 && std::ranges::count(block, origins_.at(operand).load) != 0;
    };
    bool together = has_both(crowding_.kernel.body);
    walk(crowding_.kernel.body,
         [&](const Stmt& stmt) { for_each_block(stmt, [&](const Block& inner) { together |= has_both(inner); }); });
    return together && crowding_.liveness.count_accesses(operand) == 2;
  }

  const Buffer& tile_;
  int64_t bytes_;
  const Crowding& crowding_;
  const Origins& origins_;
  const Origin* origin_;  // null if the home is `kept_`
  Buffer kept_;
  bool has_layout_ = false, is_stuck_ = false;
  BufferSet streamed_too_;
  int64_t depth_ = 0;  // of the parts of a split gemm
  Eviction result_;
};

}  // namespace

Crowding::Crowding(const Kernel& crowded, int64_t budget_bytes)
    : kernel(crowded),
      liveness(kernel.body),
      uniformity_(kernel),
      live_(live_shared_buffers(kernel)),
      budget_bytes_(budget_bytes) {}

bool Crowding::is_open(const Stmt& stmt) const {
  return !is_collective(stmt) && has_collective({stmt}) && !uniformity_.splits(stmt);
}

int64_t Crowding::excess_bytes(const Stmt& stmt, const Buffer& tile) const {
  int64_t most = 0;
  walk({stmt}, [&](const Stmt& part) {
    const BufferSet& live = live_.at(part.get());
    if (tile && !live.has(tile)) return;
    int64_t bytes = 0;
    for (const Buffer& buffer : live) bytes += size_bytes(buffer);
    most = std::max(most, bytes - budget_bytes_);
  });
  return most;
}

std::optional<Eviction> evict(const Buffer& tile, const Crowding& crowding, const Origins& origins) {
  return Evictor(tile, crowding, origins).run();
}

}  // namespace tw::gpu
