// A gemm tries in turn: a target's instruction for several warps, if it has one; one warp's instruction; a loop of
// multiply-adds. The instruction decides the layouts of its fragments, and everything else follows from those.
#pragma once

#include "passes/gpu/gemm.h"
#include "passes/gpu/tiles.h"
#include "passes/pass.h"

namespace tw::gpu {

class GemmPlanner {
 public:
  GemmPlanner(const Kernel& kernel, PassContext& context);
  virtual ~GemmPlanner() = default;

  Kernel run(const Analyzer& outside);

 protected:
  // The call's attributes for an instruction that several warps issue together, if one can do it.
  virtual std::optional<Attrs> plan_for_groups(Span /*span*/, const Gemm& /*gemm*/, ThreadRange /*threads*/,
                                               const Analyzer& /*known*/) {
    return std::nullopt;
  }

  // The call's attributes with this [unit], and the best [warps] for it.
  Attrs with_warps(const Gemm& gemm, std::string_view unit, const MatrixInstruction& instruction, ThreadRange threads);
  Attrs& allocation(const Buffer& buffer) { return allocations_[storage(buffer)]; }

  const Kernel& kernel_;
  PassContext& context_;

 private:
  bool accepts(const Buffer& fragment, const Fragment& layout);
  std::optional<Attrs> plan_for_warps(Span span, Gemm gemm, ThreadRange threads);
  Block with_layouts(Span span, const Expr& call);

  Allocations allocations_;
  bool prefers_rows_;
};

}  // namespace tw::gpu
