#include "analysis/addressing.h"

#include "ir/visit.h"

namespace tw::gpu {

Expr element_offset(const Buffer& buffer, const Exprs& indices) {
  const Exprs strides = strides_of(buffer);
  Expr offset = make_int(0);
  for (size_t axis = 0; axis < indices.size(); ++axis) offset = offset + indices[axis] * strides[axis];
  return offset;
}

Addresses::Addresses(const Function& fn) {
  for (const int64_t index : fn.attrs.integers(attr::aligned)) aligned_.add(fn.params[index].buffer);
  for (const int64_t index : fn.attrs.integers(attr::may_alias)) overlapping_.add(fn.params[index].buffer);
  walk(fn.body, [&](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || alloc->buffer->base) return;
    (alloc->pointer ? raw_ : aligned_).add(alloc->buffer);
    if (alloc->pointer) overlapping_.add(alloc->buffer);
  });
  if (raw_.empty()) return;
  // A buffer over a pointer may lie in any other whose address is taken.
  for (const Buffer& buffer : effects_of(fn.body).escapes) {
    if (buffer->scope == Scope::global) overlapping_.add(buffer);
  }
}

bool Addresses::may_change(const Buffer& buffer, const Effects& effects) const {
  return effects.writes.has(buffer) || (overlapping_.has(buffer) && effects.writes.meets(overlapping_));
}

}  // namespace tw::gpu
