// The part of the CUDA driver API that we use, declared here so that building needs no toolkit. A test compares each
// declaration with cuda.h.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "runtime/embedded/launch_support.h"

namespace tw::runtime::cu {

using Result = int;
using Handle = void*;  // a context, module, function or stream
using Address = GpuAddress;

// Name here, name in cuda.h, value.
#define TW_CUDA_CONSTANTS(X)                                                          \
  X(error_no_binary_for_gpu, CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                       \
  X(error_ptx_too_new, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                       \
  X(error_not_ready, CUDA_ERROR_NOT_READY, 600)                                       \
  X(error_cooperative_too_large, CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, 720)        \
  X(device_multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)             \
  X(device_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                   \
  X(device_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                   \
  X(device_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)   \
  X(resource_multiprocessors, CU_DEV_RESOURCE_TYPE_SM, 1)                             \
  X(event_without_timing, CU_EVENT_DISABLE_TIMING, 2)                                 \
  X(function_max_dynamic_shared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)  \
  X(function_large_clusters, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 14) \
  X(launch_cooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 2)                           \
  X(launch_cluster, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                         \
  X(launch_programmatic, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)    \
  X(capture_relaxed, CU_STREAM_CAPTURE_MODE_RELAXED, 2)                               \
  X(stream_non_blocking, CU_STREAM_NON_BLOCKING, 1)                                   \
  X(map_u8, CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                                         \
  X(map_u16, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                                       \
  X(map_u32, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                                       \
  X(map_i32, CU_TENSOR_MAP_DATA_TYPE_INT32, 3)                                        \
  X(map_u64, CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                                       \
  X(map_f16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 6)                                      \
  X(map_f32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 7)                                      \
  X(map_bf16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 9)                                    \
  X(map_u4, CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B, 13)                                 \
  X(map_u4_padded, CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B, 14)                         \
  X(map_u6_padded, CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B, 15)                         \
  X(map_no_interleave, CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                              \
  X(map_no_swizzle, CU_TENSOR_MAP_SWIZZLE_NONE, 0)                                    \
  X(map_swizzle_32, CU_TENSOR_MAP_SWIZZLE_32B, 1)                                     \
  X(map_swizzle_64, CU_TENSOR_MAP_SWIZZLE_64B, 2)                                     \
  X(map_swizzle_128, CU_TENSOR_MAP_SWIZZLE_128B, 3)                                   \
  X(map_l2_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                                \
  X(map_fill_zeros, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

#define TW_CUDA_CONSTANT(name, theirs, value) inline constexpr int name = value;
TW_CUDA_CONSTANTS(TW_CUDA_CONSTANT)
#undef TW_CUDA_CONSTANT

struct LaunchAttribute {
  int id;
  alignas(8) uint32_t value[16];
};

struct LaunchConfig {
  Dim3 grid;
  Dim3 block;
  uint32_t shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  uint32_t attribute_count;
};

struct DeviceResource {
  int type;
  unsigned char internal[92];
  unsigned multiprocessors;
  alignas(8) unsigned char rest[152];  // more than any version has
};

// Name here, exported symbol, parameters.
#define TW_CUDA_FUNCTIONS(X)                                                                                         \
  X(init, cuInit, (unsigned))                                                                                        \
  X(version, cuDriverGetVersion, (int*))                                                                             \
  X(error_name, cuGetErrorName, (Result, const char**))                                                              \
  X(error_text, cuGetErrorString, (Result, const char**))                                                            \
  X(device_count, cuDeviceGetCount, (int*))                                                                          \
  X(device_name, cuDeviceGetName, (char*, int, int))                                                                 \
  X(device_attribute, cuDeviceGetAttribute, (int*, int, int))                                                        \
  X(retain_context, cuDevicePrimaryCtxRetain, (Handle*, int))                                                        \
  X(current_context, cuCtxGetCurrent, (Handle*))                                                                     \
  X(context_device, cuCtxGetDevice, (int*))                                                                          \
  X(context_id, cuCtxGetId, (Handle, unsigned long long*))                                                           \
  X(push_context, cuCtxPushCurrent_v2, (Handle))                                                                     \
  X(pop_context, cuCtxPopCurrent_v2, (Handle*))                                                                      \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, (int*))                                                \
  X(capture_status, cuStreamIsCapturing, (Handle, int*))                                                             \
  X(load_module, cuModuleLoadData, (Handle*, const void*))                                                           \
  X(unload_module, cuModuleUnload, (Handle))                                                                         \
  X(get_function, cuModuleGetFunction, (Handle*, Handle, const char*))                                               \
  X(set_attribute, cuFuncSetAttribute, (Handle, int, int))                                                           \
  X(launch, cuLaunchKernelEx, (const LaunchConfig*, Handle, void**, void**))                                         \
  X(allocate, cuMemAlloc_v2, (Address*, size_t))                                                                     \
  X(allocate_async, cuMemAllocAsync, (Address*, size_t, Handle))                                                     \
  X(free_async, cuMemFreeAsync, (Address, Handle))                                                                   \
  X(fill_async, cuMemsetD8Async, (Address, unsigned char, size_t, Handle))                                           \
  X(mapped_address, cuMemHostGetDevicePointer_v2, (Address*, void*, unsigned))                                       \
  X(copy_to_device, cuMemcpyHtoD_v2, (Address, const void*, size_t))                                                 \
  X(copy_to_host, cuMemcpyDtoH_v2, (void*, Address, size_t))                                                         \
  X(create_event, cuEventCreate, (Handle*, unsigned))                                                                \
  X(record_event, cuEventRecord, (Handle, Handle))                                                                   \
  X(query_event, cuEventQuery, (Handle))                                                                             \
  X(elapsed_time, cuEventElapsedTime, (float*, Handle, Handle))                                                      \
  X(destroy_event, cuEventDestroy_v2, (Handle))                                                                      \
  X(create_stream, cuStreamCreate, (Handle*, unsigned))                                                              \
  X(await_stream, cuStreamSynchronize, (Handle))                                                                     \
  X(destroy_stream, cuStreamDestroy_v2, (Handle))                                                                    \
  X(encode_tensor_map, cuTensorMapEncodeTiled,                                                                       \
    (TensorMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*, const uint32_t*, int, int, \
     int, int))

struct Driver {
#define TW_CUDA_FUNCTION(name, symbol, parameters) Result(*name) parameters = nullptr;
  TW_CUDA_FUNCTIONS(TW_CUDA_FUNCTION)
#undef TW_CUDA_FUNCTION
  // cuCtxGetDevResource, which came with green contexts in CUDA 12.4.
  Result (*context_resource)(Handle, DeviceResource*, int) = nullptr;

  static constexpr int capture_relaxed = cu::capture_relaxed, error_not_ready = cu::error_not_ready,
                       event_without_timing = cu::event_without_timing;

  std::string problem;  // why there is no usable GPU; empty if there is one
  int devices = 0;

  std::string describe(Result result) const {
    const char *name = nullptr, *text = nullptr;
    if (error_name(result, &name) != 0 || error_text(result, &text) != 0) return "error " + std::to_string(result);
    return std::string(name) + " (" + text + ")";
  }
  void check(Result result, const char* action) const {
    if (result != 0) fail_launch(std::string("CUDA could not ") + action + ": " + describe(result));
  }
};

inline void* open_library() {
  const char* chosen = std::getenv("TILEWRIGHT_LIBCUDA");
  return dlopen(chosen != nullptr ? chosen : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
}

// The newest CUDA that the driver runs, as 12080 for 12.8; 0 if there is no driver. This does not start it.
inline int driver_version() {
  static const int version = [] {
    void* library = open_library();
    const auto ask =
        reinterpret_cast<Result (*)(int*)>(library != nullptr ? dlsym(library, "cuDriverGetVersion") : nullptr);
    int answer = 0;
    return ask != nullptr && ask(&answer) == 0 ? answer : 0;
  }();
  return version;
}

inline Driver open_driver() {
  Driver driver;
  void* library = open_library();
  if (library == nullptr) {
    driver.problem = std::string("the NVIDIA driver was not found (") + dlerror() + ")";
    return driver;
  }
#define TW_CUDA_FUNCTION(name, symbol, parameters)                                \
  driver.name = reinterpret_cast<decltype(driver.name)>(dlsym(library, #symbol)); \
  if (driver.name == nullptr) driver.problem = "the NVIDIA driver is too old: it lacks " #symbol;
  TW_CUDA_FUNCTIONS(TW_CUDA_FUNCTION)
#undef TW_CUDA_FUNCTION
  if (!driver.problem.empty()) return driver;
  driver.context_resource = reinterpret_cast<decltype(driver.context_resource)>(dlsym(library, "cuCtxGetDevResource"));
  Result result = driver.init(0);
  if (result == 0) result = driver.device_count(&driver.devices);
  if (result != 0) driver.problem = "the NVIDIA driver does not start: " + driver.describe(result);
  if (result == 0 && driver.devices == 0) driver.problem = "the NVIDIA driver sees no GPU";
  return driver;
}

// Loads and starts the driver on first use.
inline const Driver& find_driver() {
  static const Driver driver = open_driver();
  return driver;
}

inline const Driver& driver() {
  const Driver& found = find_driver();
  if (!found.problem.empty()) {
    fail_toolchain(
        found.problem +
        "\nhint: running CUDA kernels needs a GPU and a driver for CUDA 12 or later, from "
        "https://www.nvidia.com/drivers. Without one, use target=\"cpu\" or execution_backend=\"simulator\"");
  }
  return found;
}

inline int attribute(int which, int device) {
  int value = 0;
  driver().check(driver().device_attribute(&value, which, device), "describe the device");
  return value;
}

// The device of this thread's context; 0 if it has none.
inline int current_device() {
  // A call that fails would be reported by compute-sanitizer.
  Handle context = nullptr;
  int device = 0;
  const bool has_context = driver().current_context(&context) == 0 && context != nullptr;
  return has_context && driver().context_device(&device) == 0 ? device : 0;
}

// Keeps the thread's context if it is on the device. Else makes the device's primary context, which frameworks use too,
// current for a scope.
class OnDevice {
 public:
  using Api = Driver;

  explicit OnDevice(int device) : api(driver()), context{device} {
    static std::atomic<Handle> contexts[max_gpus];
    if (device < 0 || device >= api.devices || device >= max_gpus) {
      fail_launch("there is no CUDA device " + std::to_string(device));
    }
    Handle wanted = contexts[device], current = nullptr;
    if (wanted == nullptr) {
      api.check(api.retain_context(&wanted, device), "open the device");
      contexts[device] = wanted;
    }
    api.check(api.current_context(&current), "find the current context");
    if (current == wanted) return;
    if (int its_device = -1; current != nullptr && api.context_device(&its_device) == 0 && its_device == device) {
      context.handle = current;
      api.check(api.context_id(current, &context.id), "identify the current context");
      return;
    }
    api.check(api.push_context(wanted), "switch to the device");
    pushed_ = true;
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    Handle popped = nullptr;
    if (pushed_) api.pop_context(&popped);
  }

  static int current() { return current_device(); }

  // A green context has only some of the device's.
  int multiprocessors() const {
    DeviceResource share{};
    const bool is_known = context.handle != nullptr && api.context_resource != nullptr &&
                          api.context_resource(context.handle, &share, resource_multiprocessors) == 0;
    return is_known ? static_cast<int>(share.multiprocessors) : attribute(device_multiprocessors, context.device);
  }

  const Driver& api;
  GpuContext context;

 private:
  bool pushed_ = false;
};

}  // namespace tw::runtime::cu
