// The pipelines run ahead only with plain copies that stand in the loop's own body. Other spellings become such:
//
//     for page in 0..4: copy(K[table[page]], tile[page])    four copies
//     copy(K_fp8[k], tile_bf16)                             copy(K_fp8[k], raw); copy(raw, tile_bf16)
//     copy(V[k], tile); ...; copy(V[k], tile)               the second alone, if nothing reads the first
#include <algorithm>

#include "analysis/addressing.h"
#include "analysis/signals.h"
#include "analysis/slice.h"
#include "backends/cuda/copy/small_operands.h"
#include "backends/cuda/passes.h"
#include "ir/visit.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/tiles.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t most_pieces = 32;

bool is_load(const Stmt& stmt) { return is_copy_between(call_of(stmt, Op::copy), Scope::global, Scope::shared); }

// Each trip of a short loop, if all that it does is load parts of tiles.
std::optional<Block> as_pieces(const Stmt& stmt, const Analyzer& known) {
  const auto* loop = stmt.as<For>();
  const int64_t trips = loop != nullptr ? as_int(loop->extent).value_or(0) : 0;
  const auto belongs = [](const Stmt& part) {
    return is_load(part) || part.as<Let>() != nullptr || call_of(part, Op::assume);
  };
  if (trips < 1 || !std::ranges::all_of(loop->body, belongs)) return std::nullopt;
  const int64_t loads = std::ranges::count_if(loop->body, is_load);
  if (loads == 0 || loads > most_pieces / trips) return std::nullopt;
  Block result;
  for (int64_t trip = 0; trip < trips; ++trip) {
    for (const Stmt& part : instantiate(loop->body, {{loop->var, make_int(trip, loop->var->type)}}))
      result.push_back(map_operands(part, [&](const Expr& operand) { return known.simplify(operand); }));
  }
  return result;
}

Block without_unread_loads(const Block& block, const BufferSet& escaped) {
  Block result;
  for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
    if (is_load(*stmt)) {
      const Buffer& tile = storage(stmt->as<Eval>()->call->args[1]->buffer);
      const auto next = std::find_if(stmt + 1, block.end(), [&](const Stmt& later) {
        const Effects effects = effects_of(later);
        return effects.is_fence() || effects.touches(tile);
      });
      if (next != block.end() && overwrites(*next, tile) && !escaped.has(tile)) continue;
    }
    result.push_back(*stmt);
  }
  return result;
}

class Preparer {
 public:
  Preparer(const Kernel& kernel, const Addresses& addresses, PassContext& context)
      : addresses_(addresses),
        context_(context),
        escaped_(effects_of(kernel.body).escapes),
        spare_bytes_(context.target.device.shared_bytes_per_block - shared_bytes_in(kernel.body) -
                     room_for_two_fragments(kernel.body)) {}

  Block prepare(const Block& written, const Analyzer& known, int64_t stages) {
    Block body =
        without_unread_loads(rewrite(written, [&](const Stmt& stmt) { return as_pieces(stmt, known); }), escaped_);
    const Effects effects = effects_of(body);
    const auto is_fixed = [&](const Buffer& buffer) { return !addresses_.may_change(buffer, effects); };
    if (context_.options.prefetch && has_op(body, Op::gemm) && !awaits_flag(body))
      body = with_small_operands_apart(body, known, is_fixed);
    if (stages < 2) return body;
    Block result;
    for (const Stmt& stmt : body) {
      const auto is_root = [&](const Stmt& other) { return other == stmt; };
      const Block apart = with_conversion_apart(stmt, known);
      const int64_t bytes = shared_bytes_in(apart) * stages;
      if (bytes == 0 || !slice(body, {is_root, is_fixed})) {
        result.push_back(stmt);
      } else if (bytes > spare_bytes_) {
        context_.declined(stmt.span(), "pipeline", "this load converts, and a tile for its source would not fit");
        result.push_back(stmt);
      } else {
        spare_bytes_ -= bytes;
        context_.chose(stmt.span(), "pipeline", "the source goes to a tile of its own, and is converted from there");
        append(result, apart);
      }
    }
    return result;
  }

 private:
  // cp.async and TMA move 16 bytes at a time.
  bool has_wide_rows(const Expr& source, const Analyzer& known) const {
    const Buffer& tensor = source->buffer;
    if (tensor->type.bits < 8 || tensor->type.lanes > 1 || !addresses_.is_aligned(tensor)) return false;
    const int64_t chunk = 128 / tensor->type.bits;
    const Exprs strides = strides_of(tensor);
    return known.proves(equal(strides.back(), 1)) && known.divisible(region_extents(source).back(), chunk) &&
           known.divisible(region_starts(source).back(), chunk) &&
           std::all_of(strides.begin(), strides.end() - 1,
                       [&](const Expr& step) { return known.divisible(step, chunk); });
  }

  Block with_conversion_apart(const Stmt& stmt, const Analyzer& known) const {
    if (const auto* loop = stmt.as<Parallel>()) {
      const auto* store = loop->body.size() == 1 ? loop->body[0].as<Store>() : nullptr;
      if (store == nullptr || store->buffer->scope != Scope::shared) return {stmt};
      return with_loads_apart(stmt, known, [&](const Expr& box) {
        return box->buffer->scope == Scope::global && box->buffer->type != store->buffer->type &&
               has_wide_rows(box, known);
      });
    }
    if (!is_load(stmt)) return {stmt};
    const Expr& copy = stmt.as<Eval>()->call;
    const Expr &source = copy->args[0], &tile = copy->args[1];
    std::optional<Ints> shape = as_ints(region_extents(source));
    if (source->buffer->type == tile->buffer->type || !shape || product(*shape) <= 1 || copy->args.size() > 2 ||
        copy->attrs.flag(attr::unawaited) || copy->attrs.text(attr::prefer_instruction) == "sync" ||
        !has_wide_rows(source, known))
      return {stmt};
    std::erase(*shape, 1);
    Block result;
    const Expr raw = whole_region(add_temporary(result, stmt.span(), source->buffer->name + "_tile",
                                                source->buffer->type, Scope::shared, *shape));
    result.push_back(make_stmt(stmt.span(), Eval{with_args(copy, {source, raw})}));
    result.push_back(make_call(stmt.span(), Op::copy, {raw, tile}));
    return result;
  }

  const Addresses& addresses_;
  PassContext& context_;
  BufferSet escaped_;
  int64_t spare_bytes_;
};

}  // namespace

Function prepare_loads(const Function& fn, PassContext& context) {
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& outside) {
    if (!any_stmt(kernel.body, [](const Stmt& stmt) { return stages_of(stmt) > 0; })) return kernel;
    // Tiles of ours need barriers of ours, and are of no use where the user's groups keep loads from running ahead.
    const bool may_add_tiles = context.options.async_copy && context.options.automatic_barriers &&
                               !has_op(kernel.body, Op::cp_async_commit) && !has_op(kernel.body, Op::cp_async_wait);
    Preparer preparer(kernel, addresses, context);
    Kernel result = kernel;
    if (has_op(kernel.body, Op::im2col)) result.attrs.set({attr::im2col, true});
    result.body = rewrite_with_facts(kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) {
      if (stages_of(stmt) == 0) return std::optional<Block>();
      return std::optional(Block{map_blocks(stmt, [&](const Block& body) {
        return preparer.prepare(body, known.inside(stmt, body), may_add_tiles ? stages_of(stmt) : 1);
      })});
    });
    return result;
  });
}

}  // namespace tw::cuda
