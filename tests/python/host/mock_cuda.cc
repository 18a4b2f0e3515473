// A stand-in for libcuda with two sm_90 devices, written against the real cuda.h. It runs nothing; it checks what a
// driver would check, and describes each request in a line of JSON.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace {

struct Function {
  std::string name;
  long context;
  int shared_limit = 48 * 1024;
};

thread_local std::vector<long> contexts;  // a primary context is its device's number plus one; others add 100
bool streams_are_busy = false;
std::string events;
std::vector<int> argument_bytes;

long current() { return contexts.empty() ? 0 : contexts.back(); }
long current_device() { return current() % 100 - 1; }

// An sm_120 has less shared memory than the GPUs before it.
bool is_newer() { return std::getenv("MOCK_SM_120") != nullptr; }
int shared_bytes() { return (is_newer() ? 99 : 227) * 1024; }

template <class T>
std::string list(const T* values, int count) {
  std::string text = "[";
  for (int i = 0; i < count; ++i) text += (i > 0 ? "," : "") + std::to_string(values[i]);
  return text + "]";
}

template <class... Args>
CUresult note(const char* pattern, Args... args) {
  char line[4096];
  std::snprintf(line, sizeof line, pattern, args...);
  events += std::string(line) + "\n";
  return CUDA_SUCCESS;
}

template <class T, class Value>
CUresult give(T* result, Value value) {
  *result = (T)value;
  return CUDA_SUCCESS;
}

}  // namespace

#define NEEDS_CONTEXT \
  if (current() == 0) return CUDA_ERROR_INVALID_CONTEXT

extern "C" {

const char* mock_take_events() {
  static std::string taken;
  taken = std::move(events);
  events.clear();
  return taken.c_str();
}
void mock_expect_arguments(const int* bytes, int count) { argument_bytes.assign(bytes, bytes + count); }
int mock_context_depth() { return contexts.size(); }
void mock_keep_streams_busy(int busy) { streams_are_busy = busy != 0; }

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) {
  const char* chosen = std::getenv("MOCK_DRIVER_VERSION");
  return give(version, chosen != nullptr ? std::atoi(chosen) : 13000);
}
CUresult cuGetErrorName(CUresult, const char** name) { return give(name, "CUDA_ERROR_MOCK"); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "refused"); }
CUresult cuDeviceGetCount(int* count) { return give(count, 2); }
CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::snprintf(name, size, device == 1 && std::getenv("MOCK_MIXED_CARDS") ? "Other GPU" : "Mock GPU");
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(value, 132);
  if (which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) return give(value, shared_bytes());
  return give(value, which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? (is_newer() ? 12 : 9) : 0);
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return give(context, device + 1L); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current()); }
CUresult cuCtxGetDevice(CUdevice* device) {
  NEEDS_CONTEXT;
  return give(device, current_device());
}
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) { return give(id, (long)context); }
CUresult cuCtxGetDevResource(CUcontext context, CUdevResource* resource, CUdevResourceType) {
  return give(&resource->sm.smCount, (long)context > 100 ? 16 : 132);
}
CUresult cuCtxPushCurrent(CUcontext context) { return contexts.push_back((long)context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext*) { return contexts.pop_back(), CUDA_SUCCESS; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  constexpr long captured_stream = 99;
  return give(status,
              (long)stream == captured_stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

// A cubin is taken for this device if the compiler's options, which it records, name sm_90.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  NEEDS_CONTEXT;
  const char* bytes = static_cast<const char*>(image);
  const bool is_cubin = std::memcmp(bytes, "\177ELF", 4) == 0;
  const size_t size = is_cubin ? *reinterpret_cast<const size_t*>(bytes + 40) : std::strlen(bytes);
  if (is_cubin && (is_newer() || !memmem(bytes, size, "sm_90", 5))) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (!is_cubin && std::strstr(bytes, "sm_100")) return CUDA_ERROR_INVALID_PTX;
  note(R"({"call": "load", "image": "%s", "device": %ld})", is_cubin ? "cubin" : "ptx", current_device());
  return give(module, current());
}
CUresult cuModuleUnload(CUmodule module) {
  if ((long)module != current()) return CUDA_ERROR_INVALID_HANDLE;
  return note(R"({"call": "unload", "device": %ld})", current_device());
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return give(function, new Function{name, (long)module});
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  if (value > shared_bytes()) return CUDA_ERROR_INVALID_VALUE;
  ((Function*)function)->shared_limit = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** arguments, void**) {
  const Function& function = *(Function*)handle;
  if (function.context != current()) return CUDA_ERROR_INVALID_HANDLE;
  if ((int)config->sharedMemBytes > function.shared_limit || config->gridDimY > 65535) return CUDA_ERROR_INVALID_VALUE;
  unsigned cluster[3] = {1, 1, 1};
  int cooperative = 0, programmatic = 0;
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const auto& [id, padding, value] = config->attrs[i];
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) std::memcpy(cluster, &value.clusterDim, sizeof cluster);
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) cooperative = value.cooperative;
    if (id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      programmatic = value.programmaticStreamSerializationAllowed;
  }
  std::vector<unsigned long> values(argument_bytes.size());
  for (size_t i = 0; i < values.size(); ++i) std::memcpy(&values[i], arguments[i], argument_bytes[i]);
  return note(
      R"({"call": "launch", "name": "%s", "device": %ld, "grid": %s, "block": %s, "cluster": %s, "shared": %u, )"
      R"("cooperative": %d, "programmatic": %d, "stream": %ld, "arguments": %s})",
      function.name.c_str(), current_device(), list(&config->gridDimX, 3).c_str(), list(&config->blockDimX, 3).c_str(),
      list(cluster, 3).c_str(), config->sharedMemBytes, cooperative, programmatic, (long)config->hStream,
      list(values.data(), values.size()).c_str());
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* base,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  NEEDS_CONTEXT;
  bool valid = (long)map % 64 == 0 && base != nullptr && (long)base % 16 == 0;
  for (cuuint32_t i = 0; i < rank; ++i)
    valid &= extents[i] > 0 && steps[i] == 1 && (i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] >> 40 == 0));
  if (!valid) return CUDA_ERROR_INVALID_VALUE;
  map->opaque[0] = extents[rank - 1];
  return note(R"({"call": "encode", "is_bf16": %d, "extents": %s, "strides": %s, "box": %s, "is_128": %d})",
              type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, list(extents, rank).c_str(), list(strides, rank - 1).c_str(),
              list(box, rank).c_str(), swizzle == CU_TENSOR_MAP_SWIZZLE_128B);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  NEEDS_CONTEXT;
  return give(address, std::aligned_alloc(256, bytes / 256 * 256 + 256));
}
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream) { return cuMemAlloc(address, bytes); }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  std::free((void*)address);
  return stream != nullptr ? note(R"({"call": "free", "stream": %ld})", (long)stream) : CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream) {
  return std::memset((void*)address, value, bytes < 65536 ? bytes : 0), CUDA_SUCCESS;
}
// Memory is pinned if it starts with the float 1. The device sees it a page further on.
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned) {
  NEEDS_CONTEXT;
  return *static_cast<float*>(host) == 1 ? give(address, (long)host + 4096) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return std::memcpy((void*)to, from, bytes), CUDA_SUCCESS;
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return std::memcpy(to, (void*)from, bytes), CUDA_SUCCESS;
}
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, 1000L); }
CUresult cuStreamSynchronize(CUstream stream) { return note(R"({"call": "await", "stream": %ld})", (long)stream); }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, 1L); }
CUresult cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }
CUresult cuEventQuery(CUevent) { return streams_are_busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent) { return CUDA_SUCCESS; }
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return give(milliseconds, current()); }
}
