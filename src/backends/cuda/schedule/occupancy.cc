#include "backends/cuda/schedule/occupancy.h"

#include <algorithm>

#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/schedule/steps.h"
#include "backends/cuda/tensor/tiles.h"
#include "ir/rounding.h"
#include "ir/visit.h"
#include "passes/gpu/memory/shared_memory.h"
#include "passes/gpu/schedule/block_order.h"
#include "passes/gpu/schedule/registers.h"
#include "passes/gpu/tiles.h"
#include "support/format.h"

namespace tw::cuda {
namespace {

using namespace gpu;

// The registers of a producer that has one warp; one that gathers works out addresses in every thread.
struct ProducerRegisters {
  int64_t lean, easy;
};

ProducerRegisters producer_registers(const Kernel& kernel) {
  const bool gathers =
      std::ranges::any_of(kernel.attrs.integers(attr::roles), [](int64_t threads) { return threads > warp_threads; });
  return gathers ? ProducerRegisters{40, 56} : ProducerRegisters{24, 40};
}

// Registers are handed out in eights.
int64_t usable_registers(int64_t wanted, const Device& device) {
  return std::min(wanted, device.most_registers) / 8 * 8;
}

int64_t entry_registers(const Kernel& kernel, const Device& device, int64_t blocks) {
  const int64_t threads = product({kernel.threads.begin(), kernel.threads.end()}) + added_threads(kernel);
  return usable_registers(device.register_file / (threads * blocks), device);
}

int64_t consumer_registers(const Kernel& kernel, const Device& device, int64_t blocks, int64_t producer) {
  const int64_t entry = entry_registers(kernel, device, blocks);
  return usable_registers(entry + (entry - producer) * added_threads(kernel) / kernel.threads[0], device);
}

// Each block takes one tile of each round, so its producer loads the next tile while its consumers store the last.
// Rounds are dealt forwards and backwards in turn, which evens out tiles that are sorted by length.
Kernel with_persistent_blocks(const Kernel& original) {
  const bool is_linear = is_int(original.grid[1], 1) && is_int(original.grid[2], 1);
  Kernel kernel = is_linear ? original : with_linear_grid(original);
  const Expr tile = kernel.block_vars[0], tiles = make_cast(dtype::i32, kernel.grid[0]),
             workers = make_op(Op::multiprocessor_count, dtype::i32);
  kernel.block_vars[0] = make_var("worker");
  kernel.grid[0] = minimum(tiles, workers);

  Block before, each, after;
  for (const Stmt& stmt : kernel.body) {
    const auto* alloc = stmt.as<Alloc>();
    const Expr wait = call_of(stmt, Op::bulk_wait);
    const bool outlives_tile =
        alloc != nullptr && (alloc->attrs.has(attr::ring) || alloc->attrs.flag(attr::self_ordered));
    (outlives_tile                                                 ? before
     : !after.empty() || (wait && wait->attrs.flag(attr::at_exit)) ? after
                                                                   : each)
        .push_back(stmt);
  }
  before.push_back(make_call({}, Op::assume, {less(0, workers)}));
  const auto seat = [&](const Expr& turn) {
    return make_select(equal(turn % 2, 0), kernel.block_vars[0], workers - 1 - kernel.block_vars[0]);
  };
  const Expr turns = tiles / workers + make_cast(dtype::i32, less(seat(tiles / workers), tiles % workers));
  before.push_back(make_loop({}, "turn", turns, LoopKind::serial, [&](const Expr& turn) {
    Block body{make_stmt({}, Let{tile, make_cast(tile->type, seat(turn) + turn * workers)}),
               make_call({}, Op::assume, {logical_and(less_equal(0, tile), less(tile, tiles))})};
    append(body, each);
    return body;
  }));
  append(before, after);
  kernel.body = before;
  return kernel;
}

int64_t blocks_by_memory(const Kernel& kernel, const PassContext& context) {
  const int64_t blocks =
      context.target.device.blocks_with_shared(least_shared_bytes(kernel, context.options.shared_reuse));
  const int64_t columns = context.target.has_tensor_memory ? tensor_columns_in(kernel.body) : 0;
  return columns == 0 ? blocks
                      : std::min(blocks, std::max<int64_t>(most_tensor_columns / allocated_columns(columns), 1));
}

// How many blocks each multiprocessor must hold for a small grid to run in one wave. It is 1 where registers set no
// limit to that, or where the kernel would have to spill for it.
int64_t blocks_of_one_wave(const Kernel& kernel, const PassContext& context) {
  const Device& device = context.target.device;
  constexpr int64_t margin = 32, most_blocks = 16;
  const int64_t blocks = ceil_div(product(*as_ints({kernel.grid.begin(), kernel.grid.end()})), device.multiprocessors);
  if (blocks < 2 || blocks > std::min(most_blocks, blocks_by_memory(kernel, context))) return 1;
  const int64_t registers = entry_registers(kernel, device, blocks);
  return registers < usable_registers(device.most_registers, device) && registers >= estimate_registers(kernel) + margin
             ? blocks
             : 1;
}

constexpr int64_t long_stream = 8;

// The iterations, up to `long_stream`, of the longest nest of loops in which a thread loads from global memory.
int64_t stream_length(const Block& block) {
  int64_t longest = 0;
  for (const Stmt& stmt : block) {
    int64_t length = 0;
    for_each_access(stmt, [&](const Expr& access, Access how, Op) {
      if (access->buffer->scope == Scope::global && reads(how)) length = 1;
    });
    for_each_block(stmt, [&](const Block& inner) { length = std::max(length, stream_length(inner)); });
    const auto* loop = stmt.as<For>();
    if (loop != nullptr && !has_collective({stmt})) {
      const int64_t extent = std::min(as_int(loop->extent).value_or(long_stream), long_stream);
      length *= loop->kind == LoopKind::vectorized && extent < long_stream ? 1 : extent;
    }
    longest = std::max(longest, std::min(length, long_stream));
  }
  return longest;
}

// Whether a thread moves a run of three, five or seven elements one by one, so that each access takes parts of sectors.
bool moves_odd_runs(const Block& block) {
  return any_stmt(block, [](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    const int64_t length = loop != nullptr ? as_int(loop->extent).value_or(0) : 0;
    const bool is_odd = length % 2 == 1 && length > 1 && length < 8 && loop->body.size() == 1;
    const auto* store = is_odd ? loop->body[0].as<Store>() : nullptr;
    if (store == nullptr || store->value->op != Op::load) return false;
    const Expr access = store->buffer->scope == Scope::global ? make_load(store->buffer, store->indices) : store->value;
    if (access->buffer->scope != Scope::global || access->args.empty()) return false;
    const auto offset = Analyzer().affine(access->args.back(), {loop->var});
    return offset && offset->coefficients[0] == 1;
  });
}

// Left alone, ptxas saves registers so that more threads fit. A grid too small to fill the GPU, or a long loop of
// loads in each thread, is better served by spending them on loads in flight. So is a kernel whose shared memory leaves
// room for so few threads that each could have all the registers. Accesses that share sectors are also quicker so.
int64_t blocks_for_spare_registers(const Kernel& kernel, const PassContext& context) {
  const Device& device = context.target.device;
  const bool streams = stream_length(kernel.body) == long_stream || moves_odd_runs(kernel.body);
  // The blocks of a cooperative launch must all be resident, which is certain only with one on each multiprocessor.
  const std::optional<Ints> grid = as_ints({kernel.grid.begin(), kernel.grid.end()});
  const bool may_grow = !has_op(kernel.body, Op::sync_grid) || (grid && product(*grid) <= device.multiprocessors);
  const bool is_small = leaves_gpu_half_empty(kernel, device);
  const int64_t resident =
      blocks_by_memory(kernel, context) * kernel.threads[0] * kernel.threads[1] * kernel.threads[2];
  const bool are_free = resident > 0 && device.registers_for(resident) == device.most_registers;
  if (!(is_small || streams || are_free) || kernel.attrs.has(attr::min_blocks) || !may_grow) return 0;
  return is_small ? blocks_of_one_wave(kernel, context) : 1;
}

}  // namespace

int64_t added_threads(const Kernel& kernel) {
  int64_t threads = 0;
  for (const int64_t working : kernel.attrs.integers(attr::roles)) threads += round_up(working, warp_threads);
  return round_up(threads, warpgroup_threads);
}

Occupancy choose_occupancy(const Kernel& kernel, Span span, PassContext& context) {
  if (!kernel.attrs.has(attr::roles)) return {blocks_for_spare_registers(kernel, context)};
  const Device& device = context.target.device;
  const int64_t needed = estimate_registers(kernel), blocks = std::max<int64_t>(resident_blocks(kernel, context), 1);
  Occupancy result{blocks};
  const Expr tiles = kernel.grid[0] * kernel.grid[1] * kernel.grid[2];
  if (context.options.persistent_blocks && blocks == 1 && !is_int(tiles, 1)) {
    std::string obstacle;
    if (!has_independent_blocks(kernel) || has_op(kernel.body, Op::pdl_trigger)) {
      obstacle = "they may depend on each other";
    } else if (kernel.attrs.flag(attr::uneven)) {
      obstacle = "their work is uneven";
    } else if (blocks_by_memory(with_persistent_blocks(kernel), context) >= 1) {
      result.is_persistent = true;
      context.chose(span, "grid", "blocks are persistent");
    } else {
      obstacle = "the next tile's loads would not fit in shared memory";
    }
    if (!obstacle.empty()) context.declined(span, "grid", "blocks are not persistent: " + obstacle);
  }

  const auto [lean, easy] = producer_registers(kernel);
  const int64_t producer = consumer_registers(kernel, device, blocks, easy) >= needed + 48 ? easy : lean;
  const int64_t entry = entry_registers(kernel, device, blocks),
                consumers = consumer_registers(kernel, device, blocks, producer);
  const bool moves = context.target.has_register_moves && consumers > entry && entry < needed + 64;
  if (moves) result.producer_registers = producer, result.consumer_registers = consumers;
  context.chose(span, "pipeline", format("a producer warpgroup; blocks on each multiprocessor: {}", blocks));
  return result;
}

Kernel with_occupancy(const Kernel& kernel, const Occupancy& occupancy) {
  Kernel result = occupancy.is_persistent ? with_persistent_blocks(kernel) : kernel;
  if (occupancy.blocks != 0) result.attrs.set({attr::min_blocks, occupancy.blocks});
  if (!kernel.attrs.has(attr::roles)) return result;
  result.attrs.set({attr::most_blocks, occupancy.blocks});
  result.attrs.set({attr::producer_registers, occupancy.producer_registers});
  result.attrs.set({attr::consumer_registers, occupancy.consumer_registers});
  return result;
}

bool leaves_registers(const Kernel& kernel, const Device& device) {
  return std::ranges::max(kernel.attrs.integers(attr::roles)) <= warp_threads ||
         estimate_registers(kernel) <= register_budget(kernel, device);
}

bool leaves_gpu_half_empty(const Kernel& kernel, const Device& device) {
  const std::optional<Ints> grid = as_ints({kernel.grid.begin(), kernel.grid.end()});
  return grid && product(*grid) <= device.multiprocessors * (device.resident.threads / 2) /
                                       product({kernel.threads.begin(), kernel.threads.end()});
}

int64_t register_budget(const Kernel& kernel, const Device& device, int64_t blocks) {
  return kernel.attrs.has(attr::roles) ? consumer_registers(kernel, device, blocks, producer_registers(kernel).lean)
                                       : entry_registers(kernel, device, blocks);
}

int64_t blocks_at_once(const Kernel& kernel, const PassContext& context) {
  const Device& device = context.target.device;
  const int64_t threads = product({kernel.threads.begin(), kernel.threads.end()});
  int64_t blocks = std::min(device.resident.blocks, device.resident.threads / threads);
  // Without accumulators, ptxas needs far fewer registers than the estimate.
  if (has_op(kernel.body, Op::gemm))
    blocks = std::min(blocks, device.register_file / (threads * estimate_registers(kernel)));
  if (const std::optional<Ints> grid = as_ints({kernel.grid.begin(), kernel.grid.end()}))
    blocks = std::min(blocks, ceil_div(product(*grid), device.multiprocessors));
  return std::min(std::max({blocks, kernel.attrs.integer(attr::min_blocks), int64_t{1}}),
                  blocks_by_memory(kernel, context));
}

int64_t resident_blocks(const Kernel& kernel, const PassContext& context) {
  const Device& device = context.target.device;
  const int64_t needed = estimate_registers(kernel);
  int64_t blocks = std::min(blocks_by_memory(kernel, context),
                            device.resident.threads / (kernel.threads[0] + added_threads(kernel)));
  // ptxas fits each instruction into the registers that a thread starts with.
  int64_t widest = 0;
  walk(kernel.body, [&](const Stmt& stmt) {
    widest = std::max(widest, is_wgmma(stmt) ? stmt.as<Eval>()->call->attrs.integer(attr::n) / 2 : 0);
  });
  while (blocks > 1 && (register_budget(kernel, device, blocks) < needed + 16 ||
                        entry_registers(kernel, device, blocks) < widest + 32))
    --blocks;
  return blocks;
}

}  // namespace tw::cuda
