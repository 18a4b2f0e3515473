// A loop that converts or dequantises one shared tile into another, only for a gemm that then loads it into registers,
// may as well fill those registers. That saves a trip through shared memory and a barrier, and repeats no work as long
// as each element of the operand goes to just one thread.
#include <algorithm>

#include "analysis/liveness.h"
#include "passes/gpu/gemm.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/schedule/registers.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::gpu {
namespace {

constexpr int64_t most_operand_bytes = 512;  // in each thread

// The layout in which a warp's instruction takes a shared operand, if that holds the whole tile, and each element once.
std::optional<Fragment> layout_in_registers(const Gemm& gemm, const GemmOperand& operand, const Target& target) {
  const Buffer& tile = operand.buffer();
  if (gemm.attrs.text(attr::unit) != "mma" || gemm.attrs.has(attr::k_pack) || gemm.places || operand.in_registers() ||
      tile->base || tile->shape.size() != 2 || !is_whole(operand.region))
    return std::nullopt;
  const MatrixInstruction instruction = gemm.instruction(target);
  const bool is_a = &operand == &gemm.a;
  if (gemm.k % instruction.k() != 0 || instruction.types.a.bits != gemm.types().a.bits ||
      instruction.types.b.bits != gemm.types().b.bits)
    return std::nullopt;
  const Fragment layout = operand.stored(is_a ? instruction.a_tile(gemm.m, gemm.k, gemm.warps())
                                              : instruction.b_tile(gemm.n, gemm.k, gemm.warps()));
  const bool suits =
      layout.copies() == 1 && !layout.is_ragged() && layout.registers() * tile->type.bytes() <= most_operand_bytes;
  return suits ? std::optional(layout) : std::nullopt;
}

// Whether `stmt` only widens or unpacks a shared tile into `tile`, perhaps with scales from other tiles or from
// tensors. Reading wide floats in an operand's layout takes longer than the trip that it saves.
bool converts_tiles_to(const Stmt& stmt, const Buffer& tile) {
  const auto* loop = stmt.as<Parallel>();
  if (loop == nullptr || loop->map || loop->attrs.flag(attr::async) || loop->vars.size() != 2 ||
      !overwrites(stmt, tile))
    return false;
  const Effects effects = effects_of(stmt);
  const auto is_narrow_tile = [&](const Buffer& buffer) {
    return buffer->scope == Scope::shared && (buffer->type.bits < tile->type.bits || buffer->type.is_integer());
  };
  const auto is_in_registers = [](const Buffer& buffer) {
    return buffer->scope == Scope::fragment || buffer->scope == Scope::local;
  };
  return effects.writes.size() == 1 && std::ranges::any_of(effects.reads, is_narrow_tile) &&
         std::ranges::none_of(effects.reads, is_in_registers) &&
         !any_stmt(loop->body, [](const Stmt& part) { return part.as<Eval>() != nullptr; }) && !effects.is_fence();
}

// The tiles that one such loop fills and one gemm of the same block uses, each with its layout as a fragment.
std::vector<std::pair<Buffer, Fragment>> find_operands(const Block& body, const Target& target) {
  std::vector<std::pair<Buffer, Fragment>> found;
  const Liveness liveness(body);
  const Allocations allocations = allocations_in(body);
  const auto search = [&](const Block& block) {
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      if (!call_of(*stmt, Op::gemm)) continue;
      const Gemm gemm(stmt->as<Eval>()->call);
      for (const GemmOperand* operand : {&gemm.a, &gemm.b}) {
        const Buffer& tile = operand->buffer();
        const std::optional<Fragment> layout = layout_in_registers(gemm, *operand, target);
        if (layout && liveness.count_accesses(tile) == 2 && !allocations.at(tile).flag(attr::fixed) &&
            std::any_of(block.begin(), stmt, [&](const Stmt& loop) { return converts_tiles_to(loop, tile); }))
          found.emplace_back(tile, *layout);
      }
    }
  };
  search(body);
  walk(body, [&](const Stmt& stmt) { for_each_block(stmt, search); });
  return found;
}

// The operand then holds its registers for as short a time as it can.
Block with_conversion_late(Block block, const Buffer& operand) {
  for (Stmt& stmt : block)
    stmt = map_blocks(stmt, [&](const Block& inner) { return with_conversion_late(inner, operand); });
  const auto from = std::ranges::find_if(block, [&](const Stmt& stmt) { return overwrites(stmt, operand); });
  if (from == block.end()) return block;
  const Effects effects = effects_of(*from);
  std::rotate(from, from + 1, std::find_if(from + 1, block.end(), [&](const Stmt& stmt) {
                return conflict(effects, effects_of(stmt));
              }));
  return block;
}

}  // namespace

Function forward_operands(const Function& fn, PassContext& context) {
  if (!context.options.operand_forwarding) return fn;
  return rewrite_kernels(fn, [&](Kernel kernel) {
    // Roles are given registers by hand, and rows of threads share a tile but not a fragment.
    if (!has_op(kernel.body, Op::gemm) || kernel.threads[1] * kernel.threads[2] > 1 || hands_over(kernel.body) ||
        has_tile_over_pointer(kernel.body))
      return kernel;
    for (const auto& operand : find_operands(kernel.body, context.target)) {
      const Buffer& tile = operand.first;
      const Fragment& layout = operand.second;
      const Buffer fragment = make_buffer(tile->name, tile->type, Scope::fragment, tile->shape, tile->span);
      const Attrs attrs{layout_attr(layout), {attr::threads, Ints{layout.threads().first, layout.threads().count}}};
      Kernel changed = kernel;
      changed.body = rewrite(replace_buffer(kernel.body, tile, fragment), [&](const Stmt& stmt) {
        const auto* alloc = stmt.as<Alloc>();
        const bool is_it = alloc != nullptr && alloc->buffer == tile;
        return is_it ? std::optional(Block{make_stmt(stmt.span(), Alloc{fragment, {}, attrs})}) : std::nullopt;
      });
      changed.body = with_conversion_late(changed.body, fragment);
      if (estimate_registers(changed) > context.target.device.registers_for(kernel.threads[0]) * 3 / 4) continue;
      context.chose(tile->span, "layout", format("{} stays in registers, where its gemm needs it", tile->name));
      kernel = std::move(changed);
    }
    return kernel;
  });
}

}  // namespace tw::gpu
