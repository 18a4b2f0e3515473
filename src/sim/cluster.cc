#include "sim/cluster.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "sim/embedded/abi.h"
#include "sim/lanes.h"
#include "sim/lockstep/builtins.h"
#include "sim/ptx/barriers.h"
#include "sim/ptx/statement.h"
#include "sim/report.h"
#include "sim/tcgen05/tensor_memory.h"
#include "support/format.h"

namespace tw::sim {
namespace {

constexpr uint64_t golden = 0x9E3779B97F4A7C15;

uint32_t volume(const runtime::Dim3& dims) { return dims[0] * dims[1] * dims[2]; }

runtime::Dim3 coordinates(uint64_t index, const runtime::Dim3& dims) {
  return {static_cast<uint32_t>(index % dims[0]), static_cast<uint32_t>(index / dims[0] % dims[1]),
          static_cast<uint32_t>(index / dims[0] / dims[1])};
}

std::string describe_meeting(const Thread& thread) {
  std::vector<int> missing;
  for (const int lane : Lanes(thread.wait.detail)) {
    const Thread& other = thread.warp->lanes[lane];
    if (other.meeting != thread.meeting || other.meeting_lanes != thread.meeting_lanes) missing.push_back(other.index);
  }
  const std::string& name = thread.frame->instruction->name;
  const bool is_barrier = name.starts_with("bar") && !name.starts_with("bar.warp");
  return format("{}{}, which thread{} {} of the same warp must reach too", is_barrier ? "barrier instruction " : "",
                name, missing.size() > 1 ? "s" : "", number_ranges(missing));
}

std::string describe_poll(const Thread& thread) {
  Cluster& cluster = *thread.cluster;
  return "a change of " +
         cluster.memory().name_of(static_cast<const std::byte*>(thread.wait.object), cluster.site(thread));
}

}  // namespace

std::string Run::conclude(std::string_view message, std::string_view hint) const {
  return format("{}\nin kernel {}, simulated with seed {}{}{}", message, kernel.name, seed,
                hint.empty() ? "" : "\nhint: ", hint);
}

Cluster::Cluster(const Run& run) : run_(run), blocks_(volume(run.cluster)), memory_(*this), call_stacks_(1) {
  const int count = static_cast<int>(volume(run.launch.block)), padded = (count + 127) / 128 * 128;
  threads_.resize(blocks_.size() * padded);
  const int lanes = arch().dialect->lanes;
  warps_.resize(threads_.size() / lanes);
  for (int id = 0; id < std::ssize(threads_); ++id) {
    Thread& thread = threads_[id];
    thread.cluster = this;
    thread.block = &blocks_[id / padded];
    thread.warp = &warps_[id / lanes];
    thread.id = id;
    thread.index = id % padded;
    thread.lane = id % lanes;
    if (thread.lane == 0) *thread.warp = {.id = id / lanes, .lanes = &thread};
    if (thread.index < count) thread.warp->present |= thread.bit();
  }
}

Cluster::~Cluster() {
  for (std::byte* stack : stacks_) return_stack(stack);
}

runtime::Dim3 Cluster::first_block_of(uint64_t cluster) const {
  const runtime::Dim3 &grid = run_.launch.grid, &size = run_.cluster;
  runtime::Dim3 corner = coordinates(cluster, {grid[0] / size[0], grid[1] / size[1], grid[2] / size[2]});
  for (int axis = 0; axis < 3; ++axis) corner[axis] *= size[axis];
  return corner;
}

TensorMemory& Cluster::tensor_memory() {
  if (!tensor_memory_) tensor_memory_ = std::make_unique<TensorMemory>(*this);
  return *tensor_memory_;
}

void Cluster::start(uint64_t number) {
  number_ = number;
  random_ = run_.seed * golden + number;
  const runtime::Dim3 &size = run_.cluster, corner = first_block_of(number);
  const int count = static_cast<int>(volume(run_.launch.block));
  for (int rank = 0; rank < std::ssize(blocks_); ++rank) {
    Block& block = blocks_[rank] = {.index = coordinates(rank, size), .rank = rank, .threads = count, .alive = count};
    for (int axis = 0; axis < 3; ++axis) block.index[axis] += corner[axis];
  }
  alive_ = count * static_cast<int>(blocks_.size());
  for (Thread& thread : threads_) {
    thread.state = Thread::State::fresh;
    thread.meeting = nullptr;
    thread.frame = nullptr;
    thread.copy_arrivals = {};
    thread.recent_polls = {};
    thread.fence_time = 0;
    thread.has_tensor_fence = false;
    thread.fenced_for_warp = thread.fenced_for_block = {};
    thread.cluster_arrivals = thread.cluster_waits = 0;
    for (Groups* groups : {&thread.copies, &thread.bulk_reads, &thread.bulk_writes, &thread.wgmmas}) groups->reset();
    thread.registers.reset();
  }
  queue_.clear();
  current_ = nullptr;
  for (Warp& warp : warps_) {
    warp = {.id = warp.id, .lanes = warp.lanes, .present = warp.present, .alive = warp.present};
    wake(warp, warp.present);
  }
  mbarriers.clear();
  unawaited_warps.clear();
  barrier = {};
  flags.reset();
  follows_previous_launch = run_.launch.programmatic;
  cancellations = {};
  tensor_memory_.reset();
  ticks = 0;
  last_printed.clear();
  order_.reset(static_cast<int>(threads_.size()), arch().dialect->lanes, !arch().is(Language::cuda));
  memory_.reset();
}

bool Cluster::advance(const std::function<void()>& breathe) {
  rounds_left_ = 256;
  gives_way_ = false;
  for (Thread* next = pick(); next; next = std::exchange(breathing_, nullptr)) {
    resume(scheduler_, next);
    if (breathing_) breathe();
  }
  if (error_) std::rethrow_exception(error_);
  if (alive_ > 0 && paused_.empty() && !gives_way_) fail_deadlocked(*this);
  return alive_ == 0;
}

uint64_t Cluster::random() {  // splitmix64
  uint64_t bits = random_ += golden;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

Thread* Cluster::pick() {
  if (gives_way_) return nullptr;
  while (!current_ || !current_->ready) {
    if (queue_.empty()) {
      if (paused_.empty() || rounds_left_-- <= 0) return nullptr;
      wake_all(paused_);
    }
    std::swap(queue_[random() % queue_.size()], queue_.back());
    current_ = queue_.back();
    current_->queued = false;
    queue_.pop_back();
  }
  const int first = static_cast<int>(run_.seed % arch().dialect->lanes);
  Thread& thread = current_->lanes[(std::countr_zero(std::rotr(current_->ready, first)) + first) % 64];
  current_->ready &= ~thread.bit();
  return &thread;
}

void Cluster::wake(Warp& warp, LaneMask lanes) {
  warp.ready |= lanes;
  if (!warp.queued && warp.ready) {
    warp.queued = true;
    queue_.push_back(&warp);
  }
}

void Cluster::wake_all(std::vector<Thread*>& threads) {
  for (Thread* thread : threads) wake(*thread->warp, thread->bit());
  threads.clear();
}

void Cluster::settle_on(Thread& thread, std::byte* stack) {
  thread.state = Thread::State::started;
  thread.stack = stack;
  thread.self = TW_SIM_THREAD(stack);
  *thread.self = {.shared = thread.block->shared, .owner = &thread};
  std::ranges::copy(coordinates(thread.index, run_.launch.block), thread.self->thread_idx);
  std::ranges::copy(thread.block->index, thread.self->block_idx);
  std::ranges::copy(run_.launch.block, thread.self->block_dim);
  std::ranges::copy(run_.launch.grid, thread.self->grid_dim);
}

void Cluster::resume(Fiber& from, Thread* next) {
  if (next && next->state == Thread::State::fresh) {
    if (free_stacks_.empty()) free_stacks_.push_back(stacks_.emplace_back(take_stack()));
    settle_on(*next, free_stacks_.back());
    free_stacks_.pop_back();
    next->fiber = Fiber::start(next->stack, reinterpret_cast<std::byte*>(next->self), thread_main);
  }
  switch_fiber(from, next ? next->fiber : scheduler_);
}

// Threads that never wait, as in an element-wise kernel, follow one another on a single stack.
void Cluster::thread_main() {
  auto* thread = static_cast<Thread*>(TW_SIM_THREAD(__builtin_frame_address(0))->owner);
  Cluster& cluster = *thread->cluster;
  while (true) {
    cluster.run_.kernel.run(cluster.run_.launch.args);
    try {
      cluster.retire(*thread);
    } catch (...) {
      cluster.keep_error(std::current_exception());
    }
    Thread* next = cluster.error_ ? nullptr : cluster.pick();
    if (next && next->state == Thread::State::fresh) {
      cluster.settle_on(*next, thread->stack);
      thread = next;
    } else {
      cluster.free_stacks_.push_back(thread->stack);
      cluster.resume(thread->fiber, next);
    }
  }
}

void Cluster::retire(Thread& thread) {
  memory_.settle();
  ++events_;
  --alive_;
  --thread.block->alive;
  thread.state = Thread::State::exited;
  thread.warp->alive &= ~thread.bit();
  wake(*thread.warp, thread.warp->meeting);  // they may have been waiting for this lane alone
  arch().is(Language::cuda) ? leave_barriers(thread) : leave_block_barrier(thread);
  if (tensor_memory_ && thread.block->alive == 0) tensor_memory_->check_freed(*thread.block);
}

void Cluster::abandon(Thread& thread) {
  resume(thread.fiber, nullptr);
  std::terminate();
}

void Cluster::block(Thread& thread, Wait wait) {
  memory_.settle();
  thread.wait = wait;
  if (Thread* next = pick(); next != &thread) resume(thread.fiber, next);
}

void Cluster::pause(Thread& thread, Wait wait) {
  paused_.push_back(&thread);
  block(thread, wait);
}

void Cluster::poll(Thread& thread, const void* address, uint64_t value, Wait wait) {
  const uint64_t seen = reinterpret_cast<uintptr_t>(address) * golden + value;
  if (std::ranges::find(thread.recent_polls, seen) != thread.recent_polls.end()) {
    ++idle_polls_;
    return pause(thread, wait.describe ? wait : Wait{describe_poll, address});
  }
  ++events_;
  std::shift_right(thread.recent_polls.begin(), thread.recent_polls.end(), 1);
  thread.recent_polls[0] = seen;
}

void Cluster::observe(Thread& thread, const std::byte* address, size_t bytes, uint64_t value) {
  flags.read(thread, address, bytes);
  poll(thread, address, value);
}

uint32_t Cluster::meet(Thread& thread, const void* meeting, uint32_t lanes, Exited exited) {
  Warp& warp = *thread.warp;
  if (!(lanes & thread.bit()))
    fail(thread, format("{} is run by a lane that its member mask leaves out", thread.frame->instruction->name));
  thread.meeting = meeting;
  thread.meeting_lanes = lanes;
  warp.meeting |= thread.bit();
  while (thread.meeting) {
    const uint32_t needed = lanes & (exited == Exited::excused ? warp.alive : warp.present);
    bool complete = !(needed & ~warp.meeting);
    for (const int lane : Lanes(complete ? needed : 0))
      complete &= warp.lanes[lane].meeting == meeting && warp.lanes[lane].meeting_lanes == lanes;
    if (complete) {
      end_meeting(warp, needed);
      if (needed == warp.alive) order_.converge(warp.id);
      return needed;
    }
    block(thread, {describe_meeting, nullptr, needed});
  }
  return 0;
}

void Cluster::end_meeting(Warp& warp, LaneMask lanes) {
  memory_.settle();
  for (const int lane : Lanes(lanes)) warp.lanes[lane].meeting = nullptr;
  warp.meeting &= ~lanes;
  warp.ready &= ~lanes;
  if (random() % 8 == 0) {  // give way to another warp at the next wait
    current_ = nullptr;
    wake(warp, 0);
  }
}

// The kernel is compiled with frame pointers, and each frame starts with the caller's frame and the return address.
Site Cluster::site(const Thread& thread) {
  CallStack stack{};
  uint64_t hash = 1;
  size_t depth = 0;
  const void* const entry = thread.self->entry_frame;
  for (auto* frame = static_cast<const void* const*>(thread.caller); frame < entry;) {
    const auto* caller = static_cast<const void* const*>(frame[0]);
    if (caller <= frame || caller >= entry) break;
    const auto address = static_cast<uint32_t>(static_cast<const std::byte*>(frame[1]) - run_.program.image());
    stack[std::min(depth++, stack.size() - 1)] = address;
    hash = (hash ^ address) * golden;
    hash ^= hash >> 32;
    frame = caller;
  }
  auto& [recent, site] = recent_sites_[hash % recent_sites_.size()];
  if (recent != hash) {
    const bool has_room = call_stacks_.size() <= UINT16_MAX;
    const auto [found, added] = sites_.try_emplace(hash, has_room ? call_stacks_.size() : 0);
    if (added && has_room) call_stacks_.push_back(stack);
    recent = hash;
    site = found->second;
  }
  return site;
}

}  // namespace tw::sim
