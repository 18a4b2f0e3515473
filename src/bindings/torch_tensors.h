// What DLPack does not tell of torch's tensors. Only torch's Python interface is used, so any build of it will do.
#pragma once

#include <span>

#include "bindings/bindings.h"
#include "ir/dtype.h"
#include "runtime/dlpack.h"

namespace tw {

inline nb::object to_tuple(std::span<const int64_t> values) {
  nb::object result = nb::steal(PyTuple_New(std::ssize(values)));
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i) PyTuple_SET_ITEM(result.ptr(), i, PyLong_FromLongLong(values[i]));
  return result;
}

}  // namespace tw

namespace tw::torch {

// Whether this thread's operators are being watched by a dispatch mode, as under make_fx.
bool has_dispatch_mode();
// Whether they are by torch.jit.trace. With a tensor to ask, and its hooks off, this takes a third of the time.
bool is_tracing(nb::handle tensor);

// While it lives, `__torch_function__` of modes and subclasses does not see the questions below, which would cost
// microseconds each. `torch.set_default_device` is such a mode.
class HooksOff {
 public:
  explicit HooksOff(bool for_subclass);
  HooksOff(const HooksOff&) = delete;
  HooksOff& operator=(const HooksOff&) = delete;
  ~HooksOff();
  bool is_needed() const { return scope_.is_valid(); }

 private:
  nb::object scope_;
};

// Whether the memory holds the negated or the conjugated values. `view` is what DLPack says of `tensor`.
bool has_lazy_sign(nb::handle tensor, const dlpack::Tensor& view);
// Whether the storage has no memory. The address of a slice is then its offset, and not null.
bool lacks_memory(nb::handle tensor, const dlpack::Tensor& view);
// Whether its storage was resized to nothing, as FSDP does to a parameter that it has sharded. This is slower.
bool was_freed(nb::handle tensor);

// A new tensor, made without torch's dispatcher in a third of the time. `strides` is empty for a contiguous one. Null
// where only torch.empty will do: on a GPU other than the current one, and in deterministic mode, which fills it.
nb::object empty(DType type, std::span<const int64_t> shape, std::span<const int64_t> strides, dlpack::Device device);

// Tells autograd that these were overwritten.
void bump_versions(std::span<PyObject* const> tensors);

}  // namespace tw::torch
