// The part of the HIP runtime that we use, declared here so that building needs no ROCm. A test compares each
// declaration with hip_runtime_api.h.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/embedded/launch_support.h"

#if __has_include(<link.h>)
#include <link.h>
#endif

namespace tw::runtime::hip {

using Result = int;
using Handle = void*;  // a module, function, stream or event
using Address = GpuAddress;

// Name here, name in HIP, value.
#define TW_HIP_CONSTANTS(X)                                              \
  X(error_cooperative_too_large, hipErrorCooperativeLaunchTooLarge, 720) \
  X(error_not_ready, hipErrorNotReady, 600)                              \
  X(event_without_timing, hipEventDisableTiming, 2)                      \
  X(device_l2_bytes, hipDeviceAttributeL2CacheSize, 19)                  \
  X(device_multiprocessors, hipDeviceAttributeMultiprocessorCount, 63)   \
  X(device_shared_bytes, hipDeviceAttributeMaxSharedMemoryPerBlock, 74)  \
  X(capture_relaxed, hipStreamCaptureModeRelaxed, 2)

#define TW_HIP_CONSTANT(name, theirs, value) inline constexpr int name = value;
TW_HIP_CONSTANTS(TW_HIP_CONSTANT)
#undef TW_HIP_CONSTANT

// Name here, exported symbol, result, parameters.
#define TW_HIP_FUNCTIONS(X)                                                                                 \
  X(version, hipRuntimeGetVersion, Result, (int*))                                                          \
  X(error_name, hipGetErrorName, const char*, (Result))                                                     \
  X(take_error, hipGetLastError, Result, ())                                                                \
  X(device_count, hipGetDeviceCount, Result, (int*))                                                        \
  X(device_name, hipDeviceGetName, Result, (char*, int, int))                                               \
  X(device_attribute, hipDeviceGetAttribute, Result, (int*, int, int))                                      \
  X(device_properties, hipGetDeviceProperties, Result, (void*, int))                                        \
  X(get_device, hipGetDevice, Result, (int*))                                                               \
  X(set_device, hipSetDevice, Result, (int))                                                                \
  X(exchange_capture_mode, hipThreadExchangeStreamCaptureMode, Result, (int*))                              \
  X(capture_status, hipStreamIsCapturing, Result, (Handle, int*))                                           \
  X(load_module, hipModuleLoadData, Result, (Handle*, const void*))                                         \
  X(unload_module, hipModuleUnload, Result, (Handle))                                                       \
  X(get_function, hipModuleGetFunction, Result, (Handle*, Handle, const char*))                             \
  X(launch, hipModuleLaunchKernel, Result,                                                                  \
    (Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**)) \
  X(allocate_async, hipMallocAsync, Result, (Address*, size_t, Handle))                                     \
  X(free_async, hipFreeAsync, Result, (Address, Handle))                                                    \
  X(fill_async, hipMemsetD8Async, Result, (Address, unsigned char, size_t, Handle))                         \
  X(mapped_address, hipHostGetDevicePointer, Result, (Address*, void*, unsigned))                           \
  X(copy_to_device, hipMemcpyHtoD, Result, (Address, const void*, size_t))                                  \
  X(copy_to_host, hipMemcpyDtoH, Result, (void*, Address, size_t))                                          \
  X(create_event, hipEventCreateWithFlags, Result, (Handle*, unsigned))                                     \
  X(record_event, hipEventRecord, Result, (Handle, Handle))                                                 \
  X(query_event, hipEventQuery, Result, (Handle))                                                           \
  X(elapsed_time, hipEventElapsedTime, Result, (float*, Handle, Handle))                                    \
  X(destroy_event, hipEventDestroy, Result, (Handle))                                                       \
  X(await_stream, hipStreamSynchronize, Result, (Handle))

struct Driver {
#define TW_HIP_FUNCTION(name, symbol, result, parameters) result(*name) parameters = nullptr;
  TW_HIP_FUNCTIONS(TW_HIP_FUNCTION)
#undef TW_HIP_FUNCTION
  // hipModuleLaunchCooperativeKernel, which early releases of ROCm 5 lack.
  Result (*launch_cooperative)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
                               void**) = nullptr;

  static constexpr int capture_relaxed = hip::capture_relaxed, error_not_ready = hip::error_not_ready,
                       event_without_timing = hip::event_without_timing;

  std::string problem;  // why there is no usable GPU; empty if there is one
  int devices = 0;

  // The runtime also keeps a thread's last error, and torch would report it as that of its own next kernel.
  std::string describe(Result result) const {
    take_error();
    const char* name = error_name(result);
    return name != nullptr ? name : "error " + std::to_string(result);
  }
  void check(Result result, const char* action) const {
    if (result != 0) fail_launch(std::string("HIP could not ") + action + ": " + describe(result));
  }
};

// The path of a library of this process whose file name starts with `stem`; empty if there is none.
inline std::string loaded_library(std::string_view stem) {
  struct Search {
    std::string_view stem;
    std::string found;
  } search{stem};
#if __has_include(<link.h>)
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        auto& [wanted, found] = *static_cast<Search*>(data);
        const std::string_view path = library->dlpi_name;
        if (path.substr(path.rfind('/') + 1).starts_with(wanted)) found = path;
        return found.empty() ? 0 : 1;
      },
      &search);
#endif
  return search.found;
}

// Streams and memory belong to one copy of the runtime, and torch brings its own; so a loaded copy comes first.
inline void* open_library(std::string& problem) {
  std::vector<std::string> paths;
  if (const char* chosen = std::getenv("TILEWRIGHT_LIBAMDHIP")) {
    paths = {chosen};
  } else if (const std::string loaded = loaded_library("libamdhip64.so"); !loaded.empty()) {
    paths = {loaded};
  } else if (access("/dev/kfd", F_OK) != 0 && access("/dev/dxg", F_OK) != 0) {
    problem = "AMD's GPU driver was not found (there is no /dev/kfd)";
  } else {
    for (const char* name : {"ROCM_PATH", "ROCM_HOME"}) {
      if (const char* root = std::getenv(name)) paths.push_back(std::string(root) + "/lib/libamdhip64.so");
    }
    paths.insert(paths.end(),
                 {"libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so", "libamdhip64.so.5"});
  }
  for (const std::string& path : paths) {
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return problem.clear(), library;
    problem = std::string("the HIP runtime was not found (") + dlerror() + ")";
  }
  return nullptr;
}

inline Driver open_driver() {
  Driver driver;
  void* library = open_library(driver.problem);
  if (library == nullptr) return driver;
  // From ROCm 6 on, the header renames hipGetDeviceProperties.
  const auto find = [&](const std::string& symbol) {
    void* renamed = dlsym(library, (symbol + "R0600").c_str());
    return renamed != nullptr ? renamed : dlsym(library, symbol.c_str());
  };
#define TW_HIP_FUNCTION(name, symbol, result, parameters)               \
  driver.name = reinterpret_cast<decltype(driver.name)>(find(#symbol)); \
  if (driver.name == nullptr) driver.problem = "the HIP runtime is too old: it lacks " #symbol;
  TW_HIP_FUNCTIONS(TW_HIP_FUNCTION)
#undef TW_HIP_FUNCTION
  driver.launch_cooperative =
      reinterpret_cast<decltype(driver.launch_cooperative)>(find("hipModuleLaunchCooperativeKernel"));
  if (!driver.problem.empty()) return driver;
  if (const Result result = driver.device_count(&driver.devices); result != 0 || driver.devices == 0) {
    driver.problem = "the HIP runtime sees no GPU: " + driver.describe(result);
  }
  return driver;
}

// Loads and starts the runtime on first use.
inline const Driver& find_driver() {
  static const Driver driver = open_driver();
  return driver;
}

inline const Driver& driver() {
  const Driver& found = find_driver();
  if (!found.problem.empty()) {
    fail_toolchain(found.problem +
                   "\nhint: running HIP kernels needs an AMD GPU and ROCm, or a build of torch for ROCm. Without one, "
                   "use execution_backend=\"simulator\"");
  }
  return found;
}

// As "gfx942". The record of properties changes its layout between releases, but in each the product's name comes
// first, and one later field holds text such as "gfx942:sramecc+:xnack-".
inline std::string device_arch(int device) {
  constexpr size_t name_bytes = 256, ample_bytes = 8192;
  std::string record(ample_bytes, '\0');
  driver().check(driver().device_properties(record.data(), device), "describe the device");
  const size_t start = record.find("gfx", name_bytes);
  if (start == std::string::npos) return "unknown";
  return record.substr(start, record.find_first_of(std::string_view(":\0", 2), start) - start);
}

// Makes a device current for a scope.
class OnDevice {
 public:
  using Api = Driver;

  explicit OnDevice(int device) : api(driver()), context{device} {
    if (device < 0 || device >= api.devices || device >= max_gpus) {
      fail_launch("there is no HIP device " + std::to_string(device));
    }
    const int before = current();
    if (before == device) return;
    api.check(api.set_device(device), "switch to the device");
    previous_ = before;
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (previous_ >= 0) api.set_device(previous_);
  }

  static int current() {
    int device = 0;
    driver().check(driver().get_device(&device), "find the current device");
    return device;
  }

  int multiprocessors() const {
    int count = 0;
    api.check(api.device_attribute(&count, device_multiprocessors, context.device), "describe the device");
    return count;
  }

  const Driver& api;
  const GpuContext context;

 private:
  int previous_ = -1;
};

}  // namespace tw::runtime::hip
