// Compiles only if our declarations of the CUDA driver, of the HIP runtime and of DLPack agree with the real headers.
#include <cstddef>
#include <type_traits>

#define SAME_PLACE(Ours, ours, Theirs, theirs) \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && sizeof(Ours) == sizeof(Theirs))

// What the calling convention sees of a type. A pointer to a number also has to agree on that number's size.
template <class T>
constexpr int passed_as() {
  using Pointee = std::remove_pointer_t<T>;
  if constexpr (std::is_pointer_v<T> &&
                (std::is_arithmetic_v<Pointee> || std::is_enum_v<Pointee> || std::is_pointer_v<Pointee>)) {
    return 100 * passed_as<Pointee>();
  } else {
    return std::is_floating_point_v<T> ? -int{sizeof(T)} : int{sizeof(T)};
  }
}
template <class R, class... A, class S, class... B>
constexpr bool agree(R (*)(A...), S (*)(B...)) {
  return sizeof(R) == sizeof(S) && ((passed_as<A>() == passed_as<B>()) && ...);
}

#ifdef CHECK_CUDA
#include <cuda.h>

#include "runtime/embedded/cuda_driver.h"

using namespace tw::runtime;

#define CONSTANT(name, theirs, value) static_assert(cu::name == int{theirs});
TW_CUDA_CONSTANTS(CONSTANT)
#define FUNCTION(name, symbol, parameters) static_assert(agree(decltype(cu::Driver::name){}, decltype(&symbol){}));
TW_CUDA_FUNCTIONS(FUNCTION)

SAME_PLACE(cu::LaunchConfig, block, CUlaunchConfig, blockDimX);
SAME_PLACE(cu::LaunchConfig, shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_PLACE(cu::LaunchConfig, stream, CUlaunchConfig, hStream);
SAME_PLACE(cu::LaunchConfig, attributes, CUlaunchConfig, attrs);
SAME_PLACE(cu::LaunchConfig, attribute_count, CUlaunchConfig, numAttrs);
SAME_PLACE(cu::LaunchAttribute, value, CUlaunchAttribute, value);
SAME_PLACE(TensorMap, opaque, CUtensorMap, opaque);
static_assert(agree(decltype(cu::Driver::context_resource){}, decltype(&cuCtxGetDevResource){}));
static_assert(offsetof(cu::DeviceResource, multiprocessors) == offsetof(CUdevResource, sm.smCount) &&
              sizeof(cu::DeviceResource) >= sizeof(CUdevResource));
#elif defined(CHECK_HIP)
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include "runtime/embedded/hip_driver.h"

using namespace tw::runtime;

#define CONSTANT(name, theirs, value) static_assert(hip::name == int{theirs});
TW_HIP_CONSTANTS(CONSTANT)
// The header overloads this one for C++.
hipError_t (*const plain_malloc_async)(void**, size_t, hipStream_t) = &hipMallocAsync;
#define hipMallocAsync *plain_malloc_async
#define FUNCTION(name, symbol, result, parameters) \
  static_assert(agree(decltype(hip::Driver::name){}, decltype(&symbol){}));
TW_HIP_FUNCTIONS(FUNCTION)
static_assert(offsetof(hipDeviceProp_t, gcnArchName) >= 256 && sizeof(hipDeviceProp_t) <= 8192);

// As RunTimeCompiler calls them.
template <class... A>
using Call = int (*)(A...);
static_assert(agree(Call<void**, const char*, const char*, int, const char* const*, const char* const*>{},
                    decltype(&hiprtcCreateProgram){}));
static_assert(agree(Call<void*, int, const char**>{}, decltype(&hiprtcCompileProgram){}));
static_assert(agree(Call<void*, size_t*>{}, decltype(&hiprtcGetCodeSize){}));
static_assert(agree(Call<void*, char*>{}, decltype(&hiprtcGetCode){}));
static_assert(agree(Call<void*, size_t*>{}, decltype(&hiprtcGetProgramLogSize){}));
static_assert(agree(Call<void*, char*>{}, decltype(&hiprtcGetProgramLog){}));
static_assert(agree(Call<void**>{}, decltype(&hiprtcDestroyProgram){}));
#else
#include <ATen/dlpack.h>

#include "runtime/dlpack.h"

using namespace tw::dlpack;

SAME_PLACE(Tensor, device, DLTensor, device);
SAME_PLACE(Tensor, rank, DLTensor, ndim);
SAME_PLACE(Tensor, type, DLTensor, dtype);
SAME_PLACE(Tensor, shape, DLTensor, shape);
SAME_PLACE(Tensor, strides, DLTensor, strides);
SAME_PLACE(Tensor, byte_offset, DLTensor, byte_offset);
SAME_PLACE(DataType, bits, DLDataType, bits);
SAME_PLACE(ManagedTensor, tensor, DLManagedTensor, dl_tensor);
SAME_PLACE(VersionedTensor, flags, DLManagedTensorVersioned, flags);
SAME_PLACE(VersionedTensor, tensor, DLManagedTensorVersioned, dl_tensor);
SAME_PLACE(ExchangeApi, view, DLPackExchangeAPI, dltensor_from_py_object_no_sync);
SAME_PLACE(ExchangeApi, current_stream, DLPackExchangeAPI, current_work_stream);
static_assert(VersionedTensor::read_only == DLPACK_FLAG_BITMASK_READ_ONLY &&
              VersionedTensor::copied == DLPACK_FLAG_BITMASK_IS_COPIED);

#define SAME(ours, theirs) static_assert(static_cast<int>(ours) == theirs)
SAME(DeviceType::cpu, kDLCPU);
SAME(DeviceType::cuda, kDLCUDA);
SAME(DeviceType::cuda_host, kDLCUDAHost);
SAME(DeviceType::cuda_managed, kDLCUDAManaged);
SAME(DeviceType::metal, kDLMetal);
SAME(DeviceType::rocm, kDLROCM);
SAME(DeviceType::rocm_host, kDLROCMHost);
SAME(Code::sint, kDLInt);
SAME(Code::uint, kDLUInt);
SAME(Code::fp, kDLFloat);
SAME(Code::handle, kDLOpaqueHandle);
SAME(Code::bfloat, kDLBfloat);
SAME(Code::complex, kDLComplex);
SAME(Code::boolean, kDLBool);
SAME(Code::e4m3, kDLFloat8_e4m3);
SAME(Code::e4m3fn, kDLFloat8_e4m3fn);
SAME(Code::e4m3fnuz, kDLFloat8_e4m3fnuz);
SAME(Code::e5m2, kDLFloat8_e5m2);
SAME(Code::e5m2fnuz, kDLFloat8_e5m2fnuz);
SAME(Code::e8m0, kDLFloat8_e8m0fnu);
SAME(Code::e2m1, kDLFloat4_e2m1fn);
#endif
