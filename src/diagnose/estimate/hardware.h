// The rates of GPUs, and the latencies that the model takes for all of them.
#pragma once

#include <string_view>

#include "target/target.h"

namespace tw::estimate {

// From the vendors' data sheets.
struct Card {
  std::string_view name;
  int version;  // the compute capability, written as 90
  int64_t multiprocessors;
  double cycles_per_second;
  double matrix_flops;  // a second, on dense 16-bit operands
  double scalar_flops;  // a second, on float32
  double bytes_per_second;
};

// The card of this name; with none, the first that is nearest to the target. A UserError for an unknown name.
const Card& card_for(const Target& target, std::string_view name);

// Fitted to an H200. docs/explain.md says how well.

// Latencies, in cycles.
inline constexpr double arithmetic_latency = 4.5;
inline constexpr double special_latency = 20;  // of a special function, and of an mma.sync after its last cycle
inline constexpr double shared_latency = 30;   // also of L1, and of a shuffle
inline constexpr double l2_latency = 280;
inline constexpr double memory_latency = 650;
inline constexpr double tma_latency = 1100;
inline constexpr double wgmma_latency = 80;
inline constexpr double branch_cycles = 10;
inline constexpr double barrier_cycles = 50;  // also of an mbarrier that is ready, and of a proxy fence
inline constexpr double grid_barrier_cycles = 3000;
inline constexpr double issue_cycles = 2;  // between two instructions of one warp
inline constexpr double spill_cycles = 8;  // that a warp waits for each use of a spilled register
inline constexpr double fetch_cycles = 3;  // for each instruction that is not yet in a cache
inline constexpr double block_start_cycles = 100;

// Rates.
inline constexpr double scheduler_count = 4;  // of a multiprocessor; each has a tensor core
inline constexpr double special_lanes_per_cycle = 16;
inline constexpr double atomic_lanes_per_cycle = 2;
inline constexpr int64_t line_bytes = 128;                // which the load/store unit serves in one turn
inline constexpr double l2_bytes_per_cycle = 54;          // for one multiprocessor
inline constexpr double mma_sync_flops_per_cycle = 2200;  // likewise, on 16-bit operands
inline constexpr double tensor_share = 0.76;              // of the data sheet's rate, since the clock drops under load
inline constexpr double memory_share = 0.9;

// Launches, in seconds.
inline constexpr double launch_seconds = 3e-6;  // of an empty kernel between two events
inline constexpr double next_launch_seconds = 1.5e-6;
inline constexpr double seconds_between_blocks = 0.6e-9;

// Limits combine as the norm of this order, so two that are equal take a third longer than one.
inline constexpr double contention = 2.5;

}  // namespace tw::estimate
