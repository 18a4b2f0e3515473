// Buffers that passes add, or put in the place of others.
#pragma once

#include "ir/stmt.h"
#include "support/function_ref.h"

namespace tw {

// Allocates a buffer of our own at the end of `block`.
Buffer add_temporary(Block& block, Span span, std::string name, DType type, Scope scope, const Ints& shape,
                     Attrs attrs = {});
// A scalar in each thread, or in shared memory.
Expr add_variable(Block& out, Span span, const std::string& name, const Expr& start, Scope scope = Scope::local);
Stmt assign(Span span, const Expr& variable, const Expr& value);
inline Stmt make_store(Span span, const Buffer& buffer, Exprs indices, const Expr& value) {
  return make_stmt(span,
                   Store{buffer, std::move(indices), make_cast(buffer->type.with_lanes(value->type.lanes), value)});
}

// A local buffer of one element.
struct Variable {
  Variable(std::string name, DType type, Span at)
      : buffer(make_buffer(std::move(name), type, Scope::local, {make_int(1)})), span(at) {}
  Expr get() const { return make_load(buffer, {make_int(0)}); }
  Stmt set(const Expr& value) const { return make_stmt(span, Store{buffer, {make_int(0)}, value}); }
  Block start_at(const Expr& value) const { return {make_stmt(span, Alloc{buffer}), set(value)}; }

  Buffer buffer;
  Span span;
};

// Accesses of `from` become accesses of `to`, which has one more axis in front, at `index` on it.
Block with_leading_index(const Block& block, const Buffer& from, const Buffer& to, const Expr& index);

// A buffer and its views, each paired with what `change` makes of it.
using Replacements = std::vector<std::pair<Buffer, Buffer>>;
Replacements with_views(const Block& block, const Buffer& buffer, FunctionRef<void(BufferNode&)> change);
// `block` with the allocations of those buffers replaced. The one that is not a view gains `attrs`.
Block replace_allocations(const Block& block, const Replacements& replacements, const Attrs& attrs = {});

// `block` with a fragment and its views in another scope. In shared memory it is [internal] and [per_row].
Block with_fragment_in(const Block& block, const Buffer& fragment, Scope scope);

}  // namespace tw
