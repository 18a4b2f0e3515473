// The sizes and rates of GPUs. device.cc has the table.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace tw {

// What one multiprocessor holds at once.
struct Residency {
  int64_t threads = 0;
  int64_t blocks = 0;
};

struct Device {
  // The passes plan with these.
  int64_t multiprocessors = 0;
  int64_t register_file = 0;   // the 32-bit registers of a multiprocessor
  int64_t most_registers = 0;  // of a thread
  Residency resident;
  int64_t shared_bytes_per_multiprocessor = 0;
  int64_t shared_bytes_per_block = 0;  // the driver keeps the difference for each block
  int64_t matrix_flops_per_cycle = 0;  // of a multiprocessor, on dense 16-bit operands; 0 if unknown

  // Only reports read these.
  Residency hardware_limit;
  int64_t shared_unit_bytes = 1;  // in which shared memory is handed out

  int64_t reserved_shared_bytes() const { return shared_bytes_per_multiprocessor - shared_bytes_per_block; }

  // How many blocks of this much shared memory fit on a multiprocessor.
  int64_t blocks_with_shared(int64_t bytes) const {
    return shared_bytes_per_multiprocessor / std::max<int64_t>(bytes + reserved_shared_bytes(), 1);
  }

  // The most that each thread can have while a multiprocessor holds this many.
  int64_t registers_for(int64_t threads) const { return std::min(register_file / threads, most_registers); }
};

// For a compute capability of 8.0 or later, written as 80.
Device nvidia_device(int version);
Device amd_device();
Device apple_device();

// The figures that generated code depends on, for the cache's key.
std::string planning_figures(const Device& device);

}  // namespace tw
