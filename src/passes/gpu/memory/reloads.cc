#include "passes/gpu/memory/reloads.h"

#include <algorithm>

#include "analysis/signals.h"
#include "passes/gpu/gemm.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

constexpr int64_t instruction_depth_bytes = 32, swizzled_row_bytes = 128;
constexpr int64_t usual_room_bytes = 16 << 10;  // if other tiles have yet to make way
constexpr int64_t part_stages = 2;

// The copy, if `stmt` fills one of `tiles` from a tensor.
Expr as_load(const Stmt& stmt, const BufferSet& tiles) {
  const Expr copy = call_of(stmt, Op::copy);
  const bool applies = is_copy_between(copy, Scope::global, Scope::shared) && tiles.has(copy->args[1]->buffer) &&
                       is_whole(copy->args[1]) && as_ints(region_extents(copy->args[0]));
  return applies ? copy : Expr();
}

// After a flag or a fence, another block or device may have the right to change a tensor.
bool talks_to_others(const Block& body) {
  const Effects effects = effects_of(rewrite(body, [](const Stmt& stmt) {
    return call_of(stmt, Op::sync_threads) || call_of(stmt, Op::sync_warp) ? std::optional(Block{}) : std::nullopt;
  }));
  return effects.syncs || effects.opaque || awaits_flag(body);
}

int count_accesses(const Block& block, const Buffer& tile, bool (*counts)(Access)) {
  int count = 0;
  walk_accesses(block, [&](const Expr& access, Access how, Op) { count += access->buffer == tile && counts(how); });
  return count;
}

Expr part_along_k(const GemmOperand& operand, const Expr& first, int64_t depth) {
  Exprs starts = region_starts(operand.region), extents = region_extents(operand.region);
  const size_t axis = starts.size() - (operand.k_major ? 1 : 2);
  starts[axis] = starts[axis] + first;
  extents[axis] = make_int(depth);
  return make_region(operand.buffer(), starts, extents);
}

}  // namespace

// A copy pairs the axes of its two regions in order, and passes over those of extent 1.
Expr Origin::in_tensor(const Expr& access) const {
  const bool is_region = access->op == Op::region;
  const Exprs offsets = first_element(access);
  Exprs starts = region_starts(box()), extents = region_extents(box());
  size_t next = 0;
  for (size_t axis = 0; axis < offsets.size(); ++axis) {
    if (is_int(access->buffer->shape[axis], 1)) continue;
    while (is_int(extents.at(next), 1)) ++next;
    starts[next] = starts[next] + offsets[axis];
    if (is_region) extents[next] = region_extents(access)[axis];
    ++next;
  }
  return is_region ? make_region(box()->buffer, starts, extents) : make_load(box()->buffer, starts);
}

Stmt Origin::reload(Span span, const Expr& region, const Buffer& destination) const {
  return make_call(span, Op::copy, {in_tensor(region), whole_region(destination)},
                   attrs_of(load).without(attr::coalesced_width));
}

Block with_settled_loads(const Block& block, const BufferSet& tiles) {
  return rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const Expr copy = as_load(stmt, tiles);
    if (!copy || std::ranges::all_of(copy->args[0]->args, [](const Expr& bound) { return is_stable(bound); }))
      return std::nullopt;
    Block result;
    Exprs bounds = copy->args[0]->args;
    for (Expr& bound : bounds) {
      if (is_stable(bound)) continue;
      result.push_back(make_stmt(stmt.span(), Let{make_var("start", bound->type), bound}));
      bound = result.back().as<Let>()->var;
    }
    result.push_back(make_call(stmt.span(), Op::copy, {with_args(copy->args[0], bounds), copy->args[1]}, copy->attrs));
    return result;
  });
}

Origins find_origins(const Block& body, const BufferSet& tiles, const Addresses& addresses) {
  Origins origins;
  if (talks_to_others(body)) return origins;
  const Effects effects = effects_of(body);
  const auto visit = [&](const auto& self, const Block& block) -> void {
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      for_each_block(*stmt, [&](const Block& inner) { self(self, inner); });
      const Expr copy = as_load(*stmt, tiles);
      if (!copy) continue;
      const Buffer &tensor = copy->args[0]->buffer, &tile = copy->args[1]->buffer;
      if (!addresses.is_raw(tensor) && !addresses.may_change(tensor, effects) &&
          count_accesses(body, tile, writes) == 1 &&
          count_accesses(body, tile, reads) == count_accesses(Block(stmt, block.end()), tile, reads))
        origins.emplace(tile, Origin{*stmt});
    }
  };
  visit(visit, body);
  return origins;
}

std::optional<SplitGemm> split_gemm(const Stmt& stmt, const Origins& streamed, int64_t room_bytes) {
  const Span span = stmt.span();
  const Expr call = call_of(stmt, Op::gemm);
  if (!call || call->args.size() > 4 || !is_whole(call->args[2]) || call->args[2]->buffer->shape.size() != 2 ||
      !is_stable(call->args[3]))
    return std::nullopt;
  const Gemm gemm(call);
  if (gemm.in_tensor_memory()) return std::nullopt;
  const std::array operands{gemm.a, gemm.b};
  int64_t bytes_per_k = 0, tile_bytes = 0, element_bytes = swizzled_row_bytes;
  for (const GemmOperand& operand : operands) {
    const std::optional<Ints> extents = as_ints(region_extents(operand.region));
    const auto is_fixed = [](const Expr& bound) { return is_stable(bound); };
    if (!extents || operand.buffer()->type.bits < 8 || !std::ranges::all_of(operand.region->args, is_fixed) ||
        storage(operand.buffer()) == storage(gemm.c))
      return std::nullopt;
    element_bytes = std::min<int64_t>(element_bytes, operand.buffer()->type.bytes());
    if (!streamed.contains(operand.buffer())) continue;
    bytes_per_k += product(*extents) / gemm.k * operand.buffer()->type.bytes();
    tile_bytes += size_bytes(operand.buffer());
  }
  int64_t depth = 0;
  for (int64_t bytes = swizzled_row_bytes; bytes >= instruction_depth_bytes; bytes /= 2) {
    const int64_t wanted = bytes / element_bytes;
    if (gemm.k % wanted != 0 || wanted * bytes_per_k >= tile_bytes) continue;
    depth = wanted;
    if (depth * bytes_per_k * part_stages <= (room_bytes > 0 ? room_bytes : usual_room_bytes)) break;
  }
  if (depth == 0) return std::nullopt;

  const int64_t parts = gemm.k / depth;
  const bool clears_first = parts > 1 && is_int(gemm.clear, 1);
  const auto multiply = [&](const Expr& part) {
    Block block;
    Exprs args = call->args;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Buffer& buffer = operands[i].buffer();
      args[i] = part_along_k(operands[i], part * depth, depth);
      if (!streamed.contains(buffer)) continue;
      const Ints extents = *as_ints(region_extents(args[i]));
      const Buffer piece = add_temporary(block, span, buffer->name + "_part", buffer->type, Scope::shared,
                                         Ints(extents.end() - 2, extents.end()));
      block.push_back(streamed.at(buffer).reload(span, args[i], piece));
      args[i] = whole_region(piece);
    }
    args[3] = clears_first ? make_bool(false) : logical_and(gemm.clear, equal(part, 0));
    block.push_back(make_stmt(span, Eval{with_args(call, args)}));
    return block;
  };
  Block result;
  if (clears_first) result.push_back(make_call(span, Op::fill, {call->args[2], make_constant(0, gemm.c->type)}));
  if (parts == 1 || gemm.a.in_registers() || gemm.b.in_registers()) {  // registers cannot be chosen at run time
    for (int64_t part = 0; part < parts; ++part) append(result, multiply(make_int(part)));
  } else {
    result.push_back(
        make_loop(span, "part", make_int(parts), LoopKind::pipelined, multiply, {{attr::stages, part_stages}}));
  }
  return SplitGemm{result, parts, depth, depth * bytes_per_k};
}

Block with_joined_pipelines(const Block& block) {
  return rewrite(block, [](const Stmt& stmt) -> std::optional<Block> {
    const auto* outer = stmt.as<For>();
    if (stages_of(stmt) == 0 || outer->body.size() != 1 || stages_of(outer->body[0]) == 0 || jumps_out(outer->body))
      return std::nullopt;
    const For& inner = *outer->body[0].as<For>();
    const int64_t parts = as_int(inner.extent).value_or(0);
    if (parts < 1 || jumps_out(inner.body)) return std::nullopt;
    const auto body = [&](const Expr& step) {
      return substitute(inner.body,
                        {{outer->var, step / parts}, {inner.var, make_cast(inner.var->type, step % parts)}});
    };
    return Block{make_loop(stmt.span(), outer->var->text, outer->extent * parts, LoopKind::pipelined, body,
                           {{attr::stages, std::max(stages_of(stmt), part_stages)}})};
  });
}

}  // namespace tw::gpu
