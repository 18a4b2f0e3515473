// The host's checks that sizes have not wrapped. A wrapped size would give a tensor less memory than its kernels use, a
// guard or a loop the wrong bound, or a grid too few blocks.
#pragma once

#include "backends/common/split.h"
#include "ir/visit.h"

namespace tw {

class SizeChecks {
 public:
  explicit SizeChecks(const Function& fn);

  // Of its grid, of the shapes and strides of its tensors, and of its bounds that are computed from those.
  Block before_launch(const DeviceKernel& device) const;
  // Of its shape, and that int64 can count its bits.
  Block before_allocation(const Buffer& scratch, Span span) const;

 private:
  // The sums and products that `size` is made from, also through names. With `vars`, those that use no others.
  Exprs parts_that_can_wrap(const Expr& size, const Exprs* vars = nullptr) const;
  void add_with_origins(const Expr& value, Exprs& vars) const;

  std::vector<Param> params_;
  Substitution values_;  // of names; null for one that has several values, or one read from memory
};

}  // namespace tw
