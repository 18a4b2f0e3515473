// What DLPack does not tell of torch's tensors. Only torch's Python interface is used, so any build of it will do.
#pragma once

#include <span>

#include "bindings/bindings.h"
#include "runtime/dlpack.h"

namespace tw::torch {

// Whether this thread's operators are being watched: by a dispatch mode, as under make_fx, or by torch.jit.trace.
bool has_dispatch_mode();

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

// Tells autograd that these were overwritten.
void bump_versions(std::span<PyObject* const> tensors);

}  // namespace tw::torch
