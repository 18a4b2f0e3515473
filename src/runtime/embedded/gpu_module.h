// What kernels on NVIDIA's and AMD's GPUs have in common. The two vendors' interfaces mirror each other, and our tables
// of them give the same name to the same function.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "runtime/embedded/launch_support.h"

namespace tw::runtime {

// Touches the driver only when first launched. `OnDevice` is the vendor's scope in which a device is current.
//
// The destructor does not unload the code: that waits for the device, and a garbage collector may call it in the middle
// of a graph's capture. The first launch of some later module does it. Code that a graph has captured stays for good.
template <class OnDevice>
class GpuModule : public Module {
 public:
  int multiprocessors(int device) override { return loaded(OnDevice(device)).multiprocessors; }

  // Memory for the kernels of one call, in stream order.
  static void* allocate(size_t bytes, int device, void* stream) {
    const OnDevice on(device);
    GpuAddress address = 0;
    on.api.check(on.api.allocate_async(&address, bytes, stream), "allocate scratch memory");
    return reinterpret_cast<void*>(address);
  }
  static void release(void* memory, int device, void* stream) {
    OnDevice(device).api.free_async(reinterpret_cast<GpuAddress>(memory), stream);
  }
  static int current_device() { return OnDevice::current(); }

 protected:
  using Api = typename OnDevice::Api;

  struct Entry {
    void* function = nullptr;
    std::atomic<int64_t> shared_bytes = -1;  // the most that it has been configured for
  };
  struct Loaded {
    std::vector<Entry> entries;
    void* code = nullptr;
    GpuContext context;
    int multiprocessors = 0;
    std::atomic<bool> launched = false, captured = false;
  };

  // Set-up work is no part of a graph that is being captured, and must not spoil it.
  class OutsideCapture {
   public:
    explicit OutsideCapture(const Api& api) : api_(api) { api_.exchange_capture_mode(&mode_); }
    ~OutsideCapture() { api_.exchange_capture_mode(&mode_); }

   private:
    const Api& api_;
    int mode_ = Api::capture_relaxed;
  };

  explicit GpuModule(std::vector<std::string> kernel_names) : names_(std::move(kernel_names)) {}

  // The vendor's handle of the code, on a device that is current.
  virtual void* load(const Api& api, int device) = 0;

  // Code belongs to a context.
  Loaded& loaded(const OnDevice& on) {
    const Api& api = on.api;
    const int device = on.context.device;
    const bool is_primary = on.context.handle == nullptr;
    if (Loaded* known = by_device_[device].load(std::memory_order_acquire); known != nullptr && is_primary)
      return *known;
    const std::lock_guard lock(mutex_);
    for (const auto& known : owned_) {
      if (known->context == on.context) return *known;
    }
    const OutsideCapture outside(api);
    const auto state = std::make_shared<Loaded>();
    state->entries = std::vector<Entry>(names_.size());
    state->code = load(api, device);
    state->context = on.context;
    {
      const std::lock_guard listing(residents().mutex);
      residents().modules.push_back(state);
    }
    state->multiprocessors = on.multiprocessors();
    for (size_t i = 0; i < names_.size(); ++i) {
      const std::string action = "find the kernel " + names_[i];
      api.check(api.get_function(&state->entries[i].function, state->code, names_[i].c_str()), action.c_str());
    }
    owned_.push_back(state);
    if (is_primary) by_device_[device] = state.get();
    return *state;
  }

  Entry& entry_for(const OnDevice& on, const Launch& launch) {
    const Api& api = on.api;
    Loaded& state = loaded(on);
    if (!state.captured.load(std::memory_order_relaxed)) {
      int status = 0;  // the default stream is never captured
      if (launch.stream != nullptr && (api.capture_status(launch.stream, &status) != 0 || status != 0)) {
        state.captured = true;
      } else if (!state.launched.load(std::memory_order_relaxed)) {
        state.launched = true;
        unload_abandoned(api, on.context);
      }
    }
    return state.entries[launch.kernel];
  }

  std::string describe(const Launch& launch) const {
    const auto text = [](const Dim3& size) {
      return std::to_string(size[0]) + " x " + std::to_string(size[1]) + " x " + std::to_string(size[2]);
    };
    return names_[launch.kernel] + " on " + text(launch.grid) + " blocks of " + text(launch.block) + " threads";
  }

  static constexpr const char* residency_hint =
      "\nhint: with T.sync_grid, all blocks must be resident at once; launch fewer";

 private:
  // All the code on devices, oldest first. What only this list holds is abandoned.
  struct Residents {
    std::mutex mutex;
    std::vector<std::shared_ptr<Loaded>> modules;
  };
  static Residents& residents() {
    static auto* const all = new Residents;  // threads may still launch while the process exits
    return *all;
  }

  // Spares a few, so that only programs that go through many kernels ever wait for it.
  static void unload_abandoned(const Api& api, const GpuContext& context) {
    constexpr int spared = 32;
    std::vector<std::shared_ptr<Loaded>> leaving;
    {
      Residents& all = residents();
      const std::lock_guard lock(all.mutex);
      int abandoned = 0;
      for (auto state = all.modules.rbegin(); state != all.modules.rend(); ++state) {
        if (state->use_count() == 1 && (*state)->context == context && !(*state)->captured && ++abandoned > spared)
          leaving.push_back(std::move(*state));
      }
      std::erase(all.modules, nullptr);
    }
    const OutsideCapture outside(api);
    for (const auto& state : leaving) api.check(api.unload_module(state->code), "unload a kernel");
  }

  std::mutex mutex_;
  std::vector<std::string> names_;
  std::vector<std::shared_ptr<Loaded>> owned_;
  std::atomic<Loaded*> by_device_[max_gpus] = {};  // in the primary contexts
};

}  // namespace tw::runtime
