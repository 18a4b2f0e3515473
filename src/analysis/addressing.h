// Where accesses fall in memory.
#pragma once

#include "analysis/effects.h"

namespace tw::gpu {

// In elements, from the buffer's declared strides. A swizzle moves whole 16-byte chunks, so what is contiguous and
// aligned within one here still is afterwards.
Expr element_offset(const Buffer& buffer, const Exprs& indices);

// Which buffers start at a multiple of 16 bytes, and which may share memory under different names.
class Addresses {
 public:
  explicit Addresses(const Function& fn);

  bool is_aligned(const Buffer& buffer) const {
    return buffer->scope != Scope::global ? !raw_.has(buffer) : aligned_.has(buffer);
  }
  // Whether it is laid over a raw pointer, which the host cannot describe.
  bool is_raw(const Buffer& buffer) const { return raw_.has(buffer); }
  bool may_overlap(const Buffer& buffer) const { return overlapping_.has(buffer); }
  bool may_change(const Buffer& buffer, const Effects& effects) const;

 private:
  BufferSet aligned_, raw_, overlapping_;
};

}  // namespace tw::gpu
