// While one block waits for its loads, a multiprocessor runs another. A small grid leaves it idle instead, and leaves
// its shared memory unused. There, a T.Pipelined loop of products that does not say how many stages it wants gets two,
// and what its parallel loops read of a tensor is first copied to a tile, so that it can run ahead as well. A loop
// without products has little work to put between a load and its use, so it gets as many stages as fit, up to eight.
#include <algorithm>

#include "analysis/addressing.h"
#include "analysis/threads.h"
#include "backends/cuda/passes.h"
#include "backends/cuda/schedule/occupancy.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/gpu/schedule/loaded_tiles.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

constexpr int64_t stages = 2, fewest_trips = 4;
constexpr int64_t most_stages = 8, most_resident = 4, bytes_in_flight = 64 * 1024;  // on a multiprocessor

bool is_open(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return loop != nullptr && loop->kind == LoopKind::pipelined && !loop->attrs.has(attr::stages) &&
         stages_of(stmt) == 0 && as_int(loop->extent).value_or(fewest_trips) >= fewest_trips &&
         has_op(loop->body, Op::gemm);
}

Kernel stage_products(const Kernel& kernel, const Analyzer& outside, const Addresses& addresses, PassContext& context) {
  Span span;
  bool has_open_loop = false, is_scheduled = false;
  walk(kernel.body, [&](const Stmt& stmt) {
    is_scheduled |= stages_of(stmt) > 0;
    if (is_open(stmt)) has_open_loop = true, span = stmt.span();
  });
  if (!has_open_loop || is_scheduled) return kernel;
  const std::optional<Ints> grid = as_ints(Exprs(kernel.grid.begin(), kernel.grid.end()));
  if (!grid || product(*grid) > context.target.device.multiprocessors) {
    context.declined(span, "pipeline", "no stages: other blocks may need the shared memory; num_stages asks for them");
    return kernel;
  }

  const Effects effects = effects_of(kernel.body);
  const auto is_fixed = [&](const Expr& box) {
    const Buffer& buffer = box->buffer;
    return buffer->scope == Scope::global && addresses.is_aligned(buffer) && !addresses.may_change(buffer, effects);
  };
  Kernel result = kernel;
  result.body = rewrite_with_facts(kernel.body, outside, [&](const Stmt& stmt, const Analyzer& known) {
    const auto is_staged = [](const Stmt& inner) { return stages_of(inner) > 0; };
    if (!is_open(stmt) || any_stmt({stmt}, is_staged)) return std::optional<Block>();
    For loop = *stmt.as<For>();
    const Analyzer inside = known.inside(stmt, stmt.as<For>()->body);
    loop.attrs.set({attr::stages, stages});
    loop.body.clear();
    for (const Stmt& part : stmt.as<For>()->body) append(loop.body, with_loads_apart(part, inside, is_fixed));
    return std::optional(Block{make_stmt(stmt.span(), loop)});
  });
  // Later passes give up stages that do not fit, but could not take back our tiles.
  const int64_t bytes = shared_bytes_in(result.body), most = context.target.device.shared_bytes_per_block;
  const bool has_our_tiles = bytes > shared_bytes_in(kernel.body);
  if (bytes > most * 2 / 3 || (has_our_tiles && bytes + room_for_two_fragments(kernel.body) > most)) {
    context.declined(span, "pipeline", "no stages: shared memory is nearly full");
    return kernel;
  }
  context.chose(span, "pipeline", format("{} stages, since each block has a multiprocessor to itself", stages));
  return result;
}

// The tiles that a loop without products loads in each trip. Its stages must be ours to choose.
BufferSet streamed_tiles(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  const bool is_ours = loop != nullptr && !loop->attrs.has(attr::stage) &&
                       (loop->kind == LoopKind::serial ||
                        (loop->kind == LoopKind::pipelined && (!loop->attrs.has(attr::stages) || stages_of(stmt) > 1)));
  if (!is_ours || as_int(loop->extent).value_or(fewest_trips) < fewest_trips || !has_collective(loop->body) ||
      has_op(loop->body, Op::gemm) || hands_over(loop->body) ||
      any_stmt(loop->body, [](const Stmt& inner) { return stages_of(inner) > 0; }))
    return {};
  BufferSet tiles;
  for (const Stmt& part : loop->body) {
    if (const Buffer tile = loaded_buffer(part); tile && !tile->base && as_ints(tile->shape)) tiles.add(tile);
  }
  return tiles;
}

Kernel stage_streams(Kernel kernel, PassContext& context) {
  const int64_t multiprocessors = context.target.device.multiprocessors;
  const std::optional<Ints> grid = as_ints(Exprs(kernel.grid.begin(), kernel.grid.end()));
  if (!grid || product(*grid) > most_resident * multiprocessors || has_op(kernel.body, Op::sync_grid)) return kernel;
  const int64_t resident = std::max<int64_t>(ceil_div(product(*grid), multiprocessors), 1);
  int64_t taken = shared_bytes_in(kernel.body);
  kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    int64_t bytes = 0;
    for (const Buffer& tile : streamed_tiles(stmt)) bytes += size_bytes(tile);
    if (bytes == 0 || (!context.options.automatic_barriers && stages_of(stmt) == 0)) return std::nullopt;
    For loop = *stmt.as<For>();
    int64_t depth = std::min(std::clamp(bytes_in_flight / resident / bytes, stages + 1, most_stages),
                             as_int(loop.extent).value_or(most_stages));
    while (depth > 1 && context.target.device.blocks_with_shared(taken + (depth - 1) * bytes) < resident) --depth;
    if (depth <= std::max<int64_t>(stages_of(stmt), 1)) return std::nullopt;
    taken += (depth - 1) * bytes;
    loop.kind = LoopKind::pipelined;
    loop.attrs.set({attr::stages, depth});
    context.chose(stmt.span(), "pipeline", format("{} stages, since the grid leaves shared memory unused", depth));
    return Block{make_stmt(stmt.span(), loop)};
  });
  return kernel;
}

}  // namespace

Function choose_stages(const Function& fn, PassContext& context) {
  if (!context.options.async_copy) return fn;
  const Addresses addresses(fn);
  return rewrite_kernels(fn, [&](const Kernel& kernel, const Analyzer& outside) {
    if (has_op(kernel.body, Op::cp_async_commit)) return kernel;
    const bool may_add_tiles = context.options.automatic_barriers;
    return stage_streams(may_add_tiles ? stage_products(kernel, outside, addresses, context) : kernel, context);
  });
}

}  // namespace tw::cuda
