// A buffer with a user's layout becomes a 1-D buffer, and each access computes its place in it.
#include <algorithm>
#include <unordered_map>

#include "analysis/effects.h"
#include "analysis/threads.h"
#include "ir/text.h"
#include "ir/visit.h"
#include "passes/bounds.h"
#include "passes/common.h"
#include "passes/views.h"
#include "support/error.h"

namespace tw {
namespace {

bool is_axis(const Expr& expr) { return expr->op == Op::axis; }

Expr at_indices(const Expr& formula, const Exprs& indices) {
  return rewrite(formula, [&](const Expr& part) {
    return is_axis(part) ? make_cast(part->type, indices.at(as_int(part->args[0]).value_or(0))) : part;
  });
}

// A physical index runs from 0 to its largest value, which with a dynamic shape is an expression.
class Extents {
 public:
  Extents(const Buffer& buffer, Analyzer known) : buffer_(buffer), known_(std::move(known)) {
    for (const Expr& size : buffer->shape) {
      vars_.push_back(make_var("index"));
      known_.bind_range(vars_.back(), size);
    }
  }

  Expr of(const Expr& formula) const { return largest(known_.simplify(at_indices(formula, vars_))) + 1; }

 private:
  Expr largest(const Expr& e) const {
    if (!uses_any(e, vars_)) return e;
    if (const int64_t high = known_.range(e).high; high != Interval{}.high) return make_int_like(high, dtype::i32);
    if (e->op == Op::var) return buffer_->shape[std::ranges::find(vars_, e) - vars_.begin()] - 1;
    if (e->op == Op::cast) return make_cast(e->type, largest(e->args[0]));
    if (e->args.size() == 2) {
      const Expr &a = e->args[0], &b = e->args[1];
      const int64_t least_b = known_.range(b).low;
      const bool is_fixed = !uses_any(b, vars_);
      const bool grows = e->op == Op::add || e->op == Op::min || e->op == Op::max ||
                         (e->op == Op::mul && least_b >= 0 && known_.range(a).low >= 0) ||
                         (e->op == Op::floordiv && least_b >= 0 && is_fixed);
      if (grows) return make_binary(e->op, largest(a), largest(b));
      if (e->op == Op::floormod && is_fixed) return b - 1;
      if (e->op == Op::sub && is_fixed) return largest(a) - b;
      if (e->op == Op::sub && least_b != Interval{}.low) return largest(a) - least_b;
    }
    throw UserError({}, "the layout of {} has the index {}, whose range is not known", buffer_->name, e)
        .hint("build it from +, *, // and %, or give {} a static shape", buffer_->name);
  }

  Buffer buffer_;
  Analyzer known_;
  Exprs vars_;
};

class Placement {
 public:
  Placement(const Expr& annotation, const Analyzer& known, const Options& options)
      : buffer_(annotation->args[0]->buffer), formulas_(annotation->args.begin() + 1, annotation->args.end()) {
    const Extents extents(buffer_, known);
    Expr size = make_int(1, dtype::i64);
    for (const Expr& formula : formulas_) size = size * extents_.emplace_back(known.simplify(extents.of(formula)));
    const int64_t most_bits = (int64_t{1} << 31) / buffer_->type.total_bits();
    const bool is_wide = buffer_->scope == Scope::global && known.range(size).high > most_bits;
    type_ = options.index_bits == 64 || (options.index_bits == 0 && is_wide) ? dtype::i64 : dtype::i32;
    size_ = known.simplify(make_cast(type_, size));
    const std::optional<Ints> shape = as_ints(buffer_->shape);
    if (buffer_->scope == Scope::global && shape && as_int(size_).value_or(0) > product(*shape)) {
      throw UserError({}, "the layout of {} spreads over {} elements, but the tensor has {}", buffer_->name, size_,
                      product(*shape))
          .hint("a layout of a global tensor may reorder its elements, but not pad them");
    }
  }

  const Buffer& root() const { return storage(buffer_); }

  // The 1-D buffer that stands for `alias`, which is the root or a view of it.
  const Buffer& flat(const Buffer& alias) {
    if (const auto found = flats_.find(alias); found != flats_.end()) return found->second;
    const int from = buffer_->type.total_bits(), to = alias->type.total_bits();
    BufferNode node = *alias;
    node.shape = {from == to ? size_ : (size_ * from + (to - 1)) / to};
    node.strides = {};
    node.base = alias->scope == Scope::global ? root() : alias->base ? flat(root()) : nullptr;
    return flats_[alias] = std::make_shared<const BufferNode>(std::move(node));
  }

  Expr offset(const Buffer& alias, const Exprs& indices) const {
    const auto placed = [&](const Exprs& element) { return linear(place(element), extents_); };
    if (alias == buffer_) return placed(indices);
    return offset_in_view(linear(indices, alias->shape), alias->type.total_bits(), buffer_->shape,
                          buffer_->type.total_bits(), placed);
  }

  bool is_contiguous(const Buffer& alias, const Exprs& indices, int count, const Analyzer& known) const {
    for (int lane = 1; lane < count; ++lane) {
      if (!known.proves(equal(offset(alias, neighbour(indices, lane)), offset(alias, indices) + lane))) return false;
    }
    return true;
  }

 private:
  Exprs place(const Exprs& indices) const {
    Exprs result;
    for (const Expr& formula : formulas_) result.push_back(at_indices(formula, indices));
    return result;
  }

  Expr linear(const Exprs& indices, const Exprs& shape) const {
    Expr result = make_int(0, type_);
    for (size_t axis = 0; axis < indices.size(); ++axis)
      result = result * shape[axis] + make_cast(type_, indices[axis]);
    return result;
  }

  Buffer buffer_;
  Exprs formulas_, extents_;
  Expr size_;
  DType type_;
  std::unordered_map<Buffer, Buffer> flats_;
};

Expr move_access(const Expr& access, Placement& placement, const Analyzer& known) {
  const Buffer& alias = access->buffer;
  const Buffer& flat = placement.flat(alias);
  const auto offset = [&](const Exprs& indices) { return known.simplify(placement.offset(alias, indices)); };
  if (access->op == Op::region) {
    if (is_whole(access)) return whole_region(flat);
    Expr count = make_int(1);
    for (const Expr& extent : region_extents(access)) count = count * extent;
    return make_region(flat, {offset(region_starts(access))}, {count});
  }
  const int count = access->type.lanes / alias->type.lanes;
  if (placement.is_contiguous(alias, access->args, count, known))
    return with_buffer(access, flat, {offset(access->args)});
  Exprs lanes;
  for (int lane = 0; lane < count; ++lane) lanes.push_back(make_load(flat, {offset(neighbour(access->args, lane))}));
  return make_op(Op::make_vector, access->type, std::move(lanes));
}

Block move_accesses(const Block& body, Placement& placement, const Analyzer& outside) {
  const Buffer& root = placement.root();
  return rewrite_with_facts(body, outside, [&](const Stmt& original, const Analyzer& known) -> std::optional<Block> {
    if (const auto* alloc = original.as<Alloc>(); alloc != nullptr && storage(alloc->buffer) == root) {
      const Stmt flat = make_stmt(original.span(), Alloc{placement.flat(alloc->buffer), {}, alloc->attrs});
      if (root->scope == Scope::global) return Block{original, flat};
      return Block{make_stmt(original.span(), Alloc{placement.flat(alloc->buffer), alloc->pointer, alloc->attrs})};
    }
    const auto* store = original.as<Store>();
    const bool is_target = store != nullptr && storage(store->buffer) == root;
    if (is_target && !placement.is_contiguous(store->buffer, store->indices,
                                              store->value->type.lanes / store->buffer->type.lanes, known)) {
      return move_accesses(store_by_lanes(*store, original.span()), placement, known);
    }
    const Stmt stmt = map_operands(original, [&](const Expr& operand) {
      return rewrite(operand, [&](const Expr& part) {
        return part->buffer && storage(part->buffer) == root ? move_access(part, placement, known) : part;
      });
    });
    if (!is_target) return Block{stmt};
    store = stmt.as<Store>();
    const Expr offset = known.simplify(placement.offset(store->buffer, store->indices));
    return Block{make_stmt(stmt.span(), Store{placement.flat(store->buffer), {offset}, store->value})};
  });
}

// A tile op that is still whole cannot follow a formula. On chip the layout can then be dropped, unless a pointer
// shows it.
bool can_apply(const Block& body, const Buffer& root, Span span, PassContext& context) {
  std::optional<Op> tile_op;
  bool is_visible = root->scope == Scope::global;
  walk_accesses(body, [&](const Expr& access, Access, Op by) {
    if (storage(access->buffer) != root) return;
    if (info(by).effect == Effect::tile || (by == Op::print && access->op == Op::region)) tile_op = by;
    is_visible = is_visible || by == Op::address_of;
  });
  if (!tile_op) return true;
  if (is_visible) {
    throw UserError(span, "{} has a layout that its {} cannot follow on this target", root->name, *tile_op)
        .hint("remove the layout, or T.copy {} to a buffer without one", root->name);
  }
  context.declined(span, "layout",
                   format("the layout of {} is not used: its {} chooses its own", root->name, *tile_op));
  return false;
}

Kernel apply_in_kernel(Kernel kernel, const Analyzer& known, PassContext& context) {
  Block annotations;
  kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    const Expr call = call_of(stmt, Op::annotate_layout);
    if (!call || call->args.size() < 2) return std::nullopt;
    // The last annotation of a buffer holds.
    std::erase_if(annotations, [&](const Stmt& earlier) {
      return storage(earlier.as<Eval>()->call->args[0]->buffer) == storage(call->args[0]->buffer);
    });
    annotations.push_back(stmt);
    return Block{};
  });
  for (const Stmt& annotation : annotations) {
    try {
      const Expr& call = annotation.as<Eval>()->call;
      if (!can_apply(kernel.body, storage(call->args[0]->buffer), annotation.span(), context)) continue;
      Placement placement(call, known, context.options);
      // Aliases that were declared outside the kernel get their 1-D views at its top.
      BufferSet declared;
      walk(kernel.body, [&](const Stmt& stmt) {
        if (const auto* alloc = stmt.as<Alloc>()) declared.add(alloc->buffer);
      });
      Block body;
      walk_accesses(kernel.body, [&](const Expr& access, Access, Op) {
        if (storage(access->buffer) != placement.root() || declared.has(access->buffer)) return;
        declared.add(access->buffer);
        body.push_back(make_stmt(annotation.span(), Alloc{placement.flat(access->buffer)}));
      });
      append(body, move_accesses(kernel.body, placement, known));
      kernel.body = std::move(body);
    } catch (const UserError& error) {
      throw error.located(annotation.span());
    }
  }
  return kernel;
}

}  // namespace

Function apply_layouts(const Function& fn, PassContext& context) {
  if (!has_op(fn.body, Op::annotate_layout)) return fn;
  return rewrite_kernels(
      fn, [&](const Kernel& kernel, const Analyzer& known) { return apply_in_kernel(kernel, known, context); });
}

}  // namespace tw
