// Small pieces that the GPU passes share.
#pragma once

#include <unordered_map>

#include "analysis/threads.h"
#include "ir/fragment.h"
#include "ir/visit.h"
#include "passes/temporaries.h"

namespace tw::gpu {

using Allocations = std::unordered_map<Buffer, Attrs>;
Allocations allocations_in(const Block& block);
// Gives each allocation the attributes that `allocations` has for it.
Block with_allocations(const Block& block, const Allocations& allocations);

using Layouts = std::unordered_map<Buffer, Fragment>;
Layouts layouts_in(const Block& block);
inline Attr layout_attr(const Fragment& layout) { return {attr::layout, layout}; }
inline const Fragment& layout_of(const Attrs& attrs) { return attrs.fragment(attr::layout); }

// Room for all of a fragment's elements. It starts uninitialised.
Buffer add_shared_twin(Block& block, Span span, const Buffer& fragment);
Buffer add_fragment(Block& block, Span span, std::string name, DType type, const Fragment& layout);

Stmt make_parallel(Span span, const Ints& extents, FunctionRef<Block(const Exprs&)> body, Attrs attrs = {});
Stmt make_loop(Span span, std::string name, const Expr& extent, LoopKind kind, FunctionRef<Block(const Expr&)> body,
               Attrs attrs = {});
inline Stmt make_unrolled(Span span, std::string name, int64_t count, FunctionRef<Block(const Expr&)> body,
                          Attrs attrs = {}) {
  return make_loop(span, std::move(name), make_int(count), LoopKind::unrolled, body, std::move(attrs));
}
// A parallel loop that copies between two regions whose last axes have the extents of the smaller rank's.
Stmt make_copy_loop(Span span, const Expr& source, const Expr& destination, Attrs attrs = {});
// The element of `region` that lies `offsets` past its start, on its last axes.
Exprs element_at(const Expr& region, const Exprs& offsets);

// A copy of `block` that binds variables of its own, with `values` put in.
Block instantiate(const Block& block, Substitution values);

// Whether the loop's variable chooses among registers, which stay registers only if the loop is unrolled whole.
bool indexes_registers(const For& loop);
// Whether `values`, which are simplified, stay the same in each aligned run of `length` values of `var`.
bool is_constant_in_runs(const Exprs& values, const Expr& var, int64_t length, const Analyzer& known);

// As `expand_tile_op`. A copy that the user will wait for is then done at once, but still counts as a group.
std::optional<Block> expand_counted(const Stmt& stmt, const Analyzer& known);
// A copy, or a loop shaped like one, as a loop that may finish later: at the next wait for asynchronous copies.
Block as_async_loops(const Stmt& load, const Analyzer& known);
// Access::none only keeps the buffer alive.
inline Stmt make_async_done(Span span, const Buffer& buffer, Access access) {
  return make_call(span, Op::async_done, {whole_region(buffer)}, {{attr::access, static_cast<int>(access)}});
}

inline bool is_copy_between(const Expr& call, Scope from, Scope to) {
  return call && call->args[0]->buffer->scope == from && call->args[1]->buffer->scope == to;
}

}  // namespace tw::gpu
