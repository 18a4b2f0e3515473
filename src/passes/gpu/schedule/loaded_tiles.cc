#include "passes/gpu/schedule/loaded_tiles.h"

#include <algorithm>

#include "analysis/addressing.h"
#include "ir/visit.h"
#include "passes/gpu/tiles.h"

namespace tw::gpu {
namespace {

int count_accesses(const Block& block, const Buffer& buffer) {
  int count = 0;
  walk_accesses(block, [&](const Expr& access, Access, Op) { count += storage(access->buffer) == buffer ? 1 : 0; });
  return count;
}

bool fills_fixed_part(const Stmt& stmt) {
  const Expr copy = call_of(stmt, Op::copy);
  return copy && as_ints(copy->args[1]->args).has_value();
}

// The box that `load` reads in `loop`, if the loop's axes step along the tensor's, in order and up to its last.
Expr box_read_by(const Expr& load, const Parallel& loop, const Analyzer& known) {
  Exprs starts, extents;
  size_t next = 0;
  for (const Expr& index : load->args) {
    const std::optional<Analyzer::Affine> form = known.affine(index, loop.vars);
    if (!form || !is_stable(form->rest)) return {};
    Ints expected(loop.vars.size(), 0);
    const bool moves = form->coefficients != expected;
    if (moves && next < expected.size()) expected[next] = 1;
    if (form->coefficients != expected) return {};
    starts.push_back(form->rest);
    extents.push_back(moves ? loop.extents[next++] : make_int(1));
  }
  return next == loop.vars.size() && !is_int(extents.back(), 1) ? make_region(load->buffer, starts, extents) : Expr();
}

}  // namespace

std::vector<LoadedTile> find_loaded_tiles(const Block& block, const Liveness& kernel,
                                          FunctionRef<Buffer(const Stmt&)> loads_into) {
  std::vector<LoadedTile> tiles;
  std::vector<Effects> effects;
  for (size_t first = 0; first < block.size(); ++first) {
    const Buffer buffer = loads_into(block[first]);
    if (!buffer || buffer->base) continue;
    if (std::ranges::any_of(tiles,
                            [&](const LoadedTile& tile) { return tile.buffer == buffer && first <= tile.last_use; }))
      continue;
    for (size_t i = effects.size(); i < block.size(); ++i) effects.push_back(effects_of(block[i]));

    LoadedTile tile{buffer, {first}, first, first};
    for (size_t i = first + 1; i < block.size(); ++i) {
      if (!effects[i].touches(buffer)) continue;
      if (overwrites(block[i], buffer)) break;
      if (tile.first_use == first && loads_into(block[i]) == buffer && fills_fixed_part(block[i])) {
        tile.loads.push_back(i);
        continue;
      }
      if (tile.first_use == first) tile.first_use = i;
      tile.last_use = i;
    }
    const Block span(block.begin() + static_cast<int>(first), block.begin() + static_cast<int>(tile.last_use) + 1);
    const Effects inside = effects_of(span);
    if (tile.first_use == first || inside.jumps || kernel.escapes(buffer)) continue;
    bool has_view = false;
    walk_accesses(span, [&](const Expr& access, Access, Op) { has_view |= access->buffer->base == buffer; });

    // Either one load fills it and nothing reads it later, or every trip loads the same parts and nothing else uses it.
    const bool is_fresh = tile.loads.size() == 1 && overwrites(block[first], buffer) &&
                          !kernel.is_live_after(block[tile.last_use], buffer);
    const auto is_private = [&] {
      bool written_by_uses = false;
      for (size_t i = tile.first_use; i <= tile.last_use; ++i) written_by_uses |= effects[i].writes.has(buffer);
      return fills_fixed_part(block[first]) && !written_by_uses &&
             count_accesses(span, buffer) == kernel.count_accesses(buffer);
    };
    if (!has_view && (is_fresh || is_private())) tiles.push_back(std::move(tile));
  }
  return tiles;
}

bool is_tile_load(const Stmt& stmt) { return is_copy_between(call_of(stmt, Op::copy), Scope::global, Scope::shared); }

bool has_tile_over_pointer(const Block& block) {
  return any_stmt(block, [](const Stmt& stmt) {
    const auto* alloc = stmt.as<Alloc>();
    return alloc != nullptr && alloc->pointer && alloc->buffer->scope == Scope::shared;
  });
}

Buffer loaded_buffer(const Stmt& stmt) {
  if (const Expr copy = call_of(stmt, Op::copy)) {
    const bool applies = is_copy_between(copy, Scope::global, Scope::shared) &&
                         copy->args[0]->buffer->type == copy->args[1]->buffer->type;
    return applies && copy->attrs.text(attr::prefer_instruction) != "sync" ? copy->args[1]->buffer : Buffer();
  }
  const auto* loop = stmt.as<Parallel>();
  if (loop == nullptr || loop->attrs.flag(attr::async)) return {};
  const Effects effects = effects_of(loop->body);
  if (std::distance(effects.writes.begin(), effects.writes.end()) != 1 || effects.reads.meets(effects.writes))
    return {};
  const auto copies = [](const Stmt& part) {
    const auto* store = part.as<Store>();
    if (store == nullptr) return false;
    const Expr& load = store->value->op == Op::select ? store->value->args[1] : store->value;
    return load->op == Op::load && load->buffer->scope == Scope::global && store->buffer->scope == Scope::shared;
  };
  return any_stmt(loop->body, copies) &&
                 !any_stmt(loop->body, [](const Stmt& part) { return part.as<Eval>() != nullptr; })
             ? *effects.writes.begin()
             : Buffer();
}

bool copies_rows(const Stmt& stmt, const Analyzer& known) {
  const auto* loop = stmt.as<Parallel>();
  if (loop == nullptr || loop->vars.size() < 2 || loop->body.size() != 1) return false;
  const auto* store = loop->body[0].as<Store>();
  if (store == nullptr || store->value->op != Op::load) return false;
  const auto is_row = [&](const Buffer& buffer, const Exprs& indices) {
    const auto offset = known.inside(stmt, loop->body).affine(element_offset(buffer, indices), {loop->vars.back()});
    return offset && offset->coefficients[0] == 1;
  };
  return is_row(store->buffer, store->indices) && is_row(store->value->buffer, store->value->args);
}

int64_t stages_of(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  if (loop == nullptr || loop->kind != LoopKind::pipelined) return 0;
  int64_t stages = loop->attrs.integer(attr::stages);
  for (const int64_t stage : loop->attrs.integers(attr::stage)) stages = std::max(stages, stage + 1);
  return stages;
}

Buffer with_slots(const Buffer& buffer, int64_t slots) {
  Exprs shape = buffer->shape;
  shape.insert(shape.begin(), make_int(slots));
  return make_buffer(buffer->name, buffer->type, buffer->scope, shape, buffer->span);
}

Block with_loads_apart(const Stmt& stmt, const Analyzer& known, FunctionRef<bool(const Expr&)> is_wanted) {
  const auto* loop = stmt.as<Parallel>();
  const auto is_store = [](const Stmt& part) { return part.as<Store>() != nullptr; };
  const auto chooses = [](const Expr& expr) { return expr->op == Op::select || expr->type.is_bool(); };
  if (loop == nullptr || loop->vars.size() < 2 || !as_ints(loop->extents) || loaded_buffer(stmt) ||
      !std::ranges::all_of(loop->body, is_store) || contains_expr(loop->body, chooses))
    return {stmt};
  Block result;
  const Block changed = rewrite_accesses({stmt}, [&](const Expr& access, bool stored) {
    const Buffer& tensor = access->buffer;
    if (stored || access->op != Op::load || access->type.lanes > 1 || access->type.bits < 8 ||
        tensor->scope != Scope::global)
      return access;
    const Expr box = box_read_by(access, *loop, known);
    if (!box || !is_wanted(box)) return access;
    const Buffer tile = add_temporary(result, stmt.span(), tensor->name + "_tile", tensor->type, Scope::shared,
                                      *as_ints(loop->extents));
    result.push_back(make_call(stmt.span(), Op::copy, {box, whole_region(tile)}));
    return make_load(tile, loop->vars);
  });
  append(result, changed);
  return result;
}

int64_t shared_bytes_in(const Block& block) {
  int64_t bytes = 0;
  for (const auto& [buffer, attrs] : allocations_in(block))
    bytes += buffer->scope == Scope::shared && !buffer->base && as_ints(buffer->shape) ? size_bytes(buffer) : 0;
  return bytes;
}

int64_t room_for_two_fragments(const Block& block) {
  Ints sizes{0, 0};
  for (const auto& [buffer, attrs] : allocations_in(block)) {
    if (buffer->scope == Scope::fragment && !buffer->base) sizes.push_back(size_bytes(buffer));
  }
  std::ranges::sort(sizes, std::greater());
  return sizes[0] + sizes[1];
}

}  // namespace tw::gpu
