// The builder's names, values and memory.
#include "builder/builder.h"

#include <algorithm>
#include <utility>

#include "builder/block_buffers.h"
#include "builder/promotion.h"
#include "builder/scalars.h"
#include "ir/text.h"
#include "support/error.h"

namespace tw::build {
namespace {

constexpr int64_t max_vector_lanes = 64;
constexpr int max_definition_depth = 8;
constexpr int64_t max_opened_nodes = 2000;  // each level of definitions multiplies the size

Exprs symbols_of(const Param& param) {
  if (!param.buffer) return {param.var};
  Exprs result;
  for (const Exprs* sizes : {&param.buffer->shape, &param.buffer->strides}) {
    for (const Expr& size : *sizes) {
      walk(size, [&](const Expr& part) {
        if (part->op == Op::var) result.push_back(part);
      });
    }
  }
  return result;
}

Expr size_bits(const Exprs& shape, DType type) {
  Expr bits = make_int(type.total_bits(), dtype::i64);
  for (const Expr& extent : shape) bits = bits * extent;
  return bits;
}

void check_rank(const Buffer& buffer, size_t count) {
  if (count != buffer->shape.size())
    throw UserError({}, "{} has {} axes, but is given {} indices", buffer->name, buffer->shape.size(), count);
}

}  // namespace

Builder::Builder() : frames_(1) {}

void Builder::declare(const Param& param) {
  if (!param.buffer) return;
  in_scope_[param.buffer.get()] = true;
  for (const Expr& extent : param.buffer->shape) {
    if (extent->op == Op::var) known().assume(less_equal(0, extent));
  }
}

Function Builder::finish(std::string name, std::vector<Param> params, Attrs attrs) {
  TW_CHECK(frames_.size() == 1);
  Exprs defined;
  for (const Param& param : params) std::ranges::copy(symbols_of(param), std::back_inserter(defined));
  for (const auto& [symbol, span] : symbols_) {
    if (std::ranges::find(defined, symbol) != defined.end()) continue;
    throw UserError(span, "{} has no value: it is neither a parameter of {} nor in the shape of one", symbol, name)
        .hint("use it in a tensor's annotation, or pass it as a scalar parameter");
  }
  apply_insertions(frames_[0]);
  const Block body = move_block_buffers_into_kernels(finish_reducers(frames_[0].block));
  return {std::move(name), std::move(params), body, std::move(attrs), span_};
}

// ---- Names ----

void Builder::introduce(const void* name) {
  in_scope_[name] = true;
  frames_.back().names.push_back(name);
}

void Builder::check_buffer(const Buffer& buffer) const {
  const auto found = in_scope_.find(buffer.get());
  if (found == in_scope_.end()) throw UserError(span_, "{} belongs to another function", buffer->name);
  if (!found->second) {
    throw UserError(span_, "{} is used after the end of the block that allocates it", buffer->name)
        .hint("allocate it before that block");
  }
  const auto reducer = reducers_.find(buffer.get());
  if (reducer != reducers_.end() && reducer->second.state != Reducer::State::readable) {
    throw UserError(span_, "the reducer {} holds partial results, and cannot be read or written directly", buffer->name)
        .hint("add to it with T.reducer_update, and get the result with T.finalize_reducer");
  }
}

void Builder::check_names(const Expr& expr) {
  walk(expr, [&](const Expr& part) {
    if (part->buffer) check_buffer(part->buffer);
    if (part->op != Op::var) return;
    const auto [found, is_new] = in_scope_.try_emplace(part.get(), true);
    if (is_new) symbols_.emplace_back(part, span_);
    if (!found->second) {
      throw UserError(span_, "{} is used after the end of the block that defines it", part)
          .hint("to carry a value out of a block, store it in a T.alloc_var");
    }
  });
}

void Builder::admit(const Stmt& stmt) {
  size_.add(stmt, std::ssize(frames_) - 1);
  for_each_operand(stmt, [&](const Expr& operand) { check_names(operand); });
  check_evaluated_once(stmt);
  bool may_write = stmt.as<Store>() != nullptr || stmt.as<Parallel>() != nullptr || is_loop(stmt);
  for_each_operand(stmt, [&](const Expr& operand) { may_write |= has_effects(operand); });
  changes_ += may_write ? 1 : 0;
  ++progress_;
}

void Builder::emit(const Stmt& stmt) {
  admit(stmt);
  frames_.back().block.push_back(stmt);
  known().learn(stmt);
}

// ---- Values ----

Expr Builder::let(const std::string& name, const Expr& given) {
  Expr value = with_parts_named(narrowed(given));
  if (value->op == Op::region) return fix_indices(value);
  if (value->op == Op::address_of) return with_args(value, {fix_indices(value->args[0])});
  if (value->type.is_none()) throw UserError(span_, "{} has no value", value);
  // On the host, a value stays an expression of the arguments, so that it can serve in a tensor's shape.
  if (is_stable(value) && (value->args.empty() || !in_kernel())) return value;
  Expr var = make_var(name, value->type);
  define(var, value);
  return var;
}

void Builder::define(const Expr& var, const Expr& value) {
  if (var->op != Op::var || in_scope_.contains(var.get())) throw UserError(span_, "{} already has a value", var);
  const Expr typed = cast(var->type, value);
  emit(make_stmt(span_, Let{var, typed}));
  introduce(var.get());
  if (typed->type.is_integer() && is_stable(typed)) definitions_[var] = typed;
}

Expr Builder::snapshot(const Expr& value) { return promoted(value->type, let("value", full_value(value))); }

Expr Builder::once(const Expr& value) { return has_effects(value) ? snapshot(value) : value; }

Expr Builder::fix_indices(const Expr& access) {
  Exprs args = access->args;
  for (Expr& arg : args) {
    if (!is_stable(arg)) arg = let("index", arg);
  }
  return with_args(access, std::move(args));
}

Expr Builder::simplify(const Expr& value) const {
  if (value->op == Op::constant || has_effects(value) || !is_walkable(value)) return value;
  Expr simple = known().simplify(value);
  // Definitions are opened a level at a time, so that what cancels does so before it grows.
  Expr opened = simple;
  for (int depth = 0; depth < max_definition_depth && !as_int(opened); ++depth) {
    const Expr next = substitute(opened, definitions_);
    if (next == opened || next->tree_size > max_opened_nodes) break;
    opened = known().simplify(next);
  }
  return as_int(opened) ? opened : simple;
}

bool Builder::proves(const Expr& condition) const { return is_int(simplify(condition), 1); }

Expr Builder::expanded(const Expr& value) const {
  Expr result = value;
  for (int depth = 0; depth < max_definition_depth; ++depth) {
    const Expr next = substitute(result, definitions_);
    if (next->tree_size > max_opened_nodes) break;
    result = next;
  }
  return result;
}

bool Builder::is_same_in_block(const Expr& value) const {
  const Expr formula = expanded(value);
  const auto varies = [&](const Expr& part) {
    if (part->op != Op::var) return false;
    const auto is_index = [&](const Frame& frame) {
      const auto* loop = std::get_if<For>(&frame.node.data);
      return loop != nullptr && loop->var == part;
    };
    return !is_symbol(part) && std::ranges::count(kernel().block_vars, part) == 0 &&
           std::ranges::none_of(frames_, is_index);
  };
  return is_stable(formula) && !contains(formula, varies);
}

bool Builder::is_symbol(const Expr& var) const {
  return std::ranges::count(symbols_, var, &std::pair<Expr, Span>::first) != 0;
}

// ---- Memory ----

Exprs Builder::sizes(const Exprs& values) const {
  Exprs result;
  for (const Expr& value : values) result.push_back(as_index(simplify(as_index(value, "a size")), "a size"));
  return result;
}

Buffer Builder::add_buffer(BufferNode node, const Expr& pointer, Attrs attrs) {
  node.span = span_;
  for (const Exprs* sizes : {&node.shape, &node.strides}) {
    for (const Expr& size : *sizes) check_names(size);
  }
  if (std::ranges::any_of(node.shape, [](const Expr& extent) { return as_int(extent).value_or(0) < 0; }))
    throw UserError(span_, "{} cannot have the shape ({})", node.name, join(node.shape));
  Buffer buffer = std::make_shared<const BufferNode>(std::move(node));
  introduce(buffer.get());
  emit(make_stmt(span_, Alloc{buffer, pointer, std::move(attrs)}));
  return buffer;
}

Buffer Builder::alloc(std::string name, DType type, Scope scope, const Exprs& shape, Attrs attrs) {
  if (scope == Scope::global && in_kernel())
    throw UserError(span_, "the global buffer {} must be allocated outside T.Kernel", name);
  Exprs extents = sizes(shape);
  const bool is_sized_by_launch = scope == Scope::shared && !as_ints(extents) && !attrs.has(attr::arrivals);
  if (is_sized_by_launch) {
    for (Expr& extent : extents) {
      check_names(extent);
      extent = expanded(extent);
      if (is_stable(extent) &&
          !contains(extent, [&](const Expr& part) { return part->op == Op::var && !is_symbol(part); }))
        continue;
      throw UserError(span_, "the shape of {} must be known when the kernel is launched, but it depends on {}", name,
                      extent)
          .hint(
              "compute it from scalar parameters and the sizes of tensors, or allocate the largest size that can "
              "occur");
    }
    attrs.set({attr::fixed, true});  // a swizzle needs a static shape
  }
  Buffer buffer = add_buffer({std::move(name), type, scope, extents}, {}, std::move(attrs));
  // Refuses a fragment or a local buffer whose shape is not static, and a size that would wrap.
  if ((scope != Scope::global && !is_sized_by_launch) || as_ints(extents)) size_bytes(buffer);
  return buffer;
}

Buffer Builder::view(std::string name, const Buffer& source, DType type, const Exprs& shape) {
  check_buffer(source);
  const Exprs extents = sizes(shape);
  if (as_ints(extents)) size_bytes(make_buffer(name, type, source->scope, extents));  // refuses a size that would wrap
  const Expr had = size_bits(source->shape, source->type), has = size_bits(extents, type);
  if (!proves(equal(had, has))) {
    const auto shown = [&](const Expr& bits) { return as_index(simplify(bits), "a size"); };
    throw UserError(span_, "a view must keep the size: {} is ({}) of {}, {} bits, but ({}) of {} is {} bits",
                    source->name, join(source->shape), source->type, shown(had), join(extents), type, shown(has));
  }
  const Exprs dense = strides_of(make_buffer("", source->type, source->scope, source->shape));
  for (size_t axis = 0; axis < source->strides.size(); ++axis) {
    if (!is_int(source->shape[axis], 1) && !proves(equal(source->strides[axis], dense[axis])))
      throw UserError(span_, "a view needs a contiguous buffer, but {} has strides of its own", source->name);
  }
  return add_buffer({std::move(name), type, source->scope, extents, {}, storage(source)}, {}, {});
}

Buffer Builder::tensor_at(std::string name, const Expr& pointer, DType type, Scope scope, const Exprs& shape,
                          const Exprs& strides) {
  if (!strides.empty() && strides.size() != shape.size())
    throw UserError(span_, "{} has {} axes but {} strides", name, shape.size(), strides.size());
  const auto fixed = [&](Exprs values) {
    for (Expr& value : values) value = is_stable(value) ? value : let("size", value);
    return values;
  };
  return add_buffer({std::move(name), type, scope, fixed(sizes(shape)), fixed(sizes(strides))},
                    cast(dtype::handle, pointer), {});
}

// `-1` and `-i - 1` are. `t - 3` is not, even where t has only three values: sizes must not decide what it means.
bool Builder::is_negative_by_form(const Expr& index) const {
  if (known().range(index).high >= 0) return false;
  const Expr formula = expanded(index);
  Analyzer signs;
  walk(formula, [&](const Expr& part) {
    if (part->op == Op::var && part->type.is_integer() && known().range(part).low >= 0)
      signs.assume(less_equal(0, part));
  });
  return signs.proves(less_equal(formula, -1));
}

Expr Builder::from_end(const Expr& index, const Expr& size) const {
  return is_negative_by_form(index) ? size + index : index;
}

Expr Builder::load(const Buffer& buffer, const Exprs& indices) const {
  check_rank(buffer, indices.size());
  Exprs result;
  for (size_t axis = 0; axis < indices.size(); ++axis)
    result.push_back(from_end(as_index(indices[axis], "an index"), buffer->shape[axis]));
  return make_load(buffer, std::move(result));
}

Expr Builder::slice(const Buffer& buffer, const Exprs& starts, const Exprs& stops) const {
  check_rank(buffer, starts.size());
  Exprs firsts, extents;
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    const Expr& size = buffer->shape[axis];
    Expr start = as_index(starts[axis], "an index");
    const Expr stop = stops[axis] ? as_index(stops[axis], "a slice bound") : start + 1;
    const Expr wrapped = from_end(start, size);
    Expr end = from_end(stop, size);
    if (wrapped != start) {
      // `-2:6` is a window that overhangs the front; `-4:` and `-4:-1` count from the end.
      if (!stops[axis] || is_negative_by_form(stop - 1)) end = size + stop;
      if (end != stop || same(stop, size)) start = wrapped;
    }
    const Expr extent = stops[axis] ? as_index(simplify(end - start), "an extent") : make_int(1);
    if (as_int(extent).value_or(0) < 0)
      throw UserError(span_, "the slice {}:{} of {} ends before it starts", starts[axis], stop, buffer->name);
    firsts.push_back(start);
    extents.push_back(extent);
  }
  return make_region(buffer, std::move(firsts), extents);
}

Expr vector_of(const Expr& region) {
  const std::optional<Ints> extents = as_ints(region_extents(region));
  const int64_t lanes = extents && !extents->empty() ? extents->back() * region->buffer->type.lanes : 0;
  if (lanes < 1 || lanes > max_vector_lanes || product(*extents) != extents->back()) {
    throw UserError({}, "this region of {} is not a value: only up to {} neighbours on the last axis make a vector",
                    region->buffer->name, max_vector_lanes)
        .hint("use T.copy or T.fill, or index single elements in a T.Parallel loop");
  }
  return make_load(region->buffer, region_starts(region), static_cast<int>(lanes));
}

void Builder::store(const Expr& target, const Expr& given) {
  const Expr value = with_parts_named(given);
  Expr element = target->op == Op::region ? vector_of(target) : target;
  if (!has_effects(value)) element = with_parts_named(element);
  if (store_to_reducer(element, value)) return;
  check_buffer(element->buffer);
  const Expr stored = cast(element->type, value->type.lanes < element->type.lanes ? once(value) : value);
  emit(make_stmt(span_, Store{element->buffer, element->args, stored}));
}

void Builder::check_placement(Op op) const {
  const Effect effect = info(op).effect;
  if ((effect == Effect::tile || effect == Effect::sync || op == Op::thread_return) && !in_kernel())
    throw UserError(span_, "{} can only be used inside T.Kernel", op);
  if (effect == Effect::tile && in_parallel()) {
    throw UserError(span_, "{} is shared among all threads, so it cannot stand inside T.Parallel", op)
        .hint("move it out of the loop, or make the loop T.serial");
  }
  if (op != Op::break_loop && op != Op::continue_loop) return;
  for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
    const auto& node = frame->node.data;
    if (std::holds_alternative<For>(node) || std::holds_alternative<While>(node)) return;
    if (std::holds_alternative<Kernel>(node)) break;
    if (!std::holds_alternative<Parallel>(node)) continue;
    if (op == Op::continue_loop) return;
    throw UserError(span_, "break has no meaning in T.Parallel, whose iterations have no order");
  }
  throw UserError(span_, "there is no loop to leave here");
}

void Builder::evaluate(const Expr& value) {
  if (!has_effects(value)) return;
  if (info(value->op).effect == Effect::pure) {
    let("unused", value);
    return;
  }
  check_placement(value->op);
  emit(make_stmt(span_, Eval{info(value->op).effect == Effect::annotation ? value : with_parts_named(value)}));
}

void Builder::assume(const Expr& condition) {
  call(Op::assume, {truth(condition)});
  const Expr formula = expanded(truth(condition));
  const bool is_unconditional = !in_kernel() || std::holds_alternative<Kernel>(frames_.back().node.data);
  const auto is_of_device = [&](const Expr& part) {
    return part->op == Op::cluster_rank || (part->op == Op::var && !is_symbol(part));
  };
  if (!is_unconditional || !is_stable(formula) || contains(formula, is_of_device)) return;
  // It goes before the assumption, which would make it seem redundant.
  Block& host = frames_.rbegin()[in_kernel() ? 1 : 0].block;
  const Stmt check = make_call(span_, Op::check, {formula}, {{attr::message, format("Assume: {}", condition)}});
  host.insert(in_kernel() ? host.end() : host.end() - 1, check);
}

void Builder::call(Op op, Exprs args, Attrs attrs) {
  evaluate(make_op(op, dtype::none, std::move(args), std::move(attrs)));
}

}  // namespace tw::build
