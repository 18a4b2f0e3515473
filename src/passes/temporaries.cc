#include "passes/temporaries.h"

#include <algorithm>

#include "ir/visit.h"

namespace tw {

Buffer add_temporary(Block& block, Span span, std::string name, DType type, Scope scope, const Ints& shape,
                     Attrs attrs) {
  Buffer buffer = make_buffer(std::move(name), type, scope, make_ints(shape), span);
  if (scope == Scope::shared) attrs.set({attr::internal, true});
  block.push_back(make_stmt(span, Alloc{buffer, {}, std::move(attrs)}));
  return buffer;
}

Expr add_variable(Block& out, Span span, const std::string& name, const Expr& start, Scope scope) {
  const Buffer buffer = add_temporary(out, span, name, start->type, scope, {1});
  out.push_back(make_store(span, buffer, {make_int(0)}, start));
  return make_load(buffer, {make_int(0)});
}

Stmt assign(Span span, const Expr& variable, const Expr& value) {
  return make_store(span, variable->buffer, variable->args, value);
}

Block with_leading_index(const Block& block, const Buffer& from, const Buffer& to, const Expr& index) {
  return rewrite_accesses(block, [&](const Expr& access, bool) {
    if (access->buffer != from) return access;
    Exprs args = access->args;
    if (access->op == Op::region) args.insert(args.begin() + std::ssize(args) / 2, make_int(1));
    args.insert(args.begin(), index);
    return with_buffer(access, to, args);
  });
}

Replacements with_views(const Block& block, const Buffer& buffer, FunctionRef<void(BufferNode&)> change) {
  Replacements result;
  const auto add = [&](const Buffer& old) {
    BufferNode node = *old;
    if (node.base) node.base = result.front().second;
    change(node);
    result.emplace_back(old, std::make_shared<const BufferNode>(std::move(node)));
  };
  add(buffer);
  walk(block, [&](const Stmt& stmt) {
    if (const auto* alloc = stmt.as<Alloc>(); alloc != nullptr && alloc->buffer->base == buffer) add(alloc->buffer);
  });
  return result;
}

Block replace_allocations(const Block& block, const Replacements& replacements, const Attrs& attrs) {
  return rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr) return std::nullopt;
    Block result;
    for (const auto& [old, replacement] : replacements) {
      if (old != alloc->buffer) continue;
      Attrs all = alloc->attrs;
      for (const Attr& attr : replacement->base ? Attrs() : attrs) all.set(attr);
      result.push_back(make_stmt(stmt.span(), Alloc{replacement, alloc->pointer, std::move(all)}));
    }
    return result.empty() ? std::nullopt : std::optional(result);
  });
}

Block with_fragment_in(const Block& block, const Buffer& fragment, Scope scope) {
  const Replacements moved = with_views(block, fragment, [&](BufferNode& node) { node.scope = scope; });
  Block result = rewrite(block, [&](const Stmt& stmt) {
    const Expr hint = call_of(stmt, Op::annotate_fragment);
    return hint && storage(hint->args[0]->buffer) == fragment ? std::optional(Block{}) : std::nullopt;
  });
  for (const auto& [old, replacement] : moved) result = replace_buffer(result, old, replacement);
  return replace_allocations(result, moved,
                             scope == Scope::shared ? Attrs{{attr::internal, true}, {attr::per_row, true}} : Attrs());
}

}  // namespace tw
