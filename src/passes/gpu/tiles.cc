#include "passes/gpu/tiles.h"

#include <algorithm>

#include "ir/visit.h"
#include "passes/lower/expand_tiles.h"
#include "support/format.h"

namespace tw::gpu {

Allocations allocations_in(const Block& block) {
  Allocations result;
  walk(block, [&](const Stmt& stmt) {
    if (const auto* alloc = stmt.as<Alloc>()) result[alloc->buffer] = alloc->attrs;
  });
  return result;
}

Block with_allocations(const Block& block, const Allocations& allocations) {
  return rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || !allocations.contains(alloc->buffer)) return std::nullopt;
    return Block{make_stmt(stmt.span(), Alloc{alloc->buffer, alloc->pointer, allocations.at(alloc->buffer)})};
  });
}

Layouts layouts_in(const Block& block) {
  Layouts result;
  for (const auto& [buffer, attrs] : allocations_in(block)) {
    if (attrs.has(attr::layout)) result[buffer] = layout_of(attrs);
  }
  return result;
}

Buffer add_shared_twin(Block& block, Span span, const Buffer& fragment) {
  return add_temporary(block, span, fragment->name + "_shared", fragment->type, Scope::shared, static_shape(fragment),
                       {{attr::per_row, true}});
}

Buffer add_fragment(Block& block, Span span, std::string name, DType type, const Fragment& layout) {
  return add_temporary(block, span, std::move(name), type, Scope::fragment, layout.shape, {layout_attr(layout)});
}

Stmt make_parallel(Span span, const Ints& extents, FunctionRef<Block(const Exprs&)> body, Attrs attrs) {
  Exprs vars;
  for (size_t axis = 0; axis < extents.size(); ++axis) vars.push_back(make_var(format("i{}", axis)));
  return make_stmt(span, Parallel{vars, make_ints(extents), body(vars), {}, std::move(attrs)});
}

Stmt make_loop(Span span, std::string name, const Expr& extent, LoopKind kind, FunctionRef<Block(const Expr&)> body,
               Attrs attrs) {
  const Expr var = make_var(std::move(name), extent->type);
  return make_stmt(span, For{var, extent, kind, body(var), std::move(attrs)});
}

Exprs element_at(const Expr& region, const Exprs& offsets) {
  Exprs element = region_starts(region);
  for (size_t i = 1; i <= std::min(offsets.size(), element.size()); ++i) {
    element[element.size() - i] = element[element.size() - i] + offsets[offsets.size() - i];
  }
  return element;
}

Stmt make_copy_loop(Span span, const Expr& source, const Expr& destination, Attrs attrs) {
  const Expr& smaller = source->args.size() < destination->args.size() ? source : destination;
  const auto body = [&](const Exprs& at) {
    return Block{make_store(span, destination->buffer, element_at(destination, at),
                            make_load(source->buffer, element_at(source, at)))};
  };
  return make_parallel(span, *as_ints(region_extents(smaller)), body, std::move(attrs));
}

Block instantiate(const Block& block, Substitution values) {
  walk(block, [&](const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) values[let->var] = make_var(let->var->text, let->var->type);
  });
  return rewrite(substitute(block, values), [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* let = stmt.as<Let>();
    return let != nullptr ? std::optional(Block{make_stmt(stmt.span(), Let{values.at(let->var), let->value})})
                          : std::nullopt;
  });
}

std::optional<Block> expand_counted(const Stmt& stmt, const Analyzer& known) {
  std::optional<Block> loops = expand_tile_op(stmt, known);
  if (const Expr copy = call_of(stmt, Op::copy); copy && copy->attrs.flag(attr::unawaited))
    loops->push_back(make_call(stmt.span(), Op::cp_async_commit));
  return loops;
}

Block as_async_loops(const Stmt& load, const Analyzer& known) {
  return rewrite(expand_tile_op(load, known).value_or(Block{load}), [](const Stmt& stmt) -> std::optional<Block> {
    if (stmt.as<Parallel>() == nullptr) return std::nullopt;
    Parallel loop = *stmt.as<Parallel>();
    loop.attrs.set({attr::async, true});
    return Block{make_stmt(stmt.span(), loop)};
  });
}

bool indexes_registers(const For& loop) {
  bool found = false;
  walk_accesses(loop.body, [&](const Expr& access, Access, Op) {
    found |= access->buffer->scope == Scope::local && uses(access, loop.var);
  });
  return found;
}

bool is_constant_in_runs(const Exprs& values, const Expr& var, int64_t length, const Analyzer& known) {
  return same(known.simplify(substitute(values, {{var, var / length * length}})), values);
}

}  // namespace tw::gpu
