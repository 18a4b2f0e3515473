#include "passes/unused_tensors.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/visit.h"

namespace tw {

Ints needed_params(const Function& fn) {
  BufferSet used;
  walk_exprs(fn.body, [&](const Expr& expr) {
    if (expr->buffer) used.add(expr->buffer);
  });
  walk(fn.body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) used.add(store->buffer);
    if (const auto* alloc = stmt.as<Alloc>()) used.add(storage(alloc->buffer));
  });
  Ints kept;
  for (int64_t position = 0; position < std::ssize(fn.params); ++position) {
    const Buffer& tensor = fn.params[position].buffer;
    if (!tensor || used.has(tensor) || !as_ints(tensor->shape) || !as_ints(tensor->strides) ||
        std::ranges::count(fn.attrs.integers(attr::outputs), position) != 0)
      kept.push_back(position);
  }
  return kept;
}

Function with_params(Function fn, const Ints& kept) {
  std::vector<Param> params;
  for (const int64_t position : kept) params.push_back(fn.params.at(position));
  fn.params = std::move(params);
  for (const AttrKey<Ints> key : {attr::outputs, attr::may_alias, attr::host_mapped}) {
    Ints moved;
    for (const int64_t position : fn.attrs.integers(key)) {
      if (const auto found = std::ranges::find(kept, position); found != kept.end())
        moved.push_back(found - kept.begin());
    }
    fn.attrs = moved.empty() ? fn.attrs.without(key) : fn.attrs.with({key, moved});
  }
  return fn;
}

}  // namespace tw
