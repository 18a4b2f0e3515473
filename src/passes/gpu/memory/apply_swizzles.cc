#include "analysis/addressing.h"
#include "ir/visit.h"
#include "layout/swizzle.h"
#include "passes/gpu/passes.h"
#include "passes/gpu/tiles.h"
#include "passes/views.h"

namespace tw::gpu {
namespace {

// Where an element of `buffer` lies, which is the swizzled tile or a view of it.
Expr swizzled_offset(const Buffer& buffer, const Exprs& indices, const Swizzle& layout) {
  if (!buffer->base) return layout.offset(indices);
  return offset_in_view(element_offset(buffer, indices), buffer->type.total_bits(), make_ints(layout.shape),
                        layout.element_bits, [&](const Exprs& element) { return layout.offset(element); });
}

}  // namespace

Function apply_swizzles(const Function& fn, PassContext& /*context*/) {
  return rewrite_kernels(fn, [](const Kernel& kernel) {
    std::unordered_map<Buffer, Swizzle> layouts;
    std::unordered_map<Buffer, Buffer> flats;
    Kernel result = kernel;
    result.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* alloc = stmt.as<Alloc>();
      if (alloc == nullptr) return std::nullopt;
      const Buffer& buffer = alloc->buffer;
      if (const int64_t span = alloc->attrs.integer(attr::swizzle_bytes); span != 0)
        layouts[buffer] = {static_shape(buffer), buffer->type.total_bits(), span, alloc->attrs.flag(attr::folded)};
      if (!layouts.contains(storage(buffer))) return std::nullopt;
      BufferNode node = *buffer;
      node.shape = make_ints({product(static_shape(buffer))});
      node.base = buffer->base ? flats.at(buffer->base) : nullptr;
      const Buffer& flat = flats.try_emplace(buffer, std::make_shared<const BufferNode>(node)).first->second;
      return Block{make_stmt(stmt.span(), Alloc{flat, {}, alloc->attrs.without(attr::swizzle_bytes)})};
    });
    result.body = rewrite_accesses(result.body, [&](const Expr& access, bool) {
      const auto flat = flats.find(access->buffer);
      if (flat == flats.end()) return access;
      Exprs args{swizzled_offset(access->buffer, first_element(access), layouts.at(storage(access->buffer)))};
      if (access->op == Op::region) args.push_back(make_int(1));
      return with_buffer(access, flat->second, args);
    });
    return result;
  });
}

}  // namespace tw::gpu
