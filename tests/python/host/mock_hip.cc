// A stand-in for libamdhip64 with a gfx942 and a gfx90a, written against the real hip_runtime_api.h. It checks what the
// runtime would, describes each request in a line of JSON, and hands launches to a hook, which may simulate them.
#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

struct Function {
  std::string name;
  int device;
};
using Hook = int(const char* name, const unsigned* grid, const unsigned* block, unsigned shared, void** arguments);

thread_local int current = 0;
thread_local hipError_t last_error = hipSuccess;
std::string events;
Hook* hook = nullptr;

const char* arch_of(int device) { return device == 0 || std::getenv("MOCK_EQUAL_CARDS") ? "gfx942" : "gfx90a"; }

template <class... Args>
hipError_t note(const char* pattern, Args... args) {
  char line[1024];
  std::snprintf(line, sizeof line, pattern, args...);
  events += std::string(line) + "\n";
  return hipSuccess;
}

template <class T, class Value>
hipError_t give(T* result, Value value) {
  *result = (T)value;
  return hipSuccess;
}

hipError_t launch(hipFunction_t handle, const unsigned (&sizes)[6], unsigned shared, hipStream_t stream,
                  void** arguments, bool cooperative) {
  const Function& function = *(Function*)handle;
  if (function.device != current) return last_error = hipErrorInvalidResourceHandle;
  if (shared > 65536) return last_error = hipErrorInvalidValue;
  if (cooperative && sizes[0] > 304) return last_error = hipErrorCooperativeLaunchTooLarge;
  if (hook != nullptr && hook(function.name.c_str(), sizes, sizes + 3, shared, arguments) != 0)
    return last_error = hipErrorLaunchFailure;
  return note(R"({"call": "launch", "name": "%s", "device": %d, "grid": [%u, %u, %u], "block": [%u, %u, %u], )"
              R"("shared": %u, "cooperative": %d, "stream": %ld})",
              function.name.c_str(), current, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], shared,
              cooperative, (long)stream);
}

}  // namespace

extern "C" {

const char* mock_take_events() {
  static std::string taken;
  taken = std::move(events);
  events.clear();
  return taken.c_str();
}
void mock_on_launch(Hook* given) { hook = given; }

hipError_t hipRuntimeGetVersion(int* version) { return give(version, 60443482); }
const char* hipGetErrorName(hipError_t) { return "hipErrorMock"; }
hipError_t hipGetLastError() {
  const hipError_t error = last_error;
  last_error = hipSuccess;
  return error;
}
hipError_t hipGetDeviceCount(int* count) { return give(count, 2); }
hipError_t hipDeviceGetName(char* name, int size, hipDevice_t device) {
  return std::snprintf(name, size, "Mock %s", arch_of(device)), hipSuccess;
}
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t which, int) {
  if (which == hipDeviceAttributeMultiprocessorCount) return give(value, 304);
  return give(value, which == hipDeviceAttributeMaxSharedMemoryPerBlock ? 64 << 10 : 4 << 20);
}
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  *properties = {};
  std::strcpy(properties->name, "Mock gfx000");
  std::snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%s:sramecc+:xnack-", arch_of(device));
  return hipSuccess;
}
hipError_t hipGetDevice(int* device) { return give(device, current); }
hipError_t hipSetDevice(int device) { return give(&current, device); }
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode*) { return hipSuccess; }
hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus* status) {
  return give(status, hipStreamCaptureStatusNone);
}

// The flags in the ELF header name the processor.
hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  const char* bytes = static_cast<const char*>(image);
  const char processor = std::strcmp(arch_of(current), "gfx942") == 0 ? 0x4c : 0x3f;
  if (std::memcmp(bytes, "\177ELF", 4) != 0 || bytes[48] != processor) std::abort();
  note(R"({"call": "load", "device": %d})", current);
  return give(module, current + 1L);
}
hipError_t hipModuleUnload(hipModule_t module) {
  return note(R"({"call": "unload", "device": %ld})", (long)module - 1);
}
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  return give(function, new Function{name, int((long)module - 1)});
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty,
                                 unsigned tz, unsigned shared, hipStream_t stream, void** arguments, void** extra) {
  if (extra != nullptr) return hipErrorInvalidValue;
  return launch(function, {x, y, z, tx, ty, tz}, shared, stream, arguments, false);
}
hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned tx,
                                            unsigned ty, unsigned tz, unsigned shared, hipStream_t stream,
                                            void** arguments) {
  return launch(function, {x, y, z, tx, ty, tz}, shared, stream, arguments, true);
}

hipError_t hipMallocAsync(void** address, size_t bytes, hipStream_t) {
  return give(address, std::aligned_alloc(256, bytes / 256 * 256 + 256));
}
hipError_t hipFreeAsync(void* address, hipStream_t) { return std::free(address), hipSuccess; }
hipError_t hipMemsetD8Async(hipDeviceptr_t address, unsigned char value, size_t bytes, hipStream_t) {
  return std::memset(address, value, bytes < 65536 ? bytes : 0), hipSuccess;
}
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, void* from, size_t bytes) {
  return std::memcpy(to, from, bytes), hipSuccess;
}
hipError_t hipMemcpyDtoH(void* to, hipDeviceptr_t from, size_t bytes) {
  return std::memcpy(to, from, bytes), hipSuccess;
}
hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned) { return give(event, 1L); }
hipError_t hipEventRecord(hipEvent_t, hipStream_t) { return hipSuccess; }
hipError_t hipHostGetDevicePointer(void**, void*, unsigned) { return hipErrorInvalidValue; }
hipError_t hipEventQuery(hipEvent_t) { return hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t) { return hipSuccess; }
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t, hipEvent_t) { return give(milliseconds, current + 1); }
}
