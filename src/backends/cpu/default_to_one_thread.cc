#include <algorithm>

#include "analysis/threads.h"
#include "backends/cpu/passes.h"
#include "ir/visit.h"

namespace tw::cpu {
namespace {

bool is_scratch(const Stmt& stmt) {
  const auto* alloc = stmt.as<Alloc>();
  return alloc != nullptr && alloc->buffer->scope == Scope::global && !alloc->pointer && !alloc->buffer->base;
}

Function in_one_block(Function fn) {
  Kernel kernel;
  for (size_t axis = 0; axis < 3; ++axis) {
    kernel.block_vars[axis] = make_var("block");
    kernel.thread_vars[axis] = make_var("thread");
    kernel.grid[axis] = make_int(1);
  }
  // Only the host can allocate global memory.
  const auto last_scratch = std::find_if(fn.body.rbegin(), fn.body.rend(), is_scratch).base();
  kernel.body.assign(last_scratch, fn.body.end());
  fn.body.erase(last_scratch, fn.body.end());
  fn.body.push_back(make_stmt(fn.span, std::move(kernel)));
  return fn;
}

}  // namespace

Function default_to_one_thread(const Function& fn, PassContext&) {
  if (!any_stmt(fn.body, [](const Stmt& stmt) { return stmt.as<Kernel>() != nullptr; })) return in_one_block(fn);
  return rewrite_kernels(fn, [](Kernel kernel) {
    if (kernel.attrs.flag(attr::default_threads) && !names_threads(kernel)) kernel.threads = {1, 1, 1};
    return kernel;
  });
}

}  // namespace tw::cpu
