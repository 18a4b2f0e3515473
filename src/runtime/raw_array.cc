#include "runtime/raw_array.h"

#include <cstring>
#include <deque>

#include "runtime/devices.h"
#include "runtime/element_types.h"
#include "runtime/embedded/cuda_driver.h"
#include "runtime/embedded/hip_driver.h"
#include "support/error.h"

namespace tw::runtime {
namespace {

constexpr int64_t boundary_bytes = 256;

dlpack::DataType stored_type(const std::string& name) {
  if (const std::optional<dlpack::DataType> known = dlpack_type_named(name)) return *known;
  const std::optional<DType> ours = parse_dtype(name);
  if (!ours) throw ArgumentError("tensors of {} cannot be passed to a kernel", name);
  return to_dlpack(ours->bits < 8 ? dtype::u8 : *ours);
}

GpuAddress address(const dlpack::Tensor& tensor) { return reinterpret_cast<GpuAddress>(tensor.data); }

// Calls `work` with the table of the device's vendor, while the device is current.
template <class Work>
auto with_gpu(dlpack::Device device, const Work& work) {
  if (device.type == dlpack::DeviceType::rocm) return work(hip::OnDevice(device.index).api);
  return work(cu::OnDevice(device.index).api);
}

template <class Api>
class Event {
 public:
  explicit Event(const Api& api) : api_(api) { api.check(api.create_event(&handle, 0), "create an event"); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { api_.destroy_event(handle); }
  void record() const { api_.check(api_.record_event(handle, nullptr), "record an event"); }

  void* handle = nullptr;

 private:
  const Api& api_;
};

}  // namespace

RawArray::RawArray(const std::string& type_name, std::vector<int64_t> shape, std::vector<int64_t> strides, void* data,
                   dlpack::Device device)
    : shape_(std::move(shape)), strides_(std::move(strides)) {
  TW_CHECK(strides_.empty() || strides_.size() == shape_.size());
  const dlpack::DataType type = stored_type(type_name);
  int64_t elements = 1, last = 0;
  for (size_t axis = shape_.size(); axis-- > 0; elements *= shape_[axis]) {
    last += (shape_[axis] - 1) * (strides_.empty() ? elements : strides_[axis]);
  }
  bytes_ = elements == 0 ? 0 : (last + 1) * type.bits * type.lanes / 8;
  tensor_ = {data, device,        static_cast<int32_t>(shape_.size()),
             type, shape_.data(), strides_.empty() ? nullptr : strides_.data(),
             0};
}

RawArray::RawArray(const std::string& type_name, std::vector<int64_t> shape, std::vector<int64_t> strides,
                   int64_t offset_bytes, dlpack::Device device)
    : RawArray(type_name, std::move(shape), std::move(strides), nullptr, device) {
  memory_ = allocate_on(device, bytes_ + 2 * boundary_bytes, nullptr);
  const auto padding = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(memory_) % boundary_bytes);
  tensor_.data = static_cast<char*>(memory_) + padding + offset_bytes % boundary_bytes;
  fill(0xFF);
}

RawArray::~RawArray() {
  if (memory_ != nullptr) release_on(tensor_.device, memory_, nullptr);
}

void RawArray::read(void* destination) const {
  TW_CHECK(memory_ != nullptr);
  if (!on_gpu()) return static_cast<void>(std::memcpy(destination, tensor_.data, bytes_));
  with_gpu(tensor_.device, [&](const auto& api) {
    api.check(api.copy_to_host(destination, address(tensor_), bytes_), "copy from the device");
  });
}

void RawArray::write(std::string_view source) {
  TW_CHECK(memory_ != nullptr);
  if (source.size() != bytes_) throw ArgumentError("the array spans {} bytes, not {}", bytes_, source.size());
  if (!on_gpu()) return static_cast<void>(std::memcpy(tensor_.data, source.data(), bytes_));
  with_gpu(tensor_.device, [&](const auto& api) {
    api.check(api.copy_to_device(address(tensor_), source.data(), bytes_), "copy to the device");
  });
}

void RawArray::fill(unsigned char byte) {
  TW_CHECK(memory_ != nullptr);
  if (!on_gpu()) return static_cast<void>(std::memset(tensor_.data, byte, bytes_));
  with_gpu(tensor_.device,
           [&](const auto& api) { api.check(api.fill_async(address(tensor_), byte, bytes_, nullptr), "fill memory"); });
}

std::vector<double> time_on_gpu(FunctionRef<void()> work, int count, RawArray& flush) {
  return with_gpu(flush.tensor().device, [&]<class Api>(const Api& api) {
    std::deque<Event<Api>> starts, ends;
    for (int i = 0; i < count; ++i) starts.emplace_back(api), ends.emplace_back(api);
    for (int i = 0; i < count; ++i) {
      flush.fill(0);
      starts[i].record();
      work();
      ends[i].record();
    }
    await_gpu(flush.tensor().device);
    std::vector<double> times(count);
    for (int i = 0; i < count; ++i) {
      float milliseconds = 0;
      api.check(api.elapsed_time(&milliseconds, starts[i].handle, ends[i].handle), "read a time");
      times[i] = milliseconds;
    }
    return times;
  });
}

void await_gpu(dlpack::Device device, void* stream) {
  with_gpu(device, [&](const auto& api) { api.check(api.await_stream(stream), "run the kernel"); });
}

}  // namespace tw::runtime
