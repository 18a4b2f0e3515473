// Users allocate their tiles at the top of a kernel, and a tile that a loop uses lives through all of that loop. If
// each trip overwrites it first, it could as well be allocated in the loop, and share its storage for the rest of a
// trip. That costs barriers on every trip, so it is done only for a kernel that does not fit otherwise.
#include <algorithm>

#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

auto names(const Buffer& buffer) {
  return [&](const Stmt& stmt) { return effects_of(stmt).touches(buffer); };
}

// `block` with `alloc` in it, as deep as the tile holds nothing on entry; nothing if it may hold something here.
std::optional<Block> with_allocation(Block block, const Stmt& alloc) {
  const Buffer& buffer = alloc.as<Alloc>()->buffer;
  const auto first = std::ranges::find_if(block, names(buffer));
  if (first == block.end()) return std::nullopt;
  if (overwrites(*first, buffer)) {
    block.insert(first, alloc);
    return block;
  }
  int places = static_cast<int>(std::count_if(first + 1, block.end(), names(buffer)));
  for_each_access(*first, [&](const Expr& access, Access, Op) { places += access->buffer == buffer ? 1 : 0; });
  for_each_block(*first, [&](const Block& inner) { places += std::ranges::any_of(inner, names(buffer)) ? 1 : 0; });
  if (places != 1 || is_collective(*first)) return std::nullopt;
  bool is_placed = false;
  *first = map_blocks(*first, [&](const Block& inner) {
    const std::optional<Block> deeper = with_allocation(inner, alloc);
    is_placed |= deeper.has_value();
    return deeper.value_or(inner);
  });
  return is_placed ? std::optional(block) : std::nullopt;
}

Block sink(const Block& block, const BufferSet& pinned) {
  Block result;
  for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
    const auto* alloc = stmt->as<Alloc>();
    const bool may_move = alloc != nullptr && alloc->buffer->scope == Scope::shared && !pinned.has(alloc->buffer);
    if (std::optional<Block> moved = may_move ? with_allocation(result, *stmt) : std::nullopt) {
      result = *std::move(moved);
    } else {
      result.insert(result.begin(), map_blocks(*stmt, [&](const Block& inner) { return sink(inner, pinned); }));
    }
  }
  return result;
}

}  // namespace

Block with_sunk_allocations(const Block& block) {
  BufferSet pinned = effects_of(block).escapes;
  walk(block, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc != nullptr && (alloc->buffer->base || alloc->pointer || alloc->attrs.has(attr::lifetime)))
      pinned.add(alloc->buffer);
    if (const Expr layout = call_of(stmt, Op::annotate_layout)) pinned.add(layout->args[0]->buffer);
  });
  return sink(block, pinned);
}

Function sink_allocations(const Function& fn, PassContext& context) {
  if (!context.options.shared_reuse) return fn;
  return rewrite_kernels(fn, [&](Kernel kernel) {
    if (least_shared_bytes(kernel, true) > context.target.device.shared_bytes_per_block)
      kernel.body = with_sunk_allocations(kernel.body);
    return kernel;
  });
}

}  // namespace tw::gpu
