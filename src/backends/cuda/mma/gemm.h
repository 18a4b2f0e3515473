// NVIDIA's groups of threads, and the gemms that the larger one does.
#pragma once

#include "passes/gpu/gemm.h"

namespace tw::cuda {

inline constexpr int64_t warp_threads = 32, warpgroup_threads = 128;

using gpu::Gemm, gpu::GemmOperand;

inline bool is_wgmma(const Stmt& stmt) {
  const Expr call = call_of(stmt, Op::gemm);
  return call && call->attrs.text(attr::unit) == "wgmma";
}

}  // namespace tw::cuda
