// Kernels on an AMD GPU.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/embedded/gpu_module.h"
#include "runtime/embedded/hip_driver.h"

namespace tw::runtime {

class HipModule : public GpuModule<hip::OnDevice> {
 public:
  HipModule(std::string code_object, std::string arch, std::vector<std::string> kernel_names)
      : GpuModule(std::move(kernel_names)), code_object_(std::move(code_object)), arch_(std::move(arch)) {}

  void launch(const Launch& launch) override {
    const hip::OnDevice on(launch.device);
    void* function = entry_for(on, launch).function;
    const auto refuse = [&](const std::string& why) {
      fail_launch("HIP could not launch " + describe(launch) + ": " + why);
    };
    const Dim3 &grid = launch.grid, &block = launch.block;
    for (size_t axis = 0; axis < 3; ++axis) {
      // The hardware counts a grid in threads, and some releases of the runtime let the product wrap round.
      if (uint64_t{grid[axis]} * block[axis] > UINT32_MAX) refuse("an axis of a grid holds fewer than 2^32 threads");
    }
    if (launch.cooperative && on.api.launch_cooperative == nullptr) refuse("T.sync_grid needs a newer ROCm");
    const auto start = [&](auto* how, auto... extra) {
      return how(function, grid[0], grid[1], grid[2], block[0], block[1], block[2], launch.shared_bytes, launch.stream,
                 launch.args, extra...);
    };
    const hip::Result result = launch.cooperative ? start(on.api.launch_cooperative) : start(on.api.launch, nullptr);
    if (result != 0)
      refuse(on.api.describe(result) + (result == hip::error_cooperative_too_large ? residency_hint : ""));
  }

  void encode(const TensorMapSpec& /*spec*/, TensorMap& /*map*/) override {
    fail_launch("AMD GPUs have no tensor maps");
  }

 private:
  // Some releases of the runtime abort on code for another GPU, so that is not left to them.
  void* load(const hip::Driver& api, int device) override {
    const std::string actual = hip::device_arch(device);
    const std::string failure = "HIP could not load code for " + arch_ + " on device " + std::to_string(device);
    if (actual != arch_ && actual != "unknown") {
      fail_toolchain(failure + ", a " + actual + "\nhint: compile with target=\"hip\" for this GPU");
    }
    hip::Handle module = nullptr;
    if (const hip::Result result = api.load_module(&module, code_object_.data()); result != 0) {
      fail_toolchain(failure + ": " + api.describe(result) + "\nhint: use a ROCm at least as new as the compiler");
    }
    return module;
  }

  std::string code_object_, arch_;
};

}  // namespace tw::runtime
