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

// Each trip of a short loop, if all that it does is load parts of tiles.
std::optional<Block> as_pieces(const Stmt& stmt, const Analyzer& known) {
  const auto* loop = stmt.as<For>();
  const int64_t trips = loop != nullptr ? as_int(loop->extent).value_or(0) : 0;
  const auto belongs = [](const Stmt& part) {
    return is_tile_load(part) || part.as<Let>() != nullptr || call_of(part, Op::assume);
  };
  if (trips < 1 || !std::ranges::all_of(loop->body, belongs)) return std::nullopt;
  const int64_t loads = std::ranges::count_if(loop->body, is_tile_load);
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
    if (is_tile_load(*stmt)) {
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

// A loop that converts rows which an index picks, as one that gathers them into a new tile and one that converts that.
Block with_gather_apart(const Stmt& stmt, const Analyzer& known, FunctionRef<bool(const Expr& row)> is_wanted) {
  Parallel gather = *stmt.as<Parallel>();
  const Store store = *gather.body.back().as<Store>();
  const bool is_masked = store.value->op == Op::select && is_zero(store.value->args[2]);
  const Expr& value = is_masked ? store.value->args[1] : store.value;
  if (gather.vars.size() != 2 || gather.map || !as_ints(gather.extents) || !same(store.indices, gather.vars) ||
      value->op != Op::cast || value->args[0]->op != Op::load || value->type.lanes > 1)
    return {stmt};
  const Expr &load = value->args[0], &column = gather.vars[1];
  if (is_masked && load->type.code == TypeCode::e8m0) return {stmt};  // it has no zero
  const std::optional<Analyzer::Affine> along = known.affine(load->args.back(), {column});
  const auto by_column = [&](const Expr& part) { return uses(part, column); };
  if (!along || along->coefficients[0] != 1 || std::any_of(load->args.begin(), load->args.end() - 1, by_column) ||
      contains_expr(Block(gather.body.begin(), gather.body.end() - 1), by_column))
    return {stmt};
  Exprs starts = load->args, extents(starts.size(), make_int(1));
  starts.back() = along->rest, extents.back() = gather.extents[1];
  if (!is_wanted(make_region(load->buffer, starts, extents))) return {stmt};

  Block result;
  const Ints shape = *as_ints(gather.extents);
  const Buffer raw = add_temporary(result, stmt.span(), load->buffer->name + "_tile", load->type, Scope::shared, shape);
  gather.body.back() =
      make_store(stmt.span(), raw, gather.vars,
                 is_masked ? make_select(store.value->args[0], load, make_constant(0, load->type)) : load);
  result.push_back(make_stmt(stmt.span(), gather));
  result.push_back(make_parallel(stmt.span(), shape, [&](const Exprs& at) {
    return Block{make_store(stmt.span(), store.buffer, at, make_load(raw, at))};
  }));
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
    body = with_pieces_converted_together(body, known, stages, is_fixed);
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

  bool may_convert_apart(const Stmt& stmt, const Analyzer& known) const {
    if (!is_tile_load(stmt)) return false;
    const Expr &copy = stmt.as<Eval>()->call, &source = copy->args[0];
    const std::optional<Ints> shape = as_ints(region_extents(source));
    return source->buffer->type != copy->args[1]->buffer->type && shape && product(*shape) > 1 &&
           copy->args.size() == 2 && !copy->attrs.flag(attr::unawaited) &&
           copy->attrs.text(attr::prefer_instruction) != "sync" && has_wide_rows(source, known);
  }

  // The converting loads from `first` on that fill its tile row by row, before anything else touches it.
  std::vector<size_t> pieces_of_tile(const Block& body, size_t first, const Analyzer& known) const {
    const Expr& copy = body[first].as<Eval>()->call;
    const Buffer& tile = copy->args[1]->buffer;
    if (tile->shape.size() != 2 || tile->base || escaped_.has(tile)) return {};
    std::vector<size_t> pieces;
    int64_t rows = 0;
    for (size_t i = first; i < body.size() && !is_int(tile->shape[0], rows); ++i) {
      const Effects effects = effects_of(body[i]);
      if (!effects.touches(tile) && !effects.is_fence()) continue;
      const Expr piece = may_convert_apart(body[i], known) ? body[i].as<Eval>()->call : Expr();
      const std::optional<Ints> place = piece ? as_ints(piece->args[1]->args) : std::nullopt;
      if (!place || piece->args[1]->buffer != tile || piece->args[0]->buffer->type != copy->args[0]->buffer->type ||
          (*place)[0] != rows || (*place)[1] != 0 || !is_int(tile->shape[1], (*place)[3]))
        return {};
      rows += (*place)[2];
      pieces.push_back(i);
    }
    return is_int(tile->shape[0], rows) ? pieces : std::vector<size_t>();
  }

  // The pages of one tile share a tile for their source, and so one ring and one conversion.
  Block with_pieces_converted_together(Block body, const Analyzer& known, int64_t stages,
                                       FunctionRef<bool(const Buffer&)> is_fixed) {
    for (size_t first = 0; first < body.size(); ++first) {
      const std::vector<size_t> pieces =
          may_convert_apart(body[first], known) ? pieces_of_tile(body, first, known) : std::vector<size_t>();
      if (pieces.size() < 2) continue;
      const Span span = body[first].span();
      const Expr copy = body[first].as<Eval>()->call;
      const Buffer &tensor = copy->args[0]->buffer, &tile = copy->args[1]->buffer;
      Block allocation;
      const Buffer raw =
          add_temporary(allocation, span, tensor->name + "_tile", tensor->type, Scope::shared, static_shape(tile));
      const auto is_root = [&](const Stmt& stmt) {
        return is_tile_load(stmt) && stmt.as<Eval>()->call->args[1]->buffer == tile;
      };
      if (size_bytes(raw) * stages > spare_bytes_ || !slice(body, {is_root, is_fixed})) continue;
      spare_bytes_ -= size_bytes(raw) * stages;
      context_.chose(span, "pipeline", "the source goes to a tile of its own, and is converted from there");
      for (const size_t piece : pieces) body[piece] = replace_buffer({body[piece]}, tile, raw)[0];
      const auto use =
          std::find_if(body.begin() + static_cast<int>(pieces.back()) + 1, body.end(),
                       [&](const Stmt& stmt) { return effects_of(stmt).touches(tile) || effects_of(stmt).is_fence(); });
      body.insert(use, make_call(span, Op::copy, {whole_region(raw), whole_region(tile)}));
      body.insert(body.begin() + static_cast<int>(first), allocation[0]);
    }
    return body;
  }

  Block with_conversion_apart(const Stmt& stmt, const Analyzer& known) const {
    if (const auto* loop = stmt.as<Parallel>()) {
      const auto* store = loop->body.empty() ? nullptr : loop->body.back().as<Store>();
      const auto is_let = [](const Stmt& part) { return part.as<Let>() != nullptr; };
      if (store == nullptr || store->buffer->scope != Scope::shared ||
          !std::all_of(loop->body.begin(), loop->body.end() - 1, is_let))
        return {stmt};
      const auto is_wanted = [&](const Expr& box) {
        return box->buffer->scope == Scope::global && box->buffer->type != store->buffer->type &&
               has_wide_rows(box, known);
      };
      const Block apart = with_loads_apart(stmt, known, is_wanted);
      return apart.size() > 1 ? apart : with_gather_apart(stmt, known, is_wanted);
    }
    if (!may_convert_apart(stmt, known)) return {stmt};
    const Expr& copy = stmt.as<Eval>()->call;
    const Expr &source = copy->args[0], &tile = copy->args[1];
    std::optional<Ints> shape = as_ints(region_extents(source));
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
    if (context.options.prefetch) result.body = with_row_scales_in_registers(kernel, context);
    result.body = rewrite_with_facts(result.body, outside, [&](const Stmt& stmt, const Analyzer& known) {
      if (stages_of(stmt) == 0) return std::optional<Block>();
      return std::optional(Block{map_blocks(stmt, [&](const Block& body) {
        return preparer.prepare(body, known.inside(stmt, body), may_add_tiles ? stages_of(stmt) : 1);
      })});
    });
    return result;
  });
}

}  // namespace tw::cuda
