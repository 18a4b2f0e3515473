#include "sim/tcgen05/tensor_memory.h"

#include <algorithm>
#include <bit>

#include "sim/cluster.h"
#include "sim/report.h"

namespace tw::sim {
namespace {

using Kind = TensorOperation::Kind;
using Lack = TensorOrder::Lack;

constexpr int group_lanes = 16;

std::string name_of(const Block& block, TensorAddress cell) {
  return format("column {}, lanes {}-{}, of the tensor memory of block {}", cell.column, cell.lane,
                cell.lane + group_lanes - 1, block_name(block));
}

std::string describe_peer_wait(const Thread& thread) {
  return format("a warp of the other block of its pair to reach tcgen05.{}", thread.wait.detail ? "dealloc" : "alloc");
}

std::string describe_column_wait(const Thread& thread) {
  return format("{} free columns of tensor memory, which has {} in all", thread.wait.detail, tensor_columns);
}

void block_warp(Thread& thread, Wait wait) {
  for (int lane = 0; lane < 32; ++lane) thread.warp->lanes[lane].wait = wait;
  thread.cluster->block(thread, wait);
}

}  // namespace

TensorMemory::TensorMemory(Cluster& cluster) : cluster_(cluster), order_(cluster), blocks_(cluster.blocks().size()) {
  for (State& state : blocks_) {
    state.cells.resize(size_t{tensor_lanes} * tensor_columns);
    state.histories.resize(state.cells.size() / group_lanes);
  }
}

std::span<Block> TensorMemory::group_of(Thread& thread, int size) {
  if (group_ && group_ != size) fail(thread, "all tcgen05 instructions of a kernel must have the same cta_group");
  group_ = size;
  if (blocks_.size() % size != 0)
    fail(thread, format("cta_group::2 needs pairs of blocks, and the cluster has {}", blocks_.size()));
  const std::span<Block> blocks = cluster_.blocks().subspan(thread.block->rank & -size, size);
  for (const Block& block : blocks)
    if (block.alive == 0)
      fail(thread, format("cta_group::2 needs block {}, which has already exited", block_name(block)));
  return blocks;
}

// Calls `work(requests)` once, with one request for each block of the group.
template <class Work>
void TensorMemory::collectively(Request& request, int group, Work work) {
  Thread& thread = *request.thread;
  group_of(thread, group);
  if (request.columns < 32 || request.columns > tensor_columns || !std::has_single_bit(request.columns))
    fail(thread, format("tensor memory comes in a power of two from 32 to 512 columns, not {}", request.columns));
  if (group == 1) return work({&request});
  Request* const peer = std::exchange(blocks_[thread.block->rank ^ 1].waiting_for_peer, nullptr);
  if (!peer) {
    if (std::exchange(blocks_[thread.block->rank].waiting_for_peer, &request))
      fail(thread, "two warps of a block allocate or free tensor memory at once, and only one may");
    return block_warp(thread, {describe_peer_wait, nullptr, request.releases});
  }
  if (peer->releases != request.releases || peer->columns != request.columns || peer->address != request.address)
    fail(thread, format("the blocks of a pair must allocate and free the same columns of tensor memory\n  {}{}",
                        thread_name(*peer->thread), place(cluster_, cluster_.site(*peer->thread))));
  work({&request, peer});
  cluster_.wake(*peer->thread->warp, peer->thread->bit());
}

// A block that is alone on its multiprocessor gets column 0 first, and kernels count on that. Any other gets the last
// columns, so that ignoring the address shows.
std::optional<uint32_t> TensorMemory::find_room(const State& state, uint32_t columns) const {
  size_t shared_bytes = cluster_.run().dynamic_shared_bytes();
  for (const SharedVariable& variable : cluster_.blocks().front().variables) shared_bytes += variable.bytes;
  const bool is_alone = 2 * shared_bytes > cluster_.arch().shared_bytes;
  for (uint32_t step = 0; step < tensor_columns; step += columns) {
    const uint32_t first = is_alone ? step : tensor_columns - columns - step;
    if (std::ranges::none_of(state.allocations, [&](const Allocation& other) {
          return first < other.first + other.columns && other.first < first + columns;
        }))
      return first;
  }
  return std::nullopt;
}

uint32_t TensorMemory::allocate(Thread& thread, int group, uint32_t columns) {
  State& own = blocks_[thread.block->rank];
  if (!own.may_allocate) fail(thread, "tcgen05.alloc after the block's tcgen05.relinquish_alloc_permit");
  if (columns > own.last_size && columns <= tensor_columns)
    fail(thread, format("tcgen05.alloc of {} columns after one of {}: a block's allocations may not grow", columns,
                        own.last_size));
  own.last_size = columns;
  Request request{&thread, false, columns};
  collectively(request, group, [&](std::initializer_list<Request*> requests) {
    std::optional<uint32_t> first;
    while (!(first = find_room(own, columns))) {
      own.waiting_for_columns.push_back(&thread);
      block_warp(thread, {describe_column_wait, nullptr, columns});
    }
    for (Request* each : requests) {
      const Block& block = *each->thread->block;
      each->address = *first;
      blocks_[block.rank].allocations.push_back({*first, columns, each->thread->id, cluster_.site(*each->thread)});
      for (int lane = 0; lane < tensor_lanes; ++lane)
        std::fill_n(at(block, lane, static_cast<int>(*first)), columns,
                    0x01010101 * static_cast<uint32_t>(cluster_.run().filling));
    }
  });
  return request.address;
}

void TensorMemory::release(Thread& thread, int group, uint32_t address, uint32_t columns) {
  Request request{&thread, true, columns, address};
  collectively(request, group, [&](std::initializer_list<Request*> requests) {
    const auto is_named = [&](const Allocation& known) { return known.first == address && known.columns == columns; };
    if (std::ranges::none_of(blocks_[thread.block->rank].allocations, is_named))
      fail(thread, format("tcgen05.dealloc of {} columns at address {}, which is no allocation of tensor memory",
                          columns, address));
    for (const Request* each : requests) {
      State& state = blocks_[each->thread->block->rank];
      access(order_.issue(*each->thread, Kind::release), Use::write, *each->thread->block, TensorAddress::from(address),
             tensor_lanes, static_cast<int>(columns));
      std::erase_if(state.allocations, is_named);
      for (size_t first = address; first < state.histories.size(); first += tensor_columns)
        std::fill_n(&state.histories[first], columns, History());
      cluster_.wake_all(state.waiting_for_columns);
    }
  });
}

void TensorMemory::check_freed(const Block& block) const {
  for (const Allocation& left : blocks_[block.rank].allocations)
    fail(cluster_,
         format("leak of tensor memory: block {} exits with {} columns\n  allocated by {}{}", block_name(block),
                left.columns, thread_name(cluster_.thread(left.thread)), place(cluster_, left.site)),
         "free them with tcgen05.dealloc");
}

bool TensorMemory::is_allocated(const State& state, int column) const {
  return std::ranges::any_of(state.allocations,
                             [&](const Allocation& each) { return column - each.first < each.columns; });
}

void TensorMemory::access(int operation, Use use, const Block& block, TensorAddress corner, int lanes, int columns) {
  State& state = blocks_[block.rank];
  const TensorOperation& own = order_[operation];
  const bool writes = use != Use::read;
  for (int column = corner.column; column < corner.column + columns; column = (column | 31) + 1)
    if (!is_allocated(state, column))
      fail(cluster_, format("out-of-bounds access: {} is not allocated\n  {}", name_of(block, {corner.lane, column}),
                            describe(own, writes)));

  int known_write = -1, known_read = -1;  // neighbouring cells mostly have the same history
  for (int lane = corner.lane; lane < corner.lane + lanes; lane += group_lanes)
    for (int column = corner.column; column < corner.column + columns; ++column) {
      History& history = state.histories[lane / group_lanes * tensor_columns + column];
      if (history.write >= 0 && history.write != known_write)
        check(known_write = history.write, true, operation, writes, block, {lane, column});
      if (history.write < 0 && use != Use::write && cluster_.memory().unwritten_read().empty())
        cluster_.memory().note_unwritten_read("tensor", name_of(block, {lane, column}), describe(own, false));
      if (!writes) {
        // A later read of the same kind by the same thread ends after the earlier one.
        std::erase_if(history.reads,
                      [&](int read) { return order_[read].thread == own.thread && order_[read].kind == own.kind; });
        history.reads.push_back(operation);
        continue;
      }
      for (const int read : history.reads)
        if (read != known_read) check(known_read = read, false, operation, true, block, {lane, column});
      history.write = operation;
      history.reads.clear();
    }
}

std::string TensorMemory::describe(const TensorOperation& operation, bool writes) const {
  constexpr std::array names = {"ld", "st", "cp", "mma", "dealloc"};
  const Thread& thread = cluster_.thread(operation.thread);
  return format("tcgen05.{}{} by {} of block {}{}", names[static_cast<int>(operation.kind)],
                operation.kind != Kind::product ? ""
                : writes                        ? " write"
                                                : " read",
                operation.is_queued() ? format("thread {}", thread.index)
                                      : format("threads {}-{}", thread.index, thread.index + 31),
                block_name(*thread.block), place(cluster_, operation.site));
}

void TensorMemory::check(int earlier, bool earlier_writes, int later, bool later_writes, const Block& block,
                         TensorAddress cell) const {
  const TensorOperation &first = order_[earlier], &second = order_[later];
  if (earlier == later)
    fail(cluster_,
         format("{} is both an operand and the accumulator\n  {}", name_of(block, cell), describe(first, true)));
  std::string what, hint;
  switch (order_.between(first, earlier_writes, second, later_writes)) {
    case Lack::nothing: return;
    case Lack::wait:
      what = "missing tcgen05.wait on";
      hint = format("the first access is over only after tcgen05.wait::{}", earlier_writes ? "st" : "ld");
      break;
    case Lack::commit:
      what = earlier_writes ? "use of an asynchronous result before the wait: data race on"
                            : "reuse of an asynchronous source before the wait: data race on";
      hint =
          "the thread that issued the first operation must commit it to an mbarrier, and the second must follow the "
          "wait for that";
      break;
    case Lack::barrier:
      what = "data race on";
      hint = "no barrier lies between the tcgen05.wait of the first access and the second access";
      break;
    case Lack::fence_before:
      what = "missing tcgen05 fence on";
      hint = "tcgen05.fence::before_thread_sync belongs between the tcgen05.wait of the first access and the barrier";
      break;
    case Lack::fence_after:
      what = "missing tcgen05 fence on";
      hint = "tcgen05.fence::after_thread_sync belongs between the barrier and the second access";
      break;
  }
  fail(cluster_,
       format("{} {}\n  {}\n  {}", what, name_of(block, cell), describe(first, earlier_writes),
              describe(second, later_writes)),
       hint);
}

}  // namespace tw::sim
