// Kernels on an NVIDIA GPU.
#pragma once

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "runtime/embedded/cuda_driver.h"
#include "runtime/embedded/gpu_module.h"

namespace tw::runtime {

class CudaModule : public GpuModule<cu::OnDevice> {
 public:
  // A newer GPU, which cannot run the cubin, gets the PTX for its driver to compile.
  CudaModule(std::string cubin, std::string ptx, std::string arch, std::vector<std::string> kernel_names)
      : GpuModule(std::move(kernel_names)), cubin_(std::move(cubin)), ptx_(std::move(ptx)), arch_(std::move(arch)) {}

  void launch(const Launch& launch) override {
    const cu::OnDevice on(launch.device);
    Entry& entry = entry_for(on, launch);
    if (entry.shared_bytes.load(std::memory_order_acquire) < launch.shared_bytes) configure(on.api, entry, launch);

    cu::LaunchAttribute attributes[3];
    cu::LaunchConfig config{launch.grid, launch.block, launch.shared_bytes, launch.stream, attributes, 0};
    const auto& [x, y, z] = launch.cluster;
    if (x * y * z > 1) attributes[config.attribute_count++] = {cu::launch_cluster, {x, y, z}};
    if (launch.cooperative) attributes[config.attribute_count++] = {cu::launch_cooperative, {1}};
    if (launch.programmatic) attributes[config.attribute_count++] = {cu::launch_programmatic, {1}};
    if (config.attribute_count == 0) config.attributes = nullptr;
    const cu::Result result = on.api.launch(&config, entry.function, launch.args, nullptr);
    if (result != 0) report(on.api, result, launch);
  }

  // Calls mostly repeat their tensors, so each thread remembers its recent maps.
  void encode(const TensorMapSpec& spec, TensorMap& map) override {
    struct Recent {
      TensorMap map;
      TensorMapSpec spec;
    };
    thread_local std::vector<Recent> recents(128);
    const uint64_t mixed = reinterpret_cast<uintptr_t>(spec.base) + spec.box[0] + (spec.box[1] << 9) + spec.extents[1];
    Recent& recent = recents[mixed * 0x9E3779B97F4A7C15 >> 57];
    if (recent.spec != spec) recent = {encoded(spec), spec};
    map = recent.map;
  }

  char* placeholder(int device) override {
    const cu::OnDevice on(device);
    static std::mutex mutex;
    static auto& placeholders = *new std::vector<std::pair<GpuContext, cu::Address>>;
    const std::lock_guard lock(mutex);
    for (const auto& [context, address] : placeholders) {
      if (context == on.context) return reinterpret_cast<char*>(address);
    }
    const OutsideCapture outside(on.api);
    cu::Address address = 0;
    cu::Handle stream = nullptr;  // a stream of its own, so as not to wait for the caller's work
    on.api.check(on.api.allocate(&address, placeholder_bytes), "allocate memory");
    on.api.check(on.api.create_stream(&stream, cu::stream_non_blocking), "create a stream");
    on.api.check(on.api.fill_async(address, 0, placeholder_bytes, stream), "clear memory");
    on.api.check(on.api.await_stream(stream), "clear memory");
    on.api.destroy_stream(stream);
    placeholders.emplace_back(on.context, address);
    return reinterpret_cast<char*>(address);
  }

 private:
  static int capability(int device) {
    return cu::attribute(cu::device_major, device) * 10 + cu::attribute(cu::device_minor, device);
  }

  // The major version of CUDA that made the code, which the PTX names in its first comment; 0 if it does not.
  int compiler_major() const {
    constexpr std::string_view label = "Cuda compilation tools, release ";
    const size_t at = ptx_.find(label);
    return at == std::string::npos ? 0 : std::atoi(ptx_.c_str() + at + label.size());
  }

  void* load(const cu::Driver& api, int device) override {
    const int driver = cu::driver_version(), actual = capability(device), wanted = std::atoi(arch_.c_str() + 3);
    const std::string driver_text = std::to_string(driver / 1000) + "." + std::to_string(driver % 1000 / 10);
    const auto refuse = [&](const std::string& why, const std::string& hint) {
      fail_toolchain("CUDA could not load code for " + arch_ + " on device " + std::to_string(device) + ", an sm_" +
                     std::to_string(actual) + ": " + why + "\nhint: " + hint);
    };
    const std::string recompile = "compile with target=\"cuda\" for this GPU";
    if (actual < wanted) refuse("the code is for a newer GPU", recompile);
    if (actual != wanted && arch_.ends_with('a'))
      refuse("code for an architecture whose name ends in `a` runs on no other, not even through PTX", recompile);
    if (compiler_major() > driver / 1000) {
      refuse("it was compiled by CUDA " + std::to_string(compiler_major()) + ", and the driver runs only CUDA " +
                 driver_text,
             "pip install \"tilewright[cuda12]\" and compile again, or update the driver (580 or later for CUDA 13)");
    }
    cu::Handle module = nullptr;
    cu::Result result = api.load_module(&module, cubin_.data());
    if (result == cu::error_no_binary_for_gpu && !ptx_.empty()) result = api.load_module(&module, ptx_.c_str());
    if (result == cu::error_ptx_too_new)
      refuse("its PTX is too new for a driver of CUDA " + driver_text, recompile + ", or update the driver");
    if (result != 0) refuse(api.describe(result), recompile + ", and use a driver at least as new as NVRTC");
    return module;
  }

  // A kernel's cluster shape is the same in all its launches. Its allowance of shared memory only grows.
  void configure(const cu::Driver& api, Entry& entry, const Launch& launch) const {
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (entry.shared_bytes >= launch.shared_bytes) return;
    const auto bytes = static_cast<int>(launch.shared_bytes);
    if (const cu::Result result = api.set_attribute(entry.function, cu::function_max_dynamic_shared, bytes)) {
      fail_launch("CUDA could not launch " + describe(launch) + ": a block needs " + std::to_string(bytes) +
                  " bytes of shared memory, and this sm_" + std::to_string(capability(launch.device)) + " has " +
                  std::to_string(cu::attribute(cu::device_shared_bytes, launch.device)) + ": " + api.describe(result) +
                  "\nhint: the kernel was compiled for " + arch_ +
                  "; compile with target=\"cuda\" for this GPU, or use smaller tiles");
    }
    if (launch.cluster[0] * launch.cluster[1] * launch.cluster[2] > 8) {
      api.check(api.set_attribute(entry.function, cu::function_large_clusters, 1), "allow clusters above 8 blocks");
    }
    entry.shared_bytes = bytes;
  }

  static TensorMap encoded(const TensorMapSpec& spec) {
    constexpr int types[] = {cu::map_u8,   cu::map_u16, cu::map_u32, cu::map_i32,       cu::map_u64,      cu::map_f16,
                             cu::map_bf16, cu::map_f32, cu::map_u4,  cu::map_u4_padded, cu::map_u6_padded};
    constexpr int swizzles[] = {cu::map_no_swizzle, cu::map_swizzle_32, cu::map_swizzle_64, 0, cu::map_swizzle_128};
    constexpr uint32_t steps[] = {1, 1, 1, 1, 1};
    const cu::OnDevice on(spec.device);
    TensorMap map{};
    on.api.check(
        on.api.encode_tensor_map(&map, types[static_cast<int>(spec.element)], spec.rank, spec.base, spec.extents.data(),
                                 spec.strides_bytes.data() + 1, spec.box.data(), steps, cu::map_no_interleave,
                                 swizzles[spec.swizzle_bytes / 32], cu::map_l2_128, cu::map_fill_zeros),
        "encode a tensor map");
    return map;
  }

  [[noreturn]] void report(const cu::Driver& api, cu::Result result, const Launch& launch) const {
    std::string message = "CUDA could not launch " + describe(launch) + ": " + api.describe(result);
    if (launch.grid[1] > 65535 || launch.grid[2] > 65535) {
      message += "\nhint: only the first axis of a grid may exceed 65535";
    } else if (result == cu::error_cooperative_too_large) {
      message += residency_hint;
    }
    fail_launch(message);
  }

  std::string cubin_, ptx_, arch_;
};

}  // namespace tw::runtime
