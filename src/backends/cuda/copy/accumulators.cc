#include "backends/cuda/copy/accumulators.h"

namespace tw::cuda {

std::optional<WarpGrid> warps_of(const Fragment& layout) {
  const int64_t count = layout.threads().count / warp_threads;
  if (layout.shape.size() != 2 || layout.is_ragged() || !layout.threads().made_of(warp_threads)) return std::nullopt;
  for (int64_t rows = 1; rows <= count; ++rows) {
    const WarpGrid warps{rows, count / rows, layout.threads()};
    if (count % rows == 0 && nvidia_half_instruction().c_tile(layout.shape[0], layout.shape[1], warps) == layout)
      return warps;
  }
  return std::nullopt;
}

Fragment with_dealt_rows(Fragment layout) {
  for (Digits* digits : {&layout.thread, &layout.reg}) {
    for (Digit& digit : *digits) {
      if (digit == Digit{4, 0, 2 * warp_rows}) {
        digit.stride = warp_rows;
      } else if (digit == Digit{2, 0, warp_rows}) {
        digit.stride = 4 * warp_rows;
      }
    }
  }
  return layout.normalized();
}

Expr undealt_run(const Expr& run) { return run / 8 * 8 + run % 4 * 2 + run / 4 % 2; }

bool is_plain_addition(const Expr& call) {
  if (!call || call->attrs.text(attr::kind) != "add" || !call->type.is_none()) return false;
  const DType type = call->args[0]->buffer->type;
  const std::string& order = call->attrs.text(attr::order);
  return (order.empty() || order == "relaxed") && (type == dtype::f32 || type == dtype::f16 || type == dtype::bf16);
}

}  // namespace tw::cuda
