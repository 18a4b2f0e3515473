#include <algorithm>

#include "ir/visit.h"
#include "layout/swizzle.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

struct SharedUses {
  BufferSet exposed;     // through a pointer, a view or a vector, which assume where neighbours lie
  BufferSet viewed;      // with another shape, which only a formula can follow
  BufferSet by_columns;  // by neighbouring threads, which would meet in one bank
  BufferSet in_bulk;     // by an operation that a copy engine may do
  BufferSet needs_tma;
  bool has_gemm = false;
};

SharedUses find_uses(const Block& body, const Allocations& allocations) {
  SharedUses found;
  walk(body, [&](const Stmt& stmt) {
    const Expr atomic = call_of(stmt, Op::atomic);
    for_each_access(stmt, [&](const Expr& access, Access how, Op by) {
      found.has_gemm |= by == Op::gemm || by == Op::ldmatrix;
      const bool is_vector = access->op == Op::load ? access->type.lanes > access->buffer->type.lanes
                                                    : atomic && atomic->args[1]->type.lanes > 1;
      const auto allocation = allocations.find(access->buffer);
      const bool is_view =
          access->buffer->base && (allocation == allocations.end() || !allocation->second.flag(attr::follows));
      const bool is_raw =
          by == Op::address_of || by == Op::cluster_copy || by == Op::tmem_copy_scales || by == Op::cancel_cluster;
      if (is_raw || is_view || is_vector) found.exposed.add(access->buffer);
      const bool is_sent = (by == Op::copy || by == Op::atomic_tile) && how == Access::read;
      const bool needs_tma = by == Op::tma_copy || by == Op::tma_rows;
      if (needs_tma) found.needs_tma.add(access->buffer);
      if (is_sent || needs_tma) found.in_bulk.add(access->buffer);
      if (is_view) found.viewed.add(access->buffer);
    });
    const auto* loop = stmt.as<Parallel>();
    if (loop == nullptr || loop->vars.size() < 2) return;
    walk_accesses(loop->body, [&](const Expr& access, Access, Op) {
      const Exprs element = first_element(access);
      if (element.size() >= 2 && uses(element[element.size() - 2], loop->vars.back()))
        found.by_columns.add(access->buffer);
    });
  });
  return found;
}

}  // namespace

Function choose_swizzles(const Function& fn, PassContext& /*context*/) {
  return rewrite_kernels(fn, [](const Kernel& kernel) {
    Allocations allocations = allocations_in(kernel.body);
    const SharedUses found = find_uses(kernel.body, allocations);
    const auto widest = [](const Buffer& buffer) {
      return widest_span_bytes(static_shape(buffer), buffer->type.total_bits());
    };
    BufferSet annotated;

    // A layout that nothing exposes is a hint. Ours replaces it if the matrix units or TMA could use the buffer.
    Kernel result = kernel;
    result.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const Expr call = call_of(stmt, Op::annotate_layout);
      if (!call || call->args[0]->buffer->scope != Scope::shared) return std::nullopt;
      const Buffer& buffer = call->args[0]->buffer;
      const int64_t span = call->attrs.integer(attr::swizzle_bytes);
      const bool is_ours = !buffer->base && !found.viewed.has(buffer) && span >= 32 && span <= widest(buffer);
      if (!found.exposed.has(buffer) && (found.has_gemm || is_ours || found.needs_tma.has(buffer))) {
        annotated.add(buffer);
        return Block{};
      }
      Attrs& attrs = allocations[storage(buffer)];
      attrs.set({attr::fixed, true});
      attrs.set(is_ours ? Attr{attr::swizzle_bytes, span} : Attr{attr::user_layout, true});
      return is_ours ? std::optional(Block{}) : std::nullopt;
    });

    for (auto& [buffer, attrs] : allocations) {
      if (buffer->scope != Scope::shared || attrs.flag(attr::fixed) || attrs.flag(attr::follows)) continue;
      if (found.exposed.has(buffer)) {
        attrs.set({attr::fixed, true});
      } else if ((found.has_gemm || found.by_columns.has(buffer) || annotated.has(buffer)) && widest(buffer) >= 32) {
        attrs.set({attr::swizzle_bytes, widest(buffer)});
        // A thread that transposes takes a run of rows, so its neighbours start 8 or 16 rows away.
        if (!found.has_gemm && found.by_columns.has(buffer) && !found.in_bulk.has(buffer))
          attrs.set({attr::folded, true});
      }
    }
    result.body = with_allocations(result.body, allocations);
    return result;
  });
}

}  // namespace tw::gpu
