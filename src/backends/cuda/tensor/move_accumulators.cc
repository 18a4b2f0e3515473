// tcgen05 adds into tensor memory, so an accumulator lives there. Each run of other statements on it works on a copy in
// registers, which is loaded unless they overwrite it, and stored if they change it and it is used again:
//
//     fill(sums, 0)                    for k: gemm(a, b, tile, clear = k == 0)
//     for k: gemm(a, b, sums)    ->    tmem_copy(tile, sums)
//     copy(sums, C)                    copy(sums, C)
#include <algorithm>

#include "analysis/liveness.h"
#include "analysis/signals.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/tensor/tiles.h"
#include "passes/gpu/memory/shared_memory.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

Buffer add_tile(Block& block, Span span, const Buffer& fragment, Attrs attrs = {}) {
  attrs.set({attr::internal, true});
  return add_temporary(block, span, fragment->name + "_tensor", fragment->type, Scope::tensor, static_shape(fragment),
                       attrs);
}

Stmt with_operand(const Stmt& gemm, size_t index, const Expr& operand) {
  const Expr& call = gemm.as<Eval>()->call;
  Exprs args = call->args;
  args[index] = operand;
  return make_stmt(gemm.span(), Eval{with_args(call, args)});
}

// Moves one accumulator. Between the runs, and wherever paths part or join, its value is in tensor memory.
class Mover {
 public:
  Mover(const Kernel& kernel, const Buffer& fragment, const Attrs& allocation)
      : kernel_(kernel), liveness_(kernel.body), fragment_(fragment), allocation_(allocation) {
    const Ints& holders = allocation.integers(attr::threads);
    team_ = {holders[0], holders[1]};
    tile_ = add_tile(declaration_, fragment->span, fragment, {{attr::cell_bits, 32}});
  }

  // Nothing if some use cannot be given a copy.
  std::optional<Block> run(const Analyzer& known) {
    Block body = visit(kernel_.body, known);
    if (failed_) return std::nullopt;
    return rewrite(body, [&](const Stmt& stmt) -> std::optional<Block> {
      if (stmt.as<Alloc>() == nullptr || stmt.as<Alloc>()->buffer != fragment_) return std::nullopt;
      return declaration_;
    });
  }

 private:
  bool is_product(const Stmt& stmt) const {
    const Expr call = call_of(stmt, Op::gemm);
    return call && call->args[2]->buffer == fragment_;
  }
  bool has_product(const Stmt& stmt) const {
    return any_stmt({stmt}, [&](const Stmt& part) { return is_product(part); });
  }
  int accesses_in(const Block& block) const {
    int count = 0;
    walk_accesses(block, [&](const Expr& access, Access, Op) { count += access->buffer == fragment_ ? 1 : 0; });
    return count;
  }

  Block visit(Block block, Analyzer known) {
    Block out;
    const bool is_team = threads_at(kernel_, known) == team_;
    bool is_unwritten = false;
    for (size_t i = 0, end = 0; i < block.size(); i = end) {
      const Stmt stmt = block[i];
      end = i + 1;
      if (accesses_in({stmt}) == 0) {
        is_unwritten |= stmt.as<Alloc>() != nullptr && stmt.as<Alloc>()->buffer == fragment_;
        out.push_back(stmt);
        known.learn(stmt);
        continue;
      }
      if (is_team && is_product(stmt)) {
        failed_ |= accesses_in({stmt}) > 1;
        out.push_back(with_operand(stmt, 2, whole_region(tile_)));
      } else if (!is_team || has_product(stmt)) {
        failed_ |= is_collective(stmt) || accesses_in({map_blocks(stmt, [](const Block&) { return Block{}; })}) > 0;
        out.push_back(map_blocks(stmt, [&](const Block& inner) { return visit(inner, known.inside(stmt, inner)); }));
      } else {
        size_t next = end;
        for (; next < block.size() && !has_product(block[next]); ++next)
          end = accesses_in({block[next]}) > 0 ? next + 1 : end;
        if (end != i + 1 || !fold_clearing(block, i, next, known, out)) {
          const Block run(block.begin() + static_cast<int>(i), block.begin() + static_cast<int>(end));
          append(out, on_copy(run, !is_unwritten, liveness_.is_live_after(run.back(), fragment_)));
        }
      }
      for (size_t done = i; done < end; ++done) known.learn(block[done]);
      is_unwritten = false;
      append(out, std::exchange(after_[block[i].get()], {}));
    }
    return out;
  }

  Block on_copy(const Block& run, bool has_value, bool is_used_later) {
    const Span span = run.front().span();
    Block out;
    const Buffer copy = add_temporary(out, span, fragment_->name, fragment_->type, Scope::fragment,
                                      static_shape(fragment_), allocation_);
    if (has_value && !overwrites(run.front(), fragment_))
      out.push_back(make_call(span, Op::tmem_copy, {whole_region(tile_), whole_region(copy)}));
    append(out, replace_buffer(run, fragment_, copy));
    const Effects effects = effects_of(run);
    failed_ |= effects.jumps && effects.writes.has(fragment_);
    if (is_used_later && effects.writes.has(fragment_))
      out.push_back(make_call(run.back().span(), Op::tmem_copy, {whole_region(copy), whole_region(tile_)}));
    return out;
  }

  // If `block[at]` writes zeros, and the next use, `block[next]`, starts with a gemm, that ignores the old sums
  // instead.
  bool fold_clearing(Block& block, size_t at, size_t next, const Analyzer& known, Block& out) {
    const Stmt fill = block[at];
    const auto* zeros = fill.as<Parallel>();
    const Store* store = zeros != nullptr && zeros->body.size() == 1 ? zeros->body[0].as<Store>() : nullptr;
    const auto from = block.begin() + static_cast<int>(at);
    if (store == nullptr || !is_zero(store->value) || !overwrites(fill, fragment_) || next == block.size() ||
        jumps_out({from, block.begin() + static_cast<int>(next)}))
      return false;
    Stmt& user = block[next];
    if (is_product(user)) {
      user = with_operand(user, 3, make_bool(true));
    } else {
      if (user.as<For>() == nullptr) return false;
      For loop = *user.as<For>();
      const auto first = std::ranges::find_if(loop.body, [&](const Stmt& stmt) { return accesses_in({stmt}) > 0; });
      if (!is_product(*first) || !is_stable(loop.extent) || jumps_out({loop.body.begin(), first})) return false;
      *first = with_operand(*first, 3, logical_or(equal(loop.var, 0), first->as<Eval>()->call->args[3]));
      user = make_stmt(user.span(), loop);
      if (!known.proves(less(0, loop.extent)))
        after_[user.get()] = guarded(fill.span(), less_equal(loop.extent, 0), on_copy({fill}, false, true));
    }
    // Declared here, the tile is seen to carry nothing from one iteration of an outer loop to the next.
    if (accesses_in({from, block.end()}) == liveness_.count_accesses(fragment_))
      append(out, std::exchange(declaration_, {}));
    return true;
  }

  const Kernel& kernel_;
  Liveness liveness_;
  Buffer fragment_, tile_;
  Attrs allocation_;
  ThreadRange team_;
  Block declaration_;
  std::unordered_map<const StmtNode*, Block> after_;  // what must follow a loop that may not run
  bool failed_ = false;
};

std::string obstacle_of_kernel(const Kernel& kernel, const Options& options) {
  if (!options.tcgen05) return "it is switched off, or would leave too little shared memory";
  if (kernel.threads[1] * kernel.threads[2] > 1) return "the block has several rows of threads";
  if (kernel.attrs.flag(attr::paired)) return "the kernel's own gemms are for a pair of blocks";
  if (has_op(kernel.body, Op::thread_return)) return "threads may return before the block has freed its tensor memory";
  if (has_op(kernel.body, Op::sync_grid) || awaits_flag(kernel.body))
    return "blocks may wait for each other, while one holds the tensor memory that another needs";
  return "";
}

class Chooser {
 public:
  Chooser(const Kernel& kernel, const Analyzer& known, PassContext& context)
      : kernel_(kernel),
        known_(known),
        context_(context),
        allocations_(allocations_in(kernel.body)),
        escaped_(effects_of(kernel.body).escapes) {
    walk_with_facts(kernel.body, known, [&](const Stmt& stmt, const Analyzer& here) {
      if (call_of(stmt, Op::gemm) && !is_tensor_gemm(stmt)) {
        products_.emplace_back(stmt, here);
        accumulators_.add(stmt.as<Eval>()->call->args[2]->buffer);
      }
      return true;
    });
  }

  Kernel run() {
    if (products_.empty()) return kernel_;
    const std::string common = obstacle_of_kernel(kernel_, context_.options);
    spare_bytes_ =
        context_.target.device.shared_bytes_per_block - least_shared_bytes(kernel_, context_.options.shared_reuse);
    for (const Buffer& fragment : accumulators_) {
      const std::string obstacle = common.empty() ? try_to_move(fragment) : common;
      for (const auto& [stmt, known] : products_) {
        if (!obstacle.empty() && stmt.as<Eval>()->call->args[2]->buffer == fragment)
          context_.declined(stmt.span(), "gemm", "not tcgen05: " + obstacle);
      }
    }
    kernel_.body = rewrite(kernel_.body, [&](const Stmt& stmt) { return with_left_in_tensor_memory(stmt); });
    return kernel_;
  }

 private:
  int64_t spare_columns() const { return most_tensor_columns - tensor_columns_in(kernel_.body) - promised_columns_; }

  std::string try_to_move(const Buffer& fragment) {
    const Attrs& attrs = allocations_.at(fragment);
    if (attrs.has(attr::layout) || attrs.flag(attr::per_thread) || escaped_.has(fragment))
      return format("the kernel can see which thread holds each element of {}", fragment->name);
    const TensorTile tile{static_shape(fragment), 32};
    if (tile.shape[1] % 16 != 0) return "N is no multiple of 16";
    int64_t staged_bytes = 0, input_bits = 0;
    for (const auto& [stmt, known] : products_) {
      const Gemm gemm(stmt.as<Eval>()->call);
      if (gemm.c != fragment) continue;
      if (gemm.attrs.flag(attr::unawaited)) return "it asks for WGMMA";
      if (!threads_at(kernel_, known).made_of(warpgroup_threads)) return "the threads are not whole groups of 128";
      if (const TensorGemm plan(gemm, tile, allocations_, known, context_.target); !plan.obstacle.empty())
        return plan.obstacle;
      // Only MMAs of one shape keep their order.
      if (input_bits != 0 && input_bits != gemm.types().a.bits) return "its gemms have inputs of different widths";
      input_bits = gemm.types().a.bits;
      for (const GemmOperand* operand : {&gemm.a, &gemm.b})
        staged_bytes += operand->in_registers() ? size_bytes(operand->buffer()) : 0;
    }
    if (tile.columns() > spare_columns()) return format("{} does not fit in tensor memory", fragment->name);
    if (staged_bytes > spare_bytes_) return "its operands in registers might not fit in shared memory";
    const std::optional<Block> body = Mover(kernel_, fragment, attrs).run(known_);
    if (!body) return format("{} is also used by other threads, in a condition or around a jump", fragment->name);
    kernel_.body = *body;
    spare_bytes_ -= staged_bytes;
    return "";
  }

  // What tensor memory is left takes the left operands that are in registers. The others will go to shared memory.
  std::optional<Block> with_left_in_tensor_memory(const Stmt& stmt) {
    if (!is_tensor_gemm(stmt)) return std::nullopt;
    const Gemm gemm(stmt.as<Eval>()->call);
    const Buffer& left = gemm.a.buffer();
    // Threads hold sums in pairs, and a word would take four 8-bit elements.
    if (allocations_.contains(storage(gemm.c)) || !gemm.a.in_registers() || !gemm.a.k_major || left->type.bits < 16)
      return std::nullopt;
    const int64_t columns = tile_of(left, {}).columns();
    if (columns > spare_columns()) return std::nullopt;
    promised_columns_ += columns;
    Block block;
    const Expr tile = whole_region(add_tile(block, stmt.span(), left));
    append(block, {make_call(stmt.span(), Op::tmem_copy, {gemm.a.region, tile}), with_operand(stmt, 0, tile)});
    return block;
  }

  Kernel kernel_;
  const Analyzer& known_;
  PassContext& context_;
  Allocations allocations_;  // as they were
  BufferSet escaped_, accumulators_;
  std::vector<std::pair<Stmt, Analyzer>> products_;
  int64_t spare_bytes_ = 0, promised_columns_ = 0;
};

}  // namespace

Function move_accumulators(const Function& fn, PassContext& context) {
  if (!context.target.has_tensor_memory) return fn;
  return rewrite_kernels(
      fn, [&](const Kernel& kernel, const Analyzer& known) { return Chooser(kernel, known, context).run(); });
}

}  // namespace tw::cuda
