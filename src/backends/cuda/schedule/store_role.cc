#include "backends/cuda/schedule/store_role.h"

#include "analysis/slice.h"
#include "backends/cuda/mma/gemm.h"
#include "backends/cuda/schedule/plan.h"
#include "layout/swizzle.h"

namespace tw::cuda {

using namespace gpu;

std::optional<Block> stored_by_role(Span span, const Parallel& loop, const Expr& value, const Expr& region,
                                    const Attrs& store_attrs, const Analyzer& known, Tma& tma, Block& storage) {
  const Ints shape = *as_ints(loop.extents);
  const DType type = region->buffer->type;
  const int64_t span_bytes = widest_span_bytes(shape, type.bits);
  if (span_bytes < 32) return std::nullopt;
  const Attr number{attr::ring, std::ssize(storage) / 2};
  const Buffer tile = make_buffer(region->buffer->name + "_tile", type, Scope::shared, loop.extents, span);
  const Alloc alloc{
      tile, {}, {number, {attr::swizzle_bytes, span_bytes}, {attr::self_ordered, true}, {attr::lifetime, "always"}}};
  tma.add(alloc);
  if (!tma.obstacle(whole_region(tile), region, known).empty()) return std::nullopt;
  const Ints arrivals{layout_of(loop.attrs).threads().count / warp_threads, 1};
  const Expr barriers = whole_region(add_temporary(storage, span, tile->name + "_barriers", dtype::u64, Scope::shared,
                                                   {2}, {number, {attr::arrivals, arrivals}}));
  storage.push_back(make_stmt(span, alloc));

  Parallel fill = loop;
  fill.body.back() = make_store(span, tile, loop.vars, value);
  Block store{make_call(span, Op::ring_wait, {barriers, whole_region(tile)}, {number}),
              make_call(span, Op::fence_proxy_async)};
  append(store, tma.issue(span, whole_region(tile), region, {}, store_attrs));
  append(store, {make_call(span, Op::bulk_commit), make_call(span, Op::bulk_wait, {make_int(0)}, {{attr::read, true}}),
                 make_call(span, Op::ring_release, {barriers, whole_region(tile)}, {number})});
  const auto whole = [&](const Expr&) {
    return Block{make_call(span, Op::ring_acquire, {barriers}, {number}), make_stmt(span, fill),
                 make_call(span, Op::ring_commit, {barriers}, {number}),
                 make_stmt(span, If{make_op(Op::in_role, dtype::boolean, {make_int(store_role)}), store, {}})};
  };
  return Block{make_unrolled(span, "once", 1, whole, {{attr::self_ordered, true}})};
}

bool has_store_role(const Kernel& kernel, const Addresses& addresses) {
  const auto is_root = [](const Stmt& stmt) { return delegated_to(stmt) == store_role; };
  if (!any_stmt(kernel.body, is_root)) return false;
  const Effects effects = effects_of(kernel.body);
  const Allocations allocations = allocations_in(kernel.body);
  const auto is_stable = [&](const Buffer& buffer) {
    return buffer->scope == Scope::global ? !addresses.may_change(buffer, effects)
                                          : allocations.at(buffer).has(attr::ring);
  };
  return slice(kernel.body, {is_root, is_stable, true, {kernel.thread_vars[0]}}).has_value();
}

}  // namespace tw::cuda
