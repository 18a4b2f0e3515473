// A fragment that a parallel loop runs past the end of, as in `x = alloc_fragment(8); for i in Parallel(64): x[i] =
// ...`, works in TileLang, which sizes registers by the loop. Programs rely on that, so such a fragment grows. If an
// operation also uses it whole, its shape has a meaning. A loop that only updates it then stops at its end, again as in
// TileLang; any other loop that runs past it is a mistake.
#include <algorithm>
#include <unordered_map>

#include "analysis/effects.h"
#include "ir/visit.h"
#include "passes/common.h"
#include "support/error.h"

namespace tw {
namespace {

struct Overrun {
  Span span;
  Exprs shape;
};
using Overruns = std::unordered_map<Buffer, Overrun>;

// Only stores that every iteration makes: a condition may be what keeps an index in range.
void find_overruns(const Parallel& loop, Overruns& overruns) {
  for (const Stmt& stmt : loop.body) {
    if (effects_of(stmt).jumps) return;
    const auto* store = stmt.as<Store>();
    if (store == nullptr || store->buffer->scope != Scope::fragment) continue;
    for (size_t axis = 0; axis < store->indices.size(); ++axis) {
      const auto var = std::ranges::find(loop.vars, store->indices[axis]);
      const int64_t reach = var == loop.vars.end() ? 0 : as_int(loop.extents[var - loop.vars.begin()]).value_or(0);
      if (reach <= static_shape(store->buffer)[axis]) continue;
      Expr& extent =
          overruns.try_emplace(store->buffer, Overrun{stmt.span(), store->buffer->shape}).first->second.shape[axis];
      extent = maximum(extent, reach);
    }
  }
}

bool is_used_whole(const Block& body, const Buffer& buffer) {
  bool found = false;
  walk_accesses(body, [&](const Expr& access, Access, Op by) { found |= access->buffer == buffer && by != Op::load; });
  return found;
}

// The loop without the iterations that fall outside the one fragment that it updates, if that is used whole.
std::optional<Block> shortened(const Stmt& stmt, const Block& body, PassContext& context) {
  Overruns overruns;
  if (const auto* loop = stmt.as<Parallel>()) find_overruns(*loop, overruns);
  if (overruns.size() != 1) return std::nullopt;
  const Buffer& buffer = overruns.begin()->first;
  const Effects effects = effects_of(stmt);
  if (std::ranges::distance(effects.writes) != 1 || !effects.reads.has(buffer) || !is_used_whole(body, buffer))
    return std::nullopt;
  Parallel loop = *stmt.as<Parallel>();
  for (const Stmt& part : loop.body) {
    for (size_t axis = 0; part.as<Store>() != nullptr && axis < buffer->shape.size(); ++axis) {
      const auto var = std::ranges::find(loop.vars, part.as<Store>()->indices[axis]);
      if (var == loop.vars.end()) continue;
      Expr& extent = loop.extents[var - loop.vars.begin()];
      extent = minimum(extent, buffer->shape[axis]);
    }
  }
  context.chose(stmt.span(), "layout", format("this loop stops at the end of {}, which is shorter", buffer->name));
  return Block{make_stmt(stmt.span(), loop)};
}

}  // namespace

Function fit_fragments(const Function& given, PassContext& context) {
  Function fn = rewrite(given, [&](const Stmt& stmt) { return shortened(stmt, given.body, context); });
  Overruns overruns;
  walk(fn.body, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<Parallel>()) find_overruns(*loop, overruns);
  });
  if (overruns.empty()) return fn;
  walk_accesses(fn.body, [&](const Expr& access, Access, Op by) {
    const auto found = overruns.find(overruns.contains(access->buffer) ? access->buffer : storage(access->buffer));
    if (found == overruns.end() || (by == Op::load && !access->buffer->base)) return;
    const Overrun& overrun = found->second;
    throw UserError(overrun.span, "this loop writes past the end of {}, whose shape is ({})", access->buffer->name,
                    join(static_shape(access->buffer)))
        .hint("allocate it as ({}), or shorten the loop", join(*as_ints(overrun.shape)));
  });

  std::unordered_map<Buffer, Buffer> grown;
  Function result = rewrite(fn, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* alloc = stmt.as<Alloc>();
    if (alloc == nullptr || !overruns.contains(alloc->buffer)) return std::nullopt;
    const Buffer& old = alloc->buffer;
    const Overrun& overrun = overruns.at(old);
    context.chose(
        overrun.span, "layout",
        format("{} grows to ({}), since this loop runs past its end", old->name, join(*as_ints(overrun.shape))));
    grown[old] = make_buffer(old->name, old->type, old->scope, overrun.shape, old->span);
    return Block{make_stmt(stmt.span(), Alloc{grown[old], {}, alloc->attrs})};
  });
  result.body = rewrite_accesses(result.body, [&](const Expr& access, bool) {
    return grown.contains(access->buffer) ? with_buffer(access, grown.at(access->buffer), access->args) : access;
  });
  return result;
}

}  // namespace tw
