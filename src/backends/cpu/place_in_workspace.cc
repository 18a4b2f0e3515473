// The workspace is used as a stack: a buffer's place is free again at the end of its block.
#include <algorithm>

#include "backends/cpu/loops.h"
#include "backends/cpu/passes.h"
#include "ir/limits.h"
#include "ir/rounding.h"
#include "ir/visit.h"

namespace tw::cpu {
namespace {

// Up to here a buffer is a C array, which the compiler can keep in registers and tell apart from all others.
constexpr int64_t most_stack_bytes = 1024;

Block place(const Block& block, int64_t top, int64_t& peak) {
  Block result;
  for (const Stmt& stmt : block) {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || alloc->pointer || alloc->buffer->base || !as_ints(alloc->buffer->shape) ||
        size_bytes(alloc->buffer) <= most_stack_bytes) {
      result.push_back(map_blocks(stmt, [&](const Block& inner) { return place(inner, top, peak); }));
      continue;
    }
    result.push_back(make_stmt(stmt.span(), Alloc{alloc->buffer, {}, alloc->attrs.with({attr::offset_bytes, top})}));
    top += round_up(size_bytes(alloc->buffer), line_bytes);
    peak = std::max(peak, top);
  }
  return result;
}

}  // namespace

Function place_in_workspace(const Function& fn, PassContext&) {
  return rewrite_kernels(fn, [](Kernel kernel) {
    int64_t peak = line_bytes;  // the first line is for the message of a failed assertion
    kernel.body = place(kernel.body, peak, peak);
    kernel.attrs.set({attr::shared_bytes, peak});
    kernel.attrs.set({attr::shared_limit, peak + limits::tile_bytes.most});  // for buffers of run-time size
    return kernel;
  });
}

}  // namespace tw::cpu
