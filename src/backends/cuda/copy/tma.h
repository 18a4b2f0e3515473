// Copies by the tensor memory accelerator. A copy that it would fault on kills the CUDA context, so each of its rules
// is proved first.
#pragma once

#include <string>

#include "analysis/addressing.h"
#include "passes/gpu/tiles.h"
#include "passes/pass.h"

namespace tw::cuda {

class Tma {
 public:
  explicit Tma(const Function& fn);

  // Why TMA cannot copy between two regions, one global and one shared; "" if it can.
  std::string obstacle(const Expr& source, const Expr& destination, const Analyzer& known) const;
  // The same for a `copy`, which may also have asked for something else.
  std::string obstacle(const Expr& copy, const Analyzer& known, const PassContext& context) const;

  // The instructions, for one thread, of a copy that has no obstacle. A load completes on `barrier`.
  Block issue(Span span, const Expr& source, const Expr& destination, const Expr& barrier = {},
              const Attrs& attrs = {}) const;

  // Tells of a shared buffer made since.
  void add(const Alloc& alloc) { allocations_[alloc.buffer] = alloc.attrs; }
  const gpu::Addresses& addresses() const { return addresses_; }

 private:
  gpu::Addresses addresses_;
  gpu::Allocations allocations_;
  BufferSet with_layout_, with_safe_value_;
};

int64_t region_bytes(const Expr& region);

// True in one thread of `threads` in each row, always the same one.
Expr is_leader(const Kernel& kernel, ThreadRange threads);
Expr warp_index(const Kernel& kernel);

}  // namespace tw::cuda
