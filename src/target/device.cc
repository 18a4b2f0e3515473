#include "target/device.h"

#include "support/format.h"

namespace tw {
namespace {

constexpr int64_t kib = 1024;

struct NvidiaRow {
  int version;  // it also stands for later ones, up to the next row
  Device device;
};

// The first four columns are those of an H100 SXM in every row, since the passes' thresholds were measured with them.
// The others describe the card that is named. NVIDIA's are from "Technical Specifications per Compute Capability" in
// the CUDA programming guide.
//
// Columns: multiprocessors, register file, a thread's registers, resident threads and blocks; shared memory of a
// multiprocessor and of a block; matrix rate; the card's own resident threads and blocks, unit of shared memory.
constexpr NvidiaRow nvidia_rows[] = {
    {80, {132, 65536, 255, {2048, 32}, 164 * kib, 163 * kib, 2048, {2048, 32}, 128}},  // A100
    {86, {132, 65536, 255, {2048, 32}, 100 * kib, 99 * kib, 1024, {1536, 16}, 128}},   // A10
    {87, {132, 65536, 255, {2048, 32}, 164 * kib, 163 * kib, 2048, {1536, 16}, 128}},  // Jetson AGX Orin
    {88, {132, 65536, 255, {2048, 32}, 100 * kib, 99 * kib, 0, {1536, 16}, 128}},      // any of capability 8.8
    {89, {132, 65536, 255, {2048, 32}, 100 * kib, 99 * kib, 1024, {1536, 24}, 128}},   // L40
    {90, {132, 65536, 255, {2048, 32}, 228 * kib, 227 * kib, 4096, {2048, 32}, 128}},  // H100 SXM
    {100, {132, 65536, 255, {2048, 32}, 228 * kib, 227 * kib, 0, {2048, 32}, 128}},    // B200
    {110, {132, 65536, 255, {2048, 32}, 228 * kib, 227 * kib, 0, {1536, 24}, 128}},    // Jetson Thor
    {120, {132, 65536, 255, {2048, 32}, 100 * kib, 99 * kib, 0, {1536, 24}, 128}},     // RTX 5090
};
constexpr Device amd_row{132, 65536, 255, {2048, 32}, 64 * kib, 64 * kib, 0, {2048, 32}, 512};  // MI250X and MI300X
constexpr Device apple_row{132, 65536, 255, {2048, 32}, 32 * kib, 32 * kib, 0, {}, 1};          // M1 and later

}  // namespace

Device nvidia_device(int version) {
  Device found = nvidia_rows[0].device;
  for (const NvidiaRow& row : nvidia_rows) {
    if (row.version <= version) found = row.device;
  }
  return found;
}

Device amd_device() { return amd_row; }
Device apple_device() { return apple_row; }

std::string planning_figures(const Device& device) {
  return format("{} {} {} {} {} {} {} {}", device.multiprocessors, device.register_file, device.most_registers,
                device.resident.threads, device.resident.blocks, device.shared_bytes_per_multiprocessor,
                device.shared_bytes_per_block, device.matrix_flops_per_cycle);
}

}  // namespace tw
