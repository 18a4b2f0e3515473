// Python's objects as the launcher's arguments, and Python's frameworks as its caller.
#pragma once

#include <vector>

#include "bindings/bindings.h"
#include "bindings/torch_tensors.h"
#include "runtime/signature.h"

namespace tw {

struct TensorClass;

// Bytes that are equal for tensors of one shape, strides and element type; None for what is no tensor. A TypeError for
// a tensor that is not cheap to read.
nb::object sizes_of(nb::handle object);

// Lives for one call, and keeps alive what the call uses. Only `allocate_scratch` may be called without the GIL.
class PythonCaller : public runtime::Caller {
 public:
  // `device` is where the kernel runs; `stream` is the user's choice, if any; `framework`, unless None, overrides the
  // tensors'.
  PythonCaller(dlpack::DeviceType device, std::optional<void*> stream, nb::handle framework)
      : device_(device), stream_(stream), framework_(framework.is_none() ? nb::object() : nb::borrow(framework)) {}
  PythonCaller(const PythonCaller&) = delete;
  PythonCaller& operator=(const PythonCaller&) = delete;
  ~PythonCaller() override;

  // False if `may_decline`, and torch must see the call: a tensor has no memory, as a meta tensor has none; its class
  // handles operators itself, as FakeTensor and DTensor do; or torch.jit.trace is recording.
  bool read(const runtime::Signature& signature, const nb::tuple& objects, bool may_decline,
            std::span<runtime::Argument> arguments);

  int current_device() override;
  void* current_stream(dlpack::Device device) override;
  void* allocate_output(DType type, std::span<const int64_t> shape, std::span<const int64_t> strides,
                        dlpack::Device device) override;
  void* allocate_scratch(size_t bytes, dlpack::Device device) override;

  // Tells autograd of the arguments that the function writes.
  void mark_written(const runtime::Signature& signature, const nb::tuple& objects) const;
  // After the launches: keeps the arguments until the stream has run them, unless their memory is freed in its order.
  void hold_arguments(const nb::tuple& objects, const runtime::BoundCall& call);
  // An empty list, one tensor, or a list of several.
  nb::object results(const runtime::BoundCall& call);

 private:
  friend nb::object sizes_of(nb::handle object);

  static void read_scalar(nb::handle object, runtime::Argument& argument);
  void read_memory(nb::handle object, runtime::Argument& argument);
  void read_torch_tensor(nb::handle object, const TensorClass& kind, runtime::Argument& argument);
  void refuse(runtime::Argument& argument, const nb::object& description);
  void read_tensor(nb::handle object, const TensorClass& kind, runtime::Argument& argument);
  void read_array(nb::handle object, runtime::Argument& argument);
  void read_capsule(nb::handle object, const TensorClass& kind, runtime::Argument& argument);
  int64_t* room_for_strides(int rank);
  void restore_negative_strides(dlpack::Tensor& tensor);
  bool allocates_plainly() const;
  bool on_gpu() const { return device_ != dlpack::DeviceType::cpu; }
  void* stream_of(const TensorClass* kind, dlpack::Device device);
  nb::object chosen_stream() const;
  nb::object framework();
  void* address_of(nb::handle tensor);

  dlpack::DeviceType device_;
  std::optional<void*> stream_;
  const TensorClass* first_ = nullptr;  // of the first tensor, which decides the framework
  nb::handle torch_tensor_;             // the latest that was read
  nb::object framework_;
  std::vector<nb::object> outputs_, kept_;
  std::optional<torch::HooksOff> hooks_off_;  // while reading
  bool met_tensor_without_memory_ = false, met_function_hook_ = false;
  bool mixes_frameworks_ = false, has_host_memory_ = false;
  // Scratch from the driver, for frameworks that cannot allocate.
  struct Scratch {
    void* memory;
    dlpack::Device device;
    void* stream;
  };
  std::vector<Scratch> scratch_;
  int64_t strides_[64];  // in elements, of arrays that do not give them so
  size_t strides_used_ = 0;
  std::vector<std::vector<int64_t>> more_strides_;
};

}  // namespace tw
