#include "runtime/devices.h"

#include "runtime/embedded/cpu_module.h"
#include "runtime/embedded/cuda_module.h"
#include "runtime/embedded/hip_module.h"

namespace tw::runtime {

using dlpack::DeviceType;

namespace {

template <class Work>
auto with_driver(dlpack::Device device, const Work& work) {
  return device.type == DeviceType::rocm ? work(hip::driver()) : work(cu::driver());
}

}  // namespace

void* allocate_on(dlpack::Device device, size_t bytes, void* stream) {
  if (device.type == DeviceType::cpu) return CpuModule::allocate(bytes, device.index, stream);
  return (device.type == DeviceType::rocm ? HipModule::allocate : CudaModule::allocate)(bytes, device.index, stream);
}

void release_on(dlpack::Device device, void* memory, void* stream) {
  if (device.type == DeviceType::cpu) return CpuModule::release(memory, device.index, stream);
  (device.type == DeviceType::rocm ? HipModule::release : CudaModule::release)(memory, device.index, stream);
}

int current_device_of(DeviceType type) {
  if (type == DeviceType::rocm) return HipModule::current_device();
  return type == DeviceType::cuda ? CudaModule::current_device() : 0;
}

void* mapped_address(dlpack::Device device, void* memory) {
  const auto ask = [&](const auto& api) {
    GpuAddress address = 0;
    const int result = api.mapped_address(&address, memory, 0);
    if (result != 0) api.describe(result);  // which makes HIP forget it
    return result == 0 ? reinterpret_cast<void*>(address) : nullptr;
  };
  return device.type == DeviceType::rocm ? ask(hip::OnDevice(device.index).api) : ask(cu::OnDevice(device.index).api);
}

bool is_capturing(dlpack::Device device, void* stream) {
  return stream != nullptr && with_driver(device, [&](const auto& api) {
           int status = 0;
           return api.capture_status(stream, &status) != 0 || status != 0;
         });
}

StreamEvent::StreamEvent(dlpack::Device device, void* stream) : device_(device) {
  const auto record = [&]<class Api>(const Api& api) {
    api.check(api.create_event(&handle_, Api::event_without_timing), "create an event");
    const int result = api.record_event(handle_, stream);
    if (result != 0) api.destroy_event(handle_);
    api.check(result, "record an event");
  };
  device.type == DeviceType::rocm ? record(hip::OnDevice(device.index).api) : record(cu::OnDevice(device.index).api);
}

StreamEvent::~StreamEvent() {
  with_driver(device_, [&](const auto& api) { return api.destroy_event(handle_); });
}

bool StreamEvent::has_passed() const {
  return with_driver(device_,
                     [&]<class Api>(const Api& api) { return api.query_event(handle_) != Api::error_not_ready; });
}

void StreamEvent::leave_captures_alone() const {
  with_driver(device_, []<class Api>(const Api& api) {
    int mode = Api::capture_relaxed;
    return api.exchange_capture_mode(&mode);
  });
}

}  // namespace tw::runtime
