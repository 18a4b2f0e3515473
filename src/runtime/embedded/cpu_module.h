// Kernels on the CPU: ranges of blocks go to the thread pool.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/embedded/launch_support.h"
#include "runtime/embedded/thread_pool.h"

namespace tw::runtime {

// A kernel stops the launch by leaving a message, as a `const char*`, at the start of its workspace.
using CpuKernel = void(void** args, int64_t first_block, int64_t end_block, const uint32_t* grid, void* workspace);

class CpuModule : public Module {
 public:
  // `owner` keeps the kernels' code loaded.
  explicit CpuModule(std::vector<CpuKernel*> kernels, std::shared_ptr<const void> owner = nullptr)
      : kernels_(std::move(kernels)), brief_up_to_(kernels_.size()), owner_(std::move(owner)) {}

  void launch(const Launch& launch) override {
    ThreadPool& pool = ThreadPool::instance();
    const int64_t blocks = int64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
    // Waking the pool costs more than it saves for a kernel that took only microseconds last time.
    std::atomic<int64_t>& brief_up_to = brief_up_to_[launch.kernel];
    const bool can_share = pool.size() > 1 && blocks > 1;
    const bool alone = !can_share || blocks <= brief_up_to.load(std::memory_order_relaxed);
    Run run{kernels_[launch.kernel], launch, blocks, alone ? 1 : 2 * pool.size(), can_share};
    if (alone) {
      take_blocks(&run);
    } else {
      pool.run({take_blocks, &run});
    }
    if (const char* message = run.failure) fail_launch(message);
    brief_up_to.store(run.busy_nanoseconds < 8000 ? blocks : 0, std::memory_order_relaxed);
  }

  void encode(const TensorMapSpec& /*spec*/, TensorMap& /*map*/) override { fail_launch("the CPU has no tensor maps"); }
  int multiprocessors(int /*device*/) override { return ThreadPool::instance().size(); }

  static void* allocate(size_t bytes, int /*device*/, void* /*stream*/) {
    void* memory = std::aligned_alloc(64, (bytes + 63) / 64 * 64);
    if (memory == nullptr) fail_launch("there is no memory for a scratch tensor");
    return memory;
  }
  static void release(void* memory, int /*device*/, void* /*stream*/) { std::free(memory); }
  static int current_device() { return 0; }

 private:
  struct Run {
    CpuKernel* kernel;
    const Launch& launch;
    int64_t blocks;
    int shares;
    bool is_timed;
    std::atomic<int64_t> next = 0;
    std::atomic<int64_t> busy_nanoseconds = 0;
    std::atomic<const char*> failure = nullptr;
  };

  // Null if there is no memory.
  static void* workspace(size_t bytes) {
    struct Memory {
      void* start = nullptr;
      size_t bytes = 0;
      ~Memory() { std::free(start); }
    };
    thread_local Memory memory;
    if (memory.bytes <= bytes) {
      std::free(memory.start);
      const size_t rounded = bytes / 4096 * 4096 + 4096;
      memory.start = std::aligned_alloc(4096, rounded);
      memory.bytes = memory.start != nullptr ? rounded : 0;
    }
    return memory.start;
  }

  // Each take is a share of what is left: long runs of neighbouring blocks first, single blocks to even out the end.
  static void take_blocks(void* state) {
    Run& run = *static_cast<Run*>(state);
    void* memory = workspace(run.launch.shared_bytes);
    if (memory == nullptr) run.failure = "there is no memory for the kernel's tiles";
    const auto start = run.is_timed ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
    for (int64_t first = run.next; first < run.blocks && run.failure == nullptr;) {
      const int64_t end = first + std::max<int64_t>((run.blocks - first) / run.shares, 1);
      if (!run.next.compare_exchange_weak(first, end)) continue;
      const char*& message = *static_cast<const char**>(memory);
      message = nullptr;
      try {
        run.kernel(run.launch.args, first, end, run.launch.grid.data(), memory);
      } catch (...) {
        message = "the kernel threw a C++ exception";
      }
      if (message != nullptr) run.failure = message;
      first = end;
    }
    if (run.is_timed)
      run.busy_nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  }

  std::vector<CpuKernel*> kernels_;
  std::vector<std::atomic<int64_t>> brief_up_to_;
  std::shared_ptr<const void> owner_;
};

}  // namespace tw::runtime
